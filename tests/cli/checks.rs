//! Thresholds as code: `lint`, `test` and `schema`.

use serde_json::{Value, json};

use crate::support::{folder, repository, run, template};
use crate::{GAUGE, command, haldane};

const FAULTY: &str = r#"apiVersion: v1
kind: Service
---
# nothing
---
apiVersion: haldane.dev/v1
kind: AnalysisTemplate
metadata: {name: faulty}
spec:
  args: [{name: least}, {name: every}]
  metrics:
    - name: sound
      prometheus: {query: 'sum(rate(a{pod=~"{{ pods }}"}[{{ window }}]))'}
      min: "{{ args.least }}"
      interval: "{{ args.every }}"
    - name: syntax
      prometheus: {query: 'sum(a{pod=~"{{ pods }}"}'}
      max: 1
    - name: variable
      prometheus: {query: 'a{pod="{{ pod }}"}'}
      max: 1
    - name: unit
      prometheus: {counter: 'a{pod=~"{{ pods }}"}', errors: 'code="500"'}
      min: 99
    - name: unbounded
      prometheus: {query: 'a{pod=~"{{ pods }}"}'}
    - name: labels
      prometheus:
        bad: sum(increase(a{pod=~"{{ pods }}",code="500"}[{{ window }}]))
        total: sum(increase(a{pod=~"{{ pods }}"}[{{ window }}]))
      min: 99%
    - name: everything
      prometheus:
        query: histogram_quantile(0.99, sum by (le) (rate(a_bucket[5m])))
      max: 1s
    - name: datadog
      datadog: {query: "p99:a{version:{{ labels.version }}}"}
      max: 1s
---
apiVersion: haldane.dev/v1
kind: Canary
metadata: {name: web}
spec:
  targetRef: {name: web}
  phases: [{percent: 50}, {percent: 25}]
  analysis: {templates: [{name: in-the-cluster, args: {a: 1}}]}
---
apiVersion: haldane.dev/v1
kind: Canary
metadata: {name: api}
spec:
  targetRef: {name: api}
  analysis:
    brechLimit: 2
"#;

#[test]
fn lint_places_each_kind_of_fault_however_the_file_was_saved() {
    let want = [
        "17:20 promql",
        "20:20 invalid",
        "24:7 invalid",
        "25:7 invalid",
        "30:9 total-labels",
        "34:9 same-query",
        "34:9 fixed-range",
        "34:9 quantile-total",
        "37:17 quantile-total",
        "45:28 invalid",
        "54:5 schema",
    ];
    for saved in [FAULTY.into(), format!("\u{feff}{}", FAULTY.replace('\n', "\r\n"))] {
        let findings: Vec<Value> = serde_json::from_str(&haldane("lint - -o json", &saved).says(1, "").out).unwrap();
        let places: Vec<String> = findings
            .iter()
            .map(|found| format!("{}:{} {}", found["line"], found["column"], found["rule"].as_str().unwrap()))
            .collect();
        assert_eq!(places, want, "{findings:#?}");
    }
    haldane("lint -", FAULTY).says(1, "-:24:7: invalid: spec.metrics[3].min: 99 is more than the whole: write 99%");
    haldane("lint - -o github", FAULTY).says(
        1,
        "::error file=-,line=24,col=7,title=invalid::spec.metrics[3].min: 99 is more than the whole: write 99%25\n",
    );
    assert!(!haldane("lint - --ignore same-query", FAULTY).out.contains("same-query"));
}

#[test]
fn lint_warns_of_uneven_traffic_and_checks_a_phases_templates() {
    let canary = |phase: Value| {
        let (routing, analysis) = (json!({"service": "web", "istio": {}}), json!({"templates": [{"name": "http"}]}));
        let spec = json!({"targetRef": {"name": "web"}, "routing": routing, "phases": [phase], "analysis": analysis});
        json!({"apiVersion": "haldane.dev/v1", "kind": "Canary", "metadata": {"name": "web"}, "spec": spec}).to_string()
    };
    for (phase, exit, words) in [
        (
            json!({"percent": 50, "traffic": 10, "templates": [{"name": "in-the-cluster", "args": {"a": 1}}]}),
            0,
            "0 found",
        ),
        (json!({"count": 1, "traffic": 50}), 0, "0 found"),
        (json!({"percent": 10, "traffic": 50}), 1, "uneven-traffic: spec.phases[0].traffic: the canary gets 50%"),
        (json!({"percent": 10, "templates": []}), 1, "spec.phases[0].templates: nothing could stop a bad release"),
    ] {
        haldane("lint -", &canary(phase)).says(exit, words);
    }
}

