//! Gathering a function's arguments from files, initialisers and sizes.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::Path;

use tensor_abi::Repr;
use tensor_runtime::{
    AnyTensor, Argument, DType, Function, LeafType, LoadOptions, Quantization, Rng, Tensor, Tensors, bf16, f16,
};

use crate::Result;
use crate::usage::Inputs;

/// The value of a size that `bench` is not told.
const MADE_UP_SIZE: usize = 32;

/// What to do about an argument that nothing gives.
#[derive(Clone, Copy, PartialEq)]
pub enum Missing {
    Refuse,
    MakeUp,
}

pub fn gather(function: &Function, inputs: &Inputs, missing: Missing) -> Result<Tensors> {
    let (arguments, mut tensors) = (function.arguments()?, Tensors::new());
    for file in &inputs.files {
        read(file, &arguments, &inputs.init, &mut tensors)?;
    }
    give_sizes(function, &inputs.sizes, &mut tensors)?;
    complete(function, tensors, &inputs.init, inputs.seed, missing)
}

/// Adds the arguments in `init`, and deals with any others that `tensors` lacks.
pub fn complete(
    function: &Function,
    mut tensors: Tensors,
    init: &[String],
    seed: u64,
    missing: Missing,
) -> Result<Tensors> {
    let arguments = function.arguments()?;
    let unknown = |tensors: &Tensors| -> Result<Option<String>> {
        Ok(function.sizes(tensors)?.into_iter().find(|(_, size)| size.is_none()).map(|(name, _)| name))
    };
    let absent = |argument: &Argument, tensors: &Tensors| -> Vec<String> {
        argument.leaves.iter().map(|leaf| leaf.path.clone()).filter(|path| tensors.get(path).is_none()).collect()
    };
    for argument in arguments.iter().filter(|argument| !init.contains(&argument.name)) {
        let (name, absent) = (&argument.name, absent(argument, &tensors));
        // Half a model is a mistake in the file, which made-up weights would hide.
        if !absent.is_empty() && absent.len() < argument.leaves.len() {
            return Err(format!("the inputs have part of `{name}`, but lack `{}`", absent.join("`, `")).into());
        } else if !absent.is_empty() && missing == Missing::Refuse {
            return Err(format!("the input `{name}` is missing: give it with --input, or use --init {name}").into());
        }
    }
    while let Some(name) = unknown(&tensors)? {
        if missing == Missing::Refuse {
            return Err(format!("the size `{name}` is missing: give it with --dim {name}=SIZE").into());
        }
        let _ = writeln!(io::stderr(), "note: using --dim {name}={MADE_UP_SIZE}");
        tensors.insert_size(&name, MADE_UP_SIZE);
    }
    // A size that no single extent determines is an operand of the call, however it was found.
    for (name, size) in function.sizes(&tensors)? {
        if let Some(size) = size {
            tensors.insert_size(&name, size);
        }
    }
    let mut rng = Rng::seed(seed);
    init.iter().try_for_each(|name| function.init(name, &mut tensors, &mut rng))?;
    for argument in &arguments {
        let absent = absent(argument, &tensors);
        function.init(&argument.name, &mut tensors, &mut rng)?;
        for path in absent.iter().filter(|_| !argument.is_struct) {
            tensors.get_mut(path).map_or(Ok(()), |tensor| make_up(tensor, &mut rng))?;
        }
    }
    Ok(tensors)
}

/// Floats become numbers from 0 to 1, which every function is defined on, and a lone one a likely learning rate.
/// Integers stay 0, which is always a valid index.
fn make_up(tensor: &mut AnyTensor, rng: &mut Rng) -> Result {
    let scale = if tensor.shape().is_empty() { 1e-3 } else { 1.0 };
    let mut uniform = |_| scale * (1 + rng.below(1 << 24)) as f32 / (1 << 24) as f32;
    *tensor = match tensor.dtype() {
        DType::Bool => Tensor::from_fn(tensor.shape(), |at| uniform(at) > 0.5).into(),
        dtype if dtype.is_float() => Tensor::from_fn(tensor.shape(), uniform).as_any().to_dtype(dtype)?,
        _ => return Ok(()),
    };
    Ok(())
}

fn give_sizes(function: &Function, sizes: &[(String, usize)], tensors: &mut Tensors) -> Result {
    let known = function.sizes(tensors)?;
    for (name, size) in sizes {
        match known.iter().find(|(other, _)| other == name) {
            Some((_, Some(found))) if found != size => {
                return Err(format!("--dim {name}={size} contradicts the inputs, in which {name} = {found}").into());
            }
            Some(_) => tensors.insert_size(name, *size),
            None => {
                let names: Vec<_> = known.iter().map(|(name, _)| name).collect();
                return Err(format!("`{}` has no size `{name}`; its sizes are {names:?}", function.name()).into());
            }
        }
    }
    Ok(())
}

