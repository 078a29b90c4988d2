//! A module's `model.safetensors` or its shards, whose tensors are asked for by name and shape.

use std::collections::BTreeSet;

use super::folder::{Folder, join};
use crate::base::limits::{MAX_FILE_BYTES, MAX_TEXT_PARAMETERS};
use crate::base::{Result, bail, error, excerpt};
use crate::import::foreign;
use crate::import::safetensors;
use crate::import::safetensors::tensors::{self, Tensor};

const FILE: &str = "model.safetensors";
const EXTENSION: &str = ".safetensors";
/// Each shard may cost a request.
const MAX_SHARDS: usize = 1024;
/// How the names start of the tensors of transformers' heads for tasks.
const HEADS: [&str; 6] = ["classifier.", "pre_classifier.", "qa_outputs.", "cls.", "lm_head.", "vocab_"];
/// How the names start of the transformer's tensors that no vector depends on. The pooler feeds only heads, and
/// transformers makes the two buffers anew.
const UNUSED: [&str; 3] = ["pooler.", "embeddings.position_ids", "embeddings.token_type_ids"];

pub(super) struct Weights {
    name: String,
    /// The content of each file.
    files: Vec<Vec<u8>>,
    /// Sorted by name. Each has the position of its file.
    tensors: Vec<(Tensor, usize)>,
    /// Whether each tensor is accounted for.
    is_used: Vec<bool>,
    /// What the file puts before each name that is asked for.
    prefix: &'static str,
    /// The values handed out so far.
    count: usize,
}

/// What a file of weights turned out to hold.
pub(super) struct Summary {
    /// The number of values that were used.
    pub parameters: usize,
    /// The name of an unused tensor of a head for a task.
    pub head_tensor: Option<String>,
}

/// Fetches the weights of the module at `path`, and returns the files' names. A pickle is not even asked for.
pub(super) fn find(folder: &mut Folder, path: &str) -> Result<Vec<String>> {
    let name = join(path, FILE);
    if folder.get(&name)?.is_some() {
        return Ok(vec![name]);
    }
    let index_name = format!("{name}.index.json");
    if let Some(index) = folder.json(&index_name)? {
        let shards = shards(&index).map_err(|error| error.about(&index_name))?;
        let shards = Vec::from_iter(shards.into_iter().map(|shard| join(path, shard)));
        for shard in &shards {
            folder
                .get(shard)?
                .ok_or_else(|| error!(Format, "{shard} is missing; save or download the model again"))?;
        }
        return Ok(shards);
    }
    bail!(
        Format,
        "there is no {name}; a pickle such as pytorch_model.bin is never loaded because it can run code, \
         so convert the model with SentenceTransformer(name).save(folder) and give that folder"
    )
}

/// The files that an index lists, unless it says that they are past a limit.
fn shards(index: &serde_json::Value) -> Result<BTreeSet<&str>> {
    for (key, what, limit) in [
        ("total_parameters", "parameters", MAX_TEXT_PARAMETERS as u64),
        ("total_size", "bytes", MAX_FILE_BYTES),
    ] {
        if let Some(total) = index["metadata"][key].as_u64().filter(|&total| total > limit) {
            bail!(Limit, "the model has {total} {what}; the limit is {limit}");
        }
    }
    let is_shard = |name: &&str| {
        name.ends_with(EXTENSION) && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
    };
    let files = index["weight_map"].as_object().into_iter().flatten().map(|(_, file)| {
        let unfit = || {
            error!(Format, "{} is not the name of a safetensors file beside it", excerpt(&file.to_string()))
        };
        file.as_str().filter(is_shard).ok_or_else(unfit)
    });
    let shards = files.collect::<Result<BTreeSet<_>>>()?;
    if !(1..=MAX_SHARDS).contains(&shards.len()) {
        bail!(Format, "its weight_map names {} files, but must name from 1 to {MAX_SHARDS}", shards.len());
    }
    Ok(shards)
}

/// Where the header ends, if `start` is that of a module's weights.
pub(crate) fn header_end(name: &str, start: &[u8], file_bytes: u64) -> Result<Option<usize>> {
    let holds_weights = name.ends_with(EXTENSION) && safetensors::recognises(start);
    holds_weights
        .then(|| tensors::header_end(start, file_bytes).map_err(|error| error.about(name)))
        .transpose()
}

/// Refuses weights that are past a limit, before they are read.
pub(crate) fn check_header(name: &str, start: &[u8], file_bytes: u64) -> Result<()> {
    tensors::read_header(start, file_bytes, MAX_TEXT_PARAMETERS).map(drop).map_err(|error| error.about(name))
}

