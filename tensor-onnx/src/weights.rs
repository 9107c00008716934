//! The model's struct: which tensors are trained, and how the exporter's dotted names become nested fields.

use std::collections::HashMap;
use std::fmt::Write;

use tensor_runtime::{AnyTensor, Tensors};

use crate::builder::Builder;
use crate::node::Node;
use crate::proto;
use crate::spelling::{Names, identifier};
use crate::value::Value;

/// Levels of a name beyond these are joined into the last.
const MAX_DEPTH: usize = 16;
/// Numbered parts that differ become a tuple only up to this length, beyond which Rust's tuples lose their traits.
const MAX_TUPLE: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Trained,
    /// One that is trained, and that the exporter has transposed or reshaped.
    Rearranged,
    /// An initializer that the exporter made. It may be a transposed weight or a mask, as its readers will tell.
    Unnamed,
    /// Buffers such as running statistics, and the scales of quantised numbers.
    Frozen,
    /// One that may be written into the source.
    Constant,
}

/// The name and the role of an initializer. PyTorch's newer exporter says in `metadata` whether it is a parameter, or
/// else what it was folded from, as in `['fc.weight', 'val_3']`. Without that, its name and its shape must tell.
pub fn identify<'a>(initializer: &'a proto::Tensor, metadata: &'a [proto::Entry]) -> (&'a str, Role) {
    let entry = |key: &str| metadata.iter().find(|entry| entry.key == key).map(|entry| &*entry.value);
    let (kind, sources) =
        (entry("pkg.torch.export.graph_signature.InputSpec.kind"), entry("pkg.onnxscript.optimizer.folded_from"));
    let name = initializer.name.as_str();
    let has_parameter_name =
        |name: &str| ["weight", "bias", "kernel", "onnx::Conv"].iter().any(|word| name.contains(word));
    let is_single = initializer.shape.iter().all(|&size| size == 1);
    let dotted: Vec<&str> = sources.unwrap_or_default().split('\'').filter(|part| part.contains('.')).collect();
    match (kind, &dotted[..]) {
        (Some("PARAMETER"), _) => (name, Role::Trained),
        (None, &[source]) if has_parameter_name(source) && !has_parameter_name(name) => (source, Role::Rearranged),
        _ if initializer.shape.is_empty() || is_single && !has_parameter_name(name) => (name, Role::Constant),
        (Some(_), _) => (name, Role::Frozen),
        _ if sources.is_some() || is_made_up(name) => (name, Role::Unnamed),
        _ => (name, Role::Trained),
    }
}

/// PyTorch's two exporters name what they fold `onnx::MatMul_12` and `val_12`.
fn is_made_up(name: &str) -> bool {
    name.starts_with("onnx::") || name.trim_start_matches("val_").bytes().all(|letter| letter.is_ascii_digit())
}

pub struct Weight {
    pub name: String,
    pub tensor: AnyTensor,
    pub role: Role,
}

/// Learns from a node what its weights are for, and finds names for those that the exporter made up.
pub fn note_uses(builder: &mut Builder, node: &Node<'_>) {
    let operator = node.operator();
    for (at, input) in node.inputs.iter().enumerate() {
        let Some(weight) = input.as_ref().and_then(|input| builder.weights.get_mut(&input.id)) else { continue };
        // A matrix that is `[in, out]` is a kernel, as in Flax and Keras, since PyTorch's `weight` is its transpose.
        let field = match (operator, at) {
            ("BatchNormalization", 3..) | ("Resize" | "Upsample" | "RotaryEmbedding", 1..) => None,
            _ if operator.contains("Linear") && operator != "LinearAttention" => None,
            ("MatMul", _) => Some("kernel"),
            ("Conv" | "ConvTranspose" | "Gemm" | "PRelu", 1) => Some("weight"),
            ("Conv" | "ConvTranspose" | "Gemm", 2) | ("LSTM" | "GRU" | "RNN", 3) => Some("bias"),
            ("LSTM" | "GRU" | "RNN", 1) => Some("input_weight"),
            ("LSTM" | "GRU" | "RNN", 2) => Some("state_weight"),
            _ => continue,
        };
        let Some(field) = field else {
            weight.role = Role::Frozen;
            continue;
        };
        if weight.role == Role::Unnamed {
            weight.role = Role::Trained;
            if let Some((module, _)) = node.proto.name.rsplit_once('/') {
                weight.name = format!("{}.{field}", module_path(module));
            }
        } else if let (Role::Rearranged, "MatMul", Some(module)) =
            (weight.role, operator, weight.name.strip_suffix(".weight"))
        {
            weight.name = format!("{module}.{field}");
        }
    }
    if let ("Add", [Some(a), Some(b)]) = (operator, &node.inputs[..]) {
        name_after_bias(builder, a, b);
        name_after_bias(builder, b, a);
    }
}

