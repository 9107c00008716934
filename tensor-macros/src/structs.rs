//! Generates the Rust struct of each struct instance, with the schema that `init`, `load` and `save` read.

use std::sync::Arc;

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use tensor_ir::dim::{Atom, Dim};
use tensor_ir::elaborate::{Init, Leaf, Number, Struct};
use tensor_ir::syntax;

use crate::names::Scope;
use crate::types::{Types, docs, float, local, written};

/// `methods` is the namespace of the struct's functions. Each name gets the `place` of its token, where an editor's "go to
/// definition" then leads.
pub fn define(
    instance: &Struct,
    place: &dyn Fn(Option<syntax::Span>) -> Span,
    types: &Types,
    methods: &mut Scope,
) -> TokenStream {
    let (rt, name) = (types.rt, types.names.user(&instance.name, place(instance.span)));
    let scope = Scope::new(instance.fields.iter().map(|field| &*field.name));
    let fields: Vec<_> = instance.fields.iter().map(|field| scope.user(&field.name, place(field.span))).collect();
    let field_types = instance.fields.iter().map(|field| types.stored(&field.ty));
    let field_docs = instance.fields.iter().map(|field| docs(&field.docs, &format!("`{}`", written(&field.ty))));
    let docs = docs(&instance.docs, &format!("The tensors of `{}`.", instance.spelling));
    let (title, open_sizes) = (&instance.name, instance.open_sizes.iter().map(|size| &**size));
    let schema = Schema { rt, open_sizes: &instance.open_sizes };
    let leaves = instance.leaves.iter().map(|leaf| schema.leaf(leaf));
    let init = init(instance, rt, methods);
    let (visit, key) = (local("visit"), instance.key);
    quote! {
        #docs
        #[derive(::core::fmt::Debug)]
        pub struct #name {
            #(#field_docs pub #fields: #field_types,)*
        }

        impl #rt::Leaves for #name {
            fn empty() -> Self {
                Self { #(#fields: #rt::Leaves::empty(),)* }
            }

            fn visit<'a>(&'a self, #visit: &mut dyn ::core::ops::FnMut(&'a #rt::AnyTensor)) {
                #(#rt::Leaves::visit(&self.#fields, #visit);)*
            }

            fn visit_mut<'a>(&'a mut self, #visit: &mut dyn ::core::ops::FnMut(&'a mut #rt::AnyTensor)) {
                #(#rt::Leaves::visit_mut(&mut self.#fields, #visit);)*
            }
        }

        impl #rt::Keyed for #name {
            type Key = #rt::Key<#key>;
        }

        impl #rt::Tree for #name {
            const SCHEMA: &'static #rt::Schema =
                &#rt::Schema { name: #title, open_sizes: &[#(#open_sizes),*], leaves: &[#(#leaves),*] };
        }

        #rt::if_std! {
            impl ::core::clone::Clone for #name {
                fn clone(&self) -> Self {
                    Self { #(#fields: ::core::clone::Clone::clone(&self.#fields),)* }
                }
            }

            impl #name {
                #init
            }
        }
    }
}

fn init(instance: &Struct, rt: &TokenStream, methods: &mut Scope) -> TokenStream {
    let (name, rng) = (methods.fresh("init", Span::call_site()), local("rng"));
    if instance.open_sizes.is_empty() {
        return quote! {
            /// Gives every leaf its initial value.
            ///
            /// # Panics
            ///
            /// If there is not enough memory. `Tree::try_init` returns that as an error.
            pub fn #name(#rng: &mut #rt::Rng) -> Self {
                <Self as #rt::Tree>::try_init(&[], #rng).unwrap_or_else(|error| ::core::panic!("{error}"))
            }
        };
    }
    let mut scope = Scope::new([]);
    let sizes: Vec<_> =
        instance.open_sizes.iter().map(|size| scope.fresh(&size.to_lowercase(), Span::call_site())).collect();
    quote! {
        /// Gives every leaf its initial value, at these sizes. Fails if they are too large.
        pub fn #name(#(#sizes: ::core::primitive::usize,)* #rng: &mut #rt::Rng) -> #rt::Result<Self> {
            <Self as #rt::Tree>::try_init(&[#(#sizes),*], #rng)
        }
    }
}

