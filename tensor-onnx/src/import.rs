//! An import from start to end: declares the inputs, translates the graph, and prints it.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use tensor_ir::dim::Dim;
use tensor_ir::evaluate::Element;
use tensor_runtime::Tensors;

use crate::builder::Builder;
use crate::error::{Outcome, quoted};
use crate::graph::{Functions, Scope};
use crate::print::{Signature, print};
use crate::sizes::Assumption;
use crate::spelling::{Names, identifier, tuple};
use crate::stored::Reader;
use crate::types::Type;
use crate::value::Value;
use crate::{Options, Port, limits, operators, proto};

pub struct Imported {
    pub source: String,
    pub weights: Tensors,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// One for each input.
    pub shapes: Vec<Vec<Dim>>,
    pub assumptions: Vec<Assumption>,
    pub warnings: Vec<String>,
    /// Those that were read.
    pub files: Vec<PathBuf>,
}

/// An error begins with a space or a line break, to follow a colon.
pub fn import(model: &proto::Model, graph: &proto::Graph, reader: Reader, options: &Options) -> Outcome<Imported> {
    let opset = proto::standard_version(&model.opsets).unwrap_or(operators::NEWEST_OPSET);
    let functions: Functions<'_> =
        model.functions.iter().map(|each| ((&*each.domain, &*each.name, &*each.overload), each)).collect();
    let (mut builder, mut scope) = (Builder::new(reader), Scope::new(&functions, opset));
    let mut declarer = Declarer { options, names: Names::global(), sizes: HashMap::new(), symbols: Vec::new() };

    // Early versions of the format list the weights among the inputs.
    let mut seen: HashSet<&str> = graph.initializers.iter().map(|tensor| tensor.name.as_str()).collect();
    let mut inputs = Vec::new();
    if graph.inputs.len().max(graph.outputs.len()) > limits::NODES {
        refuse!(" it has more than {} inputs or outputs", limits::NODES);
    }
    for input in graph.inputs.iter().filter(|input| seen.insert(&input.name)) {
        if let Some(&(_, number)) = options.constants.iter().rfind(|(name, _)| *name == input.name) {
            scope.define("input", &input.name, constant_input(&mut builder, input, number));
            continue;
        }
        let path = declarer.names.fresh(&variable(&input.name));
        let value = declarer.input(&mut builder, input, &path);
        if let Ok(value) = &value {
            inputs.push((Port { name: input.name.clone(), path }, value.clone()));
        }
        scope.define("input", &input.name, value);
    }
    declarer.check_options(graph)?;
    builder.symbols = declarer.symbols.iter().map(|symbol| symbol.path.clone()).collect();

    let (body, values) = builder.block(|builder| {
        let values = scope.outputs_of(builder, graph)?;
        Ok((tuple(&values), values))
    })?;
    if values.is_empty() {
        refuse!(" its graph has no output");
    }
    let mut outputs = Vec::new();
    for (at, (output, value)) in graph.outputs.iter().zip(values).enumerate() {
        if value.items.is_some() {
            refuse!(" its output {} is a sequence, and only tensors can be returned", quoted(&output.name));
        }
        let path = if graph.outputs.len() == 1 { "out".into() } else { format!("out.{at}") };
        outputs.push((Port { name: output.name.clone(), path }, value));
    }

    let mut warnings = Vec::new();
    if builder.values.iter().any(|value| value.ty == Type::F64) {
        warnings.push("the model uses `double`, which is computed in f32".to_string());
    }
    if opset > operators::NEWEST_OPSET {
        warnings.push(format!("the model has opset {opset}, and is read as opset {}", operators::NEWEST_OPSET));
    }
    let signature = Signature { producer: &model.producer, inputs, outputs };
    let (source, weights) = print(&builder, &signature, body, declarer.names);
    let shapes = signature.inputs.iter().map(|(_, value)| value.shape.clone()).collect();
    let ports = |all: Vec<(Port, Value)>| all.into_iter().map(|(port, _)| port).collect();
    let (inputs, outputs) = (ports(signature.inputs), ports(signature.outputs));
    let (files, assumptions) = (builder.reader.files(), builder.assumptions);
    Ok(Imported { source, weights, inputs, outputs, shapes, assumptions, warnings, files })
}

/// An input that the user has given a value.
fn constant_input(builder: &mut Builder, input: &proto::ValueInfo, number: f64) -> Outcome<Value> {
    let Some(tensor) = &input.ty.tensor else { refuse!("only a tensor can be a constant") };
    let (ty, dimensions) =
        (Type::numbered(tensor.element)?, tensor.shape.as_ref().map_or(&[][..], |shape| &shape.dimensions));
    if dimensions.len() > limits::RANK
        || dimensions.iter().any(|dimension| dimension.value.is_some_and(|size| size != 1))
    {
        refuse!("only one number can be made a constant");
    }
    let (least, greatest) = if ty == Type::Bool { (0, 1) } else { ty.range() };
    let element = match number as i64 {
        _ if ty.is_float() => Element::Float(f64::from(number as f32)),
        whole if whole as f64 == number && (least..=greatest).contains(&whole.into()) => Element::Int(whole),
        _ => refuse!("{number} is no {ty}"),
    };
    Ok(builder.literal(ty, vec![Dim::ONE; dimensions.len()], vec![element]))
}

