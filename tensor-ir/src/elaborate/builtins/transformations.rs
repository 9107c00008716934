//! The builtins over trees: gradients, mapped closures, `leaves`, and random keys.

use rustc_hash::FxHashMap;
use tensor_abi::DType;

use crate::dim::Dim;
use crate::elaborate::elaborator::{Elaborator, Outcome, Traced};
use crate::elaborate::places::{Evaluated, Home, Projection};
use crate::elaborate::trees::leaves;
use crate::elaborate::types::Ty;
use crate::elaborate::value::{Kind, Tensor, Value, computed};
use crate::graph::{Id, MapOp, Op, ScanOptions, ScanParts, Steps};
use crate::syntax::tree::Binary;
use crate::transform;

pub(super) fn ids(tree: &Value) -> Vec<Id> {
    leaves(tree).iter().map(|leaf| leaf.id).collect()
}

fn has_constant(tree: &Value) -> bool {
    matches!(tree, Value::Float(_)) || tree.sequence().is_some_and(|parts| parts.iter().any(has_constant))
}

impl Elaborator<'_> {
    pub(super) fn transformation(&mut self, name: &str, values: &[Value]) -> Outcome<Value> {
        match name {
            "grad" => {
                let y = self.tensor(&values[0])?;
                if self.rank(y) > 0 || !y.dtype.is_float() {
                    let found = self.describe(&y.into());
                    refuse!(self, "`y` must be a float scalar, but is {found}; sum it, or use `vjp`");
                }
                self.differentiate(false, &y.into(), &values[1], &Value::float(1.0))
            }
            "vjp" | "jvp" => self.differentiate(name == "jvp", &values[0], &values[1], &values[2]),
            "with_grad" => self.with_grad(&values[0], &values[1], &values[2]),
            "vmap" => self.with_arrays_stacked(&values[0], |this, xs| this.vmap(xs, &values[1])),
            "scan" => self.with_arrays_stacked(&values[1], |this, xs| this.scan(&values[0], xs, &values[2..])),
            "detach" => self.map_leaves(&values[0], &mut |this, leaf| {
                Ok(Tensor { id: this.graph.add_like(Op::Detach, &[leaf.id]), ..leaf })
            }),
            "map_leaves" => self.map_leaves(&values[0], &mut |this, leaf| {
                this.apply(&values[1], [leaf.into()]).and_then(|mapped| this.tensor(&mapped))
            }),
            _ => self.print(&values[0], &values[1]),
        }
    }

    /// The `Grad` of a tree, holding the tree's own nodes.
    fn trained(&mut self, tree: &Value) -> Outcome<Value> {
        self.trained_part(tree, &mut |_, leaf| Ok(Tensor { dtype: DType::F32, ..leaf }))
    }

    /// The same tree with other nodes, in order.
    pub(super) fn with_nodes(&mut self, tree: &Value, nodes: &[Id]) -> Outcome<Value> {
        let mut nodes = nodes.iter();
        self.map_leaves(tree, &mut |_, leaf| Ok(Tensor { id: *nodes.next().expect("each leaf has a node"), ..leaf }))
    }

    /// One node for each leaf of `like`, which is a `Grad`.
    fn directions(&mut self, given: &Value, like: &Value, what: &str) -> Outcome<Vec<Id>> {
        let ty = self.type_of(like)?;
        let given = match (&ty, given) {
            (Ty::Tensor(_, shape), _) if given.is_number() => {
                self.filled(given, DType::F32, shape)?.map_or(Value::None, Value::Tensor)
            }
            (Ty::Tensor(..), _) => given.clone(),
            _ => self.materialised(given).and_then(|given| self.trained(&given))?,
        };
        match self.try_convert(&given, &ty, false)? {
            Some(directions) => Ok(ids(&directions)),
            None => refuse!(self, "{what} must be {}, but is {}", self.spell(&ty), self.describe(&given)),
        }
    }

    fn differentiate(&mut self, forward: bool, y: &Value, x: &Value, direction: &Value) -> Outcome<Value> {
        self.type_of(x)?;
        if has_constant(x) {
            refuse!(self, "`x` holds a constant, which has no gradient; `full([], value)` makes a tensor of it");
        } else if x.is_scalar() || matches!(x, Value::Tensor(leaf) if !leaf.dtype.is_float()) {
            refuse!(self, "only floats have gradients, but `x` is {}", self.describe(x));
        }
        let y = self.materialised(y)?;
        let (outputs, inputs) = (self.trained(&y)?, self.trained(x)?);
        let (ys, xs) = (ids(&outputs), ids(&inputs));
        let mut named = Vec::new();
        self.named_leaves(&inputs.clone().into(), "", true, &mut named);
        let Some(last) = ys.iter().max() else { refuse!(self, "`y` must hold floats, but is {}", self.describe(&y)) };
        // `y` cannot have read a copy that was made after it, so such a copy stands for its original.
        let made = ys.iter().map(|&y| self.original_at(y, Id(0))).max().unwrap_or(*last);
        let xs: Vec<Id> = xs.iter().map(|&x| self.original_at(x, made)).collect();
        if let Some(((path, _), _)) = named.iter().zip(&xs).find(|(_, x)| *x > last) {
            let what = if path.is_empty() { "`x`".into() } else { format!("`{path}` of `x`") };
            refuse!(
                self,
                "{what} was made or assigned after `y`, so `y` cannot depend on it; name it first and compute `y` from that"
            );
        }
        let results = if forward {
            let seeds = self.directions(direction, &inputs, "`dx`")?;
            transform::jvp(&mut self.graph, &ys, &xs, &seeds)
        } else {
            let seeds = self.directions(direction, &outputs, "`dy`")?;
            transform::vjp(&mut self.graph, &ys, &xs, &seeds)
        };
        let results = results.map_err(|message| self.mistake(message))?;
        if forward {
            return self.with_nodes(&outputs, &results);
        } else if self.trace.closures.iter().all(|closure| closure.transformation != "with_grad") {
            self.trace.backward_end = Some(self.graph.len());
            for (&x, &result) in xs.iter().zip(&results).filter(|(_, _)| matches!(x, Value::Group(_))) {
                self.graph.origin_mut(result).name =
                    self.graph[x].origin.name.as_ref().map(|name| format!("grad.{name}").into());
            }
        }
        self.with_nodes(&inputs, &results)
    }

    /// Calls a closure that may not write to what it captures. `position` stands for the number of its row or step,
    /// and is given back with the result if the closure drew random numbers.
    pub(super) fn trace_closure(
        &mut self,
        transformation: &'static str,
        (closure, arguments): (&Value, Vec<Value>),
        position: Option<Id>,
    ) -> Outcome<(Value, Option<Id>)> {
        self.trace.closures.push(Traced { transformation, first_cell: self.trace.cells.len(), position, draws: false });
        let result = self.apply(closure, arguments);
        let draws = self.trace.closures.pop().is_some_and(|traced| traced.draws);
        Ok((result?, position.filter(|_| draws)))
    }

    /// A placeholder for each leaf, without its first `dropped` axes.
    pub(super) fn placeholders(&mut self, tree: &Value, dropped: usize) -> Outcome<Value> {
        self.map_leaves(tree, &mut |this, leaf| {
            Ok(Tensor { id: this.graph.placeholder(computed(leaf.dtype), &this.shape(leaf)[dropped..]), ..leaf })
        })
    }

    fn with_grad(&mut self, y: &Value, x: &Value, rule: &Value) -> Outcome<Value> {
        let inputs = self.trained(x)?;
        let (Value::Tensor(y), xs) = (y, ids(&inputs)) else { return Ok(y.clone()) };
        if !y.dtype.is_float() {
            return Ok((*y).into());
        } else if xs.is_empty() {
            return Ok(Tensor { id: self.graph.add_like(Op::Detach, &[y.id]), ..*y }.into());
        }
        let dy = Tensor { id: self.graph.placeholder(DType::F32, self.shape(*y)), dtype: DType::F32 };
        let dx = self.trace_closure("with_grad", (rule, vec![dy.into()]), None)?.0;
        let dxs = self.directions(&dx, &inputs, "the closure's result")?;
        Ok(Tensor { id: self.graph.with_grad(y.id, dy.id, &xs, &dxs), ..*y }.into())
    }

    /// The tree to map over, each leaf with one leading extent, and that extent. A range counts as its `arange`.
    fn sequences(&mut self, xs: &Value) -> Outcome<(Value, Dim)> {
        let xs = match xs {
            Value::Range(range) if let (Some(start), Some(end)) = (&range.start, &range.end) => {
                let length = self.length(&Value::Int(end - start), "the range's length")?;
                let steps = Tensor { id: self.graph.iota(length), dtype: DType::I64 };
                self.binary(Binary::Add, steps.into(), Value::Int(start.clone()))?
            }
            Value::Int(count) => {
                refuse!(self, "`xs` must have a leading axis, but is {count}; to count, write `0..{count}`")
            }
            Value::None => refuse!(self, "`xs` must have a leading axis, but is None; to count, write `0..steps`"),
            _ => self.materialised(xs)?,
        };
        let Some(length) = leaves(&xs).first().and_then(|first| self.shape(*first).first().cloned()) else {
            refuse!(self, "`xs` must have a leading axis, but is {}", self.describe(&xs))
        };
        let aligned = self.map_leaves(&xs, &mut |this, leaf| {
            let own = this.shape(leaf);
            let wanted: Vec<Dim> = [&length].into_iter().chain(own.iter().skip(1)).cloned().collect();
            match this.with_shape(leaf, &wanted)? {
                Some(leaf) => Ok(leaf),
                None => refuse!(this, "each tensor of `xs` must have {length} as its leading axis, but one is {own:?}"),
            }
        })?;
        Ok((aligned, length))
    }

    /// The nodes that are mapped over and their placeholders, with the positions last if they were asked for.
    fn mapped(&mut self, xs: &Value, rows: &Value, length: &Dim, position: Option<Id>) -> (Vec<Id>, Vec<Id>) {
        let (mut xs, mut rows) = (ids(xs), ids(rows));
        xs.extend(position.map(|_| self.graph.iota(length.clone())));
        rows.extend(position);
        (xs, rows)
    }

    fn stacked(&mut self, ys: &Value, nodes: &[Id]) -> Outcome<Value> {
        nodes.iter().try_for_each(|&node| self.admit_shape(&self.graph[node].shape))?;
        self.with_nodes(ys, nodes)
    }

    fn vmap(&mut self, xs: &Value, closure: &Value) -> Outcome<Value> {
        let (xs, length) = self.sequences(xs)?;
        let rows = self.placeholders(&xs, 1)?;
        let position = self.graph.placeholder(DType::I64, []);
        let ((ys, position), token) =
            self.with_own_token(|this| this.trace_closure("vmap", (closure, vec![rows.clone()]), Some(position)))?;
        let ys = self.materialised(&ys)?;
        let ((mut xs, mut rows), mut roots) = (self.mapped(&xs, &rows, &length, position), ids(&ys));
        if let Some(token) = token {
            xs.push(self.row_tokens(&length));
            rows.push(token.entry);
            roots.push(token.exit);
        }
        let mut results = transform::vmap(&mut self.graph, &length, &rows, &xs, &roots);
        if let Some(tokens) = results.pop_if(|_| token.is_some()) {
            self.after_rows(tokens);
        }
        // A result may be the very node that was mapped over, or another result.
        let results = self.stacked(&ys, &results)?;
        self.copied(&results)
    }

    /// `rest` is the closure and the options.
    fn scan(&mut self, initial: &Value, xs: &Value, rest: &[Value]) -> Outcome<Value> {
        let (initial, (xs, length)) = (self.materialised(initial)?, self.sequences(xs)?);
        let (carry, rows) = (self.placeholders(&initial, 0)?, self.placeholders(&xs, 1)?);
        let outside = self.graph.placeholder(DType::I64, []);
        let ((step, position), token) = self.with_own_token(|this| {
            this.trace_closure("scan", (&rest[0], vec![carry.clone(), rows.clone()]), Some(outside))
        })?;
        let Some([next, ys]) = step.sequence() else {
            refuse!(self, "the closure must give `(carry, y)`, but gives {}; `()` serves as `y`", self.describe(&step))
        };
        let mut next = self.next_carry(&initial, next, outside)?;
        let ys = self.materialised(ys)?;
        let (xs, x) = self.mapped(&xs, &rows, &length, position);
        let (mut first, mut carry, reverse) = (ids(&initial), ids(&carry), self.decided(&rest[1])?);
        if let Some(token) = token {
            first.push(self.token());
            carry.push(token.entry);
            next.push(token.exit);
        }
        let options = &ScanOptions { carries: first.len(), sequences: xs.len(), length, reverse, steps: Steps::All };
        let parts = ScanParts { options, initial: &first, xs: &xs, carry: &carry, x: &x, next: &next, ys: &ids(&ys) };
        let fields = if let Value::None = rest[2] {
            self.graph.scan(parts)
        } else {
            let size = self.integer(&rest[2], "`checkpoint`")?;
            if !self.require(&Dim::ONE, &size, &|| "`checkpoint`".into()) {
                refuse!(self, "`checkpoint` is a number of steps, and cannot be {size}");
            }
            transform::scan_in_pieces(&mut self.graph, parts, &size)
        };
        if token.is_some() {
            self.trace.token = Some(fields[first.len() - 1]);
        }
        let results =
            vec![self.with_nodes(&initial, &fields[..first.len()])?, self.stacked(&ys, &fields[first.len()..])?];
        self.group(Kind::Tuple, results)
    }

    /// The same tree, with `f32` for each 16-bit type.
    pub(super) fn widened(&mut self, tree: &Value) -> Outcome<Value> {
        self.map_leaves(tree, &mut |_, leaf| Ok(Tensor { dtype: computed(leaf.dtype), ..leaf }))
    }

    /// The nodes of what a step makes of a carry. The step's own nodes come after `outside`.
    pub(super) fn next_carry(&mut self, initial: &Value, next: &Value, outside: Id) -> Outcome<Vec<Id>> {
        // A 16-bit carry keeps its precision from step to step, as a local does.
        let (ty, wide) = (self.type_of(initial)?, self.widened(initial)?);
        let Some(next) = self.try_convert(next, &self.type_of(&wide)?, false)? else {
            refuse!(self, "the carry starts as {}, but a step makes it {}", self.spell(&ty), self.describe(next))
        };
        // A part of a `mut` carry that the step leaves alone is that part itself, and need not be saved for a gradient.
        Ok(ids(&next).into_iter().map(|next| self.original_at(next, outside)).collect())
    }

    /// The leaves of several trees side by side: all of them, or only the `trained` ones.
    pub(super) fn zip_leaves(&mut self, trees: &Evaluated, trained: bool) -> Outcome<Evaluated> {
        let leaf = if trained { "trained leaf" } else { "leaf" };
        let count = trees.value.sequence().unwrap_or_default().len();
        let mut rows: Vec<(String, Vec<Evaluated>)> = Vec::new();
        for index in 0..count {
            let (mut tree, mut named) = (trees.part(index), Vec::new());
            if index > 0 && matches!(tree.value, Value::None) {
                rows.iter_mut().for_each(|(_, row)| row.push(Value::None.into()));
                continue;
            }
            self.type_of(&tree.value)?;
            self.spend(tree.value.bulk().0)?;
            tree.home = tree.home.borrowed();
            self.named_leaves(&tree, "", trained, &mut named);
            if index == 0 {
                rows = named.into_iter().map(|(path, leaf)| (path, vec![leaf])).collect();
                continue;
            }
            let [first, own] = [0, index].map(|index| self.describe(&trees.part(index).value));
            let mut by_path: FxHashMap<String, Evaluated> = named.into_iter().collect();
            for (path, row) in &mut rows {
                let Some(found) = by_path.remove(path) else {
                    refuse!(self, "{first} has a {leaf} `{path}`, but {own} has not")
                };
                row.push(found);
            }
            if let Some(path) = by_path.keys().min() {
                refuse!(self, "{own} has a {leaf} `{path}`, but {first} has not");
            }
        }
        let rows = rows
            .into_iter()
            .map(|(_, mut row)| if count == 1 { Ok(row.remove(0)) } else { self.gathered(Kind::Tuple, row) });
        self.gathered(Kind::Array, rows.collect::<Outcome<_>>()?)
    }

    /// The key of one draw. Each closure that captures the generator mixes in its row or step.
    pub(super) fn next_key(&mut self, rng: &Evaluated) -> Outcome<Value> {
        let (seed, counter) = (rng.part(0).value, rng.part(1).value);
        let mut key = self.elementwise(MapOp::Hash, &[seed, counter.clone()], "hash")?;
        if self.rank(key) > 0 {
            refuse!(self, "these are many generators; draw inside a `vmap` over them");
        }
        let Home::Place(place) = rng.home.step(Projection::Part(1)) else { return Ok(key.into()) };
        let cell = self.origin_of(&place).cell;
        for closure in self.trace.closures.iter_mut().filter(|closure| cell < closure.first_cell) {
            if let Some(position) = closure.position {
                (key.id, closure.draws) = (self.graph.map(MapOp::Hash, &[key.id, position]), true);
            }
        }
        let advanced = self.binary(Binary::Add, counter, Value::int(1))?;
        self.write(&place, advanced, false)?;
        Ok(key.into())
    }
}
