//! Whether a block has what another block's `use` asks for. Only rustc knows where that leads, so an editor must guess.

use crate::elaborate::scope::{Space, TOP, is_relative};
use crate::elaborate::{Module, RustPath};

impl Module {
    /// If `path` could lead to this block: the number for its [`Link`](crate::elaborate::Link), and the steps that must
    /// then lead to the Rust module around the block. The others are the block's own `mod`s.
    pub fn could_answer<'a>(&self, path: &'a RustPath) -> Option<(usize, Vec<&'a str>)> {
        let steps: Vec<&str> = path.module.split("::").filter(|step| !step.is_empty()).collect();
        (0..=steps.len()).find_map(|split| {
            let (outer, inner) = steps.split_at(split);
            let module = self.walk(TOP, inner).ok().filter(|_| !inner.iter().any(|step| is_relative(step)))?;
            let has = |space| self.binding(module, space, &path.item).is_some_and(|found| found.public);
            (self.is_own(module) && (&*path.item == "*" || Space::ALL.into_iter().any(has)))
                .then(|| (module, outer.to_vec()))
        })
    }
}
