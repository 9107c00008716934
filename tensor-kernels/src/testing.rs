//! Operands and teams for the routines' tests.

use std::vec::Vec;

use tensor_abi::{ALIGNMENT, Axis, DType, Matrix, Repr};

use crate::math;
use crate::team::Team;

pub(crate) fn axis(runs: &[(usize, isize)]) -> Axis<isize> {
    let mut axis = Axis { extents: [1; 3], strides: [0; 3] };
    for (slot, &(extent, stride)) in (3 - runs.len()..).zip(runs) {
        (axis.extents[slot], axis.strides[slot]) = (extent as isize, stride);
    }
    axis
}

pub(crate) fn offsets(axis: &Axis<isize>) -> Vec<isize> {
    axis.extents.iter().zip(axis.strides).fold(std::vec![0], |outer, (&extent, stride)| {
        outer.iter().flat_map(|start| (0..extent).map(move |index| start + index * stride)).collect()
    })
}

/// Aligned memory full of NaN, with a margin after it that must stay so.
pub(crate) struct Memory {
    lines: Vec<Line>,
    bytes: usize,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "reached through pointers")] [u8; ALIGNMENT]);

impl Memory {
    pub fn new(bytes: usize) -> Self {
        Self { lines: std::vec![Line([0xff; ALIGNMENT]); bytes / ALIGNMENT + 64], bytes }
    }

    pub fn start(&mut self) -> *mut u8 {
        self.lines.as_mut_ptr().cast()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the lines are plain bytes.
        let all = unsafe { core::slice::from_raw_parts(self.start(), self.lines.len() * ALIGNMENT) };
        assert!(all[self.bytes..].iter().all(|&byte| byte == 0xff), "written past the end");
    }
}

/// A batch of matrices of random elements between -1 and 1. Whatever lies between them is NaN.
pub(crate) struct TestMatrix {
    pub matrix: Matrix<isize, *mut u8>,
    offsets: [Vec<isize>; 3],
    _memory: Memory,
}

impl TestMatrix {
    pub fn new(seed: i64, dtype: DType, axes: [Axis<isize>; 3]) -> Self {
        let offsets = axes.map(|axis| offsets(&axis));
        let lowest: isize = offsets.iter().map(|offsets| offsets.iter().min().unwrap_or(&0)).sum();
        let highest: isize = offsets.iter().map(|offsets| offsets.iter().max().unwrap_or(&0)).sum();
        let mut memory = Memory::new((highest - lowest + 1) as usize * dtype.size());
        let data = memory.start().wrapping_offset(-lowest * dtype.size() as isize);
        let matrix = Matrix { data, dtype, batch: axes[0], rows: axes[1], columns: axes[2] };
        let operand = Self { matrix, offsets, _memory: memory };
        for index in operand.indices() {
            let random = math::hash(seed, operand.address(index) as i64 - data as i64);
            operand.set(index, random as i32 as f32 / i32::MAX as f32);
        }
        operand
    }

    pub fn indices(&self) -> impl Iterator<Item = [usize; 3]> + use<> {
        let [batches, rows, columns] = [0, 1, 2].map(|axis| self.offsets[axis].len());
        (0..batches).flat_map(move |b| (0..rows).flat_map(move |i| (0..columns).map(move |j| [b, i, j])))
    }

    fn address(&self, [b, i, j]: [usize; 3]) -> *mut u8 {
        let offset = self.offsets[0][b] + self.offsets[1][i] + self.offsets[2][j];
        self.matrix.data.wrapping_offset(offset * self.matrix.dtype.size() as isize)
    }

    /// A `bool` is true for values above -0.5.
    pub fn set(&self, index: [usize; 3], value: f32) {
        let at = self.address(index);
        // SAFETY: the memory spans every offset.
        unsafe {
            match self.matrix.dtype.repr() {
                Repr::Bool => *at = u8::from(value > -0.5),
                Repr::F16 => *at.cast() = math::to_f16(value),
                Repr::BF16 => *at.cast() = math::to_bf16(value),
                Repr::F32 => *at.cast() = value,
                Repr::I32 | Repr::I64 | Repr::I8 | Repr::U8 => unreachable!("no routine takes integers"),
            }
        }
    }

    pub fn get(&self, index: [usize; 3]) -> f32 {
        let at = self.address(index);
        // SAFETY: the memory spans every offset.
        unsafe {
            match self.matrix.dtype.repr() {
                Repr::Bool => f32::from(*at),
                Repr::F16 => math::from_f16(*at.cast()),
                Repr::BF16 => math::from_bf16(*at.cast()),
                Repr::F32 => *at.cast(),
                Repr::I32 | Repr::I64 | Repr::I8 | Repr::U8 => unreachable!("no routine takes integers"),
            }
        }
    }

    pub fn values(&self) -> Vec<f32> {
        self.indices().map(|index| self.get(index)).collect()
    }
}

pub(crate) fn with_team<T>(threads: usize, bytes_per_thread: usize, run: impl FnOnce(&Team) -> T) -> T {
    let mut memory = Memory::new(threads * bytes_per_thread);
    // SAFETY: the memory is aligned, large enough and outlives the team.
    run(&unsafe { Team::new(threads, memory.start(), bytes_per_thread) })
}

pub(crate) fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}
