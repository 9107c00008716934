//! Generates the Rust module of each `mod`, with its structs, aliases and constants.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use tensor_ir::elaborate::{Constant, Literal, Namespace, Type};
use tensor_ir::syntax::SpanId;

use crate::exports::Exports;
use crate::names::Scope;
use crate::types::{Types, docs, float, written};

pub struct Namespaces<'a> {
    pub types: &'a Types<'a>,
    pub exports: &'a Exports,
    /// Finds a token in the block.
    pub place: &'a dyn Fn(SpanId) -> Span,
}

impl Namespaces<'_> {
    /// `name { … }`, for a module that lies `depth` inside the block's own.
    pub fn define(&self, namespace: &Namespace, depth: usize) -> TokenStream {
        let Namespace { name, number, names, types: aliases, constants, modules, .. } = namespace;
        let up: TokenStream = (0..depth).map(|_| quote!(super::)).collect();
        let (types, scope) = (self.types.seen_through(&up), Scope::new(names.iter().map(|name| &**name)));
        let aliases = aliases.iter().map(|alias| {
            let (name, ty) = (scope.user(&alias.name, (self.place)(alias.span.first)), types.stored(&alias.ty));
            let docs = docs(&alias.docs, &format!("`{}`", written(&alias.ty)));
            match &alias.ty {
                Type::Struct { instance, .. } if *instance.name == *alias.name && types.defines(instance) => {
                    quote!(pub use #ty;)
                }
                _ => quote!(#docs pub type #name = #ty;),
            }
        });
        let constants = constants.iter().map(|each| constant(each, (self.place)(each.span.first), &scope, &types));
        let modules = modules.iter().map(|inner| {
            let (docs, visibility) = (Self::docs(inner), inner.public.then(|| quote!(pub)));
            let inner = self.define(inner, depth + 1);
            quote!(#docs #visibility mod #inner)
        });
        let markers = self.exports.markers(*number, names, &up);
        let name = Scope::new([&**name]).user(name, (self.place)(namespace.span.first));
        quote!(#name { #(#aliases)* #(#constants)* #(#modules)* #markers })
    }

    pub fn docs(namespace: &Namespace) -> TokenStream {
        docs(
            &namespace.docs,
            "A module of a `tensor!` block. Other blocks can `use` its functions and generic structs too.",
        )
    }
}

pub fn constant(constant: &Constant, place: Span, scope: &Scope, types: &Types) -> TokenStream {
    let name = scope.user(&constant.name, place);
    let ty = constant.dtype.map_or_else(|| quote!(::core::primitive::usize), |dtype| types.element(dtype));
    let value = match constant.value {
        Literal::Int(value) => quote!(#value),
        Literal::Float(value) => float(value),
        Literal::Bool(value) => quote!(#value),
    };
    let value = match constant.dtype {
        Some(dtype) if dtype.is_half() => quote!(#ty::from_f32_const(#value as ::core::primitive::f32)),
        _ => quote!(#value as #ty),
    };
    let docs = docs(&constant.docs, "A constant of the `tensor!` block.");
    quote!(#docs pub const #name: #ty = #value;)
}
