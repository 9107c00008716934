//! Compiles `llama.tensor` for a checkpoint's sizes and types, and keeps track of what is in the cache.

use std::collections::{HashMap, HashSet};

use tensor_dsl::{DType, Executor, Function, Metadata, Module, Quantization, Rng, Tensor, Tensors};

use crate::checkpoint::{Architecture, Checkpoint};
use crate::support::Result;

/// A block's matrices, in the order of its generic parameters.
const MATRICES: [&str; 7] = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"];
const PREFIX: &str = "model.";
const TABLE: &str = "model.token_embd.weight";
const OUTPUT: &str = "model.output.weight";

/// The most tokens of one call. More would take more memory, and no less time.
const BATCH: usize = 128;

pub struct Model {
    function: Function,
    executor: Executor,
    arguments: Tensors,
    results: Tensors,
    /// The tokens whose keys and values the cache holds.
    cached: Vec<u32>,
    /// The most that it can.
    pub context: usize,
}

/// Quantises each matrix of floats whose rows are whole blocks.
fn quantize(weights: &mut Tensors, quantization: Quantization) -> Result {
    let suits = |shape: &[usize]| matches!(shape, [_, columns] if columns % quantization.block_size() == 0);
    let matrices = weights.iter().filter(|(_, tensor)| tensor.dtype().is_float() && suits(tensor.shape()));
    for name in matrices.map(|(name, _)| name.to_string()).collect::<Vec<_>>() {
        weights.quantize(&name, quantization)?;
    }
    Ok(())
}

