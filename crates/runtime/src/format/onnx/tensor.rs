//! Decodes the constant tensors of a file.

use half::{bf16, f16};

use super::proto::{MAX_RANK, push_up_to};
use super::wire::{self, Field, each_field};
use crate::Result;
use crate::error::{bail, error};
use crate::format::SideFiles;
use crate::limits::MAX_PARAMETERS;
use crate::typed::{Data, Kind, Vocabulary};

/// A `TensorProto`, with its values still encoded.
#[derive(Default)]
pub(super) struct Tensor<'a> {
    pub name: &'a str,
    pub shape: Vec<usize>,
    /// The file that holds its values, if not the model's own.
    pub location: Option<&'a str>,
    offset: usize,
    element: i64,
    message: &'a [u8],
}

/// One of ONNX's element types.
#[derive(Clone, Copy)]
pub(super) struct Element {
    pub kind: Kind,
    pub bytes: usize,
    pub signed: bool,
}

const BFLOAT16: i64 = 16;

impl Element {
    pub fn of(code: i64) -> Result<Self> {
        let (kind, bytes, signed) = match code {
            1 => (Kind::F32, 4, true),
            2 => (Kind::Int, 1, false),
            3 => (Kind::Int, 1, true),
            4 => (Kind::Int, 2, false),
            5 => (Kind::Int, 2, true),
            6 => (Kind::Int, 4, true),
            7 => (Kind::Int, 8, true),
            8 => (Kind::Text, 8, false),
            9 => (Kind::Bool, 1, false),
            10 | BFLOAT16 => (Kind::F32, 2, true),
            11 => (Kind::F64, 8, true),
            12 => (Kind::Int, 4, false),
            _ => bail!(Format, "the element type {code} is not supported"),
        };
        Ok(Self { kind, bytes, signed })
    }
}

/// The number of values in a tensor of this shape.
pub(super) fn count(shape: &[usize]) -> Result<usize> {
    let bound = shape.iter().try_fold(1usize, |count, &length| count.checked_mul(length.max(1)));
    if shape.len() > MAX_RANK || bound.is_none_or(|bound| bound > MAX_PARAMETERS) {
        bail!(Limit, "a tensor is past the limit of {MAX_RANK} axes or {MAX_PARAMETERS} values");
    }
    Ok(shape.iter().product())
}

impl<'a> Tensor<'a> {
    pub fn parse(message: &'a [u8]) -> Result<Self> {
        let (mut tensor, mut lengths, mut is_external) =
            (Self { message, ..Self::default() }, Vec::new(), false);
        each_field(message, &mut |number, field| {
            match number {
                1 => field.add_ints(&mut lengths)?,
                2 => tensor.element = field.int()?,
                8 => tensor.name = field.text()?,
                13 => tensor.add_external(field.bytes()?)?,
                14 => is_external = field.int()? == 1,
                _ => {}
            }
            Ok(())
        })?;
        for length in lengths {
            push_up_to(MAX_RANK, "axes", &mut tensor.shape, usize::try_from(length).unwrap_or(usize::MAX))?;
        }
        tensor.location = is_external.then_some(tensor.location.unwrap_or_default());
        Ok(tensor)
    }

    fn add_external(&mut self, entry: &'a [u8]) -> Result<()> {
        let text = |number| wire::find(entry, number)?.map_or(Ok(""), Field::text);
        match (text(1)?, text(2)?) {
            ("location", location) => self.location = Some(location),
            ("offset", offset) => {
                self.offset =
                    offset.parse().map_err(|_| error!(Format, "'{offset}' is not a file offset"))?;
            }
            _ => {}
        }
        Ok(())
    }

    pub fn decode(&self, files: &SideFiles, vocabulary: &mut Vocabulary) -> Result<(Kind, Data)> {
        let (element, count) = (Element::of(self.element)?, count(&self.shape)?);
        let raw = match self.location {
            None => wire::find(self.message, 9)?.map(Field::bytes).transpose()?,
            Some(location) => {
                let Some(file) = files.get(location) else {
                    bail!(Format, "only a graph's weights may be in another file, not an attribute");
                };
                let values = file.get(self.offset..).and_then(|rest| rest.get(..count * element.bytes));
                Some(values.ok_or_else(|| error!(Format, "the weights file '{location}' is cut short"))?)
            }
        };
        let data = match raw.filter(|_| element.kind != Kind::Text) {
            Some(raw) => self.of_raw(raw, element),
            None => self.of_fields(element, vocabulary)?,
        };
        if data.len() != count {
            bail!(Format, "a tensor of shape {:?} holds {} values", self.shape, data.len());
        }
        Ok((element.kind, data))
    }

    fn of_raw(&self, raw: &[u8], Element { kind, bytes, signed }: Element) -> Data {
        let integer = |number: &[u8]| {
            let mut wide = [if signed && number[bytes - 1] >= 0x80 { 0xFF } else { 0 }; 8];
            wide[..bytes].copy_from_slice(number);
            i64::from_le_bytes(wide)
        };
        match (kind, bytes) {
            (Kind::F32, 4) => Data::F32(raw.as_chunks().0.iter().map(|&x| f32::from_le_bytes(x)).collect()),
            (Kind::F64, _) => Data::F64(raw.as_chunks().0.iter().map(|&x| f64::from_le_bytes(x)).collect()),
            _ => self.of_integers(kind, raw.chunks_exact(bytes).map(integer).collect()),
        }
    }

    fn of_fields(&self, element: Element, vocabulary: &mut Vocabulary) -> Result<Data> {
        let (mut singles, mut doubles, mut integers) = (Vec::new(), Vec::new(), Vec::new());
        each_field(self.message, &mut |number, field| {
            match number {
                4 => singles.extend(field.fixed()?.map(f32::from_le_bytes)),
                5 | 7 | 11 => field.add_ints(&mut integers)?,
                6 => integers.push(vocabulary.add(field.text()?)),
                10 => doubles.extend(field.fixed()?.map(f64::from_le_bytes)),
                _ => {}
            }
            Ok(())
        })?;
        Ok(match (element.kind, element.bytes) {
            (Kind::F32, 4) => Data::F32(singles),
            (Kind::F64, _) => Data::F64(doubles),
            (kind, _) => self.of_integers(kind, integers),
        })
    }

    /// Floats of 16 bits are stored as integers.
    fn of_integers(&self, kind: Kind, integers: Vec<i64>) -> Data {
        let widen = |&bits: &i64| match self.element {
            BFLOAT16 => bf16::from_bits(bits as u16).to_f32(),
            _ => f16::from_bits(bits as u16).to_f32(),
        };
        if kind == Kind::F32 { Data::F32(integers.iter().map(widen).collect()) } else { Data::I64(integers) }
    }
}
