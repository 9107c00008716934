//! Generates the Rust functions of each `pub fn`: `f`, `f_on`, `f_into`, `f_function` and `f_workspace`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote};
use tensor_ir::elaborate::{Entry, Parameter, Passing, Signature, Type};
use tensor_ir::graph::SymbolSource;
use tensor_ir::options::Precision;

use crate::names::Scope;
use crate::types::{Types, docs, local, written};

/// A function's name without its owner's.
pub fn short_name(signature: &Signature) -> &str {
    signature.name.rsplit("::").next().unwrap_or_default()
}

/// The arguments that the three ways to call a function share.
#[derive(Default)]
struct Arguments {
    /// `&self,` or `&mut self,`.
    receiver: Option<TokenStream>,
    names: Vec<Ident>,
    types: Vec<TokenStream>,
    /// The statements that hand them all to `call`.
    passes: TokenStream,
}

impl Arguments {
    fn new(entry: &Entry, types: &Types) -> Arguments {
        let (call, site, parameters) = (local("call"), Span::call_site(), &entry.signature.parameters);
        let mut scope = Scope::new(parameters.iter().map(|parameter| &*parameter.name));
        let mut all = Arguments::default();
        for (index, Parameter { name, passing, ty, .. }) in parameters.iter().enumerate() {
            let value = if index == 0 && entry.signature.owner.is_some() && &**name == "self" {
                all.receiver = Some(if *passing == Passing::Mutable { quote!(&mut self,) } else { quote!(&self,) });
                quote!(self)
            } else {
                all.push(scope.user(name, site), types.argument(ty, *passing))
            };
            all.passes.extend(types.pass(ty, *passing, &value));
        }
        let symbols = entry.function.iter().flat_map(|function| &function.symbols);
        for symbol in symbols.filter(|symbol| matches!(symbol.source, SymbolSource::Given)) {
            let declared = |parameter: &Parameter| parameter.name == symbol.name && matches!(parameter.ty, Type::Size);
            let value = if parameters.iter().any(declared) {
                scope.user(&symbol.name, site).into_token_stream()
            } else {
                all.push(scope.fresh(&symbol.name.to_lowercase(), site), types.stored(&Type::Size))
            };
            all.passes.extend(quote!(#call.given(#value)?;));
        }
        all
    }

    fn push(&mut self, name: Ident, ty: TokenStream) -> TokenStream {
        self.names.push(name.clone());
        self.types.push(ty);
        name.into_token_stream()
    }
}

/// What a `pub fn` becomes beside its signature.
pub struct Parts<'a> {
    /// Where its name stands.
    pub place: Span,
    /// The static that holds the block's text.
    pub source: &'a Ident,
    /// The module that holds its plan and kernels, if they were emitted.
    pub code: Option<Ident>,
}

/// The items, and the path of `f_function`.
pub fn define(entry: &Entry, parts: Parts, types: &Types, scope: &mut Scope) -> (TokenStream, TokenStream) {
    let (rt, signature, Parts { place, source, code }) = (types.rt, &entry.signature, parts);
    let name = short_name(signature);
    let plain = scope.user(name, place);
    let [on, into, function] = ["on", "into", "function"].map(|suffix| scope.fresh(&format!("{name}_{suffix}"), place));
    let [executor, call, out] = ["executor", "call", "out"].map(local);
    let Arguments { receiver, names, types: argument_types, passes } = Arguments::new(entry, types);
    let owner = signature.owner.as_ref().map(|_| quote!(Self::));
    let this = receiver.as_ref().map(|_| quote!(self,));

    // A result that a mistake hides. Beside a `compile_error!`, rustc says nothing of an unresolved name or its uses.
    let (ty, unknown) = (signature.result.as_ref(), quote!(__Unknown));
    let result = ty.map_or(unknown.clone(), |ty| types.result(ty));
    let blank = ty.map_or(unknown.clone(), |ty| types.blank(ty));
    let receives = ty.map(|ty| types.receive(ty, &quote!(#out)));
    let (destination, lent) = match ty {
        Some(Type::Tuple(parts)) if parts.is_empty() => (quote!(), quote!()),
        Some(ty) => {
            let destination = types.destination(ty);
            (quote!(#out: #destination), Types::lend(ty, &quote!(#out)))
        }
        None => (quote!(#out: #unknown), quote!(#out)),
    };

    let plain_docs = docs(&signature.docs, &format!("`{}`", written_signature(signature)));
    let on_docs = format!("`{name}` on an executor, which has the workspace, the threads and the backend.");
    let into_docs = docs(&signature.docs, &format!("`{}`, into the caller's outputs.", written_signature(signature)));
    let function_docs = format!("The program behind `{name}`, with its IR at every stage.");
    let full_name = &signature.name;
    let (descriptor, bytes) = match code {
        // The plan and the kernels come from one compilation, which is all that `emitted` asks.
        Some(code) => (
            quote!(unsafe { #rt::Function::emitted(&#code::PLAN, #code::KERNELS, &#source) }),
            quote!(#rt::workspace_bytes(&#code::PLAN)),
        ),
        None => (quote!(#rt::Function::deferred(#full_name, &#source)), quote!(0)),
    };
    let in_bf16 = entry.function.iter().any(|function| function.precision == Some(Precision::Bf16));
    let descriptor = if in_bf16 { quote!(#rt::Function::in_bf16(#descriptor)) } else { descriptor };
    let workspace = entry.function.iter().all(|function| function.symbols.is_empty()).then(|| {
        let workspace = scope.fresh(&format!("{name}_workspace"), place);
        let docs = format!("The size of a `Workspace` for `{name}`; 0 if this build has not emitted its kernels.");
        quote!(#[doc = #docs] pub const fn #workspace() -> ::core::primitive::usize { #bytes })
    });
    let items = quote! {
        #rt::if_std! {
            #plain_docs
            pub fn #plain(#receiver #(#names: #argument_types),*) -> #rt::Result<#result> {
                #rt::with_default(|#executor| #owner #on(#this #executor, #(#names),*))
            }

            #[doc = #on_docs]
            pub fn #on(
                #receiver #executor: &mut impl #rt::Execute, #(#names: #argument_types),*
            ) -> #rt::Result<#result> {
                let mut #out: #result = #blank;
                #owner #into(#this #executor, #(#names,)* #lent)?;
                ::core::result::Result::Ok(#out)
            }
        }

        #into_docs
        pub fn #into(
            #receiver #executor: &mut impl #rt::Execute, #(#names: #argument_types,)* #destination
        ) -> #rt::Result<()> {
            let mut #call = #rt::Execute::begin(#executor, #owner #function())?;
            #passes
            #receives
            #call.run()
        }

        #[doc = #function_docs]
        pub const fn #function() -> &'static #rt::Function {
            static FUNCTION: #rt::Function = #descriptor;
            &FUNCTION
        }

        #workspace
    };
    match signature.owner.as_ref().map(|owner| types.instance(owner)) {
        Some(owner) => (quote!(impl #owner { #items }), quote!(#owner::#function)),
        None => (items, quote!(#function)),
    }
}

fn written_signature(signature: &Signature) -> String {
    let parameters = signature.parameters.iter().map(|Parameter { name, passing, ty, .. }| match passing {
        Passing::Value => format!("{name}: {}", written(ty)),
        Passing::Shared => format!("{name}: &{}", written(ty)),
        Passing::Mutable => format!("{name}: &mut {}", written(ty)),
    });
    let result = signature.result.as_ref().map_or("_".into(), written);
    format!("fn {}({}) -> {result}", signature.name, parameters.collect::<Vec<_>>().join(", "))
}
