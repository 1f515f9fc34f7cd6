//! The files in `examples/gate`, called and judged as the sources of Argo Rollouts, Flagger and Kargo do it.

use serde_json::{Value, json};

use crate::sidecar::{Sidecar, TOKEN};
use crate::support::repository;
use crate::support::server::{Reply, serve};
use haldane_core::analysis::condition::{self, Outcome};

const ADDRESS: &str = "http://haldane-sidecar.haldane.svc:8780";

/// Its `http-judge` counts with plain queries, which a local server can answer. The pods whose pattern starts with `bad`
/// have 0.4 % errors, which is inside every bound, so only the judge can fail them.
fn sidecar(bad: &'static str) -> Sidecar {
    let prometheus = serve(move |request| {
        let query = request.form("query");
        let is_bad = query.contains(&format!("'{bad}"));
        Reply::vector(&[if query.starts_with("total") {
            "100000"
        } else if is_bad {
            "400"
        } else {
            "1"
        }])
    });
    let counts = json!({"bad": "bad{pod=~'{{ pods }}'}", "total": "total{pod=~'{{ pods }}'}"});
    let metric = json!({"name": "m", "prometheus": counts, "min": "{{ args.minSuccess }}", "judge": {}});
    let spec = json!({"args": [{"name": "minSuccess", "default": "99%"}], "metrics": [metric]});
    let template = json!({"apiVersion": "haldane.dev/v1", "kind": "AnalysisTemplate", "metadata": {"name": "http-judge"}, "spec": spec});
    Sidecar::with(&prometheus, &template.to_string(), "--token-file token --hold-limit 1m")
}

/// The example, with these variables filled in.
fn example(name: &str, variables: &[(&str, &str)]) -> Value {
    let text = std::fs::read_to_string(repository(&format!("examples/gate/{name}.yaml"))).unwrap();
    let filled = variables.iter().fold(text, |text, (variable, value)| text.replace(variable, value));
    serde_saphyr::from_str(&filled).unwrap()
}

fn path(url: &Value) -> &str {
    url.as_str().unwrap().strip_prefix(ADDRESS).unwrap()
}

/// Argo Rollouts and Kargo both write conditions in the expr language, and ask for a failure first.
fn outcome(pass_if: &Value, fail_if: &Value, result: &Value) -> Outcome {
    let [pass_if, fail_if] = [pass_if, fail_if].map(|text| Some(text.as_str().unwrap().replace("response", "result")));
    let conditions = serde_json::from_value(json!({"passIf": pass_if, "failIf": fail_if})).unwrap();
    condition::evaluate(&conditions, condition::from_json(result)).unwrap().outcome.unwrap()
}

/// Calls as a tool that polls does, and gives the first outcome and the last. Between calls it waits for the run to end.
fn poll(sidecar: &Sidecar, path: &str, call: impl Fn() -> Outcome) -> [Outcome; 2] {
    let first = call();
    sidecar.call("GET", &format!("{path}?wait=5m"), &[&format!("Authorization: Bearer {TOKEN}")], "");
    [first, call()]
}

#[test]
fn argo_rollouts_web_provider_passes_a_good_hash_and_fails_a_worse_one() {
    let sidecar = sidecar("web-bbb-");
    for (hash, want) in [("ggg", Outcome::Passes), ("bbb", Outcome::Fails)] {
        let args = [
            ("step", "25"),
            ("name", "web"),
            ("namespace", "shop"),
            ("canary", hash),
            ("stable", "sss"),
            ("token", TOKEN),
        ];
        let args = args.map(|(name, value)| (format!("{{{{args.{name}}}}}"), value));
        let metric =
            example("argo-rollouts", &args.each_ref().map(|(name, value)| (&**name, *value)))["spec"]["metrics"][0]
                .take();
        // Argo refuses a step's metric with no count.
        assert!(
            metric["count"].as_u64() > metric["inconclusiveLimit"].as_u64() && metric["consecutiveSuccessLimit"] == 1
        );
        let web = &metric["provider"]["web"];
        let header =
            format!("{}: {}", web["headers"][0]["key"].as_str().unwrap(), web["headers"][0]["value"].as_str().unwrap());
        let measure = || {
            let headers = [&*header, "Content-Type: application/json"];
            let (status, body) = sidecar.call(
                web["method"].as_str().unwrap(),
                path(&web["url"]),
                &headers,
                &web["jsonBody"].to_string(),
            );
            assert!((200..300).contains(&status), "{body}");
            outcome(&metric["successCondition"], &metric["failureCondition"], &body)
        };
        assert_eq!(poll(&sidecar, path(&web["url"]), measure), [Outcome::Neither, want]);
    }
}

