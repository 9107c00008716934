//! What to write for the names that users of PyTorch, JAX and NumPy reach for.

/// Their names, and the one of ours that means the same.
const RENAMED: &[(&str, &str)] = &[
    ("view reshape_as view_as", "reshape"),
    ("where", "select"),
    ("concat concatenate", "cat"),
    ("mm bmm mv dot", "matmul"),
    ("amax", "max"),
    ("amin", "min"),
    ("clip", "clamp"),
    ("power", "pow"),
    ("absolute fabs", "abs"),
    ("sgn", "sign"),
    ("around rint", "round"),
    ("arcsin", "asin"),
    ("arccos", "acos"),
    ("arctan", "atan"),
    ("arctan2", "atan2"),
    ("gammaln", "lgamma"),
    ("swish", "silu"),
    ("expit logistic", "sigmoid"),
    ("expand_dims", "unsqueeze"),
    ("swapaxes swapdims", "transpose"),
    ("moveaxis", "movedim"),
    ("broadcast_to expand_as", "expand"),
    ("ravel", "flatten"),
    ("tile", "repeat"),
    ("unstack", "unbind"),
    ("take_along_axis take_along_dim", "gather"),
    ("dynamic_slice dynamic_slice_in_dim", "narrow"),
    ("nelement", "numel"),
    ("identity", "eye"),
    ("inv", "inverse"),
    ("stop_gradient", "detach"),
    ("remat", "checkpoint"),
    ("custom_vjp custom_gradient", "with_grad"),
    ("tree_leaves parameters", "leaves"),
    ("clip_grad_norm clip_grad_norm_ clip_by_global_norm", "clip_norm"),
    ("scaled_dot_product_attention", "attention"),
    ("CrossEntropyLoss softmax_cross_entropy softmax_cross_entropy_with_integer_labels", "cross_entropy"),
    ("BCEWithLogitsLoss sigmoid_binary_cross_entropy", "binary_cross_entropy_with_logits"),
    ("BatchNorm1d BatchNorm2d BatchNorm3d", "BatchNorm"),
    ("Dense", "Linear"),
    ("Embed", "Embedding"),
    ("PRNGKey Generator", "Rng"),
    ("float32", "f32"),
    ("float16", "f16"),
    ("bfloat16", "bf16"),
    ("int64", "i64"),
    ("int32", "i32"),
    ("int8", "i8"),
    ("uint8", "u8"),
    ("pi", "PI"),
    ("inf", "INFINITY"),
    ("nan", "NAN"),
];

const MODULES: &str = "torch F nn np jnp jax lax optax linalg special";

