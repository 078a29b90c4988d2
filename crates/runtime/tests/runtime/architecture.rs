//! What is inferred from names and shapes, what is assumed, and what is refused.

use datafusion_predict_runtime::ErrorKind::{Format, Options};
use datafusion_predict_runtime::{Assumption, ModelCache};

use crate::support::files::{Folder, Weights, example, load, score, spec};
use crate::support::{assert_error, warnings};

/// Layers of one input and one output, of which the `n`th computes `2x + n`. Only that order gives [`in_order`].
fn named(names: &[&str]) -> Weights {
    names.iter().zip(1u8..).fold(Weights::default(), |file, (name, n)| {
        file.values(&format!("{name}.weight"), &[1, 1], &[2.0]).values(
            &format!("{name}.bias"),
            &[1],
            &[n.into()],
        )
    })
}

fn in_order(layers: usize) -> f32 {
    (1..=layers).fold(0.0, |x, n| 2.0 * x + n as f32)
}

#[test]
fn names_alone_can_give_the_order() {
    for names in [
        &["0", "2", "10"][..],
        &["fc1", "fc2", "fc10"],
        &["layer_9", "layer_10", "out"],
        &["blocks.0.fc1", "blocks.0.fc2", "blocks.1.fc1", "head"],
        &["fc_in", "hidden", "fc_out"],
        &["Input", "Hidden1", "Hidden2", "Output"],
        &["backbone.0", "backbone.2", "classifier"],
        &["encoder", "decoder_input"],
        &["enc_in", "enc_out", "dec_in", "dec_out"],
        &["couche_é1", "couche_é2"],
    ] {
        let model = named(names).load("").unwrap();
        assert_eq!(score(&model, &[0.0]), [in_order(names.len())], "{names:?}");
    }
}

#[test]
fn an_open_order_is_refused_until_it_is_listed() {
    let file = named(&["query", "mix", "emit"]);
    assert_error(
        file.load(""),
        Format,
        "allow more than one order; list them in the order in which they run",
    );
    assert_error(file.load(""), Format, "#layers=emit,mix,query");
    assert_eq!(score(&file.load("layers=query,mix,emit").unwrap(), &[0.0]), [11.0]);
    assert_eq!(score(&file.load("layers=query,mix,emit,query").unwrap(), &[0.0]), [23.0]);
}

#[test]
fn the_search_for_an_order_gives_up() {
    // Every order of the square layers is a dead end, since only one of the two heads can follow it.
    let squares = (b'a'..=b'z')
        .fold(Weights::default(), |file, letter| file.linear(&char::from(letter).to_string(), 2, 2));
    assert_error(squares.linear("price", 2, 1).linear("class", 2, 3).load(""), Format, "#layers=");
}

#[test]
fn layers_that_do_not_compose_are_named() {
    let file = Weights::default().linear("fc1", 4, 8).linear("fc2", 7, 4);
    assert_error(file.load(""), Format, "do not compose: 'fc1' gives 8 values, but 'fc2' takes 7");
    assert_eq!(
        file.load("layers=fc2,fc1").unwrap().graph().unwrap().to_string(),
        "linear(7x4)+relu, linear(4x8)"
    );
    let result = Weights::chain(&[4, 8, 2]).load("layers=1,0");
    assert_error(result, Format, "'1' gives 2 values, but '0' takes 4");
    let result = Weights::chain(&[4, 8]).layer_norm("1", 5).load("");
    assert_error(result, Format, "'0' gives 8 values, but '1' takes 5");
}

#[test]
fn a_tensor_that_fits_nowhere_is_an_error() {
    let base = || Weights::chain(&[4, 8]);
    for (file, phrase) in [
        (base().zeros("1.bias", &[8]), "'1.bias' of shape [8] fits no layer"),
        (base().zeros("1.kernel", &[8, 2]), "'1.kernel' of shape [8, 2] fits no layer"),
        (base().zeros("1.weight", &[]), "'1.weight' of shape [] fits no layer"),
        (base().zeros("1.running_mean", &[8]), "'1.running_mean' of shape [8] fits no layer"),
        (base().tensor("1.num_batches_tracked", "I64", &[], &[]), "'1.num_batches_tracked' fits no layer"),
        (base().layer_norm("bn1", 8), "its name suggests another kind of normalisation"),
        (
            base().zeros("1.weight", &[2, 8]).zeros("1.bias", &[8]),
            "'1.bias' has shape [8], but its layer has 2",
        ),
        (base().zeros("1.running_mean", &[8]).zeros("1.running_var", &[7]), "'1.running_var' has shape [7]"),
        (base().linear("1", 8, 0), "layer '1' has no weights"),
        (Weights::default().layer_norm("0", 8), "the file holds no linear layer"),
        (Weights::default(), "the file holds no linear layer"),
    ] {
        assert_error(file.load(""), Format, phrase);
    }
}

