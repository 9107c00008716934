//! The checked mode: runs a compiled program one element at a time, trusting none of its indices.
//!
//! The backends run plans and kernels unchecked, so the tests hold programs to what those assume:
//!
//! - Every load and store lies inside the leaf, the live buffer or the block of scratch that it is meant for.
//! - An element is read only after it has been written, and as the type that it was written as.
//! - No task touches what another task of its launch writes, and no iteration what another of its sweep writes.
//! - Only results and `&mut` arguments are written, and all of every result is.
//!
//! It cannot see into a routine's own code. It reads the routine's operands and writes what its definition gives.

mod kernels;
mod memory;
mod routines;

use tensor_abi::{
    Access, Address, Base, Counted, Counting, DType, Driver, Launch, Probe, Register, Resolve, Size, Step, floor_div,
};

use crate::dim::{Atom, Dim};
use crate::evaluate::{Array, Evaluation};
use crate::kernel::TASK_INDEX;
use crate::program::Program;
use kernels::{Arguments, Task};
use memory::{Memory, Pointer};

type Checked<T = ()> = Result<T, String>;

/// Calls `program` as [`crate::evaluate::evaluate`] calls a function, or names the first rule that it breaks.
pub fn run(program: &Program, inputs: &[Array], given: &[(&str, i64)]) -> Checked<Evaluation> {
    let plan = &program.plan;
    let sizes = sizes(program, inputs, given)?;
    if let Some(unmet) = plan.requirements.iter().find(|requirement| sizes[requirement.slack as usize] < 0) {
        return Err(unmet.message.to_string());
    }
    let shapes: Vec<Vec<usize>> =
        plan.leaves.iter().map(|leaf| leaf.shape.iter().map(|&size| sizes[size as usize] as usize).collect()).collect();
    let mut runner = Runner { program, sizes, shapes, counters: Vec::new(), launch: 0, memory: Memory::default() };
    for (leaf, array) in inputs.iter().enumerate() {
        let pointer = runner.leaf(leaf, 0);
        runner.memory.fill(&pointer, plan.leaves[leaf].dtype, &array.elements)?;
    }
    runner.steps(&plan.steps)?;
    let mut arrays = Vec::new();
    for (number, (leaf, shape)) in plan.leaves.iter().zip(runner.shapes.clone()).enumerate() {
        let elements =
            runner.memory.gather(&runner.leaf(number, 0), leaf.dtype, 0..shape.iter().product::<usize>() as i64);
        arrays.push(Array { elements: elements.map_err(|fault| format!("`{}`: {fault}", leaf.path))?, shape });
    }
    Ok(Evaluation { outputs: arrays.split_off(inputs.len()), inputs: arrays })
}

/// The value of each of the plan's registers.
fn sizes(program: &Program, inputs: &[Array], given: &[(&str, i64)]) -> Checked<Vec<i64>> {
    let mut sizes: Vec<i64> = Vec::new();
    for size in program.plan.sizes.iter() {
        let at = |register: Register| sizes[register as usize];
        let value = match *size {
            Size::Const(value) => Some(value),
            Size::Extent { leaf, axis } => Some(inputs[leaf as usize].shape[axis as usize] as i64),
            Size::Given(number) => {
                given.iter().find(|(name, _)| **name == *program.plan.given[number as usize]).map(|&(_, value)| value)
            }
            Size::Add(a, b) => at(a).checked_add(at(b)),
            Size::Mul(a, b) => at(a).checked_mul(at(b)),
            Size::Div(a, b) => Some(floor_div(at(a), at(b))),
            Size::Min(a, b) => Some(at(a).min(at(b))),
            Size::Max(a, b) => Some(at(a).max(at(b))),
        };
        sizes.push(value.ok_or_else(|| format!("{size:?} overflows or is not given"))?);
    }
    Ok(sizes)
}

struct Runner<'a> {
    program: &'a Program,
    sizes: Vec<i64>,
    /// Of each leaf.
    shapes: Vec<Vec<usize>>,
    /// Of the loops that are open.
    counters: Vec<i64>,
    /// The number of the next launch, a loop's body counting once.
    launch: usize,
    memory: Memory,
}

impl Resolve<Register, Address> for Runner<'_> {
    type Integer = i64;
    type Pointer = Pointer;

    fn integer(&mut self, register: &Register) -> i64 {
        self.sizes[*register as usize]
    }

    fn pointer(&mut self, address: &Address) -> Pointer {
        let steps = address.strides.iter().zip(&self.counters).map(|(&stride, n)| self.sizes[stride as usize] * n);
        let offset = self.sizes[address.offset as usize] + steps.sum::<i64>();
        match address.base {
            Base::Leaf(leaf) => self.leaf(leaf as usize, offset),
            Base::Workspace => self.buffer(offset),
        }
    }
}

