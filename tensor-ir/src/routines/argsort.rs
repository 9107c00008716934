//! The order of each row's elements. Sorted values are gathered by it, which also gives them their gradient.

use tensor_abi::DType;

use super::{Binding, Setting};
use crate::dim::Dim;
use crate::graph::{
    Callee, Combine, CpuCode, Graph, Grid, Id, MapOp, Node, ReduceOp, Routine, Shape, Stored, cast, formula,
};

/// Takes `[R, N]` of `f32`, `i32` or `i64`, where `kept <= N < 2^31`. Gives `i64 [R, kept]`: the positions of the first
/// elements of each sorted row. Equal elements keep their order, and NaN counts as the greatest.
#[derive(Debug, PartialEq)]
pub struct Argsort {
    pub kept: Dim,
    pub descending: bool,
}

pub const ARGSORT: Binding = Binding {
    name: "order_of_rows",
    with_options: |options| match options {
        &[Setting::Size(ref kept), Setting::Bool(descending)] => {
            Ok(Callee::new(Argsort { kept: kept.clone(), descending }))
        }
        _ => Err("the direction of a sort must be known while compiling".into()),
    },
};

/// How many candidates top-k collects, beyond twice those that it keeps, before it drops the worst.
const SPARE_CANDIDATES: i64 = 64;

/// Roughly what sorting takes for each element kept, and what passing over any other takes.
const CYCLES_TO_SORT: i64 = 32;
const CYCLES_TO_PASS: i64 = 2;

impl Routine for Argsort {
    fn name(&self) -> &'static str {
        "argsort"
    }

    fn options(&self) -> Vec<(&'static str, String)> {
        vec![("kept", self.kept.to_string()), ("descending", self.descending.to_string())]
    }

    fn map_dims(&self, f: &dyn Fn(&Dim) -> Dim) -> Option<Callee> {
        Some(Callee::new(Argsort { kept: f(&self.kept), ..*self }))
    }

    fn check(&self, operands: &[&Node]) -> Result<(), String> {
        match operands {
            [x] if x.shape.len() == 2 && matches!(x.dtype, DType::F32 | DType::I32 | DType::I64) => Ok(()),
            _ => Err("only rows of numbers can be sorted".into()),
        }
    }

    fn results(&self, operands: &[&Node]) -> Vec<(DType, Shape)> {
        vec![(DType::I64, [operands[0].shape[0].clone(), self.kept.clone()].into())]
    }

    /// An element's rank is the number of elements that come before it, so this takes time in proportion to `N²`.
    fn decompose(&self, g: &mut Graph, operands: &[Id]) -> Vec<Id> {
        let shape = g.shape(operands[0]);
        let (rows, n) = (&shape[0], &shape[1]);
        let positions = g.iota(n.clone());
        let positions = g.broadcast(positions, &shape);
        let [(own, other), (own_position, other_position)] = [operands[0], positions].map(|x| {
            let sides = [[n.clone(), Dim::ONE], [Dim::ONE, n.clone()]].map(|[down, across]| {
                let side = g.reshape(x, [rows.clone(), down, across]);
                g.broadcast(side, &[rows.clone(), n.clone(), n.clone()])
            });
            (sides[0], sides[1])
        });
        let is_less = |g: &mut Graph, a: Id, b: Id| formula!(g, a: Or(Lt(a, b), And(Eq(a, a), Ne(b, b))));
        let (low, high) = if self.descending { (own, other) } else { (other, own) };
        let (wins, loses) = (is_less(g, low, high), is_less(g, high, low));
        let is_before = formula!(g, own: Or(wins, And(Not(loses), Lt(other_position, own_position))));
        let ones = cast(g, is_before, DType::I64);
        let ranks = g.reduce(ReduceOp::Sum, ones, &[2]);
        let ranks = g.reshape(ranks, shape.clone());
        let order = g.scatter(Combine::Replace, positions, ranks, positions, 1);
        vec![g.slice(order, 1, Dim::ZERO, 1, self.kept.clone())]
    }

    fn is_batched(&self, _: usize) -> bool {
        true
    }

    fn cpu(&self) -> Option<&dyn CpuCode> {
        Some(self)
    }
}

impl CpuCode for Argsort {
    fn function(&self) -> &'static str {
        "argsort"
    }

    /// A task is a row. Its scratch has `room` entries of 8 bytes: the whole row, or more than are kept.
    fn grid(&self, operands: &[Stored<'_>]) -> Grid {
        let x = operands[0].node;
        let (rows, length, is_wide) = (&x.shape[0], &x.shape[1], x.dtype == DType::I64);
        let room = if is_wide { length.clone() } else { length.minimum(&(&self.kept * 2 + SPARE_CANDIDATES)) };
        let [is_float, is_wide, descending] = [x.dtype.is_float(), is_wide, self.descending].map(i64::from);
        Grid {
            tasks: rows.clone(),
            work: rows * (&room * CYCLES_TO_SORT + length * CYCLES_TO_PASS),
            scratch: &room * 8,
            sizes: vec![length.clone(), self.kept.clone(), room, is_float.into(), is_wide.into(), descending.into()],
        }
    }
}
