//! Models that are small enough to work out by hand.

use std::collections::HashMap;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use tempfile::TempDir;

/// A layer's weights, one run for each output, and its bias.
pub type Layer = (Vec<f32>, Vec<f32>);

/// The metadata of a model of one layer, with no function after it.
pub const LINEAR: &[(&str, &str)] = &[("output", "none")];
const RELU: &[(&str, &str)] = &[("activation", "relu"), ("output", "none")];

pub fn write_model(path: &Path, layers: &[Layer], metadata: &[(&str, &str)]) {
    std::fs::write(path, model_bytes(layers, metadata)).unwrap();
}

/// A model that multiplies the sum of its `width` features by `factor`.
pub fn scaled_sum(width: usize, factor: f32) -> Vec<u8> {
    model_bytes(&[(vec![factor; width], vec![0.0])], LINEAR)
}

pub fn model_bytes(layers: &[Layer], metadata: &[(&str, &str)]) -> Vec<u8> {
    let bytes = |values: &[f32]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<u8>>();
    let mut tensors = Vec::new();
    for (index, (weights, bias)) in layers.iter().enumerate() {
        tensors.push((
            format!("{}.weight", 2 * index),
            vec![bias.len(), weights.len() / bias.len()],
            bytes(weights),
        ));
        tensors.push((format!("{}.bias", 2 * index), vec![bias.len()], bytes(bias)));
    }
    let views = tensors
        .iter()
        .map(|(name, shape, data)| (name, TensorView::new(Dtype::F32, shape.clone(), data).unwrap()));
    let metadata: HashMap<_, _> =
        metadata.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
    safetensors::serialize(views, Some(metadata)).unwrap()
}

/// A network of these widths in which every value is the mean of the layer before, and so of the features.
pub fn write_mean_model(path: &Path, widths: &[usize]) {
    let layer = |pair: &[usize]| (vec![1.0 / pair[0] as f32; pair[0] * pair[1]], vec![0.0; pair[1]]);
    write_model(path, &widths.windows(2).map(layer).collect::<Vec<_>>(), RELU);
}

/// A folder of models of the features `a`, `b` and `c`. On small multiples of a quarter, each is exact in f32.
///
/// | Name | Outputs |
/// | --- | --- |
/// | `sum` | `a + 10b + 100c + 0.5` |
/// | `relu` | `relu(a + 2b - c + 1) - 2 relu(b + c - a) + 0.5` |
/// | `undeclared` | the same, from a file that declares no functions |
/// | `same` | `[a, b, c]`, for the classes `x`, `y` and `z` |
/// | `pair` | `[a, b]` |
/// | `wide` | the mean of the features, if that is positive, through 3-256-256-1 |
/// | `uneven` | the same, through 3-128-128-512-1 |
pub fn models() -> TempDir {
    let folder = TempDir::new().unwrap();
    let write = |name: &str, layers: &[Layer], metadata: &[_]| {
        write_model(&folder.path().join(name), layers, metadata)
    };
    write("sum", &[(vec![1.0, 10.0, 100.0], vec![0.5])], LINEAR);
    let hidden = [(vec![1.0, 2.0, -1.0, -1.0, 1.0, 1.0], vec![1.0, 0.0]), (vec![1.0, -2.0], vec![0.5])];
    write("relu", &hidden, RELU);
    write("undeclared", &hidden, &[]);
    let identity = vec![1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0];
    write("pair", &[(identity[..6].to_vec(), vec![0.0; 2])], LINEAR);
    write("same", &[(identity, vec![0.0; 3])], &[("output", "none"), ("labels", "x,y,z")]);
    write_mean_model(&folder.path().join("wide"), &[3, 256, 256, 1]);
    write_mean_model(&folder.path().join("uneven"), &[3, 128, 128, 512, 1]);
    std::fs::write(folder.path().join("empty"), "").unwrap();
    folder
}
