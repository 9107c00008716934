//! Follows a `use` into another block.
//!
//! A macro cannot look at other items, but it can expand to a call of another macro. So each public item has a hidden
//! macro beside it (see `exports`), which calls this one again with an [`Answer`] added: the text of its block. Once all
//! of a block's `use`s are answered, it is expanded.

use std::collections::BTreeMap;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::{Error, LitInt, LitStr};
use tensor_ir::elaborate::{Imports, Link, RustPath};

use crate::exports::marker;
use crate::names::Scope;
use crate::request::Request;

/// Where one `use` led. As tokens: `"MODULE" "ITEM" NUMBER "BLOCKS" [KEY…]`, of which the first two are the question.
pub struct Answer {
    tokens: TokenStream,
    link: Link,
    /// The block, last, and all that it imports.
    imports: Imports,
    /// The key of each struct that has a Rust type in those blocks.
    types: Vec<u64>,
}

impl Parse for Answer {
    fn parse(input: ParseStream) -> syn::Result<Answer> {
        let (module, item, number, blocks): (LitStr, LitStr, LitInt, LitStr) =
            (input.parse()?, input.parse()?, input.parse()?, input.parse()?);
        let listed;
        syn::bracketed!(listed in input);
        let mut types = Vec::new();
        while !listed.is_empty() {
            types.push(listed.parse::<LitInt>()?.base10_parse()?);
        }
        let imports = Imports::decode(&blocks.value()).unwrap_or_default();
        let Some(block) = imports.blocks.last() else {
            return Err(Error::new(item.span(), "this item was built with another version of tensor-dsl"));
        };
        let path = RustPath { module: module.value().into(), item: item.value().into() };
        let link = Link { path, block: block.file.key.clone(), module: number.base10_parse()? };
        Ok(Answer { tokens: quote!(#module #item #number #blocks [#(#types)*]), link, imports, types })
    }
}

/// All the answers together, with each block once.
pub fn merged(answers: &[Answer]) -> Imports {
    let mut all = Imports { links: answers.iter().map(|answer| answer.link.clone()).collect(), blocks: Vec::new() };
    for block in answers.iter().flat_map(|answer| &answer.imports.blocks) {
        if all.blocks.iter().all(|known| known.file.key != block.file.key) {
            all.blocks.push(block.clone());
        }
    }
    all
}

/// For the key of each struct that an imported block has, its Rust type as seen from where this block stands.
pub fn types(answers: &[Answer]) -> BTreeMap<u64, TokenStream> {
    let mut types = BTreeMap::new();
    for answer in answers {
        let path = marker_path(&answer.link.path, Span::call_site(), Span::call_site());
        for &key in &answer.types {
            let name = crate::exports::type_name(key);
            types.entry(key).or_insert_with(|| quote!(#path::#name));
        }
    }
    types
}

/// Calls the macro beside the item at `path`. If there is none, rustc reports that at the `use`, from `first` to `last`.
pub fn ask(request: &Request, path: &RustPath, first: Span, last: Span) -> TokenStream {
    let Request { krate, profile, answers, block, .. } = request;
    let (callee, known) = (marker_path(path, first, last), answers.iter().map(|answer| &answer.tokens));
    let (module, item) = (&*path.module, &*path.item);
    quote!(#callee! { (#krate::__expand) (#krate; #profile;) [#(#known)* #module #item] #block })
}

fn marker_path(path: &RustPath, first: Span, last: Span) -> TokenStream {
    let mut tokens = TokenStream::new();
    for step in path.module.split("::").filter(|step| !step.is_empty()) {
        let mut name = match step {
            "self" | "super" | "crate" => Ident::new(step, first),
            _ => Scope::new([step]).user(step, first),
        };
        name.set_span(first);
        tokens.extend(quote_spanned!(first=> #name::));
    }
    marker(&path.item, last).to_tokens(&mut tokens);
    tokens
}
