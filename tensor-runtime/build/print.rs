//! The Rust text of the trait `Operators` and of its option structs.

use crate::method::{Kind, Method, Parameter, Results};

const TRAIT_DOCS: &str = r#"
/// The library's operators, on tensors in plain Rust. Each means what it means in the language.
///
/// An operator `op` takes its required arguments. If it has others, `op_with` also takes them as a struct, which
/// converts from the value of the first. Both panic on a mistake, naming the operator, the shapes and the caller's
/// line; `try_op` returns that as an error. A result has the element type of `self`, unless its signature says otherwise.
///
/// ```
/// use tensor_runtime::operators::SumOptions;
/// use tensor_runtime::{Operators, Tensor};
///
/// let x = Tensor::from([[1.0f32, 2.0], [3.0, 4.0]]);
/// assert_eq!(x.matmul(&x).sum().item(), 54.0);
/// assert_eq!(x.sum_with(-1).as_slice(), [3.0, 7.0]);
/// assert_eq!(x.sum_with(SumOptions::new().axes(0).keepdim(true)).shape(), [1, 2]);
/// assert!(x.try_reshape([3]).is_err());
/// ```
"#;

pub fn operators(methods: &[Method]) -> String {
    let functions: String = methods.iter().map(functions).collect();
    let structs: String = methods.iter().filter(|method| !method.options.is_empty()).map(options).collect();
    let lints = "#[allow(clippy::extra_unused_lifetimes, clippy::needless_lifetimes)]";
    format!("{TRAIT_DOCS}{lints}\npub trait Operators<E: Element>: sealed::Receiver<E> {{\n{functions}}}\n{structs}")
}

impl Parameter {
    /// Any name but `self` can be written raw, so none can be mistaken for a keyword.
    fn rust_name(&self) -> String {
        if self.kind == Kind::Rng { "rng".into() } else { format!("r#{}", self.name) }
    }

    fn rust_type(&self) -> &'static str {
        match self.kind {
            Kind::Receiver | Kind::Operand => "impl Operand + 'a",
            Kind::Tensors => "&'a [&'a Tensor<E>]",
            Kind::Integer => "impl Integer",
            Kind::Size => "usize",
            Kind::Integers => "impl Integers",
            Kind::Float => "f32",
            Kind::Bool => "bool",
            Kind::Text => "&'a str",
            Kind::Rng => "&mut Rng",
        }
    }

    /// The expression for its `Value`.
    fn value(&self) -> String {
        let name = self.rust_name();
        match self.kind {
            Kind::Receiver => "self.receiver().into_value()".into(),
            Kind::Operand | Kind::Tensors | Kind::Bool | Kind::Rng => format!("{name}.into_value()"),
            Kind::Integer | Kind::Size => format!("Value::Whole(value::Whole::whole({name}))"),
            Kind::Integers => format!("value::Wholes::wholes(&{name})"),
            Kind::Float => format!("Value::Float({name})"),
            Kind::Text => format!("Value::Text({name})"),
        }
    }
}

fn struct_name(method: &Method) -> String {
    let words = method.name.split('_').filter(|word| !word.is_empty());
    words.map(|word| word[..1].to_uppercase() + &word[1..]).chain(["Options".into()]).collect()
}

