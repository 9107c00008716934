//! Writes lowered steps down as the plan that the runtime executes.

use tensor_abi::{
    Access, Address, Base, Counted, Enclosing, Inspect, Inspected, Launch, Leaf, List, MAX_ARGUMENTS, MAX_LOOP_DEPTH,
    Plan, Probe, Register, Requirement, Resolve, Size, Step, Symbol, Text,
};

use super::registers::Registers;
use super::{Refusal, labels};
use crate::dim::Dim;
use crate::fuse::Storage;
use crate::graph::{Function, Id, SymbolSource};
use crate::lower::{Lowered, LoweredStep, Pointer};
use crate::memory::Workspace;
use crate::options::Options;
use crate::program::LaunchReport;

const TOO_LARGE: &str = "a size or an index here is too large to compute in 64 bits";

struct Assembler<'a> {
    function: &'a Function,
    storages: &'a [Storage],
    workspace: &'a Workspace,
    registers: Registers,
    reports: std::slice::Iter<'a, LaunchReport>,
    /// The loops around the current step, outermost first.
    loops: Vec<Id>,
}

pub fn assemble(
    function: &Function,
    (lowered, scratch): (Lowered, &Dim),
    (storages, workspace): (&[Storage], &Workspace),
    reports: &[LaunchReport],
    options: &Options,
) -> Result<Plan, Refusal> {
    let mut assembler = Assembler {
        function,
        storages,
        workspace,
        registers: Registers::default(),
        reports: reports.iter(),
        loops: Vec::new(),
    };
    let (given, symbols) = assembler.symbols();
    let plan = Plan {
        name: function.name.as_str().into(),
        leaves: assembler.leaves(),
        given,
        symbols,
        requirements: assembler.requirements(options),
        workspace: assembler.integer(&workspace.bytes),
        scratch: assembler.integer(scratch),
        preamble: lowered.preamble as u32,
        preamble_bytes: assembler.integer(&workspace.permanent),
        steps: assembler.steps(lowered.steps)?,
        sizes: assembler.registers.sizes.iter().copied().collect(),
    };
    if assembler.registers.overflowed {
        return Err(assembler.refusal(function.roots().next(), TOO_LARGE.into()));
    }
    Ok(plan)
}

impl Resolve<Dim, Pointer> for Assembler<'_> {
    type Integer = Register;
    type Pointer = Address;

    fn integer(&mut self, integer: &Dim) -> Register {
        self.registers.of(integer)
    }

    fn pointer(&mut self, Pointer { place, dtype }: &Pointer) -> Address {
        let size = dtype.size() as i64;
        let start = self.workspace.allocations[place.storage].as_ref().map_or(Dim::ZERO, |at| at.offset.clone());
        Address {
            base: if let Storage::Leaf(leaf) = self.storages[place.storage] {
                Base::Leaf(leaf)
            } else {
                Base::Workspace
            },
            offset: self.integer(&(start + &place.offset * size)),
            strides: place.strides.iter().map(|stride| self.integer(&(stride * size))).collect(),
        }
    }
}

