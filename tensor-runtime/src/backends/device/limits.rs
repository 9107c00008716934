//! The error for a call that is too large for a device, given before it writes anything.

use std::vec::Vec;

use tensor_abi::Plan;
use tensor_ir::dim::{Atom, Dim};
use tensor_ir::graph::Function;
use tensor_ir::program::Program;

use super::Device;
use crate::error::{Result, error};

/// The value of a size, given those of the plan's symbols.
pub(super) fn evaluate(dim: &Dim, plan: &Plan, symbols: &[i64]) -> i64 {
    let position =
        |atom: &Atom| plan.symbols.iter().position(|own| matches!(atom, Atom::Symbol(name) if **name == *own.name));
    dim.evaluate(&|atom| position(atom).map_or(0, |at| symbols[at]))
}

/// The distinct shapes of a function's values.
pub(super) struct Shapes(Vec<Vec<Dim>>);

impl Shapes {
    pub fn of(Function { graph, .. }: &Function) -> Shapes {
        let mut shapes: Vec<_> = graph.ids().map(|id| graph[id].shape.to_vec()).collect();
        shapes.sort_unstable();
        shapes.dedup();
        Shapes(shapes)
    }

    /// Rejects a value with more elements than the device counts to.
    pub fn check(&self, device: &Device, plan: &Plan, symbols: &[i64]) -> Result<()> {
        let (function, name, limit) = (&plan.name, device.name(), device.0.limits.elements);
        for shape in &self.0 {
            let extents = shape.iter().map(|dim| evaluate(dim, plan, symbols).max(0) as usize);
            let count = extents.fold(1, usize::saturating_mul);
            if count > limit {
                return Err(error!(
                    Memory,
                    "a value {shape:?} in `{function}` has {count} elements, but `{name}` counts to {limit}"
                ));
            }
        }
        Ok(())
    }
}

/// Rejects a leaf, or a value of the workspace, that is larger than the device can bind.
pub(super) fn check_bytes(device: &Device, program: &Program, sizes: &[i64], symbols: &[i64]) -> Result<()> {
    let (plan, name, limit) = (&program.plan, device.name(), device.0.limits.tensor_bytes);
    if limit == usize::MAX {
        return Ok(());
    }
    let leaves = plan.leaves.iter().map(|leaf| (&*leaf.path, super::operands::bytes_of(leaf, sizes)));
    let values = program.buffers.iter().map(|value| (&*value.name, evaluate(&value.bytes, plan, symbols) as usize));
    match leaves.chain(values).find(|&(_, bytes)| bytes > limit) {
        None => Ok(()),
        Some((tensor, bytes)) => {
            Err(error!(Memory, "`{tensor}` of `{}` takes {bytes} bytes, but `{name}` binds at most {limit}", plan.name))
        }
    }
}
