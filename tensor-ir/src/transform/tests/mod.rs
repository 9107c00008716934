//! Every operator's rules, to second order.

mod bench;
mod library;

use tensor_abi::DType;

use super::vjp;
use crate::dim::Dim;
use crate::graph::MapOp::*;
use crate::graph::{Callee, Graph, Id, MapOp, Op, Output, Phase, ReduceOp, Scalar, ScanOptions, ScanParts, decompose};
use crate::routines::attention::{Attention, AttentionOptions};
use crate::verify;
use bench::{Bench, Build, arbitrary, check, check_at, dims, floats};

/// The gradient of the sum of what `build` makes of `values`.
fn gradient_at(values: &[f64], build: Build<'_>) -> Vec<f64> {
    let mut bench = Bench::default();
    let x = bench.input(floats(&[values.len()], values));
    let g = &mut bench.function.graph;
    let y = build(g, &[x]);
    let ones = g.full_like(y, 1.0);
    let gradients = vjp(g, &[y], &[x], &[ones]).unwrap();
    bench.values(&gradients)
}

/// Indices below 3, with repeats, that vary with `x`.
fn indices_from(g: &mut Graph, x: Id) -> Id {
    let (size, two) = (g.map(Abs, &[x]), g.full_like(x, 2.0));
    let scaled = g.map(Mul, &[size, two]);
    g.map(Cast(DType::I64), &[scaled])
}

/// The last carries and the stacked results of a loop over `xs`, whose `step` maps carries and `x` to both.
fn scan(
    g: &mut Graph,
    initial: &[Id],
    xs: Id,
    reverse: bool,
    step: impl Fn(&mut Graph, &[Id], Id) -> Vec<Id>,
) -> Vec<Id> {
    let carry: Vec<Id> = initial.iter().map(|&like| g.placeholder(g[like].dtype, g.shape(like))).collect();
    let x = g.placeholder(DType::F32, &g.shape(xs)[1..]);
    let results = step(g, &carry, x);
    let (next, ys) = results.split_at(initial.len());
    let options = &ScanOptions {
        carries: carry.len(),
        sequences: 1,
        length: g[xs].shape[0].clone(),
        reverse,
        steps: crate::graph::Steps::All,
    };
    g.scan(ScanParts { options, initial, xs: &[xs], carry: &carry, x: &[x], next, ys })
}

/// `h = tanh(h wᵀ + x + b)` over `[h, xs, w, b]`; every `h` plus the last.
fn recurrence(g: &mut Graph, v: &[Id], reverse: bool) -> Id {
    let fields = scan(g, &v[..1], v[1], reverse, |g, h, x| {
        let (w, b) = (g.transpose(v[2]), g.broadcast(v[3], &g.shape(x)));
        let product = g.matmul(h[0], w);
        let sum = [x, b].into_iter().fold(product, |sum, term| g.map(Add, &[sum, term]));
        vec![g.map(Tanh, &[sum]); 2]
    });
    let last = g.broadcast(fields[0], &g.shape(fields[1]));
    g.map(Add, &[fields[1], last])
}

/// A value that every power and logarithm takes.
fn positive(g: &mut Graph, x: Id) -> Id {
    g.map(Exp, &[x])
}

#[test]
fn maps() {
    for op in [Neg, Abs, Floor, Ceil, Round, Exp, Expm1, Sin, Cos, Tanh, Erf, Cast(DType::F32)] {
        check(&[&[5]], &|g, x| g.map(op, x));
    }
    for op in [Add, Sub, Mul, Div, Rem, Max, Min, Fma] {
        check(&[&[4][..]; 3][..op.arity()], &|g, x| g.map(op, x));
    }
    for op in [Sqrt, Log, Log1p, Pow] {
        check(&[&[4][..]; 2][..op.arity()], &|g, x| {
            let base = positive(g, x[0]);
            g.map(op, &[&[base], &x[1..]].concat())
        });
    }
    check(&[&[6], &[6]], &|g, x| {
        let less = g.map(Lt, x);
        g.map(Select, &[less, x[0], x[1]])
    });
}

#[test]
fn reductions() {
    for op in [ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Max, ReduceOp::Min] {
        for axes in [&[1][..], &[0, 2]] {
            check(&[&[2, 3, 2]], &|g, x| g.reduce(op, x[0], axes));
        }
    }
    check(&[&[3, 2]], &|g, x| g.add_like(Op::Cumsum { axis: 0 }, x));
}

