//! Types as the host sees them: one named struct for each instance, with its symbolic sizes left open.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::elaborator::{Elaborator, Outcome};
use super::quantized::quantization_of;
use super::scope::{LIBRARY, Space, TOP};
use super::types::{Generic, InstanceId, Ty};
use super::{Field, Struct, Type};
use crate::dim::{Atom, Dim};

#[derive(Default)]
pub(super) struct Exports {
    /// Each after those that its fields use.
    pub structs: Vec<Arc<Struct>>,
    done: FxHashMap<InstanceId, Arc<Struct>>,
    /// The name and the docs of the `pub type` that names an instance.
    pub aliases: FxHashMap<InstanceId, (Arc<str>, String)>,
    taken: FxHashSet<String>,
    identities: FxHashMap<InstanceId, Identity>,
}

/// What tells a type from the others, in whichever block it is written.
#[derive(Clone, Copy)]
struct Identity {
    key: u64,
    /// Whether the source that is being compiled declares any part of it.
    is_own: bool,
}

/// The open sizes of an instance: the symbol that each becomes, and its value where the instance is used.
type Open = Vec<(Arc<str>, Dim)>;

fn opened(dim: &Dim, name: &str, open: &mut Open) -> Dim {
    if dim.as_const().is_some() {
        return dim.clone();
    }
    let mut name = name.to_string();
    while open.iter().any(|(known, _)| **known == name) {
        name.push('_');
    }
    open.push((name.as_str().into(), dim.clone()));
    Dim::symbol(&name)
}

