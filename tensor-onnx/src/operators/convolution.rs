//! Operators that slide a window over the axes after the batch and the channels.

use tensor_ir::dim::Dim;

use super::shape::padding;
use super::{Operator, Outputs, code, one};
use crate::builder::Builder;
use crate::error::Outcome;
use crate::node::Node;
use crate::spelling::{array, operand, optional, size, sizes};
use crate::types::I64;
use crate::value::Value;

pub const CONVOLUTION: &str = "auto_pad dilations group kernel_shape pads strides";

pub const OPERATORS: &[Operator] = &[
    code("AveragePool", "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", average_pool)
        .limited("Not with `ceil_mode`, `count_include_pad` and `dilations` at once"),
    code("CausalConvWithState", "activation dilation", causal_conv),
    code("Col2Im", "dilations pads strides", col2im),
    code("Conv", CONVOLUTION, conv).limited("Up to three axes"),
    code("ConvTranspose", "auto_pad dilations group kernel_shape output_padding output_shape pads strides", transposed)
        .limited("Up to three axes"),
    code("GlobalAveragePool", "", |b, n| global(b, n, "", "mean", "")),
    code("GlobalLpPool", "p", global_lp_pool),
    code("GlobalMaxPool", "", |b, n| global(b, n, "", "max", "")),
    code("LpPool", "auto_pad ceil_mode dilations kernel_shape p pads strides", lp_pool),
    code("MaxPool", "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", max_pool),
    code("MaxUnpool", "kernel_shape pads strides", max_unpool),
];

/// A window along one axis.
#[derive(Clone)]
pub struct Slide {
    taps: i64,
    stride: i64,
    dilation: i64,
    before: Dim,
    after: Dim,
    /// Further padding, which the last window of a pool reaches under `ceil_mode`.
    beyond: Dim,
}

impl Slide {
    fn reach(&self) -> Dim {
        Dim::from(self.taps - 1) * self.dilation + 1
    }

    fn is_symmetric(&self) -> bool {
        self.before == self.after && self.before.as_const().is_some()
    }

    /// Divides `total` between the ends. The odd element goes last if `upper`.
    fn share(&mut self, total: &Dim, upper: bool) {
        let half = total.div_floor(&2.into());
        self.before = if upper { half } else { total - half };
        self.after = total - &self.before;
    }
}

const AUTO_PADS: &[&str] = &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""];

/// The windows as the attributes list them, with no automatic padding yet.
fn declared(node: &Node<'_>, kernel: &[i64]) -> Outcome<Vec<Slide>> {
    let rank = kernel.len();
    let list = |name, count, least| match node.ints(name)?.filter(|all| !all.is_empty()) {
        Some(all) if all.len() != count || all.iter().any(|&each| each < least) => {
            refuse!("its attribute `{name}` must have {count} numbers of at least {least}")
        }
        all => Ok(all.unwrap_or(vec![least; count])),
    };
    let (strides, dilations, pads) =
        (list("strides", rank, 1)?, list("dilations", rank, 1)?, list("pads", 2 * rank, 0)?);
    if rank == 0 || kernel.iter().any(|&taps| taps < 1) {
        refuse!("its kernel {kernel:?} is empty");
    }
    let is_valid = node.choice("auto_pad", AUTO_PADS)? == "VALID";
    let width = |at: usize| Dim::from(if is_valid { 0 } else { pads[at] });
    let slide = |at: usize| Slide {
        taps: kernel[at],
        stride: strides[at],
        dilation: dilations[at],
        before: width(at),
        after: width(rank + at),
        beyond: Dim::ZERO,
    };
    Ok((0..rank).map(slide).collect())
}

fn spatial<'a>(x: &'a Value, kernel: &[i64]) -> Outcome<&'a [Dim]> {
    if x.rank() != kernel.len() + 2 {
        refuse!("the input {:?} must have two axes more than the kernel {kernel:?}", x.shape);
    }
    Ok(&x.shape[2..])
}

