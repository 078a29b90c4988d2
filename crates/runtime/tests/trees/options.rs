//! What the files leave out, and the options that supply it.

use datafusion_predict_runtime::ErrorKind::Options;
use datafusion_predict_runtime::Labels;

use crate::fixtures::{Case, load, numbers, run};
use crate::support::assert_error;

#[test]
fn labels_name_the_classes() {
    for (file, saved) in
        [("lightgbm-4.7/multiclass.txt", Some(Labels::Unrecorded)), ("xgboost-3.2/multi_softprob.json", None)]
    {
        assert_eq!(load(file, "").unwrap().signature().labels, saved);

        let named = load(file, "labels=low,mid,high").unwrap();
        let expected = ["low", "mid", "high"].map(str::to_owned).to_vec();
        assert_eq!(named.signature().labels, Some(Labels::Text(expected)));
        assert_error(load(file, "labels=a,b"), Options, "labels names 2 classes, but the model has 3");
    }
    let binary = load("lightgbm-4.7/binary.txt", "labels=-1,1").unwrap();
    assert_eq!(binary.signature().labels, Some(Labels::Integers(vec![-1, 1])));
}

#[test]
fn missing_names_the_number_that_xgboost_does_not_save() {
    let (file, case) = ("xgboost-3.2/sentinel.json", Case::of("xgboost-3.2/sentinel.json"));
    let (bare, told) = (load(file, "").unwrap(), load(file, "missing=-999").unwrap());
    case.check(&told);
    assert_ne!(run(&bare, &case.columns).unwrap(), run(&told, &case.columns).unwrap());
}

/// The stump is `x < 0.671 ? 10 : 20`, and a missing value gives 10.
#[test]
fn the_missing_number_is_compared_in_f32_and_nan_stays_missing() {
    let model = load("xgboost-3.2/stump.json", "missing=1.1").unwrap();
    assert_eq!(run(&model, &[numbers("1.1 1.100000001 1.2 NaN")]).unwrap(), [10.0, 10.0, 20.0, 10.0]);
}

#[test]
fn options_that_do_not_apply_are_refused() {
    for (file, options, phrase) in [
        ("xgboost-3.2/stump.json", "missing=none", "missing= takes a number, not 'none'"),
        ("xgboost-3.2/stump.json", "labels=a,b", "does not choose among classes"),
        ("xgboost-3.2/stump.json", "output=sigmoid", "applies only to a safetensors model"),
        ("xgboost-3.2/stump.json", "result=margin", "'result' does not apply"),
        ("xgboost-3.2/stump.json", "trees=some", "trees= takes all or best, not 'some'"),
        ("xgboost-3.2/stump.json", "trees=best", "the file records no best_iteration"),
        ("lightgbm-4.7/stump.txt", "trees=all", "'trees' does not apply"),
        ("lightgbm-4.7/stump.txt", "activation=relu", "'activation' does not apply to a model from LightGBM"),
        ("lightgbm-4.7/stump.txt", "missing=-999", "'missing' does not apply"),
    ] {
        assert_error(load(file, options), Options, phrase);
    }
}