/// Their names, and how to say the same.
const REWRITTEN: &[(&str, &str)] = &[
    (MODULES, "if it is Python's module, leave it out: operators have no prefix, as in `relu(x)` or `x.relu()`"),
    ("norm", "write `x.vector_norm(axis)` for the Euclidean norm"),
    ("normalize", "write `x / x.vector_norm(axis, keepdim = true).maximum(1e-12)`"),
    (
        "interpolate resize upsample Upsample",
        "write `resize_bilinear(x, size)`, `resize_nearest(x, size)` or `upsample_nearest(x, factor)`",
    ),
    ("dim ndim", "write `x.rank()`"),
    ("len", "write `x.size(0)`"),
    ("T t mT", "write `x.transpose(-2, -1)`"),
    ("float", "write `x as f32`"),
    ("half", "write `x as f16`"),
    ("long", "write `x as i64`"),
    ("int short", "write `x as i32`"),
    ("astype to type type_as", "convert with `as`, as in `x as f32`"),
    ("bool", "write `x != 0.0`"),
    ("values indices", "`x.max(axis)` gives the values alone, and `x.argmax(axis)` the indices; `topk` gives a tuple"),
    ("new_zeros new_ones new_full empty empty_like", "write `zeros(shape)`, `ones(shape)` or `full(shape, value)`"),
    ("double float64 f64", "the widest float is `f32`"),
    ("contiguous cuda cpu numpy item block_until_ready jit", "leave it out: the compiler decides that"),
    ("tensor array asarray", "write the numbers as an array, as in `[1.0, 2.0] as f32`"),
    ("range", "write `a..b` for a loop, or `arange(a, b)` for a tensor"),
    ("fori_loop", "write `scan(init, a..b, |carry, i| (next, ()))`"),
    ("associative_scan", "write `x.cumsum(axis)`, or `scan(init, xs, step)` for any other operator"),
    ("switch", "write one `cond(test, then, otherwise)` inside another"),
    ("jacrev jacfwd jacobian hessian", "for a Jacobian, write `vmap(eye(n), |row| vjp(y, x, row))`"),
    ("backward value_and_grad autograd", "compute the loss, then write `grad(loss, model)`"),
    ("zero_grad no_grad", "leave it out: a gradient is a value that `grad(loss, model)` returns"),
    ("requires_grad register_buffer", "mark the field `#[frozen]` or `#[buffer]`"),
    ("tree_map", "trees have `+ - * /`; for more, write `for leaf in leaves(tree)`"),
    ("add", "write `a + b`"),
    ("sub subtract", "write `a - b`"),
    ("mul multiply", "write `a * b`"),
    ("div divide true_divide", "write `a / b`"),
    ("neg negative", "write `-x`"),
    ("fmod", "write `a % b`"),
    ("remainder mod", "`a % b` has the sign of `a`; for that of `b`, write `(a % b + b) % b`"),
    ("floor_divide", "write `(a / b).floor()` for floats; `/` of integers truncates"),
    ("trunc", "write `x.sign() * x.abs().floor()`"),
    ("eq ne lt le gt ge equal not_equal less greater", "compare with `==`, `!=`, `<`, `<=`, `>` or `>=`"),
    ("logical_and logical_or logical_xor logical_not not", "write `a & b`, `a | b`, `a ^ b` or `!a`"),
    ("clamp_min", "write `x.clamp(min = low)`"),
    ("clamp_max", "write `x.clamp(max = high)`"),
    ("hardtanh hard_tanh", "write `x.clamp(-1.0, 1.0)`"),
    ("softmin", "write `(-x).softmax(axis)`"),
    ("softsign soft_sign", "write `x / (1.0 + x.abs())`"),
    ("logit", "write `x.log() - (-x).log1p()`"),
    ("nan_to_num nansum nanmean nanmax nanmin", "replace each NaN first, as in `select(x.is_nan(), 0.0, x)`"),
    ("count_nonzero", "write `((x != 0.0) as i64).sum()`"),
    ("bincount", "write `(zeros([n]) as i64).index_add(0, x, ones_like(x))`"),
    ("diff", "write `x[1..] - x[..-1]`"),
    ("tensordot inner vdot", "name the axes, as in `einsum(\"ij,kj->ik\", a, b)`"),
    ("exp2", "write `pow(2.0, x)`"),
    ("erfc", "write `1.0 - x.erf()`, which loses precision for a large `x`"),
    ("isinf", "write `x.abs() == INFINITY`"),
    ("fill fill_", "write `full_like(x, value)`"),
    ("hstack vstack dstack", "write `cat([a, b], axis)`"),
    ("hsplit vsplit dsplit array_split", "write `x.chunk(n, axis)` or `x.split(sizes, axis)`"),
    ("diag", "write `x.diagonal()` to take one, or `eye(n) * v` to make one"),
    ("trace", "write `x.diagonal().sum()`"),
    ("tri", "write `ones([n, n]).tril()`"),
    ("det logdet", "`slogdet(a)` gives its sign and the logarithm of its magnitude"),
    ("cummin", "write `-(-x).cummax(axis).0`"),
    ("scatter_reduce scatter_min scatter_mul", "there are only `x.scatter_add(..)` and `x.scatter_max(..)`"),
    ("segment_sum", "write `zeros(shape).index_add(0, ids, x)`"),
    ("at dynamic_update_slice index_put", "assign in place, as in `x[i] = v` or `x[i] += v`"),
    ("take embedding", "write `table[indices]`"),
    ("masked_select nonzero unique argwhere", "a shape never depends on data; write `select(mask, x, 0.0)`"),
    ("glu GLU", "write `let [a, b] = x.chunk(2, -1)`, then `a * b.sigmoid()`"),
    ("nll_loss NLLLoss", "give the logits to `cross_entropy(logits, labels)`"),
    ("binary_cross_entropy BCELoss", "give the logits to `binary_cross_entropy_with_logits(logits, target)`"),
    ("dot_product_attention", "write `attention(q, k, v)`, with the heads before the positions"),
    (
        "conv Conv conv_general_dilated",
        "write `conv1d(..)` or `conv2d(..)`, or their layers, with the channels on axis 1",
    ),
    ("max_pool avg_pool", "write `max_pool2d(..)` or `avg_pool2d(..)`, with the channels on axis 1"),
    ("instance_norm InstanceNorm1d InstanceNorm2d", "write `group_norm(..)` with as many groups as channels"),
    ("batch_norm", "use the layer `BatchNorm<C>`, by `norm.train(x)` or `norm.eval(x)`"),
    ("rand rand_like uniform", "write `rng.uniform(shape)`, with an argument `rng: &mut Rng`"),
    ("randn randn_like normal", "write `rng.normal(shape)`, with an argument `rng: &mut Rng`"),
    ("randint", "write `rng.randint(shape, low, high)`, with an argument `rng: &mut Rng`"),
    ("bernoulli", "write `rng.uniform(shape) < p`"),
    ("multinomial Categorical", "write `rng.categorical(logits)`"),
    ("randperm", "write `rng.permutation(n)`"),
    ("Sequential ModuleList", "write a tuple or an array of layers"),
    ("Parameter", "a field such as `f32[4, 4]` is trained unless it is `#[frozen]`"),
    ("SGD", "call `sgd(model, grads)`, or use `Momentum<M>`"),
];

