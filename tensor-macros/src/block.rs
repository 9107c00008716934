//! Expands one block: elaborates it, reports its mistakes, and gathers what it defines into a module.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{format_ident, quote, quote_spanned};
use tensor_ir::elaborate::{Constant, Entry, Include, Interface, Literal, Module, SourceFile};
use tensor_ir::options::Options;
use tensor_ir::syntax::{self, Diagnostic, SpanId};

use crate::files::Files;
use crate::functions::{Parts, short_name};
use crate::names::Scope;
use crate::request::Request;
use crate::text::Text;
use crate::types::{Types, docs, float, written};
use crate::{dump, functions, structs};

/// With the value `aot`, a dev build emits kernels too. The runtime reads the same variable to choose them.
const BACKEND_VARIABLE: &str = "TENSOR_BACKEND";

struct Block {
    rt: TokenStream,
    text: Text,
    module: Module,
    interface: Interface,
    /// The name of the module that holds the block's items, and of the static that holds its text.
    hidden: Ident,
    emit: bool,
}

pub fn expand(request: Request) -> TokenStream {
    let text = Text::new(request.items);
    let module = Module::from_text(&text.file, &text.text, &mut Files);
    let interface = module.interface();
    let wanted = !request.may_defer || std::env::var_os(BACKEND_VARIABLE).is_some_and(|backend| backend == "aot");
    let mut hasher = DefaultHasher::new();
    (&text.file, &text.text).hash(&mut hasher);
    let hidden = format_ident!("__tensor_{:016x}", hasher.finish());
    let emit = wanted && interface.diagnostics.is_empty();
    let block = Block { rt: request.runtime, text, module, interface, hidden, emit };

    let mistakes = block.interface.diagnostics.iter().map(|mistake| block.report(mistake));
    let mut warnings: Vec<_> = block.interface.functions.iter().flat_map(|entry| &entry.warnings).collect();
    warnings.sort_by_key(|warning| warning.span);
    warnings.dedup_by_key(|warning| warning.span);
    let warnings = warnings.into_iter().map(|each| warning(block.place(each.span.first), &block.message(each)));
    let variables = request.may_defer.then_some(BACKEND_VARIABLE).into_iter().chain([dump::VARIABLE]);
    let variables = variables.chain(block.module.includes().iter().filter_map(|include| include.variable.as_deref()));
    let items = block.items();
    quote! {
        #(#mistakes)*
        #(#warnings)*
        // Cargo builds the crate again when a variable that it mentions changes.
        #(const _: ::core::option::Option<&::core::primitive::str> = ::core::option_env!(#variables);)*
        #items
    }
}

