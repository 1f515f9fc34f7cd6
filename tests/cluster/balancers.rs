//! The routers. Traefik serves the Gateway API and the NGINX annotations. Istio has only its CRDs here.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::namespace::*;
use crate::support::server::free_address;
use crate::support::{Process, repository, run};

const SAMPLE: usize = 1000;

struct Edge {
    port: String,
    manifest: String,
    _traefik: Process,
}

impl Edge {
    fn start(lab: &Namespace, router: &str) -> Self {
        let port = free_address().rsplit(':').next().unwrap().to_owned();
        let manifest = std::fs::read_to_string(repository(&format!("examples/demo/{router}.yaml"))).unwrap();
        let traefik = Command::new(repository("tests/lab/traefik")).args([router, &lab.name, &port]).spawn().unwrap();
        let edge = Self { manifest: manifest.replace("8000", &port), port, _traefik: Process(traefik) };
        edge.apply(lab);
        edge.curl("--retry 120 --retry-delay 1 --retry-all-errors", 1);
        edge
    }

    /// As Helm 4 does, which fails on a field that haldane still owns.
    fn apply(&self, lab: &Namespace) {
        run(Command::new("kubectl").args(["-n", &lab.name, "apply", "--server-side", "-f", "-"]), &self.manifest).ok();
    }

    /// The version that answers each of `count` requests.
    fn curl(&self, flags: &str, count: usize) -> Vec<String> {
        let url = format!("http://localhost:{}/?[1-{count}]", self.port);
        let answers = run(Command::new("curl").args(["-4fsS", &url]).args(flags.split_whitespace()), "").ok();
        answers.lines().map(String::from).collect()
    }

    #[track_caller]
    fn assert_split(&self, version: &str, percent: u32) {
        self.assert_split_with("", version, percent);
    }

    #[track_caller]
    fn assert_split_with(&self, flags: &str, version: &str, percent: u32) {
        let answers = self.curl(flags, SAMPLE);
        let found = answers.iter().filter(|answer| *answer == version).count();
        let (share, all) = (f64::from(percent) / 100.0, SAMPLE as f64);
        let is_close = (found as f64 - share * all).abs() <= 3.0 * (all * share * (1.0 - share)).sqrt();
        println!("{found} of {SAMPLE} requests at {percent}%");
        assert!(answers.len() == SAMPLE && is_close, "{found} of {} requests at {percent}%", answers.len());
    }
}

#[track_caller]
fn until_asked(lab: &mut Namespace, revision: u32, traffic: u32) {
    lab.canaries.until(|canary| {
        let (status, canary) = (&canary["status"], &canary["status"]["canary"]);
        status["reason"] == "ApprovalNeeded" && canary["revision"] == revision && canary["traffic"] == traffic
    });
}

fn until_weight(lab: &mut Namespace, holds: impl Fn(u64) -> bool) {
    lab.canaries.until(|canary| canary["status"]["route"]["split"]["weight"].as_u64().is_some_and(&holds));
}

