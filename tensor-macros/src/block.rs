//! Expands one block: elaborates it, reports its mistakes, and gathers what it defines into a module.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{format_ident, quote, quote_spanned};
use tensor_ir::elaborate::{Entry, Imports, Include, Interface, Module, SourceFile, Struct};
use tensor_ir::options::Options;
use tensor_ir::syntax::{self, Diagnostic, SpanId};

use crate::exports::{Exports, block_key, type_name};
use crate::files::Files;
use crate::functions::{Parts, short_name};
use crate::names::Scope;
use crate::namespaces::{Namespaces, constant};
use crate::request::Request;
use crate::text::Text;
use crate::types::{Types, docs, written};
use crate::{dump, functions, imports, structs, surroundings};

/// With the value `aot`, a dev build emits kernels too. The runtime reads the same variable to choose them.
const BACKEND_VARIABLE: &str = "TENSOR_BACKEND";

struct Block {
    rt: TokenStream,
    text: Text,
    root: SourceFile,
    imports: Imports,
    /// The Rust type of each struct that is taken over from an imported block, by its key.
    adopted: BTreeMap<u64, TokenStream>,
    module: Module,
    interface: Interface,
    /// The name of the module that holds the block's items, and of the static that holds its text.
    hidden: Ident,
    emit: bool,
}

