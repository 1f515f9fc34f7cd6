//! `haldane ui`: whom it answers, and what it shows while the cluster is in trouble. The API server is a mock.

use serde_json::json;

use crate::support::server::{Reply, free_address, serve};
use crate::support::ui::{Ui, fetch};
use crate::{command, haldane, kubeconfig_for};

fn start(server: &str) -> Ui {
    let files = kubeconfig_for(server);
    Ui::start(&mut command(&format!("ui --kubeconfig {}/kubeconfig", files.path().display())))
}

#[test]
fn only_its_own_page_on_this_machine_with_the_token_is_answered() {
    haldane("ui --listen 0.0.0.0:0", "").says(2, "use a loopback address");
    let (ui, other) = (start(&format!("http://{}", free_address())), start(&format!("http://{}", free_address())));
    let (origin, token) = ui.link.split_once("/?token=").unwrap();
    let others_token = other.link.split_once("token=").unwrap().1;
    assert!(origin.starts_with("http://127.0.0.1:") && token.len() == 32 && token != others_token);
    let own_origin = format!("Origin: {origin}");
    for flags in [&[][..], &["-H", "Host: localhost:9"], &["-H", "Host: [::1]:9"], &["-H", &own_origin]] {
        let (status, reply) = fetch(&ui.link, flags);
        assert!(
            status == 200 && reply.contains("default-src 'none'") && reply.contains("frame-ancestors 'none'"),
            "{flags:?}"
        );
    }
    let refused = [
        "Host: shop.example",
        "Host: 127.0.0.1.shop.example",
        "Host: shop.example@localhost",
        "Host: 10.0.0.1",
        "Origin: http://shop.example",
        "Origin: http://127.0.0.1:9",
        "Origin: null",
    ];
    for path in ["", "page.js", "nothing", "canaries/shop/web/commands/abort"] {
        for method in ["GET", "POST"] {
            for header in refused {
                assert_eq!(fetch(&ui.url(path), &["-X", method, "-H", header]).0, 403, "{method} {path} {header}");
            }
            for query in ["", "?token=", &format!("?token={others_token}")] {
                let (status, reply) = fetch(&format!("{origin}/{path}{query}"), &["-X", method]);
                assert!(status == 403 && !reply.contains(token), "{method} {path}{query}");
            }
        }
    }
}

#[test]
fn a_cluster_that_is_down_or_lacks_haldane_is_named_and_never_looks_empty() {
    let no_crds = serve(|_| Reply::new(404, json!({"kind": "Status", "status": "Failure", "code": 404})));
    for (server, words) in
        [(format!("http://{}", free_address()), "cannot reach the cluster"), (no_crds, "haldane is not installed")]
    {
        let ui = start(&server);
        // It is loading until it knows.
        let page = std::iter::repeat_with(|| fetch(&ui.link, &[]).1).find(|page| !page.contains("Loading")).unwrap();
        assert!(page.contains(words) && !page.contains("No Canary yet"), "{page}");
        assert_eq!(fetch(&ui.url("canaries/shop/..%2Fsecrets"), &[]).0, 404);
    }
}

#[test]
fn what_the_cluster_holds_stays_text() {
    const HOSTILE: &str = "\"><script>alert(1)</script>";
    let server = serve(|request| {
        let condition = json!({"type": "MetricsFound", "status": "False", "message": HOSTILE});
        let status = json!({
            "state": "Holding", "message": HOSTILE, "conditions": [condition], "summary": {"phase": HOSTILE},
            "target": {"hash": HOSTILE}, "checks": [{"name": HOSTILE, "message": HOSTILE}],
        });
        let canary = json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": {"targetRef": {"name": "web"}}, "status": status});
        let list = |items| Reply::new(200, json!({"metadata": {"resourceVersion": "1"}, "items": items}));
        match request.path.split('?').next().unwrap().rsplit('/').next().unwrap() {
            _ if request.path.contains("watch=true") => {
                std::iter::repeat_with(std::thread::park).find_map(|()| None).unwrap()
            }
            "web" => Reply::new(200, canary),
            "canaries" => list(json!([canary])),
            _ => list(json!([])),
        }
    });
    let ui = start(&server);
    let filtered = format!("{}&q=%22%3E%3Cscript%3Ealert(1)", ui.link);
    for url in [ui.link.clone(), filtered, ui.url("canaries/shop/web"), ui.url("canaries/shop/web/commands/note")] {
        let (status, page) =
            std::iter::repeat_with(|| fetch(&url, &[])).find(|(_, page)| !page.contains("Loading")).unwrap();
        assert!(status == 200 && page.contains("&lt;script&gt;alert") && !page.contains("<script>alert"), "{page}");
    }
}
