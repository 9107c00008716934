//! The errors and warnings of the open documents and of the files that they read.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tensor_ir::syntax::{Diagnostic, SourceMap};

use super::documents::Documents;
use super::positions::place;
use super::workspace::Workspace;

/// The protocol's severities.
const ERROR: u8 = 1;
const WARNING: u8 = 2;
/// Of each severity, for one source. Finding a place takes time, and nobody reads more.
const MAX_SHOWN: usize = 200;

/// By URI.
pub(super) type Found = BTreeMap<String, Vec<Value>>;

pub(super) fn find(workspace: &mut Workspace) -> Found {
    let open = &workspace.documents.open;
    let mut found: Found = open.values().map(|document| (document.uri.clone(), Vec::new())).collect();
    let names: Vec<_> = open.keys().cloned().collect();
    for checked in workspace.analyses(&names).iter().filter(|checked| checked.is_exact) {
        let analysis = &checked.analysis;
        for (severity, all) in [(ERROR, &analysis.errors), (WARNING, &analysis.warnings)] {
            for each in all.iter().take(MAX_SHOWN) {
                add(&mut found, &workspace.documents, analysis.module.sources(), severity, each);
            }
        }
    }
    found
}

/// One that lies in another file is also shown at the call that led there, which is as likely to be the cause.
fn add(found: &mut Found, documents: &Documents, sources: &SourceMap, severity: u8, diagnostic: &Diagnostic) {
    let (mut message, mut related) = (diagnostic.message.clone(), Vec::new());
    let locate = |span| place(documents, sources, span);
    for note in &diagnostic.notes {
        match note.span {
            Some(span) => related.push(json!({ "location": locate(span), "message": note.message })),
            None => message += &format!("\nnote: {}", note.message),
        }
    }
    let own = locate(diagnostic.span);
    let site = diagnostic.site.map(|site| {
        (locate(site), [&related[..], &[json!({ "location": own, "message": "it arises here" })]].concat())
    });
    for (place, related) in [(own, related)].into_iter().chain(site) {
        let entry = json!({
            "range": place["range"], "severity": severity, "source": "tensor", "message": message,
            "relatedInformation": related,
        });
        // Several sources may read one file.
        let known = found.entry(place["uri"].as_str().unwrap_or_default().into()).or_default();
        if !known.contains(&entry) {
            known.push(entry);
        }
    }
}

/// The parameters of a notification for each file whose list is not the one last sent.
pub(super) fn changes(published: &mut Found, found: Found) -> Vec<Value> {
    let notify = |uri: &String, all: &[Value]| json!({ "uri": uri, "diagnostics": all });
    let gone = published.keys().filter(|uri| !found.contains_key(*uri)).map(|uri| notify(uri, &[]));
    let changed = found.iter().filter(|(uri, all)| published.get(*uri) != Some(all));
    let changes = gone.chain(changed.map(|(uri, all)| notify(uri, all))).collect();
    *published = found;
    changes
}
