//! The command line. Any error here exits with status 2.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, value_parser};
use tensor_runtime::{Backend, Constant, Executor, Format, Function, Module, Pass, Precision, Stage, Tensors};

use crate::{Result, onnx};

#[cfg(feature = "jit")]
const DEFAULT_BACKENDS: (&str, &str) = ("jit", "eager,aot,jit");
#[cfg(not(feature = "jit"))]
const DEFAULT_BACKENDS: (&str, &str) = ("eager", "eager,aot");

/// Checks, shows, runs and times the functions of a .tensor file.
#[derive(Parser)]
#[command(name = "tensor", version, long_about = None, arg_required_else_help = true)]
pub enum Command {
    /// Report every error in a file
    Check(Source),
    /// Show a function at one stage of its compilation
    Dump {
        #[command(flatten)]
        function: Target,
        /// What to show
        #[arg(long, default_value = "graph", value_parser = one_of(Stage::ALL, Stage::name))]
        stage: Stage,
        /// How to show it; a page of HTML holds every stage
        #[arg(long, default_value = "text", value_parser = one_of(Format::ALL, Format::name))]
        format: Format,
        /// Show shapes and costs for this value of a usize argument or a symbolic size
        #[arg(long = "dim", value_name = "NAME=SIZE", value_parser = size)]
        sizes: Vec<(String, usize)>,
    },
    /// Call a function, and print or save its result
    Run(Run),
    /// Check that the backends agree on a function, and time each
    Bench(Bench),
    /// Turn an ONNX model into model.tensor and model.safetensors
    Import(Import),
    /// Format .tensor files, and the tensor! blocks of .rs files
    Fmt {
        /// Files or folders; - formats standard input to standard output
        #[arg(default_value = ".")]
        paths: Vec<PathBuf>,
        /// Change nothing, list the files that would change, and fail if there are any
        #[arg(long)]
        check: bool,
    },
    /// Serve an editor: errors, shapes on hover, definitions, completion and formatting
    Lsp {
        /// Use standard input and output, as it does anyway. Some editors pass this
        #[arg(long, hide = true)]
        stdio: bool,
    },
    /// List the GPUs that each backend can use
    Devices,
}

#[derive(Args)]
pub struct Import {
    /// The .onnx file
    pub file: PathBuf,
    /// Where to write the two files
    #[arg(long, value_name = "FOLDER")]
    pub output: PathBuf,
    /// Fix a named dimension
    #[arg(long = "dim", value_name = "NAME=SIZE", value_parser = size)]
    pub sizes: Vec<(String, usize)>,
    /// Make a constant of an input that is one number
    #[arg(long = "const", value_name = "NAME=VALUE", value_parser = constant)]
    pub constants: Vec<Setting>,
}

/// One `--const`.
#[derive(Clone)]
pub struct Setting {
    pub name: String,
    value: Constant,
    /// The same value, for an ONNX model.
    pub number: f64,
}

#[derive(Args)]
pub struct Source {
    /// The .tensor or .onnx file
    file: PathBuf,
    /// Replace the value of a const, or make a constant of an ONNX model's input
    #[arg(long = "const", value_name = "NAME=VALUE", value_parser = constant)]
    constants: Vec<Setting>,
}

#[derive(Args)]
pub struct Target {
    #[command(flatten)]
    source: Source,
    /// The pub fn; a method is Type::name. An ONNX model needs none
    #[arg(long = "fn", value_name = "NAME")]
    name: Option<String>,
    /// Compile for the sizes that --dim gives, and for no others
    #[arg(long)]
    specialize: bool,
    /// Switch optimisations off, to narrow down a wrong result
    #[arg(long, value_name = "PASS", value_delimiter = ',', value_parser = one_of(Pass::ALL, Pass::name))]
    without: Vec<Pass>,
    /// Stop at the first NaN or infinity, and show the line, operator and operands that made it
    #[arg(long)]
    check_finite: bool,
    /// The same, but let infinities pass
    #[arg(long)]
    check_nan: bool,
    /// How exactly to multiply in matmul, convolution and attention [default: the function's own, or f32]
    #[arg(long, value_parser = one_of(Precision::ALL, Precision::name))]
    pub precision: Option<Precision>,
}

