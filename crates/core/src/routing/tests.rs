use proptest::prelude::*;

use super::*;

const WEB: &str = "{kind: Service, metadata: {name: web}, spec: {type: NodePort, clusterIP: 10.96.0.7, selector: {app: web}, ports: [{port: 80, nodePort: 30080}]}}";
const GATEWAY: &str = "gateway: {httpRoute: web}";
const SIDES: Option<Sides> = Some(Sides { stable: Some(1), canary: Some(2) });

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

fn route(rules: &str) -> String {
    format!("{{kind: HTTPRoute, metadata: {{name: web}}, spec: {{rules: {rules}}}}}")
}

fn virtual_service(http: &str) -> String {
    format!("{{kind: VirtualService, metadata: {{name: web}}, spec: {{http: {http}}}}}")
}

fn at(weight: u32, matching: bool) -> Option<Split> {
    Some(Split { weight, matching })
}

struct Mesh {
    routing: Routing,
    labels: Labels,
    objects: BTreeMap<Id, Value>,
}

impl Mesh {
    fn new(routing: &str, given: &[&str]) -> Self {
        let routing = yaml(&format!("{{service: web, header: {{name: X-Canary, value: true}}, {routing}}}"));
        let routing: Routing = serde_json::from_value(routing).unwrap();
        let place = |text: &&str| {
            let object = yaml(text);
            let is_it = |id: &Id| object["kind"] == id.kind.to_string() && object["metadata"]["name"] == id.name;
            (objects(&routing).into_iter().find(is_it).unwrap(), object)
        };
        let objects = [WEB].iter().chain(given).map(place).collect();
        Self { routing, labels: Labels::from_iter([("app", "web")]), objects }
    }

    fn route_objects(&self) -> RouteObjects<'_> {
        let target = Some((json!({"name": "web"}), &self.labels));
        RouteObjects {
            routing: &self.routing,
            namespace: "shop",
            canary: "web",
            target,
            bindings: None,
            objects: &self.objects,
        }
    }

    /// Gives the names that were written, in order.
    fn set(&mut self, sides: Option<Sides>, split: Option<Split>) -> Vec<String> {
        let changes = |route_objects: RouteObjects| {
            Vec::from_iter(
                [route_objects.sides(sides), route_objects.split(split)].into_iter().flat_map(Result::unwrap),
            )
        };
        let mut written = Vec::new();
        for (id, change) in changes(self.route_objects()) {
            written.push(id.name.clone());
            match change {
                Change::Create(object) | Change::Replace(object) => self.objects.insert(id, object),
                Change::Delete(_) => self.objects.remove(&id),
            };
        }
        assert_eq!(changes(self.route_objects()), []);
        assert_eq!(self.route_objects().weight(), split.map(|split| split.weight));
        written
    }

    fn get(&mut self, kind: Kind, name: &str) -> &mut Value {
        self.objects.iter_mut().find(|(id, _)| id.kind == kind && id.name == name).unwrap().1
    }
}

#[test]
fn the_services_select_one_revision_or_all_and_take_no_port_of_the_node() {
    let mut mesh = Mesh::new("istio: {}", &[]);
    mesh.set(Some(Sides { stable: Some(1), canary: None }), None);
    let narrow = "{selector: {app: web, haldane.dev/canary: web, haldane.dev/revision: '1'}, ports: [{port: 80}]}";
    assert_eq!(mesh.get(Kind::Service, "web-stable")["spec"], yaml(narrow));
    assert_eq!(mesh.get(Kind::Service, "web-canary")["spec"], yaml("{selector: {app: web}, ports: [{port: 80}]}"));
}

#[test]
fn a_route_that_keeps_a_client_on_one_side_is_sticky() {
    let ingress = |annotations| format!("{{kind: Ingress, metadata: {{name: web, annotations: {annotations}}}}}");
    let cases = [
        (GATEWAY, route("[{}, {sessionPersistence: {type: Cookie}}]"), true),
        (GATEWAY, route("[{}]"), false),
        ("nginx: {ingress: web}", ingress("{nginx.ingress.kubernetes.io/affinity: cookie}"), true),
        ("nginx: {ingress: web}", ingress("{}"), false),
    ];
    for (routing, object, want) in cases {
        assert_eq!(Mesh::new(routing, &[&object]).route_objects().is_sticky(), want, "{object}");
    }
}