#[test]
fn kargos_http_step_passes_a_good_canary_and_fails_a_worse_one() {
    for (bad, want) in [("nothing", Outcome::Passes), ("web-canary-", Outcome::Fails)] {
        let variables = [
            ("${{ ctx.project }}", "shop"),
            ("${{ ctx.promotion }}", "prod.01j2w.f0a1"),
            ("${{ secret('haldane-token').token }}", TOKEN),
        ];
        let (sidecar, step) = (sidecar(bad), example("kargo", &variables)["spec"]["steps"][0]["config"].take());
        let header = format!(
            "{}: {}",
            step["headers"][0]["name"].as_str().unwrap(),
            step["headers"][0]["value"].as_str().unwrap()
        );
        let run = || {
            let (status, body) = sidecar.call(
                step["method"].as_str().unwrap(),
                path(&step["url"]),
                &[&header],
                step["body"].as_str().unwrap(),
            );
            outcome(&step["successExpression"], &step["failureExpression"], &json!({"status": status, "body": body}))
        };
        assert_eq!(poll(&sidecar, path(&step["url"]), run), [Outcome::Neither, want]);
    }
}

#[test]
fn flagger_gets_a_yes_only_for_the_version_that_has_its_verdict_and_none_after_a_restart() {
    let hooks = example("flagger", &[("YOUR_TOKEN", TOKEN)])["spec"]["analysis"]["webhooks"].take();
    let call = |sidecar: &Sidecar, hook: &Value, name: &str, checksum: &str| {
        let body = json!({"name": name, "namespace": "shop", "phase": "Progressing", "checksum": checksum, "metadata": hook["metadata"]});
        sidecar.call("POST", path(&hook["url"]), &["Content-Type: application/json"], &body.to_string())
    };
    // Flagger takes any status up to 202 for a yes, and retries a 429 or a 5xx.
    let answers =
        |sidecar: &Sidecar, name, checksum| [0, 1].map(|index| call(sidecar, &hooks[index], name, checksum).0);
    let first = sidecar("bad-[");
    for (name, want) in [("web", [200, 412]), ("bad", [412, 200])] {
        let (status, reply) = call(&first, &hooks[1], name, "5d8f");
        let id = reply["error"].as_str().unwrap().split(' ').nth(2).unwrap();
        assert_eq!(status, 412, "{reply}");
        first.call("GET", &format!("/runs/{id}?wait=5m"), &[&format!("Authorization: Bearer {TOKEN}")], "");
        assert_eq!(answers(&first, name, "5d8f"), want);
    }
    // The first version's run would have gone on with the second's pods.
    assert_eq!(["another", "5d8f"].map(|checksum| call(&first, &hooks[0], "web", checksum).0), [412, 412]);
    assert_eq!(answers(&first, "bad", "5d8f"), [412, 200]);
    assert_eq!(call(&sidecar("nothing"), &hooks[0], "web", "5d8f").0, 412);

    let with = |metadata: Value| call(&first, &json!({"url": hooks[0]["url"], "metadata": metadata}), "web", "5d8f").0;
    assert_eq!(
        [with(json!({"token": "wrong"})), with(json!({})), with(json!({"token": TOKEN, "arg.x": "1"}))],
        [401, 401, 400]
    );
    assert_eq!(call(&first, &hooks[0], "web", "").0, 400);
}