impl Elaborator<'_> {
    pub(super) fn export(&mut self, ty: &Ty) -> Outcome<Type> {
        Ok(match ty {
            Ty::Tensor(dtype, shape) => Type::Tensor { dtype: *dtype, shape: shape.clone() },
            Ty::Tuple(parts) => Type::Tuple(parts.iter().map(|part| self.export(part)).collect::<Outcome<_>>()?),
            Ty::Array(element, length) => Type::Array(Box::new(self.export(element)?), *length),
            Ty::Struct(id) => {
                let (general, open) = self.general_instance(*id)?;
                let (names, sizes) = open.into_iter().unzip();
                Type::Struct { instance: self.export_struct(general, names)?, sizes }
            }
        })
    }

    /// The instance with a symbol of its own for each symbolic size, so that `Lm<V>` and `Lm<N + 1>` are one struct.
    pub(super) fn general_instance(&mut self, id: InstanceId) -> Outcome<(InstanceId, Open)> {
        let mut open = Vec::new();
        match self.generalise(&Ty::Struct(id), &mut open)? {
            Ty::Struct(general) => Ok((general, open)),
            _ => unreachable!("a struct stays a struct"),
        }
    }

    fn generalise(&mut self, ty: &Ty, open: &mut Open) -> Outcome<Ty> {
        self.descend(self.span, |this| {
            Ok(match ty {
                Ty::Tensor(dtype, shape) => {
                    Ty::Tensor(*dtype, shape.iter().map(|dim| opened(dim, "N", open)).collect())
                }
                Ty::Tuple(parts) => {
                    Ty::Tuple(parts.iter().map(|part| this.generalise(part, open)).collect::<Outcome<_>>()?)
                }
                Ty::Array(element, length) => Ty::Array(Rc::new(this.generalise(element, open)?), *length),
                // Its shapes follow from no generic argument, so it keeps the symbols that it has.
                Ty::Struct(id) if this.instances[*id].declared.is_some() => {
                    this.keep_symbols(ty, open);
                    ty.clone()
                }
                Ty::Struct(id) => {
                    let instance = this.instances[*id].clone();
                    let mut arguments = Vec::new();
                    for (parameter, argument) in instance.definition.item.generics.iter().zip(&instance.arguments) {
                        arguments.push(Some(match argument {
                            Generic::Size(dim) => Generic::Size(opened(dim, &parameter.name.text, open)),
                            Generic::Type(ty) => Generic::Type(this.generalise(ty, open)?),
                            flag => flag.clone(),
                        }));
                    }
                    this.instantiate(instance.definition, arguments)?
                }
            })
        })
    }

    fn keep_symbols(&self, ty: &Ty, open: &mut Open) {
        let mut keep = |dim: &Dim| {
            dim.visit(&mut |atom| match atom {
                Atom::Symbol(name) if open.iter().all(|(known, _)| known != name) => {
                    open.push((name.clone(), atom.clone().into()))
                }
                _ => {}
            })
        };
        match ty {
            Ty::Tensor(_, shape) => shape.iter().for_each(keep),
            Ty::Tuple(parts) => parts.iter().for_each(|part| self.keep_symbols(part, open)),
            Ty::Array(element, _) => self.keep_symbols(element, open),
            Ty::Struct(id) => {
                let instance = &self.instances[*id];
                instance.arguments.iter().for_each(|argument| {
                    if let Generic::Size(dim) = argument {
                        keep(dim)
                    }
                });
                for field in instance.fields.iter() {
                    self.keep_symbols(&field.ty, open);
                }
            }
        }
    }

    fn export_struct(&mut self, id: InstanceId, open_sizes: Vec<Arc<str>>) -> Outcome<Arc<Struct>> {
        if let Some(done) = self.exports.done.get(&id) {
            return Ok(done.clone());
        }
        let instance = self.instances[id].clone();
        let (mut fields, mut leaves) = (Vec::new(), Vec::new());
        for (index, field) in instance.fields.iter().enumerate() {
            let (name, ty) = (field.declaration.name.text.clone(), self.export(&field.ty)?);
            let mut own = ty.leaves(&name);
            self.spend(own.len())?;
            for leaf in own.iter_mut() {
                leaf.trained &= field.declaration.trained;
                leaf.quantization =
                    leaf.quantization.or(quantization_of(instance.definition).filter(|_| leaf.shape.len() == 3));
            }
            self.initialise_field(id, index, &mut own)?;
            leaves.append(&mut own);
            let span = (instance.definition.file != LIBRARY).then_some(field.declaration.name.span);
            fields.push(Field { name, docs: field.declaration.docs.clone(), span, ty });
        }
        let (item, alias) = (instance.definition.item, self.exports.aliases.get(&id));
        let docs = alias.map(|(_, docs)| docs).filter(|docs| !docs.is_empty()).unwrap_or(&item.docs).clone();
        let mut name = self.rust_name(id);
        let (module, definition) = (self.module, instance.definition);
        let in_module = !matches!(module.scope(definition.file).module, TOP | LIBRARY);
        let clashes = |name: &str| match module.lookup(TOP, name) {
            Some(other) if in_module => other.identity() != definition.identity(),
            other => other.is_some() && name != instance.name(),
        };
        while self.exports.taken.contains(&name) || alias.is_none() && clashes(&name) {
            name.push('_');
        }
        self.exports.taken.insert(name.clone());
        let span = (instance.definition.file != LIBRARY).then_some(item.name.span);
        let (spelling, is_rng) = (instance.spelling.clone(), instance.is_library("Rng") && instance.declared.is_none());
        let is_at_top = alias.is_some()
            || module.scope(definition.file).module == TOP
            || in_module && module.binding(TOP, Space::Items, &name).is_some_and(|binding| binding.public);
        let is_plain = instance.arguments.is_empty() && instance.declared.is_none() && definition.file != LIBRARY;
        let Identity { key, is_own } = self.identity(&Ty::Struct(id));
        let may_have_twins = !(is_own || is_plain || is_rng);
        let done = Arc::new(Struct {
            name,
            spelling,
            docs,
            span,
            key,
            is_at_top,
            may_have_twins,
            is_rng,
            open_sizes,
            fields,
            leaves,
        });
        self.exports.structs.push(done.clone());
        self.exports.done.insert(id, done.clone());
        Ok(done)
    }

    fn identity(&mut self, ty: &Ty) -> Identity {
        let (mut hasher, mut is_own) = (DefaultHasher::new(), false);
        let mut parts = Vec::new();
        std::mem::discriminant(ty).hash(&mut hasher);
        match ty {
            Ty::Tensor(..) => self.spell(ty).hash(&mut hasher),
            Ty::Tuple(all) => parts.extend(all.iter().cloned()),
            Ty::Array(element, length) => {
                length.hash(&mut hasher);
                parts.push((**element).clone());
            }
            Ty::Struct(id) if let Some(known) = self.exports.identities.get(id) => return *known,
            Ty::Struct(id) => {
                let instance = &self.instances[*id];
                let file = instance.definition.file;
                let unit = (file != LIBRARY).then(|| &self.module.units[self.module.files[file].unit]);
                (unit.map(|unit| (&unit.key, file - unit.root)), instance.name()).hash(&mut hasher);
                is_own = self.module.is_own(file);
                for argument in &instance.arguments {
                    match argument {
                        Generic::Type(ty) => {
                            parts.len().hash(&mut hasher);
                            parts.push(ty.clone());
                        }
                        value => self.spell_generic(value).hash(&mut hasher),
                    }
                }
                if instance.declared.is_some() {
                    parts.extend(instance.fields.iter().map(|field| field.ty.clone()));
                }
            }
        }
        for part in &parts {
            let part = self.identity(part);
            part.key.hash(&mut hasher);
            is_own |= part.is_own;
        }
        let identity = Identity { key: hasher.finish(), is_own };
        if let Ty::Struct(id) = ty {
            self.exports.identities.insert(*id, identity);
        }
        identity
    }

    fn rust_name(&self, id: InstanceId) -> String {
        let instance = &self.instances[id];
        if let Some((name, _)) = self.exports.aliases.get(&id) {
            return name.to_string();
        } else if let Some(declared) = instance.declared {
            return self.rust_name(declared) + "_Reshaped";
        }

        let shown = instance.definition.item.generics.iter().zip(&instance.arguments).zip(&instance.defaulted);
        let shown: Vec<_> = shown.filter(|(_, defaulted)| !**defaulted).map(|(pair, _)| pair).collect();
        let mut name = instance.name().to_string();
        for (parameter, argument) in shown.iter().filter(|_| !shown.iter().all(|(_, argument)| argument.is_open())) {
            if parameter.default.is_some() || argument.is_open() {
                name = format!("{name}_{}", parameter.name.text);
            }
            match argument {
                Generic::Type(ty) => name = format!("{name}_{}", self.name_part(ty)),
                _ if argument.is_open() => {}
                _ => name = format!("{name}_{}", self.spell_generic(argument).replace('-', "Minus")),
            }
        }
        name.chars().take(200).collect()
    }

    fn name_part(&self, ty: &Ty) -> String {
        match ty {
            Ty::Struct(id) => self.rust_name(*id),
            Ty::Array(element, length) => format!("{}_{length}", self.name_part(element)),
            Ty::Tuple(parts) => parts.iter().take(8).map(|part| self.name_part(part)).collect::<Vec<_>>().join("_"),
            Ty::Tensor(..) => {
                let spelling = self.spell(ty);
                spelling
                    .split(|c: char| !c.is_alphanumeric())
                    .filter(|word| !word.is_empty())
                    .collect::<Vec<_>>()
                    .join("_")
            }
        }
    }
}
