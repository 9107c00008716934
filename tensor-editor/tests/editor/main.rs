//! The formatter and the language server.

mod client;
mod format;
mod server;