#[test]
fn products_with_zeros() {
    let product: Build<'_> = &|g, x| g.reduce(ReduceOp::Prod, x[0], &[0]);
    check_at(vec![floats(&[3], &[2.0, 0.0, 3.0])], 3, product);
    check_at(vec![floats(&[3], &[0.0, 0.0, 3.0])], 3, product);
    check_at(vec![floats(&[4], &[0.0, 0.0, 3.0, 0.0])], 2, product);
}

#[test]
fn views() {
    check(&[&[2, 3]], &|g, x| g.reshape(x[0], dims(&[3, 2])));
    check(&[&[2, 3, 2]], &|g, x| g.permute(x[0], &[1, 2, 0]));
    check(&[&[2, 1]], &|g, x| g.broadcast(x[0], &dims(&[2, 2, 3])));
    check(&[&[1]], &|g, x| g.broadcast(x[0], &dims(&[0])));
    for (start, step, length) in [(1, 1, 3), (0, 2, 3), (4, -1, 5), (3, -2, 2), (2, 1, 0)] {
        check(&[&[2, 5]], &|g, x| g.slice(x[0], 1, start.into(), step, length.into()));
    }
    check(&[&[6]], &|g, x| {
        let parts = [2, 0, 1, 4, 2].map(|start| g.slice(x[0], 0, start.into(), 1, 2.into()));
        g.concat(&parts, 0)
    });
}

#[test]
fn windows() {
    let cases = [(7, 2, 2, 1), (7, 3, 1, 1), (9, 3, 2, 1), (8, 2, 3, 1), (9, 5, 3, 1), (8, 2, 2, 3), (5, 1, 2, 1)];
    for (length, size, step, dilation) in cases.into_iter().chain([(19, 17, 1, 1), (36, 17, 2, 2)]) {
        let count = (length - (size - 1) * dilation - 1) / step + 1;
        let build: Build<'_> = &|g, x| g.windows(x[0], 0, count.into(), size, step, dilation);
        check_at(vec![arbitrary(&[length as usize, 1], 0)], 1, build);
    }
    check(&[&[2, 5]], &|g, x| g.windows(x[0], 1, 2.into(), 3, 2, 1));
}

#[test]
fn writes_and_indices() {
    check(&[&[2, 2]], &|g, x| g.pad(x[0], 1, 1.into(), 2, 5.into()));
    check(&[&[1, 2], &[0, 2], &[2, 2]], &|g, x| g.concat(x, 0));
    check(&[&[3, 3], &[2, 1]], &|g, x| g.add_like(Op::Update { starts: dims(&[1, 2]) }, x));
    check(&[&[2, 3], &[2, 4]], &|g, x| {
        let indices = indices_from(g, x[1]);
        let gathered = g.gather(x[0], indices, 1);
        g.concat(&[gathered, x[0]], 1)
    });
    check(&[&[3, 2], &[4, 2]], &|g, x| {
        let indices = indices_from(g, x[1]);
        g.scatter(crate::graph::Combine::Add, x[0], indices, x[1], 0)
    });
}

#[test]
fn matrix_products() {
    check(&[&[2, 3], &[3, 1]], &|g, x| g.matmul(x[0], x[1]));
    check(&[&[2, 0], &[0, 3]], &|g, x| g.matmul(x[0], x[1]));
    check(&[&[2, 3, 1], &[2, 2, 3]], &|g, x| {
        let (left, right) = (g.transpose(x[0]), g.transpose(x[1]));
        g.matmul(left, right)
    });
    check(&[&[2, 1, 1, 2], &[3, 1, 2]], &|g, x| {
        let right = g.transpose(x[1]);
        let (left, right) = (g.broadcast(x[0], &dims(&[2, 3, 1, 2])), g.broadcast(right, &dims(&[2, 3, 2, 1])));
        g.matmul(left, right)
    });
}

#[test]
fn attention() {
    for (causal, masked) in [(false, false), (true, false), (true, true)] {
        check(&[&[1, 2, 2, 2], &[1, 1, 3, 2], &[1, 1, 3, 1]], &|g, x| {
            // The first query attends to nothing.
            let mask = masked.then(|| {
                let row = g.iota(2.into());
                let row = g.map(Cast(DType::Bool), &[row]);
                let column = g.reshape(row, dims(&[2, 1]));
                g.broadcast(column, &dims(&[1, 2, 2, 3]))
            });
            let operands: Vec<Id> = x.iter().copied().chain(mask).collect();
            g.call(attend(0.75, causal), &operands)[0]
        });
    }
}

