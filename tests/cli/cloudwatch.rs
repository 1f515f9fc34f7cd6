//! CloudWatch: against moto, and against a fake for paging, partial data and refusals, which moto lacks.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::command;
use crate::support::namespace::merged;
use crate::support::server::{Reply, Request, serve};
use crate::support::{Process, Ran, folder, run, template};

const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "MADEUPKEY"), ("AWS_SECRET_ACCESS_KEY", "made-up-secret")];

/// No instance's metadata is asked for, and no host but the endpoint.
fn analyze(endpoint: &str, env: &[(&str, &str)], flags: &str, template: &str) -> Ran {
    let mut command =
        command(format!("analyze -f - --interval 100ms --passes 1 --hold-limit 1s --canary {flags}").trim());
    command.envs([("AWS_EC2_METADATA_DISABLED", "true"), ("AWS_ENDPOINT_URL", endpoint), ("HOME", "/nonexistent")]);
    run(command.envs(env.iter().copied()), template)
}

fn stat(id: &str, stat: &str) -> Value {
    let metric = json!({"namespace": "Shop", "metricName": id, "dimensions": [{"name": "Deployment", "value": "{{ workload }}"}]});
    json!({"id": id, "metricStat": {"metric": metric, "stat": stat}})
}

fn share(change: Value) -> String {
    let queries = [stat("errors", "Sum"), stat("requests", "Sum")];
    let source = json!({"region": "eu-west-1", "queries": queries, "bad": "errors", "total": "requests", "window": "10m", "lag": "0s"});
    template(json!({"cloudwatch": merged(source, change), "min": "99%"}))
}

fn body(request: &Request) -> Value {
    assert_eq!(request.headers["x-amz-target"], "GraniteServiceVersion20100801.GetMetricData");
    assert_eq!(request.headers["content-type"], "application/x-amz-json-1.0");
    serde_json::from_str(&request.body).unwrap()
}

fn series(id: &str, values: &[u32], status: &str) -> Value {
    json!({"Id": id, "Label": id, "Values": values, "Timestamps": Vec::from_iter((0..values.len()).rev()), "StatusCode": status})
}

fn whole() -> Reply {
    Reply::new(
        200,
        json!({"MetricDataResults": [series("errors", &[], "Complete"), series("requests", &[500], "Complete")]}),
    )
}

#[test]
fn pages_are_joined_and_partial_data_is_no_pass() {
    let paged = serve(|request| {
        let results = |errors, status| json!([series("errors", &[errors], status), series("requests", &[500], status)]);
        Reply::new(
            200,
            match body(request)["NextToken"].as_str() {
                None => json!({"MetricDataResults": results(0, "PartialData"), "NextToken": "more"}),
                Some(_) => json!({"MetricDataResults": results(50, "Complete")}),
            },
        )
    });
    analyze(&paged, &KEYS, "web", &share(json!({}))).says(1, "m is 95%, below 99%");
    let good = |status| json!([series("errors", &[0], status), series("requests", &[500], "Complete")]);
    let cases = [
        (200, json!({"MetricDataResults": good("PartialData")}), "errors is not complete, but PartialData"),
        (200, json!({"MetricDataResults": good("Forbidden")}), "but Forbidden"),
        (
            200,
            json!({"MetricDataResults": good("Complete"), "Messages": [{"Code": "MaxMetricsExceeded"}]}),
            "may be partial: MaxMetricsExceeded",
        ),
        (200, json!({"MetricDataResults": good("Complete"), "NextToken": "again"}), "over 10 pages"),
        (200, json!({"MetricDataResults": [series("requests", &[], "Complete")]}), "m has no data"),
        (200, json!({"MetricDataResults": vec![series("requests", &[500], "Complete"); 2]}), "gave 2 series"),
        (200, json!({}), "not CloudWatch's"),
        (
            400,
            json!({"__type": "aws#Throttling", "message": "Rate exceeded"}),
            "400 Bad Request (Throttling: Rate exceeded)",
        ),
    ];
    std::thread::scope(|scope| {
        for (status, reply, words) in cases {
            scope.spawn(move || {
                analyze(&serve(move |_| Reply::new(status, &reply)), &KEYS, "web", &share(json!({}))).says(3, words)
            });
        }
    });
}

