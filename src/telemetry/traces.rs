//! Sends finished spans over OTLP. A span may have begun in another process, so it is built whole
//! and not through a tracer. A thread sends them from a bounded queue, which drops and never blocks.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, Key, KeyValue, SpanId, TraceId};
use opentelemetry_otlp::{Protocol, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{BatchSpanProcessor, Config, SamplingDecision, ShouldSample, SpanData, SpanProcessor};

use haldane_base::Time;

const DRAIN_TIME: Duration = Duration::from_secs(2);

/// A finished span of a trace. Its ids are in hex.
pub struct TraceSpan {
    pub trace_id: String,
    pub id: String,
    pub parent_id: Option<String>,
    pub name: String,
    pub began: Time,
    pub ended: Time,
    pub attributes: Vec<KeyValue>,
    pub error: Option<String>,
}

/// The exporter of spans, with its sampler.
pub struct Traces {
    processor: Arc<BatchSpanProcessor>,
    sampler: Box<dyn ShouldSample>,
}

/// Why the `OTEL_*` variables cannot be followed.
#[derive(Debug, thiserror::Error)]
pub enum TracesError {
    #[error("OTEL_TRACES_EXPORTER: `{0}` is not supported: use otlp or none")]
    Exporter(String),
    #[error("{name}: `{value}` is not supported: use http/protobuf, usually on port 4318")]
    Protocol { name: String, value: String },
    #[error("{0}: it is not an HTTP URL: write one such as http://collector:4318")]
    Endpoint(String),
    #[error("check the OTEL_EXPORTER_OTLP_* variables: {0}")]
    Build(#[from] opentelemetry_otlp::ExporterBuildError),
}

/// Whether the `OTEL_*` variables ask for traces. The exporter would pass over a protocol that it lacks.
fn is_wanted(variable: impl Fn(&str) -> Option<String>) -> Result<bool, TracesError> {
    let setting = |name: String| variable(&name).filter(|value| !value.is_empty()).map(|value| (name, value));
    let otlp =
        |what| setting(format!("OTEL_EXPORTER_OTLP_TRACES_{what}")).or(setting(format!("OTEL_EXPORTER_OTLP_{what}")));
    let is_on = match setting("OTEL_TRACES_EXPORTER".into()).as_ref().map(|(_, value)| value.as_str()) {
        _ if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) => false,
        Some("none") => false,
        Some("otlp") => true,
        Some(other) => return Err(TracesError::Exporter(other.into())),
        None => otlp("ENDPOINT").is_some(),
    };
    if let Some((name, value)) = otlp("PROTOCOL").filter(|(_, value)| is_on && !value.starts_with("http/")) {
        return Err(TracesError::Protocol { name, value });
    }
    match otlp("ENDPOINT").filter(|_| is_on) {
        Some((name, value)) if haldane_core::plan::parse_address(&value).is_err() => Err(TracesError::Endpoint(name)),
        _ => Ok(is_on),
    }
}

/// The standard's default is protobuf, where the exporter's own is JSON.
fn protocol(variable: impl Fn(&str) -> Option<String>) -> Protocol {
    let names = ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"];
    let asked = names.into_iter().filter_map(variable).find(|value| !value.is_empty());
    if asked.as_deref() == Some("http/json") { Protocol::HttpJson } else { Protocol::HttpBinary }
}

fn resource() -> Resource {
    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    let given = Resource::builder().build().get(&Key::new("service.name")).map(|name| name.to_string());
    let name = given.filter(|name| !name.starts_with("unknown_service")).unwrap_or("haldane".into());
    Resource::builder().with_service_name(name).with_attribute(version).build()
}

impl Traces {
    /// The exporter that the `OTEL_*` variables ask for, or `None` if they ask for none.
    pub fn from_environment() -> Result<Option<Self>, TracesError> {
        if !is_wanted(|name| std::env::var(name).ok())? {
            return Ok(None);
        }
        let protocol = protocol(|name| std::env::var(name).ok());
        let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().with_protocol(protocol).build()?;
        let mut processor = BatchSpanProcessor::builder(exporter).build();
        processor.set_resource(&resource());
        Ok(Some(Self { processor: Arc::new(processor), sampler: Config::default().sampler }))
    }

    /// Queues a span, if its trace is sampled.
    pub fn record(&self, span: TraceSpan) {
        let (Ok(trace_id), Ok(id)) = (TraceId::from_hex(&span.trace_id), SpanId::from_hex(&span.id)) else { return };
        // Asked as for a root, so that every span of a trace gets the same answer.
        let sampled = self.sampler.should_sample(None, trace_id, &span.name, &SpanKind::Internal, &[], &[]);
        if sampled.decision != SamplingDecision::RecordAndSample {
            return;
        }
        let time = |time: Time| SystemTime::UNIX_EPOCH + Duration::from(time - Time(0));
        self.processor.on_end(SpanData {
            span_context: SpanContext::new(trace_id, id, TraceFlags::SAMPLED, false, TraceState::NONE),
            parent_span_id: span.parent_id.and_then(|id| SpanId::from_hex(&id).ok()).unwrap_or(SpanId::INVALID),
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: span.name.into(),
            start_time: time(span.began.min(span.ended)),
            end_time: time(span.ended),
            attributes: span.attributes,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: span.error.map_or(Status::Unset, Status::error),
            instrumentation_scope: InstrumentationScope::builder("haldane").build(),
        });
    }

    /// Gives what is queued a moment to leave.
    pub async fn drain(&self) {
        let processor = self.processor.clone();
        let _ = tokio::task::spawn_blocking(move || processor.shutdown_with_timeout(DRAIN_TIME)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traces_go_as_protobuf_unless_json_is_asked_for() {
        for (asked, want) in [(None, Protocol::HttpBinary), (Some("http/json"), Protocol::HttpJson)] {
            assert_eq!(protocol(|name| asked.filter(|_| !name.contains("TRACES")).map(String::from)), want);
        }
    }

    #[test]
    fn traces_are_sent_only_when_asked_for_and_what_cannot_work_is_named() {
        let cases = [
            ("", Ok(false)),
            ("EXPORTER_OTLP_ENDPOINT=", Ok(false)),
            ("EXPORTER_OTLP_PROTOCOL=grpc", Ok(false)),
            ("TRACES_EXPORTER=otlp", Ok(true)),
            ("EXPORTER_OTLP_TRACES_ENDPOINT=http://c/v1/traces", Ok(true)),
            ("EXPORTER_OTLP_ENDPOINT=http://c SDK_DISABLED=TRUE", Ok(false)),
            ("EXPORTER_OTLP_ENDPOINT=http://c TRACES_EXPORTER=none", Ok(false)),
            ("TRACES_EXPORTER=otlp EXPORTER_OTLP_PROTOCOL=grpc EXPORTER_OTLP_TRACES_PROTOCOL=http/json", Ok(true)),
            ("TRACES_EXPORTER=otlp EXPORTER_OTLP_PROTOCOL=grpc", Err("OTEL_EXPORTER_OTLP_PROTOCOL")),
            ("EXPORTER_OTLP_ENDPOINT=collector:4318", Err("OTEL_EXPORTER_OTLP_ENDPOINT")),
            ("TRACES_EXPORTER=zipkin", Err("OTEL_TRACES_EXPORTER")),
        ];
        for (variables, want) in cases {
            let variable = |name: &str| {
                variables.split(' ').find_map(|pair| pair.strip_prefix(&format!("{}=", &name[5..]))).map(String::from)
            };
            let found = is_wanted(variable).map_err(|error| error.to_string());
            assert_eq!(found.as_ref().copied().map_err(|error| error.split(':').next().unwrap()), want, "{variables}");
        }
    }
}
