//! What a module shows its host: names, leaves, initial values, symbols, requirements and origins.

use tensor_ir::elaborate::{Init, Literal, Number, Passing, Type};
use tensor_ir::graph::{Function, Op, Phase, SymbolSource};
use tensor_ir::options::Precision;

use crate::{accepted, call, mistakes, module};

fn only(text: &str) -> Function {
    accepted(&module(text)).functions.remove(0).function.unwrap()
}

#[test]
fn each_instance_has_one_name() {
    let interface = accepted(&module(
        "pub struct Mlp { a: Linear<2, 3>, b: Linear<2, 3>, c: Linear<3, 1, BIAS = false, E = f16> }
         pub struct Lm<VOCAB> { table: Embedding<VOCAB, 8> }
         pub type Optimizer = Momentum<Mlp>;
         pub type Again = Mlp;
         impl Mlp { pub fn width(&self) -> usize { 3 } }
         impl<V> Lm<V> { pub fn size(&self) -> usize { V } }
         pub fn f(opt: &mut Optimizer, a: &Lm<N>, b: &Lm<N + 1>) {}",
    ));
    let mut names: Vec<&str> = interface.structs.iter().map(|each| &*each.name).collect();
    names.sort_unstable();
    let layers = ["Linear_2_3", "Linear_3_1_BIAS_false_E_f16"];
    let gradients = ["Grad_Linear_2_3", "Grad_Linear_3_1_BIAS_false_E_f16", "Grad_Mlp"];
    assert_eq!(names, [&["Embedding_N_8"][..], &gradients, &layers, &["Lm", "Mlp", "Optimizer"]].concat());
    let functions: Vec<&str> = interface.functions.iter().map(|entry| &*entry.signature.name).collect();
    assert_eq!(functions, ["Mlp::width", "Lm::size", "f"]);
    assert_eq!(interface.aliases.iter().map(|alias| &*alias.name).collect::<Vec<_>>(), ["Again"]);
    let last = &interface.functions[2].signature.parameters[2];
    assert!(matches!(&last.ty, Type::Struct { sizes, .. } if format!("{sizes:?}") == "[N + 1]"));
    assert_eq!((last.passing, format!("{:?}", last.ty.leaves("b")[0].shape)), (Passing::Shared, "[N + 1, 8]".into()));
}

