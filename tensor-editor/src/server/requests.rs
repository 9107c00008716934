//! Hover, go to definition, and formatting.

use std::rc::Rc;

use serde_json::{Value, json};
use tensor_ir::elaborate::editor::Analysis;
use tensor_ir::syntax::{Location, SpanId};

use super::documents::Name;
use super::positions::{between, location_at, offset, place, position_at};
use super::workspace::{Checked, Workspace};
use crate::format_file;

/// The token at the request's position, in each analysis that has it.
fn tokens(workspace: &mut Workspace, name: &Name, params: &Value) -> Option<Vec<(Rc<Checked>, SpanId)>> {
    let text = workspace.documents.text(name).ok()?;
    let mut at = offset(&text, &params["position"])?;
    // A cursor lies between two characters, so one at the end of a word is still on it.
    let is_end = text[at..].chars().next().is_none_or(|next| next.is_whitespace() || ",;".contains(next));
    if let Some(last) = text[..at].chars().next_back().filter(|last| is_end && !last.is_whitespace()) {
        at -= last.len_utf8();
    }
    let location = location_at(name, &text, at);
    let with_token = |each: Rc<Checked>| each.analysis.module.sources().token_at(&location).map(|token| (each, token));
    Some(workspace.analyses_for(name).into_iter().filter_map(with_token).collect())
}

pub(super) fn hover(workspace: &mut Workspace, name: &Name, params: &Value) -> Option<Value> {
    let tokens = tokens(workspace, name, params)?;
    let (first, token) = tokens.first()?;
    let (mut range, mut values) =
        (place(&workspace.documents, first.analysis.module.sources(), (*token).into()), Vec::new());
    for (checked, token) in &tokens {
        let Some((span, found)) = checked.analysis.values(*token) else { continue };
        range = place(&workspace.documents, checked.analysis.module.sources(), span);
        for value in found {
            if !values.contains(&&**value) {
                values.push(value);
            }
        }
    }
    let mut parts = vec![code(&values.join("\n"))];
    if let [symbol] = &first.analysis.definitions(*token)[..] {
        parts.extend([code(&symbol.signature), symbol.docs.clone()]);
    }
    parts.retain(|part| !part.is_empty());
    let contents = json!({ "kind": "markdown", "value": parts.join("\n\n") });
    (!parts.is_empty()).then(|| json!({ "contents": contents, "range": range["range"] }))
}

/// A block of Markdown. Its fence is longer than any in the text, which may hold a user's string.
fn code(text: &str) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(3.max(longest + 1));
    if text.is_empty() { String::new() } else { format!("{fence}tensor\n{text}\n{fence}") }
}

pub(super) fn definition(workspace: &mut Workspace, name: &Name, params: &Value) -> Option<Value> {
    let tokens = tokens(workspace, name, params)?;
    // A source that calls the function knows more than one that does not.
    let all = tokens.iter().map(|(checked, token)| declarations(&checked.analysis, *token));
    let fewest = all.filter(|found| !found.is_empty()).min_by_key(Vec::len)?;
    Some(fewest.iter().map(|start| between(&workspace.documents, start, start)).collect())
}

fn declarations(analysis: &Analysis, token: SpanId) -> Vec<Location> {
    let written = analysis.module.sources().text(token.into()).unwrap_or_default();
    let path = written.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    match analysis.module.includes().iter().find(|include| Some(&*include.path) == path) {
        Some(include) => vec![Location { file: include.file.name.clone(), line: 1, column: 1 }],
        None => analysis.definitions(token).into_iter().filter_map(|symbol| symbol.location).collect(),
    }
}

/// One edit, from the first line that changes to the last. A text with a syntax error gets none: that is shown already.
pub(super) fn formatting(workspace: &mut Workspace, name: &Name, _: &Value) -> Option<Value> {
    let old = workspace.documents.text(name).ok()?;
    let new = format_file(name, &old).ok()?;
    if *old == new {
        return Some(json!([]));
    }
    let same = |(old, new): (&str, &str)| (old == new).then_some(old.len());
    let start: usize = old.split_inclusive('\n').zip(new.split_inclusive('\n')).map_while(same).sum();
    let (old_rest, new_rest) = (old[start..].split_inclusive('\n'), new[start..].split_inclusive('\n'));
    let kept: usize = old_rest.rev().zip(new_rest.rev()).map_while(same).sum();
    let range = json!({ "start": position_at(&old, start), "end": position_at(&old, old.len() - kept) });
    Some(json!([{ "range": range, "newText": new[start..new.len() - kept] }]))
}
