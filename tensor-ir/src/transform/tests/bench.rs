//! Holds `vjp` and `jvp` to finite differences in `f64`, and `vmap` to a loop.

use tensor_abi::DType;

use crate::dim::Dim;
use crate::evaluate::{Array, Element, evaluate};
use crate::graph::{Function, Graph, Id, Input, Op, Output};
use crate::transform::{jvp, vjp, vmap};
use crate::verify;

pub type Build<'a> = &'a dyn Fn(&mut Graph, &[Id]) -> Id;

pub fn dims(shape: &[usize]) -> Vec<Dim> {
    shape.iter().map(|&extent| Dim::from(extent as i64)).collect()
}

pub fn floats(shape: &[usize], values: &[f64]) -> Array {
    Array { shape: shape.to_vec(), elements: values.iter().map(|&value| Element::Float(value)).collect() }
}

/// Distinct values between 0.25 and 1.25 in size, of either sign.
pub fn arbitrary(shape: &[usize], seed: usize) -> Array {
    let value = |n: usize| {
        let spread = ((n * n + 7 * n + 131 * seed + 1) as f64 * 0.618_033_988_749_894_9).fract() * 2.0 - 1.0;
        spread + 0.25 * spread.signum()
    };
    floats(shape, &(0..shape.iter().product()).map(value).collect::<Vec<_>>())
}

/// A function under construction, with a value for each input.
#[derive(Default)]
pub struct Bench {
    pub function: Function,
    pub arrays: Vec<Array>,
}

impl Bench {
    pub fn input(&mut self, array: Array) -> Id {
        let (dtype, shape) = (DType::F32, dims(&array.shape));
        let input =
            Input { path: "x".into(), dtype, shape: shape[..].into(), mutable: false, bindable: false, update: None };
        self.function.inputs.push(input);
        self.arrays.push(array);
        self.function.graph.add(Op::Input(self.arrays.len() - 1), &[], dtype, shape)
    }

    fn arbitrary_like(&mut self, like: Id) -> Id {
        let shape: Vec<usize> =
            self.function.graph[like].shape.iter().map(|extent| extent.estimate() as usize).collect();
        self.input(arbitrary(&shape, self.arrays.len()))
    }

    pub fn values(&mut self, ids: &[Id]) -> Vec<f64> {
        self.function.outputs = ids.iter().map(|&value| Output { path: "out".into(), value }).collect();
        verify(&self.function).unwrap();
        let outputs = evaluate(&self.function, &self.arrays, &[]).unwrap().outputs;
        outputs.iter().flat_map(|output| &output.elements).map(|element| element.float()).collect()
    }

    /// The slope of `ys` along one element of one input.
    fn slope(&mut self, ys: &[Id], input: usize, at: usize) -> Vec<f64> {
        let x = self.arrays[input].elements[at].float();
        let [above, below] = [1e-5, -1e-5].map(|step| {
            self.arrays[input].elements[at] = Element::Float(x + step);
            self.values(ys)
        });
        self.arrays[input].elements[at] = Element::Float(x);
        above.iter().zip(below).map(|(above, below)| (above - below) / 2e-5).collect()
    }

    /// Holds `vjp` and `jvp` of `ys` by `xs`, the first inputs, to finite differences. Gives the gradients and seeds.
    fn check_derivatives(&mut self, ys: &[Id], xs: &[Id], what: &str) -> (Vec<Id>, Vec<Id>) {
        let seeds: Vec<Id> = ys.iter().map(|&y| self.arbitrary_like(y)).collect();
        let directions: Vec<Id> = xs.iter().map(|&x| self.arbitrary_like(x)).collect();
        let gradients = vjp(&mut self.function.graph, ys, xs, &seeds).unwrap();
        let tangents = jvp(&mut self.function.graph, ys, xs, &directions).unwrap();
        let mut jacobian = Vec::new();
        for &x in xs {
            let Op::Input(input) = self.function.graph[x].op else { unreachable!() };
            jacobian.extend((0..self.arrays[input].elements.len()).map(|at| self.slope(ys, input, at)));
        }
        let (seed, direction) = (self.values(&seeds), self.values(&directions));
        let reverse = jacobian.iter().map(|slopes| slopes.iter().zip(&seed).map(|(a, b)| a * b).sum());
        assert_close(&self.values(&gradients), &reverse.collect::<Vec<f64>>(), &format!("vjp of {what}"));
        let forward = (0..seed.len()).map(|y| jacobian.iter().zip(&direction).map(|(slopes, dx)| slopes[y] * dx).sum());
        assert_close(&self.values(&tangents), &forward.collect::<Vec<f64>>(), &format!("jvp of {what}"));
        (gradients, seeds)
    }

