//! Which names may stand at a token, and which of them its own is.

use rustc_hash::FxHashSet;

use super::{Cursor, contains};
use crate::elaborate::scope::{Binding, Definition, FileId, LIBRARY, Space, Target};
use crate::syntax::tree::{Expr, ExprKind, FieldDeclaration, ItemKind, Name, TypeExpr, TypeKind};
use crate::syntax::{SpanId, limits};

#[derive(Clone, Copy)]
pub(super) enum Named<'m> {
    Variable(&'m Name),
    /// A generic parameter or a symbolic size.
    Size(&'m Name),
    Field(&'m FieldDeclaration),
    /// These two have the name that they go by here, which `use … as` may have changed.
    Item(&'m str, Definition<'m>),
    Module(&'m str, FileId),
}

impl<'m> Named<'m> {
    pub fn name(self) -> &'m str {
        match self {
            Named::Variable(name) | Named::Size(name) | Named::Field(FieldDeclaration { name, .. }) => &name.text,
            Named::Item(name, _) | Named::Module(name, _) => name,
        }
    }

    fn item(definition: Definition<'m>) -> Named<'m> {
        Named::Item(&definition.item.name.text, definition)
    }
}

impl<'m> Cursor<'m> {
    /// What could be written here, each name once.
    pub(super) fn choices(&self) -> Vec<Named<'m>> {
        let mut all = match (self.receiver(), self.path()) {
            (Some((receiver, _)), _) => {
                let structs = self.structs_of(receiver).unwrap_or_default();
                self.parts_of(&structs).into_iter().chain(self.functions()).collect()
            }
            (_, Some(path)) => self.inside(&path),
            _ => self.in_scope(),
        };
        let mut seen = FxHashSet::default();
        all.retain(|named| seen.insert(named.name()));
        all
    }

    pub(super) fn meanings(&self) -> Vec<Named<'m>> {
        let word = self.word(0);
        if let Some(declared) = self.declared().or_else(|| self.label()) {
            return declared;
        } else if let Some((receiver, is_call)) = self.receiver() {
            return self.member_meanings(receiver, is_call);
        } else if word == "Self" {
            return self.struct_named(word).map(Named::item).into_iter().collect();
        }
        let mut all = self.path().map_or_else(|| self.in_scope(), |path| self.inside(&path));
        all.retain(|named| named.name() == word);
        // A module and a function may share a name, and a tensor does not hide a function: `let grad = grad(loss, model)`.
        let next = self.module.sources.text(SpanId(self.token.0 + 1).into());
        let is_step = next == Some(":") && !matches!(all[..], [Named::Variable(_), ..]);
        let preferred = all.iter().find(|named| match named {
            Named::Module(..) => is_step,
            Named::Item(..) => next == Some("(") && !all.iter().any(|local| self.may_be_called(*local)),
            _ => false,
        });
        preferred.or(all.first()).copied().into_iter().collect()
    }

    /// Whether it is a variable that is not known to be a tensor or a number.
    fn may_be_called(&self, named: Named<'m>) -> bool {
        let Named::Variable(name) = named else { return false };
        self.analysis.observations.get(name.span).is_none_or(|observed| !observed.structs.is_empty())
    }

    /// A layer's field or method comes before a function, which any value can call as a method.
    fn member_meanings(&self, receiver: &Expr, is_call: bool) -> Vec<Named<'m>> {
        let (word, known) = (self.word(0), self.structs_of(receiver));
        let users = || self.module.all_items().filter(|found| found.file != LIBRARY).collect();
        let mut all = self.parts_of(&known.clone().unwrap_or_else(users));
        all.retain(|named| named.name() == word && (is_call || matches!(named, Named::Field(_))));
        if is_call && (all.is_empty() || known.is_none()) {
            all.extend(self.functions().find(|named| named.name() == word));
        }
        all
    }

    /// The item, field, module or `use` whose own name the token is.
    fn declared(&self) -> Option<Vec<Named<'m>>> {
        let is_here = |name: &Name| contains(name.span, self.token);
        let mut uses = self.module.files[self.file].uses.iter();
        if let Some(each) = uses.find(|each| is_here(&each.item) || is_here(&each.name)) {
            let found = Space::ALL.map(|space| self.module.binding(self.file, space, &each.name.text));
            return Some(found.into_iter().filter_map(|binding| self.bound(&each.item.text, binding?)).collect());
        }
        let mut modules = self.module.files.iter().flat_map(|scope| &scope.declared[Space::Modules]);
        if let Some((name, binding)) = modules.find(|(_, binding)| contains(binding.span, self.token)) {
            return Some(self.bound(name, *binding).into_iter().collect());
        }
        let item = self.item?;
        if is_here(&item.item.name) {
            return Some(vec![Named::item(item)]);
        }
        fields_of(item).iter().find(|field| is_here(&field.name)).map(|field| vec![Named::Field(field)])
    }

    /// For the name of an argument, nothing; for that of a field in a struct literal, the field.
    fn label(&self) -> Option<Vec<Named<'m>>> {
        let is_here = |name: &Name| contains(name.span, self.token);
        self.expressions().find_map(|expr| match &expr.kind {
            ExprKind::Call(_, arguments) | ExprKind::Method(.., arguments) => {
                arguments.iter().any(|argument| argument.name.as_ref().is_some_and(is_here)).then(Vec::new)
            }
            // In `State { x }` it is a variable too, which is the more useful.
            ExprKind::Struct(literal)
                if literal.fields.iter().any(|(name, it)| is_here(name) && it.span != name.span) =>
            {
                let TypeKind::Named(name, _) = &literal.ty.kind else { return None };
                let fields = fields_of(self.struct_named(&name.text)?).iter();
                Some(fields.filter(|field| &*field.name.text == self.word(0)).map(Named::Field).collect())
            }
            _ => None,
        })
    }

    /// If the token follows a dot: what stands before that, and whether arguments follow.
    fn receiver(&self) -> Option<(&'m Expr, bool)> {
        self.expressions().find_map(|expr| match &expr.kind {
            ExprKind::Field(receiver, name) if contains(name.span, self.token) => Some((&**receiver, false)),
            ExprKind::Method(receiver, name, ..) if contains(name.span, self.token) => Some((&**receiver, true)),
            _ => None,
        })
    }

    /// If the token follows a `::`: the path before that.
    fn path(&self) -> Option<String> {
        for each in &self.module.files[self.file].uses {
            // In `use a::{b, c}` the steps are not all next to one another.
            if let Some(at) = each.path.iter().chain([&each.item]).position(|step| contains(step.span, self.token)) {
                let steps: Vec<&str> = each.path[..at].iter().map(|step| &*step.text).collect();
                return (at > 0).then(|| steps.join("::"));
            }
        }
        // A step and its two colons are three tokens.
        let backs = (3..).step_by(3).take_while(|back| self.word(back - 1) == ":" && self.word(back - 2) == ":");
        let mut steps: Vec<&str> = backs.map(|back| self.word(back)).collect();
        steps.reverse();
        (!steps.is_empty()).then(|| steps.join("::"))
    }

    fn in_scope(&self) -> Vec<Named<'m>> {
        let items = self.module.items(self.file).map(|(name, found)| Named::Item(name, found));
        self.locals().into_iter().chain(items).chain(self.names_of(self.file, Space::Modules)).collect()
    }

    fn functions(&self) -> impl Iterator<Item = Named<'m>> {
        self.module.items(self.file).filter_map(|(name, found)| match &found.item.kind {
            ItemKind::Function(function) if !function.parameters.is_empty() => Some(Named::Item(name, found)),
            _ => None,
        })
    }

    /// What `path::` may be followed by.
    fn inside(&self, path: &str) -> Vec<Named<'m>> {
        match self.module.module_named(self.file, path) {
            Some(module) => Space::ALL.into_iter().flat_map(|space| self.names_of(module, space)).collect(),
            None => self.struct_named(path).map(|owner| self.members_of(owner)).unwrap_or_default(),
        }
    }

    /// Those that may be used from here.
    fn names_of(&self, module: FileId, space: Space) -> Vec<Named<'m>> {
        let mut all = self.module.bindings(module, space);
        all.retain(|(_, binding)| binding.public || self.module.is_inside(self.file, module));
        all.into_iter().filter_map(|(name, binding)| self.bound(name, binding)).collect()
    }

    fn bound(&self, name: &'m str, binding: Binding) -> Option<Named<'m>> {
        match binding.target {
            Target::Module(module) => Some(Named::Module(name, module)),
            _ => Some(Named::Item(name, self.module.definition(binding)?)),
        }
    }

    /// The structs that an expression is an instance of: none for a tensor, and `None` if that is not known.
    fn structs_of(&self, expr: &Expr) -> Option<Vec<Definition<'m>>> {
        match (self.analysis.observations.get(expr.span), &expr.kind) {
            (Some(observed), _) => {
                Some(self.module.all_items().filter(|found| observed.structs.contains(&found.identity())).collect())
            }
            (None, ExprKind::Name(name, _)) if &*name.text == "self" => Some(vec![self.struct_named("Self")?]),
            _ => None,
        }
    }

    /// The fields and the methods of each struct.
    fn parts_of(&self, structs: &[Definition<'m>]) -> Vec<Named<'m>> {
        let fields = structs.iter().flat_map(|&owner| fields_of(owner)).map(Named::Field);
        let owners = structs.iter().filter(|owner| matches!(owner.item.kind, ItemKind::Struct(_)));
        let members = owners.flat_map(|&owner| self.members_of(owner));
        let is_method =
            |named: &Named<'_>| matches!(named, Named::Item(_, it) if matches!(it.item.kind, ItemKind::Function(_)));
        fields.chain(members.filter(is_method)).collect()
    }

    /// The items of each `impl` of a struct, whatever its generic arguments.
    fn members_of(&self, owner: Definition<'m>) -> Vec<Named<'m>> {
        let is_of_owner = |member: &Definition<'m>| {
            let target = member.within.and_then(|within| self.struct_behind(member.file, &within.target));
            target.is_some_and(|target| target.identity() == owner.identity())
        };
        let usable = self.module.all_members().filter(|member| member.item.public || member.file != LIBRARY);
        usable.filter(is_of_owner).map(Named::item).collect()
    }

    fn struct_named(&self, name: &str) -> Option<Definition<'m>> {
        if name == "Self" {
            return self.struct_behind(self.file, &self.item?.within?.target);
        }
        let found = self.module.lookup(self.file, name)?;
        match &found.item.kind {
            ItemKind::Alias(target) => self.struct_behind(found.file, target),
            _ => Some(found),
        }
    }

    /// The struct that a type names, through any aliases.
    fn struct_behind(&self, mut file: FileId, mut ty: &'m TypeExpr) -> Option<Definition<'m>> {
        // Aliases may go in a circle.
        for _ in 0..limits::NESTING {
            let TypeKind::Named(name, _) = &ty.kind else { break };
            let found = self.module.lookup(file, &name.text)?;
            let ItemKind::Alias(target) = &found.item.kind else { return Some(found) };
            (file, ty) = (found.file, target);
        }
        None
    }
}

fn fields_of(definition: Definition<'_>) -> &[FieldDeclaration] {
    if let ItemKind::Struct(fields) = &definition.item.kind { fields } else { &[] }
}
