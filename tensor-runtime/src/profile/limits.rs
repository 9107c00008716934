//! How fast this machine can be, measured with the matrix kernel.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::vec::Vec;

use crate::backends::Backend;
use crate::error::Result;
use crate::executor::Executor;
use crate::function::Module;
use crate::tensor::{Tensor, Tensors};

const SOURCE: &str = "pub fn product(a: f32[M, K], b: f32[N, K]) -> f32[M, N] { a.linear(b) }";
/// A matmul this large is limited by arithmetic alone.
const SQUARE: usize = 768;
/// One row times 256 MiB, more than any cache, is limited by memory alone.
const WIDE: [usize; 2] = [1 << 16, 1 << 10];
const DURATION: Duration = Duration::from_millis(100);

/// The best rates that this machine reaches.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Limits {
    /// Floating-point operations a second, in a large matmul.
    pub flops: f64,
    /// Bytes a second, read from main memory. A kernel whose data is in a cache can exceed it.
    pub bytes: f64,
}

impl Limits {
    /// Measures the limits on this many threads. That takes a fraction of a second, once for each number.
    pub fn measure(threads: usize) -> Result<Limits> {
        static MEASURED: Mutex<Vec<(usize, Limits)>> = Mutex::new(Vec::new());
        let mut measured = MEASURED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, limits)) = measured.iter().find(|(other, _)| *other == threads) {
            return Ok(limits);
        }
        let product = Module::parse(SOURCE)?.function("product")?;
        let mut executor = Executor::new().backend(Backend::Eager).threads(threads);
        let mut fastest = |rows: usize, shape: [usize; 2]| -> Result<f64> {
            // Pages that were never written all map to one, which stays in the cache.
            let mut b = Tensor::<f32>::try_zeros(shape)?;
            b.as_mut_slice().iter_mut().step_by(1024).for_each(|element| *element = 1.0);
            let mut arguments = Tensors::from_iter([("a", Tensor::ones([rows, shape[1]])), ("b", b)]);
            let (mut results, mut times, begun) = (Tensors::new(), Vec::new(), Instant::now());
            while times.len() < 3 || begun.elapsed() < DURATION {
                let start = Instant::now();
                product.call_into(&mut executor, &mut arguments, &mut results)?;
                times.push(start.elapsed().as_secs_f64());
            }
            Ok(times.into_iter().fold(f64::INFINITY, f64::min))
        };
        let flops = 2.0 * (SQUARE as f64).powi(3) / fastest(SQUARE, [SQUARE; 2])?;
        let limits = Limits { flops, bytes: (WIDE[0] * WIDE[1] * size_of::<f32>()) as f64 / fastest(1, WIDE)? };
        measured.push((threads, limits));
        Ok(limits)
    }
}