fn slides(node: &Node<'_>, x: &Value, kernel: &[i64]) -> Outcome<Vec<Slide>> {
    let (mut slides, auto_pad) = (declared(node, kernel)?, node.choice("auto_pad", AUTO_PADS)?);
    for (slide, length) in slides.iter_mut().zip(spatial(x, kernel)?) {
        let stride = Dim::from(slide.stride);
        if auto_pad.starts_with("SAME") {
            let total = (length.div_ceil(&stride) - 1) * &stride + slide.reach() - length;
            // A needless `max` would be copied into every later size, and soon pass the language's limit.
            let total = match slide.reach() {
                reach if reach.is(1) => Dim::ZERO,
                reach if stride.at_most(&reach) => total,
                _ => total.maximum(&Dim::ZERO),
            };
            slide.share(&total, auto_pad == "SAME_UPPER");
        } else if auto_pad != "VALID" && node.flag("ceil_mode", false)? {
            let padded = length + &slide.before + &slide.after;
            let overhang = |last: Dim| last * &stride + slide.reach() - &padded;
            slide.beyond = if (&slide.after + &stride).at_most(&slide.reach()) {
                overhang((&padded - slide.reach()).div_ceil(&stride))
            } else {
                // The last window must still begin before the input ends.
                overhang((length + &slide.before).div_ceil(&stride) - 1).maximum(&Dim::ZERO)
            };
        }
    }
    Ok(slides)
}

fn kernel_of(weight: &Value) -> Outcome<Vec<i64>> {
    let kernel = weight.shape.iter().skip(2).map(Dim::as_const).collect::<Option<Vec<i64>>>();
    kernel.filter(|kernel| (1..=3).contains(&kernel.len())).ok_or_else(|| {
        format!("the weight {:?} must have a kernel of fixed size, with one to three axes", weight.shape)
    })
}

/// `, name = …` unless every axis has the default.
fn option(name: &str, slides: &[Slide], of: impl Fn(&Slide) -> String, default: &str) -> String {
    match &slides.iter().map(of).collect::<Vec<_>>()[..] {
        all if all.iter().all(|each| each == default) => String::new(),
        [only] => format!(", {name} = {only}"),
        all => format!(", {name} = {}", array(all)),
    }
}

fn steps(slides: &[Slide]) -> String {
    option("stride", slides, |slide| slide.stride.to_string(), "1")
        + &option("dilation", slides, |slide| slide.dilation.to_string(), "1")
}

fn symmetric_padding(slides: &[Slide]) -> String {
    option("padding", slides, |slide| size(&slide.before), "0")
}

fn explicit_padding(slides: &[Slide], value: &str) -> String {
    padding((2..).zip(slides).map(|(axis, slide)| (axis, slide.before.clone(), &slide.after + &slide.beyond)), value)
}

fn groups(node: &Node<'_>) -> Outcome<String> {
    let groups = node.positive("group", Some(1))?;
    Ok(if groups == 1 { String::new() } else { format!(", groups = {groups}") })
}

/// The windows as the importer's library takes them.
pub fn windows(slides: &[Slide]) -> String {
    array(slides.iter().map(|Slide { taps, stride, dilation, before, after, beyond }| {
        format!("({taps}, {stride}, {dilation}, {}, {})", size(before), size(&(after + beyond)))
    }))
}

/// The input with as many channels as the weight says, and the windows.
pub fn operands(builder: &mut Builder, node: &Node<'_>, x: &Value, weight: &Value) -> Outcome<(Value, Vec<Slide>)> {
    let slides = slides(node, x, &kernel_of(weight)?)?;
    let mut shape = x.shape.clone();
    shape[1] = &weight.shape[1] * node.positive("group", Some(1))?;
    Ok((builder.with_shape(x, &shape)?, slides))
}

pub fn convolution(
    node: &Node<'_>,
    x: &Value,
    weight: &Value,
    bias: Option<Value>,
    slides: &[Slide],
) -> Outcome<String> {
    let (bias, rank) = (bias.map_or(String::new(), |bias| format!(", {bias}")), slides.len());
    let is_built_in = rank < 3 && slides.iter().all(Slide::is_symmetric);
    let (outside, inside) = if is_built_in {
        (String::new(), symmetric_padding(slides))
    } else {
        (explicit_padding(slides, ""), String::new())
    };
    Ok(format!("{x}{outside}.conv{rank}d({weight}{bias}{}{inside}{})", steps(slides), groups(node)?))
}

