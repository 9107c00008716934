//! Reads a tensor from the model's file, or from a file of external data in its folder.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use tensor_runtime::{AnyTensor, DType, Element, Tensor, bf16, f16};
use zerocopy::{FromBytes, IntoBytes};

use crate::error::{Outcome, quoted};
use crate::types::Type;
use crate::{limits, proto};

/// `TensorProto.DataLocation.EXTERNAL`
const EXTERNAL: i64 = 1;

pub struct Reader {
    /// The model's file, if it came from one.
    model: Option<PathBuf>,
    /// The bytes that tensors have taken of each external file.
    taken: BTreeMap<PathBuf, u64>,
}

impl Reader {
    pub fn new(model: Option<&Path>) -> Reader {
        Reader { model: model.map(Path::to_path_buf), taken: BTreeMap::new() }
    }

    /// The model's file, and each file of external data that has been read.
    pub fn files(&self) -> Vec<PathBuf> {
        self.model.iter().chain(self.taken.keys()).cloned().collect()
    }

    /// Nothing is allocated before the data is known to be as long as the shape says.
    pub fn read(&mut self, tensor: &proto::Tensor) -> Outcome<(Type, AnyTensor)> {
        let ty = Type::numbered(tensor.element)?;
        if tensor.shape.len() > limits::RANK {
            refuse!("it has {} axes; the limit is {}", tensor.shape.len(), limits::RANK);
        }
        let bound = tensor.shape.iter().try_fold(1_i64, |count, &size| count.checked_mul(size.max(1)));
        if tensor.shape.iter().any(|&size| size < 0) || bound.is_none_or(|count| count > limits::SIZE) {
            refuse!("its shape {:?} is negative or too large", tensor.shape);
        }
        let shape: Vec<usize> = tensor.shape.iter().map(|&size| size as usize).collect();
        let wanted = (tensor.shape.iter().product::<i64>() as u64 * u64::from(ty.bits())).div_ceil(8);
        let listed;
        let (mut data, length): (Box<dyn Read>, u64) = if tensor.location == EXTERNAL {
            let (file, length) = self.open_external(tensor, wanted)?;
            (Box::new(file), length)
        } else if let Some(raw) = &tensor.raw {
            (Box::new(&raw[..]), raw.len() as u64)
        } else {
            listed = listed_bytes(tensor, ty);
            (Box::new(&listed[..]), listed.len() as u64)
        };
        if length != wanted {
            refuse!("it has {length} bytes of data, but {ty} of shape {shape:?} takes {wanted}");
        }
        Ok((ty, decode(ty, &shape, &mut data)?))
    }

    /// The file at the tensor's first byte, and how many bytes are the tensor's.
    fn open_external(&mut self, tensor: &proto::Tensor, wanted: u64) -> Outcome<(File, u64)> {
        let entry = |key: &str| tensor.external.iter().find(|entry| entry.key == key).map(|entry| &*entry.value);
        let number = |key: &str, default: u64| {
            entry(key).map_or(Ok(default), str::parse).map_err(|_| format!("its external {key} is no number"))
        };
        let (offset, length) = (number("offset", 0)?, number("length", wanted)?);
        let location = entry("location").unwrap_or_default();
        let path = self.locate(location)?;
        let failed = |error: io::Error| format!("cannot read its data from {}: {error}", quoted(location));
        // Opening a named pipe would wait for ever.
        let metadata = path.metadata().map_err(failed)?;
        if !metadata.is_file() || offset.checked_add(length).is_none_or(|end| end > metadata.len()) {
            refuse!("{} is not a file with {length} bytes from byte {offset} on", quoted(location));
        }
        let mut file = File::open(&path).map_err(failed)?;
        file.seek(SeekFrom::Start(offset)).map_err(failed)?;
        let taken = self.taken.entry(path).or_default();
        *taken += length;
        if *taken > limits::EXTERNAL_READS.saturating_mul(metadata.len()) {
            refuse!("the tensors read {} more than {} times over", quoted(location), limits::EXTERNAL_READS);
        }
        Ok((file, length))
    }

