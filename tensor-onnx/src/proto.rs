//! The messages of `onnx.proto` that an import reads, by their field numbers. Tensors' bytes are not copied.

use prost::bytes::{Buf, Bytes};
use prost::encoding::{self, DecodeContext, WireType};

use crate::error::Outcome;
use crate::limits;

/// What the rest of a file may still ask for.
struct Budget {
    messages: usize,
    depth: usize,
}

impl Budget {
    fn spend(&mut self) -> Outcome<()> {
        let Some(left) = self.messages.checked_sub(1) else {
            refuse!("it has more than {} nodes, attributes and names", limits::MESSAGES)
        };
        self.messages = left;
        Ok(())
    }
}

/// The type of a field. As the format demands, a repeated field is added to and a message is merged.
trait Field {
    fn merge(&mut self, wire: WireType, bytes: &mut Bytes, budget: &mut Budget) -> Outcome<()>;
}

trait Message: Default {
    fn merge_field(&mut self, number: u32, wire: WireType, bytes: &mut Bytes, budget: &mut Budget) -> Outcome<()>;

    fn merge_all(&mut self, mut bytes: Bytes, budget: &mut Budget) -> Outcome<()> {
        while bytes.has_remaining() {
            let (number, wire) = encoding::decode_key(&mut bytes).map_err(damaged)?;
            self.merge_field(number, wire, &mut bytes, budget)?;
        }
        Ok(())
    }
}

fn damaged(error: prost::DecodeError) -> String {
    format!("it is damaged, cut short, or no ONNX model ({error})")
}

macro_rules! scalars {
    ($($type:ty => $merge:path,)*) => {$(
        impl Field for $type {
            fn merge(&mut self, wire: WireType, bytes: &mut Bytes, _: &mut Budget) -> Outcome<()> {
                $merge(wire, self, bytes, DecodeContext::default()).map_err(damaged)
            }
        }
    )*};
}

scalars! {
    i64 => encoding::int64::merge,
    f32 => encoding::float::merge,
    String => encoding::string::merge,
    Bytes => encoding::bytes::merge,
    Vec<i32> => encoding::int32::merge_repeated,
    Vec<i64> => encoding::int64::merge_repeated,
    Vec<u64> => encoding::uint64::merge_repeated,
    Vec<f32> => encoding::float::merge_repeated,
    Vec<f64> => encoding::double::merge_repeated,
}

impl<T: Field + Default> Field for Option<T> {
    fn merge(&mut self, wire: WireType, bytes: &mut Bytes, budget: &mut Budget) -> Outcome<()> {
        self.get_or_insert_default().merge(wire, bytes, budget)
    }
}

impl<T: Field> Field for Box<T> {
    fn merge(&mut self, wire: WireType, bytes: &mut Bytes, budget: &mut Budget) -> Outcome<()> {
        T::merge(self, wire, bytes, budget)
    }
}

fn push<T: Field + Default>(all: &mut Vec<T>, wire: WireType, bytes: &mut Bytes, budget: &mut Budget) -> Outcome<()> {
    let mut one = T::default();
    budget.spend()?;
    one.merge(wire, bytes, budget)?;
    all.push(one);
    Ok(())
}

macro_rules! repeated {
    ($($type:ty),*) => {$(
        impl Field for Vec<$type> {
            fn merge(&mut self, wire: WireType, bytes: &mut Bytes, budget: &mut Budget) -> Outcome<()> {
                push(self, wire, bytes, budget)
            }
        }
    )*};
}

repeated!(String, Bytes, Opset, Function, Node, Attribute, Tensor, SparseTensor, Entry, ValueInfo, Dimension);

fn merge_nested(message: &mut impl Message, wire: WireType, bytes: &mut Bytes, budget: &mut Budget) -> Outcome<()> {
    let mut own = Bytes::new();
    own.merge(wire, bytes, budget)?;
    if budget.depth == limits::MESSAGE_DEPTH {
        refuse!("its messages nest more than {} deep", limits::MESSAGE_DEPTH);
    }
    budget.depth += 1;
    message.merge_all(own, budget)?;
    budget.depth -= 1;
    Ok(())
}

