//! An editor, as far as the server can tell: it has a folder, and speaks the protocol.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use lsp_server::{Connection, Message, Notification, Request, ResponseError};
use serde_json::{Value, json};
use tempfile::TempDir;

/// It only keeps a server that hangs from hanging its test.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Client {
    connection: Connection,
    folder: TempDir,
    texts: HashMap<String, String>,
    /// What was last published for each URI.
    pub diagnostics: HashMap<String, Value>,
    requests: i32,
}

impl Client {
    /// Starts a server in a new folder with these files.
    pub fn new(files: &[(&str, &str)]) -> Client {
        let (connection, server) = Connection::memory();
        thread::spawn(move || tensor_editor::serve(&server).is_ok());
        // Its name has to be escaped in a URI.
        let folder = TempDir::with_prefix("é a").unwrap();
        let mut client = Client { connection, folder, texts: HashMap::new(), diagnostics: HashMap::new(), requests: 0 };
        for (name, text) in files {
            fs::create_dir_all(client.path(name).parent().unwrap()).unwrap();
            fs::write(client.path(name), text).unwrap();
            client.texts.insert(name.to_string(), text.to_string());
        }
        client.request("initialize", json!({ "rootUri": client.uri(""), "capabilities": {} })).unwrap();
        client.notify("initialized", json!({}));
        client
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    pub fn uri(&self, name: &str) -> String {
        format!("file://{}", self.path(name).to_str().unwrap().replace("é a", "%C3%A9%20a"))
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.connection.sender.send(Notification::new(method.into(), params).into()).unwrap();
    }

    pub fn request(&mut self, method: &str, params: Value) -> Result<Value, ResponseError> {
        self.requests += 1;
        self.connection.sender.send(Request::new(self.requests.into(), method.into(), params).into()).unwrap();
        loop {
            if let Message::Response(response) = self.receive() {
                assert_eq!(response.id, self.requests.into());
                return response.response_result;
            }
        }
    }

    pub fn receive(&mut self) -> Message {
        let message = self.connection.receiver.recv_timeout(PATIENCE).unwrap();
        if let Message::Notification(Notification { params, .. }) = &message {
            self.diagnostics.insert(params["uri"].as_str().unwrap().into(), params["diagnostics"].clone());
        }
        message
    }

    pub fn open(&self, name: &str) {
        let document = json!({ "uri": self.uri(name), "languageId": "tensor", "version": 0, "text": self.texts[name] });
        self.notify("textDocument/didOpen", json!({ "textDocument": document }));
    }

    /// Replaces text in the editor, and not on the disk.
    pub fn edit(&mut self, name: &str, old: &str, new: &str) {
        assert!(self.texts[name].contains(old), "there is no `{old}`");
        let text = self.texts[name].replacen(old, new, 1);
        let change = json!({ "textDocument": { "uri": self.uri(name) }, "contentChanges": [{ "text": text }] });
        self.notify("textDocument/didChange", change);
        self.texts.insert(name.into(), text);
    }

    /// The place of the `^` in `marked`, which without it is a piece of the file.
    pub fn position(&self, name: &str, marked: &str) -> Value {
        let text = &self.texts[name];
        let start = text.find(&marked.replace('^', "")).unwrap_or_else(|| panic!("there is no `{marked}`"));
        let lines: Vec<&str> = text[..start + marked.find('^').unwrap()].split('\n').collect();
        json!({ "line": lines.len() - 1, "character": lines[lines.len() - 1].encode_utf16().count() })
    }

    pub fn ask(&mut self, method: &str, name: &str, marked: &str) -> Value {
        let params = json!({ "textDocument": { "uri": self.uri(name) }, "position": self.position(name, marked) });
        self.request(&format!("textDocument/{method}"), params).unwrap()
    }

    /// The lines of a hover, without the marks around code.
    pub fn hover(&mut self, name: &str, marked: &str) -> Vec<String> {
        let hover = self.ask("hover", name, marked);
        let lines = hover["contents"]["value"].as_str().unwrap_or_default().lines();
        lines.filter(|line| !line.is_empty() && !line.starts_with("```")).map(String::from).collect()
    }
}
