//! Sorting and top-k, as a merge sort with a thread for each element.
//!
//! A launch merges each few neighbouring runs of a row into one. An element's place is the number of elements that come
//! before it, which its thread finds by a binary search of each run. A run keeps only as many elements as the result
//! has, so the launches of a top-k shrink quickly.

use tensor_abi::DType;

use super::{THREADS, Workspace};
use crate::dim::Dim;
use crate::gpu::build::{self, Array, Builder, Built, Context};
use crate::gpu::form::{Expr, Type};
use crate::graph::{Id, MapOp};
use crate::lower::Pointer;
use crate::routines::argsort::Argsort;

/// The runs that the first launch merges, which are single elements and fill one line of the cache.
const FIRST_FAN: i64 = 32;

/// The runs that a later launch merges. Four take half the launches that two do, for half as many searches again.
const FAN: i64 = 4;

/// Sorted runs, each from the place in its row where the elements that it was made of begin.
#[derive(Clone)]
struct Runs {
    keys: Pointer,
    positions: Pointer,
}

pub struct Sort<'a> {
    pub context: Context<'a>,
    pub routine: &'a Argsort,
    pub node: Id,
    /// The operand's rows and their length.
    pub shape: &'a [Dim],
    pub operand: Pointer,
    pub result: Pointer,
}

impl Sort<'_> {
    pub fn launches(&self, workspace: &mut Workspace) -> Vec<Built> {
        let key = if self.operand.dtype == DType::I64 { DType::I64 } else { DType::I32 };
        let (length, count) = (self.context.sizes.bound(&self.shape[1]), Dim::product(self.shape));
        let (mut launches, mut from, mut width, mut fan) = (Vec::new(), None, 1, FIRST_FAN);
        while width * fan < length {
            let [keys, positions] = [key, DType::I32].map(|dtype| workspace.add(self.node, dtype, count.clone()));
            let to = Runs { keys, positions };
            launches.push(self.merge(width, fan, from.as_ref(), Some(&to)));
            (from, width, fan) = (Some(to), width * fan, FAN);
        }
        launches.push(self.merge(width, fan, from.as_ref(), None));
        launches
    }

    /// An integer that orders as the element at `index` does: of the operand if there are no runs yet.
    fn key(&self, b: &mut Builder, from: Option<&Runs>, index: &Expr) -> Expr {
        if let Some(runs) = from {
            let keys = array(b, &runs.keys, "keys");
            return b.load(keys, index);
        }
        let operand = array(b, &self.operand, "x");
        let mut key = b.load(operand, index);
        if operand.dtype.is_float() {
            // The two zeros are equal, and so are all NaNs, which come after infinity.
            let (bits, greatest) = (key.bitcast(Type::I32), i64::from(i32::MAX));
            let magnitude = b.name(&bits & greatest);
            let signed = bits.less(0).select(Expr::from(0) - &magnitude, &magnitude);
            key = magnitude.at_most(i64::from(f32::INFINITY.to_bits())).select(signed, greatest);
        }
        b.name(if self.routine.descending { build::map(MapOp::Not, dtype_of(&key), &[&key]) } else { key })
    }

    /// Merges each `fan` runs that were made of `width` elements, into new runs or else into the result.
    fn merge(&self, width: i64, fan: i64, from: Option<&Runs>, to: Option<&Runs>) -> Built {
        let (rows, length, kept) = (&self.shape[0], &self.shape[1], &self.routine.kept);
        let (runs, longest) = (length.div_ceil(&width.into()), kept.minimum(&width.into()));
        let (mut b, count) = (Builder::new(self.context, THREADS), rows * &runs * &longest);
        let number = b.name(b.group() * b.threads + b.thread());
        let [row, run, slot] = b.digits(&number, [rows, &runs, &longest]);
        let [length, kept, runs, longest] = [length, kept, &runs, &longest].map(|size| b.size(size));
        let is_inside = number.less(b.size(&count)) & (&run * width + &slot).less(&length);
        b.when(&is_inside, |b| {
            let (start, first) = (b.name(&row * &length), b.name(&run / fan * fan));
            let own = b.name(&start + &run * width + &slot);
            let (key, place) = (self.key(b, from, &own), b.mutable(&slot));
            b.repeat([first.clone(), (&first + fan).min(&runs), 1.into()], |b, other| {
                b.when(&!other.equals(&run), |b| {
                    let size = b.name(longest.min(&length - &other * width));
                    let found = search(b, width, &size, |b, at| {
                        let theirs = self.key(b, from, &(&start + &other * width + at));
                        let [less, equal] =
                            [MapOp::Lt, MapOp::Eq].map(|op| build::map(op, dtype_of(&key), &[&theirs, &key]));
                        less | equal & other.less(&run)
                    });
                    b.assign(&place, &place + found);
                });
            });
            b.when(&place.less(&kept), |b| {
                let position = match from {
                    Some(from) => {
                        let positions = array(b, &from.positions, "positions");
                        b.load(positions, &own)
                    }
                    None => run.clone(),
                };
                if let Some(to) = to {
                    let index = b.name(&start + &first * width + &place);
                    let (keys, positions) = (array(b, &to.keys, "merged keys"), array(b, &to.positions, "merged"));
                    b.store(keys, &index, &key);
                    b.store(positions, &index, &position);
                } else {
                    let order = array(b, &self.result, "order");
                    b.store(order, &(&row * &kept + &place), &build::cast(&position, DType::I32, DType::I64));
                }
            });
        });
        b.finish("sort", count.div_ceil(&THREADS.into()))
    }
}

fn array(b: &mut Builder, pointer: &Pointer, name: &str) -> Array {
    b.buffer(pointer, || name.into())
}

fn dtype_of(key: &Expr) -> DType {
    if key.ty() == Type::I64 { DType::I64 } else { DType::I32 }
}

/// How many of a run's `size` elements pass a test that only its first ones pass. `size` is from 1 to `width`, which
/// is a power of two.
fn search(b: &mut Builder, width: i64, size: &Expr, passes: impl Fn(&mut Builder, Expr) -> Expr) -> Expr {
    let (count, step) = (b.mutable(0), b.mutable(width));
    b.repeat([0.into(), (i64::from(width.ilog2()) + 1).into(), 1.into()], |b, _| {
        let more = b.name(&count + &step);
        b.when(&more.at_most(size), |b| {
            let passed = passes(b, &more - 1);
            b.assign(&count, passed.select(&more, &count));
        });
        b.assign(&step, &step / 2);
    });
    count
}
