//! Correlates each channel of an image with a filter of its own.
//!
//! The filter's gradient is such a correlation too: of each image with its result's gradient, with the stride and the
//! dilation exchanged. So one function of the CPU serves both.

use tensor_abi::DType;

use super::{Binding, Setting};
use crate::dim::Dim;
use crate::graph::{Callee, CpuCode, Differentiated, Graph, Grid, Id, MapOp, Node, ReduceOp, Routine, Shape, Stored};

pub const DEPTHWISE: Binding = Binding { name: "depthwise", with_options: Depthwise::with_options };

/// The multiply-adds for each channel that a task should have, to repay its start.
const TASK_TERMS: i64 = 4096;
/// The channels of a task: their filters and the rows under them stay in the first-level cache.
const TASK_CHANNELS: i64 = 64;
/// A multiple of the pixels that any instruction set works on at once.
const PIXEL_BLOCK: i64 = 24;

/// Takes an image `[N, H, W, C]`, already padded, and `taps [KH, KW, C]`. Gives `[N, OH, OW, C]`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Depthwise {
    size: [i64; 2],
    stride: [i64; 2],
    dilation: [i64; 2],
}

/// Takes the image and the gradient of the result. Gives each image's share of the taps' gradient, `[N, KH, KW, C]`.
#[derive(Debug, PartialEq)]
struct TapsGradient(Depthwise);

impl Depthwise {
    /// The filter's size, the stride and the dilation, each for the height and the width.
    fn with_options(options: &[Setting]) -> Result<Callee, String> {
        let positive = |option: &Setting| match option {
            Setting::Size(size) => size.as_const().filter(|&size| size > 0),
            _ => None,
        };
        match options.iter().map(positive).collect::<Option<Vec<i64>>>().as_deref() {
            Some(&[kh, kw, sh, sw, dh, dw]) => {
                Ok(Callee::new(Depthwise { size: [kh, kw], stride: [sh, sw], dilation: [dh, dw] }))
            }
            _ => Err("a filter's size, stride and dilation must be positive".into()),
        }
    }

    /// From a window's first element to its last.
    fn reach(&self, at: usize) -> i64 {
        (self.size[at] - 1) * self.dilation[at]
    }

    fn result(&self, image: &[Dim]) -> [Dim; 4] {
        let windows = |at: usize| (&image[at + 1] - (self.reach(at) + 1)).div_floor(&self.stride[at].into()) + 1;
        [image[0].clone(), windows(0), windows(1), image[3].clone()]
    }

    /// The windows `[N, OH, KH, OW, KW, C]` times `factor`, which is given that `shape` first, and summed over `axes`.
    fn sum_of_products(&self, g: &mut Graph, [image, factor]: [Id; 2], shape: [Dim; 6], axes: [usize; 2]) -> Id {
        let [_, height, width, _] = self.result(&g[image].shape);
        let columns = g.windows(image, 2, width, self.size[1], self.stride[1], self.dilation[1]);
        let windows = g.windows(columns, 1, height, self.size[0], self.stride[0], self.dilation[0]);
        let factor = g.reshape(factor, shape);
        let factor = g.broadcast(factor, &g.shape(windows));
        let products = g.map(MapOp::Mul, &[windows, factor]);
        g.reduce(ReduceOp::Sum, products, &axes)
    }
}

impl Routine for Depthwise {
    fn name(&self) -> &'static str {
        "depthwise"
    }

    fn options(&self) -> Vec<(&'static str, String)> {
        vec![("stride", format!("{:?}", self.stride)), ("dilation", format!("{:?}", self.dilation))]
    }

    fn check(&self, operands: &[&Node]) -> Result<(), String> {
        let fits = |image: &Node, taps: &Node| {
            image.shape.len() == 4 && *taps.shape == [self.size[0].into(), self.size[1].into(), image.shape[3].clone()]
        };
        match operands {
            [image, taps] if fits(image, taps) && [image.dtype, taps.dtype] == [DType::F32; 2] => Ok(()),
            _ => Err("it takes an image of floats and a filter for each of its channels".into()),
        }
    }

    fn results(&self, operands: &[&Node]) -> Vec<(DType, Shape)> {
        vec![(DType::F32, self.result(&operands[0].shape).into())]
    }

    fn decompose(&self, g: &mut Graph, operands: &[Id]) -> Vec<Id> {
        let (result, [kh, kw]) = (self.result(&g[operands[0]].shape), self.size.map(Dim::from));
        let taps = [Dim::ONE, Dim::ONE, kh, Dim::ONE, kw, result[3].clone()];
        let sums = self.sum_of_products(g, [operands[0], operands[1]], taps, [2, 4]);
        vec![g.reshape(sums, result)]
    }

    fn gradient(&self, g: &mut Graph, call: Differentiated<'_>) -> Option<Vec<Option<Id>>> {
        let (&[image, taps], dy) = (call.operands, call.d_results[0]?) else { return None };
        let (mut spread, mut flipped) = (dy, taps);
        for at in 0..2 {
            let length = &g[image].shape[at + 1] + self.reach(at);
            spread = g.pad(spread, at + 1, self.reach(at).into(), self.stride[at], length);
            flipped = g.flip(flipped, at);
        }
        let d_image = g.call(Callee::new(Depthwise { stride: [1; 2], ..*self }), &[spread, flipped])[0];
        let shares = g.call(Callee::new(TapsGradient(*self)), &[image, dy])[0];
        let d_taps = g.reduce(ReduceOp::Sum, shares, &[0]);
        Some(vec![Some(d_image), Some(g.reshape(d_taps, g.shape(taps)))])
    }

    fn is_batched(&self, operand: usize) -> bool {
        operand == 0
    }

    fn cpu(&self) -> Option<&dyn CpuCode> {
        Some(self)
    }
}

