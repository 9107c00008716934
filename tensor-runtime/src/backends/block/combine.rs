//! Replaces common runs of instructions by one routine, which gives the same bits in fewer passes over a block.

use std::collections::HashMap;
use std::vec;
use std::vec::Vec;

use tensor_ir::graph::MapOp;
use tensor_kernels::blocks::integer::{AFTER, AT, BEFORE};

use super::form::{Compound, Function, Input, Instruction, Operation, Storage, Temp};

struct Sweep<'a> {
    function: &'a Function,
    body: &'a [Instruction],
    readers: HashMap<Temp, usize>,
}

/// An operation, its operands, and the temporaries that it no longer reads.
type Replacement = (Compound, Vec<Temp>, Vec<Temp>);

impl Sweep<'_> {
    /// The operands of the instruction that makes `temp` by `operation`, if nothing else needs `temp`.
    fn only<const N: usize>(&self, temp: Temp, operation: Operation) -> Option<[Temp; N]> {
        let maker = self.body.iter().find(|instruction| instruction.output == temp)?;
        (maker.operation == operation && self.readers[&temp] == 1).then(|| maker.operands[..].try_into().ok())?
    }

    fn map<const N: usize>(&self, temp: Temp, op: MapOp) -> Option<[Temp; N]> {
        self.only(temp, Operation::Map(op))
    }

    fn is_one(&self, temp: Temp) -> bool {
        matches!(self.function.input(temp), Some(Input::Const([a, b, c, d, ..])) if [a, b, c, d] == 1f32.to_ne_bytes())
    }

    fn logistic(&self, one: Temp, sum: Temp) -> Option<Replacement> {
        let [a, b] = self.map(sum, MapOp::Add).filter(|terms| self.is_one(one) && terms.contains(&one))?;
        let power = if a == one { b } else { a };
        let [negated] = self.map(power, MapOp::Exp)?;
        let [x] = self.map(negated, MapOp::Neg)?;
        Some((Compound::Logistic, vec![x], vec![sum, power, negated]))
    }

    /// `a` against `b`, true where it is `less`, `equal` or `greater`, if one is the sweep's variable and the other uniform.
    fn position(&self, a: Temp, b: Temp, [less, equal, greater]: [bool; 3]) -> Option<Replacement> {
        let is_uniform = |temp| self.function.place(temp) == Storage::Uniform;
        let (count, bound, before, after) = if is_uniform(b) { (a, b, less, greater) } else { (b, a, greater, less) };
        let maker = self.body.iter().find(|instruction| instruction.output == count)?;
        let flags = usize::from(before) * BEFORE + usize::from(equal) * AT + usize::from(after) * AFTER;
        (maker.operation == Operation::Count && is_uniform(bound))
            .then(|| (Compound::Position(flags), vec![maker.operands[0], bound], Vec::new()))
    }

    fn replacement(&self, instruction: &Instruction) -> Option<Replacement> {
        let Operation::Map(op) = instruction.operation else { return None };
        let negated = |compound, x, operands: &dyn Fn(Temp) -> [Temp; 3]| {
            self.map(x, MapOp::Neg).map(|[x_itself]| (compound, operands(x_itself).to_vec(), vec![x]))
        };
        match (op, &instruction.operands[..]) {
            (MapOp::Div, &[one, sum]) => self.logistic(one, sum),
            (MapOp::Exp, &[x]) => {
                self.map(x, MapOp::Sub).map(|[a, b]| (Compound::ExpOfDifference, vec![a, b], vec![x]))
            }
            (MapOp::Fma, &[a, b, c]) => negated(Compound::SubtractProduct, a, &|a| [a, b, c])
                .or_else(|| negated(Compound::SubtractProduct, b, &|b| [a, b, c]))
                .or_else(|| negated(Compound::SubtractFromProduct, c, &|c| [a, b, c])),
            (MapOp::Lt, &[a, b]) => self.position(a, b, [true, false, false]),
            (MapOp::Le, &[a, b]) => self.position(a, b, [true, true, false]),
            (MapOp::Eq, &[a, b]) => self.position(a, b, [false, true, false]),
            (MapOp::Ne, &[a, b]) => self.position(a, b, [true, false, true]),
            _ => None,
        }
    }
}

/// Runs before the temporaries of `body` are placed, while each is still a value of its own.
pub(super) fn combine(function: &Function, body: &mut Vec<Instruction>) {
    let mut readers = HashMap::new();
    body.iter().flat_map(|instruction| &instruction.operands).for_each(|&temp| *readers.entry(temp).or_insert(0) += 1);
    let sweep = Sweep { function, body, readers };
    let replacements: Vec<_> = body.iter().map(|instruction| sweep.replacement(instruction)).collect();
    let mut unread = Vec::new();
    for (instruction, replacement) in body.iter_mut().zip(replacements) {
        if let Some((compound, operands, dropped)) = replacement {
            (instruction.operation, instruction.operands) = (Operation::Compound(compound), operands);
            unread.extend(dropped);
        }
    }
    let counts = body.iter().filter(|instruction| instruction.operation == Operation::Count).map(|count| count.output);
    unread.extend(counts.filter(|count| body.iter().all(|instruction| !instruction.operands.contains(count))));
    body.retain(|instruction| !unread.contains(&instruction.output));
}