/// Spells leaves as the runtime's static data.
struct Schema<'a> {
    rt: &'a TokenStream,
    open_sizes: &'a [Arc<str>],
}

impl Schema<'_> {
    fn leaf(&self, leaf: &Leaf) -> TokenStream {
        let (rt, Leaf { path, trained, .. }) = (self.rt, leaf);
        let dtype = format_ident!("{}", format!("{:?}", leaf.dtype));
        let shape = leaf.shape.iter().map(|dim| self.dim(dim));
        let (kind, numbers) = match &leaf.init {
            Init::Constant(value) => (quote!(Constant), vec![value]),
            Init::Uniform(low, high) => (quote!(Uniform), vec![low, high]),
            Init::Normal(mean, deviation) => (quote!(Normal), vec![mean, deviation]),
            Init::Seed => (quote!(Seed), Vec::new()),
        };
        let numbers: Vec<_> = numbers.into_iter().map(|number| self.number(number)).collect();
        let numbers = (!numbers.is_empty()).then(|| quote!((#(#numbers),*)));
        let quantization = match leaf.quantization.map(|quantization| format_ident!("{}", quantization.name())) {
            Some(name) => quote!(::core::option::Option::Some(#rt::Quantization::#name)),
            None => quote!(::core::option::Option::None),
        };
        quote! {
            #rt::LeafSchema {
                path: #path,
                dtype: #rt::DType::#dtype,
                shape: &[#(#shape),*],
                trained: #trained,
                quantization: #quantization,
                init: #rt::Init::#kind #numbers,
            }
        }
    }

    fn number(&self, number: &Number) -> TokenStream {
        match number {
            Number::Value(value) => self.value(*value),
            Number::Size(dim) => self.dim(dim),
            Number::Binary(op, a, b) => self.binary(&format!("{op:?}"), self.number(a), self.number(b)),
        }
    }

    fn dim(&self, dim: &Dim) -> TokenStream {
        let terms = dim.terms().iter().filter_map(|term| {
            let coefficient = (term.coefficient != 1).then(|| self.value(term.coefficient as f64));
            term.factors.iter().map(|atom| self.atom(atom)).chain(coefficient).reduce(|a, b| self.binary("Mul", a, b))
        });
        let constant = (dim.constant_term() != 0).then(|| self.value(dim.constant_term() as f64));
        terms.chain(constant).reduce(|a, b| self.binary("Add", a, b)).unwrap_or_else(|| self.value(0.0))
    }

    fn atom(&self, atom: &Atom) -> TokenStream {
        let rt = self.rt;
        match atom {
            Atom::Div(a, b) => self.binary("FloorDiv", self.dim(a), self.dim(b)),
            Atom::Min(a, b) => self.binary("Min", self.dim(a), self.dim(b)),
            Atom::Max(a, b) => self.binary("Max", self.dim(a), self.dim(b)),
            Atom::Symbol(_) | Atom::Var(_) => {
                let index = self.open_sizes.iter().position(|size| *atom == Atom::Symbol(size.clone()));
                let index = syn::Index::from(index.expect("a struct's leaves use only its open sizes"));
                quote!(#rt::Number::Size(#index))
            }
            _ => unreachable!(),
        }
    }

    fn value(&self, value: f64) -> TokenStream {
        let (rt, value) = (self.rt, float(value));
        quote!(#rt::Number::Value(#value))
    }

    fn binary(&self, op: &str, a: TokenStream, b: TokenStream) -> TokenStream {
        let (rt, op) = (self.rt, format_ident!("{op}"));
        quote!(#rt::Number::#op(&#a, &#b))
    }
}