impl CpuCode for Depthwise {
    fn function(&self) -> &'static str {
        "depthwise"
    }

    fn grid(&self, operands: &[Stored<'_>]) -> Grid {
        let (image, size) = (&operands[0].node.shape, self.size.map(Dim::from));
        grid(image, &self.result(image)[1..3], (&size, Dim::ZERO), self.stride, self.dilation)
    }
}

/// It has no gradient rule: higher orders differentiate its decomposition.
impl Routine for TapsGradient {
    fn name(&self) -> &'static str {
        "depthwise_grad"
    }

    fn options(&self) -> Vec<(&'static str, String)> {
        self.0.options()
    }

    fn check(&self, operands: &[&Node]) -> Result<(), String> {
        match operands {
            [image, dy] if image.shape.len() == 4 && *dy.shape == self.0.result(&image.shape) => Ok(()),
            _ => Err("it takes an image and the gradient of its correlation".into()),
        }
    }

    fn results(&self, operands: &[&Node]) -> Vec<(DType, Shape)> {
        let (image, [kh, kw]) = (&operands[0].shape, self.0.size.map(Dim::from));
        vec![(DType::F32, [image[0].clone(), kh, kw, image[3].clone()].into())]
    }

    fn decompose(&self, g: &mut Graph, operands: &[Id]) -> Vec<Id> {
        let ([n, height, width, channels], (_, shape)) =
            (self.0.result(&g[operands[0]].shape), self.results(&g.nodes(operands)).remove(0));
        let dy = [n, height, Dim::ONE, width, Dim::ONE, channels];
        let sums = self.0.sum_of_products(g, [operands[0], operands[1]], dy, [1, 3]);
        vec![g.reshape(sums, shape)]
    }

    fn is_batched(&self, _: usize) -> bool {
        true
    }

    fn cpu(&self) -> Option<&dyn CpuCode> {
        Some(self)
    }
}

impl CpuCode for TapsGradient {
    fn function(&self) -> &'static str {
        "depthwise"
    }

    fn grid(&self, operands: &[Stored<'_>]) -> Grid {
        let (Depthwise { size, stride, dilation }, dy) = (self.0, &operands[1].node.shape);
        grid(&operands[0].node.shape, &size.map(Dim::from), (&dy[1..3], Dim::product(&dy[1..])), dilation, stride)
    }
}

/// The tasks for a result of that height and width, from filters of that `size` which lie `apart` from image to image.
fn grid(image: &[Dim], result: &[Dim], (size, apart): (&[Dim], Dim), stride: [i64; 2], dilation: [i64; 2]) -> Grid {
    let (images, channels, pixels, terms) = (&image[0], &image[3], Dim::product(result), Dim::product(size));
    let task_pixels = (TASK_TERMS / terms.estimate().max(1) / PIXEL_BLOCK + 1) * PIXEL_BLOCK;
    let steps = |[down, across]: [i64; 2]| [&image[2] * channels * down, channels * across];
    let counts = [channels.clone(), TASK_CHANNELS.into(), pixels.clone(), task_pixels.into(), result[1].clone()];
    Grid {
        tasks: images * pixels.div_ceil(&task_pixels.into()) * channels.div_ceil(&TASK_CHANNELS.into()),
        // Two vectors of sixteen a cycle.
        work: (images * pixels * terms * channels).div_floor(&32.into()),
        scratch: Dim::ZERO,
        sizes: [&counts[..], size, &[Dim::product(&image[1..]), apart], &steps(stride), &steps(dilation)].concat(),
    }
}
