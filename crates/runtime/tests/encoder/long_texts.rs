//! Tokenizing only the start of a long text gives the tokens of the whole.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::json;

use crate::support::{BERT, Folder, read_json};

/// What may change its meaning when it is cut, or come to no tokens however often it is repeated.
const PIECES: [&str; 16] = [
    " ",
    "\n",
    "\u{7}",
    "\u{301}",
    "z",
    "é",
    "退",
    "'s",
    ".",
    "refund",
    " refund",
    "[MASK]",
    "<mask>",
    " <mask>",
    "<",
    " a b c d e f g h",
];

#[test]
fn a_cut_text_gives_the_same_vector() {
    let mut rng = StdRng::seed_from_u64(2);
    let run = |rng: &mut StdRng| {
        let most = *[2, 2, 8, 600].choose(rng).unwrap();
        PIECES.choose(rng).unwrap().repeat(rng.random_range(1..most))
    };
    let mut texts: Vec<String> = (0..120).map(|_| (0..16).map(|_| run(&mut rng)).collect()).collect();
    // The last token that fits is a word, or an added token, and it slides across the first cut.
    for (gap, last) in (120..270).flat_map(|gap| [(gap, "refund"), (gap, "<mask>"), (gap, "[MASK]")]) {
        texts.push(format!("a a a {}{last}{}", " ".repeat(gap), " a".repeat(300)));
    }
    // Words that go on past every cut.
    for (letters, end) in [("refund", ""), ("z", " refund"), ("parcél9", "[MASK] a"), ("退", " a")] {
        texts.extend(
            ["", "a "].map(|start| format!("{start}{}{end}", letters.repeat(300_000 / letters.len()))),
        );
    }
    let texts: Vec<&str> = texts.iter().map(String::as_str).collect();

    let metaspace = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"});
    for (name, splitter) in
        [(BERT, None), ("encoders/roberta", None), ("encoders/xlm_roberta", Some(metaspace))]
    {
        let mut saved = read_json(&Folder::of(name).file("tokenizer.json"));
        saved["added_tokens"][4]["lstrip"] = true.into();
        saved["pre_tokenizer"] = splitter.unwrap_or(saved["pre_tokenizer"].take());
        let embed = |saved: &serde_json::Value| {
            let config = json!({"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": 6});
            let changes = json!({"tokenizer_config.json": config, "tokenizer.json": saved});
            Folder::of(name).changed(&changes).load().unwrap().embed(&texts).unwrap()
        };
        let cut = embed(&saved);
        // A regular expression might look any distance ahead, so with one every text is tokenized whole.
        let mut steps = vec![json!({"type": "Replace", "pattern": {"Regex": "absent"}, "content": ""})];
        steps.extend(Some(saved["normalizer"].take()).filter(|step| !step.is_null()));
        saved["normalizer"] = json!({"type": "Sequence", "normalizers": steps});
        let width = cut.len() / texts.len();
        for ((cut, whole), text) in cut.chunks(width).zip(embed(&saved).chunks(width)).zip(&texts) {
            assert_eq!(cut, whole, "{name}: {text:?}");
        }
    }
}