fn functions(method: &Method) -> String {
    let Method { name, label, template, element, .. } = method;
    let named: Vec<_> = method.required.iter().filter(|parameter| parameter.kind != Kind::Receiver).collect();
    let (receiver, call) = if named.len() < method.required.len() { ("&'a self, ", "self.") } else { ("", "Self::") };
    let mut declared: String =
        named.iter().map(|each| format!("{}: {}, ", each.rust_name(), each.rust_type())).collect();
    let mut generics = "'a";
    if element.starts_with("A::") {
        (generics, declared) = ("'a, A: Operand + 'a", declared.replacen("impl Operand + 'a", "A", 1));
    }
    let passed: String = named.iter().map(|parameter| parameter.rust_name() + ", ").collect();
    let (result, run) = match method.results {
        Results::One => (format!("Tensor<{element}>"), "single"),
        Results::Pair(second) => (format!("(Tensor<{element}>, Tensor<{second}>)"), "pair"),
        Results::Many => (format!("std::vec::Vec<Tensor<{element}>>"), "several"),
    };
    let function = |docs: &str, name: &str, last: &str, result: &str, body: &str| {
        let docs: String = docs.lines().map(|line| format!("    ///{line}\n")).collect();
        let must_use = if result.starts_with("Result") { "" } else { " #[must_use]" };
        let signature = format!("fn {name}<{generics}>({receiver}{declared}{last}) -> {result}");
        format!("{docs}    #[inline] #[track_caller]{must_use}\n    {signature} {{\n        {body}\n    }}\n")
    };

    let (options, has_options) = (struct_name(method), !method.options.is_empty());
    let last = if has_options { format!("options: impl Into<{options}<'a>>") } else { String::new() };
    let (generators, tensors): (Vec<_>, Vec<_>) = method.required.iter().partition(|each| each.kind == Kind::Rng);
    let optional = method.options.iter().map(|option| format!("options.{}", option.rust_name()));
    let values: Vec<String> = tensors.iter().map(|parameter| parameter.value()).chain(optional).collect();
    let names: Vec<&str> = method.options.iter().map(|option| option.name).collect();
    let body = format!(
        "const OPERATOR: &Operator = &Operator {{ name: {label:?}, template: {template:?}, options: &{names:?} }}; \
         {}{run}(OPERATOR, &mut [{}], {})",
        if has_options { "let options = options.into(); " } else { "" },
        values.join(", "),
        if generators.is_empty() { "None" } else { "Some(rng)" },
    );
    let link = format!("[`{name}{with}`](Self::{name}{with})", with = if has_options { "_with" } else { "" });
    let docs = if method.has_short_form {
        format!(" As {link}, but it returns an error instead of panicking.")
    } else {
        method.docs.clone()
    };
    let mut text = function(&docs, &format!("try_{name}"), &last, &format!("Result<{result}>"), &body);
    let forward = |last: &str| format!("or_panic({call}try_{name}({passed}{last}))");
    if has_options {
        let docs = format!(" As [`{name}`](Self::{name}), with [`{options}`].");
        text += &function(&docs, &format!("{name}_with"), &last, &result, &forward("options"));
    }
    if method.has_short_form {
        let defaults = if has_options { format!("{options}::new()") } else { String::new() };
        text += &function(&method.docs, &format!("r#{name}"), "", &result, &forward(&defaults));
    }
    text
}

fn options(method: &Method) -> String {
    let (name, options) = (method.name, struct_name(method));
    let fields: String = method.options.iter().map(|option| format!("{}: Value<'a>, ", option.rust_name())).collect();
    let setter = |option: &Parameter| {
        let (field, ty, value, default) =
            (option.rust_name(), option.rust_type(), option.value(), option.default.unwrap_or(""));
        format!(
            "    /// Sets `{}`, which is otherwise `{default}`.\n    \
             pub fn {field}(mut self, {field}: {ty}) -> Self {{ self.{field} = {value}; self }}\n",
            option.name
        )
    };
    let setters: String = method.options.iter().map(setter).collect();
    let (field, ty) = (method.options[0].rust_name(), method.options[0].rust_type());
    let (bound, first) = ty.strip_prefix("impl ").map_or((String::new(), ty), |bound| (format!(", T: {bound}"), "T"));
    format!(
        "/// The optional arguments of [`Operators::{name}_with`].
#[derive(Clone, Debug, Default)] #[must_use] #[non_exhaustive]
pub struct {options}<'a> {{ {fields}}}
impl<'a> {options}<'a> {{
    /// Every argument at its default.
    pub fn new() -> Self {{ Self::default() }}
{setters}}}
/// Sets the first argument.
impl<'a{bound}> From<{first}> for {options}<'a> {{
    fn from(first: {first}) -> Self {{ Self::new().{field}(first) }}
}}
"
    )
}
