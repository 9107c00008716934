//! The procedural half of `tensor!`: spans in, diagnostics and host types out. Use it through `tensor-dsl`.

mod block;
mod dump;
mod exports;
mod files;
mod functions;
mod imports;
mod names;
mod namespaces;
mod request;
mod structs;
mod surroundings;
mod text;
mod types;

use proc_macro::TokenStream;

/// Expands `CRATE; PROFILE; [ANSWERS…] BLOCK…`, where the profile is `dev` or `release`.
#[doc(hidden)]
#[proc_macro]
pub fn expand(input: TokenStream) -> TokenStream {
    match syn::parse(input) {
        Ok(request) => block::expand(request).into(),
        Err(error) => error.into_compile_error().into(),
    }
}