#[test]
fn replaced_gradients() {
    check(&[&[3], &[3]], &|g, x| {
        let (product, dy) = (g.map(Mul, x), g.placeholder(DType::F32, dims(&[3])));
        let opaque = g.add_like(Op::Detach, &[product]);
        let dxs = [g.map(Mul, &[dy, x[1]]), g.map(Mul, &[dy, x[0]])];
        g.with_grad(opaque, dy, x, &dxs)
    });
}

#[test]
fn loops() {
    for (length, reverse) in [(3, false), (2, true), (0, false)] {
        check(&[&[1, 2], &[length, 1, 2], &[2, 2], &[2]], &|g, x| recurrence(g, x, reverse));
    }
    // The second carry is reached only through the first, the third never changes, and a result is a capture.
    check(&[&[2], &[3, 2], &[2]], &|g, v| {
        let zero = g.full_like(v[0], 0.0);
        let fields = scan(g, &[v[0], zero, v[2]], v[1], false, |g, carry, x| {
            vec![g.map(Fma, &[carry[0], x, carry[2]]), g.map(Sin, &carry[..1]), carry[2], carry[1], v[2]]
        });
        g.map(Mul, &fields[3..])
    });
}

#[test]
fn closures_inside_loops() {
    check(&[&[1, 2], &[2, 2, 1, 2], &[2, 2], &[2]], &|g, v| {
        scan(g, &v[..1], v[1], false, |g, h, xs| {
            let all = recurrence(g, &[h[0], xs, v[2], v[3]], false);
            let sum = g.reduce(ReduceOp::Sum, all, &[0]);
            vec![g.reshape(sum, g.shape(h[0]))]
        })[0]
    });
    check(&[&[1, 1, 2, 1], &[2, 1, 1, 2, 1]], &|g, v| {
        scan(g, &v[..1], v[1], false, |g, h, x| {
            let y = g.call(attend(1.0, false), &[h[0], x, v[0]])[0];
            let (twice, dy) = (g.map(Add, &[y, y]), g.placeholder(DType::F32, g.shape(y)));
            let dx = g.map(Add, &[dy, dy]);
            vec![g.with_grad(twice, dy, &[y], &[dx])]
        })[0]
    });
}

#[test]
fn gradients_that_differences_cannot_show() {
    let against = |op: MapOp, value: f32| {
        move |g: &mut Graph, x: &[Id]| {
            let other = g.full_like(x[0], value);
            g.map(op, &[x[0], other])
        }
    };
    assert_eq!(gradient_at(&[2.0, 4.0, 3.0, 4.0], &|g, x| g.reduce(ReduceOp::Max, x[0], &[0])), [0.0, 0.5, 0.0, 0.5]);
    assert_eq!(gradient_at(&[0.0, 1.0, 2.0], &against(Min, 1.0)), [1.0, 0.5, 0.0]);
    assert_eq!(gradient_at(&[0.0, 2.0], &against(Pow, 0.0)), [0.0, 0.0]);
    assert_eq!(gradient_at(&[0.0, -2.0], &|g, x| g.map(Abs, x)), [0.0, -1.0]);
    assert_eq!(gradient_at(&[3.0], &|g, x| g.add_like(Op::Detach, x)), [0.0]);
    // The gradient passes through a 16-bit float without being rounded.
    let through_half: Build<'_> = &|g, x| {
        let narrow = g.map(Cast(DType::BF16), x);
        let narrow = g.flip(narrow, 0);
        let wide = g.map(Cast(DType::F32), &[narrow]);
        against(Mul, 1.001)(g, &[wide])
    };
    assert_eq!(gradient_at(&[1.0], through_half), [f64::from(1.001_f32)]);
}

#[test]
fn a_carry_that_the_result_ignores_cannot_spoil_the_gradient() {
    let gradient = gradient_at(&[0.0, 0.0], &|g, v| {
        let zero = g.constant(Scalar::Float(0.0), DType::F32, []);
        scan(g, &[zero, zero], v[0], false, |g, carry, x| vec![g.map(Add, &[carry[0], x]), g.map(Sqrt, &[x])])[0]
    });
    assert_eq!(gradient, [1.0, 1.0]);
}

