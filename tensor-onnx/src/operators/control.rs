//! `If`, `Loop` and `Scan`, as `cond`, `while_loop` and `scan`.
//!
//! Those need every step to have the same shapes. A loop of known length whose steps differ is unrolled instead.

use tensor_ir::dim::Dim;
use tensor_ir::evaluate::Element;

use super::{Operator, Outputs, code};
use crate::builder::Builder;
use crate::code::{Block, Piece, pieces};
use crate::error::Outcome;
use crate::limits;
use crate::node::Node;
use crate::spelling::{array, size, tuple};
use crate::types::{I64, Type};
use crate::value::Value;

const SCAN: &str = "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions";

pub const OPERATORS: &[Operator] = &[
    code("If", "then_branch else_branch", branch).limited("If the data decides, both branches give the same shapes"),
    code("Loop", "body", repeat).with_sequences().limited("If the data decides its length, it has no scan outputs"),
    code("Scan", SCAN, scan).limited("From opset 9 on"),
];

/// Source around blocks: `text[0]`, then a block, then `text[1]`, and so on.
fn around(texts: &[&str], blocks: impl IntoIterator<Item = Block>) -> Vec<Piece> {
    let mut blocks = blocks.into_iter().map(Piece::Block);
    texts.iter().flat_map(|text| pieces(text).into_iter().chain(blocks.next())).collect()
}

/// A new value of the type and shape of each.
fn alike(builder: &mut Builder, values: &[Value]) -> Outputs {
    if values.iter().any(|value| value.items.is_some()) {
        refuse!("a sequence cannot depend on data");
    }
    Ok(values.iter().map(|value| builder.unknown(value.ty, value.shape.clone())).collect())
}

/// The values with the shapes of `models`, whose types they must have too.
fn conformed(builder: &mut Builder, values: &[Value], models: &[Value]) -> Outputs {
    let fits = |(value, model): (&Value, &Value)| value.ty == model.ty && value.items.is_none();
    if values.len() != models.len() || !values.iter().zip(models).all(fits) {
        refuse!("its subgraph gives values of other types than it must");
    }
    values.iter().zip(models).map(|(value, model)| builder.with_shape(value, &model.shape)).collect()
}

fn truth(value: &Value) -> Option<bool> {
    value.scalar().map(|flag| flag != 0.0)
}

fn branch(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let (test, then, otherwise) = (node.input(0)?, node.graph("then_branch")?, node.graph("else_branch")?);
    if let Some(holds) = truth(&test) {
        return node.scope.subgraph(builder, if holds { then } else { otherwise }, &[]);
    }
    let (first, results) = builder.block(|builder| {
        let results = node.scope.subgraph(builder, then, &[])?;
        Ok((tuple(&results), results))
    })?;
    let (second, ()) = builder.block(|builder| {
        let own = node.scope.subgraph(builder, otherwise, &[])?;
        let own = conformed(builder, &own, &results).map_err(|reason| format!("its branches differ: {reason}"))?;
        Ok((tuple(own), ()))
    })?;
    let outputs = alike(builder, &results)?;
    builder.bind(&outputs, around(&[&format!("cond({}, || ", test.item()), ", || ", ")"], [first, second]));
    Ok(outputs)
}

/// What one step gives: the next carries, and a row of each stacked output.
type Step = (Vec<Value>, Vec<Value>);

fn divided(mut outputs: Vec<Value>, carries: usize) -> Outcome<Step> {
    if outputs.len() < carries {
        refuse!("its body gives {} values for {carries} carries", outputs.len());
    }
    let rows = outputs.split_off(carries);
    Ok((outputs, rows))
}

