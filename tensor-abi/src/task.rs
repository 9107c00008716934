//! How the runtime calls a kernel's code.

/// The lanes of the one logical vector that kernels use, whatever the registers hold.
pub const LANES: usize = 16;

/// The most words (buffer addresses, then sizes) that a kernel takes.
pub const MAX_ARGUMENTS: usize = 96;

/// The deepest nesting of loops in a plan.
pub const MAX_LOOP_DEPTH: usize = 8;

/// The alignment of the workspace, of each buffer in it, and of each thread's scratch.
pub const ALIGNMENT: usize = 64;

/// One task of a kernel. Every field is one word.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Task {
    /// In a grid, the thread's scratch. In a matmul, the finished tile: `rows` by `columns` of `f32`.
    pub scratch: *mut u8,
    /// In a grid, the task's number. In a matmul, the tile's first row, counted across batches.
    pub index: usize,
    /// The tile's height.
    pub rows: usize,
    /// The tile's first column.
    pub column: usize,
    /// The tile's width.
    pub columns: usize,
    /// The elements from one row of the tile to the next.
    pub stride: usize,
}

/// A kernel's code. `arguments` holds the launch's buffer addresses and then its sizes, one word each.
pub type KernelFn = unsafe extern "C" fn(arguments: *const usize, task: *const Task);