/// Theirs that we lack, and that look like a slip for one of ours.
const LACKING: &str = "acosh asinh atanh conj cov fftn ifftn ihfft irfftn rfftn sinc smm svd selu rrelu RReLU RNN map";

/// The end of a message about one of their names, which is empty if we have nothing like it.
pub(super) fn advice(wrong: &str) -> Option<String> {
    let has = |names: &str| names.split(' ').any(|name| name == wrong);
    let ours = |table: &[(&str, &'static str)]| table.iter().find(|(names, _)| has(names)).map(|(_, ours)| *ours);
    let renamed = ours(RENAMED).map(|name| format!("; did you mean `{name}`?"));
    renamed.or_else(|| ours(REWRITTEN).map(|advice| format!("; {advice}"))).or_else(|| has(LACKING).then(String::new))
}

/// Whether one of their names may stand alone. Any other, such as `T` or `norm`, is then a user's size or variable.
pub(super) fn is_value(name: &str) -> bool {
    MODULES.split(' ').chain(["pi", "inf", "nan", "RNN", "GLU", "SGD"]).any(|known| known == name)
}

/// Whether one of their names is a method of a model or an optimizer. Any other is then a user's field.
pub(super) fn is_method_of_a_model(name: &str) -> bool {
    matches!(name, "parameters" | "zero_grad" | "requires_grad" | "register_buffer" | "cuda" | "cpu")
}

#[cfg(test)]
mod tests {
    use super::super::types::element_type;
    use super::*;

    #[test]
    fn the_advice_names_only_what_the_library_has() {
        let items: Vec<_> = super::super::chapters().into_iter().flat_map(|chapter| chapter.items).collect();
        let is_item = |name: &str| items.iter().any(|item| item.name == name);
        let is_method = |name: &str| items.iter().flat_map(|item| &item.methods).any(|method| method.name == name);
        for (_, ours) in RENAMED {
            assert!(is_item(ours) || element_type(ours).is_some(), "{ours}");
        }
        for (_, advice) in REWRITTEN {
            let before_brackets = advice.split_inclusive('(').filter_map(|piece| piece.strip_suffix('('));
            for called in
                before_brackets.filter_map(|text| text.rsplit(|c: char| c != '_' && !c.is_alphanumeric()).next())
            {
                assert!(called.is_empty() || is_item(called) || is_method(called), "{called}");
            }
        }
        let theirs = RENAMED.iter().chain(REWRITTEN).map(|(names, _)| *names).chain([LACKING]);
        for name in theirs.flat_map(|names| names.split(' ')) {
            assert!(!is_item(name), "the library has `{name}` now");
        }
    }
}