/// `kind` is that of the user's route.
fn no_request_is_lost(mut lab: Namespace, mode: &str, router: &str, kind: &str, route: Value) {
    let matches = json!({"service": "web", "header": {"name": "x-canary", "value": true}, "cookie": "beta"});
    let phases = [1, 10, 50].map(|traffic| json!({"percent": 33, "traffic": traffic, "approval": true}));
    let spec = json!({"mode": mode, "routing": merged(matches, json!({router: route})), "phases": phases});
    let mut objects = web(3, json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 2}}}}));
    // Traefik 3.7.1's provider for the NGINX annotations calls a terminating pod until that fails its probe.
    objects[0]["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "DRAIN_SECONDS", "value": "6"}]);
    lab.run_plain(objects);
    lab.apply(&[canary(passing(), spec)]).ok();
    lab.wait().says(2, &format!("there is no {kind} web in the namespace"));
    let edge = Edge::start(&lab, router);
    lab.until("Healthy", "Ready");
    let routes = |lab: &Namespace| {
        let all = lab.get(&format!("{kind},services"));
        all["items"].as_array().unwrap().iter().map(|object| object["spec"].clone()).collect::<Vec<_>>()
    };
    let (before, load) = (routes(&lab), Load::start(&format!("127.0.0.1:{}", edge.port), "--rate 20 --slow-every 10"));

    lab.deploy("VERSION=2");
    for traffic in [1, 10, 50] {
        until_asked(&mut lab, 2, traffic);
        edge.assert_split("2", traffic);
        assert_eq!(edge.curl("-H x-canary:true", 10), ["2"; 10]);
        assert_eq!(edge.curl("-b a=1;beta=always", 10), ["2"; 10]);
        if traffic == 1 {
            edge.apply(&lab);
            lab.event("RouteReset");
            lab.until("Progressing", "MovingTraffic");
            until_asked(&mut lab, 2, traffic);
            edge.assert_split("2", traffic);
        }
        lab.haldane("approve web").ok();
    }
    until_weight(&mut lab, |weight| weight > 50);
    lab.start_controller();
    lab.wait().says(0, "web-v2 runs all 3 pods");
    assert_eq!(routes(&lab), before);

    lab.apply(&[canary(
        passing(),
        json!({"mode": mode, "routing": lab.get("hc web")["spec"]["routing"], "phases": phases[2..]}),
    )])
    .ok();
    lab.deploy("VERSION=3");
    until_asked(&mut lab, 3, 50);
    lab.deploy("VERSION=4");
    until_asked(&mut lab, 4, 50);
    assert_eq!(edge.curl("-H x-canary:true", 10), ["4"; 10]);
    lab.haldane("abort web").ok();
    until_weight(&mut lab, |weight| weight < 50);
    lab.start_controller();
    lab.wait().says(1, "ran abort");
    assert_eq!((routes(&lab), edge.curl("-H x-canary:true", 10)), (before, vec!["2".into(); 10]));
    lab.assert_bounds(3, 3, 5);
    load.assert_none_lost();
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn the_gateway_api_splits_exactly_and_loses_no_request() {
    let lab = Namespace::new("gateway", &[]);
    if install_crds(&lab, "crds", "gateway.networking").is_some() {
        no_request_is_lost(lab, "Numbered", "gateway", "HTTPRoute", json!({"httpRoute": "web"}));
    }
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn two_routes_hold_their_weights_through_a_release_and_its_undoing_and_lose_no_request() {
    let mut lab = Namespace::new("two-routes", &[]);
    let Some(()) = install_crds(&lab, "crds", "gateway.networking") else { return };
    lab.run_plain(web(3, json!({})));
    let edge = Edge::start(&lab, "gateway");
    // A rule that replaces its prefix may have only one match.
    let filter = json!({"type": "URLRewrite", "urlRewrite": {"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/"}}});
    let rule = json!({"matches": [{"path": {"value": "/"}}], "filters": [filter], "backendRefs": [{"name": "web", "port": 80}]});
    let spec = json!({"parentRefs": [{"name": "edge"}], "hostnames": ["inner"], "rules": [rule]});
    lab.apply(&[json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute", "metadata": {"name": "inner"}, "spec": spec})]).ok();
    let routing = json!({"service": "web", "gateway": {"httpRoutes": ["web", "inner"]}, "header": {"name": "x-canary", "value": "yes"}, "cookie": "beta", "settleTime": "3s"});
    let phases = [0, 20].map(|traffic| json!({"percent": 33, "traffic": traffic, "approval": true}));
    lab.apply(&[canary(passing(), json!({"mode": "InPlace", "routing": routing, "phases": phases}))]).ok();
    lab.wait().says(0, "Healthy");
    lab.haldane("doctor web").says(0, "can be split");
    let rules = |lab: &Namespace| lab.kubectl("get httproutes -o jsonpath={..spec}").ok();
    let (before, load) = (rules(&lab), Load::start(&format!("127.0.0.1:{}", edge.port), "--rate 20"));

    lab.deploy("VERSION=2");
    for traffic in [0, 20] {
        until_asked(&mut lab, 2, traffic);
        for host in ["-H host:inner", "-H host:outer"] {
            edge.assert_split_with(host, "2", traffic);
            assert_eq!(edge.curl(&format!("{host} -H x-canary:yes"), 10), ["2"; 10]);
            assert_eq!(edge.curl(&format!("{host} -b beta=always"), 10), ["2"; 10]);
        }
        lab.haldane("approve web").ok();
    }
    lab.wait().says(0, "web-v2 runs all 3 pods");

    // The old version's pods are slow to count as available, so that the router has time to take part.
    lab.kubectl(r#"patch deployment web -p {"spec":{"minReadySeconds":6}}"#).ok();
    lab.haldane("rollback web").ok();
    lab.canaries.until(|canary| {
        canary["status"]["reason"] == "Undone"
            && canary["status"]["route"]["splitAt"].is_string()
            && canary["status"]["route"]["split"].is_object()
    });
    lab.wait().says(1, "web-v2 was rolled back");
    assert_eq!((rules(&lab), edge.curl("-H host:inner", 10)), (before, vec!["1".into(); 10]));
    load.assert_none_lost();
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn doctor_finds_a_route_whose_split_the_api_server_would_refuse() {
    let mut lab = Namespace::without_controller("refused-split");
    let Some(()) = install_crds(&lab, "crds", "gateway.networking") else { return };
    lab.run_plain(web(1, json!({})));
    // With a header, each match is there twice, and a route may have 128 in all.
    let matches =
        |rule: u32| Vec::from_iter((0..40).map(|index| json!({"path": {"value": format!("/{rule}/{index}")}})));
    let rules = [0, 1].map(|rule| json!({"matches": matches(rule), "backendRefs": [{"name": "web", "port": 80}]}));
    lab.apply(&[json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute", "metadata": {"name": "web"}, "spec": {"rules": rules}})]).ok();
    let routing =
        json!({"service": "web", "gateway": {"httpRoute": "web"}, "header": {"name": "x-canary", "value": "yes"}});
    lab.apply(&[canary(passing(), json!({"routing": routing}))]).ok();
    lab.haldane("doctor web").says(1, "would refuse the HTTPRoute web as haldane writes it");
    assert_eq!(lab.kubectl("get services -o name").ok(), "service/web\n");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn the_nginx_annotations_split_exactly_and_lose_no_request() {
    no_request_is_lost(Namespace::new("nginx", &[]), "Numbered", "nginx", "Ingress", json!({"ingress": "web"}));
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_router_splits_exactly_and_loses_no_request_in_place() {
    no_request_is_lost(
        Namespace::new("routed-in-place", &[]),
        "InPlace",
        "nginx",
        "Ingress",
        json!({"ingress": "web"}),
    );
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_version_that_comes_with_a_new_port_name_is_not_kept_waiting_for_stables_endpoints() {
    let mut lab = behind_an_ingress("renamed");
    let renamed = json!(web(1, json!({}))).to_string().replace(r#""http""#, r#""main""#);
    let [deployment, service]: [Value; 2] = serde_json::from_str(&renamed).unwrap();
    lab.apply(&[service, deployment]).ok();
    until_asked(&mut lab, 2, 100);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_route_is_put_back_though_the_status_is_lost_and_the_spec_no_longer_names_it() {
    let mut lab = behind_an_ingress("forgotten");
    let mut other = lab.get("ingress web");
    other["metadata"] = json!({"name": "other"});
    lab.apply(&[other]).ok();
    let names = |lab: &Namespace| lab.kubectl("get ingresses,services -o name").ok();
    let before = names(&lab);
    for (revision, edited) in [(2, routed(json!({"nginx": {"ingress": "other"}}))), (3, canary(passing(), json!({})))] {
        lab.deploy(&format!("VERSION={revision}"));
        until_asked(&mut lab, revision, 10);
        // Both Ingresses and the Service, and a Service for each side and two Ingresses of the controller's.
        assert_eq!(names(&lab).lines().count(), 7, "{}", names(&lab));
        lab.controller = None;
        lab.kubectl(r#"patch hc web --subresource status --type merge -p {"status":null}"#).ok();
        lab.apply(&[edited]).ok();
        lab.start_controller();
        lab.wait().says(1, "status was lost");
        assert_eq!(names(&lab), before);
    }
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn neither_the_route_nor_its_header_nor_the_service_reaches_a_version_that_is_being_checked() {
    let mut lab = Namespace::new("previewed", &[]);
    lab.run_plain(web(1, json!({})));
    let edge = Edge::start(&lab, "nginx");
    let check = crate::checks::script("smoke", "BeforeTraffic", "sleep 900");
    let routing = json!({"nginx": {"ingress": "web"}, "settleTime": "1s"});
    lab.apply(&[merged(routed(routing), json!({"spec": {"mode": "InPlace", "checks": [check]}}))]).ok();
    lab.wait().says(0, "Healthy");
    lab.deploy("VERSION=2");
    crate::checks::until_check(&mut lab, "smoke", "Running");
    assert_eq!([edge.curl("", 20), edge.curl("-H x-canary:1", 20)].concat(), ["1"; 40]);
    let through = |service: &str| {
        let url =
            format!("http://{}/?[1-20]", lab.get(&format!("service {service}"))["spec"]["clusterIP"].as_str().unwrap());
        run(
            Command::new("curl").args(["-fsS", "--retry", "9", "--retry-all-errors", "-H", "connection: close", &url]),
            "",
        )
        .ok()
    };
    assert_eq!((through("web"), through("web-v2-preview")), ("1\n".repeat(20), "2\n".repeat(20)));

    lab.haldane("abort web").ok();
    lab.canaries
        .until(|canary| canary["status"]["state"] == "RolledBack" && canary["status"]["hasCheckObjects"].is_null());
    assert_eq!(lab.kubectl("get jobs,services -o name").ok(), "service/web\n");
}

fn behind_an_ingress(namespace: &str) -> Namespace {
    let mut lab = Namespace::new(namespace, &[]);
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    lab.apply(&[json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": "web"}, "spec": {"defaultBackend": backend}})]).ok();
    lab.adopt(web(1, json!({})), routed(json!({"nginx": {"ingress": "web"}})));
    lab
}

fn routed(routing: Value) -> Value {
    let usual =
        json!({"service": "web", "settleTime": "0s", "header": {"name": "X-Canary", "value": "1"}, "cookie": "beta"});
    let phases = json!([{"percent": 50, "traffic": 10, "approval": true}]);
    canary(passing(), json!({"routing": merged(usual, routing), "phases": phases}))
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn istios_crds_take_each_kind_of_split_and_all_is_put_back() {
    let mut lab = Namespace::new("istio", &[]);
    lab.run_plain(web(1, json!({})));
    lab.apply(&[routed(json!({"istio": {"virtualService": "web"}}))]).ok();
    lab.wait().says(2, "the cluster has no VirtualService of networking.istio.io/v1");
    let Some(()) = install_crds(&lab, "crds", "istio.io") else { return };
    let object = |kind: &str, spec: Value| json!({"apiVersion": "networking.istio.io/v1", "kind": kind, "metadata": {"name": "web"}, "spec": spec});
    let leading_to = |host: &str| {
        object(
            "VirtualService",
            json!({"hosts": ["web"], "http": [{"timeout": "3s", "route": [{"destination": {"host": host}}]}]}),
        )
    };
    let rule = object("DestinationRule", json!({"host": "web", "trafficPolicy": {"tls": {"mode": "ISTIO_MUTUAL"}}}));
    lab.apply(&[leading_to("other"), rule]).ok();
    lab.until_says("Invalid", "RouteUnusable", "has no route that leads to the host web");
    lab.haldane("doctor web").says(1, "has no route that leads to the host web");
    lab.apply(&[leading_to("web")]).ok();
    lab.until("Healthy", "Ready");
    let all = |lab: &Namespace| {
        let all = lab.get("virtualservices,destinationrules,services");
        all["items"].as_array().unwrap().iter().map(|object| object["spec"].clone()).collect::<Vec<_>>()
    };
    let before = all(&lab);

    // Each change of the routing starts the release again, once the last is put back.
    lab.deploy("VERSION=2");
    for (revision, istio, name, canarys) in [
        (2, json!({"virtualService": "web"}), "web", json!({"host": "web-canary"})),
        (
            3,
            json!({"virtualService": "web", "destinationRule": "web"}),
            "web",
            json!({"host": "web", "subset": "haldane-canary"}),
        ),
        (4, json!({}), "web-haldane", json!({"host": "web-canary"})),
    ] {
        lab.apply(&[routed(json!({"istio": istio}))]).ok();
        until_asked(&mut lab, revision, 10);
        let rules = &lab.get(&format!("virtualservice {name}"))["spec"]["http"];
        assert_eq!(rules[0]["match"][0]["headers"]["x-canary"]["exact"], "1");
        assert_eq!(rules[1]["route"][1], json!({"destination": canarys, "weight": 10}));
        let subsets = &lab.get("destinationrule web")["spec"]["subsets"];
        assert_eq!(subsets[1]["labels"]["haldane.dev/revision"].as_str(), (revision == 3).then_some("3"));
    }
    lab.kubectl("delete hc web --timeout 5m").ok();
    assert_eq!(all(&lab), before);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_route_that_is_never_accepted_starts_no_pod_and_says_why() {
    let mut lab = Namespace::new("grpc", &[]);
    let Some(()) = install_crds(&lab, "crds", "gateway.networking") else { return };
    let spec = json!({"parentRefs": [{"name": "absent"}], "rules": [{"backendRefs": [{"name": "web", "port": 80}]}]});
    lab.apply(&[json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "GRPCRoute", "metadata": {"name": "web"}, "spec": spec})]).ok();
    let before = lab.get("grpcroute web")["spec"].take();
    lab.adopt(web(1, json!({})), routed(json!({"gateway": {"grpcRoute": "web"}})));
    lab.kubectl(r#"patch deployment web -p {"spec":{"progressDeadlineSeconds":20}}"#).ok();
    lab.deploy("VERSION=2");
    lab.until_says("Progressing", "MovingTraffic", "absent has not reported on the GRPCRoute web");
    lab.assert_replicas(&[("web", 0), ("web-v1", 1), ("web-v2", 0)]);
    lab.wait().says(1, "the traffic did not follow within 20s: waiting for the router to accept a weight of 0%");
    assert_eq!(lab.get("grpcroute web")["spec"], before);
}

/// Only the CRD is OpenShift's. The test writes the router's `Admitted`, and no request goes through it.
#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn an_openshift_route_is_split_and_a_rollback_removes_the_canarys_backend() {
    let mut lab = Namespace::new("openshift", &[]);
    let Some(()) = install_crds(&lab, "platforms", "route.openshift.io") else { return };
    let spec = json!({"host": "web.example", "to": {"kind": "Service", "name": "web"}});
    let route =
        json!({"apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": {"name": "web"}, "spec": spec});
    lab.apply(std::slice::from_ref(&route)).ok();
    let routed = |more: Value| {
        let routing = merged(json!({"service": "web", "openshift": {"route": "web"}, "settleTime": "1s"}), more);
        let phases = json!([{"percent": 50, "traffic": 5, "approval": true}]);
        canary(passing(), json!({"mode": "InPlace", "routing": routing, "phases": phases}))
    };
    lab.adopt(web(2, json!({})), routed(json!({})));
    let backends = |lab: &Namespace| {
        let spec = lab.get("routes.route.openshift.io web")["spec"].take();
        let all = [&spec["to"]].into_iter().chain(spec["alternateBackends"].as_array().into_iter().flatten());
        Vec::from_iter(all.map(|backend| format!("{}={}", backend["name"].as_str().unwrap(), backend["weight"])))
            .join(" ")
    };

    lab.deploy("VERSION=2");
    lab.canaries.until(|it| it["status"]["message"].to_string().contains("no router has admitted the Route web"));
    let admitted = json!({"status": {"ingress": [{"conditions": [{"type": "Admitted", "status": "True"}]}]}});
    lab.kubectl(&format!("patch routes.route.openshift.io web --subresource status --type merge -p {admitted}")).ok();
    until_asked(&mut lab, 2, 5);
    assert_eq!(backends(&lab), "web-stable=95 web-canary=5");

    // A forced apply puts the name back, and keeps the weights.
    run(
        Command::new("kubectl").args("-n openshift apply --server-side --force-conflicts -f -".split(' ')),
        &route.to_string(),
    )
    .ok();
    lab.kubectl("wait routes.route.openshift.io/web --for jsonpath={.spec.to.name}=web-stable --timeout 2m").ok();
    assert_eq!(backends(&lab), "web-stable=95 web-canary=5");

    let routes = crate::support::watch::Watch::at("/apis/route.openshift.io/v1/namespaces/openshift/routes".into());
    lab.haldane("abort web").ok();
    lab.wait().says(1, "web-v2 was rolled back");
    assert_eq!(backends(&lab), "web=100");
    assert!(routes.objects().iter().all(|route| route["spec"]["alternateBackends"][0]["weight"] != 0));
    lab.haldane(&format!("doctor web --prometheus-url {PROMETHEUS}")).says(0, "can be split");
    lab.apply(&[routed(json!({"cookie": "beta"}))]).ok();
    lab.until_says("Invalid", "InvalidSpec", "spec.routing.cookie");
}