impl Weights {
    /// `prefix` is what the names start with if the file also holds a head.
    pub fn take(folder: &mut Folder, path: &str, prefix: &'static str) -> Result<Self> {
        let (names, mut files, mut tensors) = (find(folder, path)?, Vec::new(), Vec::new());
        for name in &names {
            let bytes = folder.take(name);
            if !safetensors::recognises(&bytes) {
                return Err(foreign::describe(&bytes).about(name));
            }
            let header = tensors::read_header(&bytes, bytes.len() as u64, MAX_TEXT_PARAMETERS)
                .map_err(|error| error.about(name))?;
            tensors.extend(header.tensors.into_iter().map(|tensor| (tensor, files.len())));
            files.push(bytes);
        }
        let name =
            if let [only] = &names[..] { only.clone() } else { join(path, &format!("{FILE}.index.json")) };
        tensors.sort_by(|a, b| a.0.name.cmp(&b.0.name));
        if let Some(pair) = tensors.windows(2).find(|pair| pair[0].0.name == pair[1].0.name) {
            bail!(Format, "{name}: two shards have the tensor '{}'", pair[0].0.name);
        }
        let parameters: usize = tensors.iter().map(|(tensor, _)| tensor.len()).sum();
        if parameters > MAX_TEXT_PARAMETERS {
            bail!(Limit, "the model has {parameters} parameters; the limit is {MAX_TEXT_PARAMETERS}");
        }
        let prefix =
            if tensors.iter().any(|(tensor, _)| tensor.name.starts_with(prefix)) { prefix } else { "" };
        Ok(Self { name, files, is_used: vec![false; tensors.len()], tensors, prefix, count: 0 })
    }

    /// The values of the tensor `name`, which must have this shape. A name that starts with a slash gets no prefix.
    pub fn values(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let index = self.index(name)?;
        let (tensor, file) = &self.tensors[index];
        if tensor.shape != shape {
            bail!(
                Format,
                "{}: tensor '{}' has shape {:?}, but the model's settings call for {shape:?}",
                self.name,
                tensor.name,
                tensor.shape
            );
        }
        let values = tensor.values(&self.files[*file]).map_err(|error| error.about(&self.name))?;
        self.count += values.len();
        self.is_used[index] = true;
        Ok(values)
    }

    /// A matrix with `rows` rows, or if that is not given, with any number but none.
    pub fn table(&mut self, name: &str, rows: Option<usize>, width: usize) -> Result<Vec<f32>> {
        let found = self.tensors[self.index(name)?].0.shape.first().map_or(1, |&rows| rows.max(1));
        self.values(name, &[rows.unwrap_or(found), width])
    }

    /// Accounts for the tensors of the layers from number `first` on, which the settings leave out.
    pub fn skip_layers(&mut self, layers: &str, first: usize) {
        let start = format!("{}{layers}.", self.prefix);
        for ((tensor, _), is_used) in self.tensors.iter().zip(&mut self.is_used) {
            let number =
                tensor.name.strip_prefix(&start).and_then(|rest| rest.split('.').next()?.parse().ok());
            *is_used |= number.is_some_and(|number: usize| number >= first);
        }
    }

    /// Frees the file. Refuses a tensor that was not asked for, unless it is known not to affect a vector.
    pub fn finish(self) -> Result<Summary> {
        let mut head_tensor = None;
        for ((tensor, _), _) in self.tensors.iter().zip(&self.is_used).filter(|(_, is_used)| !**is_used) {
            let starts = |name: &str, starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
            match tensor.name.strip_prefix(self.prefix) {
                // A training loop's counter, or its temperature.
                _ if tensor.len() == 1 && (tensor.is_integer() || !tensor.name.contains('.')) => {}
                Some(name) if starts(name, &UNUSED) => {}
                Some(name) if !starts(name, &HEADS) => bail!(
                    Format,
                    "{}: the tensor '{}' is no part of the model that the settings describe, and may change \
                     the vectors; if it does not, SentenceTransformer(name).save(folder) leaves it out",
                    self.name,
                    tensor.name
                ),
                // Whatever is outside the prefix belongs to the class that was built around the transformer.
                _ => drop(head_tensor.get_or_insert_with(|| excerpt(&tensor.name))),
            }
        }
        Ok(Summary { parameters: self.count, head_tensor })
    }

    fn index(&self, name: &str) -> Result<usize> {
        let name = name.strip_prefix('/').map_or_else(|| format!("{}{name}", self.prefix), str::to_owned);
        let early =
            name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta");
        let find = |name: &String| self.tensors.binary_search_by(|other| other.0.name.cmp(name)).ok();
        find(&name).or_else(|| find(&early)).ok_or_else(|| {
            error!(Format, "{} has no tensor '{name}', which the model's settings call for", self.name)
        })
    }
}
