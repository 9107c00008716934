//! Launches with every size worked out, as a backend takes them.

use core::ops::Range;
use std::string::String;
use std::vec::Vec;

use tensor_abi::{Driver, Launch};
use tensor_ir::gpu::Kernel;

use super::layout::{Layout, Location};
use super::narrow;
use super::programs::Loaded;
use crate::run::Cursor;

struct Command {
    launch: usize,
    kernel: usize,
    groups: u32,
    places: Range<usize>,
    words: Range<usize>,
}

/// One command.
#[derive(Clone, Copy)]
pub(in crate::backends::device) struct Arguments<'a> {
    /// Its number in the plan, where a loop's body counts once.
    pub launch: usize,
    pub kernel: usize,
    /// Never 0.
    pub groups: u32,
    /// The kernel's buffers, and then the status if it takes that.
    pub places: &'a [Location],
    pub words: &'a [i32],
}

#[derive(Default)]
pub(in crate::backends::device) struct Commands {
    /// Changes whenever the commands do.
    pub revision: u64,
    list: Vec<Command>,
    places: Vec<Location>,
    words: Vec<i32>,
}

impl Commands {
    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Arguments<'_>> {
        (0..self.len()).map(|at| self.get(at))
    }

    pub fn get(&self, at: usize) -> Arguments<'_> {
        let command = &self.list[at];
        Arguments {
            launch: command.launch,
            kernel: command.kernel,
            groups: command.groups,
            places: &self.places[command.places.clone()],
            words: &self.words[command.words.clone()],
        }
    }

    pub(super) fn clear(&mut self) {
        self.revision += 1;
        self.list.clear();
        self.places.clear();
        self.words.clear();
    }

    /// Adds a launch, unless it has no workgroups.
    pub(super) fn push(
        &mut self,
        Loaded { schedule, parts, .. }: &Loaded,
        layout: &Layout,
        launch: &Launch,
        cursor: &Cursor<'_>,
    ) -> Result<(), String> {
        let Driver::Grid { tasks, .. } = launch.driver else { unreachable!("a GPU's launches are all grids") };
        let groups = narrow(cursor.size(tasks).max(0))? as u32;
        if groups == 0 {
            return Ok(());
        }
        let (kernel, first_place, first_word) = (launch.kernel as usize, self.places.len(), self.words.len());
        for (at, (address, &value)) in launch.buffers.iter().zip(&schedule.values[cursor.launch]).enumerate() {
            let written = match &schedule.kernels[kernel] {
                Kernel::Shader(shader) => shader.interface.buffers[at].written,
                Kernel::Gemm(_) => at == 2,
                Kernel::OnHost(_) => unreachable!("the host's work is no command"),
            };
            self.places.push(Location { written, ..layout.place(parts, address, value, cursor) });
        }
        if let Kernel::Shader(shader) = &schedule.kernels[kernel]
            && shader.interface.status
        {
            self.places.push(layout.status(shader.interface.checks));
        }
        for &register in launch.sizes.iter() {
            self.words.push(narrow(cursor.size(register))?);
        }
        let (places, words) = (first_place..self.places.len(), first_word..self.words.len());
        self.list.push(Command { launch: cursor.launch, kernel, groups, places, words });
        Ok(())
    }
}
