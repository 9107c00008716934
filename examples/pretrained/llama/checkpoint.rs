//! Finds a checkpoint, and reads its architecture and its weights: from a GGUF file, or in the layout of the hub.

use std::f64::consts::TAU;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tensor_dsl::{LoadOptions, Metadata, MetadataValue, Tensors};

use crate::hub;
use crate::support::Result;

/// What the hub calls each part of a tensor's name, and what GGUF does.
const NAMES: [(&str, &str); 13] = [
    ("model.embed_tokens.", "token_embd."),
    ("model.layers.", "blk."),
    ("model.norm.", "output_norm."),
    ("lm_head.", "output."),
    (".input_layernorm.", ".attn_norm."),
    (".post_attention_layernorm.", ".ffn_norm."),
    (".self_attn.q_proj.", ".attn_q."),
    (".self_attn.k_proj.", ".attn_k."),
    (".self_attn.v_proj.", ".attn_v."),
    (".self_attn.o_proj.", ".attn_output."),
    (".mlp.gate_proj.", ".ffn_gate."),
    (".mlp.up_proj.", ".ffn_up."),
    (".mlp.down_proj.", ".ffn_down."),
];

/// No size of a real model comes near it.
const MAX_SIZE: i64 = 1 << 24;

pub enum Checkpoint {
    Gguf(PathBuf),
    Folder(PathBuf),
    Hub(String),
}

pub struct Architecture {
    pub width: usize,
    pub hidden: usize,
    pub layers: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head_width: usize,
    /// The most tokens that it was trained on at once.
    pub context: usize,
    pub eps: f64,
    /// Whether neighbouring channels rotate together.
    pub neighbours: bool,
    /// The angle by which each pair of channels turns from one position to the next.
    pub frequencies: Vec<f64>,
}

impl Checkpoint {
    /// `name` is a path, `OWNER/MODEL`, or `OWNER/MODEL/FILE.gguf`.
    pub fn find(name: &str) -> Result<Checkpoint> {
        let (path, parts) = (Path::new(name), name.split('/').collect::<Vec<_>>());
        Ok(match parts[..] {
            _ if path.is_dir() => Checkpoint::Folder(path.into()),
            _ if path.exists() => Checkpoint::Gguf(path.into()),
            [owner, model, file] if hub::is_name(name) && file.ends_with(".gguf") => {
                Checkpoint::Gguf(hub::file(None, &format!("{owner}/{model}"), file)?)
            }
            [_, model] if hub::is_name(name) && !model.ends_with(".gguf") => Checkpoint::Hub(name.into()),
            _ => return Err(format!("there is no file or folder `{name}`, and it is not a name on the hub").into()),
        })
    }

    /// A file of the hub's layout, unless the checkpoint has none of that name.
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        match self {
            Checkpoint::Gguf(_) => Ok(None),
            Checkpoint::Folder(folder) => Ok(Some(folder.join(name)).filter(|path| path.exists())),
            Checkpoint::Hub(repository) => hub::optional_file(repository, name),
        }
    }

    pub fn needed_file(&self, name: &str) -> Result<PathBuf> {
        match self {
            Checkpoint::Hub(repository) => hub::file(None, repository, name),
            _ => self.file(name)?.ok_or_else(|| format!("the model's folder has no `{name}`").into()),
        }
    }

    pub fn architecture(&self) -> Result<Architecture> {
        match self {
            Checkpoint::Gguf(path) => from_metadata(&Metadata::load(path)?),
            _ => from_config(&read_json(&self.needed_file("config.json")?)?),
        }
    }

    /// Named `model.` and then as GGUF names them.
    pub fn weights(&self) -> Result<Tensors> {
        let path = match self {
            Checkpoint::Gguf(path) => path.clone(),
            _ => self.file("model.safetensors")?.map_or_else(|| self.shards(), Ok)?,
        };
        let renamed = |name: &str| NAMES.iter().fold(name.to_string(), |name, (from, to)| name.replace(from, to));
        let options = LoadOptions::new().skip(|name| name.ends_with("rotary_emb.inv_freq"));
        Ok(Tensors::load_with(path, options.rename(|name| format!("model.{}", renamed(name))))?)
    }

    /// The index, once all the files that it names are there.
    fn shards(&self) -> Result<PathBuf> {
        let index = self.file("model.safetensors.index.json")?.ok_or("the model has no `model.safetensors`")?;
        for shard in read_json(&index)?["weight_map"].as_object().into_iter().flat_map(|map| map.values()) {
            self.needed_file(shard.as_str().ok_or("the index of the model's shards is damaged")?)?;
        }
        Ok(index)
    }
}

pub fn read_json(path: &Path) -> Result<Value> {
    let read = || -> Result<Value> { Ok(serde_json::from_slice(&std::fs::read(path)?)?) };
    read().map_err(|error| format!("cannot read `{}`: {error}", path.display()).into())
}