#[test]
fn the_services_name_their_routing_and_a_copy_or_a_deleted_one_does_not() {
    let mut mesh = Mesh::new("istio: {}", &[]);
    mesh.set(SIDES, None);
    let side = mesh.get(Kind::Service, "web-canary").clone();
    assert_eq!(made_for(&side), Some(mesh.routing));
    for field in ["name", "deletionTimestamp"] {
        let mut other = side.clone();
        other["metadata"][field] = "other".into();
        assert_eq!(made_for(&other), None, "{field}");
    }
}

#[test]
fn a_routing_with_no_known_router_is_refused_and_is_not_taken_for_istio() {
    let mut mesh = Mesh::new("laterRouter: {}", &[]);
    assert!(objects(&mesh.routing).iter().all(|id| id.kind == Kind::Service));
    assert!(mesh.route_objects().problem(false).is_some() && mesh.route_objects().split(at(10, false)).is_err());
    assert_eq!(mesh.set(None, None), [""; 0]);
}

#[test]
fn the_subsets_of_another_services_rule_are_not_taken_out() {
    let rule = "{kind: DestinationRule, metadata: {name: api}, spec: {host: api, subsets: [{name: haldane-stable}]}}";
    assert_eq!(Mesh::new("istio: {destinationRule: api}", &[rule]).route_objects().sides(None).unwrap(), []);
}

#[test]
fn a_gateway_route_changes_only_where_it_leads_to_the_service() {
    let others =
        "{backendRefs: [{name: web, namespace: other, weight: 1}, {name: web, kind: ServiceImport, weight: 1}]}";
    let rules = format!(
        "[{others}, {{name: shop, timeouts: {{request: 3s}}, matches: [{{path: {{value: /shop}}}}], backendRefs: [{{name: web, port: 80, weight: 3}}, {{name: old, weight: 1}}]}}]"
    );
    let mut mesh = Mesh::new(GATEWAY, &[&route(&rules)]);
    mesh.set(SIDES, at(10, true));
    let want = format!(
        "[{others},
          {{name: shop, timeouts: {{request: 3s}}, matches: [{{path: {{value: /shop}}}}], backendRefs: [
            {{name: web-stable, port: 80, weight: 270}}, {{name: web-canary, port: 80, weight: 30}}, {{name: old, weight: 100}}]}},
          {{timeouts: {{request: 3s}}, matches: [{{path: {{value: /shop}}, headers: [{{type: Exact, name: X-Canary, value: 'true'}}]}}],
            backendRefs: [{{name: web-canary, port: 80, weight: 1}}]}}]"
    );
    assert_eq!(mesh.get(Kind::HttpRoute, "web")["spec"]["rules"], yaml(&want));

    mesh.get(Kind::HttpRoute, "web")["spec"]["rules"][1]["timeouts"]["request"] = "9s".into();
    mesh.set(None, None);
    assert_eq!(*mesh.get(Kind::HttpRoute, "web"), yaml(&route(&rules.replace("3s", "9s"))));
}

#[test]
fn weights_that_are_edited_mid_release_keep_their_proportions_and_do_not_grow() {
    let mut mesh = Mesh::new(GATEWAY, &[&route("[{backendRefs: [{name: web, weight: 3}, {name: old, weight: 1}]}]")]);
    mesh.set(None, at(30, false));
    for weight in [50, 25, 20_001] {
        mesh.get(Kind::HttpRoute, "web")["spec"]["rules"][0]["backendRefs"][2]["weight"] = weight.into();
        assert_eq!(mesh.set(None, at(30, false)), [""; 0]);
    }
    mesh.set(None, at(0, false));
    mesh.set(None, None);
    let want = route("[{backendRefs: [{name: web, weight: 300}, {name: old, weight: 20001}]}]");
    assert_eq!(*mesh.get(Kind::HttpRoute, "web"), yaml(&want));
}

