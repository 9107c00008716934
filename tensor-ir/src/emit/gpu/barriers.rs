//! Finds where the threads of a workgroup must wait for one another.

use std::slice;

use crate::dim::{Dim, Var};
use crate::kernel::{Expr, Memory, Stmt, TASK_INDEX, walk};

#[derive(Clone, Debug, PartialEq)]
struct Access {
    memory: Memory,
    writes: bool,
    /// The index that thread 0 starts from, if the others follow it. Two accesses with the same share no element
    /// between threads.
    first: Option<Dim>,
}

impl Access {
    fn conflicts(&self, other: &Access) -> bool {
        let same = self.memory == other.memory;
        // Parts of scratch may be reused under another offset.
        let overlap = same || [self, other].iter().all(|access| matches!(access.memory, Memory::Scratch { .. }));
        (self.writes || other.writes) && overlap && !(same && self.first.is_some() && self.first == other.first)
    }
}

/// What has been read and written since the last barrier.
#[derive(Clone, Debug, Default)]
pub(super) struct Accesses(Vec<Access>);

impl Accesses {
    /// Those of all rounds of the loops in `statements`.
    pub fn of(statements: &[Stmt]) -> Accesses {
        let (mut accesses, mut changing) = (Accesses::default(), Vec::new());
        walk(statements, &mut |statement| {
            if let Stmt::For { var, .. } | Stmt::Bind(var, _) = statement {
                changing.push(*var);
            }
        });
        accesses.collect(statements, None, &changing);
        accesses
    }

    /// Those that a workgroup's last task leaves for the next, which has the same scratch.
    pub fn between_tasks(statements: &[Stmt]) -> Accesses {
        let mut accesses = Accesses::of(statements);
        accesses.0.retain(|access| matches!(access.memory, Memory::Scratch { .. }));
        accesses.0.iter_mut().for_each(|access| drop(access.first.take_if(|first| first.uses(TASK_INDEX))));
        accesses
    }

    fn collect(&mut self, statements: &[Stmt], sweep: Option<Var>, changing: &[Var]) {
        for statement in statements {
            match statement {
                Stmt::Let(_, Expr::Load(memory, index)) | Stmt::Store(memory, index, _) => {
                    let line = sweep.and_then(|var| index.linear_in(var));
                    let line = line.filter(|(first, step)| step.is(1) && !changing.iter().any(|&var| first.uses(var)));
                    let writes = matches!(statement, Stmt::Store(..));
                    self.extend(slice::from_ref(&Access {
                        memory: memory.clone(),
                        writes,
                        first: line.map(|line| line.0),
                    }));
                }
                Stmt::For { body, .. } => self.collect(body, None, changing),
                Stmt::Sweep(sweep) => self.collect(&sweep.body, Some(sweep.var), changing),
                _ => {}
            }
        }
    }

    pub fn conflicts(&self, next: &Accesses) -> bool {
        self.0.iter().any(|earlier| next.0.iter().any(|later| earlier.conflicts(later)))
    }

    pub fn add(&mut self, other: &Accesses) {
        self.extend(&other.0);
    }

    fn extend(&mut self, accesses: &[Access]) {
        for access in accesses {
            if !self.0.contains(access) {
                self.0.push(access.clone());
            }
        }
    }
}