impl Runner<'_> {
    fn leaf(&self, number: usize, offset: i64) -> Pointer {
        let leaf = &self.program.plan.leaves[number];
        let bytes = (self.shapes[number].iter().product::<usize>() * leaf.dtype.size()) as i64;
        Pointer { space: memory::Space::Leaf(number), offset, bounds: 0..bytes, writable: leaf.access != Access::Read }
    }

    fn size(&self, dim: &Dim) -> i64 {
        dim.evaluate(&|atom| {
            let is_named = |symbol: &&tensor_abi::Symbol| matches!(atom, Atom::Symbol(name) if **name == *symbol.name);
            self.program.plan.symbols.iter().find(is_named).map_or(0, |symbol| self.sizes[symbol.value as usize])
        })
    }

    /// A pointer into whichever buffer of the workspace lies at `offset` now. It reaches nothing if there is none.
    fn buffer(&self, offset: i64) -> Pointer {
        let size = |dim: &Dim| self.size(dim);
        let now = self.launch.min(self.program.launches.len().saturating_sub(1));
        let alive = self.program.buffers.iter().filter(|buffer| (buffer.first..=buffer.last).contains(&now));
        let ranges = alive.map(|buffer| size(&buffer.offset)..size(&buffer.offset) + size(&buffer.bytes));
        // What a loop or a check uses last counts as alive in the next launch too, beside what takes its place there.
        let holding = ranges.filter(|range| range.contains(&offset));
        let bounds = holding.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0);
        let bounds = bounds.start.max(0)..bounds.end.min(self.sizes[self.program.plan.workspace as usize]);
        Pointer { space: memory::Space::Workspace, offset, bounds, writable: true }
    }

    fn steps(&mut self, steps: &[Step]) -> Checked {
        for step in steps {
            match step {
                Step::Launch(launch) => {
                    let number = self.launch;
                    self.launch(launch)
                        .map_err(|fault| format!("launch {number}, kernel {}: {fault}", launch.kernel))?;
                    self.launch += 1;
                }
                Step::Inspect(inspect) => {
                    let mut read = |tensor: &tensor_abi::Inspected| {
                        let count = tensor.shape.iter().map(|extent| self.sizes[*extent as usize]).product();
                        let data = self.pointer(&tensor.data);
                        self.memory.gather(&data, tensor.dtype, 0..count)
                    };
                    for operand in inspect.operands.iter() {
                        read(operand)?;
                    }
                    let elements = read(&inspect.value)?;
                    if let Probe::Indices { bound, ignore } = inspect.probe {
                        let (bound, mut indices) = (self.integer(&bound), elements.iter().map(|index| index.int()));
                        if let Some(index) = indices.find(|&at| !(0..bound).contains(&at) && Some(at) != ignore) {
                            return Err(format!("index {index} is outside 0..{bound}"));
                        }
                    }
                }
                Step::Repeat { count, counted, body } => {
                    let (first, count) = (self.launch, self.integer(count));
                    for taken in 0.. {
                        self.launch = first;
                        let Some(counter) = self.next_counter(taken, count, counted.as_ref())? else { break };
                        self.counters.push(counter);
                        self.steps(body)?;
                        self.counters.pop();
                    }
                    self.launch = first + launches(body);
                }
            }
        }
        Ok(())
    }

    /// The counter of a loop's step after `taken` others, if there is such a step.
    fn next_counter(&mut self, taken: i64, count: i64, counted: Option<&Counted>) -> Checked<Option<i64>> {
        let Some(Counted { number, counting, .. }) = counted else { return Ok((taken < count).then_some(taken)) };
        let pointer = self.pointer(number);
        let number = self.memory.load(&pointer, DType::I64, 0)?.int();
        match counting {
            _ if taken >= number => Ok(None),
            Counting::Unbounded => Ok(Some(taken)),
            _ if number > count => Err(format!("a loop has not ended after {count} steps")),
            Counting::Last => Ok(Some(count - number + taken)),
            Counting::First | Counting::Rising => Ok(Some(taken)),
        }
    }

    fn launch(&mut self, launch: &Launch) -> Checked {
        let arguments = Arguments {
            kernel: &self.program.kernels[launch.kernel as usize],
            buffers: launch.buffers.iter().map(|address| self.pointer(address)).collect(),
            sizes: launch.sizes.iter().map(|size| self.integer(size)).collect(),
        };
        if self.program.routines[launch.kernel as usize].is_some() {
            return self.call(&arguments);
        }
        let (scratch, driver) = (self.sizes[self.program.plan.scratch as usize], launch.driver.resolve(self));
        let memory = &mut self.memory;
        memory.tasks.begin();
        match &driver {
            Driver::Grid { tasks, .. } => {
                for number in 0..*tasks {
                    memory.begin_task(number);
                    Task::new(&arguments, memory, scratch, &[(TASK_INDEX, number)]).run(&arguments.kernel.body)?;
                }
            }
            Driver::Product(product) => routines::product(product, &arguments, memory)?,
            Driver::Attention(attention) => routines::attention(attention, memory)?,
            _ => return Err("its driver is unknown".into()),
        }
        memory.tasks.end();
        if launch.finish {
            memory.begin_task(0);
            Task::new(&arguments, memory, scratch, &[]).run(&arguments.kernel.finish)?;
        }
        Ok(())
    }
}

fn launches(steps: &[Step]) -> usize {
    let count = |step: &Step| match step {
        Step::Launch(_) => 1,
        Step::Inspect(_) => 0,
        Step::Repeat { body, .. } => launches(body),
    };
    steps.iter().map(count).sum()
}