#[test]
fn two_canaries_share_a_rule_and_leave_it_in_either_order() {
    let written = route("[{backendRefs: [{name: web, weight: 3}, {name: api, weight: 1}]}]");
    let (mut web, mut api) = (Mesh::new(GATEWAY, &[&written]), Mesh::new(GATEWAY, &[&written]));
    api.routing.service = "api".into();
    web.set(None, at(10, true));
    api.objects = web.objects.clone();
    api.set(None, at(5, true));
    web.objects = api.objects.clone();
    assert_eq!(web.route_objects().split(at(10, true)), Ok(vec![]));
    web.set(None, None);
    api.objects = web.objects.clone();
    api.set(None, None);
    assert_eq!(*api.get(Kind::HttpRoute, "web"), yaml(&written));
}

#[test]
fn a_gateway_has_accepted_only_what_it_reports_on_this_generation() {
    let cases = [
        (2, "True", None),
        (1, "True", Some("edge has not reported on the HTTPRoute web as it is now")),
        (2, "False", Some("edge says ResolvedRefs is false: BackendNotFound no web-canary")),
    ];
    for (generation, resolved, want) in cases {
        let route = format!(
            "{{kind: HTTPRoute, metadata: {{name: web, generation: 2}}, spec: {{parentRefs: [{{name: edge}}]}}, status: {{parents: [
              {{parentRef: {{name: gone}}, conditions: [{{type: Accepted, status: 'False', observedGeneration: 1}}]}},
              {{parentRef: {{name: edge}}, conditions: [{{type: Accepted, status: 'True', observedGeneration: {generation}}},
                {{type: ResolvedRefs, status: '{resolved}', observedGeneration: {generation}, reason: BackendNotFound, message: no web-canary}}]}}]}}}}"
        );
        assert_eq!(Mesh::new(GATEWAY, &[&route]).route_objects().refusal().as_deref(), want);
    }
}

#[test]
fn istio_by_hosts_puts_the_header_first_and_keeps_the_domain() {
    let written = virtual_service("[{route: [{destination: {host: web.shop.svc.cluster.local}}]}]");
    let mut mesh = Mesh::new("istio: {virtualService: web}, cookie: beta", &[&written]);
    mesh.set(SIDES, at(1, true));
    let want = "[
        {match: [{headers: {x-canary: {exact: 'true'}}}, {headers: {cookie: {regex: '^(.*; *)?beta=always(;.*)?$'}}}],
         route: [{destination: {host: web-canary.shop.svc.cluster.local}}]},
        {route: [{destination: {host: web-stable.shop.svc.cluster.local}, weight: 99},
                 {destination: {host: web-canary.shop.svc.cluster.local}, weight: 1}]}]";
    assert_eq!(mesh.get(Kind::VirtualService, "web")["spec"]["http"], yaml(want));
    mesh.set(None, None);
    assert_eq!(*mesh.get(Kind::VirtualService, "web"), yaml(&written));
}

#[test]
fn istio_by_subsets_keeps_a_subsets_policy() {
    let rule = "{kind: DestinationRule, metadata: {name: web}, spec: {host: web, subsets: [{name: main, labels: {app: web}, trafficPolicy: {tls: {}}}]}}";
    let written = virtual_service("[{route: [{destination: {host: web, subset: main}, weight: 100}]}]");
    let mut mesh = Mesh::new("istio: {virtualService: web, destinationRule: web}", &[&written, rule]);
    let before = mesh.objects.clone();
    mesh.set(SIDES, at(10, false));
    let canarys = &mesh.get(Kind::VirtualService, "web")["spec"]["http"][0]["route"][1];
    assert_eq!(*canarys, yaml("{destination: {host: web, subset: main-haldane-canary}, weight: 1000}"));
    let want = "{name: main-haldane-canary, labels: {app: web, haldane.dev/canary: web, haldane.dev/revision: '2'}, trafficPolicy: {tls: {}}}";
    assert_eq!(mesh.get(Kind::DestinationRule, "web")["spec"]["subsets"][4], yaml(want));
    mesh.set(None, None);
    assert_eq!(mesh.objects, before);
}

