//! How each operator is translated. A file holds one family, and its table.

mod attention;
mod contrib;
mod control;
mod convolution;
mod elementwise;
mod index;
mod norms;
mod products;
mod quantized;
mod recurrent;
mod reduce;
mod resample;
mod sequence;
mod shape;
mod signal;

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::LazyLock;

use crate::builder::Builder;
use crate::error::{Outcome, quoted};
use crate::node::Node;
use crate::proto;
use crate::value::Value;

pub const NEWEST_OPSET: i64 = 29;

const FAMILIES: [(&str, &[Operator]); 14] = [
    ("Element-wise", elementwise::OPERATORS),
    ("Reductions", reduce::OPERATORS),
    ("Shapes", shape::OPERATORS),
    ("Indexing", index::OPERATORS),
    ("Products", products::OPERATORS),
    ("Convolution and pooling", convolution::OPERATORS),
    ("Resampling", resample::OPERATORS),
    ("Norms and losses", norms::OPERATORS),
    ("Attention", attention::OPERATORS),
    ("Recurrent layers", recurrent::OPERATORS),
    ("Quantisation", quantized::OPERATORS),
    ("Signals", signal::OPERATORS),
    ("Control flow", control::OPERATORS),
    ("Sequences and optionals", sequence::OPERATORS),
];
/// ONNX Runtime's own operators, which its optimisers write into models.
const CONTRIB_DOMAIN: &str = "com.microsoft";

/// The result of a translation.
type Outputs = Outcome<Vec<Value>>;
type Translation = fn(&mut Builder, &Node<'_>) -> Outputs;

pub struct Operator {
    pub name: &'static str,
    rule: Rule,
    /// Whether an input may be a sequence.
    takes_sequences: bool,
    /// What is not supported, for the manual.
    limit: &'static str,
}

enum Rule {
    /// An element-wise formula, in which `{0}` is the first input and `{alpha=1.0}` an attribute with its default.
    /// The result has the inputs' type, or is `bool` for a test.
    Formula { template: &'static str, is_test: bool },
    /// The names of the attributes that it understands, with spaces between them.
    Code(&'static str, Translation),
}

const fn formula(name: &'static str, template: &'static str) -> Operator {
    Operator { name, rule: Rule::Formula { template, is_test: false }, takes_sequences: false, limit: "" }
}

const fn test(name: &'static str, template: &'static str) -> Operator {
    Operator { rule: Rule::Formula { template, is_test: true }, ..formula(name, template) }
}

const fn code(name: &'static str, attributes: &'static str, translation: Translation) -> Operator {
    Operator { name, rule: Rule::Code(attributes, translation), takes_sequences: false, limit: "" }
}

/// For the translations that give one value.
fn one(value: Outcome<Value>) -> Outputs {
    Ok(vec![value?])
}

impl Operator {
    const fn limited(self, limit: &'static str) -> Operator {
        Operator { limit, ..self }
    }

    const fn with_sequences(self) -> Operator {
        Operator { takes_sequences: true, ..self }
    }

    /// An attribute that is not understood might change the result, so it is refused.
    pub fn check(&self, node: &Node<'_>) -> Outcome<()> {
        let understands = |name: &str| match self.rule {
            Rule::Formula { template, .. } => template.contains(&format!("{{{name}=")),
            Rule::Code(attributes, _) => attributes.split(' ').any(|own| own == name),
        };
        // By convention, a tool's own notes begin with two underscores.
        if let Some((name, _)) = node.attributes.iter().find(|(name, _)| !understands(name) && !name.starts_with("__"))
        {
            refuse!("its attribute {} is not supported", quoted(name));
        } else if !self.takes_sequences && node.inputs.iter().flatten().any(|input| input.items.is_some()) {
            refuse!("it takes tensors, not sequences");
        }
        Ok(())
    }

    pub fn translate(&self, builder: &mut Builder, node: &Node<'_>) -> Outputs {
        match self.rule {
            Rule::Formula { template, is_test } => one(elementwise::apply(builder, node, template, is_test)),
            Rule::Code(_, translation) => translation(builder, node),
        }
    }
}

pub fn find(domain: &str, name: &str) -> Outcome<&'static Operator> {
    static STANDARD: LazyLock<HashMap<&str, &Operator>> =
        LazyLock::new(|| FAMILIES.iter().flat_map(|(_, all)| all.iter()).map(|each| (each.name, each)).collect());
    let found = match domain {
        CONTRIB_DOMAIN => contrib::OPERATORS.iter().find(|each| each.name == name),
        _ => STANDARD.get(name).copied().filter(|_| proto::is_standard(domain)),
    };
    found.ok_or_else(|| {
        let reason = match name {
            "NonZero" | "Unique" | "Compress" | "NonMaxSuppression" | "ImageDecoder" => {
                "the shape of its result depends on data"
            }
            _ if name.starts_with("String") || name == "RegexFullMatch" => "strings are not supported",
            _ => "the operator is unknown or not supported",
        };
        reason.into()
    })
}

/// The tables of docs/onnx.md.
pub fn manual_table() -> String {
    let contrib = (&*format!("Of the domain `{CONTRIB_DOMAIN}`"), contrib::OPERATORS);
    let (mut kinds, mut limits) = (String::new(), String::new());
    for (title, operators) in FAMILIES.into_iter().chain([contrib]) {
        let mut sorted: Vec<&Operator> = operators.iter().collect();
        sorted.sort_by_key(|each| each.name);
        let names: Vec<String> = sorted.iter().map(|each| format!("`{}`", each.name)).collect();
        let _ = writeln!(kinds, "| {title} | {} |", names.join(" "));
        for each in sorted.iter().filter(|each| !each.limit.is_empty()) {
            let _ = writeln!(limits, "| `{}` | {} |", each.name, each.limit);
        }
    }
    format!("| Kind | Operators |\n|---|---|\n{kinds}\n| Operator | Limit |\n|---|---|\n{limits}")
}
