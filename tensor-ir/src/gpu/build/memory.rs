//! Loads and stores of elements, made of the form's accesses to raw words.

use tensor_abi::{DType, Repr};

use super::operators::wrap_to_i8;
use super::{Builder, Lanes};
use crate::dim::Dim;
use crate::gpu::form::{Access, Expr, Memory, Stmt, Type, VECTOR_BYTES, Variable};
use crate::lower::Pointer;

/// Elements of one type in a buffer or in shared memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Array {
    pub memory: Memory,
    pub dtype: DType,
}

impl Array {
    pub fn element_bytes(self) -> i64 {
        self.dtype.size() as i64
    }

    /// The most elements that one instruction moves.
    pub fn vector(self) -> i64 {
        VECTOR_BYTES / self.element_bytes()
    }

    pub fn access(self, index: Expr, count: i64) -> Access {
        Access { memory: self.memory, index, bytes: count * self.element_bytes() }
    }
}

const STATUS: Array = Array { memory: Memory::Status, dtype: DType::I32 };

pub fn load_failure(word: Variable) -> Stmt {
    Stmt::Load { words: vec![word], from: STATUS.access(0.into(), 1), guard: true.into() }
}

/// Element `position` of those in `words`.
fn unpack(words: &[Expr], dtype: DType, position: usize) -> Expr {
    let bits = 8 * dtype.size();
    let (word, shift) = (&words[position * bits / 32], (position * bits % 32) as i64);
    let field = || word.shift_right(shift) & Expr::bits((1 << bits) - 1);
    match dtype.repr() {
        Repr::F32 | Repr::I32 => word.bitcast(Type::of(dtype)),
        Repr::I64 => Expr::call("join", Type::I64, &[word, &words[2 * position + 1]]),
        Repr::BF16 if shift == 0 => word.shift_left(16).bitcast(Type::F32),
        Repr::BF16 => (word & Expr::bits(0xffff_0000)).bitcast(Type::F32),
        Repr::F16 => Expr::call("from_f16", Type::F32, &[&field()]),
        Repr::I8 => wrap_to_i8(field().bitcast(Type::I32)),
        Repr::U8 => field().bitcast(Type::I32),
        Repr::Bool => !field().equals(Expr::bits(0)),
    }
}

pub fn pack(values: &[Expr], dtype: DType) -> Vec<Expr> {
    let fields = |field: &dyn Fn(&Expr) -> Expr| {
        let word = |values: &[Expr]| {
            let shifted = values.iter().zip(0..).map(|(x, at)| field(x).shift_left(8 * dtype.size() as i64 * at));
            shifted.reduce(|word, field| word | field)
        };
        values.chunks(4 / dtype.size()).filter_map(word).collect()
    };
    match dtype.repr() {
        Repr::F32 | Repr::I32 => values.iter().map(|x| x.bitcast(Type::U32)).collect(),
        Repr::I64 => values
            .iter()
            .flat_map(|x| ["low_word", "high_word"].map(|half| Expr::call(half, Type::U32, &[x])))
            .collect(),
        Repr::BF16 => {
            let pair =
                |two: &[Expr]| Expr::call("pack_bf16", Type::U32, &[&two[0], two.get(1).unwrap_or(&0f32.into())]);
            values.chunks(2).map(pair).collect()
        }
        Repr::F16 => fields(&|x| Expr::call("to_f16", Type::U32, &[x])),
        Repr::I8 => fields(&|x| x.bitcast(Type::U32) & Expr::bits(255)),
        Repr::U8 => fields(&|x| x.bitcast(Type::U32)),
        Repr::Bool => fields(&|x| x.convert(Type::U32)),
    }
}

/// One element through a shuffle or any other function of words.
pub fn through_words(value: &Expr, dtype: DType, word: impl FnMut(Expr) -> Expr) -> Expr {
    let words: Vec<Expr> = pack(std::slice::from_ref(value), dtype).into_iter().map(word).collect();
    unpack(&words, dtype, 0)
}

