//! Categories that are given by name.

use datafusion_predict_runtime::ErrorKind::{Format, Input};
use datafusion_predict_runtime::{ErrorKind, Model, Result, Values};

use crate::fixtures::{Case, Feature, edited, load, numbers, run, texts};
use crate::support::assert_error;
use crate::support::files::load_bytes;

fn score(model: &Model, town: Option<&str>, shop: &str) -> Result<f32> {
    Ok(run(model, &[numbers("0.5"), texts(&[town]), numbers(shop)])?[0])
}

/// In reverse, the names first appear in another order, as they would in another dictionary.
#[test]
fn codes_come_from_the_model() {
    for file in ["xgboost-3.2/named.ubj", "lightgbm-4.7/named.txt"] {
        let (model, case) = (load(file, "").unwrap(), Case::of(file));
        case.check(&model);
        let reversed = |column: &Feature| match column {
            Feature::Numbers(list) => numbers(&list.rsplit(' ').collect::<Vec<_>>().join(" ")),
            Feature::Text(list) => Feature::Text(list.iter().rev().cloned().collect()),
        };
        let mut outputs = run(&model, &case.columns.iter().map(reversed).collect::<Vec<_>>()).unwrap();
        outputs.reverse();
        assert_eq!(outputs, run(&model, &case.columns).unwrap());
    }
}

#[test]
fn lightgbm_takes_an_unseen_category_as_missing() {
    let model = load("lightgbm-4.7/named.txt", "").unwrap();
    let score = |town, shop| score(&model, town, shop).unwrap();
    assert_eq!(score(Some("Lima"), "-7"), score(None, "-7"));
    assert_ne!(score(Some("Köln"), "-7"), score(None, "-7"));
    assert_eq!(score(Some("Köln"), "1"), score(Some("Köln"), "NaN"));
}

#[test]
fn xgboost_refuses_an_unseen_category() {
    let model = load("xgboost-3.2/named.json", "").unwrap();
    assert_error(score(&model, Some("paris"), "30"), Input, "feature 'town': 'paris' is not among its saved");
    assert_error(score(&model, Some("Paris"), "31"), Input, "feature 'shop': 31 is not among its saved");
    assert_ne!(score(&model, Some(""), "30").unwrap(), score(&model, Some("Bern"), "30").unwrap());
    score(&model, None, "NaN").unwrap();
}

/// The names were Paris, Köln, 東京, Bern, Oslo and Amsterdam. Read as bytes, the offsets give other words.
#[test]
fn a_name_that_xgboost_cut_short_is_never_taken_for_a_neighbour() {
    for file in ["xgboost-3.2/accented.json", "xgboost-3.2/accented.ubj"] {
        let model = load(file, "").unwrap();
        Case::of(file).check(&model);
        for name in ["Amsterdam", "Amst", "Köl", "nOsl", "ernO"] {
            assert_error(score(&model, Some(name), "200"), Input, "cuts its list of names short");
        }
    }
}

#[test]
fn the_owners_of_lightgbms_lists_can_be_named() {
    // An ordered column of four numbers, beside a flag whose values could be its codes too.
    let with = |options| load("lightgbm-4.7/unclear.txt", options);
    assert_error(with(""), ErrorKind::Options, "path: #categories=town,shop or #categories=town,flag");
    let offers = "path: &categories=town,shop or";
    assert_error(with("labels=a,b"), ErrorKind::Options, offers);

    // The file's list gives the shops 30 and -7 the codes 0 and 1, which as plain numbers they are not.
    let score = |options, shop: f64, flag: f64| {
        let inputs =
            [Values::F64(&[0.0]), Values::Text(&[Some("Bern")]), Values::F64(&[shop]), Values::F64(&[flag])];
        let mut output = [0.0];
        with(options).unwrap().run(&inputs, &mut output).map(|()| output[0]).unwrap()
    };
    let usual = |flag| score("categories=town,shop", -7.0, flag);
    for (flag, as_shop) in [(0.0, 30.0), (1.0, -7.0)] {
        assert_eq!(score("categories=shop,town", -7.0, flag), usual(flag));
        assert_eq!(score("categories=town,flag", 1.0, as_shop), usual(flag));
    }
    assert_ne!(usual(0.0), usual(1.0));
    for (options, cause) in [
        ("categories=town", "names 1 of the features, but the file has lists for 2"),
        ("categories=town,city", "'city', which is not a feature"),
        ("categories=Age in years,town", "'Age_in_years' was not trained on the codes"),
    ] {
        assert_error(with(options), ErrorKind::Options, cause);
    }
}

#[test]
fn lists_that_make_no_sense_are_refused() {
    let (xgboost, lightgbm) = ("xgboost-3.2/named.json", "lightgbm-4.7/named.txt");
    for (file, old, new, phrase) in [
        (xgboost, "[0,5,9,9,14,18,22]", "[0,9,5,9,14,18,22]", "the offsets do not fit"),
        (xgboost, "[0,5,9,9,14,18,22]", "[0,5,9,9,14,18,1e18]", "the offsets do not fit"),
        (xgboost, r#""type":15"#, r#""type":17"#, "the type 17 is not known"),
        (xgboost, "[30,-7,", "[30,30,", "listed twice"),
        (xgboost, "[30,-7,", "[30,9007199254740993,", "cannot be told from its neighbours"),
        (xgboost, r#"{"offsets":[],"values":[]},"#, "", "an entry for each of the 3 features"),
        (xgboost, r#""categories_sizes":[4,"#, r#""categories_sizes":[4000000000,"#, "do not fit together"),
        (xgboost, r#""categories_nodes":[0,"#, r#""categories_nodes":[99,"#, "do not fit together"),
        (lightgbm, r#""Bern""#, r#""Oslo""#, "listed twice"),
        (lightgbm, r#""Bern""#, "4", "neither all strings nor all numbers"),
        (lightgbm, "cat_boundaries=0 1 2", "cat_boundaries=0 2 1", "not in ascending order"),
        (lightgbm, "num_cat=4", "num_cat=4000000000000", "has 5 values instead of"),
        (lightgbm, "num_cat=4", "num_cat=0", "has no set of categories"),
    ] {
        assert_error(load_bytes(&edited(file, &[(old, new)]), ""), Format, phrase);
    }
}