/// In a signature, a name in capitals would read as a size.
fn variable(name: &str) -> String {
    identifier(name).to_lowercase()
}

struct Declarer<'a> {
    options: &'a Options,
    names: Names,
    /// By their names in the graph.
    sizes: HashMap<String, Dim>,
    /// The name of each in the graph, and in the source.
    symbols: Vec<Port>,
}

impl Declarer<'_> {
    fn input(&mut self, builder: &mut Builder, input: &proto::ValueInfo, path: &str) -> Outcome<Value> {
        let ty = input.ty.optional.as_ref().map_or(&input.ty, |optional| &optional.inner);
        let Some(tensor) = &ty.tensor else { refuse!("only tensors can be inputs") };
        let element = Type::numbered(tensor.element)?;
        let declared = tensor.shape.as_ref().map(|declared| self.shape(declared, path)).transpose()?;
        let Some((_, example)) = self.options.shapes.iter().rfind(|(name, _)| *name == input.name) else {
            return Ok(builder
                .unknown(element, declared.ok_or("the model does not say how many axes it has; give an example")?));
        };
        let shape: Vec<Dim> = example.iter().map(|&size| fixed(size)).collect::<Outcome<_>>()?;
        let fits = |(declared, size): (&Dim, &Dim)| declared.as_const().is_none() || declared == size;
        if let Some(declared) = declared.filter(|own| own.len() != shape.len() || !own.iter().zip(&shape).all(fits)) {
            refuse!("it must have the shape {declared:?}, not {shape:?}");
        }
        Ok(builder.unknown(element, shape))
    }

    /// `path` names the sizes that have no name.
    fn shape(&mut self, declared: &proto::Shape, path: &str) -> Outcome<Vec<Dim>> {
        if declared.dimensions.len() > limits::RANK {
            refuse!("it has {} axes; the limit is {}", declared.dimensions.len(), limits::RANK);
        }
        let mut shape = Vec::new();
        for (axis, dimension) in declared.dimensions.iter().enumerate() {
            shape.push(match (dimension.value, dimension.name.as_str()) {
                (Some(size @ 0..), _) => fixed(size as usize)?,
                // Exporters write an unknown size in each of these ways, and two of them need not be equal.
                (_, "" | "?" | "None" | "-1") => self.named(&format!("{path}_{axis}"))?,
                (_, name) => self.named(name)?,
            });
        }
        Ok(shape)
    }

    fn named(&mut self, name: &str) -> Outcome<Dim> {
        if let Some(size) = self.sizes.get(name) {
            return Ok(size.clone());
        } else if self.sizes.len() == limits::SYMBOLS {
            refuse!("the inputs have more than {} symbolic sizes", limits::SYMBOLS);
        }
        let wanted = identifier(name).to_uppercase();
        let symbol = self.names.fresh(&if wanted.starts_with('_') { format!("N{wanted}") } else { wanted });
        let size = match self.options.sizes.iter().rfind(|(own, _)| own == name || *own == symbol) {
            Some(&(_, size)) => fixed(size)?,
            None => Dim::symbol(&symbol),
        };
        self.symbols.push(Port { name: name.into(), path: symbol });
        self.sizes.insert(name.into(), size.clone());
        Ok(size)
    }

    fn check_options(&self, graph: &proto::Graph) -> Outcome<()> {
        for (name, _) in &self.options.constants {
            let is_named = |other: &String| other == name;
            if !graph.inputs.iter().any(|input| is_named(&input.name))
                || graph.initializers.iter().any(|tensor| is_named(&tensor.name))
            {
                refuse!(" it has no input {} to make a constant of", quoted(name));
            }
        }
        for (name, _) in &self.options.sizes {
            if !self.symbols.iter().any(|symbol| symbol.name == *name || symbol.path == *name) {
                let names: Vec<String> = self.symbols.iter().map(|symbol| quoted(&symbol.name)).collect();
                refuse!(" it has no size {}; its sizes are [{}]", quoted(name), names.join(", "));
            }
        }
        Ok(())
    }
}

fn fixed(size: usize) -> Outcome<Dim> {
    match i64::try_from(size) {
        Ok(size @ ..=limits::SIZE) => Ok(size.into()),
        _ => refuse!("the size {size} is too large; the limit is {}", limits::SIZE),
    }
}
