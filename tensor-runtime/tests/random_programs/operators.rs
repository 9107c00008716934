//! The statements that programs are made of. Each works out its result's type, which the compiler must agree with.

use tensor_ir::dim::Dim;
use tensor_runtime::DType::{self, *};

use crate::builder::{Builder, Value};
use crate::program::{Kind, Type};

type Operator = fn(&mut Builder) -> Option<Value>;

/// Each with how often it is tried.
pub const OPERATORS: &[(usize, Operator)] = &[
    (8, unary),
    (12, binary),
    (3, logic),
    (3, integers),
    (3, cast),
    (1, create),
    (8, reduce),
    (4, along_an_axis),
    (4, permute),
    (4, reshape),
    (2, view_chain),
    (2, expand),
    (5, slice),
    (4, join),
    (5, index),
    (2, sort),
    (2, numerics),
    (3, write_at_indices),
    (7, product),
    (1, attention),
    (3, image),
    (2, write_local),
    (5, write_argument),
    (7, differentiate),
    (2, differentiate_thrice),
    (2, scan),
    (1, writing_scan),
    (2, vmap),
    (2, while_loop),
    (3, cond),
    (3, checkpoint),
    (1, trees),
];

const FLOATS: &[DType] = &[F32, F32, F32, F32, F32, F32, F32, F32, F16, BF16];
const INTEGERS: &[DType] = &[I8, I32, I64, U8];
const NUMBERS: &[DType] = &[F32, F32, F32, F32, F32, F32, F32, F32, I8, I32, I64, U8];
const ANY: &[DType] = &[F32, F32, F32, F32, F32, F32, F32, F32, F32, F32, F16, BF16, I8, I32, I64, U8, Bool];

/// `shape` with `extents` in place of `axis`.
fn with(shape: &[Dim], axis: usize, extents: &[Dim]) -> Vec<Dim> {
    [&shape[..axis], extents, &shape[axis + 1..]].concat()
}

/// One of the `forms`, which are separated by `;`, with `X`, `Y` and `Z` replaced by `operands`.
fn form(b: &mut Builder, forms: &str, operands: &[&dyn ToString]) -> String {
    let form = b.among(&forms.split(';').collect::<Vec<_>>()).trim().to_string();
    ["X", "Y", "Z"].iter().zip(operands).fold(form, |form, (name, operand)| form.replace(name, &operand.to_string()))
}

fn unary(b: &mut Builder) -> Option<Value> {
    let x = b.pick(FLOATS, 0)?;
    let forms = match b.one_in(25) {
        true => "X.log(); X.sqrt(); X.reciprocal(); X.exp(); X * 0.0",
        false => {
            "-X; X.abs(); X.sign(); X.floor(); X.ceil(); X.round(); X.square(); (X.abs() + 0.5).sqrt(); X.tanh(); X.erf(); \
             (X.square() + 1.0).rsqrt(); X.clamp(-3.0, 2.0).exp(); X.tanh().expm1(); (X.abs() + 0.25).log(); X.sin(); \
             X.abs().log1p(); X.cos(); X.relu(); X.leaky_relu(); X.elu(); X.sigmoid(); X.silu(); X.softplus(); X.gelu(); \
             X.gelu_tanh(); X + 0.0; 1.0 * X; X * 0.5 + 0.25; 1.0 - X; X / 3.0; X.pow(2.0); X.pow(3); X.maximum(0.5); \
             X.detach(); X.round().with_grad(X, |dy| dy * X); X - X; X * X; X.atan(); X.tanh().tan(); X.relu6(); \
             (0.9 * X.tanh()).asin(); (0.9 * X.tanh()).acos(); X.clamp(-3.0, 2.0).sinh(); X.clamp(-3.0, 2.0).cosh(); X.mish(); \
             (X.abs() + 0.25).log2(); (X.abs() + 0.25).lgamma(); X.hardswish()"
        }
    };
    let code = form(b, forms, &[&x]);
    b.like(code, &x)
}

fn binary(b: &mut Builder) -> Option<Value> {
    let x = b.pick(FLOATS, 0)?;
    let dtype = b.among(&[x.dtype, F32]);
    let y = b.partner(dtype, &x.shape)?;
    let forms = "X + Y; X + Y; X - Y; X * Y; X * Y; X * Y + X; Y - X * Y; X / (Y.abs() + 0.5); X.maximum(Y); X.minimum(Y); \
                 X % (Y.abs() + 0.5); (X.abs() + 0.5).pow(Y.tanh()); X.lerp(Y, 0.25); X.atan2(Y)";
    let code = if b.one_in(2) { form(b, forms, &[&x, &y]) } else { form(b, forms, &[&y, &x]) };
    b.bind(code, dtype, &x.shape)
}

