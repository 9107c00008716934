//! From text to tokens and back: the tokenizer, the tokens that end a reply, and the chat template.

use minijinja::{Environment, context};
use serde_json::{Value, from_value, json};
use tensor_dsl::{Metadata, MetadataValue};
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::{AddedToken, DecoderWrapper, PreTokenizerWrapper, Tokenizer};

use crate::checkpoint::{Checkpoint, read_json};
use crate::support::Result;

/// For a model that has the tokens of the common ChatML form, but no template.
const CHATML: &str = "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}\
                      {{ '<|im_start|>assistant\n' }}";
/// Tokens that end a turn, where a model's own end token may end only a document.
const ENDS_OF_TURN: [&str; 2] = ["<|im_end|>", "<|eot_id|>"];
/// The most steps of a template, which comes with the checkpoint and could loop for ever.
const TEMPLATE_STEPS: u64 = 10_000_000;

/// How Llama 3 cuts text into words.
const LLAMA3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// GGUF's numbers for the kinds of token that are matched whole: unknown, control, and defined by the user.
const WHOLE_TOKENS: std::ops::RangeInclusive<i64> = 2..=4;
const USER_DEFINED: i64 = 4;

pub struct Vocabulary {
    pub tokenizer: Tokenizer,
    pub ends: Vec<u32>,
    /// A token that goes before plain text, if the tokenizer does not add it itself.
    first: Option<u32>,
    template: Option<String>,
    /// The first and the last token, as a template spells them.
    marks: [String; 2],
}

/// The tokenizer's errors are of another kind of box.
pub fn plain<T>(outcome: tokenizers::Result<T>) -> Result<T> {
    outcome.map_err(|error| format!("the tokenizer fails: {error}").into())
}

impl Vocabulary {
    pub fn load(checkpoint: &Checkpoint) -> Result<Vocabulary> {
        let mut vocabulary = match checkpoint {
            Checkpoint::Gguf(path) => from_metadata(&Metadata::load(path)?)?,
            _ => from_files(checkpoint)?,
        };
        let tokenizer = &vocabulary.tokenizer;
        vocabulary
            .ends
            .extend(ENDS_OF_TURN.iter().chain([&&*vocabulary.marks[1]]).filter_map(|end| tokenizer.token_to_id(end)));
        if vocabulary.template.is_none() && tokenizer.token_to_id("<|im_start|>").is_some() {
            vocabulary.template = Some(CHATML.into());
        }
        Ok(vocabulary)
    }

    pub fn can_chat(&self) -> bool {
        self.template.is_some()
    }

    /// The tokens of a document that begins with `text`.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.first.iter().chain(plain(self.tokenizer.encode_fast(text, true))?.get_ids()).copied().collect())
    }

    /// The tokens of a conversation, up to where the model's next reply begins.
    pub fn encode_chat(&self, messages: &[Value]) -> Result<Vec<u32>> {
        let mut jinja = Environment::new();
        jinja.set_trim_blocks(true);
        jinja.set_lstrip_blocks(true);
        jinja.set_fuel(Some(TEMPLATE_STEPS));
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |message: String| -> std::result::Result<String, _> {
            Err(minijinja::Error::new(minijinja::ErrorKind::InvalidOperation, message))
        });
        let [bos_token, eos_token] = &self.marks;
        let variables = context!(messages, bos_token, eos_token, add_generation_prompt => true);
        let text = jinja.render_str(self.template.as_deref().unwrap_or_default(), variables);
        let text = text.map_err(|error| format!("the chat template fails: {error}; --raw does without it"))?;
        Ok(plain(self.tokenizer.encode_fast(text, false))?.get_ids().to_vec())
    }
}

fn from_files(checkpoint: &Checkpoint) -> Result<Vocabulary> {
    let json = |name: &str| checkpoint.file(name)?.map_or(Ok(Value::Null), |path| read_json(&path));
    let (options, generation) = (json("tokenizer_config.json")?, json("generation_config.json")?);
    let template = match options["chat_template"].as_str() {
        Some(template) => Some(template.into()),
        None => checkpoint.file("chat_template.jinja")?.map(std::fs::read_to_string).transpose()?,
    };
    let ends = &generation["eos_token_id"];
    let ends = ends.as_array().map_or(std::slice::from_ref(ends), Vec::as_slice).iter().filter_map(Value::as_u64);
    let mark = |key: &str| options[key].as_str().or(options[key]["content"].as_str()).unwrap_or_default().into();
    let tokenizer = plain(Tokenizer::from_file(checkpoint.needed_file("tokenizer.json")?))?;
    let ends = ends.map(|end| end as u32).collect();
    Ok(Vocabulary { tokenizer, ends, first: None, template, marks: [mark("bos_token"), mark("eos_token")] })
}