#[test]
fn windows_are_whole_periods_and_an_expression_needs_no_id() {
    let url = serve(|request| {
        let asked = body(request);
        let (queries, length) =
            (&asked["MetricDataQueries"], asked["EndTime"].as_u64().unwrap() - asked["StartTime"].as_u64().unwrap());
        assert!(length >= 2 && length % 2 == 0 && queries[0]["ReturnData"] == false, "{asked}");
        assert_eq!(queries[0]["MetricStat"]["Metric"]["Dimensions"], json!([{"Name": "Deployment", "Value": "web"}]));
        assert_eq!((&queries[1]["Expression"], &queries[1]["Period"]), (&json!("latency * 1000"), &json!(2)));
        Reply::new(
            200,
            json!({"MetricDataResults": [series(queries[1]["Id"].as_str().unwrap(), &[100, 300], "Complete")]}),
        )
    });
    let source = json!({"queries": [merged(stat("latency", "p99"), json!({"metricStat": {"period": 2}}))], "query": "latency * 1000", "lag": "0s"});
    let gate = template(json!({"cloudwatch": source, "max": 250}));
    analyze(&url, &[KEYS[0], KEYS[1], ("AWS_REGION", "eu-west-1")], "web", &gate).says(0, "m is 200");
    analyze(&url, &KEYS, "web", &gate).says(2, "region: there is none: set it, or AWS_REGION");
}

#[test]
fn each_metrics_insights_query_has_a_call_of_its_own_and_a_period_that_is_filling_is_left_out() {
    let url = serve(|request| {
        let asked = body(request);
        let queries = asked["MetricDataQueries"].as_array().unwrap();
        let expressions = Vec::from_iter(queries.iter().map(|query| query["Expression"].as_str().unwrap()));
        let values = match expressions[..] {
            ["failed * 2", "SELECT SUM(Failed) FROM Shop"] if queries[1]["ReturnData"] == false => [400, 2],
            ["SELECT SUM(Orders) FROM Shop"] => [400, 1000],
            _ => return Reply::new(400, json!({"__type": "ValidationError", "message": format!("{expressions:?}")})),
        };
        let end = asked["EndTime"].as_u64().unwrap();
        let result = json!({"Id": queries[0]["Id"], "Values": values, "Timestamps": [end - 59, end - 119], "StatusCode": "Complete"});
        Reply::new(200, json!({"MetricDataResults": [result]}))
    });
    let failed = json!({"id": "failed", "expression": "SELECT SUM(Failed) FROM Shop", "period": 60});
    let insights = json!({"queries": [failed], "bad": "failed * 2", "total": "SELECT SUM(Orders) FROM Shop"});
    analyze(&url, &KEYS, "web", &share(insights)).says(0, "m is 99.8%");
}

#[test]
fn credentials_come_from_the_usual_places_and_are_never_shown() {
    let url = serve(|request| match request.path.as_str() {
        "/role" => Reply::new(
            200,
            json!({"AccessKeyId": "FROMROLE", "SecretAccessKey": "s", "Token": "t0ken", "Expiration": "2099-01-01T00:00:00Z"}),
        ),
        _ if request.headers["authorization"].contains("/eu-west-1/monitoring/aws4_request") => {
            let key = request.headers["authorization"].split(['=', '/']).nth(1).unwrap();
            let words = format!(
                "{} {}",
                key.to_lowercase(),
                request.headers.get("x-amz-security-token").map_or("", String::as_str)
            );
            if key == KEYS[0].1 { whole() } else { Reply::new(403, json!({"__type": "Denied", "message": words})) }
        }
        _ => Reply::new(400, ""),
    });
    let profile = "[default]\naws_access_key_id = FROMPROFILE\naws_secret_access_key = s\n";
    let files = folder(&[
        (".aws/credentials", profile),
        ("own/AWS_ACCESS_KEY_ID", "FROMSECRET"),
        ("own/AWS_SECRET_ACCESS_KEY", "hidden"),
    ]);
    let (home, role) = (files.path().to_str().unwrap(), format!("{url}/role"));
    analyze(&url, &KEYS, "web", &share(json!({}))).says(0, "m is 100%");
    analyze(&url, &[("HOME", home)], "web", &share(json!({}))).says(3, "Denied: fromprofile");
    analyze(&url, &[("AWS_CONTAINER_CREDENTIALS_FULL_URI", &role)], "web", &share(json!({})))
        .says(3, "Denied: fromrole ***");
    analyze(&url, &KEYS, &format!("web --secrets {home}"), &share(json!({"secretRef": {"name": "own"}})))
        .says(3, "Denied: fromsecret");
    analyze(&url, &[], "web", &share(json!({}))).says(3, "found no AWS credentials");
}