#[test]
fn nginx_gets_a_canary_for_the_services_paths_and_a_main_backend_with_endpoints() {
    let paths = "[{path: /, backend: {service: {name: web}}}, {path: /api, backend: {service: {name: api}}}]";
    let written = format!(
        "{{kind: Ingress, metadata: {{name: edge}}, spec: {{ingressClassName: nginx, tls: [{{}}], rules: [{{host: a, http: {{paths: {paths}}}}}]}}}}"
    );
    let mut mesh = Mesh::new("nginx: {ingress: edge}", &[&written]);
    let main = |mesh: &mut Mesh| {
        mesh.get(Kind::Ingress, "edge")["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"].clone()
    };
    assert_eq!(mesh.set(None, at(10, true)), ["edge", "edge-web-canary"]);
    assert_eq!(main(&mut mesh), "web-stable");
    let canary = mesh.get(Kind::Ingress, "edge-web-canary");
    let want = "{ingressClassName: nginx, rules: [{host: a, http: {paths: [{path: /, backend: {service: {name: web-canary}}}]}}]}";
    assert_eq!(canary["spec"], yaml(want));
    assert_eq!(canary["metadata"]["annotations"]["nginx.ingress.kubernetes.io/canary-by-header-value"], "true");
    mesh.set(None, at(100, false));
    assert_eq!(main(&mut mesh), "web");
    assert_eq!(mesh.get(Kind::Ingress, "edge-web-canary")["metadata"]["annotations"].as_object().unwrap().len(), 2);
    mesh.set(None, at(0, false));
    assert_eq!(mesh.objects.len(), 2);
    mesh.set(None, None);
    assert_eq!(*mesh.get(Kind::Ingress, "edge"), yaml(&written));
}

