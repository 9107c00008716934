//! Calls a function on made-up arguments and holds what it gives to the `f64` evaluator.

use tensor_ir::dim::Atom;
use tensor_ir::elaborate::{Module, NoFiles};
use tensor_ir::evaluate::{Array, Element, Evaluation, evaluate, evaluate_with};
use tensor_ir::options::Options;
use tensor_ir::{checked, graph};
use tensor_runtime::{AnyTensor, Backend, DType, Executor, Function, Tensor, Tensors};

/// How often a result that differs is evaluated again with rounding errors, to see whether they can explain it.
const DISTURBANCES: u64 = 24;

/// A function with its arguments and their exact results.
pub struct Oracle {
    function: graph::Function,
    inputs: Vec<Array>,
    exact: Vec<Array>,
    /// The relative error that each operator may make.
    rounding: f64,
    /// The error that any element may have, as a share of the largest of its leaf.
    slack: f64,
    disturbed: std::cell::OnceCell<Vec<Vec<Array>>>,
}

/// SplitMix64's output function.
pub fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// Uniform in `-1..1`.
fn noise(bits: u64) -> f64 {
    (mix(bits) >> 11) as f64 / (1u64 << 52) as f64 - 1.0
}

pub fn hash(text: &str) -> u64 {
    text.bytes().fold(1, |hash, byte| mix(hash + u64::from(byte)))
}

/// The same for a path however the program around it shrinks. A quarter of the functions get many ties and zeros.
/// With `values`, the floats of each row are `equal`, or a few of them are `huge` or `infinite`.
fn argument(function: &str, input: &graph::Input, shape: &[usize], values: Option<&str>) -> Array {
    let (coarse, mut counter) = (hash(function).is_multiple_of(4), hash(function) ^ hash(&input.path));
    Array::from_fn(shape, |index| {
        let repeats = values == Some("equal") && input.dtype.is_float() && index.last().is_some_and(|&at| at > 0);
        counter = counter.wrapping_add(u64::from(!repeats));
        let (x, luck) = (noise(counter), mix(!counter));
        let factor = match values {
            Some("equal") if luck.is_multiple_of(4) => 1000.0,
            Some("huge") if luck.is_multiple_of(16) => [100.0, 1e4, 1e10, 1e30][(luck >> 8) as usize % 4],
            Some("infinite") if luck.is_multiple_of(32) => f64::INFINITY,
            _ => 1.0,
        };
        match input.dtype {
            DType::Bool => Element::Int((x < 0.3).into()),
            dtype if dtype.is_integer() => Element::Int((x * 40.0) as i64).cast(dtype),
            dtype if coarse && factor == 1.0 => Element::Float((x * 4.0).round() / 2.0 + 0.0).cast(dtype),
            dtype => Element::Float(f64::from((2.0 * x * factor) as f32)).cast(dtype),
        }
    })
}

fn to_tensor(array: &Array, dtype: DType) -> AnyTensor {
    let wide: AnyTensor = match dtype.is_float() {
        true => Tensor::from_fn(&array.shape, |at| array.elements[at].float() as f32).into(),
        false => Tensor::from_fn(&array.shape, |at| array.elements[at].int()).into(),
    };
    wide.to_dtype(dtype).unwrap()
}

fn to_elements(tensor: &AnyTensor) -> Vec<Element> {
    let wide = tensor.to_dtype(if tensor.dtype().is_float() { DType::F32 } else { DType::I64 }).unwrap();
    match wide.typed::<f32>() {
        Ok(floats) => floats.as_slice().iter().map(|&x| Element::Float(x.into())).collect(),
        Err(_) => wide.typed::<i64>().unwrap().as_slice().iter().map(|&x| Element::Int(x)).collect(),
    }
}

fn leaves(evaluation: Evaluation) -> Vec<Array> {
    [evaluation.outputs, evaluation.inputs].concat()
}

fn is_close(actual: Element, expected: Element, slack: f64) -> bool {
    match (actual, expected) {
        (Element::Float(a), Element::Float(e)) if e.is_finite() => (a - e).abs() <= slack + 1e-6 + 2e-5 * e.abs(),
        (Element::Float(a), Element::Float(e)) => a == e || a.is_nan() && e.is_nan(),
        _ => actual == expected,
    }
}

impl Oracle {
    /// `source` is one function after a line such as `// sizes: M=3 N=0 values=huge`.
    pub fn new(source: &str) -> Result<Oracle, String> {
        let module = Module::from_text("random.tensor", source, &mut NoFiles);
        let entry = module.function_names().first().and_then(|name| module.function(name));
        let entry = entry.ok_or_else(|| format!("no function: {:?}", module.diagnostics()))?;
        let function = entry.and_then(|entry| entry.function).map_err(|mistake| mistake.render(module.sources()))?;
        tensor_ir::verify(&function)?;
        let setting =
            |name: &str| source.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        let size = |atom: &Atom| setting(&atom.to_string()).expect("the first line gives each size").parse().unwrap();
        let inputs = function.inputs.iter().map(|input| {
            let shape: Vec<usize> = input.shape.iter().map(|extent| extent.evaluate(&size) as usize).collect();
            argument(&function.name, input, &shape, setting("values"))
        });
        let inputs: Vec<Array> = inputs.collect();
        let exact = leaves(evaluate(&function, &inputs, &[])?);
        Ok(Oracle { function, inputs, exact, rounding: 1e-6, slack: 0.0, disturbed: Default::default() })
    }

    /// For calls in a lower precision. Disturbing each operator's result misses the operands that attention's gradient
    /// rounds before it takes differences, so six roundings of the largest element are allowed too.
    pub fn rounding(self, rounding: f64) -> Oracle {
        Oracle { rounding, slack: 6.0 * rounding, disturbed: Default::default(), ..self }
    }

