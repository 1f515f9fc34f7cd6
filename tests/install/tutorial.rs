//! Runs the commands of docs/tutorial.md, as they are written, on a cluster that has only a service and its Prometheus.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::namespace::*;
use crate::support::{HALDANE, folder, repository, run, scraped};
use crate::{NODE_PROMETHEUS, Undo, load_image, shell, shell_with};

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn the_tutorial_leads_from_a_services_own_metrics_to_a_release_and_a_report() {
    let _undo = Undo(&[
        "kubectl delete namespace tutorial --timeout 2m",
        "helm uninstall haldane -n haldane --wait",
        "kubectl delete namespace haldane",
        "kubectl delete -f deploy/policies --ignore-not-found",
    ]);
    load_image();
    shell("kubectl create namespace tutorial").ok();
    let [mut deployment, service] = web(2, json!({}));
    deployment["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["serve", "--self-load=25"]);
    shell_with("kubectl apply -n tutorial -f -", &format!("{deployment}{service}")).ok();
    scraped(PROMETHEUS, r#"sum(http_requests_total{namespace="tutorial"}) > 1000"#);

    let blocks =
        include_str!("../../docs/tutorial.md").split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap());
    let [variables, steps @ ..] = &Vec::from_iter(blocks)[..] else { panic!("the tutorial has no commands") };
    // The first block is the only one that a reader changes.
    let ours = [
        ("NAMESPACE", "tutorial"),
        ("APP", "web"),
        ("PROMETHEUS", PROMETHEUS),
        ("PROMETHEUS_IN_CLUSTER", NODE_PROMETHEUS),
        ("REPOSITORY", "localhost/haldane"),
    ];
    assert_eq!(
        Vec::from_iter(variables.lines().map(|line| line.split('=').next().unwrap())),
        ours.map(|(name, _)| name)
    );
    let checkout = folder(&[]);
    std::os::unix::fs::symlink(repository("deploy"), checkout.path().join("deploy")).unwrap();
    let path = format!("{}:{}", Path::new(HALDANE).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut bash = Command::new("bash");
    bash.args(["-euxo", "pipefail", "-c", &steps.concat()]).envs(ours).env("PATH", path).current_dir(&checkout);
    let ran = run(&mut bash, "");
    let shown = [
        "success-rate finds data",
        "web-v2 runs all 2 pods",
        "abort was accepted",
        "# tutorial/web-v3: RolledBack",
        r"env\[TUTORIAL\] | 1 | 2 |",
    ];
    shown.into_iter().fold(ran, |ran, words| ran.says(0, words));
    assert!(std::fs::read_to_string(checkout.path().join("report.html")).unwrap().contains("<svg"));
}