#[test]
fn what_cannot_be_routed_is_named() {
    let good = route("[{backendRefs: [{name: web}]}]");
    let nine = route(&json!(vec![json!({"backendRefs": [{"name": "web"}]}); 9]).to_string());
    let subset = virtual_service("[{route: [{destination: {host: web, subset: v1}}]}]");
    let rule = |spec: &str| format!("{{kind: DestinationRule, metadata: {{name: web}}, spec: {spec}}}");
    let by_subsets = "istio: {virtualService: web, destinationRule: web}";
    let cases: [(&str, &[&str], &str); 17] = [
        (GATEWAY, &[&good], ""),
        (GATEWAY, &[], "spec.routing.gateway.httpRoute: there is no HTTPRoute web in the namespace shop"),
        (GATEWAY, &[&route("[{backendRefs: [{name: api}]}]")], "has no rule that leads to the Service web"),
        (GATEWAY, &[&route("[{backendRefs: [{name: web, weight: 0}]}]")], "has no rule that leads"),
        (GATEWAY, &[&route("[{backendRefs: [{name: web, weight: 10001}]}]")], "has a weight over 10000"),
        (GATEWAY, &[&route("[{backendRefs: [{name: web-stable}]}]")], "lead it to web itself"),
        (
            GATEWAY,
            &[&route("[{backendRefs: [{name: web}]}, {backendRefs: [{name: web-canary}]}]")],
            "lead it to web itself",
        ),
        (
            GATEWAY,
            &[&good, "{kind: Service, metadata: {name: web-canary, labels: {haldane.dev/canary: pay}}}"],
            "in use by the Canary pay",
        ),
        (GATEWAY, &[&nine], "would need 18 rules"),
        (GATEWAY, &[&good, "{kind: Service, metadata: {name: web-canary}}"], "web-canary is someone else's"),
        (
            GATEWAY,
            &[&good, &WEB.replace("app: web", "app: pay")],
            "spec.routing.service: the Service web selects app=pay",
        ),
        ("istio: {virtualService: web}", &[&subset], "set spec.routing.istio.destinationRule"),
        (by_subsets, &[&subset, &rule("{host: api}")], "is for api"),
        (by_subsets, &[&subset, &rule("{host: web}")], "lacks the subset v1"),
        (
            by_subsets,
            &[&subset, &rule("{host: web, subsets: [{name: v1, labels: {version: v1}}]}")],
            "selects version=v1",
        ),
        (
            "nginx: {ingress: web}",
            &["{kind: Ingress, metadata: {name: web}}"],
            "has no path that leads to the Service web",
        ),
        (
            "nginx: {ingress: shop}",
            &["{kind: Ingress, metadata: {name: shop-web-canary, labels: {haldane.dev/canary: pay}}}"],
            "the Canary pay, whose Ingress and Service spell the same name: rename one",
        ),
    ];
    for (routing, objects, want) in cases {
        let problem = Mesh::new(routing, objects).route_objects().problem(false);
        let found = problem.map(|problem| problem.message).unwrap_or_default();
        assert!(found.contains(want) && found.is_empty() == want.is_empty(), "{want}: {found}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn any_run_of_splits_keeps_the_others_shares_and_ends_as_it_was_written(
        ours in 1..=10_000_u32,
        others in prop::collection::vec(0..=10_000_u32, 0..3),
        splits in prop::collection::vec((0..=100_u32, any::<bool>()), 1..4),
    ) {
        let backend = |name: &str, weight: &u32| json!({"name": name, "weight": weight});
        let backends: Vec<Value> = others.iter().map(|weight| backend("api", weight)).chain([backend("web", &ours)]).collect();
        let mut mesh = Mesh::new(GATEWAY, &[&route(&json!([{"backendRefs": backends}]).to_string())]);
        let before = mesh.objects.clone();
        for (weight, matching) in splits {
            mesh.set(SIDES, at(weight, matching));
            let live = items(&mesh.get(Kind::HttpRoute, "web")["spec"]["rules"][0]["backendRefs"]).to_vec();
            let want = others.iter().map(|other| 100 * other).chain([ours * (100 - weight), ours * weight]);
            prop_assert!(live.iter().map(|backend| backend["weight"].clone()).eq(want.map(Value::from)));
        }
        mesh.set(None, None);
        prop_assert_eq!(mesh.objects, before);
    }
}

fn openshift(spec: &str) -> Mesh {
    Mesh::new("openshift: {route: web}", &[&format!("{{kind: Route, metadata: {{name: web}}, spec: {spec}}}")])
}

fn openshift_route(mesh: &mut Mesh) -> &mut Value {
    mesh.objects.iter_mut().find(|(id, _)| id.kind == Kind::Route).unwrap().1
}

/// Each backend as `NAME=WEIGHT`.
fn openshift_backends(mesh: &mut Mesh) -> String {
    let spec = &openshift_route(mesh)["spec"];
    let backends = [&spec["to"]].into_iter().chain(items(&spec["alternateBackends"]));
    Vec::from_iter(backends.map(|backend| format!("{}={}", text(&backend["name"]), backend["weight"]))).join(" ")
}

#[test]
fn an_openshift_route_gets_every_weight_spelt_out_and_is_put_back() {
    for (spec, at_a_quarter) in [
        ("{to: {name: web, weight: 100}}", "web-stable=75 web-canary=25"),
        ("{to: {name: web, weight: 1}}", "web-stable=75 web-canary=25"),
        (
            "{to: {name: web, weight: 256}, alternateBackends: [{name: old, weight: 9}]}",
            "web-stable=192 web-canary=64 old=9",
        ),
        ("{to: {name: old}, alternateBackends: [{name: web, weight: 100}]}", "old=null web-stable=75 web-canary=25"),
    ] {
        let mut mesh = openshift(spec);
        let before = mesh.objects.clone();
        assert_eq!(mesh.route_objects().problem(false), None);
        mesh.set(SIDES, at(25, false));
        assert_eq!(openshift_backends(&mut mesh), at_a_quarter);
        mesh.set(SIDES, at(100, false));
        // Sticky clients would go on reaching a backend of weight 0.
        mesh.set(SIDES, at(0, false));
        assert!(!openshift_backends(&mut mesh).contains("canary"), "{spec}");
        mesh.set(None, None);
        assert_eq!(mesh.objects, before);
    }
}

#[test]
fn an_apply_to_a_split_openshift_route_does_not_make_its_weight_drift() {
    for (applied, put_back) in [
        ("{name: web, weight: 75}", "web=100"),
        ("{name: web, weight: 100}", "web=100"),
        ("{name: web, weight: 60}", "web=60"),
    ] {
        let mut mesh = openshift("{to: {name: web, weight: 100}}");
        mesh.set(SIDES, at(25, false));
        openshift_route(&mut mesh)["spec"]["to"] = yaml(applied);
        assert_eq!(mesh.set(SIDES, at(25, false)), ["web"]);
        assert_eq!(openshift_backends(&mut mesh), "web-stable=75 web-canary=25");
        mesh.set(None, None);
        assert_eq!(openshift_backends(&mut mesh), put_back);
    }
}

#[test]
fn an_openshift_route_that_cannot_be_split_says_why() {
    for (spec, words) in [
        ("{to: {name: other}}", "has no backend with a weight that leads to the Service web"),
        ("{to: {name: web, weight: 0}}", "has no backend with a weight"),
        ("{to: {name: web, weight: 3}, alternateBackends: [{name: a, weight: 1}]}", "too coarse"),
        ("{to: {name: web}, alternateBackends: [{name: a}, {name: b}, {name: c}]}", "would need 5"),
        ("{to: {name: web}, alternateBackends: [{name: web-canary}]}", "which only haldane may add"),
        ("{to: {name: web}, tls: {termination: reencrypt}}", "no destinationCACertificate"),
    ] {
        let problem = openshift(spec).route_objects().problem(false).unwrap();
        assert!(problem.message.contains(words), "{}", problem.message);
    }
    let with_header = crate::plan::routing::check(&openshift("{}").routing).unwrap_err();
    assert_eq!(with_header.field, "spec.routing.header");
}

#[test]
fn an_openshift_route_is_sticky_unless_its_cookie_is_off_and_needs_one_router() {
    let mut mesh = openshift("{to: {name: web}}");
    assert!(mesh.route_objects().is_sticky());
    assert_eq!(mesh.route_objects().refusal().unwrap(), "no router has admitted the Route web");
    let route = openshift_route(&mut mesh);
    route["metadata"]["annotations"] = yaml("{haproxy.router.openshift.io/disable_cookies: 'true'}");
    route["status"] = yaml(
        "{ingress: [{conditions: [{type: Admitted, status: 'True'}]}, {conditions: [{type: Admitted, status: 'False'}]}]}",
    );
    assert_eq!((mesh.route_objects().is_sticky(), mesh.route_objects().refusal()), (false, None));
}

fn ingress(name: &str) -> String {
    let paths = "[{path: /, backend: {service: {name: web, port: {number: 80}}}}, {path: /a, backend: {service: {name: web, port: {number: 80}}}}]";
    let annotations = "{nginx.ingress.kubernetes.io/load-balance: ewma, nginx.ingress.kubernetes.io/auth-url: a}";
    format!(
        "{{kind: Ingress, metadata: {{name: {name}, uid: u1, annotations: {annotations}}}, spec: {{rules: [{{host: {name}, http: {{paths: {paths}}}}}]}}}}"
    )
}

#[test]
fn nginx_knows_both_upstreams_from_before_the_main_backend_is_renamed_until_after_it_is_put_back() {
    let mut mesh = Mesh::new("nginx: {ingress: web}", &[&ingress("web")]);
    assert_eq!(mesh.set(SIDES, None), ["web-stable", "web-canary", "web-haldane"]);
    let upstreams = mesh.get(Kind::Ingress, "web-haldane").clone();
    let paths = items(&upstreams["spec"]["rules"][0]["http"]["paths"]).iter();
    assert_eq!(
        Vec::from_iter(paths.map(|path| (text(&path["path"]), text(&path["backend"]["service"]["name"])))),
        [("//haldane/u1/web/80", "web"), ("//haldane/u1/web-stable/80", "web-stable")]
    );
    assert_eq!(upstreams["metadata"]["annotations"], yaml("{nginx.ingress.kubernetes.io/load-balance: ewma}"));
    mesh.set(SIDES, at(10, false));
    assert_eq!(
        mesh.get(Kind::Ingress, "web-canary")["metadata"]["annotations"]["nginx.ingress.kubernetes.io/load-balance"],
        "ewma"
    );
    for split in [at(100, false), None] {
        assert!(!mesh.set(SIDES, split).contains(&"web-haldane".into()));
    }
    mesh.set(None, None);
    assert_eq!(mesh.objects.len(), 2);
}

#[test]
fn several_routes_move_together_and_one_that_is_deleted_holds_none_back() {
    let inner = |text: String| text.replace("metadata: {name: web}", "metadata: {name: inner}");
    let (rules, hosts) = (
        route("[{backendRefs: [{name: web, weight: 1}]}]"),
        virtual_service("[{route: [{destination: {host: web}}]}]"),
    );
    let subsets = "{kind: DestinationRule, metadata: {name: web}, spec: {host: web, subsets: [{name: main}]}}";
    let by_subset = inner(virtual_service("[{route: [{destination: {host: web, subset: main}}]}]"));
    for (routing, given) in [
        ("gateway: {httpRoutes: [web, inner, web]}", vec![rules.clone(), inner(rules.clone())]),
        ("gateway: {httpRoute: web, grpcRoutes: [inner]}", vec![rules.clone(), inner(rules.replace("HTTP", "GRPC"))]),
        ("istio: {virtualService: web, virtualServices: [inner]}", vec![hosts.clone(), inner(hosts.clone())]),
        ("istio: {virtualServices: [web, inner], destinationRule: web}", vec![hosts, by_subset, subsets.into()]),
        ("nginx: {ingresses: [web, inner]}", vec![ingress("web"), ingress("inner")]),
    ] {
        let mut mesh = Mesh::new(routing, &Vec::from_iter(given.iter().map(String::as_str)));
        let before = mesh.objects.clone();
        assert_eq!(mesh.route_objects().problem(false), None);
        mesh.set(SIDES, None);
        let written = mesh.set(SIDES, at(30, true));
        assert!(written.contains(&"web".into()) && written.contains(&"inner".into()), "{routing}: {written:?}");
        if routing.contains("destinationRule") {
            assert_eq!(items(&mesh.get(Kind::DestinationRule, "web")["spec"]["subsets"]).len(), 5);
        }
        mesh.set(SIDES, None);
        mesh.set(None, None);
        assert_eq!(mesh.objects, before, "{routing}");

        mesh.set(SIDES, at(30, true));
        mesh.objects.retain(|id, _| id.name != "inner");
        assert!(mesh.route_objects().problem(true).unwrap().message.contains("inner in the namespace shop"));
        assert!(mesh.set(SIDES, at(0, false)).iter().any(|name| name.starts_with("web")));
    }
}

#[test]
fn a_rule_that_replaces_its_prefix_gets_a_copy_for_the_header_and_another_for_the_cookie() {
    let filters = "[{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}}]";
    let written = route(&format!(
        "[{{matches: [{{path: {{value: /a}}}}], filters: {filters}, backendRefs: [{{name: web, weight: 1}}]}}]"
    ));
    let mut mesh = Mesh::new(&format!("{GATEWAY}, cookie: beta"), &[&written]);
    mesh.set(SIDES, at(10, true));
    let rules = mesh.get(Kind::HttpRoute, "web")["spec"]["rules"].clone();
    assert_eq!(Vec::from_iter(items(&rules).iter().map(|rule| items(&rule["matches"]).len())), [1, 1, 1]);
    mesh.set(SIDES, None);
    assert_eq!(*mesh.get(Kind::HttpRoute, "web"), yaml(&written));
}
