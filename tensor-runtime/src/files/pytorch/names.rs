//! The only classes and functions that a checkpoint's pickle may name.

use crate::error::{Result, error};
use crate::files::stored::Encoding;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Name {
    /// Makes a tensor of `(storage, offset, shape, strides, …)`, with the storage's element type.
    Tensor,
    /// The same, with the element type as the seventh argument.
    TensorWithType,
    /// Wraps the tensor that is its first argument.
    Parameter,
    /// `(function, class, arguments, attributes)`: a tensor that has attributes of its own.
    TensorWithAttributes,
    Dict,
    /// An element type, or the class of a storage that holds it.
    Element(&'static Element),
    /// Something that holds no tensor, and is often saved beside some: a device, a shape, a set.
    Inert,
}

#[derive(PartialEq)]
pub(super) struct Element {
    /// As in `torch.float32`.
    pub(super) name: &'static str,
    /// As in `torch.FloatStorage`. The newer types have no such class.
    storage: Option<&'static str>,
    pub(super) bytes: u64,
    /// `None` for one that we cannot read.
    pub(super) encoding: Option<Encoding>,
}

const fn element(name: &'static str, storage: Option<&'static str>, bytes: u64, encoding: Option<Encoding>) -> Element {
    Element { name, storage, bytes, encoding }
}

static BYTE: Element = element("uint8", Some("ByteStorage"), 1, Some(Encoding::Unsigned(1)));

static ELEMENTS: [Element; 21] = [
    element("float16", Some("HalfStorage"), 2, Some(Encoding::Float(2))),
    element("float32", Some("FloatStorage"), 4, Some(Encoding::Float(4))),
    element("float64", Some("DoubleStorage"), 8, Some(Encoding::Float(8))),
    element("bfloat16", Some("BFloat16Storage"), 2, Some(Encoding::BFloat)),
    element("int8", Some("CharStorage"), 1, Some(Encoding::Signed(1))),
    element("int16", Some("ShortStorage"), 2, Some(Encoding::Signed(2))),
    element("int32", Some("IntStorage"), 4, Some(Encoding::Signed(4))),
    element("int64", Some("LongStorage"), 8, Some(Encoding::Signed(8))),
    element("uint16", None, 2, Some(Encoding::Unsigned(2))),
    element("uint32", None, 4, Some(Encoding::Unsigned(4))),
    element("uint64", None, 8, Some(Encoding::Unsigned(8))),
    element("bool", Some("BoolStorage"), 1, Some(Encoding::Bool)),
    element("complex32", None, 4, None),
    element("complex64", Some("ComplexFloatStorage"), 8, None),
    element("complex128", Some("ComplexDoubleStorage"), 16, None),
    element("float8_e4m3fn", None, 1, None),
    element("float8_e4m3fnuz", None, 1, None),
    element("float8_e5m2", None, 1, None),
    element("float8_e5m2fnuz", None, 1, None),
    element("float8_e8m0fnu", None, 1, None),
    element("float4_e2m1fn_x2", None, 1, None),
];

impl Name {
    pub(super) fn find(module: &str, attribute: &str) -> Result<Name> {
        let is_named = |each: &&Element| each.name == attribute || each.storage == Some(attribute);
        Ok(match (module, attribute) {
            ("torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2") => Name::Tensor,
            ("torch._utils", "_rebuild_tensor_v3") => Name::TensorWithType,
            ("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state") => Name::Parameter,
            ("torch._tensor", "_rebuild_from_type_v2") => Name::TensorWithAttributes,
            ("collections", "OrderedDict" | "Counter") => Name::Dict,
            ("torch.storage", "UntypedStorage") => Name::Element(&BYTE),
            ("torch" | "torch.cuda", _) if let Some(found) = ELEMENTS.iter().chain([&BYTE]).find(is_named) => {
                Name::Element(found)
            }
            ("torch", "Tensor" | "Size" | "device") | ("torch.nn.parameter", "Parameter") => Name::Inert,
            // Protocol 2 spells bytes as a call of `encode`.
            ("builtins" | "__builtin__", "set" | "frozenset" | "complex" | "bytes" | "bytearray")
            | ("_codecs", "encode") => Name::Inert,
            _ => {
                // A name is the file's text, so it is cut short and its control characters are escaped.
                let name = std::format!("{module:.100}.{attribute:.100}");
                return Err(error!(
                    Format,
                    "its pickle names `{}`, and only dense tensors in plain containers are read: \
                     save the `state_dict()` alone, or convert it to safetensors",
                    name.escape_debug()
                ));
            }
        })
    }
}