#[test]
fn a_precision_belongs_to_the_function_that_is_compiled() {
    let interface = accepted(&module(
        "/// Documented.
         #[precision(bf16)]
         pub fn coarse(x: f32) -> f32 { x }
         pub fn caller(x: f32) -> f32 { coarse(x) }
         pub struct Net { gain: f32 }
         impl Net { #[precision(tf32)] pub fn forward(&self) -> f32 { self.gain } }",
    ));
    let precision = |name: &str| {
        let entry = interface.functions.iter().find(|entry| entry.signature.name == name).unwrap();
        entry.function.as_ref().unwrap().precision
    };
    assert_eq!(
        ["coarse", "caller", "Net::forward"].map(precision),
        [Some(Precision::Bf16), None, Some(Precision::Tf32)]
    );
}

#[test]
fn initialisers_reach_the_leaves_that_they_name() {
    let interface = accepted(&module(
        "fn small() -> _ { normal(std = 0.5) }
         pub struct Net<N> {
             h: [Linear<4, 1>; 2] = Linear { bias: zeros() },
             open: Linear<N, 1, false>,
             #[frozen] pair: (f32, f32[2]) = (2.5, small()),
             rng: Rng,
             plain: f32,
         }
         pub fn f(net: &Net<N>, again: Grad<Net<N>>) {}",
    ));
    let [net, gradient] = [0, 1].map(|at| interface.functions[0].signature.parameters[at].ty.leaves(""));
    let show = |init: &Init| {
        let at_16 = |number: &Number| number.evaluate(&|_| 16);
        match init {
            Init::Constant(value) => at_16(value).to_string(),
            Init::Uniform(low, high) => format!("{}..{}", at_16(low), at_16(high)),
            Init::Normal(mean, deviation) => format!("{}±{}", at_16(mean), at_16(deviation)),
            Init::Seed => "seed".into(),
        }
    };
    let shown: Vec<String> = net.iter().map(|leaf| format!("{}={}", leaf.path, show(&leaf.init))).collect();
    assert_eq!(
        shown.join(" "),
        "h.0.weight=-0.5..0.5 h.0.bias=0 h.1.weight=-0.5..0.5 h.1.bias=0 open.weight=-0.25..0.25 pair.0=2.5 \
         pair.1=0±0.5 rng.seed=seed rng.counter=0 plain=0"
    );
    let trained = net.iter().filter(|leaf| leaf.trained).map(|leaf| &leaf.path);
    assert!(trained.eq(gradient.iter().map(|leaf| &leaf.path)));
    assert!(gradient.iter().all(|leaf| show(&leaf.init) == "0"));
}

#[test]
fn symbols_come_from_the_plainest_extent() {
    let function = only("pub fn f(a: f32[2 * N + M, K * K], b: f32[M], n: usize) -> f32[L] { zeros([L]) }");
    let sources = function.symbols.iter().map(|symbol| match &symbol.source {
        SymbolSource::Given => format!("{} given", symbol.name),
        SymbolSource::Extent { input, axis, scale, offset } => {
            format!("{input}.{axis} = {scale} {} + {offset}", symbol.name)
        }
    });
    assert_eq!(sources.collect::<Vec<_>>(), ["n given", "1.0 = 1 M + 0", "0.0 = 2 N + M", "K given", "L given"]);
}

#[test]
fn what_cannot_be_proved_is_required_once() {
    let function =
        only("pub fn f(x: f32[T], table: f32[3]) -> _ {\n (table[..T], table[..T], x[..T], x[T / 2..T / 2].size(0)) }");
    let [first, ..] = &function.requirements[..] else { panic!("nothing is required") };
    assert_eq!((&*first.message, first.location.line), ("`T <= 3`, for a slice of axis 0 of [3]", 2));
    assert_eq!(function.requirements.iter().filter(|each| each.slack == first.slack).count(), 1);
    assert!(call(&function).unwrap_err().contains("T <= 3"));
    let asserted = only("pub fn f(x: f32[D]) { assert!(D % 3 == 0, \"{x} must hold triples\"); }");
    assert!(call(&asserted).unwrap_err().contains("f32[D] must hold triples"));
}

#[test]
fn indices_are_checked_before_they_are_used() {
    for body in
        ["x[i]", "x[.., i]", "x[i % 3, i]", "i.one_hot(3)", "x.expand([2, 3, 3]).flatten(0, 1)[..4].cross_entropy(i)"]
    {
        let refusal = call(&only(&format!("pub fn f(x: f32[3, 3], i: i64[4]) -> _ {{ {body} }}"))).unwrap_err();
        assert!(refusal.contains('3'), "{body}: {refusal}");
    }
}

#[test]
fn nodes_remember_the_users_line_name_and_phase() {
    let function = only(
        "pub fn step(fc: &mut Linear<2, 1>, frozen: &Linear<2, 1>, x: f32[3, 2]) -> f32 {
             let hidden = fc(x).tanh();
             let loss = hidden.mean();
             hidden.print();
             sgd(fc, grad(loss, fc));
             loss
         }",
    );
    let flags: Vec<_> = function.inputs.iter().map(|input| (input.update.is_some(), input.bindable)).collect();
    assert_eq!(flags, [(true, false), (true, false), (false, true), (false, true), (false, false)]);
    let products = function.graph.ids().map(|id| &function.graph[id]).filter(|node| node.op == Op::Matmul);
    let products: Vec<_> = products.map(|node| (node.origin.location.line, node.origin.phase)).collect();
    assert_eq!(products, [(2, Phase::Forward), (2, Phase::Backward)]);
    assert_eq!(function.graph[function.outputs[0].value].origin.name.as_deref(), Some("loss"));
    assert_eq!(function.graph[function.inputs[0].update.unwrap()].origin.phase, Phase::Update);
    assert_eq!(function.graph[function.token.unwrap()].op, Op::Print("hidden".into()));
}

#[test]
fn a_constant_can_be_replaced() {
    let mut module = module("pub const WIDTH: usize = 2; pub fn f(x: f32[WIDTH]) {}");
    assert_eq!(
        module.set_constant("WIDHT", Literal::Int(1)).unwrap_err(),
        "there is no `const WIDHT`; did you mean `WIDTH`?"
    );
    module.set_constant("WIDTH", Literal::Int(5)).unwrap();
    let interface = accepted(&module);
    assert_eq!(interface.constants[0].value, Literal::Int(5));
    assert_eq!(format!("{:?}", interface.functions[0].function.as_ref().unwrap().inputs[0].shape), "[5]");
}

#[test]
fn a_mistake_in_a_private_function_is_reported_once_with_its_caller() {
    let report = mistakes(
        "fn g(x: Tensor) -> _ { x.sum(1) }\npub fn a(x: f32[2]) -> _ { g(x) }\npub fn b(x: f32[2]) -> _ { g(x) }",
    );
    assert_eq!(report.matches("error").count(), 1);
    assert!(report.ends_with("note: in `g`, as used on line 2 of model.tensor\n"), "{report}");
}

#[test]
fn a_graph_does_not_grow_with_a_scans_length_and_grows_linearly_with_depth() {
    let nodes = |steps: usize, depth: usize| {
        let text = format!(
            "pub fn f(h: &mut [Linear<2, 2>; {depth}], opt: &mut AdamW<[Linear<2, 2>; {depth}]>, xs: f32[{steps}, 2]) {{
                 let (mut y, _) = scan(zeros([2]), xs, |y, x| (h[0](y + x).tanh(), ()));
                 for layer in h {{ y = layer(y).gelu(); }}
                 opt.step(h, grad(y.sum(), h));
             }}"
        );
        only(&text).graph.len()
    };
    assert_eq!(nodes(10, 2), nodes(10_000, 2));
    assert_eq!(nodes(10, 22) - nodes(10, 2), 10 * (nodes(10, 4) - nodes(10, 2)));
}
