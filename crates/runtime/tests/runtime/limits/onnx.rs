//! The limits of ONNX graphs.

use std::fs::File;

use datafusion_predict_runtime::ErrorKind::Limit;

use super::{assert_refused_early, assert_refused_within};
use crate::support::files::{Folder, example, load};
use crate::support::onnx::{model, nested, node, number, weight};

fn relu(shape: &[usize]) -> Vec<u8> {
    model(shape, &node("Relu", &["x"], "y"))
}

fn linear_layers(count: usize) -> Vec<u8> {
    let name = |layer| match layer {
        0 => "x".to_owned(),
        _ if layer == count => "y".to_owned(),
        _ => format!("h{layer}"),
    };
    let layers = (0..count).flat_map(|layer| node("MatMul", &[&name(layer), "w"], &name(layer + 1)));
    model(&[1, 2], &Vec::from_iter(layers.chain(weight(&[2, 2], &nested(9, [0; 16])))))
}

#[test]
fn a_graph_at_a_limit_loads_and_one_past_it_is_refused_in_little_memory() {
    let folder = Folder::new();
    for (at, past, phrase) in [
        (relu(&[1; 16]), relu(&[1; 17]), "limit of 16 axes"),
        (relu(&[1, 1 << 16]), relu(&[1, (1 << 16) + 1]), "65537 outputs"),
        (linear_layers(1024), linear_layers(1025), "1025 linear layers; the limit is 1024"),
    ] {
        load(&folder.write("m", &at), "").unwrap();
        assert_refused_early(&folder.write("m", &past), "", Limit, phrase);
    }
    assert_refused_early(&folder.write("m", &relu(&[1, (1 << 20) + 1])), "", Limit, "the limit is 1048576");
    for (name, phrase) in [("vast", "past the limit"), ("large", "out of all proportion")] {
        assert_refused_early(&example(&format!("onnx/refused/{name}.onnx")), "", Limit, phrase);
    }
}

#[test]
fn nodes_and_weights_are_not_listed_past_the_limit() {
    let folder = Folder::new();
    for (tag, phrase) in [(1, "limit of 65536 nodes"), (5, "limit of 65536 weights")] {
        let path = folder.write("m", &model(&[1, 2], &nested(tag, "").repeat(1 << 20)));
        assert_refused_within(16 << 20, &path, "", Limit, phrase);
    }
}

#[test]
fn external_weights_past_a_limit_are_not_read() {
    let folder = Folder::new();
    let location =
        [nested(13, [nested(1, "location"), nested(2, "weights")].concat()), number(14, 1)].concat();
    for (values, bytes, phrase) in
        [((1 << 29) + 1, (1 << 31) + 4, "536870912 values"), (1, 1 << 32, "bytes; the limit is 4294967296")]
    {
        File::create(folder.path("weights")).unwrap().set_len(bytes).unwrap();
        let path = folder.write("m", &model(&[1, 2], &weight(&[values], &location)));
        assert_refused_early(&path, "", Limit, phrase);
    }
}
