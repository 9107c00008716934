//! Expressions of the GPU form, with Rust's operators for building them. Constants fold as they are combined.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Not, Rem, Sub};
use std::sync::Arc;

use tensor_abi::{DType, Repr};

use super::Variable;
use crate::graph::{MapOp, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    F32,
    /// An index, or an `i32` or `u8` element.
    I32,
    /// Raw bits.
    U32,
    I64,
    Bool,
}

impl Type {
    /// What a register holds an element as.
    pub fn of(dtype: DType) -> Type {
        match dtype.repr() {
            Repr::F32 | Repr::F16 | Repr::BF16 => Type::F32,
            Repr::I32 | Repr::I8 | Repr::U8 => Type::I32,
            Repr::I64 => Type::I64,
            Repr::Bool => Type::Bool,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Type::F32 => "f32",
            Type::I32 => "i32",
            Type::U32 => "u32",
            Type::I64 => "i64",
            Type::Bool => "bool",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    /// The machine's own arithmetic, on `F32` or on indices that do not overflow. So too `Sub` and `Mul`.
    Add,
    Sub,
    Mul,
    /// Of `F32`, or of an index that is not negative by one that is positive. So too `Rem`, of indices.
    Div,
    Rem,
    /// Of indices or bits, and of floats where it does not matter what a NaN gives. So too the next four.
    Lt,
    Le,
    Eq,
    Min,
    Max,
    /// Of `Bool`, or of the bits of `I32` or `U32`. So too `Or` and `Not`.
    And,
    Or,
    Not,
    ShiftLeft,
    ShiftRight,
    /// `(condition, if_true, if_false)`.
    Select,
    /// The same 32 bits as another type.
    Bitcast,
    /// From `Bool` to a number, or from `I32` to `F32`.
    Convert,
    /// An operator of the language, exactly as it is defined. The dialect's library has one for each operand type.
    Map(MapOp),
    /// Another function of the library.
    Call(&'static str),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// The value of an integer or a `Bool`, or the bits of a float.
    Const(Type, i64),
    Variable(Variable),
    /// The thread's number in its workgroup.
    Thread,
    /// The workgroup's number.
    Group,
    /// An `I32` that the launch is given.
    Word(usize),
    Apply(Operator, Type, Vec<Expr>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expr(Arc<Node>);

impl Expr {
    pub fn new(node: Node) -> Expr {
        Expr(Arc::new(node))
    }

    pub fn node(&self) -> &Node {
        &self.0
    }

    pub fn ty(&self) -> Type {
        match *self.0 {
            Node::Const(ty, _) | Node::Apply(_, ty, _) | Node::Variable(Variable { ty, .. }) => ty,
            Node::Thread | Node::Group | Node::Word(_) => Type::I32,
        }
    }

    pub fn bits(bits: u32) -> Expr {
        Expr::new(Node::Const(Type::U32, bits.into()))
    }

    pub fn scalar(value: Scalar, dtype: DType) -> Expr {
        match value.cast(dtype) {
            Scalar::Float(x) => x.into(),
            Scalar::Int(x) => Expr::new(Node::Const(Type::of(dtype), x)),
            Scalar::Bool(x) => x.into(),
        }
    }

    pub fn apply(operator: Operator, ty: Type, operands: &[&Expr]) -> Expr {
        Expr::new(Node::Apply(operator, ty, operands.iter().map(|&operand| operand.clone()).collect()))
    }

    pub fn call(function: &'static str, ty: Type, operands: &[&Expr]) -> Expr {
        Expr::apply(Operator::Call(function), ty, operands)
    }

    /// The value of a constant index or truth value.
    pub fn as_const(&self) -> Option<i64> {
        if let Node::Const(Type::I32 | Type::Bool, value) = *self.0 { Some(value) } else { None }
    }

    pub fn as_variable(&self) -> Variable {
        let Node::Variable(variable) = *self.0 else { unreachable!("{self:?} is no variable") };
        variable
    }

    /// Whether it or any part of it passes the test.
    pub fn any(&self, test: &dyn Fn(&Node) -> bool) -> bool {
        test(&self.0) || matches!(&*self.0, Node::Apply(.., operands) if operands.iter().any(|x| x.any(test)))
    }

    fn binary(&self, operator: Operator, other: impl Into<Expr>) -> Expr {
        use Operator::*;
        let other: Expr = other.into();
        let ty = if matches!(operator, Lt | Le | Eq) { Type::Bool } else { self.ty() };
        let constant = |value: i64| Expr::new(Node::Const(ty, value));
        match (operator, self.as_const(), other.as_const()) {
            (Add, Some(a), Some(b)) => constant(a + b),
            (Sub, Some(a), Some(b)) => constant(a - b),
            (Mul, Some(a), Some(b)) => constant(a * b),
            (Div, Some(a), Some(b @ 1..)) => constant(a / b),
            (Rem, Some(a), Some(b @ 1..)) => constant(a % b),
            (Lt, Some(a), Some(b)) => (a < b).into(),
            (Le, Some(a), Some(b)) => (a <= b).into(),
            (Eq, Some(a), Some(b)) => (a == b).into(),
            (Min, Some(a), Some(b)) => constant(a.min(b)),
            (Max, Some(a), Some(b)) => constant(a.max(b)),
            (Add | Sub | Or, _, Some(0)) | (Mul | Div, _, Some(1)) => self.clone(),
            (Add | Or, Some(0), _) | (Mul, Some(1), _) => other,
            (Mul | Div | Rem | And, Some(0), _) | (Mul | And, _, Some(0)) | (Rem, _, Some(1)) => constant(0),
            (And, _, Some(1)) if ty == Type::Bool => self.clone(),
            (And, Some(1), _) if ty == Type::Bool => other,
            _ => Expr::apply(operator, ty, &[self, &other]),
        }
    }

    pub fn less(&self, other: impl Into<Expr>) -> Expr {
        self.binary(Operator::Lt, other)
    }

    pub fn at_most(&self, other: impl Into<Expr>) -> Expr {
        self.binary(Operator::Le, other)
    }

    pub fn equals(&self, other: impl Into<Expr>) -> Expr {
        self.binary(Operator::Eq, other)
    }

    pub fn min(&self, other: impl Into<Expr>) -> Expr {
        self.binary(Operator::Min, other)
    }

    pub fn max(&self, other: impl Into<Expr>) -> Expr {
        self.binary(Operator::Max, other)
    }

    pub fn shift_left(&self, bits: i64) -> Expr {
        if bits == 0 { self.clone() } else { self.binary(Operator::ShiftLeft, Expr::bits(bits as u32)) }
    }

    pub fn shift_right(&self, bits: i64) -> Expr {
        if bits == 0 { self.clone() } else { self.binary(Operator::ShiftRight, Expr::bits(bits as u32)) }
    }

    pub fn div_ceil(&self, divisor: i64) -> Expr {
        (self + (divisor - 1)) / divisor
    }

    pub fn select(&self, yes: impl Into<Expr>, no: impl Into<Expr>) -> Expr {
        let (yes, no): (Expr, Expr) = (yes.into(), no.into());
        match self.as_const() {
            Some(0) => no,
            Some(_) => yes,
            None => Expr::apply(Operator::Select, yes.ty(), &[self, &yes, &no]),
        }
    }

    pub fn bitcast(&self, ty: Type) -> Expr {
        match &*self.0 {
            _ if self.ty() == ty => self.clone(),
            Node::Apply(Operator::Bitcast, _, operands) => operands[0].bitcast(ty),
            _ => Expr::apply(Operator::Bitcast, ty, &[self]),
        }
    }

    pub fn convert(&self, ty: Type) -> Expr {
        Expr::apply(Operator::Convert, ty, &[self])
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(&self, factor: &Expr, addend: &Expr) -> Expr {
        Expr::apply(Operator::Map(MapOp::Fma), Type::F32, &[self, factor, addend])
    }
}

impl From<i64> for Expr {
    fn from(index: i64) -> Expr {
        Expr::new(Node::Const(Type::I32, index))
    }
}

impl From<f32> for Expr {
    fn from(x: f32) -> Expr {
        Expr::new(Node::Const(Type::F32, x.to_bits().into()))
    }
}

impl From<bool> for Expr {
    fn from(x: bool) -> Expr {
        Expr::new(Node::Const(Type::Bool, x.into()))
    }
}

impl From<Variable> for Expr {
    fn from(variable: Variable) -> Expr {
        Expr::new(Node::Variable(variable))
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Expr {
        expr.clone()
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident $Operator:ident,)*) => {$(
        impl<T: Into<Expr>> $Trait<T> for &Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                self.binary(Operator::$Operator, other)
            }
        }
        impl<T: Into<Expr>> $Trait<T> for Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                self.binary(Operator::$Operator, other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And, BitOr bitor Or,);

impl Not for Expr {
    type Output = Expr;
    fn not(self) -> Expr {
        match self.as_const() {
            Some(value) if self.ty() == Type::Bool => (value == 0).into(),
            _ => Expr::apply(Operator::Not, self.ty(), &[&self]),
        }
    }
}
