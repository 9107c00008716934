//! Parses what the `tensor!` wrapper passes on: the crate's path, the profile, what is known of the block's imports, and
//! the block with its attributes.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, Error, Meta, Token};

use crate::imports::Answer;

pub struct Request {
    /// The path of `tensor_dsl`, however the user's crate names its dependency.
    pub krate: TokenStream,
    pub profile: Ident,
    pub answers: Vec<Answer>,
    /// As it was written.
    pub block: TokenStream,
    /// Whether kernels may be left for a run-time backend to compile: a dev build, with one available and no `#![aot]`.
    pub may_defer: bool,
    /// The block without the attributes that only the macro reads.
    pub items: TokenStream,
}

impl Parse for Request {
    fn parse(input: ParseStream) -> syn::Result<Request> {
        let mut krate = TokenStream::new();
        while input.parse::<Option<Token![;]>>()?.is_none() {
            krate.extend([input.parse::<TokenTree>()?]);
        }
        let profile = input.parse::<Ident>()?;
        input.parse::<Token![;]>()?;
        let listed;
        syn::bracketed!(listed in input);
        let mut answers = Vec::new();
        while !listed.is_empty() {
            answers.push(listed.parse()?);
        }
        let (block, mut may_defer, mut items) = (input.cursor().token_stream(), profile == "dev", TokenStream::new());
        for attribute in Attribute::parse_inner(input)? {
            match &attribute.meta {
                Meta::Path(path) if path.is_ident("aot") => may_defer = false,
                Meta::Path(path) if path.is_ident("module") => attribute.to_tokens(&mut items),
                Meta::List(list) if list.path.is_ident("allow") => attribute.to_tokens(&mut items),
                Meta::NameValue(pair) if pair.path.is_ident("doc") => {}
                other => {
                    return Err(Error::new_spanned(
                        other,
                        "the attributes of a block are `#![aot]`, `#![module]` and `#![allow(..)]`",
                    ));
                }
            }
        }
        items.extend(input.parse::<TokenStream>()?);
        Ok(Request { krate, profile, answers, block, may_defer, items })
    }
}
