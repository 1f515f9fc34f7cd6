//! `haldane convert`, on Rollouts and Flagger's Canaries.

use serde_json::{Value, json};

use crate::haldane;
use crate::support::namespace::merged;
use crate::support::repository;

/// What it prints, which must also be sound, and its documents.
fn convert(input: &str) -> (String, Vec<Value>) {
    let printed = haldane("convert -", input).ok();
    assert!(!printed.contains("To mend"), "{printed}");
    haldane("lint - --ignore fixed-range --ignore same-query --ignore uneven-traffic", &printed).ok();
    let documents = serde_saphyr::from_multiple(&printed).unwrap();
    (printed, documents)
}

fn example(name: &str) -> String {
    std::fs::read_to_string(repository(&format!("examples/migrate/{name}.yaml"))).unwrap()
}

fn rollout(strategy: Value) -> String {
    let spec = json!({"workloadRef": {"kind": "Deployment", "name": "web", "scaleDown": "never"}, "replicas": 3, "strategy": strategy});
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "metadata": {"name": "r"}, "spec": spec})
        .to_string()
}

#[test]
fn a_rollout_becomes_a_deployment_and_a_canary() {
    let (printed, documents) = convert(&example("rollout"));
    let [template, deployment, canary] = &documents[..] else { panic!("{printed}") };
    assert_eq!(
        (&template["apiVersion"], &template["spec"]["metrics"][0]["allowedBreaches"]),
        (&json!("haldane.dev/v1"), &json!("1"))
    );
    assert_eq!((&deployment["kind"], &deployment["spec"]["replicas"]), (&json!("Deployment"), &json!(8)));
    assert_eq!(deployment["spec"]["strategy"], json!({"rollingUpdate": {"maxSurge": 2, "maxUnavailable": 0}}));
    assert_eq!(
        canary["spec"]["phases"],
        json!([{"percent": 25, "minDuration": "5m30s"}, {"percent": 50, "approval": true}])
    );
    assert_eq!(
        (&canary["spec"]["analysis"], &canary["spec"]["mode"]),
        (&json!({"templates": [{"name": "errors"}]}), &json!("InPlace"))
    );
    assert!(printed.contains(r#"http_requests_total{pod=~"{{ pods }}"}"#), "{printed}");
    assert_eq!(canary["spec"]["routing"], json!({"service": "web", "nginx": {"ingress": "web"}}));
    for words in ["# spec.strategy.canary.canaryService: did not carry over", "scaleDownDelaySeconds"] {
        assert!(printed.contains(words), "{words}: {printed}");
    }
    let mounted = example("rollout")
        .replace("      containers:", "      volumes: [{name: v, secret: {defaultMode: 0400}}]\n      containers:");
    haldane("convert -", &mounted).says(0, "defaultMode: 256\n");
    let by_hash = example("rollout")
        .replace("{service=", "{rollouts_pod_template_hash=")
        .replace("value: web-next", "valueFrom: {podTemplateHashValue: Latest}");
    haldane("convert -", &by_hash)
        .says(1, "picks pods by rollouts_pod_template_hash")
        .says(1, "{{ labels.pod-template-hash }}");
}

#[test]
fn steps_become_phases() {
    let analysis = |name: &str| json!({"templates": [{"templateName": name}]});
    let theirs = |name: &str| json!({"name": name, "kind": "AnalysisTemplate", "apiGroup": "argoproj.io"});
    let istio = json!({"istio": {"virtualService": {"name": "web", "routes": ["main"]}}});
    let of = |service: &str| json!({"analysis": {"templates": [{"templateName": "usual"}], "args": [{"name": "s", "value": service}]}});
    let for_service =
        |service: &str, name: Value| merged(theirs("usual"), json!({"args": {"s": service}, "metricName": name}));
    let cases = [
        (
            json!({"canary": {"analysis": of("a")["analysis"], "steps": [{"setWeight": 20}, of("a"), of("b")]}}),
            json!([{"percent": 20, "templates": [for_service("a", Value::Null), for_service("b", "usual-2".into())]}]),
        ),
        (
            json!({"canary": {"steps": [{"pause": {}}, {"setWeight": "20"}]}}),
            json!([{"count": 1, "approval": true}, {"percent": 20}]),
        ),
        (
            json!({"canary": {"analysis": analysis("usual"), "steps": [{"setWeight": 20}, {"analysis": analysis("smoke")}, {"setWeight": 100}]}}),
            json!([{"percent": 20, "templates": [theirs("usual"), theirs("smoke")]}, {"percent": 100}]),
        ),
        (
            json!({"canary": {"trafficRouting": istio, "steps": [{"setCanaryScale": {"replicas": 1}}, {"pause": {}}, {"setCanaryScale": {"matchTrafficWeight": true}}, {"setWeight": 30}]}}),
            json!([{"count": 1, "traffic": 0, "approval": true}, {"percent": 30}]),
        ),
        (
            json!({"blueGreen": {"activeService": "web", "postPromotionAnalysis": analysis("usual")}}),
            json!([{"percent": 100}, {"percent": 100}]),
        ),
    ];
    for (strategy, phases) in cases {
        let (printed, documents) = convert(&rollout(strategy));
        assert_eq!(
            (&documents[0]["spec"]["phases"], &documents[0]["spec"]["targetRef"]["name"]),
            (&phases, &json!("web"))
        );
        assert!(
            printed.contains(r#"give it {"replicas":3}"#) && printed.contains("workloadRef.scaleDown: did not"),
            "{printed}"
        );
    }
    haldane("convert -", &rollout(json!({"canary": {"steps": [{"setWeight": 20}]}})))
        .says(1, "# To mend before you apply it: spec.analysis: nothing could stop");
}

#[test]
fn flaggers_canary_brings_its_bounds_and_a_copy_of_its_template() {
    let (printed, documents) = convert(&example("flagger"));
    let [template, canary, copy] = &documents[..] else { panic!("{printed}") };
    assert_eq!([template, copy].map(|template| template["metadata"]["namespace"].clone()), ["flagger-system", "shop"]);
    assert_eq!(canary["spec"]["phases"], json!([{"percent": 20}, {"percent": 40}, {"percent": 60, "approval": true}]));
    let shipped =
        json!({"name": "istio", "kind": "ClusterAnalysisTemplate", "args": {"minSuccess": "99.5%", "maxP99": "250ms"}});
    let own = json!({"name": "queue", "metricName": "orders-waiting", "args": {"max": "100", "queue": "orders"}});
    assert_eq!(canary["spec"]["analysis"], json!({"interval": "30s", "breachLimit": "5", "templates": [shipped, own]}));
    assert!(
        printed.contains("# spec.analysis.webhooks[2] (rollout notes): did not carry over, so it gates nothing"),
        "{printed}"
    );

    let check = |check: &Value| json!([check["when"], check["job"]["template"]["spec"]["containers"][0]["command"][2]]);
    assert_eq!(
        canary["spec"]["checks"].as_array().unwrap().iter().map(check).collect::<Value>(),
        json!([
            ["BeforeTraffic", "curl -f http://$(HALDANE_HOST)/healthz"],
            ["Throughout", "hey -z 1m -q 10 -c 2 http://$(HALDANE_HOST)/"]
        ])
    );

    haldane("convert -", example("flagger").rsplit_once("---").unwrap().0).says(1, "write your load tester's image");

    let stepless = convert(&example("flagger").replace("    stepWeight: 20\n", "")).1;
    assert_eq!(stepless[1]["spec"]["phases"][2], json!({"percent": 50, "approval": true}));

    let alone = example("flagger").split_once("---").unwrap().1.to_owned();
    let theirs = &convert(&alone).1[0]["spec"]["analysis"]["templates"][1];
    assert_eq!(
        (&theirs["apiGroup"], &theirs["namespace"], &theirs["max"]),
        (&json!("flagger.app"), &json!("flagger-system"), &json!("100"))
    );
}

#[test]
fn argos_job_becomes_a_check_that_only_a_canary_runs() {
    let job =
        json!({"template": {"spec": {"containers": [{"name": "e2e", "image": "e2e", "args": ["{{args.suite}}"]}]}}});
    let metrics = json!([{"name": "end to end", "count": 3, "provider": {"job": {"spec": job}}}]);
    let spec = json!({"args": [{"name": "suite", "value": "quick"}], "metrics": metrics});
    let template = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "AnalysisTemplate", "metadata": {"name": "e2e"}, "spec": spec}).to_string();
    let steps = json!([{"setWeight": 20}, {"analysis": {"templates": [{"templateName": "e2e"}]}}]);
    let (printed, documents) = convert(&format!("{template}\n---\n{}", rollout(json!({"canary": {"steps": steps}}))));
    let check = &documents[0]["spec"]["checks"][0];
    assert_eq!(
        json!([check["name"], check["when"], check["job"]["backoffLimit"]]),
        json!(["end-to-end", "EachPhase", 6])
    );
    assert_eq!(documents[0]["spec"]["args"], json!([{"name": "suite", "default": "quick"}]));
    let says = |words: &str| printed.contains(words);
    assert!(says("runJobs: true") && says("count: did not carry over") && !says("To mend"), "{printed}");
    haldane("analyze -f - --canary web", &template).says(2, "the check end-to-end is a Job");
}

#[test]
fn what_cannot_be_converted_is_left_out_whole_and_text_stays_in_its_comment() {
    let refused = haldane("convert -", &example("rollout").replace("prometheus:\n", "newRelic:\n"));
    let refused =
        refused.says(2, "AnalysisTemplate errors is left out: spec.metrics[0].provider.newRelic: haldane cannot run");
    assert!(refused.out.contains("errors was not converted") && !refused.out.contains("passIf"), "{}", refused.out);
    haldane("convert -", crate::GAUGE).says(2, "found no template");
    let (_, documents) = convert(&rollout(json!({"canary": {"steps": [{"pause": {}, "x\n---\nkind: Secret": 1}]}})));
    assert_eq!(documents.len(), 1);
}

#[test]
fn a_knative_canary_keeps_its_target_and_a_daemon_set_is_refused() {
    let flaggers = |target: Value| {
        let metrics = json!([{"name": "request-success-rate", "thresholdRange": {"min": 98}}]);
        let spec = json!({"provider": "knative", "targetRef": target, "analysis": {"stepWeights": [5, 30], "metrics": metrics}});
        json!({"apiVersion": "flagger.app/v1beta1", "kind": "Canary", "metadata": {"name": "web"}, "spec": spec})
            .to_string()
    };
    let target = json!({"apiVersion": "serving.knative.dev/v1", "kind": "Service", "name": "web"});
    let spec = convert(&flaggers(target.clone())).1[0]["spec"].take();
    assert_eq!((&spec["targetRef"], &spec["routing"]), (&target, &Value::Null));
    assert_eq!(spec["phases"], json!([{"percent": 5}, {"percent": 30}]));
    let template = &spec["analysis"]["templates"][0];
    assert_eq!([&template["name"], &template["args"]["minSuccess"]], ["knative", "98%"]);
    haldane("convert -", &flaggers(json!({"kind": "DaemonSet", "name": "web"}))).says(2, "would keep spreading");
    haldane("convert -", &flaggers(json!({"apiVersion": "v1", "kind": "Service", "name": "web"})))
        .says(2, "a plain Service");
}

#[test]
fn a_phase_that_ends_before_the_starting_step_only_waits() {
    let steps =
        json!([{"setWeight": 5}, {"pause": {"duration": 60}}, {"setWeight": 30}, {"pause": {"duration": "1h"}}]);
    for (step, first) in [(1, Value::Null), (2, json!([]))] {
        let analysis = json!({"templateName": "usual", "startingStep": step});
        let ours = convert(&rollout(json!({"canary": {"analysis": analysis, "steps": steps}}))).1[0]["spec"].take();
        assert_eq!([&ours["phases"][0]["templates"], &ours["phases"][1]["templates"]], [&first, &Value::Null]);
        assert_eq!(ours["analysis"]["templates"][0]["name"], "usual");
    }
}
