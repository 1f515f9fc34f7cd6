//! CloudWatch's GetMetricData, in its JSON protocol.

use reqsign_aws_v4::SharedConfig;
use reqwest::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{CloudWatch, DataQuery, aws_host, bucket, calls, with_own};
use crate::client::aws::{self, Aws, Signer};
use crate::client::{Caller, Client, Credentials, Pending, Session, decide, http};
use crate::{Aggregator, Answers, ProviderError, Queries, SecretRef, Window, condition, parse_address};
use haldane_base::{Time, fault};

const TARGET: &str = "GraniteServiceVersion20100801.GetMetricData";
const MAX_PAGES: usize = 10;
const USUAL_PERIOD: u32 = 60;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    metric_data_results: Vec<Series>,
    next_token: Option<String>,
    #[serde(default)]
    messages: Vec<Message>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "PascalCase")]
struct Series {
    id: String,
    label: Option<String>,
    timestamps: Vec<f64>,
    values: Vec<f64>,
    status_code: String,
    messages: Vec<Message>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "PascalCase")]
struct Message {
    code: String,
    value: String,
}

/// A session with one region, and what signs its requests.
type Server<'a> = (Session<'a>, Signer);

/// Why CloudWatch gives no number.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("the AWS profile cannot be read: correct ~/.aws")]
    BadProfile,
    #[error("region: there is none: set it, or AWS_REGION")]
    NoRegion,

    #[error("the reply is not CloudWatch's: check AWS_ENDPOINT_URL")]
    NotCloudWatch,
    #[error("the reply may be partial: {} {}", .0.code, .0.value)]
    Warning(Message),
    #[error("the reply has over {MAX_PAGES} pages: lengthen the period")]
    TooManyPages,
    #[error("the result of {id} is not complete, but {status}{words}")]
    Incomplete { id: String, status: String, words: String },
    #[error("the query gave {0} series: make it give one, as with SUM()")]
    SeveralSeries(usize),
}

impl Client for Box<CloudWatch> {
    fn check<'a>(&'a self, caller: Caller<'a>) -> Pending<'a, ()> {
        Box::pin(async move { open(self, caller).await.map(drop) })
    }

    fn ask<'a>(&'a self, caller: Caller<'a>, queries: &'a Queries) -> Pending<'a, Answers> {
        Box::pin(read(self, caller, queries))
    }
}

async fn open<'a>(source: &CloudWatch, caller: Caller<'a>) -> Result<Server<'a>, ProviderError> {
    let context = aws::context();
    let profile = SharedConfig::new().load(&context).await.map_err(|_| Error::BadProfile)?;
    let endpoint = context.env_var("AWS_ENDPOINT_URL_CLOUDWATCH").or(profile.endpoint_url().map(String::from));
    let region = source.region.as_deref().or(profile.region()).ok_or(Error::NoRegion)?;
    let url = endpoint.filter(|endpoint| !endpoint.is_empty()).unwrap_or(format!("https://{}", aws_host(region)?));
    let keys = match &source.secret_ref {
        Some(SecretRef { name }) => caller.secret(name).await?,
        None => None,
    };
    let signer = caller.shared.get::<Aws>().signer("monitoring", region, keys.as_ref())?;
    let url = parse_address(&url).map_err(|error| fault("AWS_ENDPOINT_URL", error))?;
    let session = caller.session(url, Credentials::default()).await?;
    session.hide(keys.iter().flat_map(Credentials::secret_texts));
    Ok((session, signer))
}

async fn read(source: &CloudWatch, caller: Caller<'_>, queries: &Queries) -> Result<Answers, ProviderError> {
    let (server, request) = (Box::pin(open(source, caller)).await?, caller.request);
    let (data, [value, total]) = with_own(&request.gate, queries);
    let (period, mut all) = (request.period(), Vec::new());
    for call in calls(&data)? {
        all.extend(read_pages(&server, &call, period).await?);
    }
    check_complete(&all).map_err(|error| server.0.redact(error))?;
    // A window that is shorter than a period has no finished point to wait for.
    if let Some(bucket) = Some(bucket(source)).filter(|&bucket| request.gate.lookback >= Some(bucket)) {
        all.iter_mut().for_each(|series| series.keep_until(period.end - bucket));
    }
    let suited = || data.iter().find(|query| Some(&query.id) == value.as_ref()).map_or(Aggregator::Avg, suited_to);

    let aggregator = if request.gate.is_share() { Aggregator::Sum } else { source.aggregator.unwrap_or_else(suited) };
    let answers = Answers {
        value: number(&all, &value, aggregator)?,
        total: number(&all, &total, Aggregator::Sum)?,
        ..Answers::default()
    };
    match (&request.gate.conditions, value) {
        (None, _) => Ok(answers),
        (Some(conditions), Some(_)) => decide(conditions, answers.value.map(Into::into).unwrap_or_default()).await,
        (Some(conditions), None) => decide(conditions, results(&data, &all)).await,
    }
}

async fn read_pages(server: &Server<'_>, queries: &[DataQuery], period: Window) -> Result<Vec<Series>, ProviderError> {
    let queries = Vec::from_iter(queries.iter().map(on_the_wire));
    let mut body =
        json!({"StartTime": period.start.0 / 1000, "EndTime": period.end.0 / 1000, "MetricDataQueries": queries});
    let mut all = Vec::new();
    for _ in 0..MAX_PAGES {
        let page = fetch(server, &body).await?;
        merge(&mut all, page.metric_data_results);
        if let Some(message) = page.messages.into_iter().next() {
            return Err(server.0.redact(Error::Warning(message)).into());
        }
        match page.next_token.filter(|token| !token.is_empty()) {
            Some(token) => body["NextToken"] = token.into(),
            None => return Ok(all),
        }
    }
    Err(Error::TooManyPages.into())
}