fn conv(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let weight = node.input(1)?;
    let (x, slides) = operands(builder, node, &node.input(0)?, &weight)?;
    one(builder.emit(x.ty, convolution(node, &x, &weight, node.optional(2), &slides)?))
}

fn transposed(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [x, weight] = node.first()?;
    let kernel = kernel_of(&weight)?;
    let (lengths, mut slides, rank) = (spatial(&x, &kernel)?, declared(node, &kernel)?, kernel.len());
    let (auto_pad, extra) =
        (node.choice("auto_pad", AUTO_PADS)?, node.ints("output_padding")?.unwrap_or(vec![0; rank]));
    let wanted = node.ints("output_shape")?.map(|shape| shape[shape.len().saturating_sub(rank)..].to_vec());
    if extra.len() != rank || wanted.as_ref().is_some_and(|wanted| wanted.len() != rank) {
        refuse!("its output's padding and shape must have {rank} numbers");
    }
    // What to add to each end of the full result, where less than nothing crops it.
    let mut widths = Vec::new();
    for (at, slide) in slides.iter_mut().enumerate() {
        let full = (&lengths[at] - 1) * slide.stride + slide.reach() + extra[at];
        let same = auto_pad.starts_with("SAME").then(|| &lengths[at] * slide.stride);
        if let Some(length) = wanted.as_ref().map(|wanted| Dim::from(wanted[at])).or(same) {
            let Some(total) = (full - length).as_const() else { refuse!("its padding depends on a symbolic size") };
            slide.share(&total.max(0).into(), auto_pad == "SAME_UPPER");
            slide.after = &slide.after + total.min(0);
        }
        widths.push((2 + at, -&slide.before, Dim::from(extra[at]) - &slide.after));
    }
    let (options, bias) = (steps(&slides) + &groups(node)?, node.optional(2));
    if rank == 2
        && slides.iter().zip(&extra).all(|(slide, extra)| slide.is_symmetric() && (0..slide.stride).contains(extra))
    {
        let (bias, padding) = (optional(bias), symmetric_padding(&slides));
        return one(builder.emit(
            x.ty,
            format!("{x}.conv_transpose2d({weight}, {bias}{options}{padding}, output_padding = {extra:?})"),
        ));
    }
    let bias = bias.map_or(String::new(), |bias| format!(" + per_channel({bias}, {})", x.rank()));
    one(builder.emit(x.ty, format!("{x}.conv_transpose{rank}d({weight}{options}){}{bias}", padding(widths, ""))))
}

fn causal_conv(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [x, weight] = node.first()?;
    let (bias, past, dilation) =
        (optional(node.optional(2)), optional(node.optional(3)), node.positive("dilation", Some(1))?);
    let has_silu = node.choice("activation", &["none", "silu", "swish"])? != "none";
    builder.emit_all(&[x.ty; 2], format!("causal_conv({x}, {weight}, {bias}, {past}, {dilation}, {has_silu})"))
}

fn global(builder: &mut Builder, node: &Node<'_>, before: &str, reduction: &str, after: &str) -> Outputs {
    let x = node.input(0)?;
    one(builder.emit(x.ty, format!("{x}{before}.{reduction}({}, keepdim = true){after}", array(2..x.rank()))))
}

fn global_lp_pool(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let p = node.positive("p", Some(2))?;
    global(builder, node, &format!(".abs().pow({p}.0)"), "sum", &format!(".pow(1.0 / {p}.0)"))
}

fn pool(node: &Node<'_>) -> Outcome<(Value, Vec<Slide>)> {
    let x = node.input(0)?;
    let slides = slides(node, &x, &node.ints("kernel_shape")?.unwrap_or_default())?;
    Ok((x, slides))
}

/// The kernel and the stride for a pool of the language's library, if it has one for these windows.
fn built_in(x: &Value, slides: &[Slide]) -> Option<String> {
    let [rows, columns] = slides else { return None };
    (x.ty.is_float() && rows.dilation == 1 && columns.dilation == 1)
        .then(|| format!("{:?}, stride = {:?}", [rows.taps, columns.taps], [rows.stride, columns.stride]))
}

