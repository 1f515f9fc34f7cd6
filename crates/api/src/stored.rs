//! Objects as a release stored them. They must always read back whole: add files, and never edit one.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{AnalysisRun, Canary, Fleet};

fn assert_holds(whole: &Value, part: &Value, path: &str) {
    match part {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| assert_holds(&whole[name], field, &format!("{path}.{name}")))
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| assert_holds(&whole[index], item, path))
        }
        Value::Number(number) => assert_eq!(whole.as_f64(), number.as_f64(), "{path}"),
        _ => assert_eq!(whole, part, "{path}"),
    }
}

fn reads_back<T: Serialize + DeserializeOwned>(text: &str) {
    let stored: Value = serde_json::from_str(text).unwrap();
    assert!(stored["status"].as_object().unwrap().len() > 3);
    assert_holds(&json!(serde_json::from_str::<T>(text).unwrap())["status"], &stored["status"], "status");
}

#[test]
fn what_was_stored_reads_back_whole() {
    reads_back::<Canary>(include_str!("../../../tests/stored/canary-holding.json"));
    reads_back::<Canary>(include_str!("../../../tests/stored/canary-autoscaled.json"));
    reads_back::<Canary>(include_str!("../../../tests/stored/canary-configured.json"));
    reads_back::<Canary>(include_str!("../../../tests/stored/canary-routed.json"));
    reads_back::<Canary>(include_str!("../../../tests/stored/canary-judged.json"));
    reads_back::<Canary>(include_str!("../../../tests/stored/canary-lockstep.json"));
    reads_back::<Canary>(include_str!("../../../tests/stored/canary-rejections.json"));
    reads_back::<Canary>(include_str!("../../../tests/stored/canary-in-place.json"));
    reads_back::<Canary>(include_str!("../../../tests/stored/canary-checked.json"));
    reads_back::<AnalysisRun>(include_str!("../../../tests/stored/run-checked.json"));
    reads_back::<Canary>(include_str!("../../../tests/stored/canary-retried.json"));
    reads_back::<Canary>(include_str!("../../../tests/stored/canary-suspected-route.json"));
    reads_back::<AnalysisRun>(include_str!("../../../tests/stored/run-with-changes.json"));
    reads_back::<Canary>(include_str!("../../../tests/stored/canary-stateful-set.json"));
    reads_back::<Canary>(include_str!("../../../tests/stored/canary-knative.json"));
    reads_back::<Fleet>(include_str!("../../../tests/stored/fleet.json"));
    reads_back::<AnalysisRun>(include_str!("../../../tests/stored/run.json"));
}