/// Reads one `--input`, which replaces what earlier ones gave. The arguments in `init` are not read.
fn read(input: &Path, arguments: &[Argument], init: &[String], tensors: &mut Tensors) -> Result {
    let split = input.to_str().and_then(|text| text.split_once('='));
    let named =
        split.and_then(|(name, file)| Some((arguments.iter().find(|each| each.name == name)?, Path::new(file))));
    let found = match (named, split) {
        (Some((Argument { name, .. }, _)), _) if init.contains(name) => {
            return Err(format!("`{name}` is given by both --input and --init").into());
        }
        (Some((argument, file)), _) => read_argument(argument, file)?,
        (None, Some((name, _))) if !input.exists() => {
            let names: Vec<_> = arguments.iter().map(|argument| &argument.name).collect();
            let input = input.display();
            return Err(format!("there is no file `{input}`, and no argument `{name}` among {names:?}").into());
        }
        _ if input.extension().is_some_and(|extension| extension == "npy") => {
            return Err(format!("say which argument this is for: --input ARG={}", input.display()).into());
        }
        _ => {
            let leaves =
                arguments.iter().filter(|argument| !init.contains(&argument.name)).flat_map(|each| &each.leaves);
            let wanted: HashSet<&str> = leaves.clone().flat_map(stored_names).collect();
            let mut found = Tensors::load_with(input, LoadOptions::new().skip(|name| !wanted.contains(name)))?;
            // Another program's `i8` is read as `i32`.
            convert(&mut found, leaves.filter(|leaf| leaf.dtype == DType::I8), input)?;
            found
        }
    };
    tensors.extend(found.iter().map(|(name, tensor)| (name, tensor.clone())));
    Ok(())
}

/// The names that a file may have for a leaf. A GGUF file names a quantised matrix, whose leaf is its blocks.
fn stored_names(leaf: &LeafType) -> impl Iterator<Item = &str> {
    let is_blocks = |(_, last): &(&str, &str)| Quantization::ALL.iter().any(|each| each.block().leaf == *last);
    leaf.path.rsplit_once('.').filter(is_blocks).map(|(matrix, _)| matrix).into_iter().chain([leaf.path.as_str()])
}

fn read_argument(argument: &Argument, file: &Path) -> Result<Tensors> {
    let path = |name: &str| {
        if name == argument.name && argument.leaves.iter().any(|leaf| leaf.path == name) {
            name.into()
        } else {
            format!("{}.{name}", argument.name)
        }
    };
    let wanted: HashSet<&str> = argument.leaves.iter().flat_map(stored_names).collect();
    let named =
        || Tensors::load_with(file, LoadOptions::new().skip(|name| !wanted.contains(&*path(name))).rename(path));
    let mut found = match argument.leaves.as_slice() {
        // A file's only tensor may have any name. Among several, it must have the argument's.
        [leaf] if leaf.path == argument.name => match only_tensor(file, leaf.dtype) {
            Ok(tensor) => Tensors::from_iter([(&leaf.path, tensor)]),
            Err(error) => match named()? {
                found if found.is_empty() => return Err(error),
                found => found,
            },
        },
        _ => named()?,
    };
    convert(&mut found, argument.leaves.iter(), file)?;
    match argument.leaves.as_slice() {
        _ if !found.is_empty() => Ok(found),
        [first, ..] => {
            let (file, name, leaf) = (file.display(), &argument.name, &first.path[argument.name.len() + 1..]);
            Err(format!("`{file}` has none of the leaves of `{name}`, such as `{leaf}`").into())
        }
        [] => Err(format!("`{}` has no tensors to read; a size is given with --dim", argument.name).into()),
    }
}

/// Gives each tensor that was read from `file` the type of its leaf.
fn convert<'a>(found: &mut Tensors, leaves: impl Iterator<Item = &'a LeafType>, file: &Path) -> Result {
    for leaf in leaves {
        if let Some(tensor) = found.get_mut(&leaf.path) {
            *tensor = converted(tensor, leaf.dtype)
                .map_err(|error| format!("cannot read `{}` from `{}`: {error}", leaf.path, file.display()))?;
        }
    }
    Ok(())
}

/// By the rules of `Tensor::load`.
pub fn converted(tensor: &AnyTensor, dtype: DType) -> Result<AnyTensor> {
    let (stored, result) = (tensor.dtype(), tensor.to_dtype(dtype)?);
    if stored == dtype || dtype.is_float() && stored != DType::Bool {
        Ok(result)
    } else if !(stored.is_integer() && dtype.is_integer()) {
        Err(format!("its elements are {stored}, not {dtype}").into())
    } else if result.to_dtype(stored)? != *tensor {
        Err(format!("not all of its elements fit {dtype}").into())
    } else {
        Ok(result)
    }
}

fn only_tensor(file: &Path, dtype: DType) -> Result<AnyTensor> {
    Ok(match dtype.repr() {
        Repr::F16 => Tensor::<f16>::load(file)?.into(),
        Repr::BF16 => Tensor::<bf16>::load(file)?.into(),
        Repr::I32 => Tensor::<i32>::load(file)?.into(),
        Repr::I64 => Tensor::<i64>::load(file)?.into(),
        Repr::I8 => Tensor::<i8>::load(file)?.into(),
        Repr::U8 => Tensor::<u8>::load(file)?.into(),
        Repr::Bool => Tensor::<bool>::load(file)?.into(),
        Repr::F32 => Tensor::<f32>::load(file)?.into(),
    })
}
