//! Structs of tensors: what the macro's types have in common.

mod image;
#[cfg(feature = "std")]
mod initial;
mod rng;
pub(crate) mod twins;

#[cfg(feature = "files")]
use std::path::Path;
#[cfg(feature = "std")]
use std::vec::Vec;

pub use image::Image;
pub use rng::Rng;

use crate::element::Element;
use crate::error::{Result, error};
use crate::schema::{self, Schema};
use crate::tensor::{AnyTensor, Tensor};
#[cfg(feature = "std")]
use crate::tensor::{Tensors, map::join};

/// A tensor, or an array, tuple or struct of them. The leaves are visited in the order of the source.
#[doc(hidden)]
pub trait Leaves {
    /// With every tensor empty.
    fn empty() -> Self;
    fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a AnyTensor));
    fn visit_mut<'a>(&'a mut self, visit: &mut dyn FnMut(&'a mut AnyTensor));
}

/// A struct declared in `tensor!`, or an [`Rng`]. Its tensors are its leaves, named by dotted path: `h.0.qkv.weight`.
pub trait Tree: Leaves + Sized {
    #[doc(hidden)]
    const SCHEMA: &'static Schema;

    /// Gives each leaf its initial value. `sizes` has the value of each generic size that was left open.
    #[cfg(feature = "std")]
    fn try_init(sizes: &[usize], rng: &mut Rng) -> Result<Self> {
        assemble(Self::SCHEMA.initial_leaves(sizes, rng)?)
    }

    /// Builds the struct from what `leaf` gives for each path. Shapes are checked when a function is called.
    fn from_leaves(mut leaf: impl FnMut(&'static str) -> Result<AnyTensor>) -> Result<Self> {
        assemble_with(&mut |at| leaf(Self::SCHEMA.leaves[at].path))
    }

    /// The leaves as the bytes of an [`Image`], for a build script to write.
    #[cfg(feature = "std")]
    fn to_image(&self) -> Result<Vec<u8>> {
        Image::bytes_of(&self.leaves())
    }

    /// A struct whose leaves are read where they lie in the image. Without `std` they cannot be written.
    fn from_image(image: &'static Image) -> Result<Self> {
        // SAFETY: the image is borrowed for good, and the leaves are read-only.
        unsafe { image::read(core::ptr::from_ref(image).cast_mut(), false) }
    }

    /// A struct whose leaves are read and written where they lie in the image, as for training without an allocator.
    fn from_image_mut(image: &'static mut Image) -> Result<Self> {
        // SAFETY: the image is ours for good.
        unsafe { image::read(image, true) }
    }

    /// Each leaf with its path.
    #[cfg(feature = "std")]
    fn leaves(&self) -> Vec<(&'static str, &AnyTensor)> {
        let (mut leaves, mut paths) = (Vec::new(), Self::SCHEMA.paths());
        self.visit(&mut |leaf| leaves.extend(paths.next().map(|path| (path, leaf))));
        leaves
    }

    /// Each leaf with its path, for writing. A leaf must keep its element type.
    #[cfg(feature = "std")]
    fn leaves_mut(&mut self) -> Vec<(&'static str, &mut AnyTensor)> {
        let (mut leaves, mut paths) = (Vec::new(), Self::SCHEMA.paths());
        self.visit_mut(&mut |leaf| leaves.extend(paths.next().map(|path| (path, leaf))));
        leaves
    }

    /// The leaf at `path`.
    fn leaf(&self, path: &str) -> Option<&AnyTensor> {
        let (mut found, mut paths) = (None, Self::SCHEMA.paths());
        self.visit(&mut |leaf| found = if paths.next() == Some(path) { Some(leaf) } else { found });
        found
    }

    /// Moves the leaves into a struct with the same paths, types and shapes, such as one from another `tensor!` block.
    #[cfg(feature = "std")]
    fn convert<Other: Tree>(self) -> Result<Other> {
        assemble(Other::SCHEMA.adopt(Self::SCHEMA.name, &self.leaves())?)
    }

    /// A copy as a struct with the same paths and shapes, but other float types or quantisations. This is how a model is
    /// quantised.
    #[cfg(feature = "std")]
    fn cast<Other: Tree>(&self) -> Result<Other> {
        assemble(Other::SCHEMA.cast(Self::SCHEMA.name, &self.leaves())?)
    }

    /// Marks each trained leaf as [`Tensor::require_grad`] does.
    #[cfg(feature = "eager")]
    #[must_use]
    fn require_grad(mut self) -> Self {
        let leaves = self.leaves_mut().into_iter().zip(Self::SCHEMA.leaves);
        leaves.filter(|(_, schema)| schema.trained).for_each(|((_, leaf), _)| leaf.require_grad());
        self
    }

    /// Forgets the gradient of each leaf.
    #[cfg(feature = "eager")]
    fn clear_grad(&self) {
        self.visit(&mut AnyTensor::clear_grad);
    }

    /// Reads a file that holds exactly these leaves, in any format that [`Tensors::load`] reads.
    #[cfg(feature = "files")]
    fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, crate::files::LoadOptions::new())
    }

    /// Reads a checkpoint whose names, layouts or float types differ from the struct's.
    #[cfg(feature = "files")]
    fn load_with(path: impl AsRef<Path>, options: crate::files::LoadOptions<'_>) -> Result<Self> {
        assemble(crate::files::load_leaves(path.as_ref(), Self::SCHEMA, &options, &[])?.0)
    }

    /// Replaces the leaves that a checkpoint has, and keeps the others. It is an error if it has none of them. After an
    /// error no leaf has changed.
    #[cfg(feature = "files")]
    fn load_some(&mut self, path: impl AsRef<Path>, options: crate::files::LoadOptions<'_>) -> Result<()> {
        self.load_some_with_report(path, options).map(drop)
    }

    /// [`Tree::load_some`], which also says what was loaded and what was left.
    #[cfg(feature = "files")]
    fn load_some_with_report(
        &mut self,
        path: impl AsRef<Path>,
        options: crate::files::LoadOptions<'_>,
    ) -> Result<crate::files::LoadReport> {
        let (leaves, report) = crate::files::load_leaves(path.as_ref(), Self::SCHEMA, &options, &self.leaves())?;
        *self = assemble(leaves)?;
        Ok(report)
    }

    /// Writes a safetensors file. If it fails or is interrupted, what was at `path` stays whole.
    #[cfg(feature = "files")]
    fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_only(path, |_| true)
    }

    /// Writes the leaves whose paths `keep` accepts.
    #[cfg(feature = "files")]
    fn save_only(&self, path: impl AsRef<Path>, mut keep: impl FnMut(&str) -> bool) -> Result<()> {
        let mut leaves = self.leaves();
        leaves.retain(|(path, _)| keep(path));
        crate::files::save(path.as_ref(), &leaves, &crate::files::SaveOptions::new())
    }

    /// Writes a safetensors file whose names differ from the struct's.
    #[cfg(feature = "files")]
    fn save_with(&self, path: impl AsRef<Path>, options: crate::files::SaveOptions<'_>) -> Result<()> {
        crate::files::save(path.as_ref(), &self.leaves(), &options)
    }
}

