//! Reading a view that skips or repeats elements of its storage, such as `x[:, ::2]` or `x.expand(3, -1)`.

use std::io::Read;
use std::vec::Vec;

use crate::error::{Result, error};
use crate::files::io;

/// It has at least one element.
#[derive(Clone)]
pub(in crate::files) struct Strided {
    pub(super) shape: Vec<usize>,
    pub(super) strides: Vec<usize>,
    /// The stored elements from its first to its last.
    pub(super) span: usize,
}

impl Strided {
    /// Its elements in row-major order. Each has `size` bytes, and `reader` stands at the first.
    pub(in crate::files) fn gather(&self, reader: &mut dyn Read, size: usize) -> Result<Vec<u8>> {
        let count: usize = self.shape.iter().product();
        let (mut stored, mut gathered) = (room_for(self.span, size)?, room_for(count, size)?);
        stored.resize(self.span * size, 0);
        reader.read_exact(&mut stored).map_err(io)?;
        for element in 0..count {
            let (mut rest, mut position) = (element, 0);
            for (extent, stride) in self.shape.iter().zip(&self.strides).rev() {
                position += rest % extent * stride;
                rest /= extent;
            }
            gathered.extend_from_slice(&stored[position * size..][..size]);
        }
        Ok(gathered)
    }
}

fn room_for(count: usize, size: usize) -> Result<Vec<u8>> {
    let mut room = Vec::new();
    room.try_reserve_exact(count.saturating_mul(size))
        .map_err(|_| error!(Memory, "there is no memory for its {count} elements"))?;
    Ok(room)
}
