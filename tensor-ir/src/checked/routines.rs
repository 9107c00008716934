//! Stands in for the precompiled matmul, attention and other routines, reading and writing what their operands describe.

use tensor_abi::{Attention, Axis, DType, Matrix, Product};

use super::kernels::{Arguments, Task};
use super::memory::{Memory, Pointer, Space};
use super::{Checked, Runner};
use crate::evaluate::{self, Array, Element};
use crate::graph::{Op, Scalar};
use crate::kernel::{TASK_INDEX, TILE_COLUMN, TILE_COLUMNS, TILE_ROWS, TILE_STRIDE};
use crate::routines::attention::AttentionOptions;

/// The rows and columns of a tile: small and odd, so that even a small matmul has several, and ragged ones.
const TILE: [i64; 2] = [3, 5];

fn offset(axis: &Axis<i64>, mut index: i64) -> i64 {
    let mut offset = 0;
    for (extent, stride) in axis.extents.iter().zip(axis.strides).rev() {
        (offset, index) = (offset + index % extent * stride, index / extent);
    }
    offset
}

/// Where each element lies, in row-major order.
fn offsets(matrix: &Matrix<i64, Pointer>, [batches, rows, columns]: [i64; 3]) -> impl Iterator<Item = i64> {
    (0..batches * rows * columns).map(move |at| {
        let (batch, row, column) = (at / columns / rows, at / columns % rows, at % columns);
        offset(&matrix.batch, batch) + offset(&matrix.rows, row) + offset(&matrix.columns, column)
    })
}

/// The matrices, with a leading axis of 1.
fn read(memory: &mut Memory, matrix: &Matrix<i64, Pointer>, shape: [i64; 3]) -> Checked<Array> {
    let elements = memory.gather(&matrix.data, matrix.dtype, offsets(matrix, shape))?;
    Ok(Array { shape: [1].into_iter().chain(shape.map(|extent| extent as usize)).collect(), elements })
}

fn write(memory: &mut Memory, matrix: &Matrix<i64, Pointer>, array: &Array) -> Checked {
    let places = offsets(matrix, [1, 2, 3].map(|axis| array.shape[axis] as i64));
    // Each element counts as a task's, so that two in one place are found.
    for (at, &element) in places.zip(&array.elements) {
        memory.tasks.current = memory.tasks.current.map(|last| last + 1);
        memory.store(&matrix.data, matrix.dtype, at, element)?;
    }
    Ok(())
}

/// Any task may read any of the operands, so they are read before the first one begins.
pub fn product(product: &Product<i64, Pointer>, epilogue: &Arguments, memory: &mut Memory) -> Checked {
    let Product { batches, m, k, n, .. } = *product;
    let (left, right) = (read(memory, &product.left, [batches, m, k])?, read(memory, &product.right, [batches, k, n])?);
    let element = |row: i64, column: i64| {
        let term = |at: i64| {
            let (a, b) = (row * k + at, (row / m * k + at) * n + column);
            left.elements[a as usize].float() * right.elements[b as usize].float()
        };
        Element::Float((0..k).map(term).fold(0.0, |sum, term| sum + term))
    };
    let first_rows = (0..batches * m).filter(|row| row % m % TILE[0] == 0);
    let corners = first_rows.flat_map(|row| (0..n).step_by(TILE[1] as usize).map(move |column| (row, column)));
    for (number, (top, first)) in (0..).zip(corners) {
        memory.begin_task(number);
        let (rows, columns, stride) = (TILE[0].min(m - top % m), TILE[1].min(n - first), TILE[1] + 1);
        let bytes = rows * stride * DType::F32.size() as i64;
        let tile = Pointer { space: Space::Scratch, offset: 0, bounds: 0..bytes, writable: true };
        for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
            let (to, at) = match &product.output {
                Some(output) => (output, (top + row) * n + first + column),
                None => (&tile, row * stride + column),
            };
            memory.store(to, DType::F32, at, element(top + row, first + column))?;
        }
        if product.output.is_none() {
            let variables = [
                (TASK_INDEX, top),
                (TILE_ROWS, rows),
                (TILE_COLUMN, first),
                (TILE_COLUMNS, columns),
                (TILE_STRIDE, stride),
            ];
            Task::new(epilogue, memory, bytes, &variables).run(&epilogue.kernel.body)?;
        }
    }
    Ok(())
}