fn logic(b: &mut Builder) -> Option<Value> {
    let x = b.pick(NUMBERS, 0)?;
    let (y, condition) = (b.partner(x.dtype, &x.shape)?, b.partner(Bool, &x.shape)?);
    let (forms, dtype) = match b.below(5) {
        0 | 1 => ("X < Y; X >= Y; X == Y; X != Y; (X <= Y) & Z; (X > Y) | !Z; (X < Y) ^ Z", Bool),
        2 if x.shape.len() >= 2 => ("X.tril(); X.triu(1); X.tril(-1)", x.dtype),
        _ => ("select(Z, X, Y); select(X < Y, Y, X); X.masked_fill(Z, 2)", x.dtype),
    };
    let code = form(b, forms, &[&x, &y, &condition]);
    b.bind(code, dtype, &x.shape)
}

fn integers(b: &mut Builder) -> Option<Value> {
    let x = b.pick(INTEGERS, 0)?;
    let y = b.partner(x.dtype, &x.shape)?;
    let forms = "X + Y; X - Y; X * Y; X / Y; Y / X; X % Y; X / 3; X % 4; X * 127 * X * 127; X.maximum(Y); X.minimum(2); \
                 X & Y; X | Y; X ^ Y; !X; X.abs()";
    let code = form(b, forms, &[&x, &y]);
    b.like(code, &x)
}

fn cast(b: &mut Builder) -> Option<Value> {
    let x = b.pick(DType::ALL, 0)?;
    let dtype = if x.dtype == F32 || b.one_in(3) { b.among(DType::ALL) } else { F32 };
    b.bind(format!("{x} as {dtype}"), dtype, &x.shape)
}

fn create(b: &mut Builder) -> Option<Value> {
    let shape = [b.extent(), b.extent()];
    let (forms, dtype, rank) = b.among(&[
        (
            "zeros([X, Y]); ones([X, Y]); full([X, Y], 0.75); rng.uniform([X, Y]); ones([X, Y]).dropout(0.5, rng)",
            F32,
            2,
        ),
        ("arange(X) as f32 * 0.125", F32, 1),
        ("arange(X)", I64, 1),
        ("full([], X as f32)", F32, 0),
    ]);
    let code = form(b, forms, &[&shape[0], &shape[1]]);
    b.bind(code, dtype, &shape[..rank])
}

fn reduce(b: &mut Builder) -> Option<Value> {
    let x = b.pick(ANY, 1)?;
    let one = b.axis(&x, 0)?;
    let axes: Vec<usize> = (0..x.shape.len()).filter(|&axis| axis == one || b.one_in(4)).collect();
    let empty = axes.iter().any(|&axis| b.size(&x.shape[axis]) == 0);
    let (forms, dtype) = match x.dtype {
        Bool => ("X.any(Y); X.all(Y)", Bool),
        _ if empty => ("X.sum(Y); X.prod(Y)", x.dtype),
        _ if axes.len() == 1 && b.one_in(10) => ("X.argmax(Z); X.argmin(Z)", I64),
        I8 | I32 | I64 | U8 => ("X.sum(Y); X.prod(Y); X.max(Y); X.min(Y)", x.dtype),
        _ => {
            let forms = "X.sum(Y); X.sum(Y); X.mean(Y); X.mean(Y); X.max(Y); X.min(Y); X.tanh().prod(Y); \
                         X.logsumexp(Y); X.var(Y, correction = 0); X.std(Y, correction = 0); X.vector_norm(Y)";
            (forms, x.dtype)
        }
    };
    let keep = b.one_in(2);
    let code = form(b, forms, &[&x, &format!("{axes:?}, keepdim = {keep}"), &format!("{one}, keepdim = {keep}")]);
    let kept = |(axis, extent): (usize, &Dim)| {
        if axes.contains(&axis) { keep.then_some(Dim::ONE) } else { Some(extent.clone()) }
    };
    b.bind(code, dtype, &x.shape.iter().enumerate().filter_map(kept).collect::<Vec<_>>())
}