impl Assembler<'_> {
    fn integers(&mut self, dims: &[Dim]) -> List<Register> {
        dims.iter().map(|dim| self.integer(dim)).collect()
    }

    fn symbols(&mut self) -> (List<Text>, List<Symbol>) {
        let (mut given, mut symbols) = (Vec::new(), Vec::new());
        for symbol in &self.function.symbols {
            let registers = &mut self.registers;
            let value = match &symbol.source {
                SymbolSource::Given => {
                    given.push(Text::from(&*symbol.name));
                    registers.push(Size::Given(given.len() as u32 - 1))
                }
                SymbolSource::Extent { input, axis, scale, offset } => {
                    let mut value = registers.push(Size::Extent { leaf: *input as u32, axis: *axis as u32 });
                    if !offset.is(0) {
                        let offset = registers.of(&-offset);
                        value = registers.push(Size::Add(value, offset));
                    }
                    if *scale != 1 {
                        let scale = registers.push(Size::Const(*scale));
                        value = registers.push(Size::Div(value, scale));
                    }
                    value
                }
            };
            registers.symbols.insert(symbol.name.clone(), value);
            symbols.push(Symbol { name: Text::from(&*symbol.name), value });
        }
        (given.into_iter().collect(), symbols.into_iter().collect())
    }

    fn leaves(&mut self) -> List<Leaf> {
        let function = self.function;
        let inputs = function.inputs.iter().map(|input| {
            let access = if input.mutable { Access::Update } else { Access::Read };
            (&input.path, input.dtype, &input.shape, access, input.bindable)
        });
        let outputs = function.outputs.iter().map(|output| {
            let node = &function.graph[output.value];
            (&output.path, node.dtype, &node.shape, Access::Output, false)
        });
        let leaves = inputs.chain(outputs).map(|(path, dtype, shape, access, bindable)| Leaf {
            path: Text::from(&**path),
            dtype,
            shape: self.integers(shape),
            written: format!("{shape:?}").as_str().into(),
            access,
            bindable,
        });
        leaves.collect()
    }

    fn requirements(&mut self, options: &Options) -> List<Requirement> {
        let mut all: Vec<(Dim, String)> = Vec::new();
        for symbol in &self.function.symbols {
            let (name, value) = (&symbol.name, Dim::symbol(&symbol.name));
            if matches!(&symbol.source, SymbolSource::Extent { offset, scale, .. } if !offset.is(0) || *scale < 0) {
                all.push((value.clone(), format!("`{name} >= 0`, as it is a size")));
            }
            if let Some(&(_, fixed)) = options.specialize.iter().find(|(fixed, _)| fixed == name) {
                let message = format!("`{name} == {fixed}`, which the program is specialised to");
                all.extend([(&value - fixed, message.clone()), (Dim::from(fixed) - value, message)]);
            }
        }
        let own = self.function.requirements.iter();
        all.extend(own.map(|own| (own.slack.clone(), format!("{}, at {}", own.message, own.location))));
        let each = all
            .iter()
            .map(|(slack, message)| Requirement { slack: self.integer(slack), message: message.as_str().into() });
        each.collect()
    }

    fn refusal(&self, node: Option<Id>, message: String) -> Refusal {
        let location = node.map(|node| self.function.graph[node].origin.location.clone());
        Refusal { location: location.unwrap_or_default(), message }
    }

    fn steps(&mut self, steps: Vec<LoweredStep>) -> Result<List<Step>, Refusal> {
        steps.into_iter().map(|step| self.step(step)).collect()
    }

    fn step(&mut self, step: LoweredStep) -> Result<Step, Refusal> {
        Ok(match step {
            LoweredStep::Repeat { node, .. } if self.loops.len() == MAX_LOOP_DEPTH => {
                let message =
                    format!("`scan` is nested more than {MAX_LOOP_DEPTH} deep, counting `while_loop` and `cond`");
                return Err(self.refusal(Some(node), message));
            }
            LoweredStep::Repeat { count, counted, body, node, .. } => {
                let label = self.function.graph[node].origin.location.to_string().as_str().into();
                let counted =
                    counted.map(|(number, counting)| Counted { number: self.pointer(&number), counting, label });
                let count = self.integer(&count);
                self.loops.push(node);
                let body = self.steps(body)?;
                self.loops.pop();
                Step::Repeat { count, counted, body }
            }
            LoweredStep::Inspect { probe, values, node } => Step::Inspect(self.inspect(probe, &values, node)),
            LoweredStep::Launch { code, driver, buffers } => {
                let node = self.reports.next().and_then(|report| report.nodes.last()).copied();
                if buffers.len() + code.sizes.len() > MAX_ARGUMENTS {
                    let message = format!("one operator needs more than {MAX_ARGUMENTS} tensors and symbolic sizes");
                    return Err(self.refusal(node, message));
                } else if code.sizes.iter().any(Dim::is_overflow) {
                    return Err(self.refusal(node, TOO_LARGE.into()));
                }
                let (kernel, sizes, finish) = (code.kernel as u32, self.integers(&code.sizes), code.finish);
                let buffers = buffers.iter().map(|buffer| self.pointer(buffer)).collect();
                Step::Launch(Launch { kernel, driver: driver.resolve(self), buffers, sizes, finish })
            }
        })
    }

    fn inspect(&mut self, probe: Probe<Dim>, values: &[(Id, Pointer)], id: Id) -> Inspect {
        let (function, graph) = (self.function, &self.function.graph);
        let (probe, notes, loops) = match probe {
            // A GPU checks indices in its kernels, where no iteration is known, and every backend gives the same error.
            Probe::Indices { bound, ignore } => {
                (Probe::Indices { bound: self.integer(&bound), ignore }, String::new(), Vec::new())
            }
            Probe::Print => (Probe::Print, String::new(), self.enclosing()),
            Probe::Finite { allows_infinity } => {
                (Probe::Finite { allows_infinity }, labels::notes(function, id), self.enclosing())
            }
        };
        let mut inspected = |(value, data): &(Id, Pointer), label: String| Inspected {
            data: self.pointer(data),
            dtype: data.dtype,
            shape: self.integers(&graph[*value].shape),
            label: label.as_str().into(),
        };
        Inspect {
            probe,
            value: inspected(&values[0], labels::value(graph, id)),
            operands: values[1..].iter().map(|each| inspected(each, labels::operand(&graph[each.0]))).collect(),
            loops: loops.into_iter().collect(),
            notes: notes.as_str().into(),
        }
    }

    /// The loops that are open, without the branches.
    fn enclosing(&mut self) -> Vec<Enclosing> {
        let mut loops = Vec::new();
        for (depth, &id) in (0..).zip(&self.loops) {
            let node = &self.function.graph[id];
            if let Some(parts) = node.scan_parts().filter(|parts| !parts.is_branch()) {
                let reversed = parts.options.reverse.then(|| self.registers.of(&parts.options.length));
                loops.push(Enclosing { depth, reversed, label: labels::enclosing_loop(node).as_str().into() });
            }
        }
        loops
    }
}
