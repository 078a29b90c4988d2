//! Reads the container: a header length, a JSON header, and the tensors' bytes.

use std::collections::HashMap;
use std::ops::Range;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use crate::base::limits::MAX_HEADER_BYTES;
use crate::base::{Result, bail, error};

const LENGTH_BYTES: usize = 8;

pub(in crate::import) struct Header {
    /// Sorted by name.
    pub tensors: Vec<Tensor>,
    pub metadata: HashMap<String, String>,
}

#[derive(Clone)]
pub(in crate::import) struct Tensor {
    pub name: String,
    /// The name that it is stored under, if that is another.
    pub alias_of: Option<String>,
    pub shape: Vec<usize>,
    dtype: Dtype,
    /// Its place in the file.
    bytes: Range<usize>,
}

/// The format has no magic number, but its header is a JSON object, and no text has a zero in its first bytes.
pub(in crate::import) fn recognises(start: &[u8]) -> bool {
    start.split_first_chunk::<LENGTH_BYTES>().is_some_and(|(length, header)| {
        let object = header.strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
        object.is_some_and(|rest| length.contains(&0) || rest.starts_with(b"\"") && !length.is_ascii())
    })
}

/// Where the header ends, which is within the file.
pub(in crate::import) fn header_end(start: &[u8], file_bytes: u64) -> Result<usize> {
    let length = start.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
    if length > MAX_HEADER_BYTES {
        bail!(
            Limit,
            "the safetensors header claims to be {length} bytes long; the limit is {MAX_HEADER_BYTES}"
        );
    }
    let end = LENGTH_BYTES + length as usize;
    if end as u64 > file_bytes {
        bail!(
            Format,
            "the file is cut short: it has {file_bytes} bytes, but its header alone takes {end}; \
             save or download it again"
        );
    }
    Ok(end)
}

/// `start` is the file as far as the end of its header, or further. It may have up to `limit` parameters.
pub(in crate::import) fn read_header(start: &[u8], file_bytes: u64, limit: usize) -> Result<Header> {
    let Some(json) = start.get(LENGTH_BYTES..header_end(start, file_bytes)?) else {
        bail!(Format, "the file is cut short within its header; save or download it again");
    };
    let header: Metadata = serde_json::from_slice(json)
        .map_err(|cause| error!(Format, "the safetensors header is invalid: {cause}"))?;
    let data_start = LENGTH_BYTES + json.len();
    let described = data_start.saturating_add(header.data_len()) as u64;
    if described != file_bytes {
        let fault = if described > file_bytes { "is cut short" } else { "has bytes after its end" };
        bail!(
            Format,
            "the file {fault}: it has {file_bytes} bytes, but its header describes {described}; \
             save or download it again"
        );
    }
    let tensor = |(name, info): (String, &TensorInfo)| {
        let bytes = data_start + info.data_offsets.0..data_start + info.data_offsets.1;
        Tensor { name, alias_of: None, shape: info.shape.clone(), dtype: info.dtype, bytes }
    };
    let mut tensors: Vec<Tensor> = header.tensors().into_iter().map(tensor).collect();
    tensors.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let parameters: usize = tensors.iter().map(Tensor::len).sum();
    if parameters > limit {
        bail!(Limit, "the model has {parameters} parameters; the limit is {limit}");
    }
    Ok(Header { tensors, metadata: header.metadata().clone().unwrap_or_default() })
}

/// The module that owns a tensor, and the tensor's role in it. The network itself is called `.`.
pub(super) fn split_name(name: &str) -> (&str, &str) {
    match name.rsplit_once('.').unwrap_or(("", name)) {
        ("", role) => (".", role),
        parts => parts,
    }
}

impl Tensor {
    /// The same values under another name.
    pub(super) fn alias(&self, name: &str) -> Self {
        Self { name: name.to_owned(), alias_of: Some(self.name.clone()), ..self.clone() }
    }

    pub(super) fn stored_name(&self) -> &str {
        self.alias_of.as_ref().unwrap_or(&self.name)
    }

    pub(super) fn role(&self) -> &str {
        split_name(&self.name).1
    }

    pub fn is_integer(&self) -> bool {
        use Dtype::{BOOL, I8, I16, I32, I64, U8, U16, U32, U64};
        matches!(self.dtype, BOOL | I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64)
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The values, widened or rounded to f32. `file` is the whole file.
    pub fn values(&self, file: &[u8]) -> Result<Vec<f32>> {
        fn convert<const N: usize>(data: &[u8], value: impl Fn([u8; N]) -> f32) -> Vec<f32> {
            data.as_chunks().0.iter().map(|&bytes| value(bytes)).collect()
        }
        let (name, data) = (&self.name, &file[self.bytes.clone()]);
        Ok(match self.dtype {
            Dtype::F32 => convert(data, f32::from_le_bytes),
            Dtype::F16 => widen_f16(data.as_chunks().0),
            Dtype::BF16 => convert(data, |bytes| bf16::from_le_bytes(bytes).to_f32()),
            Dtype::F64 => {
                let mut values = data.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes));
                if let Some(value) = values.find(|&value| value.is_finite() && (value as f32).is_infinite()) {
                    bail!(Format, "tensor '{name}' holds {value:e}, which is too large for f32 arithmetic");
                }
                convert(data, |bytes| f64::from_le_bytes(bytes) as f32)
            }
            other => bail!(Format, "tensor '{name}' has type {other}; weights must be F16, BF16, F32 or F64"),
        })
    }
}

/// Converts a block at a time: `half` looks for the processor's conversion instruction on every call, and the
/// file's bytes need not be aligned.
fn widen_f16(data: &[[u8; 2]]) -> Vec<f32> {
    let mut values = vec![0.0; data.len()];
    let mut block = [f16::ZERO; 1024];
    for (data, values) in data.chunks(block.len()).zip(values.chunks_mut(block.len())) {
        block.iter_mut().zip(data).for_each(|(half, &bytes)| *half = f16::from_le_bytes(bytes));
        block[..data.len()].convert_to_f32_slice(values);
    }
    values
}