/// A node's scope names a list of modules twice: `/stages/stages.0/conv` is `stages.0.conv`.
fn module_path(scope: &str) -> String {
    let parts: Vec<&str> = scope.split('/').filter(|part| !part.is_empty()).collect();
    let is_repeated = |at: usize| parts.get(at + 1).is_some_and(|next| next.starts_with(&format!("{}.", parts[at])));
    (0..parts.len()).filter(|&at| !is_repeated(at)).map(|at| parts[at]).collect::<Vec<_>>().join(".")
}

/// Puts the matrix of `product` beside the bias that is added to it.
fn name_after_bias(builder: &mut Builder, product: &Value, bias: &Value) -> Option<()> {
    let name = format!("{}.kernel", builder.weights.get(&bias.id)?.name.strip_suffix(".bias")?);
    let matrix = builder.origins.get(&product.id).filter(|origin| origin.operator == "MatMul")?.inputs.get(1)?;
    let weight = builder.weights.get_mut(&matrix.id)?;
    (is_made_up(&weight.name) || weight.name.ends_with(".kernel")).then(|| weight.name = name)
}

/// The weights under one dotted name.
enum Tree<'a> {
    Leaf(usize, &'a Weight),
    Branch(Vec<(String, Tree<'a>)>),
}

impl<'a> Tree<'a> {
    /// Each weight has what is left of its path. A name that is taken gains a number.
    fn grow(weights: Vec<(&[String], usize, &'a Weight)>) -> Tree<'a> {
        let (mut groups, mut places) = (Vec::<(&String, Vec<_>)>::new(), HashMap::new());
        for (path, id, weight) in weights {
            let place = if path.len() == 1 { groups.len() } else { *places.entry(&path[0]).or_insert(groups.len()) };
            if place == groups.len() {
                groups.push((&path[0], Vec::new()));
            }
            groups[place].1.push((&path[1..], id, weight));
        }
        let children = groups.into_iter().map(|(name, group)| match group[..] {
            [([], id, weight)] => (name.clone(), Tree::Leaf(id, weight)),
            _ => (name.clone(), Tree::grow(group)),
        });
        Tree::Branch(children.collect())
    }

    fn is_frozen(&self) -> bool {
        matches!(self, Tree::Leaf(_, weight) if !matches!(weight.role, Role::Trained | Role::Rearranged) && weight.tensor.dtype().is_float())
    }
}

/// The struct `Model`, and where each weight is in it.
#[derive(Default)]
pub struct Layout {
    /// The source of the structs, the outermost last.
    pub structs: Vec<String>,
    /// By the id of its value, the expression for a weight.
    pub places: HashMap<usize, String>,
    /// By their paths.
    pub tensors: Tensors,
    /// The name of each struct, by its field's name and its own fields.
    declared: HashMap<(String, String), String>,
}

impl Layout {
    pub fn new(weights: &[(usize, &Weight)], names: &mut Names) -> Layout {
        let split = |name: &str| {
            let parts = name.trim_matches(['.', '/']).splitn(MAX_DEPTH, ['.', '/']);
            parts.map(|part| if index(part).is_some() { part.into() } else { identifier(part) }).collect()
        };
        let paths: Vec<Vec<String>> = weights.iter().map(|(_, weight)| split(&weight.name)).collect();
        let entries = paths.iter().zip(weights).map(|(path, &(id, weight))| (&path[..], id, weight)).collect();
        let mut layout = Layout::default();
        if let Tree::Branch(children) = Tree::grow(entries)
            && !children.is_empty()
        {
            let fields = layout.fields(&children, "model", "", names);
            layout.structs.push(format!("pub struct Model {{\n{fields}}}\n"));
        }
        layout
    }

    /// `place` is the expression for the struct, and `path` its dotted path with a dot at the end.
    fn fields(&mut self, children: &[(String, Tree<'_>)], place: &str, path: &str, names: &mut Names) -> String {
        let (mut text, mut own_names) = (String::new(), Names::default());
        for (name, child) in children {
            let name = own_names.fresh(&identifier(name));
            let ty = self.type_of(child, &name, &format!("{place}.{name}"), &format!("{path}{name}"), names);
            let attribute = if child.is_frozen() { "    #[frozen]\n" } else { "" };
            let _ = writeln!(text, "{attribute}    {name}: {ty},");
        }
        text
    }

    fn type_of(&mut self, tree: &Tree<'_>, name: &str, place: &str, path: &str, names: &mut Names) -> String {
        let children = match tree {
            Tree::Leaf(id, Weight { tensor, .. }) => {
                self.places.insert(*id, place.into());
                self.tensors.insert(path, tensor.clone());
                let shape = if tensor.shape().is_empty() { String::new() } else { format!("{:?}", tensor.shape()) };
                return format!("{}{shape}", tensor.dtype());
            }
            Tree::Branch(children) => children,
        };
        if let Some(parts) = numbered(children) {
            let is_array = parts.iter().all(|part| matches!((part, parts[0]), (Some(a), Some(b)) if are_alike(a, b)));
            if is_array || parts.len() <= MAX_TUPLE {
                let mut types = Vec::new();
                for (at, part) in parts.iter().enumerate() {
                    let place = if is_array { format!("{place}[{at}]") } else { format!("{place}.{at}") };
                    let ty = part.map(|part| self.type_of(part, name, &place, &format!("{path}.{at}"), names));
                    types.push(ty.unwrap_or("()".into()));
                }
                return if is_array {
                    format!("[{}; {}]", types[0], types.len())
                } else {
                    format!("({})", types.join(", "))
                };
            }
        }
        let fields = self.fields(children, place, &format!("{path}."), names);
        let declared = self.declared.entry((name.into(), fields)).or_insert_with_key(|(name, fields)| {
            let name = names.numbered(&struct_name(name), "");
            self.structs.push(format!("pub struct {name} {{\n{fields}}}\n"));
            name
        });
        declared.clone()
    }
}

/// The number that a part of a name is, if it is one that a path would spell in the same way.
fn index(part: &str) -> Option<usize> {
    part.parse::<u16>().ok().filter(|number| number.to_string() == part).map(usize::from)
}

/// The children by their numbers, if all have one. A layer without weights leaves a gap.
fn numbered<'t, 'a>(children: &'t [(String, Tree<'a>)]) -> Option<Vec<Option<&'t Tree<'a>>>> {
    let mut parts = Vec::new();
    for (name, child) in children {
        // An attribute stands on a field, so a part of a tuple cannot be frozen.
        let at = index(name).filter(|&at| at < children.len().max(MAX_TUPLE) && !child.is_frozen())?;
        parts.resize(parts.len().max(at + 1), None);
        if parts[at].replace(child).is_some() {
            return None;
        }
    }
    Some(parts)
}

/// Whether two trees get one type.
fn are_alike(a: &Tree<'_>, b: &Tree<'_>) -> bool {
    match (a, b) {
        (Tree::Leaf(_, x), Tree::Leaf(_, y)) => {
            (x.tensor.dtype(), x.tensor.shape(), a.is_frozen()) == (y.tensor.dtype(), y.tensor.shape(), b.is_frozen())
        }
        (Tree::Branch(x), Tree::Branch(y)) => {
            x.len() == y.len() && x.iter().zip(y).all(|(x, y)| x.0 == y.0 && are_alike(&x.1, &y.1))
        }
        _ => false,
    }
}

/// `out_proj` gives `OutProjWeights`, which does not hide a layer of the library such as `Linear`.
fn struct_name(field: &str) -> String {
    let capitalised = |word: &str| word[..1].to_uppercase() + &word[1..];
    let name: String = field.split('_').filter(|word| !word.is_empty()).map(capitalised).collect();
    if name.starts_with(|letter: char| letter.is_ascii_digit()) { format!("Weights{name}") } else { name + "Weights" }
}
