//! Parses what the `tensor!` wrapper passes on: the runtime's path, the profile, and the block with its attributes.

use proc_macro2::{Ident, TokenStream, TokenTree};
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, Error, Meta, Token};

pub struct Request {
    /// The path of `tensor_runtime::emitted`, however the user's crate names its dependency.
    pub runtime: TokenStream,
    /// Whether kernels may be left for a run-time backend to compile: a dev build, with one available and no `#![aot]`.
    pub may_defer: bool,
    pub items: TokenStream,
}

impl Parse for Request {
    fn parse(input: ParseStream) -> syn::Result<Request> {
        let mut runtime = TokenStream::new();
        while input.parse::<Option<Token![;]>>()?.is_none() {
            runtime.extend([input.parse::<TokenTree>()?]);
        }
        let mut may_defer = input.parse::<Ident>()? == "dev";
        input.parse::<Token![;]>()?;
        for attribute in Attribute::parse_inner(input)? {
            match &attribute.meta {
                Meta::Path(path) if path.is_ident("aot") => may_defer = false,
                Meta::NameValue(pair) if pair.path.is_ident("doc") => {}
                other => return Err(Error::new_spanned(other, "the only attribute of a block is `#![aot]`")),
            }
        }
        Ok(Request { runtime, may_defer, items: input.parse()? })
    }
}
