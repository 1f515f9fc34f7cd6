//! `haldane analyze`, against a scripted Prometheus.

use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::support::Ran;
use crate::support::server::{Reply, free_address, serve};
use crate::{GAUGE, haldane};

fn analyze(url: &str, flags: &str) -> Ran {
    haldane(&format!("analyze -f - --prometheus-url {url} --canary web-v2 --interval 250ms {flags}"), GAUGE)
}

/// Answers the readings with `values` in turn, and then with the last of them.
fn scripted(values: &'static str) -> String {
    let values = Mutex::new(values.split(' ').chain(values.rsplit(' ').take(1).cycle()));
    serve(move |request| match request.form("query").contains("[300000ms]") {
        true => Reply::vector(&["0"]),
        false => Reply::vector(&Vec::from_iter(values.lock().unwrap().next())),
    })
}

#[test]
fn analyze_exits_with_the_verdict() {
    let cases = [
        ("11 11 1 11 11 1 1 1 1", 0, "Passed: queue is 1"),
        ("1 11 12 13", 1, "Failed: queue is 13, above 10; breach 3 of 3"),
        ("1 11 1 11 1 11 1 11 1 11 1 11", 1, "6 in this phase without 4 passes in a row"),
    ];
    for (values, code, words) in cases {
        analyze(&scripted(values), "--hold-limit 1m").says(code, words);
    }
}

#[test]
fn analyze_never_passes_without_evidence() {
    let elsewhere = Arc::new(Mutex::new(0));
    let visits = elsewhere.clone();
    let target = serve(move |_| {
        *visits.lock().unwrap() += 1;
        Reply::vector(&["1"])
    });
    let cases = [
        (serve(|_| Reply::vector(&[])), "no series matches"),
        (serve(|_| Reply::vector(&["NaN"])), "gave NaN"),
        (serve(|_| Reply::vector(&["1", "1"])), "gave 2 series"),
        (serve(|_| Reply::of_100_mb()), "the reply is over 1 MiB"),
        (
            serve(move |_| Reply { headers: vec![("location", target.clone())], ..Reply::new(307, "") }),
            "redirects are not followed",
        ),
        (format!("http://me:hunter2@{}", free_address()), "Connection refused"),
    ];
    std::thread::scope(|scope| {
        for (url, cause) in &cases {
            scope.spawn(move || {
                assert!(!format!("{:?}", analyze(url, "--hold-limit 1s").says(3, cause)).contains("hunter2"))
            });
        }
    });
    assert_eq!(*elsewhere.lock().unwrap(), 0);
}

#[test]
fn analyze_asks_both_sides_about_windows_that_tile() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let url = serve(move |request| {
        log.lock().unwrap().push((request.path.clone(), request.form("query"), request.form("time")));
        Reply::vector(&["1"])
    });
    let ending: Value =
        serde_json::from_str(&analyze(&format!("{url}/prefix/"), "--stable web-v1 -o json").ok()).unwrap();
    let readings = ending["readings"].as_array().unwrap();
    assert!(ending["state"] == "Passed" && readings.len() >= 4, "{ending:#}");
    assert!(readings.windows(2).all(|pair| pair[0]["to"] == pair[1]["from"]));
    let asked = asked.lock().unwrap();
    assert!(asked.iter().all(|(path, ..)| path == "/prefix/api/v1/query"));
    let stable: Vec<_> = asked.iter().filter(|(_, query, _)| query.contains("web-v1-")).collect();
    assert!(
        (2..readings.len()).contains(&stable.len()),
        "stable is asked first and last, and not each time: {asked:#?}"
    );
    assert!(stable.iter().all(|(path, query, time)| asked.contains(&(
        path.clone(),
        query.replace("-v1-", "-v2-"),
        time.clone()
    ))));
}
