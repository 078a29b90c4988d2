//! Packing texts into blocks changes no result.

use datafusion_predict_runtime::{ErrorKind, Values};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{BERT, Folder, listing, texts};

#[test]
fn a_vector_does_not_depend_on_the_other_texts() {
    let listing = listing();
    let texts = texts(&listing);
    for name in [BERT, "encoders/mpnet", "encoders/distilbert"] {
        let encoder = Folder::of(name).load().unwrap();
        let alone: Vec<Vec<f32>> = texts.iter().map(|text| encoder.embed(&[text]).unwrap()).collect();
        std::thread::scope(|scope| {
            for seed in 0..3 {
                let (encoder, texts, alone) = (&encoder, &texts, &alone);
                scope.spawn(move || {
                    let mut rng = StdRng::seed_from_u64(seed);
                    let picks: Vec<usize> = (0..150).map(|_| rng.random_range(0..texts.len())).collect();
                    let batch: Vec<&str> = picks.iter().map(|&pick| texts[pick]).collect();
                    let expected: Vec<f32> = picks.iter().flat_map(|&pick| alone[pick].clone()).collect();
                    assert!(encoder.embed(&batch).unwrap() == expected, "{name}, seed {seed}");
                });
            }
        });
    }
}

#[test]
fn no_texts_give_no_vectors() {
    assert!(Folder::of(BERT).load().unwrap().embed(&[]).unwrap().is_empty());
}

#[test]
fn a_text_with_no_tokens_at_all_is_zero() {
    let bare = serde_json::json!({
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"},
        "tokenizer.json": {"post_processor": null},
    });
    let encoder = Folder::of(BERT).changed(&bare).load().unwrap();
    assert_eq!(encoder.embed(&[""; 1000]).unwrap(), [0.0; 32_000]);
    assert_eq!(encoder.embed(&["", "a", ""]).unwrap()[32..64], encoder.embed(&["a"]).unwrap());
}

#[test]
fn inputs_that_do_not_fit_are_refused() {
    let encoder = Folder::of(BERT).load().unwrap();
    for (input, room) in
        [(Values::F32(&[1.0]), 32), (Values::Text(&[None]), 32), (Values::Text(&[Some("a")]), 31)]
    {
        assert_eq!(encoder.0.run(&[input], &mut vec![0.0; room]).unwrap_err().kind(), ErrorKind::Input);
    }
}
