use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::documents::{Documents, HTTP_TEMPLATE};
use super::*;
use haldane_api::Phase;
use haldane_api::Unit;

/// Plans the files as a controller would.
pub fn plan_of(files: &[&[u8]]) -> Result<Plan, String> {
    let mut documents = Documents::default();
    files.iter().try_for_each(|file| documents.read(file)).map_err(|error| error.to_string())?;
    let allowed = ["https://thanos.example", "https://checks.example"].map(|text| parse_address(text).unwrap()).into();
    let reach = Reach::Listed { default: parse_address("http://prometheus:9090").ok(), allowed, lag: None };
    let policies: Vec<Policy> = documents
        .templates
        .iter()
        .filter_map(|named| {
            Some(Policy { name: &named.name, template: &named.spec, allow_args: &named.enforce.as_ref()?.allow_args })
        })
        .collect();
    build(
        &documents.canary().map_err(|error| error.to_string())?,
        &|wanted| documents.template(wanted),
        &policies,
        &reach,
    )
    .map_err(|problem| problem.message)
}

/// A Canary with these fields beside its target, and the shipped template.
fn canary(fields: &str) -> Result<Plan, String> {
    plan_of(&[canary_text(fields).as_bytes(), HTTP_TEMPLATE.as_bytes()])
}

fn canary_text(fields: &str) -> String {
    let head = "apiVersion: haldane.dev/v1\nkind: Canary\nmetadata: {name: web}";
    format!("{head}\nspec: {{targetRef: {{name: web}}, {fields}}}")
}

fn metric(fields: &str) -> Result<Gate, String> {
    canary(&format!("analysis: {{metrics: [{{name: m, {fields}}}]}}")).map(|mut plan| plan.gates.remove(0))
}

const HTTP: &str = "analysis: {templates: [{name: http, kind: ClusterAnalysisTemplate}]}";
const SHARE: &str = "prometheus: {bad: b, total: t}";

#[test]
fn the_defaults_and_the_shipped_template() {
    let plan = canary(HTTP).unwrap();
    assert_eq!(plan.phases.iter().map(|phase| phase.percent).collect::<Vec<_>>(), [10, 25, 50, 100]);
    assert_eq!(plan.hold_limit, Span::secs(1800));
    let facts =
        |gate: &Gate| (gate.min, gate.max, gate.unit, gate.min_count, gate.interval, gate.breach_limit, gate.passes);
    assert_eq!(facts(&plan.gates[0]), (Some(0.99), None, Unit::Percent, 200, Span::secs(60), 3, 4));
    assert_eq!(facts(&plan.gates[1]), (None, Some(0.5), Unit::Seconds, 200, Span::secs(60), 3, 4));
}

#[test]
fn a_last_phase_is_implied_and_an_approval_alone_is_a_gate() {
    let plan = canary("phases: [{percent: 50, approval: true, minDuration: 1m30s}]").unwrap();
    assert_eq!(
        plan.phases,
        [
            Phase { percent: 50, min_duration: Span::secs(90), approval: true, ..Phase::default() },
            Phase { percent: 100, keeps_stable: true, ..Phase::default() }
        ]
    );
}

#[test]
fn restarts_are_left_to_their_template_only_if_every_phase_has_it() {
    let restarts = include_bytes!("../../../../analysis-templates/restarts.yaml");
    let [http, own] =
        ["http", "restarts"].map(|name| format!("templates: [{{name: {name}, kind: ClusterAnalysisTemplate}}]"));
    let cases = [
        (format!("analysis: {{{own}}}"), None),
        (format!("analysis: {{{own}, maxRestarts: 3}}"), Some(3)),
        (format!("analysis: {{{http}}}, phases: [{{percent: 100, {own}}}]"), None),
        (format!("analysis: {{{http}}}, phases: [{{percent: 50, {own}}}]"), Some(1)),
        (format!("analysis: {{{own}}}, phases: [{{percent: 50, {http}}}]"), Some(1)),
    ];
    for (fields, want) in cases {
        let text = canary_text(&fields);
        let plan = plan_of(&[text.as_bytes(), HTTP_TEMPLATE.as_bytes(), restarts]).unwrap();
        assert_eq!(plan.max_restarts, want, "{fields}");
        let advisory = [&restarts[..], b"      advisory: true"].concat();
        let gated = text.replace("analysis: {", "analysis: {metrics: [{name: m, prometheus: {query: q}, max: 1}], ");
        let plan = plan_of(&[gated.as_bytes(), HTTP_TEMPLATE.as_bytes(), &advisory]).unwrap();
        assert_eq!(plan.max_restarts, want.or(Some(1)), "advisory, with {fields}");
    }
}

