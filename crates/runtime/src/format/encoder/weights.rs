//! A module's `model.safetensors`, whose tensors are asked for by name and shape.

use super::folder::{Folder, join};
use crate::Result;
use crate::error::{bail, error};
use crate::format::safetensors::tensors::{self, Tensor};
use crate::format::{foreign, safetensors};

const FILE: &str = "model.safetensors";
/// What a model that was saved with a task's head puts before each name.
const PREFIXES: [&str; 5] = ["", "bert.", "roberta.", "distilbert.", "mpnet."];

pub(super) struct Weights {
    name: String,
    bytes: Vec<u8>,
    /// Sorted by name.
    tensors: Vec<Tensor>,
    /// The values handed out so far.
    count: usize,
}

/// Fetches the weights of the module at `path`, and returns the file's name. A pickle is not even asked for.
pub(super) fn find(folder: &mut Folder, path: &str) -> Result<String> {
    let name = join(path, FILE);
    if folder.get(&name)?.is_some() {
        return Ok(name);
    }
    if folder.get(&format!("{name}.index.json"))?.is_some() {
        bail!(
            Format,
            "{name} is split into shards, which is not supported; load the model in Python and save it again, \
             which writes one file"
        );
    }
    bail!(
        Format,
        "there is no {name}; a pickle such as pytorch_model.bin is never loaded because it can run code, \
         so convert the model with SentenceTransformer(name).save(folder) and give that folder"
    )
}

/// Where the header ends, if `start` is that of a module's weights.
pub(crate) fn header_end(name: &str, start: &[u8], file_bytes: u64) -> Result<Option<usize>> {
    let holds_weights = name.ends_with(FILE) && safetensors::recognises(start);
    holds_weights
        .then(|| tensors::header_end(start, file_bytes).map_err(|error| error.about(name)))
        .transpose()
}

/// Refuses weights that are past a limit, before they are read.
pub(crate) fn check_header(name: &str, start: &[u8], file_bytes: u64) -> Result<()> {
    tensors::read_header(start, file_bytes).map(drop).map_err(|error| error.about(name))
}

impl Weights {
    pub fn take(folder: &mut Folder, path: &str) -> Result<Self> {
        let name = find(folder, path)?;
        let bytes = folder.take(&name);
        if !safetensors::recognises(&bytes) {
            return Err(foreign::describe(&bytes).about(name));
        }
        let header = tensors::read_header(&bytes, bytes.len() as u64).map_err(|error| error.about(&name))?;
        Ok(Self { name, bytes, tensors: header.tensors, count: 0 })
    }

    /// The values of the tensor `name`, which must have this shape.
    pub fn values(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let tensor = self.tensor(name)?;
        if tensor.shape != shape {
            bail!(
                Format,
                "{}: tensor '{}' has shape {:?}, but the model's settings call for {shape:?}",
                self.name,
                tensor.name,
                tensor.shape
            );
        }
        let values = tensor.values(&self.bytes).map_err(|error| error.about(&self.name))?;
        self.count += values.len();
        Ok(values)
    }

    /// A matrix with any number of rows but none.
    pub fn table(&mut self, name: &str, width: usize) -> Result<Vec<f32>> {
        let rows = self.tensor(name)?.shape.first().map_or(1, |&rows| rows.max(1));
        self.values(name, &[rows, width])
    }

    /// Frees the file, and says how many of its values were used.
    pub fn into_count(self) -> usize {
        self.count
    }

    fn tensor(&self, name: &str) -> Result<&Tensor> {
        let early =
            name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta");
        let mut spellings =
            PREFIXES.iter().flat_map(|prefix| [name, &early].map(|name| format!("{prefix}{name}")));
        let found =
            spellings.find_map(|name| self.tensors.binary_search_by(|other| other.name.cmp(&name)).ok());
        found.map(|index| &self.tensors[index]).ok_or_else(|| {
            error!(Format, "{} has no tensor '{name}', which the model's settings call for", self.name)
        })
    }
}