fn along_an_axis(b: &mut Builder) -> Option<Value> {
    let x = b.pick(NUMBERS, 1)?;
    let (axis, last) = (b.axis(&x, 1)?, x.shape.len() - 1);
    if x.dtype != F32 {
        return b.like(format!("{x}.cumsum({axis})"), &x);
    } else if axis == last && b.one_in(5) {
        let labels = b.indices(&x.shape[..last], &x.shape[last])?;
        return b.bind(format!("{x}.cross_entropy({labels})"), F32, &[]);
    }
    let weight = b.exactly(F32, &x.shape[last..])?;
    let forms = "X.cumsum(Y); X.softmax(Y); X.log_softmax(Y); X.layer_norm(Z, Z, eps = 0.1); X.rms_norm(Z, eps = 0.1); \
                 X - X.mean(Y, keepdim = true); X.tanh().cumprod(Y); X.cummax(Y).0";
    let code = form(b, forms, &[&x, &axis, &weight]);
    b.like(code, &x)
}

fn permute(b: &mut Builder) -> Option<Value> {
    let x = b.pick(ANY, 2)?;
    permuted(b, &x)
}

fn permuted(b: &mut Builder, x: &Value) -> Option<Value> {
    let mut order: Vec<usize> = (0..x.shape.len()).collect();
    (1..order.len()).for_each(|axis| order.swap(axis, b.below(axis)));
    b.bind(
        format!("{x}.permute({order:?})"),
        x.dtype,
        &order.iter().map(|&axis| x.shape[axis].clone()).collect::<Vec<_>>(),
    )
}

fn reshape(b: &mut Builder) -> Option<Value> {
    let x = b.pick(ANY, 1)?;
    let (axis, mut shape) = (b.axis(&x, 0)?, x.shape.clone());
    let factor = b.among(&[Dim::from(2), 3.into(), 4.into(), Dim::ONE]);
    match b.below(3) {
        0 if axis > 0 => shape[axis - 1] = shape.remove(axis) * &shape[axis - 1],
        1 if axis > 0 => shape.swap(axis - 1, axis),
        _ => shape = with(&shape, axis, &[shape[axis].div_exact(&factor)?, factor]),
    }
    b.bind(format!("{x}.reshape({shape:?})"), x.dtype, &shape)
}

/// Up to 40 views over coprime sizes, so that no reshape undoes the permutation before it.
fn view_chain(b: &mut Builder) -> Option<Value> {
    let mut factors: Vec<Dim> = [2, 3, 5, 7, 11, 13].map(Dim::from).into();
    if b.limit > 10_000 {
        factors = [2, 3, b.among(&[1009, 4999, 10_007])].map(Dim::from).into();
    }
    b.shuffle(&mut factors);
    factors.truncate(2 + b.below(3));
    if b.one_in(4) {
        factors[0] = b.extent();
    }
    let dtype = b.among(ANY);
    let mut x = b.exactly(dtype, &factors).filter(|_| factors.iter().all(|factor| b.size(factor) > 0))?;
    for _ in 0..b.between(2, 20) {
        // The last axes are merged, so that the ranks differ too.
        b.shuffle(&mut factors);
        let kept = 1 + b.below(factors.len() - 1);
        let shape = [&factors[..kept], &[Dim::product(&factors[kept..])]].concat();
        x = b.bind(format!("{x}.reshape({shape:?})"), dtype, &shape)?;
        x = match b.below(8) {
            0 => b.like(format!("{x}.flip({kept})"), &x)?,
            1 if dtype != Bool => b.like(format!("{x} + 1"), &x)?,
            _ => permuted(b, &x)?,
        };
    }
    Some(x)
}

fn expand(b: &mut Builder) -> Option<Value> {
    let x = b.pick(ANY, 0)?;
    let (axis, mut shape) = (b.below(x.shape.len() + 1), x.shape.clone());
    if axis < shape.len() && b.one_in(3) {
        shape[axis] = &shape[axis] * 2;
        return b.bind(format!("{x}.repeat_interleave(2, {axis})"), x.dtype, &shape);
    }
    shape.insert(axis, b.extent());
    b.bind(format!("{x}.unsqueeze({axis}).expand({shape:?})"), x.dtype, &shape)
}

/// Indexes a range of one axis: the text between the brackets, and the shape of the part.
fn range(b: &mut Builder, x: &Value) -> Option<(String, Vec<Dim>)> {
    let axis = b.axis(x, 1)?;
    let (extent, size) = (&x.shape[axis], b.size(&x.shape[axis]));
    let start = b.between(0, size - 1).min(b.between(0, 3));
    let end =
        if b.one_in(2) { extent - b.between(0, (size - start).min(2)) } else { b.between(start + 1, size).into() };
    Some((format!("{}{start}..{end}", ".., ".repeat(axis)), with(&x.shape, axis, &[end - start])))
}

