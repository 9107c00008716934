//! `mod` and `use`. Neither word is reserved: each counts only where an item begins.

use super::{Parsed, Parser};
use crate::syntax::tree::*;

fn is_relative(name: &Name) -> bool {
    matches!(&*name.text, "self" | "super" | "crate")
}

impl Parser<'_> {
    /// `path` is from `#[path = ".."]`.
    pub(super) fn module(&mut self, docs: String, public: bool, path: Option<Name>) -> Parsed<ModuleDeclaration> {
        self.at += 1;
        let name = self.name()?;
        if is_relative(&name) {
            return self.refuse(name.span, format!("a module cannot be named `{}`", name.text));
        } else if self.eat(';') {
            let path = path.unwrap_or_else(|| Name { text: format!("{}.tensor", name.text).into(), span: name.span });
            return Ok(ModuleDeclaration { name, docs, public, body: ModuleBody::File(path) });
        } else if path.is_some() || self.punct(0) != '{' {
            return self.expected(if path.is_some() { "`;`" } else { "`;` or `{`" });
        }
        let (end, mut inner) = (self.partners[self.at], File::default());
        self.nested(|parser| {
            parser.at += 1;
            parser.items(end, &mut inner, false);
            Ok(())
        })?;
        self.at = end + 1;
        Ok(ModuleDeclaration { name, docs, public, body: ModuleBody::Inline(inner) })
    }

    pub(super) fn use_declaration(&mut self, public: bool) -> Parsed<Vec<Use>> {
        self.at += 1;
        let mut uses = Vec::new();
        self.use_tree(Vec::new(), public, &mut uses)?;
        self.semicolon()?;
        Ok(uses)
    }

    /// What follows the steps in `path`.
    fn use_tree(&mut self, mut path: Vec<Name>, public: bool, uses: &mut Vec<Use>) -> Parsed<()> {
        loop {
            if self.eat('{') {
                return self
                    .nested(|parser| parser.list('}', |each| each.use_tree(path.clone(), public, uses)))
                    .map(drop);
            } else if !path.is_empty() && self.eat('*') {
                let item = Name { text: "*".into(), span: self.previous() };
                uses.push(Use { path, name: item.clone(), item, public });
                return Ok(());
            }
            let step = self.name()?;
            if !self.eat_pair(':', ':') {
                // `a::{self}` is `a`.
                let item = if &*step.text == "self" { path.pop().unwrap_or(step) } else { step };
                if is_relative(&item) {
                    return self.refuse(item.span, format!("name an item of `{}`, or write `*`", item.text));
                }
                let name = if self.eat_word("as") { self.name()? } else { item.clone() };
                uses.push(Use { path, item, name, public });
                return Ok(());
            }
            path.push(step);
            self.admit_path(&path)?;
        }
    }
}