/// Makes a user, and puts points. moto then checks each request's signature and the user's policy.
const SEED: &str = r#"
import boto3, datetime, json, sys
client = lambda name: boto3.client(name, endpoint_url=sys.argv[1], region_name="eu-west-1")
then = datetime.datetime.now(datetime.UTC) - datetime.timedelta(minutes=2)
point = lambda name, side, value: {"MetricName": name, "Dimensions": [{"Name": "Deployment", "Value": side}], "Value": value, "Timestamp": then}
points = [point("requests", side, 1000) for side in ("good", "bad")] + [point("errors", "good", 1), point("errors", "bad", 80)]
iam = client("iam")
iam.create_user(UserName="haldane")
policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
iam.put_user_policy(UserName="haldane", PolicyName="read", PolicyDocument=json.dumps(policy))
key = iam.create_access_key(UserName="haldane")["AccessKey"]
client("cloudwatch").put_metric_data(Namespace="Shop", MetricData=points)
print(key["AccessKeyId"], key["SecretAccessKey"])
"#;

#[test]
#[ignore = "needs moto: run `make test`"]
fn moto_takes_the_signature_and_its_points_decide_ours_argos_and_flaggers_templates() {
    let mut server = Command::new("moto_server");
    server.args(["-H", "127.0.0.1", "-p", "0"]).env("INITIAL_NO_AUTH_ACTION_COUNT", "4").stdout(Stdio::null());
    let mut moto = Process(server.stderr(Stdio::piped()).spawn().unwrap());
    let mut log = BufReader::new(moto.0.stderr.take().unwrap()).lines().map_while(Result::ok);
    let url = log.find_map(|line| Some(line.split_once("Running on ")?.1.to_owned())).unwrap();
    std::thread::spawn(move || log.count());
    let mut seed = Command::new("python3");
    let printed =
        run(seed.args(["-", &url]).envs(KEYS).env("AWS_EC2_METADATA_DISABLED", "true").env("NO_PROXY", "*"), SEED).ok();
    let (key, secret) = printed.trim().split_once(' ').unwrap();
    let keys = [(KEYS[0].0, key), (KEYS[1].0, secret), ("AWS_REGION", "eu-west-1")];

    let provider = json!({"cloudWatch": {"metricDataQueries": [stat("errors", "Sum")]}});
    let spec = json!({"metrics": [{"name": "m", "successCondition": "all(result[0].Values, {# <= 5})", "provider": provider}]});
    let argo = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "AnalysisTemplate", "metadata": {"name": "t"}, "spec": spec});
    let metric = json!({"Namespace": "Shop", "MetricName": "errors", "Dimensions": [{"Name": "Deployment", "Value": "{{ target }}"}]});
    let query = json!([{"Id": "e", "MetricStat": {"Metric": metric, "Period": 60, "Stat": "Sum"}}]).to_string();
    let spec = json!({"provider": {"type": "cloudwatch", "region": "eu-west-1"}, "query": query});
    let flagger =
        json!({"apiVersion": "flagger.app/v1beta1", "kind": "MetricTemplate", "metadata": {"name": "t"}, "spec": spec});
    // Flagger's window is ten intervals, which must reach the points.
    let flagger = crate::haldane("convert -", &flagger.to_string()).ok().replace("10 intervals", "5m");
    for (template, flags) in [(share(json!({})), ""), (argo.to_string(), ""), (flagger, "--max 5")] {
        for (workload, code, words) in [("good", 0, "Passed"), ("bad", 1, "Failed"), ("absent", 3, "has no data")] {
            analyze(&url, &keys, &format!("{workload} {flags}"), &template).says(code, words);
        }
    }
    analyze(&url, &[keys[0], KEYS[1], keys[2]], "good", &share(json!({}))).says(3, "403 Forbidden");
}