#[derive(Args)]
#[command(next_help_heading = "Inputs")]
pub struct Inputs {
    /// Read tensors by name from a safetensors, GGUF, .pt or .npz file, or with ARG= one argument, also from .npy
    #[arg(long = "input", value_name = "[ARG=]FILE")]
    pub files: Vec<PathBuf>,
    /// Give an argument its initial values
    #[arg(long, value_name = "ARG")]
    pub init: Vec<String>,
    /// The seed of initial and made-up values
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Give a usize argument or a symbolic size
    #[arg(long = "dim", value_name = "NAME=SIZE", value_parser = size)]
    pub sizes: Vec<(String, usize)>,
    /// How many threads to use [default: one for each core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub function: Target,
    /// What runs the kernels
    #[arg(long, default_value = DEFAULT_BACKENDS.0, value_parser = one_of(Backend::ALL, Backend::name))]
    pub backend: Backend,
    /// Call it this many times, carrying &mut arguments from call to call
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    pub repeat: u64,
    /// Save the last result and each &mut argument as safetensors or FILE.npz, instead of printing them
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub inputs: Inputs,
}

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    pub function: Target,
    /// What to compare
    #[arg(long = "backend", value_name = "BACKEND,...", value_delimiter = ',', default_value = DEFAULT_BACKENDS.1)]
    #[arg(value_parser = one_of(Backend::ALL, Backend::name))]
    pub backends: Vec<Backend>,
    /// Print JSON instead of a table
    #[arg(long)]
    pub json: bool,
    /// Also show each kernel's time, source lines and rates
    #[arg(long)]
    pub profile: bool,
    /// Also write the page of `dump --format html`, with each kernel's time on the last backend
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// How long to time each backend
    #[arg(long, value_name = "SECONDS", default_value_t = 1.0, value_parser = amount)]
    pub seconds: f64,
    /// How far backends may differ, as a share of a tensor's largest value; more with --precision tf32 or bf16
    #[arg(long, value_name = "SHARE", default_value_t = 2e-3, value_parser = amount)]
    #[arg(default_value_ifs = [("precision", "tf32", "1e-2"), ("precision", "bf16", "5e-2")])]
    pub tolerance: f64,
    #[command(flatten)]
    pub inputs: Inputs,
}

impl Command {
    /// Exits if `--fn` does not suit the kind of file.
    pub fn checked(self) -> Command {
        let (Command::Dump { function, .. }
        | Command::Run(Run { function, .. })
        | Command::Bench(Bench { function, .. })) = &self
        else {
            return self;
        };
        let (kind, message) = match (function.is_onnx(), function.name.as_deref()) {
            (false, None) => (
                ErrorKind::MissingRequiredArgument,
                "the following required arguments were not provided:\n  --fn <NAME>",
            ),
            (true, Some(name)) if name != "forward" => {
                (ErrorKind::InvalidValue, "an ONNX model has one function, so leave out --fn")
            }

            _ => return self,
        };
        Command::command().error(kind, message).exit()
    }
}

impl Source {
    pub fn open(&self) -> Result<Module> {
        if onnx::is_model(&self.file) {
            return Ok(Module::parse(onnx::open(&self.file, &[], &self.constants, &Tensors::new())?.source())?);
        }
        let mut module = Module::open(&self.file)?;
        self.constants.iter().try_for_each(|setting| module.set_const(&setting.name, setting.value))?;
        Ok(module)
    }
}

impl Target {
    pub fn is_onnx(&self) -> bool {
        onnx::is_model(&self.source.file)
    }

    /// `given` has the inputs, if they are known.
    pub fn open_onnx(&self, sizes: &[(String, usize)], given: &Tensors) -> Result<tensor_onnx::Model> {
        onnx::open(&self.source.file, sizes, &self.source.constants, given)
    }

    /// `sizes` are those of `--dim`.
    pub fn open(&self, sizes: &[(String, usize)]) -> Result<Function> {
        let function = self.source.open()?.function(self.name.as_deref().unwrap_or_default())?;
        crate::warn(function.warnings()?);
        Ok(if self.specialize { function.specialize(&borrowed(sizes))? } else { function })
    }

    pub fn configure(&self, executor: Executor) -> Executor {
        let executor = self.without.iter().copied().fold(executor, Executor::without);
        let executor = executor.check_finite(self.check_finite).check_nan(self.check_nan);
        match self.precision {
            Some(precision) => executor.precision(precision),
            None => executor,
        }
    }
}

pub fn borrowed(sizes: &[(String, usize)]) -> Vec<(&str, usize)> {
    sizes.iter().map(|(name, size)| (name.as_str(), *size)).collect()
}

fn one_of<T: Copy + Send + Sync>(all: &'static [T], name: fn(T) -> &'static str) -> impl TypedValueParser<Value = T> {
    let named = move |wanted: String| all.iter().copied().find(|&each| name(each) == wanted).ok_or("unknown name");
    PossibleValuesParser::new(all.iter().copied().map(name)).try_map(named)
}

fn size(text: &str) -> std::result::Result<(String, usize), &'static str> {
    let parsed = text.split_once('=').and_then(|(name, size)| Some((name.into(), size.parse().ok()?)));
    parsed.ok_or("write a name and a whole number, as in B=32")
}

fn constant(text: &str) -> std::result::Result<Setting, &'static str> {
    let value = |text: &str| {
        let whole = text.parse::<i64>().map(Constant::from).ok();
        whole.or(text.parse::<f64>().map(Constant::from).ok()).or(text.parse::<bool>().map(Constant::from).ok())
    };
    let number = |text: &str| text.parse().unwrap_or(f64::from(text == "true"));
    let setting =
        |(name, text): (&str, &str)| Some(Setting { name: name.into(), value: value(text)?, number: number(text) });
    let parsed = text.split_once('=').and_then(setting);
    parsed.ok_or("write a name and a number, true or false, as in LAYERS=4")
}

fn amount(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse().ok().filter(|amount| (0.0..=1e6).contains(amount)).ok_or("write a number from 0 to a million")
}
