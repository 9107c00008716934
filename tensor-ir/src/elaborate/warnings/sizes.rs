//! Warns of a name in a signature that becomes a symbolic size, though it looks as if something else was meant.

use rustc_hash::FxHashSet;

use super::{generic_names, owner, warning};
use crate::elaborate::Module;
use crate::elaborate::scope::{Definition, LIBRARY};
use crate::elaborate::spelling::slips;
use crate::elaborate::types::is_symbolic;
use crate::syntax::tree::{ItemKind, Name};
use crate::syntax::{Diagnostic, Lint};

/// Each size is compared with each constant and each other size, so only this many of either count.
const MOST_NAMES: usize = 256;
/// Shorter names, such as `B`, `T` and `DK`, are used afresh everywhere, and are near to one another by chance.
const SHORTEST: usize = 3;

pub(in crate::elaborate) fn undeclared_sizes<'m>(
    module: &'m Module,
    functions: impl IntoIterator<Item = Definition<'m>>,
) -> Vec<Diagnostic> {
    let constants = module.all_items().chain(module.all_members()).filter(|found| {
        matches!(found.item.kind, ItemKind::Const(..))
            && found.file != LIBRARY
            && found.item.name.text.len() >= SHORTEST
    });
    let (constants, mut warnings): (Vec<_>, _) = (constants.take(MOST_NAMES).collect(), Vec::new());
    for definition in functions {
        let ItemKind::Function(function) = &definition.item.kind else { continue };
        if definition.item.allowed.contains(&Lint::UndeclaredSize) {
            continue;
        }
        let mut known = generic_names(module, definition);
        known.extend(function.parameters.iter().filter_map(|each| each.name()).map(|name| &*name.text));
        let (mut sizes, mut seen) = (Vec::<&Name>::new(), known.iter().copied().collect::<FxHashSet<_>>());
        for ty in function.parameters.iter().map(|each| &each.ty).chain(&function.result) {
            ty.visit_names(false, &mut |name| {
                if is_symbolic(&name.text)
                    && module.lookup(definition.file, &name.text).is_none()
                    && seen.insert(&name.text)
                {
                    sizes.push(name);
                }
            });
        }
        known.retain(|name| is_symbolic(name));
        for size in sizes.into_iter().take(MOST_NAMES) {
            if let Some(doubt) = doubt(module, definition, &size.text, &constants, &known) {
                let message =
                    format!("`{}` is not declared, so it is a symbolic size that takes any value; {doubt}", size.text);
                warnings.push(warning(Lint::UndeclaredSize, size.span, message));
            }
            known.push(&size.text);
        }
    }
    warnings
}

/// What else `size` may have meant. `known` has the generic parameters, and the sizes before it in the signature.
fn doubt(
    module: &Module,
    function: Definition<'_>,
    size: &str,
    constants: &[Definition<'_>],
    known: &[&str],
) -> Option<String> {
    // A private function's sizes are whatever its caller passes, so there a name is more often just a name.
    let is_entry = function.item.public && module.is_compiled(function.file);
    if module.rust_constants.contains(size) && (is_entry || size.len() >= SHORTEST) {
        return Some(format!(
            "a block cannot see Rust's `{size}`, so declare `pub const {size}` in the block, which Rust sees too"
        ));
    }
    for constant in constants.iter().filter(|constant| is_entry && *constant.item.name.text == *size) {
        if let Some(config) = owner(module, *constant) {
            return Some(format!("did you mean `{}::{size}`?", config.item.name.text));
        } else if constant.item.public {
            return Some("the constant of that name in another module needs a `use`".into());
        }
    }
    let constants = constants.iter().map(|constant| &*constant.item.name.text);
    let visible = constants.filter(|name| is_slip(size, name) && module.lookup(function.file, name).is_some());
    let mut meant = visible.chain(known.iter().copied().take(MOST_NAMES).filter(|name| is_slip(size, name)));
    meant.next().map(|name| format!("did you mean `{name}`?"))
}

/// Sizes that belong together often differ in their last letter alone: `ROWSA` and `ROWSB`, or `DIM` and `DIMS`.
fn is_slip(size: &str, name: &str) -> bool {
    let shared = size.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
    let is_sibling = shared + 1 == size.len() && size.len() >= name.len();
    size.len() >= SHORTEST && name.len() > SHORTEST && size != name && !is_sibling && slips(size, name).is_some()
}