#[test]
fn a_doubtful_layer_is_accepted_once_it_is_listed() {
    let file = Weights::default().zeros("embed.weight", &[8, 4]).zeros("norm.weight", &[8]);
    assert_error(file.load(""), Format, "if it is a Linear, list it in #layers=");
    assert_error(file.load("layers=embed,norm"), Format, "list it in #layers= as norm:layer_norm");
    let model = file.load("layers=embed,norm:layer_norm").unwrap();
    assert_eq!(model.graph().unwrap().to_string(), "linear(4x8), layer_norm, affine");
}

#[test]
fn a_list_of_layers_must_match_the_file() {
    let file = Weights::chain(&[4, 8, 8, 2]);
    assert_error(
        file.load("layers=0,1,fc"),
        Options,
        "layers= names 'fc', but the file's layers are 0, 1, 2",
    );
    assert_error(file.load("layers=0,2"), Options, "layers= leaves out '1'");
}

#[test]
fn what_the_file_leaves_open_is_reported() {
    let (relu, epsilon) = (|no_output| Assumption::Relu { no_output }, || Assumption::Epsilon);
    let order = |layers: &str| Assumption::Order(layers.to_owned());
    for (name, options, expected) in [
        ("sequential", "", vec![relu(true)]),
        ("sequential", "output=none", vec![relu(false)]),
        ("sequential", "activation=relu", vec![]),
        ("sequential", "layers=0,relu,2,relu,4", vec![]),
        ("metadata", "", vec![]),
        ("bare_linear", "", vec![]),
        ("metadata_eps", "activation=relu", vec![]),
        ("batch_norm_before_relu", "activation=relu", vec![epsilon()]),
        ("batch_norm_after_relu", "activation=relu", vec![epsilon()]),
        ("nested_blocks", "activation=relu", vec![epsilon()]),
        ("trailing_layer_norm", "activation=relu", vec![epsilon()]),
        ("batch_norm_after_relu_dropout", "activation=relu", vec![order("0,relu,2,4,relu,6,8"), epsilon()]),
        ("named_norms", "", vec![relu(true), order("fc1,bn1,relu,fc2,bn2,relu,out"), epsilon()]),
        ("named_norms", "layers=fc1,bn1,relu,fc2,bn2,relu,out", vec![epsilon()]),
    ] {
        let model = load(&example(&format!("layouts/{name}.safetensors")), options).unwrap();
        assert_eq!(model.signature().assumptions, expected, "{name}#{options}");
    }
}

#[test]
fn a_gap_before_a_final_norm_is_reported_unless_its_function_is_given() {
    let file =
        Weights::default().linear("0", 4, 8).linear("2", 8, 3).layer_norm("4", 3).metadata("eps", "1e-5");
    let assumed = |options| file.load(options).unwrap().signature().assumptions.clone();
    assert_eq!(assumed("activation=relu"), [Assumption::Order("0,relu,2,4".to_owned())]);
    assert_eq!(assumed("activation=relu,none"), []);
    let steps = file.load("activation=relu,tanh").unwrap().graph().unwrap().to_string();
    assert_eq!(steps, "linear(4x8)+relu, linear(8x3)+tanh, layer_norm, affine");
}

#[test]
fn the_log_warns_once_for_each_version() {
    let (folder, cache) = (Folder::new(), ModelCache::new(0));
    let model = folder.save("m", &Weights::chain(&[4, 8, 2]));
    let warnings = warnings::about(&model.location);
    for _ in 0..3 {
        cache.current(&model).unwrap();
        cache.current(&spec(&format!("{model}#activation=relu"))).unwrap();
    }
    let expected = "assumed ReLU between layers and no output function \
                    (to choose, add options such as #activation=tanh&output=sigmoid)";
    assert_eq!(warnings(), [expected]);

    cache.current(&folder.save("m", &Weights::chain(&[4, 9, 2]))).unwrap();
    assert_eq!(warnings(), [expected; 2]);
}

#[test]
fn the_log_warns_of_an_assumed_order_but_not_of_the_usual_epsilon() {
    let folder = Folder::new();
    let file = Weights::default().linear("fc1", 4, 8).layer_norm("ln1", 8).linear("fc2", 8, 2);
    let path = folder.write("m", &file.bytes());
    let warnings = warnings::about(&path);
    load(&path, "activation=tanh").unwrap();
    assert_eq!(warnings(), ["assumed the order fc1,ln1,tanh,fc2 (to choose, add the option #layers=)"]);
}