impl Block {
    /// Everything but constants lives in a module. What the user named is imported by name; the rest comes through a
    /// glob, so that it gives way to the user's own Rust items and two blocks may both use `Linear_784_256`.
    fn items(&self) -> TokenStream {
        let (Interface { functions, structs, aliases, constants, .. }, rt) = (&self.interface, &self.rt);
        let structs = || structs.iter().filter(|instance| !instance.is_rng);
        let type_names = structs().map(|instance| &*instance.name).chain(aliases.iter().map(|alias| &*alias.name));
        let types = Types { rt, names: Scope::new(type_names) };
        let owner = |entry: &Entry| entry.signature.owner.as_ref().map(|owner| owner.name.clone());
        let scope_of = |wanted: &Option<String>| {
            let owned = functions.iter().filter(|entry| owner(entry) == *wanted);
            Scope::new(owned.map(|entry| short_name(&entry.signature)))
        };
        let (mut scopes, mut getters) = (HashMap::new(), Vec::new());
        let (mut inside, mut outside, hidden) = (self.source(), TokenStream::new(), &self.hidden);

        for (index, entry) in functions.iter().enumerate() {
            let place = self.place(entry.signature.span.first);
            let scope = scopes.entry(owner(entry)).or_insert_with_key(scope_of);
            if let (Err(mistake), None) = (&entry.function, &entry.signature.result) {
                inside.extend(self.report(mistake));
            }
            let module = format_ident!("{hidden}_{index}");
            let code = self.compile(entry).unwrap_or_else(|message| {
                inside.extend(error(place, place, &message));
                None
            });
            inside.extend(code.iter().map(|code| quote!(mod #module { use #rt as rt; #code })));
            let parts = Parts { place, source: hidden, code: code.map(|_| module) };
            let (items, getter) = functions::define(entry, parts, &types, scope);
            inside.extend(items);
            getters.push(getter);
            if entry.signature.owner.is_none() {
                let name = scope.user(&entry.signature.name, place);
                outside.extend(quote!(#rt::if_std! { pub use #hidden::#name; }));
            }
        }
        for instance in structs() {
            let place = instance.span.map_or_else(Span::call_site, |span| self.place(span.first));
            let methods = scopes.entry(Some(instance.name.clone())).or_insert_with_key(scope_of);
            inside.extend(structs::define(instance, place, &types, methods));
            if !self.is_derived(&instance.name) {
                let name = types.names.user(&instance.name, place);
                outside.extend(quote!(pub use #hidden::#name;));
            }
        }
        for alias in aliases {
            let name = types.names.user(&alias.name, self.place(alias.span.first));
            let (docs, ty) = (docs(&alias.docs, &format!("`{}`", written(&alias.ty))), types.stored(&alias.ty));
            inside.extend(quote!(#docs pub type #name = #ty;));
            outside.extend(quote!(pub use #hidden::#name;));
        }
        let scope = Scope::new(constants.iter().map(|constant| &*constant.name));
        outside.extend(constants.iter().map(|constant| self.constant(constant, &scope, &types)));
        quote! {
            #[allow(clippy::all, clippy::nursery, clippy::pedantic)]
            mod #hidden {
                #inside
                #[doc(hidden)]
                pub const __FUNCTIONS: &[fn() -> &'static #rt::Function] = &[#(#getters),*];
            }
            pub use #hidden::*;
            #outside
        }
    }

    /// Whether a struct's name was made from its arguments: such a name appears nowhere in the source.
    fn is_derived(&self, name: &str) -> bool {
        let mut texts = self.module.sources().texts();
        !texts.any(|(_, text)| text.split(|letter: char| !unicode_ident::is_xid_continue(letter)).any(|w| w == name))
    }

    /// The text from which the run-time backends compile. Including each file makes cargo watch it.
    fn source(&self) -> TokenStream {
        let (rt, hidden, Text { file, text, .. }) = (&self.rt, &self.hidden, &self.text);
        let optional = |text: Option<&str>| match text {
            Some(text) => quote!(::core::option::Option::Some(#text)),
            None => quote!(::core::option::Option::None),
        };
        let includes = self.module.includes().iter().map(|Include { from, path, variable, file }| {
            let (from, variable) = (optional(from.as_deref()), optional(variable.as_deref()));
            let SourceFile { key, name, .. } = file;
            let (path, key, name) = (&**path, &**key, &**name);
            let text = quote!(::core::include_str!(#key));
            quote!(#rt::Include { from: #from, path: #path, variable: #variable, key: #key, name: #name, text: #text })
        });
        quote!(static #hidden: #rt::Source = #rt::Source { name: #file, text: #text, includes: &[#(#includes),*] };)
    }

    /// A function's plan and kernels as the body of a module, if this build emits them.
    fn compile(&self, entry: &Entry) -> Result<Option<TokenStream>, String> {
        let folder = dump::folder(&self.text.file);
        let Some(function) = entry.function.as_ref().ok().filter(|_| self.emit || folder.is_some()) else {
            return Ok(None);
        };
        let program = tensor_ir::compile(function, &Options::default())
            .map_err(|refusal| format!("{}, at {}", refusal.message, refusal.location))?;
        if let Some(folder) = folder {
            dump::write(&folder, function, &program, self.module.sources())?;
        }
        self.emit.then(|| tensor_ir::emit::rust(&program).parse().map_err(|error| format!("{error}"))).transpose()
    }

    fn constant(&self, constant: &Constant, scope: &Scope, types: &Types) -> TokenStream {
        let name = scope.user(&constant.name, self.place(constant.span.first));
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

    /// The token in the block: itself, or the `include!` that led to its file.
    fn place(&self, token: SpanId) -> Span {
        let sources = self.module.sources();
        let location = sources.location(sources.included_by(token).unwrap_or(token));
        self.text.span_at((location.line, location.column))
    }

    fn report(&self, mistake: &Diagnostic) -> TokenStream {
        let syntax::Span { first, last } = mistake.span;
        error(self.place(first), self.place(last), &self.message(mistake))
    }

    /// rustc can point only into Rust files, so a mistake in an included file brings its own quotation.
    fn message(&self, mistake: &Diagnostic) -> String {
        let sources = self.module.sources();
        let message = if sources.included_by(mistake.span.first).is_some() {
            mistake.render(sources).replacen(": error: ", ": ", 1)
        } else {
            mistake.notes.iter().fold(mistake.message.clone(), |message, note| {
                let place = note.span.map(|span| format!(" at {}", sources.location(span.first))).unwrap_or_default();
                format!("{message}\nnote: {}{place}", note.message)
            })
        };
        message.trim_end().into()
    }
}

/// rustc underlines an invocation from its first token to its last.
fn error(first: Span, last: Span, message: &str) -> TokenStream {
    let mut literal = proc_macro2::Literal::string(message);
    literal.set_span(last);
    let (path, literal) = (quote_spanned!(first=> ::core::compile_error!), TokenTree::from(literal));
    quote_spanned!(last=> #path { #literal })
}

/// On stable Rust a macro can warn only by using something deprecated.
fn warning(place: Span, message: &str) -> TokenStream {
    let name = Ident::new("tensor_warning", place);
    quote! {
        const _: () = {
            #[deprecated(note = #message)]
            const fn #name() {}
            #name()
        };
    }
}