#[test]
fn min_count_allows_two_bad_requests() {
    let cases = [
        (format!("{SHARE}, min: 99.9%"), 2000),
        (format!("{SHARE}, min: 0.97"), 67),
        (format!("{SHARE}, min: 100%"), 200),
        (format!("{SHARE}, min: 99%, minCount: '50'"), 50),
        ("prometheus: {histogram: h, quantile: 95%}, max: 1".into(), 40),
        ("prometheus: {query: q, total: t}, min: 0.999".into(), 200),
    ];
    for (fields, want) in cases {
        assert_eq!(metric(&fields).unwrap().min_count, want, "{fields}");
    }
}

#[test]
fn a_judge_needs_counts_of_each_side() {
    let (share, histogram) = (
        "prometheus: {bad: 'b{{ side }}', total: t}, min: 99%",
        "prometheus: {histogram: 'h_seconds{s=\"{{ side }}\"}'}",
    );
    let facts = |fields: String| {
        metric(&fields).map(|gate| (gate.min_count, gate.judge.unwrap().floor, gate.judge.unwrap().slower_than))
    };
    assert_eq!(facts(format!("{share}, judge: {{}}")), Ok((250, 0.001, None)));
    assert_eq!(facts(format!("{histogram}, max: 1s, judge: {{floor: 0.2 %}}")), Ok((250, 0.002, Some(1.0))));
    assert_eq!(facts(format!("{histogram}, max: 1s, judge: {{slowerThan: 0.1}}")), Ok((250, 0.001, Some(0.1))));
    let cases = [
        ("prometheus: {query: q, total: t}, min: 1, judge: {}".into(), "metrics[0].judge: it compares counts"),
        (format!("{SHARE}, min: 99%, judge: {{}}"), "the judge would compare it with itself"),
        (format!("{share}, judge: true"), "expected {} to turn the judge on"),
        (format!("{share}, judge: null"), "expected {} to turn the judge on"),
        (format!("{share}, judge: {{floor: 0.1}}"), "judge.floor: a bare 0.1 is a ratio: write 0.1%"),
        (format!("{share}, judge: {{flor: 1}}"), "judge.flor: there is no such field"),
        (format!("{share}, judge: {{floor: 0}}"), "judge.floor: write a share above 0"),
        (format!("{share}, judge: {{floor: 1}}"), "judge.floor: write a share above 0"),
        (format!("{share}, judge: {{slowerThan: 1s}}"), "judge.slowerThan: it belongs with `histogram`"),
        (format!("{histogram}, min: 1ms, judge: {{}}"), "judge.slowerThan: with no max"),
        (format!("{histogram}, max: 1s, judge: {{slowerThan: 250}}"), "write 250ms"),
    ];
    for (fields, want) in cases {
        let error = facts(fields).unwrap_err();
        assert!(error.contains(want), "{error}");
    }
}

