//! Every field of a file is applied, is known to be harmless, or is refused by name.

use datafusion_predict_runtime::ErrorKind::Format;

use crate::fixtures::{Case, edited, text};
use crate::support::assert_error;
use crate::support::files::load_bytes;

#[test]
fn a_new_field_in_any_object_of_xgboosts_is_refused_by_name() {
    for file in ["xgboost-3.2/named.json", "xgboost-3.2/dart.json", "xgboost-3.2/quantiles.json"] {
        let text = text(file);
        // An object in a string starts with `{\"`.
        let starts = text.match_indices("{\"").map(|(start, _)| start + 1);
        let starts: Vec<_> = starts.filter(|&start| !text[..start].ends_with("\"attributes\":{")).collect();
        assert!(starts.len() > 12, "{file}");
        for (before, after) in starts.into_iter().map(|start| text.split_at(start)) {
            let changed = format!("{before}\"novel\":1,{after}");
            assert_error(load_bytes(changed.as_bytes(), ""), Format, "the field 'novel' in");
        }
    }
}

#[test]
fn a_new_field_in_any_part_of_lightgbms_is_refused_by_name() {
    for (old, new, phrase) in [
        ("\nlabel_index=", "\nnovel=1\nlabel_index=", "'novel' in the header"),
        ("\nlabel_index=", "\nnovel\nlabel_index=", "'novel' in the header"),
        ("sigmoid:1", "sigmoid:1 novel:2", "'novel' in the objective"),
        ("\nTree=1\n", "\nTree=1\nnovel=1 2\n", "'novel' in tree 1"),
        ("\nTree=1\n", "\nTree=1\nnum_cat=0\n", "'num_cat' is given twice in tree 1"),
        ("\nparameters:", "\nnovel:\n1 2\nparameters:", "'novel' in the end of the file"),
    ] {
        assert_error(load_bytes(&edited("lightgbm-4.7/binary.txt", &[(old, new)]), ""), Format, phrase);
    }
}

#[test]
fn newer_versions_and_the_users_own_metadata_load() {
    let (xgboost, lightgbm) = ("xgboost-3.2/dart.json", "lightgbm-4.7/binary.txt");
    for (file, old, new) in [
        (xgboost, r#""version":[3,"#, r#""version":[4,"#),
        (xgboost, r#""attributes":{}"#, r#""attributes":{"owner":"risk","corp\user":"{"}"#),
        (lightgbm, "version=v4", "version=v5"),
        (lightgbm, "\nparameters:\n", "\nparameters:\n[novel_training_parameter: 1]\n"),
    ] {
        Case::of(file).check(&load_bytes(&edited(file, &[(old, new)]), "").unwrap());
    }
}
