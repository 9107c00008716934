//! Shows what a function became at each stage, as text, JSON, Graphviz or one web page.
//!
//! Output depends on the program alone: nothing is ordered by a hash, and nothing names a time or a machine.

mod dot;
mod json;
mod launches;
mod loops;
mod page;
mod record;
mod sizes;
mod text;
mod values;

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use crate::graph::{Function, Location};
use crate::program::Program;
use crate::syntax::SourceMap;
pub use sizes::at_sizes;
use values::Values;
pub(crate) use values::operator_name;

/// Defines an enum whose variants have the names that the command takes.
macro_rules! named {
    ($(#[$doc:meta])* $Name:ident { $($(#[$variant_doc:meta])* $Variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $Name {
            $($(#[$variant_doc])* $Variant,)*
        }

        impl $Name {
            /// All of them, in order.
            pub const ALL: &[$Name] = &[$($Name::$Variant),*];

            /// The lower-case name that the command takes.
            pub fn name(self) -> &'static str {
                match self {
                    $($Name::$Variant => $name,)*
                }
            }

            /// The one that has this [`name`](Self::name).
            pub fn from_name(name: &str) -> Option<$Name> {
                Self::ALL.iter().copied().find(|known| known.name() == name)
            }
        }

        impl fmt::Display for $Name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

named! {
    /// A point on the way from source to machine code.
    Stage {
        /// Every operator, after inlining and differentiation.
        Graph = "graph",
        /// The graph after simplification.
        Optimized = "optimized",
        /// What was fused into each launch, why no more was, and each kernel's loops.
        Kernels = "kernels",
        /// Where each intermediate value lies in the workspace, and for how long.
        Memory = "memory",
        /// The code that the macro emits.
        Rust = "rust",
        /// The JIT's Cranelift IR.
        Clif = "clif",
        /// WebGPU shaders.
        Wgsl = "wgsl",
        /// Metal shaders.
        Msl = "msl",
        /// Vulkan shaders.
        Spirv = "spirv",
        /// CUDA source.
        Cuda = "cuda",
        /// HIP source.
        Hip = "hip",
    }
}

named! {
    /// How a stage is written.
    Format {
        /// For people, and for `diff`.
        Text = "text",
        /// For programs.
        Json = "json",
        /// For Graphviz. Generated code has no such form.
        Dot = "dot",
        /// One self-contained page with all stages side by side.
        Html = "html",
    }
}

/// A compiled function, ready to be shown.
pub struct Dump<'a> {
    function: &'a Function,
    program: &'a Program,
    /// Each file's name and lines.
    files: Vec<(&'a str, Vec<&'a str>)>,
    listings: Vec<(Stage, String)>,
    /// One for each launch, or none.
    measured: Vec<Measured>,
}

/// What a profile found of one launch, in the mean call.
#[derive(Clone, Copy, Debug)]
pub struct Measured {
    pub time: Duration,
    pub runs: f64,
}

impl<'a> Dump<'a> {
    /// `program` is what `function` compiled to.
    pub fn new(function: &'a Function, program: &'a Program) -> Dump<'a> {
        Dump { function, program, files: Vec::new(), listings: Vec::new(), measured: Vec::new() }
    }

    /// Lets the output quote the source.
    pub fn sources(mut self, sources: &'a SourceMap) -> Dump<'a> {
        self.files = sources.texts().map(|(file, text)| (file, text.lines().collect())).collect();
        self
    }

    /// Supplies the code of a stage that a backend generates.
    pub fn listing(mut self, stage: Stage, code: impl Into<String>) -> Dump<'a> {
        self.listings.push((stage, code.into()));
        self
    }

    /// Supplies a profile of each launch, which the page shows and sorts by.
    pub fn measured(mut self, launches: Vec<Measured>) -> Dump<'a> {
        self.measured = launches;
        self
    }

    /// A page holds every stage, and opens at this one's code if it is code.
    pub fn render(&self, stage: Stage, format: Format) -> Result<String, String> {
        let graph = if stage == Stage::Graph { self.function } else { &self.program.optimized };
        let values = &Values::new(graph);
        Ok(match (stage, format) {
            (_, Format::Html) => page::page(self, stage),
            (Stage::Graph | Stage::Optimized, Format::Text) => text::graph(self, values),
            (Stage::Kernels, Format::Text) => text::kernels(self.program, values),
            (Stage::Memory, Format::Text) => text::memory(self.program, values),
            (Stage::Graph | Stage::Optimized, Format::Dot) => dot::graph(values),
            (Stage::Kernels, Format::Dot) => dot::kernels(self.program, values),
            (Stage::Memory, Format::Dot) => dot::memory(self.program, values),
            (_, Format::Json) => format!("{:#}\n", record::stage(self, stage, values)?),
            (_, Format::Text) => self.code(stage)?.into_owned(),
            (_, Format::Dot) => return Err(format!("the stage `{stage}` is code, which has no `dot` form")),
        })
    }

    fn code(&self, stage: Stage) -> Result<Cow<'_, str>, String> {
        match self.listings.iter().find(|(listed, _)| *listed == stage) {
            Some((_, code)) => Ok(code.into()),
            None if stage == Stage::Rust => Ok(crate::emit::rust(self.program).into()),
            None => Err(format!("the stage `{stage}` needs a backend that this build does not have")),
        }
    }

    fn source_line(&self, location: &Location) -> Option<&str> {
        let (_, lines) = self.files.iter().find(|(file, _)| **file == *location.file)?;
        Some(lines.get((location.line as usize).checked_sub(1)?)?.trim())
    }
}

fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
