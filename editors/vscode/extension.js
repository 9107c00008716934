// Starts `tensor lsp` for .tensor files and for the tensor! blocks of Rust files.

const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const server = { command: vscode.workspace.getConfiguration("tensor").get("path"), args: ["lsp"] };
  client = new LanguageClient("tensor", "Tensor", server, {
    documentSelector: [{ language: "tensor" }, { language: "rust", scheme: "file" }],
    synchronize: { fileEvents: vscode.workspace.createFileSystemWatcher("**/*.tensor") },
  });
  return client.start();
};

exports.deactivate = () => client?.stop();