#[cfg(feature = "std")]
impl Tensors {
    /// Adds each leaf of `tree` as `prefix.path`, or as `path` if the prefix is empty. The memory is shared.
    pub fn insert_tree(&mut self, prefix: &str, tree: &impl Tree) {
        for (path, leaf) in tree.leaves() {
            self.insert(&join(prefix, path), leaf.clone());
        }
    }
}

#[cfg(feature = "std")]
fn assemble<T: Tree>(leaves: Vec<AnyTensor>) -> Result<T> {
    let mut leaves = leaves.into_iter();
    assemble_with(&mut |_| leaves.next().ok_or_else(|| error!(Name, "`{}` lacks a leaf", T::SCHEMA.name)))
}

fn assemble_with<T: Tree>(leaf: &mut dyn FnMut(usize) -> Result<AnyTensor>) -> Result<T> {
    let (mut tree, mut outcome, mut at) = (T::empty(), Ok(()), 0);
    tree.visit_mut(&mut |place| {
        if outcome.is_ok() {
            outcome = leaf(at).and_then(|tensor| replace(place, tensor, &T::SCHEMA.leaves[at]));
        }
        at += 1;
    });
    outcome.map(|()| tree)
}

fn replace(place: &mut AnyTensor, tensor: AnyTensor, leaf: &schema::LeafSchema) -> Result<()> {
    let (path, rank) = (leaf.path, leaf.shape.len());
    if tensor.dtype() != place.dtype() {
        return Err(error!(Type, "`{path}` must be {}, but it is {}", place.dtype(), tensor.dtype()));
    } else if tensor.shape().len() != rank {
        return Err(error!(Shape, "`{path}` must have {rank} axes, but it is {:?}", tensor.shape()));
    }
    *place = tensor;
    Ok(())
}

impl<E: Element> Leaves for Tensor<E> {
    fn empty() -> Self {
        Tensor::default()
    }

    #[inline]
    fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a AnyTensor)) {
        visit(&self.any)
    }

    #[inline]
    fn visit_mut<'a>(&'a mut self, visit: &mut dyn FnMut(&'a mut AnyTensor)) {
        visit(&mut self.any)
    }
}

impl<T: Leaves, const N: usize> Leaves for [T; N] {
    fn empty() -> Self {
        core::array::from_fn(|_| T::empty())
    }

    fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a AnyTensor)) {
        self.iter().for_each(|part| part.visit(visit))
    }

    fn visit_mut<'a>(&'a mut self, visit: &mut dyn FnMut(&'a mut AnyTensor)) {
        self.iter_mut().for_each(|part| part.visit_mut(visit))
    }
}

macro_rules! tuples {
    () => {
        impl Leaves for () {
            fn empty() {}
            fn visit<'a>(&'a self, _: &mut dyn FnMut(&'a AnyTensor)) {}
            fn visit_mut<'a>(&'a mut self, _: &mut dyn FnMut(&'a mut AnyTensor)) {}
        }
    };
    ($first:ident $($rest:ident)*) => {
        #[allow(non_snake_case, reason = "each part is named after its type")]
        impl<$first: Leaves, $($rest: Leaves),*> Leaves for ($first, $($rest),*) {
            fn empty() -> Self {
                ($first::empty(), $($rest::empty()),*)
            }

            fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a AnyTensor)) {
                let ($first, $($rest),*) = self;
                $first.visit(visit);
                $($rest.visit(visit);)*
            }

            fn visit_mut<'a>(&'a mut self, visit: &mut dyn FnMut(&'a mut AnyTensor)) {
                let ($first, $($rest),*) = self;
                $first.visit_mut(visit);
                $($rest.visit_mut(visit);)*
            }
        }

        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);