    fn locate(&self, location: &str) -> Outcome<PathBuf> {
        let Some(model) = &self.model else {
            refuse!("its data is in another file, so the model must be opened by its path")
        };
        let outside = || format!("its data is in {}, which is outside the model's folder", quoted(location));
        if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside());
        }
        let failed = |error: io::Error| format!("cannot read its data from {}: {error}", quoted(location));
        let folder = std::path::absolute(model).map_err(failed)?.with_file_name("");
        let path = folder.join(location).canonicalize().map_err(failed)?;
        // In a model hub's cache, both the model and its data are links into one other folder.
        let behind_link = model.canonicalize().map_err(failed)?.with_file_name("");
        if path.starts_with(folder.canonicalize().map_err(failed)?) || path.parent() == Some(&behind_link) {
            Ok(path)
        } else {
            Err(outside())
        }
    }
}

/// What `raw_data` would hold, for a tensor that lists its numbers instead.
fn listed_bytes(tensor: &proto::Tensor, ty: Type) -> Vec<u8> {
    let width = ty.bits().div_ceil(8) as usize;
    match ty {
        Type::F32 => tensor.floats.as_bytes().to_vec(),
        Type::F64 => tensor.doubles.as_bytes().to_vec(),
        Type::Int(64) => tensor.int64s.as_bytes().to_vec(),
        Type::Uint(32 | 64) => tensor.uint64s.iter().flat_map(|x| x.to_le_bytes().into_iter().take(width)).collect(),
        _ => tensor.int32s.iter().flat_map(|x| x.to_le_bytes().into_iter().take(width)).collect(),
    }
}

fn decode(ty: Type, shape: &[usize], data: &mut dyn Read) -> Outcome<AnyTensor> {
    match ty {
        Type::F32 => in_place::<f32>(shape, data),
        Type::F16 => in_place::<f16>(shape, data),
        Type::BF16 => in_place::<bf16>(shape, data),
        Type::Int(8) => in_place::<i8>(shape, data),
        Type::Uint(8) => in_place::<u8>(shape, data),
        Type::Int(32) => in_place::<i32>(shape, data),
        Type::Int(64) => in_place::<i64>(shape, data),
        _ => converted(ty, shape, data),
    }
}

/// The runtime's files need a little-endian processor, so the bytes are the elements.
fn in_place<E: Element + FromBytes + IntoBytes>(shape: &[usize], data: &mut dyn Read) -> Outcome<AnyTensor> {
    let mut tensor = Tensor::<E>::try_zeros(shape).map_err(|error| error.to_string())?;
    data.read_exact(tensor.as_mut_slice().as_mut_bytes()).map_err(|error| error.to_string())?;
    Ok(tensor.into())
}

fn converted(ty: Type, shape: &[usize], data: &mut dyn Read) -> Outcome<AnyTensor> {
    let bits = ty.bits() as usize;
    let mut bytes = vec![0; (shape.iter().product::<usize>() * bits).div_ceil(8)];
    data.read_exact(&mut bytes).map_err(|error| error.to_string())?;
    // An element's bits, at the top of a word. Elements below 8 bits fill each byte from its low end.
    let word = |at: usize| {
        let (mut word, width) = ([0; 8], bits.div_ceil(8));
        word[..width].copy_from_slice(&bytes[at * bits / 8..][..width]);
        u64::from_le_bytes(word) >> (at * bits % 8) << (64 - bits)
    };
    let integer = |at| match ty {
        Type::Int(_) => word(at) as i64 >> (64 - bits),
        _ => (word(at) >> (64 - bits)) as i64,
    };
    if ty == Type::Uint(64) && (0..bytes.len() / 8).any(|at| integer(at) < 0) {
        refuse!("it holds a uint64 that does not fit in i64");
    }
    Ok(match ty.held_as() {
        DType::Bool => Tensor::from_fn(shape, |at| word(at) != 0).into(),
        DType::F32 => Tensor::from_fn(shape, |at| f64::from_bits(word(at)) as f32).into(),
        DType::I8 => Tensor::from_fn(shape, |at| integer(at) as i8).into(),
        DType::U8 => Tensor::from_fn(shape, |at| integer(at) as u8).into(),
        DType::I32 => Tensor::from_fn(shape, |at| integer(at) as i32).into(),
        _ => Tensor::from_fn(shape, integer).into(),
    })
}
