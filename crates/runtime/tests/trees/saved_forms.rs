//! Models as editors, Windows and version control leave them.

use crate::fixtures::{Case, bytes, text};
use crate::support::files::{Folder, load};

fn check(file: &str, name: &str, content: &[u8]) {
    let folder = Folder::new();
    Case::of(file).check(&load(&folder.write(name, content), "").unwrap());
}

/// Puts each value on a line of its own. serde_json cannot read the NaN of a categorical split.
fn pretty(json: &str) -> String {
    let (mut spaced, mut in_string, mut escaped) = (String::new(), false, false);
    for character in json.chars() {
        match character {
            ',' | ':' | '{' | '}' | '[' | ']' if !in_string => spaced += &format!(" {character}\n\t"),
            _ => spaced.push(character),
        }
        in_string ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
    }
    spaced
}

#[test]
fn text_may_have_a_byte_order_mark_any_line_end_and_blank_lines() {
    for file in ["xgboost-3.2/named.json", "xgboost-3.2/partition.json", "lightgbm-4.7/named.txt"] {
        let text = if file.ends_with("json") { pretty(&text(file)) } else { text(file) };
        let forms = [
            format!("\u{FEFF}{text}"),
            text.replace('\n', "\r\n"),
            text.replace('\n', "\r\r\n"),
            text.replace('\n', "\r"),
            text.replace('\n', " \n"),
            text.trim_end().to_owned(),
            format!("\u{FEFF}\r\n{}\r\n\r\n", text.replace('\n', "\r\n")),
        ];
        forms.iter().for_each(|form| check(file, "model", form.as_bytes()));
    }
}

#[test]
fn json_may_be_rewritten_by_another_program() {
    let file = "xgboost-3.2/dart.json";
    let mut model: serde_json::Value = serde_json::from_slice(&bytes(file)).unwrap();
    let learner = serde_json::to_string_pretty(&model["learner"].take()).unwrap();
    let version_first = format!(r#"{{"version": [3, 2, 0], "learner": {learner}}}"#);
    check(file, "model.json", version_first.as_bytes());
}

#[test]
fn the_extension_does_not_matter() {
    for file in ["xgboost-3.2/forest.json", "xgboost-3.2/forest.ubj", "lightgbm-4.7/forest.txt"] {
        for name in ["m.json", "m.ubj", "m.txt", "m.model", "m.safetensors", "m.onnx", "M.BIN"] {
            check(file, name, &bytes(file));
        }
    }
}