impl Builder<'_> {
    /// The argument that points there.
    pub fn buffer(&mut self, pointer: &Pointer, name: impl FnOnce() -> String) -> Array {
        let known = self.buffers.iter().position(|(known, _)| known == pointer);
        let number = known.unwrap_or_else(|| self.declare(pointer, name()));
        Array { memory: Memory::Buffer(number), dtype: pointer.dtype }
    }

    /// The status, for a shader that makes a check.
    pub fn status(&mut self) -> Array {
        (self.interface.status, self.interface.checks) = (true, true);
        STATUS
    }

    pub fn shared(&mut self, dtype: DType, count: i64) -> Array {
        let (offset, element_bytes) = (self.shared, dtype.size() as i64);
        self.shared += (count * element_bytes + VECTOR_BYTES - 1) / VECTOR_BYTES * VECTOR_BYTES;
        self.interface.shared_bytes = self.interface.shared_bytes.max(self.shared);
        Array { memory: Memory::Shared { offset, element_bytes }, dtype }
    }

    /// Frees the shared memory that `body` takes. Whoever takes it next must pass a barrier before writing to it.
    pub fn with_shared<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.shared;
        let result = body(self);
        self.shared = before;
        result
    }

    /// Whether `count` elements from `index` can be moved as vectors.
    pub fn is_aligned(&self, array: Array, index: &Dim, count: i64) -> bool {
        let is_multiple = |dim: &Dim| self.context.sizes.is_multiple(dim, count.min(array.vector()));
        let Memory::Buffer(buffer) = array.memory else { return is_multiple(index) };
        let place = &self.buffers[buffer].0.place;
        is_multiple(index) && is_multiple(&place.offset) && place.strides.iter().all(is_multiple)
    }

    /// `count` elements from an aligned `index`, or zeros where `guard` is false.
    pub fn load_run(&mut self, array: Array, index: &Expr, count: i64, guard: &Expr) -> Vec<Expr> {
        let (each, mut values) = (count.min(array.vector()), Vec::new());
        for first in (0..count).step_by(each as usize) {
            let from = array.access(index + first, each);
            let words: Vec<Variable> = (0..(from.bytes / 4).max(1)).map(|_| self.fresh(Type::U32)).collect();
            let loaded: Vec<Expr> = words.iter().map(|&word| word.into()).collect();
            self.push(Stmt::Load { words, from, guard: guard.clone() });
            values.extend((0..each as usize).map(|position| unpack(&loaded, array.dtype, position)));
        }
        values
    }

    pub fn load(&mut self, array: Array, index: &Expr) -> Expr {
        self.load_run(array, index, 1, &true.into()).remove(0)
    }

    /// Stores from an aligned `index`, rounding to the array's type.
    pub fn store_run(&mut self, array: Array, index: &Expr, values: &[Expr]) {
        let mut allowed = Expr::from(true);
        if let Memory::Buffer(buffer) = array.memory {
            self.interface.buffers[buffer].written = true;
            if self.context.protected.get(self.buffers[buffer].0.place.storage) == Some(&true) {
                let failure = self.failure.unwrap_or_else(|| self.fresh(Type::U32));
                (self.failure, self.interface.status) = (Some(failure), true);
                allowed = Expr::from(failure).equals(Expr::bits(0));
            }
        }
        self.when(&allowed, |this| {
            for (values, number) in values.chunks(array.vector() as usize).zip(0..) {
                let to = array.access(index + number * array.vector(), values.len() as i64);
                this.push(Stmt::Store { to, words: pack(values, array.dtype) });
            }
        });
    }

    pub fn store(&mut self, array: Array, index: &Expr, value: &Expr) {
        self.store_run(array, index, std::slice::from_ref(value));
    }

    /// Where the lanes' elements start, if they are an aligned run.
    fn run_of(&mut self, array: Array, index: &Dim, lanes: &Lanes) -> Option<Expr> {
        let first = lanes.first_of_run(index)?;
        let is_vector = !self.differs_by_lane(&first) && self.is_aligned(array, &first, lanes.count as i64);
        is_vector.then(|| self.evaluate(&first, 0))
    }

    /// The element at `index` for each lane, or one for all.
    pub fn load_lanes(&mut self, array: Array, index: &Dim, lanes: &Lanes) -> Vec<Expr> {
        if let Some(first) = self.run_of(array, index, lanes) {
            return self.load_run(array, &first, lanes.count as i64, &true.into());
        }
        let distinct = if self.differs_by_lane(index) { lanes.count } else { 1 };
        let indices: Vec<Expr> = (0..distinct).map(|lane| self.evaluate(index, lane)).collect();
        indices.iter().map(|index| self.load(array, index)).collect()
    }

    /// `values` has one element for each lane.
    pub fn store_lanes(&mut self, array: Array, index: &Dim, lanes: &Lanes, values: &[Expr]) {
        if let Some(first) = self.run_of(array, index, lanes) {
            return self.store_run(array, &first, values);
        }
        for (lane, value) in values.iter().enumerate() {
            let index = self.evaluate(index, lane);
            self.store(array, &index, value);
        }
    }
}
