//! The flags that choose where and how exactly an example computes.

use tensor_dsl::{Backend, Executor, Precision};

#[derive(clap::Args)]
pub struct Hardware {
    /// What runs the kernels: aot, eager, or with the feature of that name jit, wgpu, cuda or hip
    #[arg(long)]
    pub backend: Option<Backend>,
    /// How exactly to multiply: f32, tf32 or bf16 [default: f32]
    #[arg(long)]
    pub precision: Option<Precision>,
}

impl Hardware {
    pub fn executor(&self) -> Executor {
        let mut executor = Executor::new();
        if let Some(backend) = self.backend {
            executor = executor.backend(backend);
        }
        if let Some(precision) = self.precision {
            executor = executor.precision(precision);
        }
        executor
    }
}