/// Each matrix's type, as the language spells it, and its rows.
type Matrices = HashMap<String, (&'static str, usize)>;

/// From the header of a GGUF file.
fn listed(metadata: &Metadata) -> Result<Matrices> {
    let floats = DType::ALL.iter().filter(|dtype| dtype.is_float()).map(|dtype| dtype.name());
    let known = floats.chain(Quantization::ALL.iter().map(|each| each.name()));
    let matrices = metadata.tensors().filter(|(_, _, shape)| shape.len() == 2).map(|(name, kind, shape)| {
        let unknown =
            || format!("`{name}` has the type {kind}, and only {:?} are supported", Vec::from_iter(known.clone()));
        Ok((format!("model.{name}"), (known.clone().find(|&own| own == kind).ok_or_else(unknown)?, shape[0])))
    });
    matrices.collect()
}

fn loaded(weights: &Tensors) -> Matrices {
    let matrices = weights.iter().filter_map(|(name, tensor)| match *tensor.shape() {
        [rows, _] if tensor.dtype().is_float() => Some((name.into(), (tensor.dtype().name(), rows))),
        [rows, _, _] => {
            let (matrix, _) = name.rsplit_once('.')?;
            Some((matrix.into(), (weights.quantization(matrix)?.name(), rows)))
        }
        _ => None,
    });
    matrices.collect()
}

fn module(architecture: &Architecture, matrices: &Matrices, context: usize) -> Result<Module> {
    let find = |name: &str| {
        matrices.get(name).ok_or_else(|| format!("the checkpoint has no matrix `{}`", &name[PREFIX.len()..]))
    };
    let mut blocks = String::new();
    for layer in 0..architecture.layers {
        let types = MATRICES.iter().map(|matrix| Ok(find(&format!("model.blk.{layer}.{matrix}.weight"))?.0));
        blocks += &format!("Block<{}>,\n", types.collect::<Result<Vec<_>>>()?.join(", "));
    }
    let (&(table, vocabulary), output) = (find(TABLE)?, matrices.get(OUTPUT).map(|&(kind, _)| kind));
    let types = format!("type Table = {table};\ntype Output = {};\ntype Blocks = ({blocks});", output.unwrap_or(table));
    let mut module = Module::parse(&[include_str!("llama.tensor"), &types].concat())?;

    let &Architecture { width, hidden, layers, heads, key_heads, head_width, .. } = architecture;
    for (name, size) in [
        ("VOCAB", vocabulary),
        ("WIDTH", width),
        ("HIDDEN", hidden),
        ("LAYERS", layers),
        ("HEADS", heads),
        ("KEY_HEADS", key_heads),
        ("HEAD_WIDTH", head_width),
        ("CONTEXT", context),
    ] {
        module.set_const(name, size)?;
    }
    module.set_const("EPS", architecture.eps)?;
    module.set_const("TIED", output.is_none())?;
    module.set_const("NEIGHBOURS", architecture.neighbours)?;
    Ok(module)
}

/// Makes the weights, and all else that the model holds, into its argument.
fn complete(weights: &mut Tensors, architecture: &Architecture, function: &Function) -> Result {
    let mut frequencies: Vec<f32> = architecture.frequencies.iter().map(|&each| each as f32).collect();
    // This is how a GGUF file says that its model was stretched to a longer context.
    if let Some(divisors) = weights.remove("model.rope_freqs.weight") {
        frequencies.iter_mut().zip(divisors.typed::<f32>()?.as_slice()).for_each(|(each, divisor)| *each /= divisor);
    }
    weights.insert("model.frequencies", frequencies.into_iter().collect::<Tensor>());
    let vectors = weights.iter().filter(|(_, tensor)| tensor.shape().len() == 1);
    let vectors = vectors.map(|(name, vector)| Ok((name.to_string(), vector.to_dtype(DType::F32)?)));
    weights.extend(vectors.collect::<Result<Vec<_>>>()?);

    // A tensor that is left over, such as a bias, would change what the model computes.
    let leaves: HashSet<String> = function.arguments()?.remove(0).leaves.into_iter().map(|leaf| leaf.path).collect();
    match weights.iter().find(|(name, _)| !leaves.contains(*name)) {
        Some((extra, _)) => {
            Err(format!("the checkpoint has `{}`, which is no part of a Llama", &extra[PREFIX.len()..]).into())
        }
        None => Ok(()),
    }
}

impl Model {
    /// `name` is the function of `llama.tensor` to compile.
    pub fn new(
        checkpoint: &Checkpoint,
        name: &str,
        quantization: Option<Quantization>,
        context: usize,
        mut executor: Executor,
    ) -> Result<Model> {
        let architecture = checkpoint.architecture()?;
        let context = context.min(architecture.context);
        let mut compile = |matrices: Matrices| -> Result<Function> {
            let function = module(&architecture, &matrices, context)?.function(name)?;
            executor.prepare(&function)?;
            Ok(function)
        };
        let (function, mut arguments) = match (checkpoint, quantization) {
            // Compiling comes first where it can, so that the weights take over the memory that it has used.
            (Checkpoint::Gguf(path), None) => {
                let matrices = listed(&Metadata::load(path)?)?;
                (compile(matrices)?, checkpoint.weights()?)
            }
            _ => {
                let mut weights = checkpoint.weights()?;
                quantization.map_or(Ok(()), |quantization| quantize(&mut weights, quantization))?;
                (compile(loaded(&weights))?, weights)
            }
        };
        complete(&mut arguments, &architecture, &function)?;
        arguments.iter().for_each(|(_, leaf)| executor.bind_tensor(leaf));
        function.init("cache", &mut arguments, &mut Rng::seed(0))?;
        Ok(Model { function, executor, arguments, results: Tensors::new(), cached: Vec::new(), context })
    }

    fn give(&mut self, name: &str, tokens: &[u32]) {
        self.arguments.insert(name, tokens.iter().map(|&token| i64::from(token)).collect::<Tensor<i64>>());
    }

    /// Runs the function on tokens that follow those in the cache.
    fn append(&mut self, tokens: &[u32]) -> Result<&[f32]> {
        self.give("tokens", tokens);
        self.arguments.insert_size("past", self.cached.len());
        self.function.call_into(&mut self.executor, &mut self.arguments, &mut self.results)?;
        self.cached.extend(tokens);
        Ok(self.results.tensor::<f32>("out")?.as_slice())
    }

    fn check_length(&self, tokens: &[u32]) -> Result {
        match tokens.len() {
            0 => Err("the text is empty".into()),
            length if length > self.context => {
                Err(format!("the text has {length} tokens, and the context holds {}; see --context", self.context)
                    .into())
            }
            _ => Ok(()),
        }
    }

    /// The logits of the token that follows `tokens`. Those that the last call began with are not read again.
    pub fn predict(&mut self, tokens: &[u32]) -> Result<&[f32]> {
        self.check_length(tokens)?;
        let shared = self.cached.iter().zip(&tokens[..tokens.len() - 1]).take_while(|(a, b)| a == b).count();
        self.cached.truncate(shared);
        for batch in tokens[shared..].chunks(BATCH) {
            self.append(batch)?;
        }
        Ok(self.results.tensor::<f32>("out")?.as_slice())
    }

    pub fn forget(&mut self) {
        self.cached.clear();
    }

    /// The exponential of the mean loss of each token but the first, given all before it.
    pub fn perplexity(&mut self, tokens: &[u32]) -> Result<f64> {
        self.check_length(tokens)?;
        self.forget();
        let (next, mut total) = (&tokens[1..], 0.0);
        for (batch, next) in tokens[..next.len()].chunks(BATCH).zip(next.chunks(BATCH)) {
            self.give("next", next);
            total += f64::from(self.append(batch)?[0]);
        }
        Ok((total / next.len().max(1) as f64).exp())
    }
}