    pub fn multiplies_matrices(&self) -> bool {
        let graph = &self.function.graph;
        graph.ids().any(|id| matches!(graph[id].op, graph::Op::Matmul | graph::Op::Call(_)))
    }

    /// Whether it calls a routine of `tensor-numerics`.
    pub fn needs_a_feature(&self) -> bool {
        let graph = &self.function.graph;
        let is_optional = |callee: &graph::Callee| callee.cpu().is_some_and(|code| code.function().contains("::"));
        graph.ids().any(|id| matches!(&graph[id].op, graph::Op::Call(callee) if is_optional(callee)))
    }

    /// Equal values are disturbed alike, so that ties stay ties.
    fn disturbed(&self) -> &[Vec<Array>] {
        let run = |salt: u64| {
            // Noise alone never makes two values equal, as rounding and cancelling do.
            let mut round = |x: f64| match salt {
                1 => f64::from(x as f32),
                3 => {
                    if x.abs() < 1e-12 {
                        0.0
                    } else {
                        x
                    }
                }
                _ => f64::from((x * (1.0 + self.rounding * noise(x.to_bits() ^ mix(salt)))) as f32),
            };
            let mut inputs = self.inputs.clone();
            // Sums that cancel lose what their terms would, which shows only if the terms are disturbed too.
            for element in inputs.iter_mut().flat_map(|array| &mut array.elements).filter(|_| salt.is_multiple_of(2)) {
                if let Element::Float(x) = element {
                    *x = round(*x);
                }
            }
            evaluate_with(&self.function, &inputs, &[], &mut round).ok().map(leaves)
        };
        self.disturbed.get_or_init(|| (1..=DISTURBANCES).filter_map(run).collect())
    }

    /// Whether rounding errors move this element about as far from its exact value as `actual` is.
    fn excuses(&self, leaf: usize, at: usize, actual: Element) -> bool {
        let exact = self.exact[leaf].elements[at];
        self.disturbed().iter().map(|leaves| leaves[leaf].elements[at]).any(|other| match (other, exact) {
            (Element::Float(other), Element::Float(e)) if (other - e).is_finite() => {
                is_close(actual, exact, 4.0 * (other - e).abs())
            }
            _ => !is_close(other, exact, 0.0),
        })
    }

    /// Every result, then every argument after the call.
    fn call(&self, function: &Function, mut executor: Executor) -> Result<Vec<AnyTensor>, String> {
        let inputs = self.function.inputs.iter().zip(&self.inputs);
        let mut arguments: Tensors =
            inputs.map(|(input, array)| (&input.path, to_tensor(array, input.dtype))).collect();
        let mut results = Tensors::new();
        function.call_into(&mut executor, &mut arguments, &mut results).map_err(|error| error.to_string())?;
        let outputs = self.function.outputs.iter().map(|output| (&output.path, &results));
        let leaves = outputs.chain(self.function.inputs.iter().map(|input| (&input.path, &arguments)));
        Ok(leaves.map(|(path, tensors)| tensors.get(path).unwrap().clone()).collect())
    }

    /// Holds each element of a leaf to its own exact value.
    fn compare(&self, leaf: usize, actual: &Array) -> Result<(), String> {
        let outputs = self.function.outputs.iter().map(|output| &output.path);
        let path = outputs.chain(self.function.inputs.iter().map(|input| &input.path)).nth(leaf).unwrap();
        let expected = &self.exact[leaf];
        if actual.shape != expected.shape {
            return Err(format!("`{path}` is {:?}, not {:?}", actual.shape, expected.shape));
        }
        let sizes = expected.elements.iter().map(|x| if let Element::Float(x) = x { x.abs() } else { 0.0 });
        let slack = self.slack * sizes.filter(|size| size.is_finite()).fold(0.0, f64::max);
        for (at, (&actual, &expected)) in actual.elements.iter().zip(&expected.elements).enumerate() {
            if !is_close(actual, expected, slack) && !self.excuses(leaf, at, actual) {
                return Err(format!("element {at} of `{path}` is {actual:?}, not {expected:?}"));
            }
        }
        Ok(())
    }

    /// Holds a call on `executor` to the evaluator, and gives the bytes of each leaf.
    pub fn check(&self, function: &Function, executor: Executor) -> Result<Vec<Vec<u8>>, String> {
        let leaves = self.call(function, executor)?;
        for (leaf, tensor) in leaves.iter().enumerate() {
            self.compare(leaf, &Array { shape: tensor.shape().to_vec(), elements: to_elements(tensor) })?;
        }
        Ok(leaves.iter().map(|tensor| tensor.as_bytes().to_vec()).collect())
    }

    /// Runs what `options` compile in the checked mode, and holds that to the evaluator.
    pub fn check_kernels(&self, options: &Options) -> Result<(), String> {
        let program = tensor_ir::compile(&self.function, options).map_err(|refusal| refusal.to_string())?;
        let leaves = leaves(checked::run(&program, &self.inputs, &[])?);
        leaves.iter().enumerate().try_for_each(|(leaf, array)| self.compare(leaf, array))
    }

    /// Also holds one thread to the same bits as three.
    pub fn check_backend(&self, function: &Function, backend: Backend) -> Result<(), String> {
        let on = |threads| self.check(function, Executor::new().backend(backend).threads(threads));
        let same = on(1).and_then(|alone| Ok(alone == on(3)?)).map_err(|fault| format!("{backend}: {fault}"))?;
        if same { Ok(()) } else { Err(format!("{backend}: the results depend on the number of threads")) }
    }
}
