//! Functions in the common syntax, and the library that shaders draw them from.

use std::collections::{HashMap, HashSet};

/// A function whose header is held apart, as each dialect spells that in its own way.
#[derive(Clone, Debug)]
pub(super) struct Function {
    pub name: String,
    /// Each name and type.
    pub parameters: Vec<(String, String)>,
    pub result: Option<String>,
    /// What stands between the braces.
    pub body: String,
}

impl Function {
    /// Reads `fn name(a: A, b: B) -> R { body }`, which is text of the compiler's own.
    pub fn parse(text: &str) -> Function {
        let parts = || {
            let (name, rest) = text.trim().strip_prefix("fn ")?.split_once('(')?;
            let (parameters, rest) = rest.split_once(')')?;
            let (result, body) = rest.strip_suffix('}')?.split_once('{')?;
            let parameters = parameters.split(", ").filter_map(|parameter| parameter.split_once(": "));
            Some(Function {
                name: name.into(),
                parameters: parameters.map(|(name, dtype)| (name.into(), dtype.into())).collect(),
                result: result.trim().strip_prefix("-> ").map(String::from),
                body: body.trim().into(),
            })
        };
        parts().expect("a shader function is well formed")
    }

    /// Each function of a file. One starts with a line that starts with `fn`; comments are left behind.
    pub fn parse_all(file: &str) -> Vec<Function> {
        let mut texts: Vec<String> = Vec::new();
        for line in file.lines().filter(|line| !line.trim_start().starts_with("//")) {
            match texts.last_mut() {
                Some(text) if !line.starts_with("fn ") => *text += &format!("\n{line}"),
                _ if line.is_empty() => {}
                _ => texts.push(line.into()),
            }
        }
        texts.iter().map(|text| Function::parse(text)).collect()
    }
}

pub(super) fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

pub(super) struct Library(HashMap<String, Function>);

impl Library {
    /// A later file's function replaces an earlier one of its name.
    pub fn new(files: &[&str]) -> Library {
        let functions = files.iter().flat_map(|file| Function::parse_all(file));
        Library(functions.map(|function| (function.name.clone(), function)).collect())
    }

    /// The functions that `text` needs, each after those that it calls.
    pub fn needed_by(&self, text: &str) -> Vec<&Function> {
        let mut needed = Vec::new();
        self.collect(text, &mut HashSet::new(), &mut needed);
        needed
    }

    fn collect<'a>(&'a self, text: &str, seen: &mut HashSet<&'a str>, needed: &mut Vec<&'a Function>) {
        for word in text.split(|c| !is_word(c)) {
            if let Some(function) = self.0.get(word)
                && seen.insert(&function.name)
            {
                self.collect(&function.body, seen, needed);
                needed.push(function);
            }
        }
    }
}
