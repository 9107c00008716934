//! What each element-wise operator means.

use tensor_abi::{DType, Repr};

use crate::graph::{MapOp, Scalar};

/// One element of any type. A `bool` is the integer 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Element {
    Float(f64),
    Int(i64),
}

impl From<Scalar> for Element {
    fn from(scalar: Scalar) -> Element {
        match scalar {
            Scalar::Float(x) => Element::Float(x.into()),
            Scalar::Int(x) => Element::Int(x),
            Scalar::Bool(x) => Element::Int(x.into()),
        }
    }
}

impl Element {
    pub fn float(self) -> f64 {
        match self {
            Element::Float(x) => x,
            Element::Int(x) => x as f64,
        }
    }

    pub fn int(self) -> i64 {
        match self {
            Element::Float(x) => x as i64,
            Element::Int(x) => x,
        }
    }

    /// The value after `as dtype`. A float stays an `f64` as an `f32`, but a 16-bit float is rounded.
    pub fn cast(self, dtype: DType) -> Element {
        match (self, dtype.repr()) {
            (_, Repr::F16) => Element::Float(half::f16::from_f32(self.float() as f32).to_f64()),
            (_, Repr::BF16) => Element::Float(half::bf16::from_f32(self.float() as f32).to_f64()),
            (_, Repr::Bool) => Element::Int((self.float() != 0.0).into()),
            (Element::Int(x), Repr::F32) => Element::Float((x as f32).into()),
            (Element::Float(_), Repr::F32) => self,
            (Element::Float(x), Repr::I32) => Element::Int((x as i32).into()),
            (Element::Float(x), Repr::I8) => Element::Int((x as i8).into()),
            (Element::Float(x), Repr::U8) => Element::Int((x as u8).into()),
            (Element::Int(x), Repr::I32) => Element::Int((x as i32).into()),
            (Element::Int(x), Repr::I8) => Element::Int((x as i8).into()),
            (Element::Int(x), Repr::U8) => Element::Int((x as u8).into()),
            (_, Repr::I64) => Element::Int(self.int()),
        }
    }
}

/// `op` of `operands`, giving a `dtype`.
pub(crate) fn map(op: MapOp, operands: &[Element], dtype: DType) -> Element {
    let (a, b) = (operands[0], operands[operands.len().min(2) - 1]);
    let order = match (a, b) {
        (Element::Int(a), Element::Int(b)) => Some(a.cmp(&b)),
        _ => a.float().partial_cmp(&b.float()),
    };
    let truth = |holds: bool| Element::Int(holds.into());
    match (op, a) {
        (MapOp::Cast(_), _) => a.cast(dtype),
        (MapOp::Select, _) => operands[if a.int() != 0 { 1 } else { 2 }],
        (MapOp::Fma, _) => map(MapOp::Add, &[map(MapOp::Mul, &[a, b], dtype), operands[2]], dtype),
        (MapOp::Lt, _) => truth(order.is_some_and(|order| order.is_lt())),
        (MapOp::Le, _) => truth(order.is_some_and(|order| order.is_le())),
        (MapOp::Eq, _) => truth(order.is_some_and(|order| order.is_eq())),
        (MapOp::Ne, _) => truth(order.is_none_or(|order| order.is_ne())),
        (MapOp::Not, _) if dtype == DType::Bool => truth(a.int() == 0),
        (MapOp::Uniform, _) => Element::Float((threefry(a.int(), b.int()) as u64 >> 40) as f64 / f64::from(1 << 24)),
        (_, Element::Float(a)) => Element::Float(map_floats(op, a, b.float())),
        (_, Element::Int(a)) => Element::Int(map_integers(op, a, b.int())).cast(dtype),
    }
}

