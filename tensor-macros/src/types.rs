//! Spells the language's types in Rust: as stored in a struct, as an argument, and as a result.

use std::collections::HashSet;

use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::{format_ident, quote};
use syn::Index;
use tensor_abi::{DType, Repr};
use tensor_ir::elaborate::{Passing, Struct, Type};

use crate::names::Scope;

#[derive(Clone)]
pub struct Types<'a> {
    pub rt: &'a TokenStream,
    /// The block's structs and aliases.
    pub names: &'a Scope,
    /// The keys of the structs whose Rust types are those of an imported block.
    pub adopted: &'a HashSet<u64>,
    /// Whether a parameter takes a struct's twins too. Only in a block that imports, since it costs deref coercion.
    pub takes_twins: bool,
    /// The path to the block's module, with its last `::`.
    pub up: TokenStream,
}

/// How a value crosses between Rust and a program.
enum Form<'a> {
    Size,
    /// A tensor of rank 0 as a plain number.
    Scalar(DType),
    /// An array of them as a plain array.
    Scalars(DType, usize),
    Tensor(DType, Option<Vec<usize>>),
    /// A tuple passed by value, each of whose parts crosses in its own way.
    Parts(&'a [Type]),
    /// The stored type.
    Tree,
}

fn form(ty: &Type, passing: Passing) -> Form<'_> {
    match ty {
        Type::Size => Form::Size,
        Type::Tensor { dtype, shape } if shape.is_empty() => Form::Scalar(*dtype),
        Type::Tensor { dtype, shape } => {
            Form::Tensor(*dtype, shape.iter().map(|dim| usize::try_from(dim.as_const()?).ok()).collect())
        }
        Type::Tuple(parts) if passing == Passing::Value => Form::Parts(parts),
        Type::Array(part, length) if passing == Passing::Value => match form(part, passing) {
            Form::Scalar(dtype) => Form::Scalars(dtype, *length),
            _ => Form::Tree,
        },
        _ => Form::Tree,
    }
}