/// Whether that pool can pad by itself.
fn pads_itself(slide: &Slide) -> bool {
    slide.is_symmetric() && slide.beyond.is(0) && (&slide.before * 2).at_most(&slide.taps.into())
}

fn max_pool(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, slides) = pool(node)?;
    let lowest = if x.ty.is_float() { "-INFINITY".into() } else { x.ty.range().0.to_string() };
    let expression = match built_in(&x, &slides) {
        Some(window) if slides.iter().all(pads_itself) => {
            format!("{x}.max_pool2d({window}{})", symmetric_padding(&slides))
        }
        Some(window) => format!("{x}{}.max_pool2d({window})", explicit_padding(&slides, ", -INFINITY")),
        None => format!("pool_max({x}, {}, {lowest})", windows(&slides)),
    };
    let mut outputs = vec![builder.emit(x.ty, expression)?];
    if node.wants(1) {
        let is_column_major = node.flag("storage_order", false)?;
        outputs
            .push(builder.emit(I64, format!("pool_argmax({x}, {}, {lowest}, {is_column_major})", windows(&slides)))?);
    }
    Ok(outputs)
}

fn average_pool(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, mut slides) = pool(node)?;
    let (counts_padding, mut counted) =
        (node.flag("count_include_pad", false)?, [&[Dim::ONE; 2], &x.shape[2..]].concat());
    if let Some(window) = built_in(&x, &slides).filter(|_| slides.iter().all(pads_itself)) {
        let call = format!("avg_pool2d({window}{})", symmetric_padding(&slides));
        let is_whole = counts_padding || slides.iter().all(|slide| slide.before.is(0));
        let share = if is_whole { String::new() } else { format!(" / ones({}).{call}", sizes(&counted)) };
        return one(builder.emit(x.ty, format!("{x}.{call}{share}")));
    }
    // ONNX Runtime and PyTorch leave out what `ceil_mode` adds, and ONNX's reference counts it. Models from PyTorch settle
    // the question, but PyTorch has no dilated average.
    if counts_padding && slides.iter().any(|slide| slide.dilation > 1 && !slide.beyond.is(0)) {
        refuse!("runtimes disagree on `count_include_pad` where `ceil_mode` takes a dilated window past the end");
    }
    let sums = format!("pool_sum({x}, {})", windows(&slides));
    for (slide, length) in slides.iter_mut().zip(&mut counted[2..]).filter(|_| counts_padding) {
        *length = &*length + &slide.before + &slide.after;
        (slide.before, slide.after) = (Dim::ZERO, Dim::ZERO);
    }
    one(builder.emit(x.ty, format!("{sums} / pool_sum(ones({}), {})", sizes(&counted), windows(&slides))))
}

fn lp_pool(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let ((x, slides), p) = (pool(node)?, node.positive("p", Some(2))?);
    one(builder.emit(x.ty, format!("pool_sum({x}.abs().pow({p}.0), {}).pow(1.0 / {p}.0)", windows(&slides))))
}

fn max_unpool(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let ([x, indices], kernel) = (node.first()?, node.ints("kernel_shape")?.unwrap_or_default());
    let lengths = spatial(&x, &kernel)?.iter().zip(declared(node, &kernel)?);
    let lengths = lengths.map(|(length, slide)| (length - 1) * slide.stride + slide.taps - slide.before - slide.after);
    let shape =
        if node.optional(2).is_some() { node.sizes(2)? } else { x.shape[..2].iter().cloned().chain(lengths).collect() };
    let flat = format!("zeros([{}])", operand(&Dim::product(&shape)));
    one(builder.emit(x.ty, format!("{flat}.scatter(0, {indices}.flatten(), {x}.flatten()).reshape({})", sizes(&shape))))
}

fn col2im(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, image, slides) = (node.input(0)?, node.sizes(1)?, declared(node, &node.constants(2)?)?);
    one(builder.emit(x.ty, format!("col2im({x}, {}, {})", sizes(&image), windows(&slides))))
}
