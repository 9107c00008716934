//! The items of an `impl`: which one a name means for a type, and who may use it.

use std::cmp::Reverse;

use super::elaborator::{Elaborator, Frame, Outcome};
use super::scope::Definition;
use super::types::{Generic, Ty};
use crate::syntax::tree::{ItemKind, TypeKind};

/// An item of an `impl`, and the frame that the `impl` gives it.
pub(super) type Member<'m> = (Definition<'m>, Frame<'m>);

impl<'m> Elaborator<'m> {
    /// The item of this name in an `impl` for `ty`, if it may be used here.
    pub(super) fn member(&mut self, ty: &Ty, name: &str) -> Outcome<Option<Member<'m>>> {
        self.find_member(ty, name, false)
    }

    /// The same, be it private or not.
    pub(super) fn any_member(&mut self, ty: &Ty, name: &str) -> Outcome<Option<Member<'m>>> {
        self.find_member(ty, name, true)
    }

    fn find_member(&mut self, ty: &Ty, name: &str, with_private: bool) -> Outcome<Option<Member<'m>>> {
        let &Ty::Struct(id) = ty else { return Ok(None) };
        let (module, from, home) = (self.module, self.frame.file, self.instances[id].definition.file);
        let mut all = module.members(from, name);
        // Those around the caller come first, innermost first, and then the type's own. So an `impl` in one module
        // cannot change what the code of another means.
        all.sort_by_key(|found| {
            let own = module.scope(found.file).module;
            (Reverse(module.is_inside(from, found.file).then_some(own)), own != module.scope(home).module)
        });
        for found in all {
            if (with_private || self.may_use(found, ty))
                && let Some(frame) = self.impl_frame(found, ty)?
            {
                return Ok(Some((found, frame)));
            }
        }
        Ok(None)
    }

    /// There are no traits, so generic code may use the private items of a type whose own module called it.
    fn may_use(&self, member: Definition<'m>, ty: &Ty) -> bool {
        let sees = |file| self.module.is_inside(file, member.file);
        let is_at_home = matches!(ty, Ty::Struct(id) if sees(self.instances[*id].definition.file));
        member.item.public
            || sees(self.frame.file)
            || is_at_home && self.calls.iter().filter_map(|call| call.callee).any(|callee| sees(callee.file))
    }

    pub(super) fn member_names(&mut self, ty: &Ty) -> Vec<&'m str> {
        let members = self.module.all_members();
        members
            .filter(|&found| self.may_use(found, ty) && matches!(self.impl_frame(found, ty), Ok(Some(_))))
            .map(|found| &*found.item.name.text)
            .collect()
    }

    /// Returns an error if `ty` has an item of this name. It is for when [`Elaborator::member`] has found none.
    pub(super) fn refuse_private(&mut self, ty: &Ty, name: &str) -> Outcome<()> {
        if self.any_member(ty, name)?.is_some() {
            refuse!(self, "`{name}` of `{}` is private; declare it `pub`", self.spell(ty));
        }
        Ok(())
    }

    pub(super) fn impl_frame(&mut self, member: Definition<'m>, ty: &Ty) -> Outcome<Option<Frame<'m>>> {
        let (Some(within), &Ty::Struct(id)) = (member.within, ty) else { return Ok(None) };
        let instance = self.instances[id].clone();
        let TypeKind::Named(target, arguments) = &within.target.kind else { return Ok(None) };
        let Some(named) = self.module.lookup(member.file, &target.text) else { return Ok(None) };
        let is_alias = matches!(named.item.kind, ItemKind::Alias(_));
        if !is_alias && named.identity() != instance.definition.identity() {
            return Ok(None);
        }
        let frame = Frame { inferred: [&member.item.generics, &within.generics], ..Frame::new(member.file) };
        self.in_frame(frame, |this| {
            let (actual, mut deferred) = (Generic::Type(ty.clone()), Vec::new());
            if !(this.match_type(&within.target, &actual, &mut deferred)? && this.settle(deferred)?) {
                return Ok(None);
            } else if arguments.is_empty() && !is_alias {
                this.frame.generics = instance.frame().generics;
            }
            this.frame.generics.push(("Self", actual));
            Ok(Some(std::mem::take(&mut this.frame)))
        })
    }
}
