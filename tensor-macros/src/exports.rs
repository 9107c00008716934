//! Lets other blocks import from this one; `imports` is the other side.
//!
//! Each public name `X` gets a marker `__tensor_pub_X`, which is both a macro that hands over the block's text and a
//! module that names its Rust types. A marker cannot be called `X`, since a `pub fn test` would then hide `#[test]`.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote};
use tensor_ir::elaborate::{Block, Imports, Include, SourceFile};

use crate::names::lettered;
use crate::text::Text;

/// Tells a block from every other, in any crate. One `macro_rules!` may give several the same text, so they are counted.
pub fn block_key(text: &Text) -> String {
    static COUNTS: LazyLock<Mutex<HashMap<u64, usize>>> = LazyLock::new(Mutex::default);
    let mut hasher = DefaultHasher::new();
    let krate = ["CARGO_PKG_NAME", "CARGO_PKG_VERSION", "CARGO_CRATE_NAME"].map(std::env::var_os);
    (krate, &text.file, &text.text).hash(&mut hasher);
    let (hash, mut counts) = (hasher.finish(), COUNTS.lock().unwrap_or_else(PoisonError::into_inner));
    let count = counts.entry(hash).or_default();
    *count += 1;
    format!("{hash:016x}_{count}")
}

pub fn marker(item: &str, place: Span) -> Ident {
    Ident::new(&if item == "*" { "__tensor_glob".into() } else { lettered(&format!("__tensor_pub_{item}")) }, place)
}

/// What a marker calls the Rust type of the struct with this key.
pub fn type_name(key: u64) -> Ident {
    format_ident!("T{key:016x}")
}

pub struct Exports {
    key: Arc<str>,
    /// The block and all that it imports, encoded.
    blocks: String,
    /// The Rust type of each struct that the block has or imports, as seen from a module inside the block's.
    types: Vec<(u64, TokenStream)>,
}

impl Exports {
    pub fn new(root: &SourceFile, includes: &[Include], imports: &Imports, types: Vec<(u64, TokenStream)>) -> Exports {
        let mut includes = includes.to_vec();
        // A path from this crate's root would mislead in another crate's messages.
        includes.iter_mut().for_each(|include| include.file.name = include.file.key.clone());
        let own = Block { file: root.clone(), includes, links: imports.links.clone() };
        let blocks = Imports { links: Vec::new(), blocks: [&imports.blocks[..], &[own]].concat() }.encode();
        Exports { key: root.key.clone(), blocks, types }
    }

    fn types_module(&self) -> Ident {
        format_ident!("__tensor_{}_types", &*self.key)
    }

    /// The module that all markers stand for.
    pub fn types(&self) -> TokenStream {
        let (module, (keys, types)): (_, (Vec<_>, Vec<_>)) = (self.types_module(), self.types.iter().cloned().unzip());
        let names = keys.into_iter().map(type_name);
        quote!(#[doc(hidden)] pub mod #module { #(pub type #names = #types;)* })
    }

    /// The markers of one module of the block. `up` is the path from there to the block's own, with its last `::`.
    pub fn markers(&self, number: usize, names: &[Arc<str>], up: &TokenStream) -> TokenStream {
        if names.is_empty() {
            return TokenStream::new();
        }
        let (name, types, blocks) =
            (format_ident!("__tensor_{}_{number}", &*self.key), self.types_module(), &self.blocks);
        let holder = format_ident!("{name}_markers");
        let keys = self.types.iter().map(|(key, _)| key);
        let markers = names.iter().map(|name| &**name).chain(["*"]).map(|name| marker(name, Span::call_site()));
        // A crate of procedural macros may export no other macros, and no block can import from it anyway.
        let (export, visibility) = if std::env::args_os().any(|argument| argument == "proc-macro") {
            (quote!(), quote!(pub(crate)))
        } else {
            (quote!(#[allow(non_local_definitions)] #[macro_export]), quote!(pub))
        };
        quote! {
            mod #holder {
                #[doc(hidden)]
                #export
                macro_rules! #name {
                    (($($expand:tt)*) ($($head:tt)*) [$($known:tt)*] $($block:tt)*) => {
                        $($expand)*! { $($head)* [$($known)* #number #blocks [#(#keys)*]] $($block)* }
                    };
                }
                #[doc(hidden)]
                #visibility use {#name as marker, super::#up #types as marker};
            }
            #(#[doc(hidden)] #visibility use self::#holder::marker as #markers;)*
        }
    }
}