fn slice(b: &mut Builder) -> Option<Value> {
    let x = b.pick(ANY, 1)?;
    let axis = b.axis(&x, 1)?;
    let extent = &x.shape[axis];
    let (code, shape) = match b.below(7) {
        6 => {
            let length = b.between(1, b.size(extent));
            let start = b.indices(&[], &(extent - length + 1))?;
            (format!("{x}.narrow({axis}, {start}, {length})"), with(&x.shape, axis, &[length.into()]))
        }
        0 => (format!("{x}.flip({axis})"), x.shape.clone()),
        1 => (format!("{x}.roll({}, {axis})", b.between(-3, 3)), x.shape.clone()),
        2 => (format!("{x}[{}{}]", ".., ".repeat(axis), b.between(-1, b.size(extent) - 1)), with(&x.shape, axis, &[])),
        3 => {
            let (start, step) = (b.between(0, 1), b.between(2, 3));
            let count = (extent.as_const()? - start + step - 1) / step;
            (format!("{x}.slice({axis}, {start}, {extent}, {step})"), with(&x.shape, axis, &[count.into()]))
        }
        _ => range(b, &x).map(|(range, shape)| (format!("{x}[{range}]"), shape))?,
    };
    b.bind(code, x.dtype, &shape)
}

fn join(b: &mut Builder) -> Option<Value> {
    let x = b.pick(ANY, 1)?;
    let axis = b.axis(&x, 0)?;
    let (own, other) = (&x.shape[axis], if b.one_in(2) { x.shape[axis].clone() } else { b.extent() });
    let y = b.exactly(x.dtype, &with(&x.shape, axis, std::slice::from_ref(&other)))?;
    let (before, after) = (b.between(0, 2), b.between(0, 2));
    let (code, extents) = match b.below(6) {
        0 if *own == other => (format!("stack([{x}, {y}], {})", axis + 1), vec![other, 2.into()]),
        1 if x.dtype == F32 => {
            (format!("{x}.pad({axis}, {before}, {after}, value = -1.5)"), vec![own + before + after])
        }
        2 if b.size(own) > 2 => {
            let mode = b.among(&["reflect", "replicate", "circular"]);
            (format!("{x}.pad({axis}, {before}, {after}, mode = {mode:?})"), vec![own + before + after])
        }
        2 | 3 if x.dtype != Bool => (format!("{x}.pad({axis}, {before}, {after})"), vec![own + before + after]),
        4 => (format!("cat([{y}, {x}, {y}], {axis})"), vec![own + other * 2]),
        _ => (format!("cat([{x}, {y}], {axis})"), vec![own + other]),
    };
    b.bind(code, x.dtype, &with(&x.shape, axis, &extents))
}

fn index(b: &mut Builder) -> Option<Value> {
    let x = b.pick(ANY, 1)?;
    let (axis, count) = (b.axis(&x, 1)?, [b.extent()]);
    let (shape, by_row) = (with(&x.shape, axis, &count), b.one_in(2));
    let indices = b.indices(if by_row { &count } else { &shape }, &x.shape[axis])?;
    if x.dtype == Bool || b.one_in(2) {
        let name = if by_row { "index_select" } else { "gather" };
        return b.bind(format!("{x}.{name}({axis}, {indices})"), x.dtype, &shape);
    }
    let name = if by_row { "index_add" } else { b.among(&["scatter_add", "scatter", "scatter_max"]) };
    let source = b.exactly(x.dtype, &shape)?;
    b.like(format!("{x}.{name}({axis}, {indices}, {source})"), &x)
}

fn sort(b: &mut Builder) -> Option<Value> {
    let x = b.pick(ANY, 1)?;
    // The evaluator compares every pair.
    let axis = b.axis(&x, 0).filter(|&axis| b.count(&x.shape) * b.size(&x.shape[axis]) <= 100_000)?;
    let (extent, largest) = (&x.shape[axis], b.one_in(2));
    let kept = if b.one_in(2) { extent.clone() } else { b.between(0, b.size(extent)).into() };
    let (part, dtype) = b.among(&[(0, x.dtype), (0, x.dtype), (1, I64)]);
    b.bind(format!("{x}.topk({kept}, {axis}, {largest}).{part}"), dtype, &with(&x.shape, axis, &[kept]))
}

