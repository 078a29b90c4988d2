//! Each minor version of each library, from the archive that `models/trees_versions.py` writes.

use std::fs;
use std::process::Command;

use datafusion_predict_runtime::ErrorKind::{Format, Options};

use crate::fixtures::{Case, numbers, run};
use crate::support::assert_error;
use crate::support::files::{Folder, example, load, load_bytes};

/// A folder that holds the folders of these versions.
fn unpack(versions: &[String]) -> Folder {
    let (folder, archive) = (Folder::new(), example("trees/versions.tar.xz"));
    let status = Command::new("tar").args(["-xJf", &archive, "-C", &folder.path("")]).args(versions).status();
    assert!(status.expect("tar is not installed").success());
    folder
}

fn check_versions(library: &str, versions: &str) {
    let versions: Vec<_> = versions.split(' ').map(|version| format!("{library}-{version}")).collect();
    let folder = unpack(&versions);
    for version in versions {
        let path = |file: &str| folder.path(&format!("{version}/{file}"));
        let cases: Vec<Case> = serde_json::from_slice(&fs::read(path("cases.json")).unwrap()).unwrap();
        assert!(cases.len() >= 25, "{version} has {} cases", cases.len());
        for case in cases {
            for file in case.files.iter().map(|file| path(file)) {
                case.check(&load(&file, &case.options).unwrap());
                if case.options.starts_with("trees=") || case.options.starts_with("categories=") {
                    assert_error(load(&file, ""), Options, &format!("#{}", case.options));
                }
            }
        }
        // LightGBM has had linear trees since 3.2.
        if version.as_str() >= "lightgbm-3.2" {
            let linear =
                path(if library == "xgboost" { "unscored-linear.json" } else { "unscored-linear.txt" });
            assert_eq!(load(&linear, "").unwrap().signature().outputs, 1, "{version}");
        }
        for file in fs::read_dir(path("refused")).unwrap() {
            let file = file.unwrap().path();
            let phrase = match file.file_stem().unwrap().to_str().unwrap() {
                "old" => "old binary format",
                "dump" => "dump_model",
                "config" => "save_config",
                _ => "from LightGBM 2.2, whose releases predict differently",
            };
            assert_error(load(file.to_str().unwrap(), ""), Format, phrase);
        }
    }
}

#[test]
fn xgboost() {
    check_versions("xgboost", "1.0 1.1 1.2 1.3 1.4 1.5 1.6 1.7 2.0 2.1 3.0 3.1 3.2 3.3 3.4");
}

#[test]
fn lightgbm() {
    check_versions("lightgbm", "2.1 2.2 2.3 3.0 3.1 3.2 3.3 4.0 4.1 4.2 4.3 4.4 4.5 4.6 4.7");
}

#[test]
fn the_option_overrides_the_missing_number_that_an_old_estimator_saved() {
    let folder = unpack(&["xgboost-1.7".to_owned()]);
    let score = |options, value| {
        let model = load(&folder.path("xgboost-1.7/saved_missing.json"), options).unwrap();
        run(&model, &vec![numbers(value); 4]).unwrap()
    };
    assert_eq!(score("", "-999"), score("", "NaN"));
    assert_ne!(score("missing=nan", "-999"), score("", "NaN"));
}

/// The Python package appends a line to what LightGBM itself writes, so a file may also end before that line.
#[test]
fn a_file_from_lightgbm_2_1_is_whole_only_at_its_end() {
    let folder = unpack(&["lightgbm-2.1".to_owned()]);
    let saved = fs::read_to_string(folder.path("lightgbm-2.1/binary.txt")).unwrap();
    let text = saved.trim_end();
    let own_end = text[..text.find("\npandas_categorical").unwrap()].trim_end().len();
    let mut whole = 0;
    for length in (32..text.len()).filter(|length| length % 23 == 0 || text.len() - length < 150) {
        if text[..length].trim_end().len() == own_end {
            load_bytes(&text.as_bytes()[..length], "").unwrap();
            whole += 1;
        } else {
            assert_error(load_bytes(&text.as_bytes()[..length], ""), Format, "cut short");
        }
    }
    assert!(whole > 0);
}