fn size(key: &str, value: Option<i64>) -> Result<usize> {
    match value {
        Some(size @ 1..=MAX_SIZE) => Ok(size as usize),
        Some(size) => Err(format!("the model's `{key}` is {size}, but it must be from 1 to {MAX_SIZE}").into()),
        None => Err(format!("the model does not give its `{key}`").into()),
    }
}

fn frequencies(head_width: usize, base: f64) -> impl Iterator<Item = f64> {
    (0..head_width / 2).map(move |pair| base.powf(-2.0 * pair as f64 / head_width as f64))
}

fn from_metadata(metadata: &Metadata) -> Result<Architecture> {
    let kind = metadata.get("general.architecture").and_then(MetadataValue::as_text).unwrap_or("not given");
    if kind != "llama" {
        return Err(format!("the model's architecture is `{kind}`, and this example runs `llama`").into());
    }
    let get = |key: &str| metadata.get(&format!("llama.{key}"));
    let size_or = |key: &str, default: Option<usize>| {
        size(&format!("llama.{key}"), get(key).and_then(MetadataValue::as_integer).or(default.map(|size| size as i64)))
    };
    let float = |key: &str, default: f64| get(key).and_then(MetadataValue::as_float).unwrap_or(default);
    let (width, heads) = (size_or("embedding_length", None)?, size_or("attention.head_count", None)?);
    let head_width = size_or("attention.key_length", Some(width / heads))?;
    if size_or("rope.dimension_count", Some(head_width))? != head_width {
        return Err("the model rotates only a part of each head, which this example does not".into());
    }
    let slowing = match get("rope.scaling.type").and_then(MetadataValue::as_text) {
        Some("none") => 1.0,
        None | Some("linear") => float("rope.scaling.factor", 1.0),
        Some(other) => {
            return Err(format!("the model scales positions by `{other}`, which this example does not").into());
        }
    };
    Ok(Architecture {
        width,
        hidden: size_or("feed_forward_length", None)?,
        layers: size_or("block_count", None)?,
        heads,
        key_heads: size_or("attention.head_count_kv", Some(heads))?,
        head_width,
        context: size_or("context_length", None)?,
        eps: float("attention.layer_norm_rms_epsilon", 1e-5),
        neighbours: true,
        frequencies: frequencies(head_width, float("rope.freq_base", 1e4)).map(|each| each / slowing).collect(),
    })
}

fn from_config(config: &Value) -> Result<Architecture> {
    let (kind, activation) = (config["model_type"].as_str().unwrap_or("not given"), &config["hidden_act"]);
    if !matches!(kind, "llama" | "mistral") {
        return Err(format!("the model's type is `{kind}`, and this example runs `llama` and `mistral`").into());
    } else if activation.as_str().is_some_and(|name| name != "silu") {
        return Err(format!("the model's activation is {activation}, and this example has `silu`").into());
    }
    let size_or =
        |key: &str, default: Option<usize>| size(key, config[key].as_i64().or(default.map(|size| size as i64)));
    let (width, heads) = (size_or("hidden_size", None)?, size_or("num_attention_heads", None)?);
    let (head_width, context) = (size_or("head_dim", Some(width / heads))?, size_or("max_position_embeddings", None)?);
    let rope = if config["rope_parameters"].is_object() { &config["rope_parameters"] } else { &config["rope_scaling"] };
    let base = rope["rope_theta"].as_f64().or(config["rope_theta"].as_f64()).unwrap_or(1e4);
    Ok(Architecture {
        width,
        hidden: size_or("intermediate_size", None)?,
        layers: size_or("num_hidden_layers", None)?,
        heads,
        key_heads: size_or("num_key_value_heads", Some(heads))?,
        head_width,
        // Within its window, a model with a sliding one attends as any other does.
        context: context.min(size_or("sliding_window", Some(context))?),
        eps: config["rms_norm_eps"].as_f64().unwrap_or(1e-6),
        neighbours: false,
        frequencies: frequencies(head_width, base).map(|each| scaled(each, rope)).collect::<Result<_>>()?,
    })
}

/// A frequency as a model that was stretched to a longer context has it.
fn scaled(frequency: f64, rope: &Value) -> Result<f64> {
    let number =
        |key: &str| rope[key].as_f64().ok_or_else(|| format!("the model's scaling of positions lacks `{key}`"));
    match rope["rope_type"].as_str().or(rope["type"].as_str()) {
        None | Some("default") => Ok(frequency),
        Some("linear") => Ok(frequency / number("factor")?),
        // What turns only a few times in the first context is slowed, what turns often is not, and the rest in between.
        Some("llama3") => {
            let turns = number("original_max_position_embeddings")? * frequency / TAU;
            let (few, often) = (number("low_freq_factor")?, number("high_freq_factor")?);
            let kept = ((turns - few) / (often - few)).clamp(0.0, 1.0);
            Ok(frequency * (kept + (1.0 - kept) / number("factor")?))
        }
        Some(other) => Err(format!("the model scales positions by `{other}`, which this example does not").into()),
    }
}