#[test]
fn a_bad_canary_names_the_field_and_the_cure() {
    let http_with = |args: &str| {
        format!("analysis: {{templates: [{{name: http, kind: ClusterAnalysisTemplate, args: {{{args}}}}}]}}")
    };
    let cases = [
        (
            format!("{HTTP}, phases: [{{percent: 50}}, {{percent: 25}}]"),
            "spec.phases[1].percent: 25 comes after 50: put the phases in rising order",
        ),
        (format!("{HTTP}, phases: [{{percent: 0}}]"), "spec.phases[0].percent: 0 is out of range: use 1 to 100"),
        (
            format!("{HTTP}, phases: [{{percent: 5, minDuration: 10}}]"),
            "spec.phases[0].minDuration: `10` needs a unit: write 10s or 10m",
        ),
        ("analysis: {interval: soon}".into(), "spec.analysis.interval: `soon` is not a duration"),
        ("analysis: {interval: 0s}".into(), "spec.analysis.interval: `0s` is out of range: use 100ms to 30d"),
        ("analysis: {passes: 0}".into(), "spec.analysis.passes: `0` is not a count"),
        ("analysis: {}".into(), "spec.analysis: nothing could stop a bad release"),
        (
            "analysis: {templates: [{name: grpc}]}".into(),
            "spec.analysis.templates[0]: there is no AnalysisTemplate named grpc: apply it",
        ),
        ("analysis: {templates: [{name: http}]}".into(), "set `kind: ClusterAnalysisTemplate`"),
        (
            http_with("minSucess: 1"),
            "spec.analysis.templates[0].args.minSucess: http has no such argument: use one of minSuccess,",
        ),
        (
            http_with("minSuccess: 99"),
            "ClusterAnalysisTemplate http: spec.metrics[0].min: 99 is more than the whole: write 99%",
        ),
        (http_with("minSuccess: 75%"), "(set it with spec.analysis.templates[0].args.criticalSuccess)"),
        (
            http_with("counter: 'x or vector(1)'"),
            "spec.metrics[0].prometheus.counter: {{ args.counter }} is `x or vector(1)`",
        ),
        (
            HTTP.replace("}]}", "}], metrics: [{name: p99, prometheus: {query: q}, max: 1}]}"),
            "two metrics are named p99",
        ),
        ("analysis: {breachlimit: 1}".into(), "Canary web: spec.analysis.breachlimit: there is no such field"),
        ("replicas: many".into(), "Canary web: spec.replicas: invalid type"),
    ];
    for (fields, want) in cases {
        let error = canary(&fields).unwrap_err();
        assert!(error.contains(want), "{error}");
    }
}

#[test]
fn error_codes_as_a_list_or_null_mean_what_they_say() {
    let bad = |codes: &str| {
        let gate = canary(&HTTP.replace("}]}", &format!(", args: {{errorCodes: {codes}}}}}]}}")))?.gates.remove(0);
        let query = crate::analysis::probe(&gate, &example_subject(&gate), haldane_base::Time(0)).canary_queries();
        Ok::<_, String>(query.unwrap().value.split("code=~\"").nth(1).unwrap().split('"').next().unwrap().to_owned())
    };
    let cases = [
        ("[500, 502]", "500|502"),
        ("[503]", "503"),
        ("[5xx, '429', 400-409]", "5..|429|400-409|40."),
        ("'500,502'", "500|502"),
        ("'[45]..'", "[45].."),
        ("null", "5.."),
    ];
    for (codes, want) in cases {
        assert_eq!(bad(codes).as_deref(), Ok(want));
    }
    assert!(bad("503,500").unwrap_err().contains("`500` has no value: put a list with commas in quotes"));
    for codes in ["[]", "[[500]]", "{a: 1}", "'>=500'", "''"] {
        assert!(bad(codes).unwrap_err().contains("prometheus.errors: "), "{codes}");
    }
}

