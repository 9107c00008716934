//! The function under construction: its values, its statements, its weights and what it assumes of sizes.

use std::collections::HashMap;
use std::rc::Rc;

use tensor_ir::dim::Dim;
use tensor_ir::evaluate::Element;
use tensor_runtime::{AnyTensor, DType};

use crate::code::{Block, Piece, Statement, pieces};
use crate::error::Outcome;
use crate::probe::{Found, Prober};
use crate::sizes::Assumption;
use crate::spelling::tuple;
use crate::stored::Reader;
use crate::types::{I64, Type};
use crate::value::{Facts, Fraction, Known, Value, count};
use crate::weights::{Role, Weight};
use crate::{limits, proto};

/// The node that computed a value, for the patterns that `recover` looks for.
#[derive(Clone)]
pub struct Origin {
    pub operator: &'static str,
    pub inputs: Vec<Value>,
    /// The `epsilon` of a recovered norm.
    pub epsilon: f32,
}

pub struct Builder {
    /// By id.
    pub values: Vec<Value>,
    /// By id: what the value would like to be called.
    pub hints: Vec<Rc<str>>,
    /// The hint of the values that are made from now on.
    pub hint: Rc<str>,
    pub origins: HashMap<usize, Origin>,
    pub symbols: Vec<String>,
    /// Conditions on sizes that the source relies on, and so checks on entry.
    pub assumptions: Vec<Assumption>,
    /// By the id of their value.
    pub weights: HashMap<usize, Weight>,
    /// How many nodes have been translated.
    pub nodes: usize,
    pub reader: Reader,
    /// Those of the innermost open block.
    statements: Vec<Statement>,
    /// By the address of their message, since the body of a loop or a function is translated many times.
    stored: HashMap<usize, Outcome<Value>>,
    pub prober: Prober,
}

impl Builder {
    pub fn new(reader: Reader) -> Builder {
        Builder {
            values: Vec::new(),
            hints: Vec::new(),
            hint: "value".into(),
            origins: HashMap::new(),
            symbols: Vec::new(),
            assumptions: Vec::new(),
            weights: HashMap::new(),
            nodes: 0,
            statements: Vec::new(),
            stored: HashMap::new(),
            reader,
            prober: Prober::default(),
        }
    }

    fn facts(&self, ty: Type, shape: Vec<Dim>) -> Facts {
        Facts { id: self.values.len(), ty, shape, known: None, is_literal: false, is_learnt: false, items: None }
    }

    fn add(&mut self, facts: Facts) -> Value {
        let value = Value(Rc::new(facts));
        self.values.push(value.clone());
        self.hints.push(self.hint.clone());
        value
    }

    /// A parameter of the function or of a closure, or a result of [`Builder::bind`].
    pub fn unknown(&mut self, ty: Type, shape: Vec<Dim>) -> Value {
        self.add(self.facts(ty, shape))
    }

    pub fn sequence(&mut self, items: Vec<Value>) -> Outcome<Value> {
        if items.len() > limits::UNROLLED {
            refuse!("a sequence may hold {} tensors, not {}", limits::UNROLLED, items.len());
        }
        if items.iter().any(|item| item.items.is_some()) {
            refuse!("a sequence cannot hold another");
        }
        Ok(self.add(Facts { items: Some(items), ..self.facts(Type::Bool, Vec::new()) }))
    }

    pub fn literal(&mut self, ty: Type, shape: Vec<Dim>, numbers: Vec<Element>) -> Value {
        self.add(Facts { known: Some(Known::Numbers(numbers)), is_literal: true, ..self.facts(ty, shape) })
    }

    /// A literal whose elements may be symbolic.
    pub fn fractions(&mut self, ty: Type, shape: Vec<Dim>, elements: Vec<Fraction>) -> Value {
        let number = |each: &Fraction| {
            each.top.as_const().map(|top| match ty {
                _ if ty.is_float() => Element::Float(f64::from(top as f32 / each.bottom as f32)),
                _ => Element::Int(top),
            })
        };
        match elements.iter().map(number).collect() {
            Some(numbers) => self.literal(ty, shape, numbers),
            None => self.add(Facts { known: Some(Known::Sizes(elements)), is_literal: true, ..self.facts(ty, shape) }),
        }
    }

    /// Sizes as `int64`.
    pub fn sizes(&mut self, shape: Vec<Dim>, elements: &[Dim]) -> Value {
        self.fractions(I64, shape, elements.iter().cloned().map(Fraction::whole).collect())
    }

    /// An initializer, or the tensor of an attribute.
    pub fn stored(&mut self, tensor: &proto::Tensor, name: &str, role: Role) -> Outcome<Value> {
        self.stored_once(tensor, name, role, |reader| reader.read(tensor))
    }

    /// The tensor that `read` finds in `message`, unless it has been read before.
    pub fn stored_once<M>(
        &mut self,
        message: &M,
        name: &str,
        role: Role,
        read: impl FnOnce(&mut Reader) -> Outcome<(Type, AnyTensor)>,
    ) -> Outcome<Value> {
        let address = std::ptr::from_ref(message).addr();
        if !self.stored.contains_key(&address) {
            let value = read(&mut self.reader).map(|(ty, data)| self.constant(ty, data, name, role));
            self.stored.insert(address, value);
        }
        self.stored[&address].clone()
    }

