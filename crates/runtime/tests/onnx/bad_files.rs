//! Files that must be refused, and damaged ones that must not panic.

use std::fs;

use datafusion_predict_runtime::ErrorKind::{Format, Internal, Limit};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{CASES, assert_error, fixture, load, open, score};

#[test]
fn refusals_name_the_cause() {
    let cases = [
        ("operators", Format, "not supported: Det, Hardmax, my.own.Step"),
        ("cycle", Format, "has a cycle"),
        ("dangling", Format, "nothing computes the value 'nowhere'"),
        ("batch_mean", Format, "ReduceMean node 'm': it mixes the rows"),
        ("batch_softmax", Format, "Softmax node 's': it mixes the rows"),
        ("batch_product", Format, "MatMul node 'Y': it mixes the rows"),
        ("batch_first_row", Format, "Gather node 'f': it mixes the rows"),
        (
            "batch_merged",
            Format,
            "Reshape node 'r': it merges or cuts the axis of rows; the batch is fixed at 3",
        ),
        ("batch_flattened", Format, "Flatten node 'f': it merges or cuts the axis of rows"),
        ("batch_constant", Format, "Add node 's': its result has no axis of rows"),
        ("vast", Limit, "past the limit"),
        ("large", Limit, "out of all proportion"),
        ("index", Format, "-99 is out of range"),
        ("widths", Format, "do not broadcast"),
        ("tree_cycle", Format, "cycle"),
        ("tree_child", Format, "tree 0 has no node 9"),
    ];
    for (name, kind, phrase) in cases {
        assert_error(load(&format!("refused/{name}"), ""), kind, phrase);
    }
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let (folder, whole) = (tempfile::tempdir().unwrap(), fs::read(fixture("mlp_script.onnx")).unwrap());
    let path = folder.path().join("model");
    for len in 1..whole.len() {
        fs::write(&path, &whole[..len]).unwrap();
        assert_error(open(&path, ""), Format, "cut short");
    }
    fs::write(&path, whole).unwrap();
    assert_eq!(open(&path, "").unwrap().format(), "onnx");
}

#[test]
fn absurd_lengths_and_counts_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    // A graph of 2^64 - 1 bytes.
    fs::write(&path, [&[0x08, 10, 0x3A][..], &[0xFF; 9], &[1]].concat()).unwrap();
    assert_error(open(&path, ""), Format, "cut short or damaged");
    // A graph of 2^20 bytes, all of them empty nodes.
    fs::write(&path, [vec![0x08, 10, 0x3A, 0x80, 0x80, 0x40], [0x0A, 0].repeat(1 << 19)].concat()).unwrap();
    assert_error(open(&path, ""), Limit, "limit of 65536 nodes");
}

/// The tag and the length of a field that holds `len` bytes.
fn header(number: u8, len: usize) -> Vec<u8> {
    let group = |at: u32| (len >> (7 * at)) as u8 & 0x7F | if at < 3 { 0x80 } else { 0 };
    [number << 3 | 2].into_iter().chain((0..4).map(group)).collect()
}

#[test]
fn nested_graphs_are_never_entered() {
    // From the inside out: a graph's node, whose operator is If, whose attribute is a graph.
    let (mut headers, mut len) = (Vec::new(), 0);
    for _ in 0..100_000 {
        for (prefix, number) in [(&b""[..], 6), (b"\x22\x02If", 5), (b"", 1)] {
            let next = [prefix, &header(number, len)].concat();
            len += next.len();
            headers.push(next);
        }
    }
    headers.push(header(7, len));
    headers.reverse();
    let (folder, whole) = (tempfile::tempdir().unwrap(), fs::read(fixture("mlp_script.onnx")).unwrap());
    // A second graph field adds to the first.
    fs::write(folder.path().join("model"), [whole, headers.concat()].concat()).unwrap();
    assert_error(open(&folder.path().join("model"), ""), Format, "not supported: If");
}

#[test]
fn changed_bytes_never_cause_a_panic() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(0));
    let (path, mut scored, mut refused) = (folder.path().join("model.onnx"), 0, 0);
    for (name, case) in CASES.iter() {
        let whole = fs::read(fixture(&format!("{name}.onnx"))).unwrap();
        for _ in 0..100 {
            let mut bytes = whole.clone();
            // Small numbers are mostly lengths, axes and types, whose changes get past the parser.
            let at =
                (0..4).map(|_| random.random_range(0..bytes.len())).min_by_key(|&at| bytes[at] > 7).unwrap();
            bytes[at] = if random.random() { random.random_range(0..8) } else { random.random() };
            fs::write(&path, bytes).unwrap();
            let output = &case.outputs[random.random_range(0..case.outputs.len())].0;
            match open(&path, &format!("result={output}")).and_then(|model| score(&model, case, 3)) {
                Ok(_) => scored += 1,
                Err(error) => {
                    assert_ne!(error.kind(), Internal, "{name}: {error}");
                    refused += 1;
                }
            }
        }
    }
    assert!(scored > 1000 && refused > 1000, "{scored} scored, {refused} refused");
}