#[test]
fn lint_is_neither_fooled_nor_too_quick() {
    let scoped =
        |name: &str, more: &str| format!("sum(increase({name}{{pod=~\"{{{{ pods }}}}\"{more}}}[{{{{ window }}}}]))");
    let share = |bad: String, total: String| json!({"prometheus": {"bad": bad, "total": total}, "min": "99%"});
    let cases = [
        (share(scoped("m", ",code=~'5..'"), scoped("m", ",code!='404'")), 1, "total-labels"),
        (share(scoped("m", ",code=~'5..'"), scoped("m", ",code=~'.+'")), 0, "0 found"),
        (
            share(scoped("errors", ""), "sum(increase(m[{{ window }}]))".into()),
            1,
            "same-query: spec.metrics[0].prometheus.total",
        ),
        (
            share("sum(increase(errors[{{ window }}]))".into(), scoped("m", "")),
            1,
            "same-query: spec.metrics[0].prometheus.bad",
        ),
        (
            json!({"prometheus": {"query": scoped("m", "") + " + m offset 1e300"}, "max": 1}),
            1,
            "a duration is out of range",
        ),
        (
            json!({"prometheus": {"query": format!("round({}, {{{{ args.a }}}})", scoped("m", ""))}, "max": 1}),
            0,
            "0 found",
        ),
        (json!({"prometheus": {"query": scoped("m", "")}, "max": 1, "interval": "{{ args.a }}s"}), 0, "0 found"),
        (json!({"datadog": {"query": "default_zero(p99:m{a:{{ side }}})"}, "max": 1}), 1, "quantile-total"),
    ];
    for (metric, code, words) in cases {
        let found =
            haldane("lint -", &template(metric).replace("\"metrics\"", "\"args\":[{\"name\":\"a\"}],\"metrics\""))
                .says(code, words);
        assert_eq!(found.err, "");
    }
}

#[test]
fn a_finding_that_proves_no_fault_fails_only_a_strict_lint() {
    let query = |query: &str, max: &str| template(json!({"prometheus": {"query": query}, "max": max}));
    let windowed = |more: &str| format!("sum(increase(m{{pod=~\"{{{{ pods }}}}\"{more}}}[{{{{ window }}}}]))");
    let canary = "apiVersion: haldane.dev/v1\nkind: Canary\nmetadata: {name: web}\nspec:\n  targetRef: {name: web}\n";
    let cases = [
        (
            query("max(depth{pod=~'{{ pods }}'})", "9"),
            "no-window: warning: spec.metrics[0].prometheus.query: it has no window",
        ),
        (
            query(&windowed(""), "50m"),
            "minutes: warning: spec.metrics[0].max: `50m` is 50 minutes: write 50ms, 0.05 for",
        ),
        (
            query(&windowed(",code=~'500,502'"), "9"),
            "status-codes: warning: spec.metrics[0].prometheus.query: `500,502`",
        ),
        (
            format!("{canary}  analysis: {{templates: [{{name: http, args: {{maxP99: 50m, window: 5m}}}}]}}"),
            "minutes: warning: spec.analysis.templates[0].args.maxP99",
        ),
        (
            format!("{canary}  analysis: {{templates: [{{name: http}}]}}\nx-anchors: {{}}"),
            "-:7:1: stray-field: warning",
        ),
        (format!("{canary}  analysis: {{templates: [{{name: http}}]}}\nname: web"), "-:7:1: stray-field: warning"),
    ];
    for (file, words) in cases {
        haldane("lint -", &file).says(0, words).says(0, "1 checked, 0 found, 1 warning");
        haldane("lint - --strict -o github", &file).says(1, "::warning file=-");
    }
}

#[test]
fn a_field_that_has_slipped_out_of_spec_is_a_fault() {
    let canary = "apiVersion: haldane.dev/v1\nkind: Canary\nspec:\n  targetRef: {name: web}\n  \
        analysis: {templates: [{name: http, kind: ClusterAnalysisTemplate}]}\nmetadata:\n  name: web\n";
    let cases = [
        (format!("{canary}phases: [{{percent: 50, approval: true}}]"), "-:8:1: schema: phases: it belongs under spec"),
        (format!("{canary}  phases: []"), "schema: metadata.phases: it belongs under spec"),
        (format!("{canary}approval: true"), "schema: approval: it belongs under spec.phases[],"),
        (format!("{canary}maxRestarts: 3"), "schema: maxRestarts: it belongs under spec.analysis,"),
        (format!("{GAUGE}\nenforce: {{}}"), "schema: enforce: it belongs under spec"),
    ];
    for (file, words) in cases {
        haldane("lint -", &file).says(1, words);
        haldane("simulate -", &file).says(2, "it belongs under spec");
    }
}