    /// A literal if it is short and no weight, and otherwise a field of the model.
    fn constant(&mut self, ty: Type, tensor: AnyTensor, name: &str, role: Role) -> Value {
        let shape: Vec<Dim> = tensor.shape().iter().map(|&size| Dim::from(size as i64)).collect();
        let is_learnt = role != Role::Constant && ty.is_float();
        let known = (tensor.len() <= limits::FOLDED).then(|| numbers(&tensor)).flatten().map(Known::Numbers);
        let is_literal = tensor.len() <= limits::LITERAL && !is_learnt;
        let value = self.add(Facts { known, is_literal, is_learnt, ..self.facts(ty, shape) });
        if !is_literal {
            self.weights.insert(value.id, Weight { name: name.into(), tensor, role });
        }
        value
    }

    /// The result of an expression, as `ty`. It is converted if the expression has another type.
    pub fn emit(&mut self, ty: Type, expression: String) -> Outcome<Value> {
        let mut found = self.probe(&expression)?;
        let mut adjusted = expression.clone();
        if found.iter().any(|result| result.dtype != ty.held_as()) {
            adjusted = format!("{} as {}", grouped(&adjusted), ty.held_as());
        }
        adjusted = ty.wrapped(&adjusted).unwrap_or(adjusted);
        if adjusted != expression {
            found = self.probe(&adjusted)?;
        }
        Ok(self.record(&[ty], found, &adjusted)?.remove(0))
    }

    /// The results of an expression that gives a tuple.
    pub fn emit_all(&mut self, types: &[Type], expression: String) -> Outcome<Vec<Value>> {
        let found = self.probe(&expression)?;
        let own: Vec<Type> = found.iter().map(|result| type_of(result.dtype)).collect();
        let values = self.record(&own, found, &expression)?;
        values.iter().zip(types).map(|(value, &ty)| self.cast(value, ty)).collect()
    }

    pub fn cast(&mut self, value: &Value, ty: Type) -> Outcome<Value> {
        if value.ty == ty { Ok(value.clone()) } else { self.emit(ty, value.to_string()) }
    }

    fn probe(&mut self, expression: &str) -> Outcome<Vec<Found>> {
        self.prober.probe(&pieces(expression), &self.values, &self.symbols)
    }

    fn record(&mut self, types: &[Type], found: Vec<Found>, expression: &str) -> Outcome<Vec<Value>> {
        if found.len() != types.len() {
            refuse!("it gives {} tensors, not {}", found.len(), types.len());
        }
        let expression = pieces(expression);
        let is_learnt = expression.iter().any(|piece| matches!(piece, Piece::Value(id) if self.values[*id].is_learnt));
        let mut values = Vec::new();
        for (Found { shape, numbers, .. }, &ty) in found.into_iter().zip(types) {
            let is_short = count(&shape).is_some_and(|count| count <= limits::LITERAL);
            let (is_literal, known) = (numbers.is_some() && is_short && !is_learnt, numbers.map(Known::Numbers));
            values.push(self.add(Facts { known, is_literal, is_learnt, ..self.facts(ty, shape) }));
        }
        self.bind(&values, expression);
        Ok(values)
    }

    /// Adds a statement without asking the compiler about it.
    pub fn bind(&mut self, targets: &[Value], expression: Vec<Piece>) {
        self.bind_pattern(
            &tuple(targets.iter().map(|value| if value.is_literal { "_".into() } else { value.to_string() })),
            expression,
        );
    }

    pub fn bind_pattern(&mut self, pattern: &str, expression: Vec<Piece>) {
        self.statements.push(Statement { pattern: pieces(pattern), expression });
    }

    /// Collects what `build` emits into a block of its own. `build` gives the block's result, and anything else.
    pub fn block<T>(&mut self, build: impl FnOnce(&mut Builder) -> Outcome<(String, T)>) -> Outcome<(Block, T)> {
        let (outer, assumed) = (std::mem::take(&mut self.statements), self.assumptions.len());
        let built = build(self);
        let statements = std::mem::replace(&mut self.statements, outer);
        let (result, rest) = built.inspect_err(|_| self.assumptions.truncate(assumed))?;
        Ok((Block { statements, result: pieces(&result) }, rest))
    }
}

/// In brackets, unless it is a name.
fn grouped(expression: &str) -> String {
    if expression.contains(' ') { format!("({expression})") } else { expression.into() }
}

fn type_of(dtype: DType) -> Type {
    match dtype {
        DType::Bool => Type::Bool,
        DType::F16 => Type::F16,
        DType::BF16 => Type::BF16,
        DType::U8 => Type::Uint(8),
        _ if dtype.is_integer() => Type::Int(8 * dtype.size() as u32),
        _ => Type::F32,
    }
}

fn numbers(tensor: &AnyTensor) -> Option<Vec<Element>> {
    Some(if tensor.dtype().is_float() {
        let floats = tensor.to_dtype(DType::F32).ok()?;
        floats.typed::<f32>().ok()?.as_slice().iter().map(|&value| Element::Float(value.into())).collect()
    } else if tensor.dtype().is_integer() {
        let integers = tensor.to_dtype(DType::I64).ok()?;
        integers.typed::<i64>().ok()?.as_slice().iter().copied().map(Element::Int).collect()
    } else {
        tensor.typed::<bool>().ok()?.as_slice().iter().map(|&flag| Element::Int(flag.into())).collect()
    })
}
