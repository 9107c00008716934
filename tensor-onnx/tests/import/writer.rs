//! Writes ONNX files from a few lines of text, with the field numbers of `onnx.proto`.

use prost::encoding::{WireType, encode_key, encode_varint};
use tensor_runtime::{AnyTensor, DType, Tensor};

/// The bytes of a Protocol Buffers message.
#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn int(mut self, field: u32, value: i64) -> Message {
        encode_key(field, WireType::Varint, &mut self.0);
        encode_varint(value as u64, &mut self.0);
        self
    }

    pub fn float(mut self, field: u32, value: f32) -> Message {
        encode_key(field, WireType::ThirtyTwoBit, &mut self.0);
        self.0.extend(value.to_le_bytes());
        self
    }

    /// A string, some bytes or another message.
    pub fn bytes(mut self, field: u32, value: impl AsRef<[u8]>) -> Message {
        encode_key(field, WireType::LengthDelimited, &mut self.0);
        encode_varint(value.as_ref().len() as u64, &mut self.0);
        self.0.extend(value.as_ref());
        self
    }

    pub fn each(self, field: u32, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Message {
        values.into_iter().fold(self, |message, value| message.bytes(field, value))
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// By their values in `TensorProto.DataType`.
const TYPES: [&str; 12] = ["", "f32", "u8", "i8", "u16", "i16", "i32", "i64", "string", "bool", "f16", "f64"];

fn numbered(ty: &str) -> i64 {
    TYPES.iter().position(|&each| each == ty).unwrap() as i64
}

/// A `TensorProto` that has no data yet.
pub fn header(name: &str, ty: &str, shape: &[i64]) -> Message {
    shape.iter().fold(Message::default(), |message, &size| message.int(1, size)).int(2, numbered(ty)).bytes(8, name)
}

fn stored(name: &str, tensor: &AnyTensor) -> Message {
    let shape: Vec<i64> = tensor.shape().iter().map(|&size| size as i64).collect();
    header(name, &tensor.dtype().to_string(), &shape).bytes(9, tensor.as_bytes())
}

/// Splits at the commas that are outside square brackets.
fn items(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_comma = |letter| {
        depth += i32::from(letter == '[') - i32::from(letter == ']');
        letter == ',' && depth == 0
    };
    if text.trim().is_empty() { Vec::new() } else { text.split(is_comma).map(str::trim).collect() }
}

/// `2`, `0.5`, `[1, -1]` or `true`, where a name has no value.
fn literal(text: &str) -> Option<AnyTensor> {
    let list = text.strip_prefix('[').map(|rest| items(rest.trim_end_matches(']')));
    let shape = Vec::from_iter(list.as_ref().map(Vec::len));
    let numbers = list.unwrap_or(vec![text]);
    Some(if let Ok(flag) = text.parse::<bool>() {
        Tensor::scalar(flag).into()
    } else if let Ok(whole) = numbers.iter().map(|each| each.parse()).collect::<Result<Vec<i64>, _>>() {
        Tensor::from_fn(&shape[..], |at| whole[at]).into()
    } else {
        let floats: Vec<f32> = numbers.iter().map(|each| each.parse().ok()).collect::<Option<_>>()?;
        Tensor::from_fn(&shape[..], |at| floats[at]).into()
    })
}

/// `axis=1`, `alpha=0.5`, `perm=[1,0]`, `mode=edge`, or `alpha=@gain` for an attribute of the enclosing function.
fn attribute(text: &str) -> Message {
    let (name, value) = text.split_once('=').unwrap();
    let message = Message::default().bytes(1, name);
    let Some(tensor) = literal(value) else {
        return match value.strip_prefix('@') {
            Some(outer) => message.bytes(21, outer),
            None => message.bytes(4, value).int(20, 3),
        };
    };
    if tensor.dtype() == DType::F32 {
        return message.float(2, tensor.typed::<f32>().unwrap().item()).int(20, 1);
    }
    match (tensor.shape(), tensor.typed::<i64>().unwrap().as_slice()) {
        ([], &[only]) => message.int(3, only).int(20, 2),
        (_, all) => all.iter().fold(message, |message, &each| message.int(8, each)).int(20, 7),
    }
}

#[derive(Clone, Default)]
pub struct Graph {
    inputs: Vec<(String, Message)>,
    outputs: Vec<String>,
    initializers: Vec<Message>,
    nodes: Vec<Message>,
    functions: Vec<Message>,
    described: Vec<Message>,
}

/// From `x: f32[B, 4], n: i64[] -> y` and lines such as `y = Softmax(x) axis=-1`. A number among a node's inputs
/// becomes a `Constant`.
pub fn graph(signature: &str, lines: &str) -> Graph {
    let (inputs, outputs) = signature.split_once("->").unwrap();
    let mut graph = Graph { outputs: items(outputs).into_iter().map(String::from).collect(), ..Graph::default() };
    for input in items(inputs) {
        let (name, ty) = input.split_once(": ").unwrap_or((input, "f32[]"));
        let (element, shape) = ty.trim_end_matches(']').split_once('[').unwrap();
        let dimension = |size: &str| match size.parse() {
            Ok(size) => Message::default().int(1, size),
            Err(_) => Message::default().bytes(2, size),
        };
        let shape = Message::default().each(1, items(shape).into_iter().map(dimension));
        let tensor = Message::default().int(1, numbered(element)).bytes(2, shape);
        graph.inputs.push((name.into(), Message::default().bytes(1, tensor)));
    }
    graph.then(lines)
}

impl Graph {
    pub fn then(mut self, lines: &str) -> Graph {
        for line in lines.split(['\n', ';']).map(str::trim).filter(|line| !line.is_empty()) {
            let (outputs, call) = line.split_once(" = ").unwrap();
            let (operator, rest) = call.split_once('(').unwrap();
            let (inputs, attributes) = rest.split_once(')').unwrap();
            let inputs: Vec<String> = items(inputs).into_iter().map(|input| self.named(outputs, input)).collect();
            let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
            let node = Message::default().each(1, inputs).each(2, items(outputs)).bytes(3, outputs).bytes(4, operator);
            self.nodes.push(node.each(5, attributes.split_whitespace().map(attribute)).bytes(7, domain));
        }
        self
    }

    fn named(&mut self, reader: &str, input: &str) -> String {
        let Some(tensor) = literal(input) else { return input.into() };
        let name = format!("{reader}_{}", self.nodes.len());
        let value = Message::default().bytes(1, "value").bytes(5, stored("", &tensor)).int(20, 4);
        self.nodes.push(Message::default().bytes(2, &name).bytes(4, "Constant").bytes(5, value));
        name
    }

    pub fn weight(self, name: &str, tensor: impl Into<AnyTensor>) -> Graph {
        self.initializer(stored(name, &tensor.into()))
    }

    pub fn initializer(mut self, tensor: Message) -> Graph {
        self.initializers.push(tensor);
        self
    }

    /// Gives a value one entry of metadata.
    pub fn note(mut self, name: &str, key: &str, value: &str) -> Graph {
        self.described
            .push(Message::default().bytes(1, name).bytes(4, Message::default().bytes(1, key).bytes(2, value)));
        self
    }

    /// Gives the last node a graph as an attribute.
    pub fn subgraph(mut self, name: &str, graph: &Graph) -> Graph {
        let attribute = Message::default().bytes(1, name).bytes(6, graph.message()).int(20, 5);
        let node = self.nodes.pop().unwrap().bytes(5, attribute);
        self.nodes.push(node);
        self
    }

    /// Adds a function that nodes call as `local.NAME`.
    pub fn function(mut self, name: &str, body: &Graph) -> Graph {
        let inputs = body.inputs.iter().map(|(name, _)| name);
        let function = Message::default().bytes(1, name).each(4, inputs).each(5, &body.outputs).each(7, &body.nodes);
        self.functions.push(function.bytes(10, "local"));
        self
    }

    fn message(&self) -> Message {
        let inputs = self.inputs.iter().map(|(name, ty)| Message::default().bytes(1, name).bytes(2, ty));
        let outputs = self.outputs.iter().map(|name| Message::default().bytes(1, name));
        Message::default()
            .each(1, &self.nodes)
            .each(5, &self.initializers)
            .each(11, inputs)
            .each(12, outputs)
            .each(13, &self.described)
    }

    pub fn file(&self, opset: i64) -> Vec<u8> {
        let model = Message::default().int(1, 10).bytes(7, self.message());
        model.bytes(8, Message::default().int(2, opset)).each(25, &self.functions).0
    }
}
