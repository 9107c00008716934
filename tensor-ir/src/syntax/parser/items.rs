//! Items, and how the parser carries on after one that is wrong.

use super::{Parsed, Parser};
use crate::options::Precision;
use crate::syntax::tree::*;
use crate::syntax::{Lint, Span, TokenKind};

#[derive(Default)]
pub(super) struct Attributes {
    docs: Vec<String>,
    condition: Option<Expr>,
    untrained: bool,
    /// The first attribute that only a field may have.
    for_fields: Option<Name>,
    precision: Option<(Precision, Span)>,
    allowed: Vec<Lint>,
    /// From `#![allow(..)]`, which holds for the items that follow too.
    allowed_onward: Vec<Lint>,
    /// From `#[path = ".."]`.
    path: Option<Name>,
    /// From `#![module]`.
    is_module: bool,
}

const MISPLACED_PATH: &str = "`#[path]` belongs on a `mod`";
const MISPLACED_PRECISION: &str = "`#[precision]` belongs on a `pub fn`, and holds for all that it calls";

/// Adds those of `more` that `allowed` lacks, so that the list which each item copies stays short.
fn allow(allowed: &mut Vec<Lint>, more: &[Lint]) {
    for lint in more {
        if !allowed.contains(lint) {
            allowed.push(*lint);
        }
    }
}

