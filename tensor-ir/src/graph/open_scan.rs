//! A loop while its carries and sequences are still being collected.

use super::{Graph, Id, ScanOptions, ScanParts, Steps};
use crate::dim::Dim;

/// The fields are those of [`ScanParts`].
#[derive(Clone, Default)]
pub(crate) struct OpenScan {
    pub initial: Vec<Id>,
    pub xs: Vec<Id>,
    pub carry: Vec<Id>,
    pub x: Vec<Id>,
    pub next: Vec<Id>,
    pub ys: Vec<Id>,
}

impl OpenScan {
    /// Gives the placeholder. Steps leave the carry as it is, until [`OpenScan::set_next`] says otherwise.
    pub fn add_carry(&mut self, g: &mut Graph, initial: Id) -> Id {
        let carry = g.placeholder(g[initial].dtype, g.shape(initial));
        self.bind_carry(carry, initial);
        carry
    }

    /// [`OpenScan::add_carry`] for a placeholder that exists.
    pub fn bind_carry(&mut self, carry: Id, initial: Id) {
        self.initial.push(initial);
        self.carry.push(carry);
        self.next.push(carry);
    }

    /// Gives the carry's position.
    pub fn set_next(&mut self, carry: Id, next: Id) -> usize {
        let position = self.carry.iter().position(|&own| own == carry).expect("it is one of the carries");
        self.next[position] = next;
        position
    }

    /// Gives the placeholder.
    pub fn add_sequence(&mut self, g: &mut Graph, xs: Id) -> Id {
        let x = g.placeholder(g[xs].dtype, &g.shape(xs)[1..]);
        self.xs.push(xs);
        self.x.push(x);
        x
    }

    /// Adds the loop to the graph, and gives its fields.
    pub fn close(&self, g: &mut Graph, length: Dim, reverse: bool, steps: Steps) -> Vec<Id> {
        let OpenScan { initial, xs, carry, x, next, ys } = self;
        let options = &ScanOptions { carries: carry.len(), sequences: x.len(), length, reverse, steps };
        g.scan(ScanParts { options, initial, xs, carry, x, next, ys })
    }
}