pub fn expand(request: Request) -> TokenStream {
    let (text, imports) = (Text::new(request.items.clone()), imports::merged(&request.answers));
    let root = SourceFile { key: block_key(&text).into(), name: (&*text.file).into(), text: (&*text.text).into() };
    let mut module = Module::from_block(&root, &imports, &mut Files { rust_file: text.path.as_deref() });
    if let Some((path, span)) = module.unlinked() {
        return imports::ask(&request, path, place(&module, &text, span.first), place(&module, &text, span.last));
    }
    module.set_rust_constants(surroundings::rust_constants(&text));
    let mut interface = module.interface();
    let adopted = adopt(imports::types(&request.answers), &mut interface);
    let wanted = !request.may_defer || std::env::var_os(BACKEND_VARIABLE).is_some_and(|backend| backend == "aot");
    let mut hasher = DefaultHasher::new();
    (&text.file, &text.text).hash(&mut hasher);
    let hidden = format_ident!("__tensor_{:016x}", hasher.finish());
    let emit = wanted && interface.diagnostics.is_empty();
    let krate = &request.krate;
    let block = Block { rt: quote!(#krate::emitted), text, root, imports, adopted, module, interface, hidden, emit };

    let mistakes = block.interface.diagnostics.iter().map(|mistake| block.report(mistake));
    let warnings = block.interface.warnings.iter();
    let warnings =
        warnings.map(|each| warning(block.place(each.site.unwrap_or(each.span).first), &block.message(each)));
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

/// Of the Rust types that imported blocks offer, those that this one takes. Only the block that makes a type can give it
/// methods, so for a method it makes a twin where that is possible, and otherwise reports the method.
fn adopt(mut offered: BTreeMap<u64, TokenStream>, interface: &mut Interface) -> BTreeMap<u64, TokenStream> {
    interface.functions.retain(|Entry { signature, .. }| {
        let Some(owner) = signature.owner.as_ref().filter(|owner| offered.contains_key(&owner.key)) else {
            return true;
        };
        if owner.may_have_twins {
            offered.remove(&owner.key);
        } else {
            let cure = "drop the `pub`, or move the function out of the `impl`";
            let message =
                format!("`{}` belongs to another block, so it can get no Rust method here; {cure}", owner.spelling);
            interface.diagnostics.push(Diagnostic::new(signature.span, message));
        }
        owner.may_have_twins
    });
    offered
}

/// The token in the block: itself, or the `include!`, `mod` or `use` that led to its file.
fn place(module: &Module, text: &Text, token: SpanId) -> Span {
    let sources = module.sources();
    let location = sources.location(sources.included_by(token).unwrap_or(token));
    text.span_at((location.line, location.column))
}

impl Block {
    /// Everything but constants lives in a module. What the user named is imported by name; the rest comes through a
    /// glob, so that it gives way to the user's own Rust items and two blocks may both use `Linear_784_256`.
    fn items(&self) -> TokenStream {
        let (Interface { functions, structs, aliases, constants, .. }, rt) = (&self.interface, &self.rt);
        let structs = || structs.iter().filter(|instance| !instance.is_rng);
        let type_names = structs().map(|instance| &*instance.name).chain(aliases.iter().map(|alias| &*alias.name));
        let (names, adopted) = (&Scope::new(type_names), &self.adopted.keys().copied().collect::<HashSet<_>>());
        let types = Types { rt, names, adopted, takes_twins: !self.imports.links.is_empty(), up: quote!() };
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
            let place = |span: Option<syntax::Span>| span.map_or_else(Span::call_site, |span| self.place(span.first));
            let methods = scopes.entry(Some(instance.name.clone())).or_insert_with_key(scope_of);
            if types.defines(instance) {
                inside.extend(structs::define(instance, &place, &types, methods));
            }
            if self.is_named(instance) {
                let name = types.names.user(&instance.name, place(instance.span));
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
        outside.extend(constants.iter().map(|each| constant(each, self.place(each.span.first), &scope, &types)));
        self.add_adopted(&types, &mut inside, &mut outside);
        self.add_modules(&types, &mut inside, &mut outside);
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

    fn imported_trait(&self) -> Ident {
        format_ident!("{}_Imported", self.hidden)
    }

    /// Names the types of imported blocks. Their paths hold only where the block stands, which may be in a function that
    /// no path from a module can enter. So they are written there, as the items of a trait.
    fn add_adopted(&self, types: &Types, inside: &mut TokenStream, outside: &mut TokenStream) {
        if self.adopted.is_empty() {
            return;
        }
        let (hidden, imported, paths) = (&self.hidden, self.imported_trait(), self.adopted.values());
        let items: Vec<Ident> = self.adopted.keys().map(|&key| type_name(key)).collect();
        inside.extend(quote!(#[doc(hidden)] pub trait #imported { #(type #items;)* }));
        outside.extend(quote!(impl #hidden::#imported for () { #(type #items = #paths;)* }));
        for instance in self.interface.structs.iter().filter(|instance| self.adopted.contains_key(&instance.key)) {
            // A struct with a name of its own is imported by Rust's `use`, which an alias here could make ambiguous.
            let visibility = (instance.is_at_top || instance.may_have_twins).then(|| quote!(pub));
            let (name, item) = (types.instance(instance), type_name(instance.key));
            let docs = docs(&instance.docs, &format!("`{}`, as an imported block has it.", instance.spelling));
            inside.extend(quote!(#docs #visibility type #name = <() as #imported>::#item;));
        }
    }

    /// The Rust module of each `mod`, and what lets other blocks import.
    fn add_modules(&self, types: &Types, inside: &mut TokenStream, outside: &mut TokenStream) {
        let (Interface { structs, names, modules, .. }, hidden) = (&self.interface, &self.hidden);
        if names.is_empty() && modules.is_empty() {
            return;
        }
        let (imported, inner) = (self.imported_trait(), types.seen_through(&quote!(super::)));
        let own = structs.iter().filter(|it| types.defines(it)).map(|it| (it.key, inner.instance(it)));
        let adopted = self.adopted.keys().map(|&key| (key, type_name(key)));
        let all = own.chain(adopted.map(|(key, item)| (key, quote!(<() as super::#imported>::#item))));
        let exports = Exports::new(&self.root, self.module.includes(), &self.imports, all.collect());
        inside.extend([exports.types(), exports.markers(0, names, &quote!())]);

        // They lie one level down, where the glob does not make a private one public.
        let (holder, mut defined) = (format_ident!("{hidden}_modules"), TokenStream::new());
        let namespaces = Namespaces { types, exports: &exports, place: &|token| self.place(token) };
        for module in modules {
            let (docs, body) = (Namespaces::docs(module), namespaces.define(module, 2));
            defined.extend(quote!(#docs pub mod #body));
            let name = Scope::new([&*module.name]).user(&module.name, self.place(module.span.first));
            let visibility = module.public.then(|| quote!(pub));
            outside.extend(quote!(#visibility use #hidden::#holder::#name;));
        }
        inside.extend((!modules.is_empty()).then(|| quote!(pub(super) mod #holder { #defined })));
    }

    /// Whether a struct is imported by name. Two blocks of one Rust module may share the others.
    fn is_named(&self, instance: &Struct) -> bool {
        let stands_alone = self.imports.links.is_empty() && self.interface.modules.is_empty();
        (instance.is_at_top || instance.span.is_none() && stands_alone) && !self.is_derived(&instance.name)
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
        let includes = self.module.includes().iter().map(|Include { from, path, variable, is_module, file }| {
            let (from, variable) = (optional(from.as_deref()), optional(variable.as_deref()));
            let SourceFile { key, name, .. } = file;
            let (path, key, name) = (&**path, &**key, &**name);
            let text = quote!(::core::include_str!(#key));
            quote! {
                #rt::Include {
                    from: #from, path: #path, variable: #variable, is_module: #is_module, key: #key, name: #name, text: #text
                }
            }
        });
        let imports = self.imports.encode();
        quote! {
            static #hidden: #rt::Source =
                #rt::Source { name: #file, text: #text, includes: &[#(#includes),*], imports: #imports };
        }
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

    fn place(&self, token: SpanId) -> Span {
        place(&self.module, &self.text, token)
    }

    fn report(&self, mistake: &Diagnostic) -> TokenStream {
        let syntax::Span { first, last } = mistake.site.unwrap_or(mistake.span);
        error(self.place(first), self.place(last), &self.message(mistake))
    }

    /// rustc can point only into this block, so a mistake in another, or in a file, brings its own quotation.
    fn message(&self, mistake: &Diagnostic) -> String {
        let sources = self.module.sources();
        // Under rust-analyzer a block has no file name and no true lines, so there is nothing to quote.
        let has_place = |span: &syntax::Span| !sources.location(span.first).file.is_empty();
        let message = if sources.included_by(mistake.span.first).is_some() && has_place(&mistake.span) {
            mistake.render(sources).replacen(": error: ", ": ", 1)
        } else {
            mistake.notes.iter().fold(mistake.message.clone(), |message, note| {
                let place = note
                    .span
                    .filter(has_place)
                    .map(|span| format!(" at {}", sources.location(span.first)))
                    .unwrap_or_default();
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

/// On stable Rust a macro can warn only by using something deprecated. It stays a warning in a crate that denies them,
/// which would otherwise stop building whenever a kind is added.
fn warning(place: Span, message: &str) -> TokenStream {
    let name = Ident::new("tensor_warning", place);
    quote! {
        #[warn(warnings, deprecated)]
        const _: () = {
            #[deprecated(note = #message)]
            const fn #name() {}
            #name()
        };
    }
}