impl Series {
    /// Drops the points whose period starts later, and so is still filling.
    fn keep_until(&mut self, last_start: Time) {
        let is_finished = |seconds: &f64| seconds * 1000.0 <= last_start.0 as f64;
        let mut starts = self.timestamps.iter();
        self.values.retain(|_| starts.next().is_none_or(is_finished));
        self.timestamps.retain(is_finished);
    }
}

fn on_the_wire(query: &DataQuery) -> Value {
    let period = query.period().as_ref().and_then(|period| period.0.parse::<f64>().ok()).map(|seconds| seconds as u32);
    let stat = query.metric_stat.as_ref().map(|stat| {
        let dimensions = stat.metric.dimensions.iter().map(|dimension| json!({"Name": dimension.name, "Value": dimension.value}));
        let metric = json!({"Namespace": stat.metric.namespace, "MetricName": stat.metric.metric_name, "Dimensions": Vec::from_iter(dimensions)});
        json!({"Metric": metric, "Period": period.unwrap_or(USUAL_PERIOD), "Stat": stat.stat, "Unit": stat.unit})
    });
    let with_nulls = json!({
        "Id": query.id, "Expression": query.expression, "Period": period.filter(|_| stat.is_none()), "MetricStat": stat,
        "Label": query.label, "ReturnData": query.return_data, "AccountId": query.account_id,
    });
    // A merge patch leaves its nulls out.
    let mut sent = json!({});
    json_patch::merge(&mut sent, &with_nulls);
    sent
}

async fn fetch((session, signer): &Server<'_>, body: &Value) -> Result<Page, ProviderError> {
    let request = session.client.post(session.url.clone()).body(body.to_string());
    let request = request.header("content-type", "application/x-amz-json-1.0").header("x-amz-target", TARGET);
    let answer = session.send(request, Some(signer)).await?;
    Ok(page(answer.status(), answer.body()).map_err(|error| session.redact(error))?)
}

fn page(status: StatusCode, body: &[u8]) -> Result<Page, ProviderError> {
    if status.is_success() {
        return serde_json::from_slice(body).map_err(|_| Error::NotCloudWatch.into());
    }
    let fault: Value = serde_json::from_slice(body).unwrap_or_default();
    let kind = fault["__type"].as_str().and_then(|kind| kind.rsplit('#').next());
    let words = fault["message"].as_str().or(fault["Message"].as_str()).unwrap_or_default();
    Err(http::Error::Refused(status, kind.map(|kind| format!("{kind}: {words}"))).into())
}

/// A later page goes on with a series, and has the last word on its status.
fn merge(all: &mut Vec<Series>, page: Vec<Series>) {
    let earlier = all.len();
    for more in page {
        match all[..earlier].iter_mut().find(|series| (&series.id, &series.label) == (&more.id, &more.label)) {
            Some(series) => {
                series.timestamps.extend(more.timestamps);
                series.values.extend(more.values);
                series.messages.extend(more.messages);
                series.status_code = more.status_code;
            }
            None => all.push(more),
        }
    }
}

fn check_complete(all: &[Series]) -> Result<(), Error> {
    let Some(series) = all.iter().find(|series| series.status_code != "Complete") else { return Ok(()) };
    let words = series.messages.first().map(|message| format!(": {}", message.value)).unwrap_or_default();
    Err(Error::Incomplete { id: series.id.clone(), status: series.status_code.clone(), words })
}

fn suited_to(query: &DataQuery) -> Aggregator {
    let function = || query.expression.as_deref()?.trim_start().strip_prefix("SELECT ")?.split('(').next();
    match query.metric_stat.as_ref().map(|stat| stat.stat.as_str()).or_else(function).unwrap_or_default().trim() {
        "Sum" | "SampleCount" | "SUM" | "COUNT" => Aggregator::Sum,
        "Minimum" | "MIN" => Aggregator::Min,
        "Maximum" | "MAX" => Aggregator::Max,
        // Percentiles cannot be averaged.
        stat if stat.starts_with('p') => Aggregator::Max,
        _ => Aggregator::Avg,
    }
}

fn number(all: &[Series], id: &Option<String>, aggregator: Aggregator) -> Result<Option<f64>, Error> {
    let series = match all.iter().filter(|series| Some(&series.id) == id.as_ref()).collect::<Vec<_>>()[..] {
        [] => return Ok(None),
        [one] => one,
        ref many => return Err(Error::SeveralSeries(many.len())),
    };
    let values = series.values.iter().copied();
    Ok(match aggregator {
        Aggregator::Min => values.reduce(f64::min),
        Aggregator::Max => values.reduce(f64::max),
        Aggregator::Sum => values.reduce(|sum, value| sum + value),
        Aggregator::Last => {
            series.timestamps.iter().zip(values).max_by(|a, b| a.0.total_cmp(b.0)).map(|(_, value)| value)
        }
        _ => values.reduce(|sum, value| sum + value).map(|sum| sum / series.values.len() as f64),
    })
}

/// Nil if any is empty, since a condition on all of its values would then hold.
fn results(data: &[DataQuery], all: &[Series]) -> condition::Found {
    let mut results = Vec::new();
    for query in data.iter().filter(|query| query.return_data != Some(false)) {
        let series: Vec<&Series> = all.iter().filter(|series| series.id == query.id).collect();
        if series.is_empty() || series.iter().any(|series| series.values.is_empty()) {
            return condition::Found::Nil;
        }
        results.extend(series);
    }
    condition::from_json(&json!(results))
}
