//! Reads the container: a header length, a JSON header, and the tensors' bytes.

use std::collections::HashMap;

use half::{bf16, f16};
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use crate::error::{bail, error};
use crate::limits::{MAX_HEADER_BYTES, MAX_PARAMETERS};
use crate::{Error, Result};

const LENGTH_BYTES: usize = 8;

pub(super) struct File<'a> {
    /// Sorted by name.
    pub tensors: Vec<Tensor<'a>>,
    pub metadata: HashMap<String, String>,
}

pub(super) struct Tensor<'a> {
    pub name: String,
    pub shape: Vec<usize>,
    dtype: Dtype,
    data: &'a [u8],
}

/// The format has no magic number, but its header is a JSON object, and no text has a zero in its first bytes.
pub(in crate::format) fn recognises(start: &[u8]) -> bool {
    start.split_first_chunk::<LENGTH_BYTES>().is_some_and(|(length, header)| {
        let object = header.strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
        object.is_some_and(|rest| length.contains(&0) || rest.starts_with(b"\"") && !length.is_ascii())
    })
}

pub(in crate::format) fn check_header_length(start: &[u8], file_bytes: u64) -> Result<()> {
    let length = start.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
    if length > MAX_HEADER_BYTES {
        bail!(
            Limit,
            "the safetensors header claims to be {length} bytes long; the limit is {MAX_HEADER_BYTES}"
        );
    }
    if length + LENGTH_BYTES as u64 > file_bytes {
        bail!(
            Format,
            "the file is cut short: it has {file_bytes} bytes, but its header alone takes {length}; \
             save or download it again"
        );
    }
    Ok(())
}

pub(super) fn read(bytes: &[u8]) -> Result<File<'_>> {
    let (header_bytes, header) = SafeTensors::read_metadata(bytes).map_err(|cause| explain(cause, bytes))?;
    let data = &bytes[LENGTH_BYTES + header_bytes..];
    let tensor = |(name, info): (String, &safetensors::tensor::TensorInfo)| {
        let (start, end) = info.data_offsets;
        Tensor { name, shape: info.shape.clone(), dtype: info.dtype, data: &data[start..end] }
    };
    let mut tensors: Vec<Tensor> = header.tensors().into_iter().map(tensor).collect();
    tensors.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let parameters: usize = tensors.iter().map(Tensor::len).sum();
    if parameters > MAX_PARAMETERS {
        bail!(Limit, "the model has {parameters} parameters; the limit is {MAX_PARAMETERS}");
    }
    Ok(File { tensors, metadata: header.metadata().clone().unwrap_or_default() })
}

fn explain(cause: SafeTensorError, bytes: &[u8]) -> Error {
    match cause {
        SafeTensorError::MetadataIncompleteBuffer => error!(
            Format,
            "the file is cut short or has bytes after its end: its {} bytes are not what its header describes; \
             save or download it again",
            bytes.len()
        ),
        other => error!(Format, "the safetensors header is invalid: {other}"),
    }
}

impl Tensor<'_> {
    pub fn len(&self) -> usize {
        self.data.len() * 8 / self.dtype.bitsize()
    }

    /// The values, widened or rounded to f32.
    pub fn values(&self) -> Result<Vec<f32>> {
        fn convert<const N: usize>(data: &[u8], value: impl Fn([u8; N]) -> f32) -> Vec<f32> {
            data.as_chunks().0.iter().map(|&bytes| value(bytes)).collect()
        }
        let name = &self.name;
        Ok(match self.dtype {
            Dtype::F32 => convert(self.data, f32::from_le_bytes),
            Dtype::F16 => convert(self.data, |bytes| f16::from_le_bytes(bytes).to_f32()),
            Dtype::BF16 => convert(self.data, |bytes| bf16::from_le_bytes(bytes).to_f32()),
            Dtype::F64 => {
                let mut values = self.data.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes));
                if let Some(value) = values.find(|&value| value.is_finite() && (value as f32).is_infinite()) {
                    bail!(Format, "tensor '{name}' holds {value:e}, which is too large for f32 arithmetic");
                }
                convert(self.data, |bytes| f64::from_le_bytes(bytes) as f32)
            }
            other => bail!(Format, "tensor '{name}' has type {other}; weights must be F16, BF16, F32 or F64"),
        })
    }
}
