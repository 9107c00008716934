//! A plan as static Rust data.

use tensor_abi::{Address, Attention, Axis, Counted, Driver, Enclosing, Inspected, Matrix, Plan, Register, Step};

fn list<T>(items: &[T], separator: &str, each: impl Fn(&T) -> String) -> String {
    format!("rt::List::Static(&[{}])", items.iter().map(each).collect::<Vec<_>>().join(separator))
}

fn lines<T>(items: &[T], each: impl Fn(&T) -> String) -> String {
    list(items, "", |item| format!("\n        {},", each(item)))
}

fn registers(registers: &[Register]) -> String {
    list(registers, ", ", Register::to_string)
}

/// `{:?}` escapes whatever could end the literal.
fn text(text: &str) -> String {
    format!("rt::Text::Static({text:?})")
}

fn option<T>(item: &Option<T>, each: impl Fn(&T) -> String) -> String {
    item.as_ref().map_or("None".into(), |item| format!("Some({})", each(item)))
}

pub fn statics(plan: &Plan) -> String {
    let leaves = lines(&plan.leaves, |leaf| {
        let (path, shape, written) = (text(&leaf.path), registers(&leaf.shape), text(&leaf.written));
        format!(
            "rt::Leaf {{ path: {path}, dtype: rt::DType::{:?}, shape: {shape}, written: {written}, \
             access: rt::Access::{:?}, bindable: {} }}",
            leaf.dtype, leaf.access, leaf.bindable
        )
    });
    let symbols = lines(&plan.symbols, |it| format!("rt::Symbol {{ name: {}, value: {} }}", text(&it.name), it.value));
    let requirements = lines(&plan.requirements, |it| {
        format!("rt::Requirement {{ slack: {}, message: {} }}", it.slack, text(&it.message))
    });
    let fields = [
        ("name", text(&plan.name)),
        ("leaves", leaves),
        ("given", list(&plan.given, ", ", |name| text(name))),
        ("symbols", symbols),
        ("sizes", lines(&plan.sizes, |size| format!("rt::Size::{size:?}"))),
        ("requirements", requirements),
        ("workspace", plan.workspace.to_string()),
        ("scratch", plan.scratch.to_string()),
        ("steps", lines(&plan.steps, step)),
        ("preamble", plan.preamble.to_string()),
        ("preamble_bytes", plan.preamble_bytes.to_string()),
    ];
    let fields: String = fields.iter().map(|(name, value)| format!("    {name}: {value},\n")).collect();
    format!("pub static PLAN: rt::Plan = rt::Plan {{\n{fields}}};\n")
}

fn step(step: &Step) -> String {
    match step {
        Step::Launch(launch) => format!(
            "rt::Step::Launch(rt::Launch {{ kernel: {}, driver: {}, buffers: {}, sizes: {}, finish: {} }})",
            launch.kernel,
            driver(&launch.driver),
            list(&launch.buffers, ", ", address),
            registers(&launch.sizes),
            launch.finish
        ),
        Step::Inspect(inspect) => format!(
            "rt::Step::Inspect(rt::Inspect {{ probe: rt::Probe::{:?}, value: {}, operands: {}, loops: {}, notes: {} }})",
            inspect.probe,
            inspected(&inspect.value),
            list(&inspect.operands, ", ", inspected),
            list(&inspect.loops, ", ", enclosing),
            text(&inspect.notes)
        ),
        Step::Repeat { count, counted, body } => {
            let counted = option(counted, |Counted { number, counting, label }| {
                let (number, label) = (address(number), text(label));
                format!("rt::Counted {{ number: {number}, counting: rt::Counting::{counting:?}, label: {label} }}")
            });
            format!("rt::Step::Repeat {{ count: {count}, counted: {counted}, body: {} }}", lines(body, self::step))
        }
    }
}

fn inspected(Inspected { data, dtype, shape, label }: &Inspected) -> String {
    let (data, shape, label) = (address(data), registers(shape), text(label));
    format!("rt::Inspected {{ data: {data}, dtype: rt::DType::{dtype:?}, shape: {shape}, label: {label} }}")
}

fn enclosing(Enclosing { depth, reversed, label }: &Enclosing) -> String {
    format!("rt::Enclosing {{ depth: {depth}, reversed: {reversed:?}, label: {} }}", text(label))
}

fn address(Address { base, offset, strides }: &Address) -> String {
    format!("rt::Address {{ base: rt::Base::{base:?}, offset: {offset}, strides: {} }}", registers(strides))
}

fn matrix(matrix: &Matrix<Register, Address>) -> String {
    let [batch, rows, columns] =
        [matrix.batch, matrix.rows, matrix.columns].map(|axis: Axis<_>| format!("rt::{axis:?}"));
    let (data, dtype) = (address(&matrix.data), matrix.dtype);
    format!(
        "rt::Matrix {{ data: {data}, dtype: rt::DType::{dtype:?}, batch: {batch}, rows: {rows}, columns: {columns} }}"
    )
}

fn driver(driver: &Driver<Register, Address>) -> String {
    match driver {
        Driver::Grid { tasks, work } => format!("rt::Driver::Grid {{ tasks: {tasks}, work: {work} }}"),
        Driver::Product(product) => format!(
            "rt::Driver::Product(rt::Product {{ batches: {}, m: {}, k: {}, n: {}, left: {}, right: {}, output: {} }})",
            product.batches,
            product.m,
            product.k,
            product.n,
            matrix(&product.left),
            matrix(&product.right),
            option(&product.output, address)
        ),
        Driver::Attention(it) => attention(it),
        _ => unreachable!(),
    }
}

fn attention(it: &Attention<Register, Address>) -> String {
    let Attention { batches, group, queries, keys, depth, value_depth, causal, .. } = it;
    let [q, k, v, output] = [&it.q, &it.k, &it.v, &it.output].map(matrix);
    let (scale, mask, log_sum) = (super::operators::float(it.scale), option(&it.mask, matrix), address(&it.log_sum));
    let gradient = option(&it.gradient, |it| {
        let [d_output, dq, dk, dv] = [&it.d_output, &it.dq, &it.dk, &it.dv].map(matrix);
        format!("rt::AttentionGradient {{ d_output: {d_output}, dq: {dq}, dk: {dk}, dv: {dv} }}")
    });
    format!(
        "rt::Driver::Attention(rt::Attention {{ batches: {batches}, group: {group}, queries: {queries}, keys: {keys}, \
         depth: {depth}, value_depth: {value_depth}, scale: {scale}, causal: {causal}, q: {q}, k: {k}, v: {v}, \
         mask: {mask}, output: {output}, log_sum: {log_sum}, gradient: {gradient} }})"
    )
}