fn map_floats(op: MapOp, a: f64, b: f64) -> f64 {
    use MapOp::*;
    match op {
        Neg => -a,
        Abs => a.abs(),
        Floor => a.floor(),
        Ceil => a.ceil(),
        Round => a.round_ties_even(),
        Sqrt => a.sqrt(),
        Exp => a.exp(),
        Expm1 => a.exp_m1(),
        Log => a.ln(),
        Log1p => a.ln_1p(),
        Sin => a.sin(),
        Cos => a.cos(),
        Tanh => a.tanh(),
        Erf => erf(a),
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        Rem => a % b,
        Pow => a.powf(b),
        Max | Min if a.is_nan() || b.is_nan() => f64::NAN,
        Max => a.max(b),
        Min => a.min(b),
        Not | And | Or | Xor | Hash => unreachable!("{op:?} takes no floats"),
        Cast(_) | Select | Fma | Lt | Le | Eq | Ne | Uniform => unreachable!("{op:?} is handled by the caller"),
    }
}

fn map_integers(op: MapOp, a: i64, b: i64) -> i64 {
    use MapOp::*;
    match op {
        Neg => a.wrapping_neg(),
        Abs => a.wrapping_abs(),
        Not => !a,
        Add => a.wrapping_add(b),
        Sub => a.wrapping_sub(b),
        Mul => a.wrapping_mul(b),
        Div | Rem if b == 0 => 0,
        Div => a.wrapping_div(b),
        Rem => a.wrapping_rem(b),
        Max => a.max(b),
        Min => a.min(b),
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        Hash => threefry(a, b),
        Floor | Ceil | Round | Sqrt | Exp | Expm1 | Log | Log1p | Sin | Cos | Tanh | Erf | Pow => {
            unreachable!("{op:?} takes no integers")
        }
        Cast(_) | Select | Fma | Lt | Le | Eq | Ne | Uniform => unreachable!("{op:?} is handled by the caller"),
    }
}

/// By the series `2/√π · exp(-x²) · Σ 2ⁿ x²ⁿ⁺¹ / (2n + 1)!!`, whose terms have one sign and so do not cancel.
fn erf(x: f64) -> f64 {
    if x.is_nan() || x.abs() > 6.0 {
        return x.signum();
    }
    let (mut term, mut sum, mut odd) = (x, x, 1.0);
    while term.abs() > sum.abs() * 1e-18 {
        odd += 2.0;
        term *= 2.0 * x * x / odd;
        sum += term;
    }
    (sum * (-x * x).exp() * std::f64::consts::FRAC_2_SQRT_PI).clamp(-1.0, 1.0)
}

/// Threefry-2x32 with 20 rounds.
fn threefry(key: i64, counter: i64) -> i64 {
    let (low, high) = (key as u32, (key >> 32) as u32);
    let keys = [low, high, low ^ high ^ 0x1BD1_1BDA];
    let (mut a, mut b) = ((counter as u32).wrapping_add(low), ((counter >> 32) as u32).wrapping_add(high));
    for group in 0..5 {
        for rotation in [[13, 15, 26, 6], [17, 29, 16, 24]][group % 2] {
            a = a.wrapping_add(b);
            b = b.rotate_left(rotation) ^ a;
        }
        a = a.wrapping_add(keys[(group + 1) % 3]);
        b = b.wrapping_add(keys[(group + 2) % 3]).wrapping_add(group as u32 + 1);
    }
    i64::from(b) << 32 | i64::from(a)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn erf_matches_its_tables() {
        for (x, expected) in [(0.0, 0.0), (0.5, 0.520_499_877_813_046_5), (-2.0, -0.995_322_265_018_952_7), (7.0, 1.0)]
        {
            assert!((erf(x) - expected).abs() < 1e-15, "erf({x}) is {}", erf(x));
        }
    }

    #[test]
    fn threefry_gives_the_published_answers() {
        assert_eq!(threefry(0, 0) as u64, 0x99ba_4efe_6b20_0159);
        assert_eq!(threefry(-1, -1) as u64, 0xbb00_2be7_1cb9_96fc);
    }
}