fn numerics(b: &mut Builder) -> Option<Value> {
    let x = b.pick(&[F32], 2).filter(|_| cfg!(all(feature = "linalg", feature = "fft")))?;
    let (last, n) = (x.shape.len() - 1, x.shape[x.shape.len() - 2].clone());
    // The evaluator goes through the whole matrix for each of its rows.
    if !(1..=17).contains(&b.size(&n)) || b.count(&x.shape) > 600 {
        return None;
    }
    let square = with(&x.shape, last, std::slice::from_ref(&n));
    let shared = b.one_in(2);
    let raw = b.exactly(F32, if shared { &square[last - 1..] } else { &square })?;
    // Where an infinity or a NaN ends up depends on the algorithm.
    let mut finite = |x: Value| b.like(format!("select({x}.is_finite(), {x}.tanh(), 0.5)"), &x);
    let (x, raw) = (finite(x)?, finite(raw)?);
    // A heavy diagonal keeps it far from singular, and the flip makes the rows need exchanging.
    let a = b.like(format!("{raw} + 2.0 * ({n}) as f32 * eye({n})"), &raw)?;
    let forms = "Y.flip(-1).solve(X); Y.solve_triangular(X, true); Y.transpose(-1, -2).solve_triangular(X, false); \
                 Y.inverse().matmul(X); (Y + Y.transpose(-1, -2)).cholesky().matmul(X); fft(X, X.flip(-1), -2).1; \
                 X * Y.flip(-2).slogdet().1.unsqueeze(-1).unsqueeze(-1); irfft(X.rfft(-2).1, X.rfft(-2).0, Z, -2)";
    let code = form(b, forms, &[&x, &a, &n]);
    b.like(code, &x)
}

