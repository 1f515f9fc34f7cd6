//! `examples/ci/helm-upgrade`

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::namespace::*;
use crate::support::{HALDANE, folder, repository, run};

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn the_script_for_ci_passes_a_good_upgrade_and_reports_and_undoes_a_bad_one() {
    let labels = json!({"good": "{{ .Values.good }}", "version": "{{ .Values.version }}"});
    let [deployment, _] = web(2, json!({"spec": {"template": {"metadata": {"labels": labels}}}}));
    let gate = canary(constant("vector({{ labels.good }} + 0 * {{ labels.version }})"), json!({"mode": "InPlace"}))
        .to_string()
        .replace("{{ ", "{{`{{`}} ");
    let chart = folder(&[
        ("Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}"),
        ("values.yaml", "{version: 1, good: 1}"),
        ("templates/web.yaml", &format!("{deployment}\n---\n{gate}")),
    ]);
    let (lab, output) = (Namespace::new("pipeline", &[]), folder(&[]));
    let path = format!("{}:{}", Path::new(HALDANE).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let deploy_with = |canary: &str, values: &str| {
        let mut script = Command::new(repository("examples/ci/helm-upgrade"));
        run(
            script
                .args(["pipeline", canary, "shop"])
                .arg(chart.path())
                .arg("--set")
                .args(values.split(' '))
                .env("PATH", &path)
                .current_dir(&output),
            "",
        )
    };
    let deploy = |values| deploy_with("web", values);
    deploy("version=1 -nother").says(2, "leave out -nother");
    deploy("version=1 --kube-context=other").says(2, "leave out --kube-context=other");
    deploy("version=1").says(0, "web-v1 runs all 2 pods").says(0, "a first install, so no gate judges it");
    deploy_with("wbe", "version=9").says(2, "nothing would gate this upgrade");
    deploy("version=2").says(0, "web-v2 runs all 2 pods");
    deploy("version=3,good=0").says(1, "# pipeline/web-v3: RolledBack").says(1, r"| labels\[good\] | 1 | 0 |");
    assert!(std::fs::read_to_string(output.path().join("haldane-report.html")).unwrap().contains("<svg"));
    assert_eq!(lab.get("deployment web")["spec"]["template"]["metadata"]["labels"]["version"], "2");
    lab.wait().says(0, "web-v2 runs all 2 pods");
}