pub fn attention(job: &Attention<i64, Pointer>, memory: &mut Memory) -> Checked {
    let Attention { batches, queries, keys, depth, value_depth, .. } = *job;
    let (key_batches, results) = (batches.checked_div(job.group).unwrap_or(0), [batches, queries, value_depth]);
    let q = read(memory, &job.q, [batches, queries, depth])?;
    let k = read(memory, &job.k, [key_batches, keys, depth])?;
    let v = read(memory, &job.v, [key_batches, keys, value_depth])?;
    let mask = job.mask.as_ref().map(|mask| read(memory, mask, [batches, queries, keys])).transpose()?;
    let biased = job.mask.as_ref().is_some_and(|mask| mask.dtype.is_float());
    let options = AttentionOptions { scale: Scalar::Float(job.scale), causal: job.causal, biased };
    let fields =
        |d_output| evaluate::attention(&[&q, &k, &v], mask.as_ref(), d_output, options, &mut evaluate::Rounding::Exact);
    let Some(gradient) = &job.gradient else {
        let fields = fields(None);
        write(memory, &job.output, &fields[0])?;
        memory.tasks.current = memory.tasks.current.map(|last| last + 1);
        return (0..)
            .zip(&fields[1].elements)
            .try_for_each(|(at, &sum)| memory.store(&job.log_sum, DType::F32, at, sum));
    };
    read(memory, &job.output, results)?;
    memory.gather(&job.log_sum, DType::F32, 0..batches * queries)?;
    let d_output = read(memory, &gradient.d_output, results)?;
    let mut written = [&gradient.dq, &gradient.dk, &gradient.dv].into_iter().zip(fields(Some(&d_output)));
    written.try_for_each(|(matrix, field)| write(memory, matrix, &field))
}

impl Runner<'_> {
    /// A routine may read any operand while it writes, so the reading and each result count as tasks of their own.
    pub(super) fn call(&mut self, arguments: &Arguments) -> Checked {
        let (graph, report) = (&self.program.optimized.graph, &self.program.launches[self.launch]);
        let node = &graph[report.nodes[0]];
        let Op::Call(callee) = &node.op.map_dims(&|dim| self.size(dim).into()) else {
            return Err("its report names no routine".into());
        };
        let mut buffers = arguments.buffers.iter().zip(&arguments.kernel.buffers);
        let mut operands = Vec::new();
        self.memory.tasks.begin();
        self.memory.begin_task(0);
        for ((&operand, layout), (pointer, &stored)) in node.inputs.iter().zip(&report.layouts).zip(&mut buffers) {
            let mut offsets = vec![0];
            for (extent, stride) in layout.axes.iter().flatten() {
                let (extent, stride) = (self.size(extent), self.size(stride));
                offsets = offsets.iter().flat_map(|first| (0..extent).map(move |at| first + at * stride)).collect();
            }
            let shape = graph[operand].shape.iter().map(|extent| self.size(extent) as usize).collect();
            let elements = self.memory.gather(pointer, stored, offsets.into_iter())?;
            operands.push((graph[operand].dtype, Array { shape, elements }));
        }
        for ((task, result), (pointer, &dtype)) in (1..).zip(evaluate::call(callee, operands)?).zip(buffers) {
            self.memory.begin_task(task);
            (0..).zip(result.elements).try_for_each(|(at, element)| self.memory.store(pointer, dtype, at, element))?;
        }
        self.memory.tasks.end();
        Ok(())
    }
}
