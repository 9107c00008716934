//! `tensor lsp`: the loop that takes an editor's messages, one at a time.
//!
//! A message is plain JSON here. The few fields that are read would not repay the build time of a crate of their types.

mod completion;
mod diagnostics;
mod documents;
mod links;
mod positions;
mod requests;
mod sources;
mod workspace;

use std::collections::BTreeMap;
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use lsp_server::{Connection, ErrorCode, Message, Notification, Request, Response};
use serde_json::{Value, json};

use documents::name_of;
use workspace::Workspace;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Errors are looked for once the editor has been silent this long, so that a burst of edits is checked once.
const PAUSE: Duration = Duration::from_millis(50);
/// The protocol's number for sending a document's whole text at each change.
const FULL_TEXT: u8 = 1;

/// Serves the editor that started this process, until it says to exit.
pub fn serve_stdio() -> Result {
    let (connection, threads) = Connection::stdio();
    let outcome = serve(&connection);
    drop(connection);
    // After an error the reader may still be waiting for input, so it is not joined.
    outcome?;
    Ok(threads.join()?)
}

/// The same over any connection.
pub fn serve(connection: &Connection) -> Result {
    let (id, options) = connection.initialize_start()?;
    let about = json!({ "name": "tensor", "version": env!("CARGO_PKG_VERSION") });
    connection.initialize_finish(id, json!({ "capabilities": capabilities(), "serverInfo": about }))?;
    let (mut workspace, mut published, mut is_stale) = (Workspace::new(&options), BTreeMap::new(), false);
    loop {
        let message = match connection.receiver.recv_timeout(if is_stale { PAUSE } else { Duration::MAX }) {
            Ok(message) => message,
            Err(error) if error.is_timeout() => {
                // A fault in the compiler must not end the server, which an editor starts again only a few times.
                let found = catch_unwind(AssertUnwindSafe(|| diagnostics::find(&mut workspace))).unwrap_or_default();
                for params in diagnostics::changes(&mut published, found) {
                    connection
                        .sender
                        .send(Notification::new("textDocument/publishDiagnostics".into(), params).into())?;
                }
                is_stale = false;
                continue;
            }
            Err(_) => return Err("the editor's messages ended, or could not be read, before `shutdown`".into()),
        };
        match message {
            Message::Request(request) if connection.handle_shutdown(&request)? => return Ok(()),
            Message::Request(request) => connection.sender.send(answer(&mut workspace, request).into())?,
            Message::Notification(notice) if notice.method == "exit" => {
                return Err("`exit` came before `shutdown`".into());
            }
            Message::Notification(notice) => is_stale |= note(&mut workspace, &notice).is_some(),
            Message::Response(_) => {}
        }
    }
}

fn capabilities() -> Value {
    json!({
        "textDocumentSync": { "openClose": true, "change": FULL_TEXT, "save": true },
        "hoverProvider": true,
        "definitionProvider": true,
        "completionProvider": { "triggerCharacters": [".", ":"] },
        "documentFormattingProvider": true,
    })
}

fn answer(workspace: &mut Workspace, Request { id, method, params }: Request) -> Response {
    // Each gives `None` if it has nothing to say, which is no error.
    let handler = match &*method {
        "textDocument/hover" => requests::hover,
        "textDocument/definition" => requests::definition,
        "textDocument/formatting" => requests::formatting,
        "textDocument/completion" => completion::complete,
        _ => return Response::new_err(id, ErrorCode::MethodNotFound as i32, format!("`{method}` is not supported")),
    };
    let Some(uri) = params["textDocument"]["uri"].as_str() else {
        return Response::new_err(id, ErrorCode::InvalidParams as i32, format!("`{method}` needs `textDocument.uri`"));
    };
    match catch_unwind(AssertUnwindSafe(|| handler(workspace, &name_of(uri), &params))) {
        Ok(result) => Response::new_ok(id, result),
        Err(_) => {
            Response::new_err(id, ErrorCode::InternalError as i32, format!("`{method}` met a fault in the compiler"))
        }
    }
}

/// `None` if the notification changes nothing.
fn note(workspace: &mut Workspace, Notification { method, params }: &Notification) -> Option<()> {
    let document = &params["textDocument"];
    let uri = document["uri"].as_str();
    match &**method {
        "textDocument/didOpen" => workspace.open(uri?, document["text"].as_str()?),
        "textDocument/didChange" => {
            workspace.edit(uri?, params["contentChanges"].as_array()?.last()?["text"].as_str()?)
        }
        "textDocument/didClose" => workspace.close(uri?),
        "textDocument/didSave" | "workspace/didChangeWatchedFiles" => workspace.forget(),
        _ => return None,
    }
    Some(())
}
