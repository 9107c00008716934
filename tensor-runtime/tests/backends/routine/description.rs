//! All that the compiler is told of the routine.

use tensor_ir::dim::Dim;
use tensor_ir::graph::{
    Callee, CpuCode, Differentiated, Graph, Grid, Id, MapOp, Node, ReduceOp, Routine, Scalar, Shape, Stored,
};
use tensor_ir::routines::{Binding, Setting};
use tensor_runtime::DType;

/// `weigh(x: f32[R, C], w: f32[C], scale)` gives `y = scale * x * w`, and the sum of each row of `y`.
#[derive(Debug, PartialEq)]
struct Weigh {
    scale: f32,
}

pub const WEIGH: Binding = Binding {
    name: "weigh",
    with_options: |options| match *options {
        [Setting::Float(scale)] => Ok(Callee::new(Weigh { scale })),
        _ => Err("`weigh` takes one scale".into()),
    },
};

impl Routine for Weigh {
    fn name(&self) -> &'static str {
        "weigh"
    }

    fn check(&self, operands: &[&Node]) -> Result<(), String> {
        let are_floats = operands.iter().all(|operand| operand.dtype == DType::F32);
        match operands {
            [x, w] if are_floats && x.shape.len() == 2 && x.shape[1..] == *w.shape => Ok(()),
            _ => Err("`weigh` takes a matrix of floats, and a weight for each column".into()),
        }
    }

    fn results(&self, operands: &[&Node]) -> Vec<(DType, Shape)> {
        vec![(DType::F32, operands[0].shape.clone()), (DType::F32, operands[0].shape[..1].into())]
    }

    fn decompose(&self, g: &mut Graph, operands: &[Id]) -> Vec<Id> {
        let (x, shape) = (operands[0], g.shape(operands[0]));
        let (w, scale) = (g.broadcast(operands[1], &shape), g.full_like(x, self.scale));
        let scaled = g.map(MapOp::Mul, &[scale, x]);
        let y = g.map(MapOp::Mul, &[scaled, w]);
        let sums = g.reduce(ReduceOp::Sum, y, &[1]);
        vec![y, g.reshape(sums, &shape[..1])]
    }

    /// The routine is its own transpose. A gradient that comes through the sums is left to the decomposition.
    fn gradient(&self, g: &mut Graph, call: Differentiated<'_>) -> Option<Vec<Option<Id>>> {
        let (&[x, w], &[Some(dy), None]) = (call.operands, call.d_results) else { return None };
        let dx = g.call(Callee::new(Weigh { ..*self }), &[dy, w])[0];
        let (products, ones) = (g.map(MapOp::Mul, &[dy, x]), g.constant(Scalar::Int(1), DType::F32, &g.shape(x)[..1]));
        let columns = g.transpose(products);
        let dw = g.call(Callee::new(Weigh { ..*self }), &[columns, ones])[1];
        Some(vec![Some(dx), Some(dw)])
    }

    fn is_batched(&self, operand: usize) -> bool {
        operand == 0
    }

    /// The matrix may have any two strides.
    fn accepts(&self, position: usize, operand: &Stored<'_>) -> bool {
        let is_strided = |axis| operand.layout.stride(axis).is_some();
        operand.is_plain() || position == 0 && operand.dtype == DType::F32 && is_strided(0) && is_strided(1)
    }

    fn cpu(&self) -> Option<&dyn CpuCode> {
        Some(self)
    }
}

impl CpuCode for Weigh {
    fn function(&self) -> &'static str {
        "weigh"
    }

    /// A task is a row.
    fn grid(&self, operands: &[Stored<'_>]) -> Grid {
        let (x, shape) = (&operands[0], &operands[0].node.shape);
        let [down, across] = [0, 1].map(|axis| x.layout.stride(axis).expect("it accepts no other layout"));
        let sizes = vec![shape[1].clone(), down, across, Dim::from(i64::from(self.scale.to_bits()))];
        Grid { tasks: shape[0].clone(), work: x.node.count(), scratch: &shape[1] * 4, sizes }
    }
}