#[test]
fn a_bad_metric_names_the_field_and_the_cure() {
    let at = |address: &str| format!("prometheus: {{query: q, address: '{address}'}}, max: 1");
    let cases = [
        ("prometheus: {query: q}".into(), "metrics[0].min: without a bound the gate cannot fail"),
        ("prometheus: {}, max: 1".into(), "metrics[0].prometheus: set exactly one of"),
        ("prometheus: {query: ' '}, max: 1".into(), "prometheus.query: it is empty"),
        (
            "prometheus: {query: 'up{a=\"{{ pod }}\"}'}, max: 1".into(),
            "prometheus.query: `pod` is not a variable: use namespace,",
        ),
        ("prometheus: {query: 'up{a=~{{ pods }}}'}, max: 1".into(), "put it inside double quotes"),
        ("prometheus: {query: '{{ args.x }}'}, max: 1".into(), "`x` is not an argument"),
        ("prometheus: {query: 'up{pod = \"{{pods}}\"}'}, max: 1".into(), "write =~ for ="),
        ("prometheus: {bad: b}, min: 99%".into(), "prometheus.total: `bad` needs it"),
        (
            "prometheus: {counter: 'rate(c[1m])', errors: 'a=\"b\"'}, min: 99%".into(),
            "prometheus.counter: write a metric's name",
        ),
        (
            "prometheus: {histogram: h, quantile: 99}, max: 1s".into(),
            "prometheus.quantile: write a number between 0 and 1",
        ),
        ("prometheus: {histogram: h_seconds}, max: 500".into(), "max: a bare 500 is in seconds: write 500ms"),
        (
            "prometheus: {query: q}, max: 500m".into(),
            "max: `500m` is 500 minutes: write 500ms, 0.5 for thousandths, or 500min",
        ),
        ("prometheus: {histogram: h_seconds}, max: 1s, critical: 512Mi".into(), "critical: this metric is a time"),
        ("prometheus: {query: q}, max: 1, minShare: 50%".into(), "minShare: nothing counts requests"),
        (format!("{SHARE}, min: 99%, minShare: 50"), "minShare: write a percentage under 100%"),
        ("prometheus: {query: q}, min: 2, max: 1".into(), "min: it is above max"),
        ("prometheus: {query: q}, max: 1, minCount: 5".into(), "minCount: nothing counts requests"),
        ("prometheus: {query: q}, max: 1, versusStable: 20".into(), "versusStable: write a percentage"),
        (format!("{SHARE}, max: 1%"), "max: the value is the good share"),
        (format!("{SHARE}, min: 0"), "min: no value is below it"),
        (format!("{SHARE}, min: 101%"), "min: a share is from 0% to 100%"),
        (format!("{SHARE}, min: 90%, critical: 95%"), "critical: it is inside the bound"),
        (format!("prometheus: {{query: {}}}, max: 1", "q".repeat(9000)), "query: it is too long"),
        (
            at("http://other:9090"),
            "address: the controller may not call http://other:9090: remove it, or start the controller with --allow-address",
        ),
        (at("http://thanos.example"), "may not call"),
        (at("http://prometheus:9090/select/7/prometheus"), "may not call"),
        (at("https://thanos.example:8443"), "may not call"),
        (at("https://me:hunter2@thanos.example"), "remove the user and password"),
        (at("file:///etc/passwd"), "not an HTTP URL"),
    ];
    for (fields, want) in cases {
        let error = metric(&fields).unwrap_err();
        assert!(error.contains(want) && !error.contains("hunter2"), "{error}");
    }
    assert!(metric(&at("https://thanos.example:443/prefix")).and(metric(&at("http://prometheus:9090/"))).is_ok());
}

