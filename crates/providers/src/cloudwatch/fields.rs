//! The fields of a metric that is read from CloudWatch.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Aggregator, MAX_QUERY_BYTES, MAX_QUERY_PARTS, SecretRef};
use haldane_base::{Scalar, schema};

/// How to read a metric from CloudWatch.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CloudWatch {
    /// Such as `eu-west-1`. The default is `AWS_REGION`, or that of the AWS profile.
    #[schemars(length(max = 256))]
    pub region: Option<String>,
    /// A Secret with `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. The default is haldane's own AWS identity.
    pub secret_ref: Option<SecretRef>,
    /// The queries of GetMetricData.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_QUERY_PARTS))]
    pub queries: Vec<DataQuery>,
    /// The id of one of the `queries`, or an expression. Without it, a condition reads the results of them all.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub query: Option<String>,
    /// The same, for a count of bad requests. The metric's value is the good share of `total`.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub bad: Option<String>,
    /// The same, for a count of all requests.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub total: Option<String>,
    /// How the points of `query` become one number: `avg`, `min`, `max`, `sum` or `last`. The default suits its `stat`.
    pub aggregator: Option<Aggregator>,
    /// Read this far back each time, such as `5m` or `10 intervals`, and not only since the last verdict.
    pub window: Option<Scalar>,
    /// Windows end this long ago, because points arrive late. The default is `60s`.
    #[schemars(schema_with = "schema::duration")]
    pub lag: Option<Scalar>,
}

/// One query of GetMetricData.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "")]
pub struct DataQuery {
    /// Its name in expressions, which starts with a lower-case letter.
    #[schemars(length(max = 255))]
    pub id: String,
    /// Metric math, a search or a Metrics Insights query.
    #[schemars(length(max = MAX_QUERY_BYTES))]
    pub expression: Option<String>,
    /// One statistic of one metric.
    pub metric_stat: Option<MetricStat>,
    /// The seconds of each of an expression's points.
    pub period: Option<Scalar>,
    /// Its label in the results.
    #[schemars(length(max = 1024))]
    pub label: Option<String>,
    /// Whether a condition's `result` has it. The default is true.
    pub return_data: Option<bool>,
    /// The account that has the metric, for a monitoring account.
    pub account_id: Option<Scalar>,
}

/// One statistic of one CloudWatch metric.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MetricStat {
    /// Which metric.
    pub metric: AwsMetric,
    /// The seconds of each point. The default is 60.
    pub period: Option<Scalar>,
    /// Such as `Sum`, `Average` or `p99`.
    #[schemars(length(max = 256))]
    pub stat: String,
    /// Read only the points that have this unit.
    #[schemars(length(max = 256))]
    pub unit: Option<String>,
}

/// The namespace, name and dimensions of a CloudWatch metric.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AwsMetric {
    /// Such as `AWS/ApplicationELB`.
    #[schemars(length(max = 255))]
    pub namespace: String,
    /// Such as `RequestCount`.
    #[schemars(length(max = 255))]
    pub metric_name: String,
    /// All of the metric's dimensions.
    #[serde(default)]
    #[schemars(length(max = 30))]
    pub dimensions: Vec<Dimension>,
}

/// One dimension of a CloudWatch metric.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Dimension {
    /// The dimension's name.
    #[schemars(length(max = 255))]
    pub name: String,
    /// Its value, such as `{{ workload }}`.
    pub value: Scalar,
}

impl DataQuery {
    /// The texts that are each one value, whatever they hold.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let of_stat = self.metric_stat.iter_mut().flat_map(|MetricStat { metric, period, stat, unit }| {
            let dimensions = metric.dimensions.iter_mut().flat_map(|Dimension { name, value }| [name, &mut value.0]);
            let optional = unit.iter_mut().chain(period.iter_mut().map(|period| &mut period.0));
            [&mut metric.namespace, &mut metric.metric_name, stat].into_iter().chain(dimensions).chain(optional)
        });
        let scalars = self.period.iter_mut().chain(&mut self.account_id).map(|scalar| &mut scalar.0);
        of_stat.chain(scalars).chain(&mut self.label)
    }

    /// The texts that may tell the sides apart.
    pub fn templates(&self) -> impl Iterator<Item = &String> {
        let of_metric = self.metric_stat.iter().flat_map(|MetricStat { metric, .. }| {
            let dimensions = metric.dimensions.iter().map(|dimension| &dimension.value.0);
            [&metric.namespace, &metric.metric_name].into_iter().chain(dimensions)
        });
        of_metric.chain(&self.expression)
    }

    /// The period, wherever it is written.
    pub fn period(&self) -> &Option<Scalar> {
        self.metric_stat.as_ref().map_or(&self.period, |stat| &stat.period)
    }
}
