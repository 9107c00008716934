//! The builtins that decide at run time what is computed, or when: `while_loop`, `cond` and `checkpoint`.

use tensor_abi::DType;

use super::transformations::ids;
use crate::dim::Dim;
use crate::elaborate::elaborator::{Elaborator, Outcome};
use crate::elaborate::value::Value;
use crate::graph::{Id, MapOp, OpenScan, Steps};
use crate::transform::{self, Branch};

impl Elaborator<'_> {
    /// The id that the next node will have.
    fn next_id(&self) -> Id {
        Id(self.graph.len() as u32)
    }

    fn test(&mut self, test: &Value) -> Outcome<Id> {
        match self.try_element(test, DType::Bool, false)? {
            Some(test) if self.rank(test) == 0 => Ok(test.id),
            Some(_) => {
                refuse!(self, "the test must be one `bool`, but is {}; use `any`, `all` or `vmap`", self.describe(test))
            }
            None => refuse!(self, "the test must be a `bool`, but is {}", self.describe(test)),
        }
    }

    /// 1 if a loop's test holds of `carry`, and else 0.
    fn goes_on(&mut self, test: &Value, carry: Value, position: Option<Id>) -> Outcome<Id> {
        let outcome = self.trace_closure("while_loop", (test, vec![carry]), position)?.0;
        let outcome = self.test(&outcome)?;
        Ok(self.cast_node(outcome, DType::I64))
    }

    /// `while_loop`: a loop whose count of steps rises by one each time that the test holds.
    pub(super) fn loop_on_data(&mut self, values: &[Value]) -> Outcome<Value> {
        let (initial, test, step) = (self.materialised(&values[0])?, &values[1], &values[2]);
        let (length, steps) = match &values[3] {
            Value::None => (Dim::ONE, Steps::Unbounded),
            max => (self.length(max, "`max`")?, Steps::Counted),
        };
        let (mut scan, starts) = (OpenScan::default(), self.goes_on(test, initial.clone(), None)?);
        let count = scan.add_carry(&mut self.graph, starts);
        let carry: Vec<Id> = ids(&initial).into_iter().map(|leaf| scan.add_carry(&mut self.graph, leaf)).collect();
        let (outside, carry) = (scan.carry[carry.len()], self.with_nodes(&initial, &carry)?);

        // The count differs from step to step, so it also serves as the position of a random draw.
        let (one_more, token) = self.with_own_token(|this| {
            let next = this.trace_closure("while_loop", (step, vec![carry]), Some(count))?.0;
            let next = this.next_carry(&initial, &next, outside)?;
            scan.next[1..].copy_from_slice(&next);
            let next = this.with_nodes(&initial, &next)?;
            this.goes_on(test, next, Some(count))
        })?;
        scan.next[0] = self.graph.map(MapOp::Add, &[count, one_more]);
        if let Some(token) = token {
            scan.bind_carry(token.entry, self.token());
            scan.set_next(token.entry, token.exit);
        }
        let fields = scan.close(&mut self.graph, length, false, steps);
        if token.is_some() {
            self.trace.token = fields.last().copied();
        }
        self.with_nodes(&initial, &fields[1..])
    }

    pub(super) fn cond(&mut self, test: &Value, then: &Value, otherwise: &Value) -> Outcome<Value> {
        if let Value::Bool(known) = *test {
            return Ok(self.trace_closure("cond", (if known { then } else { otherwise }, Vec::new()), None)?.0);
        }
        let (test, first_of_yes, token) = (self.test(test)?, self.next_id(), self.trace.token);
        let yes = self.trace_closure("cond", (then, Vec::new()), None)?.0;
        let (first_of_no, token_of_yes) = (self.next_id(), std::mem::replace(&mut self.trace.token, token));
        let no = self.trace_closure("cond", (otherwise, Vec::new()), None)?.0;
        let tokens = [token_of_yes, std::mem::replace(&mut self.trace.token, token)];

        let Some([yes, no]) = self.of_one_type(&yes, &no)? else {
            refuse!(self, "one branch gives {}, but the other gives {}", self.describe(&yes), self.describe(&no))
        };
        // A part of a `mut` copy that a branch leaves alone is that part itself.
        let mut results = [(&yes, first_of_yes), (&no, first_of_no)].map(|(tree, first)| {
            ids(tree).into_iter().map(|leaf| self.original_at(leaf, Id(first.0 - 1))).collect::<Vec<_>>()
        });
        let prints = tokens != [token; 2];
        if prints {
            for (results, own) in results.iter_mut().zip(tokens) {
                results.push(own.unwrap_or_else(|| self.token()));
            }
        }
        let then = Branch { first: first_of_yes, results: &results[0] };
        let otherwise = Branch { first: first_of_no, results: &results[1] };
        let chosen = transform::cond(&mut self.graph, test, then, otherwise);
        if prints {
            self.trace.token = chosen.last().copied();
        }
        self.with_nodes(&yes, &chosen)
    }

    /// Both trees as the type of one of them, if there is such a type. Where types differ, no float is rounded.
    fn of_one_type(&mut self, a: &Value, b: &Value) -> Outcome<Option<[Value; 2]>> {
        let is_same = self.type_of(a)? == self.type_of(b)?;
        for own in [a, b] {
            let like = if is_same { own.clone() } else { self.widened(own)? };
            let ty = self.type_of(&like)?;
            if let (Some(a), Some(b)) = (self.try_convert(a, &ty, false)?, self.try_convert(b, &ty, false)?) {
                return Ok(Some([a, b]));
            }
        }
        Ok(None)
    }

    /// The closure is traced as any other code is, so it may assign and print. Only its results' gradient differs.
    pub(super) fn checkpoint(&mut self, closure: &Value) -> Outcome<Value> {
        let first = self.next_id();
        let result = self.apply(closure, [])?;
        let fields = transform::checkpoint(&mut self.graph, first, &ids(&result));
        self.with_nodes(&result, &fields)
    }
}