/// A `scan` over the first axis of `sequences`. `step` is given the carries and a row of each sequence.
fn scanned(
    builder: &mut Builder,
    initial: &[Value],
    sequences: &[Value],
    step: impl FnOnce(&mut Builder, &[Value], &[Value]) -> Outcome<Step>,
) -> Outputs {
    let carries = alike(builder, initial)?;
    let rows: Vec<Value> = sequences.iter().map(|each| builder.unknown(each.ty, each.shape[1..].to_vec())).collect();
    let (body, results) = builder.block(|builder| {
        let (next, results) = step(builder, &carries, &rows)?;
        Ok((format!("({}, {})", tuple(conformed(builder, &next, &carries)?), tuple(&results)), results))
    })?;
    let mut outputs = alike(builder, initial)?;
    let last = tuple(&outputs);
    for row in alike(builder, &results)? {
        outputs.push(builder.unknown(row.ty, [&sequences[0].shape[..1], &row.shape].concat()));
    }
    let call = format!("scan({}, {}, |{}, {}| ", tuple(initial), tuple(sequences), pattern(&carries), pattern(&rows));
    let targets = format!("({last}, {})", tuple(&outputs[initial.len()..]));
    builder.bind_pattern(&targets, around(&[&call, ")"], [body]));
    Ok(outputs)
}

fn pattern(values: &[Value]) -> String {
    if values.is_empty() { "_".into() } else { tuple(values) }
}

fn scan(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    if node.opset() < 9 {
        refuse!("it is supported from opset 9 on");
    }
    let (body, mut initial) = (node.graph("body")?, node.all()?);
    let carries =
        initial.len().checked_sub(node.positive("num_scan_inputs", None)? as usize).ok_or("it has too few inputs")?;
    let setting = |name, at: usize| Outcome::Ok(node.ints(name)?.and_then(|all| all.get(at).copied()).unwrap_or(0));
    let flip = |name, at| Outcome::Ok(if setting(name, at)? == 0 { "" } else { ".flip(0)" });
    let mut sequences: Vec<Value> = Vec::new();
    for (at, input) in initial.split_off(carries).into_iter().enumerate() {
        let (axis, flip) = (setting("scan_input_axes", at)?, flip("scan_input_directions", at)?);
        let rows = builder.emit(input.ty, format!("{input}.movedim({axis}, 0){flip}"))?;
        let shape = [&sequences.first().unwrap_or(&rows).shape[..1], &rows.shape[1..]].concat();
        sequences.push(builder.with_shape(&rows, &shape)?);
    }
    let mut outputs = scanned(builder, &initial, &sequences, |builder, own, rows| {
        divided(node.scope.subgraph(builder, body, &[own, rows].concat())?, carries)
    })?;
    for (at, output) in outputs[carries..].iter_mut().enumerate() {
        let (axis, flip) = (setting("scan_output_axes", at)?, flip("scan_output_directions", at)?);
        *output = builder.emit(output.ty, format!("{output}{flip}.movedim(0, {axis})"))?;
    }
    Ok(outputs)
}

/// A `Loop`.
struct Loop<'a> {
    node: &'a Node<'a>,
    initial: Vec<Value>,
    /// `true`, or whether to take the first step.
    goes_on: Value,
}

fn repeat(builder: &mut Builder, node: &Node<'_>) -> Outputs {
    let initial = (2..node.inputs.len()).map(|at| node.input(at)).collect::<Outcome<_>>()?;
    let goes_on = node.optional(1).unwrap_or_else(|| builder.literal(Type::Bool, Vec::new(), vec![Element::Int(1)]));
    let this = Loop { node, initial, goes_on };
    // Exporters write the greatest `int64` for a loop without a limit, and that is no size.
    let count = node.size(0).ok();
    if let Some(count) = count.as_ref().filter(|_| truth(&this.goes_on) == Some(true))
        && let Ok(outputs) = this.counted(builder, count)
    {
        return Ok(outputs);
    }
    this.open_ended(builder, count.as_ref()).or_else(|reason| match truth(&this.goes_on) {
        Some(_) if count.is_none_or(|count| count.as_const().is_some()) => this.unrolled(builder)?.ok_or(reason),
        _ => Err(reason),
    })
}

