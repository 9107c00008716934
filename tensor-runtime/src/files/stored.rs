//! One tensor as it lies in a file, and reading it piece by piece, so that there is never a second copy.

use std::io::{BufReader, Read};
use std::string::String;
use std::vec::Vec;

use half::{bf16, f16};
use tensor_abi::quantization::Quantization;
use tensor_abi::{DType, Repr};

use super::io;
use crate::element::Element;
use crate::error::{Result, error};
use crate::quantized::from_rows;
use crate::schema::casts::Cast;
use crate::tensor::AnyTensor;

/// How many elements are converted at a time.
const CHUNK: usize = 1 << 14;

/// How each element is stored. The numbers are sizes in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    Float(usize),
    BFloat,
    Signed(usize),
    Unsigned(usize),
    Bool,
}

impl Encoding {
    pub(super) fn of(dtype: DType) -> Encoding {
        match dtype.repr() {
            Repr::BF16 => Encoding::BFloat,
            Repr::U8 => Encoding::Unsigned(1),
            Repr::Bool => Encoding::Bool,
            Repr::F32 | Repr::F16 => Encoding::Float(dtype.size()),
            Repr::I8 | Repr::I32 | Repr::I64 => Encoding::Signed(dtype.size()),
        }
    }

    pub(super) fn size(self) -> usize {
        match self {
            Encoding::Float(size) | Encoding::Signed(size) | Encoding::Unsigned(size) => size,
            Encoding::BFloat => 2,
            Encoding::Bool => 1,
        }
    }

    /// The nearest of our types.
    pub(super) fn dtype(self, keeps_i8: bool) -> DType {
        match self {
            Encoding::Signed(1) if keeps_i8 => DType::I8,
            Encoding::Float(2) => DType::F16,
            Encoding::Float(_) => DType::F32,
            Encoding::BFloat => DType::BF16,
            Encoding::Unsigned(1) => DType::U8,
            Encoding::Signed(..=4) | Encoding::Unsigned(2) => DType::I32,
            Encoding::Signed(_) | Encoding::Unsigned(_) => DType::I64,
            Encoding::Bool => DType::Bool,
        }
    }

    /// The bits in `dtype`, which is a float or of the same kind, of the element whose own bits are `bits`.
    fn convert(self, bits: u64, dtype: DType) -> Result<u64> {
        let float = |value: f64| match dtype.repr() {
            Repr::F32 => u64::from((value as f32).to_bits()),
            Repr::F16 => u64::from(<f16 as Element>::from_f64(value).to_bits()),
            Repr::BF16 => u64::from(<bf16 as Element>::from_f64(value).to_bits()),
            Repr::I32 | Repr::I64 | Repr::I8 | Repr::U8 | Repr::Bool => unreachable!("a float is read only as a float"),
        };
        let integer = |value: i128| {
            let fits = match dtype.repr() {
                Repr::F32 => return Ok(u64::from((value as f32).to_bits())),
                Repr::F16 | Repr::BF16 => return Ok(float(value as f64)),
                Repr::I8 => i8::try_from(value).is_ok(),
                Repr::U8 => u8::try_from(value).is_ok(),
                Repr::I32 => i32::try_from(value).is_ok(),
                Repr::I64 | Repr::Bool => i64::try_from(value).is_ok(),
            };
            if fits { Ok(value as u64) } else { Err(error!(Type, "its element {value} does not fit {dtype}")) }
        };
        match self {
            Encoding::Float(2) => Ok(float(f16::from_bits(bits as u16).to_f64())),
            Encoding::Float(4) => Ok(float(f32::from_bits(bits as u32).into())),
            Encoding::Float(_) => Ok(float(f64::from_bits(bits))),
            Encoding::BFloat => Ok(float(bf16::from_bits(bits as u16).to_f64())),
            Encoding::Signed(size) => integer((((bits << (64 - 8 * size)) as i64) >> (64 - 8 * size)).into()),
            Encoding::Unsigned(_) | Encoding::Bool => integer(bits.into()),
        }
    }
}

#[derive(Clone)]
pub(super) struct Entry {
    /// What the options make of the name in the file.
    pub(super) name: String,
    pub(super) stored_name: String,
    /// If it is only a second name, as a tied weight has: the name that its elements are stored under.
    pub(super) tied_to: Option<String>,
    /// Or the name of a type that we cannot read, which matters only if the tensor is wanted.
    pub(super) encoding: Result<Encoding, String>,
    /// If it is the blocks of a quantised matrix, row by row.
    pub(super) quantization: Option<Quantization>,
    /// Whether signed bytes are `i8`. Programs older than that type expect `i32`.
    pub(super) keeps_i8: bool,
    /// What fits it to a leaf of another quantisation, whose path it then has as its name.
    pub(super) cast: Option<Cast>,
    pub(super) big_endian: bool,
    /// Of the tensor that is read.
    pub(super) shape: Vec<usize>,
    /// Its axes in the order in which the file runs through them, slowest first.
    pub(super) order: Vec<usize>,
    /// Which of the archive's files holds it, and where. The file has been seen to be long enough.
    pub(super) file: usize,
    pub(super) offset: u64,
    /// The member of a ZIP archive that holds it, in whose contents the offset then counts.
    #[cfg(feature = "npz")]
    pub(super) member: Option<super::zip::Member>,
    /// If its elements are not consecutive in the file, in any order of its axes.
    #[cfg(feature = "pytorch")]
    pub(super) strided: Option<super::pytorch::Strided>,
}