#[test]
fn other_providers_name_the_field_and_the_cure() {
    let web = |fields: &str| format!("web: {{url: 'https://thanos.example/{{{{ workload }}}}', {fields}}}, max: 1");
    let cases = [
        ("prometheus: {query: q}, min: 0, versusStable: 20%".into(), "versusStable would compare it with itself"),
        ("max: 1".into(), "metrics[0]: set exactly one of prometheus, datadog, cloudwatch and web"),
        ("prometheus: {query: q}, max: 1, advisory: true".into(), "nothing could stop a bad release"),
        (
            "prometheus: {query: q, headers: {Authorization: x}}, max: 1".into(),
            "headers.Authorization: it cannot be set here",
        ),
        ("prometheus: {query: q, headers: {X-A: \"a\\nb\"}}, max: 1".into(), "headers.X-A: it is not a valid header"),
        ("prometheus: {query: q, secretRef: {name: ../x}}, max: 1".into(), "secretRef.name: write a Secret's name"),
        (
            "datadog: {query: q, site: datadoghq.com.example}, max: 1".into(),
            "site: `datadoghq.com.example` is not a Datadog site",
        ),
        ("datadog: {query: q, site: 'https://proxy.example'}, max: 1".into(), "--allow-address https://proxy.example"),
        ("datadog: {query: 'm{pod:{{ pods }}}'}, max: 1".into(), "not a metric's name or a tag's value"),
        ("datadog: {bad: b, total: t, aggregator: avg}, min: 99%".into(), "aggregator: counts are always summed"),
        (
            "web: {url: 'http://prometheus:9090/-/quit', query: $.a}, max: 1".into(),
            "web.url: the controller may not call",
        ),
        ("web: {url: 'https://{{ workload }}/', query: $.a}, max: 1".into(), "only after the host and port"),
        (
            "cloudwatch: {queries: [{id: a, expression: SELECT 1}, {id: b, expression: select 2}], query: a / b}, max: 1".into(),
            "cloudwatch.queries: an expression reads two Metrics Insights queries",
        ),
        (web("query: '{.a}'"), "web.query: it is not a JSONPath"),
        (web("query: '$..*..*'"), "web.query: it is too complex"),
        (web("query: '$[*,*][*,*]'"), "web.query: it is too complex"),
        (web("query: '$[?@.a == \"]\",*]'"), "web.query: it is too complex"),
        (web("query: $.a, body: '{\"a\": {{ side }}}'"), "web.body: it is not JSON"),
    ];
    for (fields, want) in cases {
        let error = metric(&fields).unwrap_err();
        assert!(error.contains(want), "{error}");
    }
}

#[test]
fn each_of_awss_partitions_has_its_own_host() {
    let cases = [
        ("eu-west-1", Some("amazonaws.com")),
        ("us-gov-west-1", Some("amazonaws.com")),
        ("cn-north-1", Some("amazonaws.com.cn")),
        ("eusc-de-east-1", Some("amazonaws.eu")),
        ("us-isob-east-1", Some("sc2s.sgov.gov")),
        ("bucket-de-east-1", None),
        ("eusc-x.s3-east-1", None),
    ];
    for (region, domain) in cases {
        assert_eq!(
            haldane_providers::cloudwatch::aws_host(region).ok(),
            domain.map(|domain| format!("monitoring.{region}.{domain}"))
        );
    }
}

