//! Which functions of the library become methods, and with which Rust types.

use tensor_ir::elaborate::{Declaration, DeclarationKind, Declared, chapters};

/// These work on programs and on trees, and have no meaning for values already computed.
const OTHER_CHAPTERS: [&str; 2] = ["Training", "Transformations"];
/// `Tensor` has these itself, for every element type and without a compiler.
const CONSTRUCTORS: [&str; 5] = ["full", "zeros", "ones", "arange", "eye"];

/// The language's symbols. Rust has its own for the arithmetic ones, which therefore get only a `try_` method.
const ARITHMETIC: [(&str, &str); 8] = [
    ("add", "+"),
    ("sub", "-"),
    ("mul", "*"),
    ("div", "/"),
    ("rem", "%"),
    ("bitand", "&"),
    ("bitor", "|"),
    ("bitxor", "^"),
];
const COMPARISONS: [(&str, &str); 6] = [
    ("less", "<"),
    ("less_equal", "<="),
    ("greater", ">"),
    ("greater_equal", ">="),
    ("equal", "=="),
    ("not_equal", "!="),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Receiver,
    Operand,
    Tensors,
    Integer,
    Size,
    Integers,
    Float,
    Bool,
    Text,
    Rng,
}

pub enum Results {
    One,
    /// The second has elements of this Rust type.
    Pair(&'static str),
    Many,
}

pub struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
}

pub struct Method {
    pub name: &'static str,
    /// What messages call it.
    pub label: &'static str,
    pub docs: String,
    /// As `Operator::template`.
    pub template: String,
    pub required: Vec<Parameter>,
    pub options: Vec<Parameter>,
    /// The Rust type of the results' elements.
    pub element: String,
    pub results: Results,
    pub has_short_form: bool,
}

pub fn all() -> Vec<Method> {
    let chapters = chapters().into_iter().filter(|chapter| !OTHER_CHAPTERS.contains(&chapter.title));
    let library = chapters.flat_map(|chapter| chapter.items).flat_map(|item| match item.kind {
        DeclarationKind::Function if !CONSTRUCTORS.contains(&item.name) => Vec::from_iter(method(&item, "")),
        DeclarationKind::Struct if item.name == "Rng" => {
            item.methods.iter().filter_map(|each| method(each, "rng.")).collect()
        }
        _ => Vec::new(),
    });
    let arithmetic = ARITHMETIC.map(|(name, symbol)| Method { has_short_form: false, ..infix(name, symbol, "E") });
    library.chain(arithmetic).chain(COMPARISONS.map(|(name, symbol)| infix(name, symbol, "bool"))).collect()
}

fn infix(name: &'static str, symbol: &'static str, element: &str) -> Method {
    let parameter = |name, kind| Parameter { name, kind, default: None };
    Method {
        name,
        label: symbol,
        docs: format!(" `self {symbol} other` for each element, with broadcasting."),
        template: format!("$0 {symbol} $1"),
        required: vec![parameter("self", Kind::Receiver), parameter("other", Kind::Operand)],
        options: Vec::new(),
        element: element.into(),
        results: Results::One,
        has_short_form: true,
    }
}

/// The element type that a tensor type fixes, as in `bool[..]`.
fn fixed_element(ty: &str) -> Option<&str> {
    ty.split_once('[').map(|(element, _)| element).filter(|element| !element.is_empty())
}

fn kind(declared: &Declared) -> Option<Kind> {
    let ty = declared.ty.strip_prefix("Option<").and_then(|ty| ty.strip_suffix('>')).unwrap_or(declared.ty);
    Some(match ty {
        _ if declared.name == "self" => Kind::Rng,
        "&mut Rng" => Kind::Rng,
        "Tensor" | "Tree" => Kind::Operand,
        "[Tensor]" | "[Tree]" => Kind::Tensors,
        "isize" | "Position" => Kind::Integer,
        "usize" => Kind::Size,
        "Axes" | "Pair" => Kind::Integers,
        "f32" => Kind::Float,
        "bool" => Kind::Bool,
        "&str" => Kind::Text,
        _ if ty.starts_with("[isize") || ty.starts_with("[usize") => Kind::Integers,
        _ => fixed_element(ty).map(|_| Kind::Operand)?,
    })
}

/// `None` for a function that takes or gives something other than tensors and constants, such as a struct.
fn method(function: &Declaration, owner: &str) -> Option<Method> {
    let (mut required, mut options, mut arguments) = (Vec::new(), Vec::new(), Vec::new());
    for declared in &function.parameters {
        let parameter = Parameter { name: declared.name, kind: kind(declared)?, default: declared.default };
        let position = required.iter().filter(|earlier: &&Parameter| earlier.kind != Kind::Rng).count();
        // A required parameter after an optional one can only be passed by name.
        let name = if options.is_empty() { String::new() } else { format!("{} = ", declared.name) };
        match parameter.kind {
            _ if parameter.default.is_some() => {
                options.push(parameter);
                continue;
            }
            Kind::Rng if declared.name == "self" => {}
            Kind::Rng => arguments.push(format!("{name}rng")),
            Kind::Tensors if !declared.variadic => arguments.push(format!("{name}[${position:x}]")),
            _ => arguments.push(format!("{name}${position:x}")),
        }
        required.push(parameter);
    }
    required.sort_by_key(|parameter| parameter.kind == Kind::Rng);
    required
        .first_mut()
        .filter(|first| first.kind == Kind::Operand)
        .into_iter()
        .for_each(|first| first.kind = Kind::Receiver);

    let (result, has_receiver) = (function.result?, required.first().is_some_and(|first| first.kind == Kind::Receiver));
    let (result, results) = match result.strip_prefix('(').and_then(|pair| pair.strip_suffix(')')?.split_once(", ")) {
        Some((first, second)) => (first, Results::Pair(fixed_element(second).unwrap_or("E"))),
        None => (result, if result == "[Tensor]" { Results::Many } else { Results::One }),
    };
    let element = match (result, fixed_element(result)) {
        // What is made from no tensor can be made in any float type.
        (_, Some("f32")) if !has_receiver => "E",
        (_, Some(element)) => element,
        // Where the receiver's type is fixed, as that of `select`'s condition is, the next operand decides.
        ("Tensor", _) if has_receiver && fixed_element(function.parameters[0].ty).is_some() => {
            required.iter().position(|parameter| parameter.kind == Kind::Operand).map_or("E", |_| "A::Element")
        }
        ("Tensor" | "Tree" | "[Tensor]", _) => "E",
        _ => return None,
    };
    Some(Method {
        name: function.name,
        label: function.name,
        docs: function.docs.into(),
        template: format!("{owner}{}({}$*)", function.name, arguments.join(", ")),
        required,
        options,
        element: element.into(),
        results,
        has_short_form: true,
    })
}
