//! The library's operators as methods of [`Tensor`], and the types of their arguments.
//!
//! The methods are generated from the library's signatures. Each call runs that same definition, compiled once for
//! each pattern of types, ranks and options.

mod dispatch;
mod pattern;
mod symbols;
mod value;

pub(crate) use symbols::add;
pub use value::{Integer, Integers, Operand};

use crate::element::{Element, Float};
use crate::error::Result;
use crate::tensor::{Tensor, or_panic};
use crate::tree::Rng;
use dispatch::{Operator, pair, several, single};
use value::{IntoValue, Value};

mod sealed {
    pub trait Receiver<E: crate::element::Element> {
        fn receiver(&self) -> &crate::tensor::Tensor<E>;
    }
}

impl<E: Element> sealed::Receiver<E> for Tensor<E> {
    #[inline]
    fn receiver(&self) -> &Tensor<E> {
        self
    }
}

impl<E: Element> Operators<E> for Tensor<E> {}

include!(concat!(env!("OUT_DIR"), "/operators.rs"));

impl<E: Element> Tensor<E> {
    /// Each element as another type, as the language's `as` converts it. Gradients flow back through floats.
    #[track_caller]
    pub fn cast<To: Element>(&self) -> Tensor<To> {
        const CAST: &Operator = &Operator { name: "cast", template: "$0 as $T", options: &[] };
        or_panic(single(CAST, &mut [self.into_value()], None))
    }
}

impl<E: Float> Tensor<E> {
    /// The same elements, shared, through which no gradient flows.
    pub fn detach(&self) -> Tensor<E> {
        Tensor::wrap(self.any.detached())
    }
}

#[test]
fn every_function_of_the_library_has_a_method_unless_it_needs_the_language() {
    let generated = include_str!(concat!(env!("OUT_DIR"), "/operators.rs"));
    let items = tensor_ir::elaborate::chapters().into_iter().flat_map(|chapter| chapter.items);
    let functions = items.filter(|item| item.kind == tensor_ir::elaborate::DeclarationKind::Function);
    let names = functions.map(|function| function.name);
    let without: std::vec::Vec<_> = names.filter(|name| !generated.contains(&std::format!("fn try_{name}<"))).collect();
    assert_eq!(
        without.join(" "),
        "full zeros ones arange eye size shape rank numel sparse leaves all_leaves is_float paths sgd clip_norm \
         linear_schedule cosine_schedule exponential_schedule grad vjp jvp detach with_grad vmap scan while_loop cond \
         checkpoint print"
    );
}