macro_rules! messages {
    ($($name:ident { $($number:literal $field:ident: $type:ty,)* })*) => {$(
        #[derive(Default)]
        pub struct $name { $(pub $field: $type,)* }

        impl Message for $name {
            fn merge_field(&mut self, number: u32, wire: WireType, bytes: &mut Bytes, budget: &mut Budget) -> Outcome<()> {
                match number {
                    $($number => self.$field.merge(wire, bytes, budget),)*
                    _ => encoding::skip_field(wire, number, bytes, DecodeContext::default()).map_err(damaged),
                }
            }
        }

        impl Field for $name {
            fn merge(&mut self, wire: WireType, bytes: &mut Bytes, budget: &mut Budget) -> Outcome<()> {
                merge_nested(self, wire, bytes, budget)
            }
        }
    )*};
}

messages! {
    Model {
        2 producer: String,
        7 graph: Option<Graph>,
        8 opsets: Vec<Opset>,
        25 functions: Vec<Function>,
    }
    Opset {
        1 domain: String,
        2 version: i64,
    }
    Function {
        1 name: String,
        4 inputs: Vec<String>,
        5 outputs: Vec<String>,
        7 nodes: Vec<Node>,
        9 opsets: Vec<Opset>,
        10 domain: String,
        11 defaults: Vec<Attribute>,
        13 overload: String,
    }
    Graph {
        1 nodes: Vec<Node>,
        5 initializers: Vec<Tensor>,
        11 inputs: Vec<ValueInfo>,
        12 outputs: Vec<ValueInfo>,
        13 described: Vec<ValueInfo>,
        15 sparse_initializers: Vec<SparseTensor>,
    }
    Node {
        1 inputs: Vec<String>,
        2 outputs: Vec<String>,
        3 name: String,
        4 operator: String,
        5 attributes: Vec<Attribute>,
        7 domain: String,
        8 overload: String,
    }
    Attribute {
        1 name: String,
        2 float: f32,
        3 int: i64,
        4 text: Bytes,
        5 tensor: Option<Box<Tensor>>,
        6 graph: Option<Box<Graph>>,
        7 floats: Vec<f32>,
        8 ints: Vec<i64>,
        9 texts: Vec<Bytes>,
        20 kind: i64,
        21 refers_to: String,
    }
    Tensor {
        1 shape: Vec<i64>,
        2 element: i64,
        4 floats: Vec<f32>,
        5 int32s: Vec<i32>,
        7 int64s: Vec<i64>,
        8 name: String,
        9 raw: Option<Bytes>,
        10 doubles: Vec<f64>,
        11 uint64s: Vec<u64>,
        13 external: Vec<Entry>,
        14 location: i64,
    }
    SparseTensor {
        1 values: Tensor,
    }
    Entry {
        1 key: String,
        2 value: String,
    }
    ValueInfo {
        1 name: String,
        2 ty: Type,
        4 metadata: Vec<Entry>,
    }
    Type {
        1 tensor: Option<TensorType>,
        9 optional: Option<Box<OptionalType>>,
    }
    OptionalType {
        1 inner: Type,
    }
    TensorType {
        1 element: i64,
        2 shape: Option<Shape>,
    }
    Shape {
        1 dimensions: Vec<Dimension>,
    }
    Dimension {
        1 value: Option<i64>,
        2 name: String,
    }
}

pub fn decode(bytes: Bytes) -> Outcome<Model> {
    if bytes.starts_with(b"version https://git-lfs") {
        refuse!("it is a Git LFS pointer; fetch the model itself with `git lfs pull`");
    }
    let mut model = Model::default();
    model.merge_all(bytes, &mut Budget { messages: limits::MESSAGES, depth: 0 })?;
    Ok(model)
}

/// Whether this is the domain of ONNX's own operators, which has two names.
pub fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// The version of the standard operators.
pub fn standard_version(opsets: &[Opset]) -> Option<i64> {
    opsets.iter().find(|opset| is_standard(&opset.domain)).map(|opset| opset.version)
}
