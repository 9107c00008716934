//! Completion. A line that is being typed seldom parses, so a name is put at the cursor and the line is finished first.

use serde_json::{Value, json};
use tensor_ir::elaborate::Module;
use tensor_ir::elaborate::editor::{Analysis, Symbol, SymbolKind};
use tensor_ir::syntax::{Location, SpanId};

use super::documents::Name;
use super::positions::{location_at, offset};
use super::workspace::Workspace;

/// It is a name by itself, and stays one when it is joined to what has been typed.
const PLACEHOLDER: &str = "_being_typed_";
/// What may be missing after it. The one that leaves the fewest syntax errors is taken.
const ENDINGS: [&str; 8] = ["", ";", ",", " {}", ")", ");", "]", "];"];

pub(super) fn complete(workspace: &mut Workspace, name: &Name, params: &Value) -> Option<Value> {
    let text = workspace.documents.text(name).ok()?;
    let at = offset(&text, &params["position"])?;
    if params["context"]["triggerCharacter"].is_string() && !may_precede_name(&text[..at]) {
        return None;
    }
    let location = location_at(name, &text, at);
    let mut names = vec![name.clone()];
    names.extend(workspace.documents.open.keys().cloned());
    let mut best: Option<Vec<Symbol>> = None;
    // The fields of a generic function's argument are known only in a source that calls it.
    for root in workspace.roots_of(&names) {
        let Some((module, token)) = finished(workspace, &root, &location, text.split_at(at)) else { continue };
        let found = Analysis::new(module).completions(token);
        let is_known = found.first().is_some_and(|first| first.kind != SymbolKind::Function);
        if is_known || best.is_none() {
            best = Some(found);
        }
        if is_known {
            break;
        }
    }
    let symbols = best?.into_iter().filter(|symbol| !symbol.name.contains(PLACEHOLDER));
    Some(symbols.enumerate().map(|(rank, symbol)| item(rank, &symbol)).collect())
}

/// Whether the `.` or `:` that has just been typed is not that of `0..`, `1.` or `x:`.
fn may_precede_name(before: &str) -> bool {
    let Some(receiver) = before.strip_suffix('.') else { return before.ends_with("::") };
    let rest = receiver.trim_end_matches(|character: char| character.is_ascii_digit());
    let is_number = rest != receiver && !rest.ends_with(|last: char| last.is_alphabetic() || "_.".contains(last));
    !(is_number || receiver.ends_with('.'))
}

/// The root's source that has the cursor, with the placeholder there, and the token that that is part of.
fn finished(
    workspace: &Workspace,
    root: &Name,
    at: &Location,
    (before, after): (&str, &str),
) -> Option<(Module, SpanId)> {
    let (mut documents, mut best) = (workspace.documents.clone(), None::<(Module, SpanId)>);
    for ending in ENDINGS {
        documents.open.get_mut(&at.file)?.text = [before, PLACEHOLDER, ending, after].concat().into();
        let modules = workspace.parse(&documents, root).into_iter().map(|parsed| parsed.module);
        let Some((token, module)) = modules.filter_map(|module| Some((module.sources().token_at(at)?, module))).next()
        else {
            continue;
        };
        // Nothing is offered in a string or a doc comment.
        module.sources().text(token.into()).filter(|word| !word.starts_with(['"', '/']))?;
        let mistakes = module.diagnostics().len();
        if best.as_ref().is_none_or(|(best, _)| mistakes < best.diagnostics().len()) {
            best = Some((module, token));
        }
        if mistakes == 0 {
            break;
        }
    }
    best
}

fn item(rank: usize, symbol: &Symbol) -> Value {
    // The protocol's `CompletionItemKind`.
    let kind = match symbol.kind {
        SymbolKind::Function => 3,
        SymbolKind::Field => 5,
        SymbolKind::Variable => 6,
        SymbolKind::Module => 9,
        SymbolKind::Constant => 21,
        SymbolKind::Type => 22,
        SymbolKind::Size => 25,
    };
    json!({
        "label": symbol.name, "kind": kind, "sortText": format!("{rank:06}"), "detail": symbol.signature,
        "documentation": { "kind": "markdown", "value": symbol.docs },
    })
}