#[test]
fn lint_passes_over_what_is_not_ours_in_a_folder_but_not_a_broken_file_of_ours() {
    let canary = "apiVersion: haldane.dev/v1\nkind: Canary\nmetadata: {name: web}\nspec:\n  targetRef: {name: web}\n  analysis: {templates: [{name: gauge, args: {nope: 1}}]}";
    let files = [
        ("a/gauge.yml", GAUGE),
        ("chart/x.yaml", "{{- if .Values.x }}\n: ["),
        (".git/x.yaml", FAULTY),
        ("notes.md", FAULTY),
    ];
    run(command("lint .").current_dir(folder(&files).path()), "").says(0, "1 checked, 0 found");
    let more = [("b/canary.yaml", canary), ("c.yaml", "apiVersion: haldane.dev/v1\nkind: [Canary\n")];
    let found = run(command("lint .").current_dir(folder(&[&files[..], &more].concat()).path()), "");
    found.says(1, "./b/canary.yaml:6:47: invalid: spec.analysis.templates[0].args.nope").says(1, "./c.yaml:2:7: yaml");
    let large = format!("{}\n{GAUGE}", "# padding\n".repeat(200_000));
    run(command("lint .").current_dir(folder(&[("large.yaml", &large)]).path()), "").says(1, "over 1 MiB");
    haldane("lint src", "").says(2, "found no object");
}

#[test]
fn all_that_we_ship_lints_clean_and_every_template_has_passing_tests() {
    haldane("lint --strict analysis-templates examples", "").says(0, " 0 found");
    let report = haldane("test analysis-templates", "").says(0, " 0 failed").out;
    for entry in std::fs::read_dir(repository("analysis-templates")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(name.strip_suffix(".yaml").is_none_or(|name| report.contains(&format!("ok   {name}: "))), "{name}");
    }
}

#[test]
fn the_examples_in_the_docs_lint_clean() {
    let pages = ["README.md", "docs/metrics.md", "docs/providers.md", "docs/thresholds.md"]
        .map(|page| std::fs::read_to_string(repository(page)).unwrap());
    let examples =
        pages.iter().flat_map(|page| page.split("```yaml\n").skip(1)).filter_map(|block| block.split("```").next());
    let whole: Vec<&str> = examples.filter(|example| example.starts_with("apiVersion: haldane.dev")).collect();
    assert!(whole.len() >= pages.len());
    whole.iter().for_each(|example| _ = haldane("lint -", example).ok());
}

#[test]
fn a_test_fails_when_the_verdict_differs_and_refuses_what_it_cannot_mean() {
    let test = |case: &str| {
        haldane(
            "test -",
            &format!(
                "{GAUGE}\n---\napiVersion: haldane.dev/v1\nkind: AnalysisTest\nmetadata: {{name: t}}\nspec: {{template: gauge, cases: [{{name: c, {case}}}]}}"
            ),
        )
    };
    let cases = [
        ("readings: [{times: 4, canary: {queue: {value: 10}}}], expect: Passed", 0, "1 passed, 0 failed"),
        (
            "readings: [{times: 4, canary: {queue: {value: NaN}}}], expect: Passed",
            1,
            "expected Passed, but it is Undecided: queue has no data",
        ),
        (
            "readings: [{times: 4, canary: {queue: {value: 11}}}], expect: Failed",
            1,
            "it was already Failed after 3 of 4 readings",
        ),
        (
            "readings: [{canary: {queue: {error: down}}}], expect: Undecided, verdicts: {queue: NoData}",
            1,
            "expected NoData of queue, but it is Error",
        ),
        (
            "readings: [{canary: {quue: {value: 1}}}], expect: Undecided",
            2,
            "spec.cases[0].readings[0].canary.quue: the template has no such metric",
        ),
        (
            "readings: [{canary: {queue: {bad: 1}}}], expect: Undecided",
            2,
            "canary.queue.bad: the metric is not a share",
        ),
        ("readings: [{times: 99999999}], expect: Undecided", 2, "keep a case to 10000 readings"),
        ("readings: [], expect: Undecided", 2, "readings: there is none"),
    ];
    for (case, code, words) in cases {
        test(case).says(code, words);
    }
}

#[test]
fn the_published_schema_is_the_programs_own() {
    let published = std::fs::read_to_string(repository("deploy/haldane.schema.json")).unwrap();
    assert!(haldane("schema", "").ok() == published, "run `haldane schema >deploy/haldane.schema.json`");
}
