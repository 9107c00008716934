//! Operators that read an image between its pixels.

use tensor_ir::dim::Dim;
use tensor_ir::evaluate::Element;

use super::{Operator, Outputs, code, one};
use crate::builder::Builder;
use crate::error::Outcome;
use crate::limits;
use crate::node::{Kind, Node};
use crate::spelling::{float, operand, size, sizes};
use crate::types::Type;
use crate::value::{Fraction, Value, count};

const RESIZE: &str = "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value \
    keep_aspect_ratio_policy mode nearest_mode";
const TRANSFORMS: &[&str] = &[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

pub const OPERATORS: &[Operator] = &[
    code("AffineGrid", "align_corners", affine_grid),
    code("GridSample", "align_corners mode padding_mode", grid_sample),
    code("Resize", RESIZE, resize).limited("`antialias` and `keep_aspect_ratio_policy` need fixed sizes"),
    code(
        "RoiAlign",
        "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
        roi_align,
    )
    .limited("Only the mode `avg`, with a `sampling_ratio`"),
    code("Upsample", "mode scales", resize),
];

/// How one axis is resized.
struct Axis {
    axis: usize,
    /// Its place among the axes that the node lists.
    place: usize,
    to: Dim,
    /// The factor, where it is not simply the ratio of the sizes.
    scale: Option<f32>,
}

fn scaled(from: &Dim, scale: f32) -> Outcome<Dim> {
    match (from.as_const(), Fraction::of(Element::Float(scale.into()))) {
        _ if !(scale > 0.0 && scale < limits::SIZE as f32) => refuse!("the scale {scale} is out of range"),
        (Some(from), _) => Ok(((from as f32 * scale) as i64).into()),
        (_, Some(Fraction { top, bottom })) => Ok((from * top).div_floor(&bottom.into())),
        _ => refuse!("the symbolic size {from} cannot be scaled by {scale}"),
    }
}

fn targets(node: &Node<'_>, x: &Value, is_old: bool) -> Outcome<Vec<Axis>> {
    let listed = node.ints("axes")?.unwrap_or_else(|| (0..x.rank() as i64).collect());
    let axes = listed.into_iter().map(|axis| x.axis(axis)).collect::<Outcome<Vec<_>>>()?;
    let at = if is_old { 1 } else { 2 };
    let scales: Option<Vec<f32>> = match node.optional(at).filter(|scales| count(&scales.shape) != Some(0)) {
        Some(_) => Some(node.numbers(at)?.into_iter().map(|scale| scale as f32).collect()),
        None => node.attribute("scales", Kind::Floats)?.map(|found| found.floats.clone()),
    };
    let given = if scales.is_none() { node.sizes(3)? } else { Vec::new() };
    if scales.as_ref().map_or(given.len(), Vec::len) != axes.len() {
        refuse!("it needs a scale or a size for each of {} axes", axes.len());
    }
    let policy = node.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let mut common = None;
    if scales.is_none() && policy != "stretch" {
        let ratio = |(&axis, to): (&usize, &Dim)| Some(to.as_const()? as f64 / x.shape[axis].as_const()? as f64);
        let ratios: Vec<f64> =
            axes.iter().zip(&given).map(ratio).collect::<Option<_>>().ok_or("its sizes must be fixed")?;
        common = ratios.into_iter().reduce(if policy == "not_larger" { f64::min } else { f64::max });
    }
    let mut targets = Vec::new();
    for (place, &axis) in axes.iter().enumerate() {
        let from = &x.shape[axis];
        let (to, scale) = match (&scales, common) {
            (Some(scales), _) => (scaled(from, scales[place])?, Some(scales[place])),
            (_, Some(scale)) => (((from.constant_term() as f64 * scale).round() as i64).into(), Some(scale as f32)),
            _ => (given[place].clone(), None),
        };
        // A whole factor is the ratio of the sizes.
        targets.push(Axis { axis, place, to, scale: scale.filter(|scale| scale.fract() != 0.0) });
    }
    Ok(targets)
}

fn resize(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (x, is_old) = (node.input(0)?, node.opset() < 11 || node.operator() == "Upsample");
    let mode = node.choice("mode", &["nearest", "linear", "cubic"])?;
    let (transform, rounding) = match is_old {
        true => ("asymmetric", "floor"),
        false => (
            node.choice("coordinate_transformation_mode", TRANSFORMS)?,
            node.choice("nearest_mode", &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])?,
        ),
    };
    let crop = if transform == "tf_crop_and_resize" { Some(node.input(1)?) } else { None };
    let mut axes = targets(node, &x, is_old)?;
    let listed = axes.len();
    axes.retain(|each| each.to != x.shape[each.axis] || each.scale.is_some() || crop.is_some());
    let is_smoothed = node.flag("antialias", false)?;
    if !is_smoothed && let Some(call) = built_in(&x, &axes, mode, transform, rounding) {
        return one(builder.emit(x.ty, format!("{x}.{call}")));
    }

    let (ty, mut y) = (if mode == "nearest" { x.ty } else { Type::F32 }, x.clone());
    for Axis { axis, place, to, scale } in &axes {
        let (from, length) = (&x.shape[*axis], size(to));
        let ratio = scale.map_or(format!("({} as f32, {} as f32)", operand(from), operand(to)), |scale| {
            format!("(1.0, {})", float(scale))
        });
        let places = builder.emit(
            Type::F32,
            match &crop {
                Some(roi) => {
                    format!("crop_places({}, {length}, {roi}[{place}], {roi}[{}])", size(from), listed + place)
                }
                None => format!("source_places({}, {length}, {ratio}, {transform:?})", size(from)),
            },
        )?;
        let mut expression = format!("nearest_along({y}, {axis}, {places}, {rounding:?})");
        if mode != "nearest" {
            let known = scale.or_else(|| Some(to.as_const()? as f32 / from.as_const()? as f32));
            let shrink = if is_smoothed { known.ok_or("its sizes must be fixed")?.min(1.0) } else { 1.0 };
            let (cubic, support) =
                if mode == "cubic" { (node.float("cubic_coeff_a", -0.75)?, 2.0) } else { ("None".into(), 1.0) };
            let (radius, excludes) = ((support / shrink).ceil() as i64, node.flag("exclude_outside", false)?);
            expression = format!(
                "interpolate_along({y} as f32, {axis}, {places}, {cubic}, {radius}, {}, {excludes})",
                float(shrink)
            );
        }
        if crop.is_some() {
            expression = format!(
                "extrapolated({expression}, {axis}, {places}, {}, {})",
                size(from),
                node.float("extrapolation_value", 0.0)?
            );
        }
        y = builder.emit(ty, expression)?;
    }
    if y.ty != x.ty && x.ty.is_integer() {
        return one(builder.emit(x.ty, format!("{y}.round()")));
    }
    one(builder.cast(&y, x.ty))
}