/// The operators that the gradients of `build` by all its inputs add, but for views of whole tensors.
fn backward_operators(shapes: &[&[usize]], build: Build<'_>) -> Vec<String> {
    let mut bench = Bench::default();
    let xs: Vec<Id> = shapes.iter().map(|shape| bench.input(arbitrary(shape, 0))).collect();
    let g = &mut bench.function.graph;
    let y = build(g, &xs);
    let gradients = vjp(g, &[y], &xs, &[y]).unwrap();
    let live = g.reachable(gradients);
    let added = g.ids().filter(|id| live[id.index()] && *id > y).map(|id| &g[id]);
    let added = added.inspect(|node| assert_eq!(node.origin.phase, Phase::Backward));
    let named = added.filter_map(|node| match node.op {
        Op::Matmul => Some(format!("matmul {:?}", node.shape)),
        Op::Scan(ref options) => Some(format!("scan, reverse: {}", options.reverse)),
        Op::Pad { .. } => Some("pad".to_string()),
        Op::Concat { .. } => Some("concat".to_string()),
        _ => None,
    });
    named.collect()
}

#[test]
fn a_weight_gets_its_gradient_last_and_in_its_own_layout() {
    let operators = backward_operators(&[&[5, 3], &[7, 3]], &|g, x| {
        let weight = g.transpose(x[1]);
        g.matmul(x[0], weight)
    });
    assert_eq!(operators, ["matmul [5, 3]", "matmul [7, 3]"]);
}

#[test]
fn a_loop_saves_its_products_and_leaves_its_weights_until_after() {
    let operators = backward_operators(&[&[5, 3], &[9, 5, 3], &[3, 3], &[3]], &|g, x| recurrence(g, x, false));
    assert_eq!(operators, ["scan, reverse: false", "matmul [5, 3]", "scan, reverse: true", "matmul [3, 3]"]);
}

#[test]
fn parts_that_tile_their_whole_need_no_padding() {
    assert_eq!(backward_operators(&[&[6]], &|g, x| g.windows(x[0], 0, 3.into(), 2, 2, 1)), [""; 0]);
    let chunks = backward_operators(&[&[6]], &|g, x| {
        let chunks = [0, 2, 4].map(|start| g.slice(x[0], 0, start.into(), 1, 2.into()));
        g.map(Fma, &chunks)
    });
    assert_eq!(chunks, ["concat"]);
}

#[test]
fn the_verifier_refuses_a_wrong_type_and_a_loose_placeholder() {
    let fault = |build: Build<'_>| {
        let mut bench = Bench::default();
        let x = bench.input(arbitrary(&[2, 3], 0));
        let value = build(&mut bench.function.graph, &[x]);
        bench.function.outputs.push(Output { path: "out".into(), value });
        verify(&bench.function).unwrap_err()
    };
    assert!(fault(&|g, x| g.matmul(x[0], x[0])).contains("Matmul(f32[2, 3], f32[2, 3])"));
    assert!(fault(&|g, x| g.slice(x[0], 1, 2.into(), 1, 2.into())).contains("do not fit"));
    assert!(fault(&|g, _| g.placeholder(DType::F32, [])).contains("nothing binds"));
    assert!(fault(&|g, _| g.iota(Dim::symbol("N"))).contains("not declared"));
}

fn attend(scale: f32, causal: bool) -> Callee {
    Callee::new(Attention(AttentionOptions { scale: Scalar::Float(scale), causal, biased: false }))
}

#[test]
fn attention_and_its_gradient_equal_their_decompositions() {
    let mut bench = Bench::default();
    // With more queries than keys, the first attends to nothing.
    let shapes = [[2, 4, 3, 2], [2, 2, 2, 2], [2, 2, 2, 5]];
    let qkv = [0, 1, 2].map(|n| bench.input(arbitrary(&shapes[n], n)));
    let g = &mut bench.function.graph;
    let forward = g.call(attend(0.75, true), &qkv);
    let results = [&forward[..], &vjp(g, &forward[..1], &qkv, &forward[..1]).unwrap()].concat();
    let expected = bench.values(&results);

    bench.function = decompose(&bench.function, &|_| false).into_owned();
    assert!(bench.function.graph.ids().all(|id| !bench.function.graph[id].op.has_fields()));
    let actual = bench.values(&bench.function.roots().collect::<Vec<_>>());
    assert!(expected.contains(&f64::NEG_INFINITY) && actual.len() == expected.len());
    assert!(actual.iter().zip(&expected).all(|(a, b)| a == b || (a - b).abs() < 1e-9), "{actual:?}\n{expected:?}");
}
