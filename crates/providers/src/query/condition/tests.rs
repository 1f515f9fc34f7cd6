use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

fn conditions(pass_if: &str, fail_if: &str) -> Conditions {
    let given = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
    Conditions { pass_if: given(pass_if), fail_if: given(fail_if), allowed_inconclusive: 1 }
}

fn outcome(pass_if: &str, fail_if: &str, result: Found) -> Result<Option<Outcome>, String> {
    evaluate(&conditions(pass_if, fail_if), result).map(|answers| answers.outcome)
}

#[test]
fn each_form_holds_on_one_result_and_not_on_the_other() {
    let cases = [
        ("result[0] >= 0.95", json!([0.95]), json!([0.94])),
        ("result[0] == 1 && result[1] != 1", json!([1, 2]), json!([1, 1])),
        ("result.a.b < 1e3 or result.ok", json!({"a": {"b": 1e3}, "ok": true}), json!({"a": {"b": 1e3}, "ok": false})),
        ("(1 - result) * 100 / 2 <= .5 + 1", json!(0.98), json!(0.9)),
        ("result == 'it\\'s \"\\u0041\"'", json!("it's \"A\""), json!("its")),
        (r#"result["my-key"] in ["a", `b`]"#, json!({"my-key": "b"}), json!({"my-key": "c"})),
        ("result not in [500, 503]", json!(200), json!(503)),
        ("!result.down and not (result.n > 1)", json!({"down": false, "n": 1}), json!({"down": true, "n": 1})),
        ("result.error == nil", json!({"n": 1}), json!({"error": "x"})),
        ("result[0] > 100 ? result[1] < 5 : true", json!([1, 9]), json!([101, 9])),
        ("len(result) == 2 && max(result) < 3 && mean(result) > 1", json!([1, 2]), json!([1, 3])),
        ("all(result, # < 1000)", json!([1, 999]), json!([1, 1000])),
        ("any(result, {# < 1})", json!([5, 0]), json!([5, 1])),
        ("all(result, {.n < 1 && .notes == 0})", json!([{"n": 0, "notes": 0}]), json!([{"n": 0, "notes": 1}])),
        ("all(result, all(.Values, # <= 0.01))", json!([{"Values": [0.01]}]), json!([{"Values": [0, 1]}])),
        ("asInt(result) == 1 && asFloat(result) > 1.5", json!("1.9"), json!("2")),
        ("!isNaN(result[0]) && !isInf(result[0]) && !isNil(result) && result[0] < 1", json!([0]), json!([1])),
        ("default(result, 0) < 10", json!(9), json!(10)),
        ("result < 99999999999999999999", json!(1), json!(1e21)),
    ];
    for (condition, holds, does_not) in cases {
        let both = [holds, does_not].map(|result| outcome(condition, "", from_json(&result)));
        assert_eq!(both, [Ok(Some(Outcome::Passes)), Ok(Some(Outcome::Fails))], "{condition}");
    }
}

#[test]
fn a_failure_wins_and_neither_is_inconclusive() {
    use Outcome::{Fails, Neither, Passes};
    let cases = [
        ("", "result > 5", Passes),
        ("", "result > 0", Fails),
        ("result > 0", "result > 0", Fails),
        ("result > 5", "result > 9", Neither),
    ];
    for (pass_if, fail_if, want) in cases {
        assert_eq!(outcome(pass_if, fail_if, 1.0.into()), Ok(Some(want)), "{pass_if}, {fail_if}");
    }
}

#[test]
fn no_data_never_passes() {
    let lenient = [
        ("len(result) == 0 || isNaN(result[0]) || result[0] < 1", ""),
        ("default(result, 0) != 7", ""),
        ("", "result[0] > 1"),
    ];
    let lists = [vec![], vec![f64::NAN], vec![f64::NAN, 0.5], vec![f64::NEG_INFINITY]].map(Found::from);
    let others = [Found::Nil, f64::NAN.into(), "".into(), from_json(&json!({})), from_json(&json!([null]))];
    for result in lists.into_iter().chain(others) {
        for (pass_if, fail_if) in lenient {
            let found = outcome(pass_if, fail_if, result.clone());
            assert!(matches!(found, Ok(None)), "{pass_if}{fail_if} on {result}: {found:?}");
        }
    }
    assert_eq!(outcome("all(result, # < 1)", "", vec![f64::NAN, 2.0].into()), Ok(Some(Outcome::Fails)));
    assert_eq!(outcome("", "isInf(result)", f64::INFINITY.into()), Ok(Some(Outcome::Fails)));
}

#[test]
fn a_condition_that_does_not_fit_is_an_error_that_does_not_quote_the_result() {
    let cases = [
        ("result == 0", json!([0]), "compares a number with the result, which is a list"),
        ("result == 'false'", json!(false), "compares a text with the result, which is true or false"),
        ("result[1] == 5", json!([0]), "does not fit the result"),
        ("result.word > 1", json!({"word": "hunter2"}), "does not fit the result"),
        ("asFloat(result) > 1", json!("NaN"), "does not fit the result"),
        ("result.status == 'failed'", json!({"word": "hunter2"}), "reads a field that is missing or null"),
        ("any(result, .ok == false)", json!([{"ok": null}]), "reads a field that is missing or null"),
        ("!all(result.checks, {.ok})", json!({"checks": []}), "loops over a list that is missing or empty"),
        ("result.bad / result.all > 0.05", json!({"bad": 0, "all": 0}), "divides by nothing"),
        ("float(result) > 5", json!("NaN"), "does not fit the result"),
        ("result.word", json!({"word": "hunter2"}), "gives a text"),
        ("len(result) > 1", json!(vec![0; 11_001]), "over 11000 values"),
    ];
    for (condition, result, want) in cases {
        let error = outcome("", condition, from_json(&result)).unwrap_err();
        assert!(error.contains(want) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn what_cannot_be_run_is_named() {
    let cases = [
        ("true", "never reads `result`"),
        ("len(1..999999999) > result", "`..` cannot be run"),
        ("repeat('a', 9) == result", "the function repeat cannot be run"),
        ("result.Add(1) > 2", "the function Add cannot be run"),
        ("result matches 'a'", "`matches` cannot be run"),
        ("let a = result; a", "`let` cannot be run"),
        ("reslt > 1", "`reslt` cannot be run"),
        ("all(result, # < mean(result))", "inside a loop"),
        ("all(result, all(#, all(#, # < 1)))", "nested too deeply"),
        ("result >", "not an expression"),
        (&format!("result > {}1", "1+".repeat(100)), "too long"),
    ];
    for (condition, want) in cases {
        assert!(compile(condition).err().unwrap().to_string().contains(want), "{condition}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_condition_passes_nothing_or_panics(
        condition in r#"result(\[0\]|\.a| |[-+*/%<>!?:,.#'"\\é(){}\[\]]|==|&&|\*\*|0|9{19}|1e999|nil|all\(result,|max\(|asInt\(| in ){0,9}"#,
    ) {
        for result in [json!([1, 0]), json!({"a": "é"}), json!(0)] {
            let _ = outcome(&condition, "", from_json(&result));
        }
        prop_assert_eq!(outcome(&condition, "", Found::Array(Vec::new())), Ok(None));
    }
}