impl Loop<'_> {
    /// Also gives whether to take another step.
    fn step(&self, builder: &mut Builder, turn: &Value, carries: &[Value]) -> Outcome<(Value, Step)> {
        let yes = builder.literal(Type::Bool, self.goes_on.shape.clone(), vec![Element::Int(1)]);
        let inputs = [&[turn.clone(), yes.clone()], carries].concat();
        let (mut next, rows) =
            divided(self.node.scope.subgraph(builder, self.node.graph("body")?, &inputs)?, 1 + carries.len())?;
        // A loop that is given no condition ignores the one that its body computes.
        let goes_on = next.remove(0);
        Ok((if self.node.optional(1).is_some() { goes_on } else { yes }, (next, rows)))
    }

    /// A loop that never ends early.
    fn counted(&self, builder: &mut Builder, count: &Dim) -> Outputs {
        let count = builder.greater(count, &Dim::ZERO);
        let turns = builder.emit(I64, format!("arange({})", size(&count)))?;
        scanned(builder, &self.initial, &[turns], |builder, carries, turn| {
            match self.step(builder, &turn[0], carries)? {
                (goes_on, step) if truth(&goes_on) == Some(true) => Ok(step),
                _ => refuse!("it may end early"),
            }
        })
    }

    fn open_ended(&self, builder: &mut Builder, count: Option<&Dim>) -> Outputs {
        let (turn, goes_on) = (builder.unknown(I64, Vec::new()), builder.unknown(Type::Bool, Vec::new()));
        let carries = alike(builder, &self.initial)?;
        let (body, ()) = builder.block(|builder| {
            let (again, (next, rows)) = self.step(builder, &turn, &carries)?;
            if (carries.len()..carries.len() + rows.len()).any(|output| self.node.wants(output)) {
                refuse!("the length of its scan outputs depends on data");
            }
            Ok((format!("({turn} + 1, {}, {})", again.item(), tuple(conformed(builder, &next, &carries)?)), ()))
        })?;
        let within = self.node.optional(0).map_or(String::new(), |count| format!(" & ({turn} < {})", count.item()));
        // A gradient needs a bound on the steps.
        let bound = count.map_or(String::new(), |count| format!(", max = {}", size(&count.maximum(&Dim::ZERO))));
        let (start, state) = (
            format!("(0, {}, {})", self.goes_on.item(), tuple(&self.initial)),
            format!("({turn}, {goes_on}, {})", pattern(&carries)),
        );
        let call = format!("while_loop({start}, |{state}| {goes_on}{within}, |{state}| ");
        let outputs = alike(builder, &self.initial)?;
        builder.bind(&outputs, around(&[&call, &format!("{bound}).2")], [body]));
        Ok(outputs)
    }

    /// `None` if the data decides when it ends.
    fn unrolled(&self, builder: &mut Builder) -> Outcome<Option<Vec<Value>>> {
        let count = match self.node.optional(0).map(|count| count.scalar()) {
            Some(None) => return Ok(None),
            count => count.flatten().unwrap_or(f64::INFINITY),
        };
        let (mut goes_on, mut carries, mut stacks) = (truth(&self.goes_on), self.initial.clone(), Vec::new());
        for turn in (0..).take_while(|&turn| (turn as f64) < count) {
            match goes_on {
                None => return Ok(None),
                Some(false) => break,
                Some(true) if turn == limits::UNROLLED => {
                    refuse!("its steps differ in their shapes, and there are more than {} to unroll", limits::UNROLLED)
                }
                Some(true) => {}
            }
            let turn = builder.literal(I64, Vec::new(), vec![Element::Int(turn as i64)]);
            let (again, (next, rows)) = self.step(builder, &turn, &carries)?;
            (goes_on, carries) = (truth(&again), next);
            stacks.resize(rows.len(), Vec::new());
            stacks.iter_mut().zip(rows).for_each(|(stack, row)| stack.push(row));
        }
        for rows in stacks {
            carries.push(builder.emit(rows[0].ty, format!("stack({})", array(&rows)))?);
        }
        Ok(Some(carries))
    }
}
