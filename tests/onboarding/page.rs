//! `haldane ui` in Chromium, by keyboard, on real releases.

use std::process::Command;

use serde_json::json;

use crate::support::browser::Browser;
use crate::support::fleet::{Fleet, Member};
use crate::support::namespace::*;
use crate::support::ui::{Ui, fetch};
use crate::support::{HALDANE, folder, run};

const ENTER: &str = "\u{e007}";
const NOTE: &str = "<img src=x onerror=alert(1)> fine & \"sound\"";

fn ui(flags: &str) -> Ui {
    Ui::start(Command::new(HALDANE).args(format!("ui {flags}").split_whitespace()))
}

/// Follows a command's button, and sends its form with this note.
async fn give(browser: &Browser, command: &str, note: &str, confirms: bool) {
    browser.press(&format!("//a[@id='{command}']"), ENTER).await;
    browser.press("//textarea", note).await;
    if confirms {
        browser.press("//input[@id='confirmed']", " ").await;
    }
    browser.press("//button[@id='send']", ENTER).await;
}

#[tokio::test]
#[ignore = "needs the lab cluster: run `make test`"]
async fn a_browser_follows_a_release_approves_it_and_reads_a_rollback() {
    let (mut lab, browser, page) = (Namespace::new("shop", &[]), Browser::start().await, ui("-n shop"));
    browser.open(&page.link).await;
    browser.until("none", "No Canary yet").await;
    browser.look("empty").await;

    lab.kubectl("create configmap settings --from-literal CURRENCY=EUR").ok();
    let [mut deployment, service] = web(4, json!({}));
    deployment["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"configMapRef": {"name": "settings"}}]);
    let analysis = json!({"interval": "3s", "passes": 4, "metrics": null, "templates": [{"name": "http", "kind": "ClusterAnalysisTemplate"}]});
    let phases = json!([{"percent": 25}, {"percent": 50, "approval": true}]);
    lab.adopt(
        [deployment, service],
        canary(passing(), json!({"mode": "InPlace", "phases": phases, "analysis": analysis})),
    );
    let _load = lab.load(150);
    browser.until("at-rest", "shop/web").await;
    lab.deploy("VERSION=2 ERROR_PERCENT=0.2 DELAY_MS=30");
    browser.until("in-progress", "shop/web").await;
    browser.until("needs-a-person", "AwaitingApproval").await;
    browser.look("overview").await;

    browser.press("//*[@id='needs-a-person']//a", ENTER).await;
    browser.until("release", "canary v2: 2 of 2 ready").await;
    browser.until("what-changed", "env[VERSION]").await;
    assert_eq!(browser.run("return document.querySelectorAll('#metrics svg').length").await, 2);
    browser.look("release").await;
    let (_, stale_form) = fetch(&page.url("canaries/shop/web/commands/abort"), &[]);
    let seen =
        format!("seen={}", stale_form.split_once(r#"name="seen" value=""#).unwrap().1.split('"').next().unwrap());
    let abort = |page: &Ui, more: &str| {
        fetch(&page.url("canaries/shop/web/commands/abort"), &["--data-urlencode", &seen, "-d", more])
    };
    assert!(abort(&page, "note=unconfirmed").1.contains("tick the box"));
    lab.kubectl("create serviceaccount viewer").ok();
    lab.kubectl("create rolebinding viewer --clusterrole haldane-viewer --serviceaccount shop:viewer").ok();
    let viewers = ui(&format!("-n shop --kubeconfig {}", lab.kubeconfig_of("viewer")));
    let (_, refusal) = abort(&viewers, "confirmed=on&note=keep+this");
    assert!(refusal.contains("is forbidden") && refusal.contains("keep this</textarea>"), "{refusal}");

    give(&browser, "approve", NOTE, false).await;
    browser.until("accepted", "Your approve was accepted").await;
    browser.until("release", "Promoted").await;
    browser.until("people", "done").await;
    assert!(browser.text("#people").await.contains(&format!("admin\tapprove\t{NOTE}\tdone")));

    lab.kubectl(r#"patch configmap settings -p {"data":{"CURRENCY":"CHF"}}"#).ok();
    lab.deploy("VERSION=3 ERROR_PERCENT=8 API_TOKEN=hunter2");
    lab.kubectl("annotate deployment/web kubernetes.io/change-cause=new-checkout").ok();
    browser.until("release", "Release v3").await;
    assert!(abort(&page, "confirmed=on").1.contains("the release has moved on"));
    browser.until("release", "RolledBack").await;
    assert!(browser.text("#summary").await.contains("web-v3 was rolled back: success-rate is 9"));
    let changed = browser.text("#what-changed").await;
    for words in [
        "Change cause: new-checkout",
        "ConfigMap settings",
        "containers[web].env[ERROR_PERCENT]\t0.2\t8",
        "env[API_TOKEN]",
    ] {
        assert!(changed.contains(words), "{changed}");
    }
    assert!(!lab.get("har web-v3").to_string().contains("hunter2"));
    let breaches =
        browser.run("return document.querySelectorAll('#metrics figure:first-child circle[r=\"5\"]').length").await;
    assert!(breaches.as_u64() >= Some(3) && browser.text(".marks").await.contains("BreachLimit"), "{breaches}");
    browser.look("rollback").await;
    lab.haldane("status -A").says(0, "localhost/demo-app:1");

    give(&browser, "retry", "once more", false).await;
    browser.until("release", "Release v4").await;
    browser.press("//a[@id='abort']", ENTER).await;
    browser.find("//textarea").await;
    browser.look("abort").await;
    browser.press("//a[.='Back to the release']", ENTER).await;
    browser.press("//*[@id='releases']//a[.='v2']", ENTER).await;
    browser.until("summary", "shop/web-v2 Promoted").await;
    assert_eq!(browser.run("return document.querySelectorAll('#metrics svg').length").await, 2);
    browser.look("earlier").await;
    assert_eq!(browser.errors().await, [""; 0]);

    drop(page);
    browser.until("connection", "haldane ui does not answer").await;
    let files = folder(&[("report.html", &lab.haldane("history web --report 3 -o html").ok())]);
    browser.errors().await;
    browser.open(&format!("file://{}/report.html", files.path().display())).await;
    browser.until("what-changed", "new-checkout").await;
    browser.look("report").await;
    let loaded = browser
        .run("return [document.querySelectorAll('svg').length, performance.getEntriesByType('resource').length]")
        .await;
    assert_eq!(loaded, json!([2, 0]));
}

#[tokio::test]
#[ignore = "needs the lab cluster: run `make test`"]
async fn a_browser_cancels_a_fleet_and_a_user_of_one_namespace_sees_that_one() {
    const SERVER: &str = "https://127.0.0.1:6443";
    let hub = Namespace::new("hub", &["--allow-address", SERVER]);
    let member =
        Member { name: "eu".into(), namespace: "hub".into(), server: SERVER.into(), kubeconfig: lab("kubeconfig") };
    let (fleet, browser, page) = (Fleet::new(hub, vec![member]), Browser::start().await, ui(""));
    fleet.release("2", None);
    browser.open(&page.link).await;
    browser.press("//*[@id='needs-a-person']//a[contains(@href, '/fleets/hub/web')]", ENTER).await;
    browser.until("members", "Passed").await;
    browser.look("fleet").await;
    give(&browser, "cancel", "not today", true).await;
    browser.until("accepted", "Your cancel was accepted").await;
    browser.until("summary", "RolledBack").await;
    browser.until("decisions", "admin ran fleet cancel (not today)").await;

    fleet.hub.kubectl("create serviceaccount viewer").ok();
    fleet.hub.kubectl("create rolebinding viewer --clusterrole haldane-viewer --serviceaccount hub:viewer").ok();
    let kubeconfig = fleet.hub.kubeconfig_of("viewer");
    run(
        Command::new("kubectl").args(["config", "set-context", "lab", "--namespace=hub", "--kubeconfig", &kubeconfig]),
        "",
    )
    .ok();
    let viewers = ui(&format!("--kubeconfig {kubeconfig}"));
    browser.open(&viewers.link).await;
    browser.until("scope", "the namespace hub").await;
    browser.open(&viewers.url("canaries/default/web")).await;
    browser.until("error", "is forbidden").await;
    browser.look("error").await;
}