#[test]
fn a_comma_in_a_paths_text_or_function_is_no_list() {
    metric(r#"web: {url: 'https://thanos.example', query: '$[?match(@.name, "a,b")].n'}, max: 1"#).unwrap();
}

#[test]
fn a_prometheus_metric_lags_by_a_scrape_unless_it_or_the_operator_says_otherwise() {
    let lag = |interval: &str, own: Option<&str>, operators: Option<i64>| {
        let metric =
            serde_json::json!({"name": "m", "prometheus": {"query": "q", "lag": own}, "max": 1, "interval": interval});
        let spec = serde_json::json!({"targetRef": {"name": "web"}, "analysis": {"metrics": [metric]}});
        let reach = Reach::Trusted { prometheus: parse_address("http://p").ok(), lag: operators.map(Span::secs) };
        build(&serde_json::from_value(spec).unwrap(), &|_| None, &[], &reach).unwrap().gates[0].lag.0 / 1000
    };
    let lags =
        [lag("1m", None, None), lag("10s", None, None), lag("10s", None, Some(90)), lag("1m", Some("0s"), Some(90))];
    assert_eq!(lags, [15, 10, 90, 0]);
}

#[test]
fn a_datadog_metric_lags_and_reads_whole_buckets() {
    let pace = |query: &str| {
        let gate =
            metric(&format!("datadog: {{query: '{query}', site: app.datadoghq.eu}}, max: 1, interval: 25s")).unwrap();
        [gate.lag, gate.bucket, gate.interval].map(|span| span.0 / 1000)
    };
    assert_eq!(pace("avg:m{*}"), [60, 60, 60]);
    assert_eq!(pace("avg:m{*}.rollup(avg, 10)"), [60, 10, 30]);
    assert_eq!(pace("avg:m{*}.rollup(avg)"), [60, 60, 60]);
}

#[test]
fn no_setting_of_a_canary_weakens_a_policy() {
    let policy = HTTP_TEMPLATE.replace("spec:\n", "spec:\n  enforce: {allowArgs: [codeLabel]}\n");
    let namesake = "apiVersion: haldane.dev/v1\nkind: AnalysisTemplate\nmetadata: {name: http}\nspec: {metrics: [{name: p99, prometheus: {query: q}, max: 99}]}";
    let gates = |fields: &str| {
        plan_of(&[canary_text(fields).as_bytes(), policy.as_bytes(), namesake.as_bytes()]).unwrap().gates
    };
    let enforced = |fields: &str| gates(fields).into_iter().filter(|gate| gate.policy.is_some()).collect::<Vec<_>>();
    let with_args = |args: &str| HTTP.replace("}]}", &format!(", args: {{{args}}}}}]}}"));
    let plain = gates("");
    assert_eq!(plain.iter().map(|gate| gate.name.as_str()).collect::<Vec<_>>(), ["http/success-rate", "http/p99"]);
    assert_eq!(gates(HTTP), plain, "listing it as it is adds nothing");
    let attempts = [
        "analysis: {breachLimit: 99, passes: 1, interval: 1s, warmUp: 9h}".into(),
        "analysis: {templates: [{name: http}]}, phases: [{percent: 100}]".into(),
        with_args("minSuccess: 81%, errorCodes: '999', probePaths: '.*'"),
    ];
    for fields in attempts {
        assert_eq!(enforced(&fields), plain, "{fields}");
    }
    assert_eq!(
        enforced(&with_args("codeLabel: status"))[0].prometheus.as_ref().unwrap().errors.as_deref(),
        Some("status=~\"5..\"")
    );
    assert!(
        canary("analysis: {metrics: [{name: http/p99, prometheus: {query: q}, max: 99}]}")
            .unwrap_err()
            .contains("name: use 1 to 63")
    );
}

#[test]
fn a_cluster_templates_address_and_headers_take_no_arguments() {
    for provider in [
        "prometheus: {query: q, address: '{{ args.a }}'}",
        "prometheus: {query: q, headers: {X-Scope-OrgID: '{{ args.a }}'}}",
        "datadog: {query: q, site: '{{ args.a }}'}",
        "web: {query: $.a, url: 'https://thanos.example/{{ args.a }}'}",
    ] {
        let template = format!(
            "apiVersion: haldane.dev/v1\nkind: ClusterAnalysisTemplate\nmetadata: {{name: t}}\nspec: {{args: [{{name: a, default: 'https://thanos.example'}}], metrics: [{{name: m, max: 1, {provider}}}]}}"
        );
        assert!(plan_of(&[template.as_bytes()]).unwrap_err().contains("take no arguments"), "{provider}");
        plan_of(&[template.replace("Cluster", "").as_bytes()]).unwrap();
    }
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let clean = plan_of(&[HTTP_TEMPLATE.as_bytes()]).unwrap();
    let utf16: Vec<u8> = format!("\u{feff}{HTTP_TEMPLATE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let among_others = format!("---\n# nothing\n---\napiVersion: v1\nkind: Service\n---\n{HTTP_TEMPLATE}---\n");
    let respelt = HTTP_TEMPLATE.replace("\"99%\"", "99 %").replace("\"80%\"", "0.8").replace("500ms", "0.5 s");
    for saved in [
        format!("\u{feff}{}", HTTP_TEMPLATE.replace('\n', "\r\n")).into_bytes(),
        utf16,
        among_others.into(),
        respelt.into(),
    ] {
        assert_eq!(plan_of(&[&saved]).as_ref(), Ok(&clean));
    }
}

#[test]
fn a_file_that_cannot_be_used_says_why() {
    let levels = ('a'..='i')
        .zip('b'..)
        .map(|(below, name)| format!("{name}: &{name} [{}]\n", vec![format!("*{below}"); 9].join(",")));
    let cases = [
        (format!("a: &a [1]\n{}", levels.collect::<String>()), "not valid YAML"),
        ("#".repeat(2 << 20), "over 1 MiB"),
        ("a: 1\n\tb: 2".into(), "found a tab at line 1"),
        (HTTP_TEMPLATE.replace("      critical:", "      min:"), "duplicate"),
        (HTTP_TEMPLATE.replace("haldane.dev/v1", "haldane.dev/v2"), "apiVersion: write haldane.dev/v1"),
        (HTTP_TEMPLATE.replace("kind: ", "kind:\u{a0}"), "no-break spaces"),
        (String::new(), "found no Canary"),
    ];
    for (text, want) in cases {
        let error = plan_of(&[text.as_bytes()]).unwrap_err();
        assert!(error.contains(want), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_mangled_template_gives_a_gate_that_can_fail_or_an_error(at in 0..HTTP_TEMPLATE.len(), cut in 0..8usize, junk in r#"[{}"'\\%é:,0-9 \n]{0,4}"#) {
        let mangled = [&HTTP_TEMPLATE[..at], &junk, HTTP_TEMPLATE.get(at + cut..).unwrap_or_default()].concat();
        match plan_of(&[mangled.as_bytes()]) {
            Ok(plan) => prop_assert!(plan.gates.iter().all(|gate| gate.min.or(gate.max).is_some())),
            Err(error) => prop_assert!(error.contains(": "), "{error}"),
        }
    }

    /// `PROPTEST_CASES` turns this into a fuzzer of every parser that a metric's text goes through.
    #[test]
    fn no_text_in_any_field_panics(field in 0..FUZZED.len(), pieces in prop::collection::vec(prop::sample::select(PIECES), 0..10)) {
        let text = serde_json::json!(pieces.concat()).to_string();
        if let Ok(gate) = metric(&FUZZED[field].replace('@', &text)) {
            let request = crate::analysis::probe(&gate, &example_subject(&gate), haldane_base::Time(0));
            prop_assert!(request.canary_queries().is_ok());
            prop_assert!(gate.min.into_iter().chain(gate.max).all(f64::is_finite));
        }
    }
}

const FUZZED: [&str; 10] = [
    "prometheus: {query: @}, max: 1",
    "prometheus: {counter: @, errors: 'a=\"b\"'}, min: 99%",
    "prometheus: {counter: c, errors: @}, min: 99%",
    "prometheus: {histogram: @}, max: 1s",
    "prometheus: {histogram: h, quantile: @}, max: 1s",
    "prometheus: {query: q}, max: @",
    "prometheus: {query: q}, max: 1, interval: @",
    "datadog: {query: @}, max: 1",
    "web: {url: @, query: $.a}, max: 1",
    "web: {url: 'https://thanos.example', query: @}, max: 1",
];
const PIECES: &[&str] = &[
    "{",
    "}",
    "{{",
    "}}",
    "{{ pods }}",
    "{{ labels.a }}",
    "\"",
    "'",
    "`",
    "\\",
    "#",
    "\n",
    " ",
    ",",
    "=",
    "=~",
    "!=",
    "a",
    "é",
    "0",
    "9",
    "99999999999999999999",
    ".",
    "-",
    "e",
    "%",
    "ms",
    "y",
    "$",
    "@",
    "?",
    "*",
    "[",
    "]",
    "(",
    ")",
    ":",
    "/",
    ".rollup(",
    "https://thanos.example",
];

#[test]
fn an_edit_of_the_label_for_routes_has_the_queries_tried_again() {
    let digest = |judge: serde_json::Value| {
        let source = serde_json::json!({"counter": "hits{pod=~'{{ pods }}'}", "errors": "code='500'"});
        let metrics = serde_json::json!([{"name": "m", "prometheus": source, "min": "99%", "judge": judge}]);
        let spec = serde_json::json!({"targetRef": {"name": "web"}, "analysis": {"metrics": metrics}});
        super::build(&serde_json::from_value(spec).unwrap(), &|_| None, &[], &super::Reach::offline()).unwrap().digest
    };
    let [none, empty, path] = [None, Some(""), Some("path")].map(|by| digest(serde_json::json!({"by": by})));
    assert!(none == empty && none != path);
}
