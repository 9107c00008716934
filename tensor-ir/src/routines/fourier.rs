//! The discrete Fourier transform. With the real and imaginary parts swapped, before and after, it is its own inverse
//! but for the scale, and its own gradient.

use std::f32::consts::TAU;

use tensor_abi::DType;

use super::{Binding, Setting};
use crate::dim::Dim;
use crate::graph::{
    Callee, CpuCode, Differentiated, Graph, Grid, Id, MapOp, Node, Routine, Shape, Stored, cast, formula,
};

/// Takes the real and the imaginary parts of rows, each `f32 [R, N]`, and gives those of their transforms.
#[derive(Debug, PartialEq)]
pub struct Fourier {
    /// Whether the imaginary parts count as 0, so that no zeros need be stored.
    is_real: bool,
}

pub const FOURIER: Binding = Binding {
    name: "fourier_of_rows",
    with_options: |options| match *options {
        [Setting::Bool(is_real)] => Ok(Callee::new(Fourier { is_real })),
        _ => Err("it takes whether the rows are real".into()),
    },
};

/// Roughly, at the lengths that audio uses.
const CYCLES_AN_ELEMENT: i64 = 8;

impl Routine for Fourier {
    fn name(&self) -> &'static str {
        "fft"
    }

    fn options(&self) -> Vec<(&'static str, String)> {
        vec![("real", self.is_real.to_string())]
    }

    fn check(&self, operands: &[&Node]) -> Result<(), String> {
        let are_rows = operands.iter().all(|x| x.dtype == DType::F32 && x.shape.len() == 2);
        match operands {
            [re, im] if are_rows && re.shape == im.shape => Ok(()),
            _ => Err("the real and the imaginary parts must be floats of one shape".into()),
        }
    }

    fn results(&self, operands: &[&Node]) -> Vec<(DType, Shape)> {
        vec![(DType::F32, operands[0].shape.clone()); 2]
    }

    /// Matmuls with the matrices of the cosines and the sines of `2 π j k / N`.
    fn decompose(&self, g: &mut Graph, operands: &[Id]) -> Vec<Id> {
        let n = g[operands[0]].shape[1].clone();
        let (across, length) = (g.iota(n.clone()), g.size(n.clone()));
        let down = g.reshape(across, [n.clone(), Dim::ONE]);
        let [down, across, length] = [down, across, length].map(|x| g.broadcast(x, &[n.clone(), n.clone()]));
        // Whole turns are taken out exactly.
        let steps = formula!(g, down: Rem(Mul(down, across), length));
        let [steps, length] = [steps, length].map(|x| cast(g, x, DType::F32));
        let turn = g.full_like(steps, TAU);
        let angles = formula!(g, steps: Mul(Div(steps, length), turn));
        let waves = [MapOp::Cos, MapOp::Sin].map(|op| g.map(op, &[angles]));
        let [re_cos, re_sin] = waves.map(|wave| g.matmul(operands[0], wave));
        if self.is_real {
            return vec![re_cos, g.map(MapOp::Neg, &[re_sin])];
        }
        let [im_cos, im_sin] = waves.map(|wave| g.matmul(operands[1], wave));
        vec![g.map(MapOp::Add, &[re_cos, im_sin]), g.map(MapOp::Sub, &[im_cos, re_sin])]
    }

    fn gradient(&self, g: &mut Graph, call: Differentiated<'_>) -> Option<Vec<Option<Id>>> {
        let swapped = [1, 0].map(|part| call.d_results[part].unwrap_or_else(|| g.full_like(call.results[part], 0.0)));
        let swapped = g.call(Callee::new(Fourier { is_real: false }), &swapped);
        Some(vec![Some(swapped[1]), Some(swapped[0]).filter(|_| !self.is_real)])
    }

    fn is_batched(&self, _: usize) -> bool {
        true
    }

    fn cpu(&self) -> Option<&dyn CpuCode> {
        Some(self)
    }
}

impl CpuCode for Fourier {
    fn function(&self) -> &'static str {
        "fft::fourier"
    }

    /// A task is a row.
    fn grid(&self, operands: &[Stored<'_>]) -> Grid {
        let re = operands[0].node;
        let sizes = vec![re.shape[1].clone(), i64::from(self.is_real).into()];
        Grid { tasks: re.shape[0].clone(), work: re.count() * CYCLES_AN_ELEMENT, scratch: Dim::ZERO, sizes }
    }

    fn serves_gpus(&self) -> bool {
        true
    }
}
