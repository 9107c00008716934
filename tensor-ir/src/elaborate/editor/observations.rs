//! The values that the user's expressions and variables take while a source is elaborated.

use rustc_hash::FxHashMap;

use crate::elaborate::elaborator::Elaborator;
use crate::elaborate::value::Value;
use crate::syntax::Span;

/// Describing a value takes time, so an expression in a long loop is watched only this often. It is well above the
/// number of layers in a model, each of which may have other shapes.
const MAX_VISITS: usize = 1000;
/// More would not fit in an editor's tooltip.
const MAX_VALUES: usize = 8;

#[derive(Default)]
pub(in crate::elaborate) struct Observations(FxHashMap<Span, Observed>);

#[derive(Default)]
pub(super) struct Observed {
    visits: usize,
    /// As messages describe them, each once. If there were too many, the last is `…`.
    pub values: Vec<String>,
    /// The identity of each struct that it was an instance of.
    pub structs: Vec<usize>,
}

impl Observations {
    pub(super) fn get(&self, span: Span) -> Option<&Observed> {
        self.0.get(&span)
    }
}

impl Elaborator<'_> {
    /// Notes a value of the expression or the pattern at `span`, if an editor has asked for that.
    pub(in crate::elaborate) fn observe(&mut self, span: Span, value: &Value) {
        if self.in_library() || value.is_unit() || matches!(value, Value::Callable(_)) {
            return;
        }
        let Some(mut observations) = self.observations.take() else { return };
        let observed = observations.0.entry(span).or_default();
        observed.visits += 1;
        if observed.visits <= MAX_VISITS && observed.values.len() <= MAX_VALUES {
            let described = self.describe(value);
            if !observed.values.contains(&described) {
                observed.values.push(if observed.values.len() == MAX_VALUES { "…".into() } else { described });
                observed.structs.extend(value.instance().map(|id| self.instances[id].definition.identity()));
            }
        }
        self.observations = Some(observations);
    }
}
