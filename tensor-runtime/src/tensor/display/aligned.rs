//! NumPy's layout: aligned columns, wrapped lines, and only the edges of a large tensor.

use core::fmt::{self, Display, Formatter};
use std::format;
use std::string::{String, ToString};
use std::vec::Vec;

use tensor_abi::DType;

/// NumPy's defaults.
const THRESHOLD: usize = 1000;
const EDGE: usize = 3;
const LINE_WIDTH: usize = 75;
const PRECISION: usize = 8;

/// The element at a position, as a number and as it prints itself.
type Reader<'a, 'b> = &'a dyn Fn(usize) -> (f64, &'b dyn Display);

pub(super) fn write(f: &mut Formatter<'_>, dtype: DType, shape: &[usize], element: Reader<'_, '_>) -> fmt::Result {
    if shape.contains(&0) {
        return f.write_str("[]");
    }
    let elided = shape.iter().product::<usize>() > THRESHOLD;
    let positions = shape.iter().fold(Vec::from([0]), |outer, &extent| {
        outer.iter().flat_map(|base| shown(extent, elided).flatten().map(move |at| base * extent + at)).collect()
    });
    let values: Vec<f64> = positions.iter().map(|&at| element(at).0).collect();
    let words: Vec<String> = match dtype {
        DType::Bool => values.iter().map(|&value| if value == 0.0 { "False" } else { " True" }.into()).collect(),
        _ if !dtype.is_float() => positions.iter().map(|&at| element(at).1.to_string()).collect(),
        _ if shape.is_empty() && f.precision().is_none() => Vec::from([scalar(values[0] as f32)]),
        _ => floats(&values, f.precision().unwrap_or(PRECISION)),
    };
    if shape.is_empty() {
        return f.write_str(words[0].trim());
    }
    let width = words.iter().map(String::len).max().unwrap_or(0);
    Layout { shape, elided, width, words: words.iter() }.axis(f, 0)
}

/// The indices that are printed, with `None` for the gap.
fn shown(extent: usize, elided: bool) -> impl Iterator<Item = Option<usize>> {
    let gap = elided && extent > 2 * EDGE;
    let (head, tail) = if gap { (EDGE, extent - EDGE) } else { (extent, extent) };
    (0..head).map(Some).chain(gap.then_some(None)).chain((tail..extent).map(Some))
}

fn scalar(value: f32) -> String {
    format!("{value:?}").replace("NaN", "nan")
}

/// One word for each value, with the decimal points in line.
fn floats(values: &[f64], precision: usize) -> Vec<String> {
    let sizes = values.iter().map(|value| value.abs()).filter(|size| size.is_finite() && *size > 0.0);
    let (least, most) = sizes.fold((f64::INFINITY, 0.0f64), |(least, most), size| (least.min(size), most.max(size)));
    let scientific = most >= 1e8 || least < 1e-4 || most / least > 1e3;
    let parts = |value: f64| {
        let value = value as f32;
        let split = |text: String| {
            let (number, exponent) = text.split_once('e').unwrap_or((&text, "0"));
            let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
            (whole.to_string(), fraction.trim_end_matches('0').to_string(), exponent.parse().unwrap_or(0i32))
        };
        let shortest = split(if scientific { format!("{value:e}") } else { format!("{value}") });
        match shortest.1.len() > precision {
            true => split(if scientific { format!("{value:.precision$e}") } else { format!("{value:.precision$}") }),
            false => shortest,
        }
    };
    let finite = values.iter().filter(|value| value.is_finite());
    let decimals = finite.map(|&value| parts(value).1.len()).max().unwrap_or(0);
    let word = |&value: &f64| match parts(value) {
        _ if !value.is_finite() => scalar(value as f32),
        (whole, fraction, exponent) if scientific => format!("{whole}.{fraction:0<decimals$}e{exponent:+03}"),
        (whole, fraction, _) => format!("{whole}.{fraction:<decimals$}"),
    };
    values.iter().map(word).collect()
}

struct Layout<'a> {
    shape: &'a [usize],
    elided: bool,
    width: usize,
    words: core::slice::Iter<'a, String>,
}

impl Layout<'_> {
    fn axis(&mut self, f: &mut Formatter<'_>, axis: usize) -> fmt::Result {
        let (inner, indent) = (self.shape.len() - axis - 1, axis + 1);
        let mut column = indent;
        f.write_str("[")?;
        for (place, index) in shown(self.shape[axis], self.elided).enumerate() {
            let width = if index.is_some() { self.width } else { 3 };
            if place > 0 && (inner > 0 || column + 1 + width + indent > LINE_WIDTH) {
                write!(f, "{:\n<lines$}{:indent$}", "", "", lines = inner.max(1))?;
                column = indent;
            } else if place > 0 {
                f.write_str(" ")?;
                column += 1;
            }
            column += width;
            match index {
                None => f.write_str("...")?,
                Some(_) if inner > 0 => self.axis(f, axis + 1)?,
                Some(_) => write!(f, "{:>width$}", self.words.next().ok_or(fmt::Error)?)?,
            }
        }
        f.write_str("]")
    }
}