fn from_metadata(metadata: &Metadata) -> Result<Vocabulary> {
    let get = |key: &str| metadata.get(&format!("tokenizer.ggml.{key}"));
    let list = |key: &str| get(key).and_then(MetadataValue::as_list).unwrap_or_default();
    let (text, flag) =
        (|key| get(key).and_then(MetadataValue::as_text), |key| get(key).and_then(MetadataValue::as_bool));
    let token = |key: &str| u32::try_from(get(key)?.as_integer()?).ok();
    let tokens: Vec<&str> = list("tokens").iter().map(|token| token.as_text().unwrap_or_default()).collect();
    let numbers: Vocab = tokens.iter().map(|token| token.to_string()).zip(0..).collect();

    let (kind, words) = (text("model").unwrap_or("not given"), text("pre").unwrap_or("default"));
    let is_llama3 = matches!(words, "llama3" | "llama-v3" | "llama-bpe");
    let bytes = |cuts: bool| json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": cuts });
    let then_bytes = |first: Value, cuts: bool| json!({ "type": "Sequence", "pretokenizers": [first, bytes(cuts)] });
    let prefix = flag("add_space_prefix").unwrap_or(true);
    let cutter = match (kind, words) {
        ("gpt2", "default" | "gpt-2") => bytes(true),
        ("gpt2", "smollm") => then_bytes(json!({ "type": "Digits", "individual_digits": true }), true),
        ("gpt2", _) if is_llama3 => then_bytes(
            json!({ "type": "Split", "pattern": { "Regex": LLAMA3_WORDS }, "behavior": "Isolated", "invert": false }),
            false,
        ),
        ("llama", _) => {
            json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": if prefix { "always" } else { "never" }, "split": false })
        }
        _ => {
            return Err(
                format!("the model's tokenizer is `{kind}` of the form `{words}`, which this example lacks").into()
            );
        }
    };
    let (merges, decoder) = if kind == "llama" {
        let spaces = json!({ "type": "Replace", "pattern": { "String": "▁" }, "content": " " });
        let decoders = json!([spaces, { "type": "ByteFallback" }, { "type": "Fuse" }]);
        (merges_by_score(&tokens, list("scores"), &numbers), json!({ "type": "Sequence", "decoders": decoders }))
    } else {
        let pairs = list("merges").iter().filter_map(|pair| pair.as_text()?.split_once(' '));
        let pairs = pairs.filter(|(a, b)| numbers.contains_key(&[*a, *b].concat()));
        (pairs.map(|(a, b)| (a.into(), b.into())).collect(), bytes(true))
    };
    let model =
        BPE::builder().vocab_and_merges(numbers, merges).ignore_merges(is_llama3).byte_fallback(kind == "llama");
    let mut tokenizer = Tokenizer::new(plain(model.build())?);
    tokenizer.with_pre_tokenizer(Some(from_value::<PreTokenizerWrapper>(cutter)?));
    tokenizer.with_decoder(Some(from_value::<DecoderWrapper>(decoder)?));
    let kinds = tokens.iter().zip(list("token_type")).filter_map(|(token, kind)| Some((*token, kind.as_integer()?)));
    let whole = kinds.filter(|(_, kind)| WHOLE_TOKENS.contains(kind));
    plain(tokenizer.add_tokens(whole.map(|(token, kind)| AddedToken::from(token, kind != USER_DEFINED))))?;

    let mark = |key| token(key).and_then(|number| tokens.get(number as usize)).copied().unwrap_or_default().into();
    Ok(Vocabulary {
        tokenizer,
        ends: ["eot_token_id", "eom_token_id"].into_iter().filter_map(token).collect(),
        first: token("bos_token_id").filter(|_| flag("add_bos_token").unwrap_or(kind == "llama" || is_llama3)),
        template: metadata.get("tokenizer.chat_template").and_then(MetadataValue::as_text).map(String::from),
        marks: [mark("bos_token_id"), mark("eos_token_id")],
    })
}

/// SentencePiece lists no merges: it joins whichever two neighbours make the token with the highest score.
fn merges_by_score(tokens: &[&str], scores: &[MetadataValue], numbers: &Vocab) -> Merges {
    let mut ranked: Vec<(&str, f64)> =
        tokens.iter().copied().zip(scores.iter().filter_map(MetadataValue::as_float)).collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    let pairs = ranked.iter().flat_map(|(token, _)| token.char_indices().skip(1).map(|(at, _)| token.split_at(at)));
    pairs
        .filter(|(a, b)| numbers.contains_key(*a) && numbers.contains_key(*b))
        .map(|(a, b)| (a.into(), b.into()))
        .collect()
}