/// The call of the language's library that does the same. It keeps an image's channels last, as convolutions do.
fn built_in(x: &Value, axes: &[Axis], mode: &str, transform: &str, rounding: &str) -> Option<String> {
    let [rows @ Axis { axis: 2, scale: None, .. }, columns @ Axis { axis: 3, scale: None, .. }] = axes else {
        return None;
    };
    let to = [rows.to.clone(), columns.to.clone()];
    let is_centred =
        transform == "half_pixel" || transform == "pytorch_half_pixel" && to.iter().all(|to| Dim::from(2).at_most(to));
    match mode {
        _ if x.rank() != 4 => None,
        "nearest"
            if (transform, rounding) == ("asymmetric", "floor") || is_centred && rounding.starts_with("round") =>
        {
            Some(format!(
                "upsample_nearest({})",
                sizes(&[to[0].div_exact(&x.shape[2])?, to[1].div_exact(&x.shape[3])?])
            ))
        }
        "linear" if x.ty.is_float() && (is_centred || transform == "align_corners") => {
            Some(format!("resize_bilinear({}, align_corners = {})", sizes(&to), !is_centred))
        }
        _ => None,
    }
}

fn grid_sample(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [x, grid] = node.first()?;
    let mode = node.choice("mode", &["linear", "nearest", "cubic", "bilinear", "bicubic"])?.trim_start_matches("bi");
    let (outside, aligns) =
        (node.choice("padding_mode", &["zeros", "border", "reflection"])?, node.flag("align_corners", false)?);
    one(builder.emit(x.ty, format!("grid_sample({x} as f32, {grid} as f32, {mode:?}, {outside:?}, {aligns})")))
}

fn affine_grid(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (theta, shape, aligns) = (node.input(0)?, node.sizes(1)?, node.flag("align_corners", false)?);
    one(builder
        .emit(theta.ty, format!("affine_grid({theta}, {}, {aligns})", sizes(shape.get(2..).unwrap_or_default()))))
}

fn roi_align(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let [x, boxes, images] = node.first()?;
    node.choice("mode", &["avg"])?;
    let is_centred = node.opset() >= 16
        && node.choice("coordinate_transformation_mode", &["half_pixel", "output_half_pixel"])? == "half_pixel";
    let bins = [node.positive("output_height", Some(1))?, node.positive("output_width", Some(1))?];
    let (samples, scale) = (node.positive("sampling_ratio", None)?, node.float("spatial_scale", 1.0)?);
    one(builder.emit(x.ty, format!("roi_align({x}, {boxes} * {scale}, {images}, {bins:?}, {samples}, {is_centred})")))
}