/// Indexes one or two axes by tensors, and others by a position or a range: the text between the brackets, and the
/// shape of the part.
fn lookup(b: &mut Builder, x: &Value) -> Option<(String, Vec<Dim>)> {
    let (picked, indexed) = (vec![b.extent(); b.below(3).min(1)], [b.axis(x, 1)?, b.axis(x, 1)?]);
    let (mut subscripts, mut shape, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for (axis, extent) in x.shape.iter().enumerate() {
        if indexed.contains(&axis) {
            subscripts.push(b.indices(&picked, extent)?.to_string());
            places.push(shape.len());
        } else if b.size(extent) > 0 && b.one_in(4) {
            subscripts.push("-1".into());
        } else {
            let start = b.between(0, b.size(extent).min(1));
            subscripts.push(format!("{start}.."));
            shape.push(extent - start);
        }
    }
    let at = if places.first() == places.last() { places[0] } else { 0 };
    Some((subscripts.join(", "), [&shape[..at], &picked, &shape[at..]].concat()))
}

fn write_at_indices(b: &mut Builder) -> Option<Value> {
    let x = b.pick(ANY, 1)?;
    let (subscripts, shape) = lookup(b, &x)?;
    if b.one_in(4) {
        return b.bind(format!("{x}[{subscripts}]"), x.dtype, &shape);
    }
    let (part, operator) = (b.partner(x.dtype, &shape)?, if x.dtype == Bool { "=" } else { b.among(&["=", "+="]) });
    b.like(format!("{{ let mut t = {x}; t[{subscripts}] {operator} {part}; t }}"), &x)
}

fn product(b: &mut Builder) -> Option<Value> {
    let x = b.pick(FLOATS, 1)?;
    let (last, n) = (x.shape.len() - 1, b.extent());
    let (k, dtype) = (x.shape[last].clone(), if x.dtype == F32 { b.among(FLOATS) } else { F32 });
    let result = with(&x.shape, last, std::slice::from_ref(&n));
    if b.count(&result) * b.size(&k) > 30 * b.limit {
        return None;
    }
    let (forms, right, shape) = match b.below(6) {
        0 if last >= 2 => ("X.matmul(Y)", [&x.shape[b.below(last - 1)..last - 1], &[k, n]].concat(), result),
        1 if last >= 1 => ("Y.matmul(X)", vec![n.clone(), x.shape[last - 1].clone()], with(&x.shape, last - 1, &[n])),
        2 => ("X.matmul(Y)", vec![k], with(&x.shape, last, &[])),
        3 => ("X.matmul(Y)", vec![k, n], result),
        _ => ("X.linear(Y)", vec![n, k], result),
    };
    let y = b.exactly(dtype, &right)?;
    let code = form(b, forms, &[&x, &y]);
    b.bind(code, F32, &shape)
}

/// A value with exactly four axes.
fn four_axes(b: &mut Builder) -> Option<Value> {
    let x = b.pick(&[F32], 2).filter(|x| x.shape.len() <= 4)?;
    let shape = [vec![Dim::ONE; 4 - x.shape.len()], x.shape.clone()].concat();
    b.bind(format!("{x}.reshape({shape:?})"), F32, &shape)
}

fn attention(b: &mut Builder) -> Option<Value> {
    let q = four_axes(b).filter(|q| q.shape[1..].iter().all(|extent| b.size(extent) > 0))?;
    let (keys, heads) = (b.extent(), b.among(&[q.shape[1].clone(), Dim::ONE]));
    let (shape, scores) = ([q.shape[0].clone(), heads, keys.clone(), q.shape[3].clone()], with(&q.shape, 3, &[keys]));
    let (dtype, mask) = (b.among(FLOATS), b.among(&[Bool, F32]));
    let (k, v, mask) = (b.exactly(dtype, &shape)?, b.exactly(dtype, &shape)?, b.partner(mask, &scores)?);
    let options = form(b, "causal = false; causal = true; mask = X; mask = X, causal = true, scale = 0.5", &[&mask]);
    (b.count(&scores) <= b.limit).then(|| b.like(format!("attention({q}, {k}, {v}, {options})"), &q))?
}

fn image(b: &mut Builder) -> Option<Value> {
    let x = four_axes(b).filter(|x| x.shape[1..].iter().all(|extent| b.size(extent) > 0))?;
    let (size, stride, dilation) = (b.between(1, 3), b.between(1, 3), b.among(&[1, 1, 2]));
    let (padding, kind) = (b.between(0, size / 2), b.below(5));
    let reach = (size - 1) * if kind < 3 { dilation } else { 1 } + 1;
    let mut shape = x.shape.clone();
    for extent in &mut shape[2..] {
        let slack = &*extent + 2 * padding - reach;
        *extent = match kind {
            2 => (&*extent - 1) * stride - 2 * padding + reach,
            _ if b.size(&slack) >= 0 && (stride == 1 || slack.as_const().is_some()) => {
                slack.div_floor(&stride.into()) + 1
            }
            _ => return None,
        };
    }
    let options = format!("stride = {stride}, padding = {padding}");
    if kind >= 3 {
        return b.bind(format!("{x}.{}_pool2d({size}, {options})", ["max", "avg"][kind - 3]), F32, &shape);
    }
    shape[1] = b.extent();
    let (name, channels) =
        if kind == 2 { ("conv_transpose2d", [&x.shape, &shape]) } else { ("conv2d", [&shape, &x.shape]) };
    let weight = b.exactly(F32, &[channels[0][1].clone(), channels[1][1].clone(), size.into(), size.into()])?;
    let fits =
        shape[1..].iter().all(|extent| b.size(extent) > 0) && b.count(&shape) * b.size(&x.shape[1]) <= 4 * b.limit;
    fits.then(|| b.bind(format!("{x}.{name}({weight}, {options}, dilation = {dilation})"), F32, &shape))?
}

fn write_local(b: &mut Builder) -> Option<Value> {
    let x = b.pick(ANY, 1)?;
    let (range, shape) = range(b, &x)?;
    let (part, operator) = (b.exactly(x.dtype, &shape)?, if x.dtype == Bool { "=" } else { b.among(&["=", "+="]) });
    b.like(format!("{{ let mut t = {x}; t[{range}] {operator} {part}; t }}"), &x)
}

fn write_argument(b: &mut Builder) -> Option<Value> {
    if b.depth > 0 {
        return None;
    }
    let place = match b.places.clone() {
        places if places.is_empty() || b.one_in(4) => {
            let like = b.pick(ANY, 0)?;
            b.define(Kind::Argument { mutable: true }, like.dtype, &like.shape)?
        }
        places => b.among(&places),
    };
    let operator = if place.dtype == Bool { "=" } else { b.among(&["=", "=", "+=", "*="]) };
    let code = match b.below(6) {
        0 => format!("*{place} {operator} {place}.flip({})", b.axis(&place, 0)?),
        1 => {
            let axis = b.axis(&place, 1)?;
            let (before, last) = (".., ".repeat(axis), &place.shape[axis] - 1);
            form(
                b,
                "X1..] Z Y; Y Z X1..]",
                &[&format!("{place}[{before}"), &format!("{place}[{before}..{last}]"), &operator],
            )
        }
        kind @ (2 | 3) => {
            let (range, shape) = if kind == 2 { range(b, &place) } else { lookup(b, &place) }?;
            format!("{place}[{range}] {operator} {}", b.exactly(place.dtype, &shape)?)
        }
        _ => format!("*{place} {operator} {}", b.exactly(place.dtype, &place.shape)?),
    };
    let write = b.push(Kind::Write(code), None);
    b.program.roots.push(write);
    if b.one_in(2) { b.like(format!("*{place}"), &place) } else { Some(place) }
}

/// A value, and one that it was computed from.
fn dependent_pair(b: &mut Builder) -> Option<(Value, Value)> {
    let y = b.find(|value| value.dtype == F32)?;
    let mut ancestors = vec![y.number];
    for number in (0..=y.number).rev() {
        if ancestors.contains(&number) {
            ancestors.extend(b.program.statements[number].operands());
        }
    }
    let xs = b.visible.iter().filter(|x| x.dtype.is_float() && ancestors[1..].contains(&x.number));
    let xs: Vec<Value> = xs.cloned().collect();
    (!xs.is_empty()).then(|| (y, b.among(&xs)))
}

fn differentiate(b: &mut Builder) -> Option<Value> {
    let (y, x) = dependent_pair(b)?;
    derivative(b, &y, &x)
}

fn differentiate_thrice(b: &mut Builder) -> Option<Value> {
    // Each order multiplies the graph, so it is kept to programs that are still short.
    let (y, x) = dependent_pair(b).filter(|_| b.program.statements.len() < 16 && b.limit < 10_000)?;
    (0..3).try_fold(y, |y, _| derivative(b, &y, &x))
}

fn derivative(b: &mut Builder, y: &Value, x: &Value) -> Option<Value> {
    let (forms, seed, result) = match b.below(5) {
        0 => ("jvp(Y, X, Z)", x, y),
        1 => ("grad(Y.sum(), X); grad(Y.square().sum(), X)", y, x),
        _ => ("vjp(Y, X, Z)", y, x),
    };
    let seed = b.exactly(F32, &seed.shape)?;
    let code = form(b, forms, &[x, y, &seed]);
    b.bind(code, F32, &result.shape)
}

/// A sequence short enough for the evaluator to run a body for each row.
fn sequence(b: &mut Builder) -> Option<Value> {
    b.pick(&[F32], 1).filter(|xs| {
        b.depth < 2 && b.size(&xs.shape[0]) <= [33, 4][b.depth] && b.limit * b.size(&xs.shape[0]) < 300_000
    })
}

fn scan(b: &mut Builder) -> Option<Value> {
    let xs = sequence(b)?;
    let (first, second) = (b.exactly(F32, &xs.shape[1..])?, b.pick(ANY, 0)?);
    let mut stacked = None;
    let parameters = [(second.dtype, &second.shape[..]), (F32, &first.shape), (F32, &first.shape)];
    let whole = b.closure(&parameters, |b, bound| {
        let [other, h, x] = bound else { unreachable!() };
        let (mixed, y) = (b.partner(F32, &h.shape)?, b.find(|_| true)?);
        let next = b.find(|value| value.dtype == other.dtype && value.shape == other.shape)?;
        stacked = Some((y.dtype, [&xs.shape[..1], &y.shape].concat()));
        let step = format!("((({h} * 0.5 + {x} * {mixed}).tanh(), {next}), {y})");
        let options = b.among(&["", "", ", reverse = true", ", checkpoint = 2", ", reverse = true, checkpoint = 3"]);
        Some((format!("scan(({first}, {second}), {xs}, |({h}, {other}), {x}| {{BODY {step} }}{options})"), None))
    })?;
    let (dtype, shape) = stacked?;
    b.like(format!("(v{whole}.0).1"), &second)?;
    b.bind(format!("v{whole}.1"), dtype, &shape)?;
    b.like(format!("(v{whole}.0).0"), &first)
}

/// A loop that writes a row of its carry in each step, and may read one.
fn writing_scan(b: &mut Builder) -> Option<Value> {
    let rows = sequence(b)?;
    let length = b.between(1, 40);
    let (buffer, at) =
        (b.exactly(F32, &with(&rows.shape, 0, &[length.into()]))?, b.indices(&rows.shape[..1], &length.into())?);
    let index = form(b, "at; n % X; (n + at as i64) % X", &[&length]);
    let (row, next) = (b.among(&["row", "row.tanh()", "row + t[at]"]), b.among(&["n + 1", "n + 3", "(n + 1) % 5"]));
    let step = format!("|(mut t, n), (row, at)| {{ t[{index}] = {row}; ((t, {next}), ()) }}");
    let code = format!("(scan(({buffer}, 2), ({rows}, {at}), {step}, reverse = {}).0).0", b.one_in(3));
    b.like(code, &buffer)
}

fn vmap(b: &mut Builder) -> Option<Value> {
    let xs = sequence(b)?;
    let number = b.closure(&[(F32, &xs.shape[1..])], |b, row| {
        let y = b.visible.last()?;
        let ty = Type { dtype: y.dtype, shape: [&xs.shape[..1], &y.shape].concat() };
        Some((format!("vmap({xs}, |{}| {{BODY {y} }})", row[0]), Some(ty)))
    })?;
    let Type { dtype, shape } = b.program.statements[number].ty.clone()?;
    b.bind(format!("v{number}"), dtype, &shape)
}

/// A count from 0 to 3 that follows from the data: from a row's own, inside a `vmap`.
fn small_count(b: &mut Builder) -> Option<Value> {
    let x = b.pick(&[F32, F32, I32], 0).filter(|_| b.depth < 3)?;
    b.bind(format!("(({x} > 0) as i64).sum() % 4"), I64, &[])
}

fn while_loop(b: &mut Builder) -> Option<Value> {
    let (count, first, second) = (small_count(b)?, b.pick(&[F32], 0)?, b.pick(ANY, 0)?);
    let parameters = [(I64, &[][..]), (second.dtype, &second.shape), (F32, &first.shape)];
    let whole = b.closure(&parameters, |b, bound| {
        let [left, other, h] = bound else { unreachable!() };
        let mixed = b.partner(F32, &h.shape)?;
        let next = b.find(|value| value.dtype == other.dtype && value.shape == other.shape)?;
        let step = format!("|({left}, {h}, {other})| {{BODY ({left} - 1, ({h} * 0.5 + {mixed}).tanh(), {next}) }}");
        Some((format!("while_loop(({count}, {first}, {second}), |carry| carry.0 > 0, {step}, max = 3)"), None))
    })?;
    b.like(format!("v{whole}.2"), &second)?;
    b.like(format!("v{whole}.1"), &first)
}

/// A closure of no parameters, which `wrap` makes a call of. It is given a value of the closure's type from outside.
fn thunk(b: &mut Builder, wrap: impl FnOnce(&mut Builder, &str, &Value) -> String) -> Option<Value> {
    let outside = b.visible.len();
    let number = b.closure(&[], |b, _| {
        let y = b.visible.last()?.clone();
        let alike = b.visible[..outside].iter().rfind(|x| x.dtype == y.dtype && x.shape == y.shape).cloned();
        let other = alike.or_else(|| b.argument(y.dtype, &y.shape))?;
        Some((wrap(b, &format!("|| {{BODY {y} }}"), &other), Some(Type { dtype: y.dtype, shape: y.shape })))
    })?;
    let Type { dtype, shape } = b.program.statements[number].ty.clone()?;
    b.bind(format!("v{number}"), dtype, &shape)
}

fn cond(b: &mut Builder) -> Option<Value> {
    let count = small_count(b)?;
    thunk(b, |b, closure, other| {
        let otherwise =
            if other.dtype == Bool || b.one_in(2) { format!("|| {other}") } else { format!("|| {other} * {other}") };
        let [yes, no] = if b.one_in(2) { [closure, &otherwise] } else { [&otherwise, closure] };
        format!("cond({count} < 2, {yes}, {no})")
    })
}

fn checkpoint(b: &mut Builder) -> Option<Value> {
    (b.depth < 3).then(|| thunk(b, |_, closure, _| format!("checkpoint({closure})")))?
}

fn trees(b: &mut Builder) -> Option<Value> {
    let (x, condition) = (b.pick(&[F32], 0)?, b.exactly(Bool, &[])?);
    let y = b.exactly(F32, &x.shape)?;
    let code = form(b, "((X, Y) + 0.5 * (Y, X)).0; select(Z, (X, [Y]), -(Y, [X])).1[0]", &[&x, &y, &condition]);
    b.like(code, &x)
}
