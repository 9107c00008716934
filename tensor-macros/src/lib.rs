//! The procedural half of `tensor!`: spans in, diagnostics and host types out. Use it through `tensor-dsl`.

mod block;
mod dump;
mod files;
mod functions;
mod names;
mod request;
mod structs;
mod text;
mod types;

use proc_macro::TokenStream;

/// Expands `RUNTIME_PATH; PROFILE; BLOCK…`, where the profile is `dev` or `release`.
#[doc(hidden)]
#[proc_macro]
pub fn expand(input: TokenStream) -> TokenStream {
    match syn::parse(input) {
        Ok(request) => block::expand(request).into(),
        Err(error) => error.into_compile_error().into(),
    }
}
