//! The matrix product, which convolution also runs on, and attention.

use tensor_abi::{Attention, Axis, DType, Driver, Matrix, Product};

use super::function::Function;
use super::{Module, SHARED_BYTES, Storage, THREADS, statements};
use crate::graph::{ReduceOp, Scalar};
use crate::kernel::{Kernel, TASK_INDEX, TILE_COLUMN, TILE_COLUMNS, TILE_ROWS, TILE_STRIDE};

/// A workgroup's tile of the product, and the depth of the panels that it stages in shared memory.
const ROWS: usize = 32;
const COLUMNS: usize = 64;
const DEPTH: usize = 16;

/// The threads form a square of this side, and each keeps every such row and column of the tile in registers.
const SIDE: usize = THREADS.isqrt();

/// A panel's lines are one longer than its side of the tile, so that a column of it spreads over the memory banks.
const RIGHT_PANEL: usize = DEPTH * (ROWS + 1);
const _: () = assert!(4 * ROWS * COLUMNS <= SHARED_BYTES && 4 * (RIGHT_PANEL + DEPTH * (COLUMNS + 1)) <= SHARED_BYTES);

/// How many tasks the shader for `driver` has.
pub fn tasks<P>(driver: &Driver<usize, P>) -> usize {
    match driver {
        Driver::Grid { tasks, .. } => *tasks,
        Driver::Product(product) => product.batches * product.m.div_ceil(ROWS) * product.n.div_ceil(COLUMNS),
        Driver::Attention(Attention { batches, queries, gradient: None, .. }) => batches * queries,
        Driver::Attention(all) => all.batches * all.queries + all.batches / all.group.max(1) * all.keys,
        _ => unreachable!(),
    }
}

/// Defines `name(batch, row, column)`, or for a store `name(batch, row, column, x)`.
fn matrix(module: &mut Module, name: &str, matrix: &Matrix<String, usize>, store: bool) {
    let offset = |index: &str, axis: &Axis<String>| {
        format!("axis_offset({index}, {}, {})", axis.extents[1..].join(", "), axis.strides.join(", "))
    };
    let at =
        [offset("batch", &matrix.batch), offset("row", &matrix.rows), offset("column", &matrix.columns)].join("\n+ ");
    let (storage, element) = (Storage::Binding(matrix.data), if matrix.dtype == DType::Bool { "bool" } else { "f32" });
    let (end, access) = match store {
        true => (", x: f32)".into(), module.store(storage, matrix.dtype, "at", "x")),
        false => (format!(") -> {element}"), format!("return {};", module.load(storage, matrix.dtype, "at"))),
    };
    module.define(&format!("fn {name}(batch: i32, row: i32, column: i32{end} {{\nlet at = {at};\n{access}\n}}"));
}

fn local(module: &mut Module) {
    let load = module.load(Storage::Local, DType::F32, "i");
    module.define(&format!("fn staged(i: i32) -> f32 {{ return {load}; }}"));
    let store = module.store(Storage::Local, DType::F32, "i", "x");
    module.define(&format!("fn stage(i: i32, x: f32) {{ {store} }}"));
}