    /// Each order differentiates the gradients of the one before, by their seeds too.
    pub fn check_orders(&mut self, y: Id, mut xs: Vec<Id>, orders: usize, what: &str) {
        let mut ys = vec![y];
        for order in 1..=orders {
            let (gradients, seeds) = self.check_derivatives(&ys, &xs, &format!("{what}, order {order}"));
            ys = gradients;
            xs.extend(seeds);
        }
    }
}

fn assert_close(actual: &[f64], expected: &[f64], what: &str) {
    let close = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-5 * (1.0 + b.abs());
    assert!(
        actual.len() == expected.len() && actual.iter().zip(expected).all(close),
        "{what}:\n{actual:?}\n{expected:?}"
    );
}

pub fn check_at(arrays: Vec<Array>, order: usize, build: Build<'_>) {
    let mut bench = Bench::default();
    let xs: Vec<Id> = arrays.into_iter().map(|array| bench.input(array)).collect();
    let y = build(&mut bench.function.graph, &xs);
    let op = format!("{:?}", bench.function.graph[y].op);
    bench.check_orders(y, xs, order, &op);
}

/// Maps the value and its gradients over two rows of the inputs that `batched` picks, and compares with each row alone.
fn check_batched(shapes: &[&[usize]], batched: impl Fn(usize) -> bool, build: Build<'_>) {
    let mut bench = Bench::default();
    let stacked = |n: usize| if batched(n) { [&[2], shapes[n]].concat() } else { shapes[n].to_vec() };
    let inputs: Vec<Id> = (0..shapes.len()).map(|n| bench.input(arbitrary(&stacked(n), n))).collect();
    let picked: Vec<usize> = (0..shapes.len()).filter(|&n| batched(n)).collect();
    let g = &mut bench.function.graph;
    let trace = |g: &mut Graph, rows: &[Id]| {
        let mut xs = inputs.clone();
        picked.iter().zip(rows).for_each(|(&n, &row)| xs[n] = row);
        let y = build(g, &xs);
        [vec![y], vjp(g, &[y], &xs, &[y]).unwrap()].concat()
    };
    let rows: Vec<Id> = picked.iter().map(|&n| g.placeholder(DType::F32, dims(shapes[n]))).collect();
    let traced = trace(g, &rows);
    let mapped = vmap(g, &2.into(), &rows, &picked.iter().map(|&n| inputs[n]).collect::<Vec<_>>(), &traced);
    let [first, second] = [0, 1].map(|row| {
        let rows = picked.iter().map(|&n| {
            let row = g.slice(inputs[n], 0, row.into(), 1, Dim::ONE);
            g.reshape(row, dims(shapes[n]))
        });
        let rows: Vec<Id> = rows.collect();
        trace(g, &rows)
    });
    let looped: Vec<Id> = first.iter().zip(second).flat_map(|(&first, second)| [first, second]).collect();
    assert_close(&bench.values(&mapped), &bench.values(&looped), "vmap");
    bench.check_derivatives(&mapped[..1], &inputs, "vmap");
}

pub fn check(shapes: &[&[usize]], build: Build<'_>) {
    check_at(shapes.iter().enumerate().map(|(n, shape)| arbitrary(shape, n)).collect(), 2, build);
    check_batched(shapes, |_| true, build);
    (0..shapes.len()).for_each(|only| check_batched(shapes, |n| n == only, build));
}