/// Each part of a tuple with the expression that reaches it.
pub fn parts<'a>(parts: &'a [Type], tuple: &'a TokenStream) -> impl Iterator<Item = (&'a Type, TokenStream)> {
    parts.iter().zip((0..).map(Index::from)).map(move |(part, index)| (part, quote!(#tuple.#index)))
}

fn tuple(parts: impl Iterator<Item = TokenStream>) -> TokenStream {
    quote!((#(#parts,)*))
}

/// A local of the generated code, which no name of the user's can hide.
pub fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

impl Types<'_> {
    pub fn element(&self, dtype: DType) -> TokenStream {
        let (rt, name) = (self.rt, format_ident!("{}", dtype.name()));
        match dtype.repr() {
            Repr::F16 | Repr::BF16 => quote!(#rt::#name),
            Repr::F32 | Repr::I32 | Repr::I64 | Repr::I8 | Repr::U8 | Repr::Bool => quote!(::core::primitive::#name),
        }
    }

    pub fn instance(&self, instance: &Struct) -> TokenStream {
        let (rt, name) = (self.rt, self.names.user(&instance.name, Span::call_site()));
        let up = &self.up;
        if instance.is_rng { quote!(#rt::Rng) } else { quote!(#up #name) }
    }

    /// The same types, for a module from which `up` leads to the block's.
    pub fn seen_through(&self, up: &TokenStream) -> Self {
        Types { up: up.clone(), ..self.clone() }
    }

    /// Whether this block makes the struct's Rust type.
    pub fn defines(&self, instance: &Struct) -> bool {
        !instance.is_rng && !self.adopted.contains(&instance.key)
    }

    /// The type of a parameter that is a whole tree.
    fn taken(&self, ty: &Type) -> TokenStream {
        match ty {
            Type::Tuple(parts) => tuple(parts.iter().map(|part| self.taken(part))),
            Type::Array(part, length) => array(self.taken(part), *length),
            Type::Struct { instance, .. } if self.takes_twins && instance.may_have_twins => {
                let (rt, own) = (self.rt, self.instance(instance));
                quote!(impl #rt::Same<#own>)
            }
            _ => self.stored(ty),
        }
    }

    /// The type of a field or an alias, in which every leaf is a `Tensor`.
    pub fn stored(&self, ty: &Type) -> TokenStream {
        let rt = self.rt;
        match ty {
            Type::Size => quote!(::core::primitive::usize),
            Type::Tensor { dtype, .. } => {
                let element = self.element(*dtype);
                quote!(#rt::Tensor<#element>)
            }
            Type::Tuple(parts) => tuple(parts.iter().map(|part| self.stored(part))),
            Type::Array(part, length) => array(self.stored(part), *length),
            Type::Struct { instance, .. } => self.instance(instance),
        }
    }

    /// `AsTensor<E>` or `AsTensorMut<E>`, with the nested array that has the shape if that is fixed.
    fn borrowed(&self, bound: TokenStream, dtype: DType, shape: Option<&[usize]>) -> TokenStream {
        let (rt, element) = (self.rt, self.element(dtype));
        let nested = shape.map(|shape| shape.iter().rev().fold(element.clone(), |inner, &length| array(inner, length)));
        quote!((impl #rt::#bound<#element, #nested> + ?::core::marker::Sized))
    }

    /// A plain number is a tensor both of its own shape and of any shape, so a call has to choose one.
    fn number(&self) -> TokenStream {
        let rt = self.rt;
        quote!(::<_, #rt::AnyShape>)
    }

    pub fn argument(&self, ty: &Type, passing: Passing) -> TokenStream {
        let mutable = passing == Passing::Mutable;
        let (borrow, bound) = if mutable { (quote!(&mut), quote!(AsTensorMut)) } else { (quote!(&), quote!(AsTensor)) };
        let borrowed = match form(ty, passing) {
            Form::Scalar(dtype) if mutable => self.element(dtype),
            Form::Size | Form::Scalar(_) | Form::Scalars(..) => return self.result(ty),
            Form::Parts(parts) => return tuple(parts.iter().map(|part| self.argument(part, passing))),
            Form::Tensor(dtype, shape) => self.borrowed(bound, dtype, shape.as_deref()),
            Form::Tree => self.taken(ty),
        };
        quote!(#borrow #borrowed)
    }

    /// The statements that hand the leaves of the argument `value` to `call`.
    pub fn pass(&self, ty: &Type, passing: Passing, value: &TokenStream) -> TokenStream {
        let (call, item) = (local("call"), local("item"));
        let number = self.number();
        match (form(ty, passing), passing) {
            (Form::Size, _) => quote!(),
            (Form::Parts(all), _) => parts(all, value).map(|(part, value)| self.pass(part, passing, &value)).collect(),
            (Form::Scalars(..), _) => quote!(for #item in &#value { #call.read #number(#item)?; }),
            (Form::Tree, Passing::Mutable) => quote!(#call.update_tree(#value)?;),
            (Form::Tree, _) => quote!(#call.read_tree(#value)?;),
            (Form::Scalar(_), Passing::Mutable) => quote!(#call.update #number(#value)?;),
            (Form::Tensor(..), Passing::Mutable) => quote!(#call.update(#value)?;),
            (Form::Scalar(_), _) => quote!(#call.read #number(&#value)?;),
            (Form::Tensor(..), _) => quote!(#call.read(#value)?;),
        }
    }

    pub fn result(&self, ty: &Type) -> TokenStream {
        match form(ty, Passing::Value) {
            Form::Scalar(dtype) => self.element(dtype),
            Form::Scalars(dtype, length) => array(self.element(dtype), length),
            Form::Parts(parts) => tuple(parts.iter().map(|part| self.result(part))),
            Form::Size | Form::Tensor(..) | Form::Tree => self.stored(ty),
        }
    }

    /// A result that has yet to be written.
    pub fn blank(&self, ty: &Type) -> TokenStream {
        let (rt, zero) = (self.rt, quote!(::core::default::Default::default()));
        match form(ty, Passing::Value) {
            Form::Size | Form::Scalar(_) => zero,
            Form::Scalars(_, length) => array(zero, length),
            Form::Parts(parts) => tuple(parts.iter().map(|part| self.blank(part))),
            Form::Tensor(..) | Form::Tree => quote!(#rt::Leaves::empty()),
        }
    }

    /// The type of the caller's places for a result.
    pub fn destination(&self, ty: &Type) -> TokenStream {
        let borrowed = match form(ty, Passing::Value) {
            Form::Parts(parts) => return tuple(parts.iter().map(|part| self.destination(part))),
            Form::Scalar(dtype) => self.borrowed(quote!(AsTensorMut), dtype, Some(&[])),
            Form::Tensor(dtype, shape) => self.borrowed(quote!(AsTensorMut), dtype, shape.as_deref()),
            Form::Size | Form::Scalars(..) | Form::Tree => self.result(ty),
        };
        quote!(&mut #borrowed)
    }

    /// The result `value`, borrowed as its own destination.
    pub fn lend(ty: &Type, value: &TokenStream) -> TokenStream {
        match ty {
            Type::Tuple(all) => tuple(parts(all, value).map(|(part, value)| Self::lend(part, &value))),
            _ => quote!(&mut #value),
        }
    }

    /// The statements that hand the leaves of the destination `value` to `call`.
    pub fn receive(&self, ty: &Type, value: &TokenStream) -> TokenStream {
        let (call, item) = (local("call"), local("item"));
        let number = self.number();
        match form(ty, Passing::Value) {
            Form::Size => quote!(),
            Form::Parts(all) => parts(all, value).map(|(part, value)| self.receive(part, &value)).collect(),
            Form::Scalars(..) => quote!(for #item in #value { #call.output #number(#item)?; }),
            Form::Scalar(_) | Form::Tensor(..) => quote!(#call.output(#value)?;),
            Form::Tree => quote!(#call.output_tree(#value)?;),
        }
    }
}

fn array(element: TokenStream, length: usize) -> TokenStream {
    let length = Literal::usize_unsuffixed(length);
    quote!([#element; #length])
}

/// A type as the language writes it, for documentation.
pub fn written(ty: &Type) -> String {
    let list = |items: Vec<String>| items.join(", ");
    match ty {
        Type::Size => "usize".into(),
        Type::Tensor { dtype, shape } if shape.is_empty() => dtype.to_string(),
        Type::Tensor { dtype, shape } => format!("{dtype}[{}]", list(shape.iter().map(ToString::to_string).collect())),
        Type::Tuple(parts) => format!("({})", list(parts.iter().map(written).collect())),
        Type::Array(part, length) => format!("[{}; {length}]", written(part)),
        Type::Struct { instance, .. } => instance.spelling.clone(),
    }
}

/// The user's doc comment, then a paragraph of ours.
pub fn docs(user: &str, ours: &str) -> TokenStream {
    let text = if user.trim().is_empty() { ours.into() } else { format!("{user}\n\n {ours}") };
    quote!(#[doc = #text])
}

/// Any `f64`, infinities included, as a constant expression.
pub fn float(value: f64) -> TokenStream {
    let bits = value.to_bits();
    if value.is_finite() { quote!(#value) } else { quote!(::core::primitive::f64::from_bits(#bits)) }
}