pub(super) fn product(module: &mut Module, kernel: &Kernel, product: &Product<String, usize>) {
    let Product { m, k, n, left, right, .. } = product;
    matrix(module, "left", left, false);
    matrix(module, "right", right, false);
    local(module);
    module.line(format!(
        "let across = ({n} + {COLUMNS} - 1) / {COLUMNS};
        let down = ({m} + {ROWS} - 1) / {ROWS};
        let batch = task / across / down;
        let top = task / across % down * {ROWS};
        let {TASK_INDEX} = batch * {m} + top;
        let {TILE_ROWS} = min_i32({ROWS}, {m} - top);
        let {TILE_COLUMN} = task % across * {COLUMNS};
        let {TILE_COLUMNS} = min_i32({COLUMNS}, {n} - {TILE_COLUMN});
        let {TILE_STRIDE} = {COLUMNS};
        let own_row = lane / {SIDE};
        let own_column = lane % {SIDE};"
    ));
    let sums = || (0..ROWS).step_by(SIDE).flat_map(|row| (0..COLUMNS).step_by(SIDE).map(move |column| (row, column)));
    sums().for_each(|(row, column)| module.line(format!("var sum_{row}_{column} = 0.0f;")));

    module.line(format!("for (var front = 0; front < {k}; front += {DEPTH}) {{\nbarrier();"));
    let right_element = format!("right(batch, front + deep, {TILE_COLUMN} + side)");
    for (panel, width, limit, deep_axis, element) in [
        (0, ROWS, TILE_ROWS, &left.columns, "left(batch, top + side, front + deep)"),
        (RIGHT_PANEL, COLUMNS, TILE_COLUMNS, &right.rows, &right_element),
    ] {
        // Neighbouring threads read along whichever axis is contiguous.
        module.line(format!(
            "for (var e = lane; e < {width} * {DEPTH}; e += {THREADS}) {{
                let along = {} == 1;
                let deep = select(e / {width}, e % {DEPTH}, along);
                let side = select(e % {width}, e / {DEPTH}, along);
                var x = 0.0f;
                if ((side < {limit}) && (front + deep < {k})) {{ x = {element}; }}
                stage({panel} + deep * {} + side, x);
            }}",
            deep_axis.strides[deep_axis.strides.len() - 1],
            width + 1
        ));
    }
    module.line(format!("barrier();\nfor (var deep = 0; deep < {DEPTH}; deep += 1) {{"));
    for row in (0..ROWS).step_by(SIDE) {
        module.line(format!("let a{row} = staged(deep * {} + own_row + {row});", ROWS + 1));
    }
    for column in (0..COLUMNS).step_by(SIDE) {
        module.line(format!("let b{column} = staged(deep * {} + own_column + {});", COLUMNS + 1, RIGHT_PANEL + column));
    }
    for (row, column) in sums() {
        module.line(format!("sum_{row}_{column} = fma_f32(a{row}, b{column}, sum_{row}_{column});"));
    }
    module.line("}\n}\nbarrier();");
    for (row, column) in sums() {
        module
            .line(format!("stage(own_row * {COLUMNS} + own_column + {}, sum_{row}_{column});", row * COLUMNS + column));
    }
    module.line("barrier();");

    let Some(output) = product.output else { return statements::epilogue(module, kernel) };
    let at = format!("({TASK_INDEX} + row) * {n} + {TILE_COLUMN} + column");
    let store = module.store(Storage::Binding(output), DType::F32, &at, &format!("staged(row * {COLUMNS} + column)"));
    module.line(format!(
        "for (var row = 0; row < {TILE_ROWS}; row += 1) {{
            for (var column = lane; column < {TILE_COLUMNS}; column += {THREADS}) {{ {store} }}
        }}"
    ));
}

pub(super) fn attention(module: &mut Module, attention: &Attention<String, usize>) {
    let Attention { batches, group, queries, keys, depth, value_depth, causal, .. } = attention;
    let scale = statements::constant(Scalar::Float(attention.scale), DType::F32);
    for (name, dtype, value) in [
        ("threads", "i32", &THREADS.to_string()),
        ("batches", "i32", batches),
        ("heads_per_key", "i32", group),
        ("queries", "i32", queries),
        ("keys", "i32", keys),
        ("depth", "i32", depth),
        ("value_depth", "i32", value_depth),
        ("scale", "f32", &scale),
        ("causal", "bool", &causal.to_string()),
    ] {
        module.define(&format!("fn {name}() -> {dtype} {{ return {value}; }}"));
    }
    local(module);
    for (name, operand) in
        [("q", &attention.q), ("k", &attention.k), ("v", &attention.v), ("result", &attention.output)]
    {
        matrix(module, name, operand, false);
    }
    match &attention.mask {
        Some(mask) => matrix(module, "mask", mask, false),
        None => module.define("fn mask(batch: i32, row: i32, column: i32) -> bool { return true; }"),
    }
    let (log_sum, at) = (Storage::Binding(attention.log_sum), "batch * queries() + query");
    let own = if let Some(gradient) = &attention.gradient {
        matrix(module, "d_result", &gradient.d_output, false);
        for (name, operand) in [("dq", &gradient.dq), ("dk", &gradient.dk), ("dv", &gradient.dv)] {
            matrix(module, name, operand, false);
            matrix(module, &format!("set_{name}"), operand, true);
        }
        let load = module.load(log_sum, DType::F32, at);
        module.define(&format!("fn log_sum(batch: i32, query: i32) -> f32 {{ return {load}; }}"));
        include_str!("library/attention_gradient.shader")
    } else {
        matrix(module, "set_result", &attention.output, true);
        let store = module.store(log_sum, DType::F32, at, "x");
        module.define(&format!("fn set_log_sum(batch: i32, query: i32, x: f32) {{ {store} }}"));
        statements::tree(module, ReduceOp::Max, DType::F32);
        statements::tree(module, ReduceOp::Sum, DType::F32);
        include_str!("library/attention.shader")
    };
    module.closures.extend([include_str!("library/scores.shader"), own].into_iter().flat_map(Function::parse_all));
    module.line("attend(task, lane);");
}