impl Entry {
    pub(super) fn row_major(name: String, encoding: Result<Encoding, String>, shape: Vec<usize>, offset: u64) -> Entry {
        let (stored_name, order) = (name.clone(), (0..shape.len()).collect());
        let (tied_to, quantization, keeps_i8, cast, big_endian) = Default::default();
        Entry {
            name,
            stored_name,
            tied_to,
            encoding,
            quantization,
            keeps_i8,
            cast,
            big_endian,
            order,
            shape,
            file: 0,
            offset,
            #[cfg(feature = "npz")]
            member: None,
            #[cfg(feature = "pytorch")]
            strided: None,
        }
    }

    /// The name that its elements are stored under.
    pub(super) fn owner(&self) -> &str {
        self.tied_to.as_ref().unwrap_or(&self.stored_name)
    }

    pub(super) fn encoding(&self) -> Result<Encoding> {
        self.encoding.clone().map_err(|name| error!(Type, "elements of type {name} are not supported"))
    }

    pub(super) fn transpose(&mut self) {
        if self.quantization.is_some() {
            // Reading it is then refused.
            self.order.reverse();
        } else if let Some(second_last) = self.shape.len().checked_sub(2) {
            self.shape.swap(second_last, second_last + 1);
            self.order
                .iter_mut()
                .filter(|axis| **axis >= second_last)
                .for_each(|axis| *axis = 2 * second_last + 1 - *axis);
        }
    }

    /// `reader` stands at the first element.
    pub(super) fn read(&self, reader: &mut dyn Read, dtype: DType) -> Result<AnyTensor> {
        #[cfg(feature = "pytorch")]
        if let Some(strided) = &self.strided {
            let gathered = strided.gather(reader, self.encoding()?.size())?;
            return self.read_consecutive(&mut gathered.as_slice(), dtype);
        }
        self.read_consecutive(reader, dtype)
    }

    fn read_consecutive(&self, reader: &mut dyn Read, dtype: DType) -> Result<AnyTensor> {
        if let Some(quantization) = self.quantization {
            if !self.order.is_sorted() {
                return Err(error!(Shape, "a matrix of {quantization} cannot be transposed"));
            }
            let mut reader = BufReader::with_capacity(4 * CHUNK, reader);
            return from_rows(quantization, &self.shape, &mut |row| reader.read_exact(row).map_err(io));
        }
        let encoding = self.encoding()?;
        let (same, from, to) = (encoding == Encoding::of(dtype), encoding.size(), dtype.size());
        AnyTensor::from_bytes(dtype, &self.shape, |bytes| {
            if bytes.is_empty() || same && !self.big_endian && self.order.is_sorted() {
                return reader.read_exact(bytes).map_err(io);
            }
            let (mut walk, mut chunk, mut left) = (Walk::new(self), Vec::new(), bytes.len() / to);
            while left > 0 {
                chunk.resize(left.min(CHUNK) * from, 0);
                left -= left.min(CHUNK);
                reader.read_exact(&mut chunk).map_err(io)?;
                for element in chunk.chunks_exact(from) {
                    let append = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
                    let bits =
                        if self.big_endian { element.iter().fold(0, append) } else { element.iter().rfold(0, append) };
                    let bits = if same { bits } else { encoding.convert(bits, dtype)? };
                    let place = &mut bytes[walk.step() * to..][..to];
                    place.iter_mut().zip(bits.to_le_bytes()).for_each(|(place, byte)| *place = byte);
                }
            }
            Ok(())
        })
    }
}

/// The row-major position of each element, in the file's order.
struct Walk {
    /// The index, extent and stride of each axis, fastest first.
    axes: Vec<(usize, usize, usize)>,
    position: usize,
}

impl Walk {
    fn new(entry: &Entry) -> Walk {
        let axis = |&axis: &usize| (0, entry.shape[axis], entry.shape[axis + 1..].iter().product());
        Walk { axes: entry.order.iter().rev().map(axis).collect(), position: 0 }
    }

    fn step(&mut self) -> usize {
        let current = self.position;
        for (index, extent, stride) in &mut self.axes {
            if *index + 1 < *extent {
                (*index, self.position) = (*index + 1, self.position + *stride);
                break;
            }
            (*index, self.position) = (0, self.position - *index * *stride);
        }
        current
    }
}
