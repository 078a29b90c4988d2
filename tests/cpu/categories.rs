//! Categories by name, in each of Arrow's ways to hold strings. The expected outputs are the libraries' own.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, DictionaryArray, Float64Array, Int8Array, LargeStringArray, RecordBatch, StringArray,
    StringViewArray,
};
use serde_json::Value;

use crate::support::session::Session;

fn numbers(text: &Value) -> Vec<f64> {
    text.as_str().unwrap().split(' ').map(|number| number.parse().unwrap()).collect()
}

fn dictionary(towns: &[Option<&str>], reversed: bool) -> ArrayRef {
    let mut names: Vec<&str> = towns.iter().flatten().copied().collect();
    names.sort_by(|a, b| if reversed { b.cmp(a) } else { a.cmp(b) });
    names.dedup();
    let key = |town: &str| names.iter().position(|&name| name == town).unwrap() as i8;
    let keys: Int8Array = towns.iter().map(|town| town.map(key)).collect();
    Arc::new(DictionaryArray::new(keys, Arc::new(StringArray::from(names))))
}

#[tokio::test]
async fn a_category_gets_the_models_own_code_however_it_is_stored() {
    for (folder, file) in
        [("models/trees/xgboost-3.2", "named.json"), ("models/trees/lightgbm-4.7", "named.txt")]
    {
        let cases: Vec<Value> =
            serde_json::from_slice(&std::fs::read(format!("{folder}/cases.json")).unwrap()).unwrap();
        let case = cases.iter().find(|case| case["files"][0] == file).unwrap();
        let towns: Vec<Option<&str>> =
            case["columns"][1].as_array().unwrap().iter().map(Value::as_str).collect();
        let with_nulls = |column: usize| -> ArrayRef {
            let values = numbers(&case["columns"][column]).into_iter();
            Arc::new(values.map(|value| (!value.is_nan()).then_some(value)).collect::<Float64Array>())
        };
        let forms: [ArrayRef; 5] = [
            Arc::new(StringArray::from(towns.clone())),
            Arc::new(LargeStringArray::from(towns.clone())),
            Arc::new(StringViewArray::from(towns.clone())),
            dictionary(&towns, false),
            dictionary(&towns, true),
        ];
        for town in forms {
            let session = Session::on("cpu").await;
            let expected = Arc::new(Float64Array::from(numbers(&case["outputs"]))) as ArrayRef;
            let columns = [
                ("shop", with_nulls(2)),
                ("town", town),
                ("age in years", with_nulls(0)),
                ("expected", expected),
            ];
            session.ctx.register_batch("t", RecordBatch::try_from_iter(columns).unwrap()).unwrap();
            let sql = format!(
                "SELECT count(*) FROM predict_table('{folder}/{file}', (SELECT * FROM t)) WHERE abs(predicted_value - expected) < 1e-5"
            );
            assert_eq!(session.number(&sql).await, towns.len(), "{file}");
        }
    }
}