impl Parser<'_> {
    pub(super) fn file(mut self) -> File {
        let mut file = File::default();
        self.items(self.tokens.len(), &mut file, false);
        file
    }

    pub(super) fn items(&mut self, end: usize, file: &mut File, in_impl: bool) {
        while self.at < end {
            let (start, mut name) = (self.at, None);
            self.chain = 0;
            let outcome = self.any_attributes().and_then(|attributes| {
                allow(&mut self.allowed, &attributes.allowed_onward);
                let around = self.allowed.len();
                allow(&mut self.allowed, &attributes.allowed);
                let outcome = self.item(attributes, end, file, in_impl, &mut name);
                self.allowed.truncate(around);
                outcome
            });
            if let Err(mistake) = outcome {
                file.diagnostics.push((*mistake).clone());
                file.items.extend(name.map(|name| Item::broken(name, *mistake)));
                self.skip_item(start, end);
            }
        }
    }

    /// Moves to the next word that can only begin an item, outside any bracket opened since `start`.
    fn skip_item(&mut self, start: usize, end: usize) {
        let failed = self.at.max(start + 1);
        self.at = start;
        while self.at < end {
            let begins = matches!(self.word(0), "pub" | "fn" | "struct" | "impl" | "type" | "const" | "include")
                || matches!(self.word(0), "mod" | "use") && !self.word(1).is_empty();
            if (begins || self.punct(0) == '#') && self.at >= failed {
                return;
            }
            self.at = self.partners[self.at] + 1;
        }
    }

    fn item(
        &mut self,
        attributes: Attributes,
        end: usize,
        file: &mut File,
        in_impl: bool,
        named: &mut Option<Name>,
    ) -> Parsed<()> {
        file.is_module |= attributes.is_module;
        if let Some(name) = attributes.for_fields {
            return self.refuse(name.span, format!("`#[{}]` belongs on a field", name.text));
        } else if attributes.precision.is_none() && (self.at == end || self.eat(';')) {
            return Ok(());
        }
        let public = self.visibility();
        let keyword = self.word(0);
        if let Some((_, span)) = attributes.precision
            && !(public && keyword == "fn")
        {
            return self.refuse(span, MISPLACED_PRECISION);
        }
        if let Some(path) = attributes.path.as_ref().filter(|_| keyword != "mod") {
            return self.refuse(path.span, MISPLACED_PATH);
        }
        let precision = attributes.precision.map(|(precision, _)| precision);
        match keyword {
            "fn" | "const" | "type" => {}
            _ if in_impl => return self.expected("`fn`, `const` or `type`"),
            "struct" => {}
            "mod" => {
                let module = self.module(attributes.docs.join("\n"), public, attributes.path)?;
                file.modules.push(module);
                return Ok(());
            }
            "use" => return self.use_declaration(public).map(|uses| file.uses.extend(uses)),
            "impl" => return self.impl_block(file),
            "include" => return self.include().map(|path| file.includes.push(path)),
            _ => return self.expected("`fn`, `struct`, `impl`, `type`, `const`, `mod`, `use` or `include!`"),
        }
        self.at += 1;
        let name = named.insert(self.name()?).clone();
        let generics = self.generic_parameters()?;
        let kind = match keyword {
            "fn" => ItemKind::Function(self.function(file, in_impl, precision)?),
            "struct" => ItemKind::Struct(self.fields()?),
            "type" => {
                self.expect('=')?;
                ItemKind::Alias(self.type_expr()?)
            }
            _ => {
                let ty = self.annotation()?;
                self.expect('=')?;
                ItemKind::Const(ty, self.expression()?)
            }
        };
        if matches!(keyword, "type" | "const") {
            self.semicolon()?;
        }
        let (docs, allowed) = (attributes.docs.join("\n"), self.allowed.clone());
        file.items.push(Item { name, docs, public, allowed, generics, kind });
        Ok(())
    }

    fn visibility(&mut self) -> bool {
        let public = self.eat_word("pub");
        self.advance_if(public && self.punct(0) == '(' && matches!(self.word(1), "crate" | "super"), 3);
        public
    }

    /// Those of a field, a parameter or a statement.
    pub(super) fn attributes(&mut self) -> Parsed<Attributes> {
        let attributes = self.any_attributes()?;
        match (attributes.precision, &attributes.path) {
            (Some((_, span)), _) => self.refuse(span, MISPLACED_PRECISION),
            (_, Some(path)) => self.refuse(path.span, MISPLACED_PATH),
            _ => Ok(attributes),
        }
    }

    fn any_attributes(&mut self) -> Parsed<Attributes> {
        let mut attributes = Attributes::default();
        loop {
            if let Some(TokenKind::Doc(line)) = self.kind(0) {
                self.at += 1;
                attributes.docs.push(line.to_string());
                continue;
            } else if !self.eat('#') {
                return Ok(attributes);
            }
            let (inner, open) = (self.eat('!'), self.at);
            self.expect('[')?;
            let name = self.any_name()?;
            match &*name.text {
                "doc" if !inner && self.eat('=') => attributes.docs.push(self.string()?.text.to_string()),
                // Other names are Rust's own lints.
                "allow" => {
                    let allowed = if inner { &mut attributes.allowed_onward } else { &mut attributes.allowed };
                    while self.at < self.partners[open] {
                        allowed.extend(Lint::ALL.iter().find(|lint| lint.name() == self.word(0)));
                        self.at += 1;
                    }
                }
                "doc" | "inline" | "derive" | "rustfmt" => self.at = self.partners[open],
                "module" if inner => attributes.is_module = true,
                "path" if !inner => {
                    self.expect('=')?;
                    attributes.path = Some(self.string()?);
                }
                "frozen" | "buffer" => (attributes.untrained, attributes.for_fields) = (true, Some(name)),
                "when" if attributes.condition.is_none() => {
                    self.expect('(')?;
                    (attributes.condition, attributes.for_fields) = (Some(self.expression()?), Some(name));
                    self.expect(')')?;
                }
                "when" => return self.refuse(name.span, "a field has one `#[when]`; join the conditions with `&&`"),
                "precision" if inner => return self.refuse(name.span, MISPLACED_PRECISION),
                "precision" if attributes.precision.is_none() => {
                    attributes.precision = Some((self.precision(name.span)?, name.span));
                }
                "precision" => return self.refuse(name.span, "a function has one `#[precision]`"),
                other => {
                    let known = "a field may be `frozen`, `buffer` or `when(..)`, and a `pub fn` have `precision(..)`";
                    return self.refuse(name.span, format!("unknown attribute `{other}`: {known}"));
                }
            }
            self.expect(']')?;
        }
    }

    fn precision(&mut self, attribute: Span) -> Parsed<Precision> {
        if !self.eat('(') || self.word(0).is_empty() {
            return self.refuse(attribute, "write `#[precision(f32)]`, `#[precision(tf32)]` or `#[precision(bf16)]`");
        }
        let name = self.any_name()?;
        self.expect(')')?;
        name.text.parse().or_else(|message: String| self.refuse(name.span, message))
    }

    fn include(&mut self) -> Parsed<IncludePath> {
        self.at += 1;
        self.expect('!')?;
        self.expect('(')?;
        let from_environment = self.eat_word("env");
        if from_environment {
            self.expect('!')?;
            self.expect('(')?;
        }
        let text = self.string()?;
        for _ in 0..1 + usize::from(from_environment) {
            self.expect(')')?;
        }
        Ok(IncludePath { text, from_environment })
    }

    fn impl_block(&mut self, file: &mut File) -> Parsed<()> {
        self.at += 1;
        let generics = self.generic_parameters()?;
        let target = self.type_expr()?;
        if self.word(0) == "for" {
            return self.refuse(target.span, "there are no traits: write the methods in `impl Type { .. }`");
        }
        self.expect('{')?;
        let (end, mut inner) = (self.partners[self.at - 1], File::default());
        self.items(end, &mut inner, true);
        self.at = end + 1;
        file.diagnostics.append(&mut inner.diagnostics);
        file.impls.push(Impl { generics, target, items: inner.items });
        Ok(())
    }

    fn generic_parameters(&mut self) -> Parsed<Vec<GenericParameter>> {
        if !self.eat('<') {
            return Ok(Vec::new());
        }
        let parameters = self.list('>', |parser| {
            parser.eat_word("const");
            let name = parser.name()?;
            // A parameter's kind follows from its argument, so a bound adds nothing.
            parser.annotation()?;
            let default = if parser.eat('=') { Some(parser.type_or_value()?) } else { None };
            Ok(GenericParameter { name, default })
        })?;
        self.distinct(parameters.iter().map(|parameter| &parameter.name))?;
        Ok(parameters)
    }

    pub(super) fn distinct<'a>(&self, names: impl Iterator<Item = &'a Name>) -> Parsed<()> {
        let mut seen = rustc_hash::FxHashSet::default();
        for name in names {
            if !seen.insert(&*name.text) {
                return self.refuse(name.span, format!("`{}` is named twice", name.text));
            }
        }
        Ok(())
    }

    fn fields(&mut self) -> Parsed<Vec<FieldDeclaration>> {
        if self.eat(';') {
            return Ok(Vec::new());
        }
        self.expect('{')?;
        let fields = self.list('}', |parser| {
            let Attributes { docs, condition, untrained, .. } = parser.attributes()?;
            if parser.punct(1) != ':' {
                parser.visibility();
            }
            let name = parser.any_name()?;
            parser.expect(':')?;
            let ty = parser.type_expr()?;
            let initialiser = if parser.eat('=') { Some(parser.expression()?) } else { None };
            Ok(FieldDeclaration { name, docs: docs.join("\n"), ty, initialiser, condition, trained: !untrained })
        })?;
        // Fields under different conditions may share a name; the instance checks those.
        self.distinct(fields.iter().filter(|field| field.condition.is_none()).map(|field| &field.name))?;
        Ok(fields)
    }

    fn function(
        &mut self,
        file: &mut File,
        in_impl: bool,
        precision: Option<Precision>,
    ) -> Parsed<FunctionDeclaration> {
        self.expect('(')?;
        let first = self.at;
        let parameters = self.list(')', |parser| parser.parameter(in_impl && parser.at == first))?;
        self.distinct(parameters.iter().filter_map(ParameterDeclaration::name))?;
        let result = if self.eat_pair('-', '>') { Some(self.type_expr()?) } else { None };
        if self.library && self.eat(';') {
            return Ok(FunctionDeclaration { precision, parameters, result, body: None });
        } else if self.punct(0) != '{' {
            return self.expected("`{`");
        }
        let end = self.partners[self.at];
        let body = self.block().unwrap_or_else(|mistake| {
            file.diagnostics.push((*mistake).clone());
            Expr { span: mistake.span, kind: ExprKind::Broken(mistake) }
        });
        self.at = end + 1;
        Ok(FunctionDeclaration { precision, parameters, result, body: Some(body) })
    }

    fn parameter(&mut self, may_be_self: bool) -> Parsed<ParameterDeclaration> {
        self.attributes()?;
        let start = self.span();
        let borrowed = self.punct(0) == '&';
        let mutable = self.word(usize::from(borrowed)) == "mut";
        let ahead = usize::from(borrowed) + usize::from(mutable);
        if self.word(ahead) == "self" && self.punct(ahead + 1) != ':' {
            if !may_be_self {
                return self.refuse(start, "`self` is only the first parameter of a function in an `impl`");
            }
            self.at += ahead;
            let name = self.name()?;
            let span = self.since(start);
            let mut ty = TypeExpr { kind: TypeKind::Named(Name { text: "Self".into(), span }, Vec::new()), span };
            if borrowed {
                ty = TypeExpr { kind: TypeKind::Borrow { mutable, target: Box::new(ty) }, span };
            }
            let pattern = Pattern { kind: PatternKind::Name { name, mutable: mutable && !borrowed }, span };
            return Ok(ParameterDeclaration { pattern, ty, default: None, variadic: false });
        }
        let variadic = self.library && self.eat_pair('.', '.');
        let pattern = self.pattern()?;
        self.expect(':')?;
        let ty = self.type_expr()?;
        let default = if self.eat('=') { Some(self.expression()?) } else { None };
        Ok(ParameterDeclaration { pattern, ty, default, variadic })
    }
}
