//! The analysis engine as a small HTTP service. It needs no Kubernetes API, and stores nothing.

mod flagger;
mod order;
mod routes;
mod runs;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use crate::runner::Runner;
use crate::telemetry::Telemetry;
use haldane_api::Analysis;
use haldane_core::plan::documents::NamedTemplate;
use haldane_core::plan::{self, Problem, Reach};
use runs::Runs;

/// Reads the templates from their files, as they are now.
pub type LoadTemplates = Box<dyn Fn() -> Result<Vec<NamedTemplate>, Box<dyn std::error::Error>> + Send + Sync>;

/// Why the files of templates cannot be served.
#[derive(Debug, thiserror::Error)]
pub enum TemplateError {
    #[error(transparent)]
    Unreadable(#[from] Box<dyn std::error::Error>),
    #[error("found no template of ours, Argo Rollouts' or Flagger's: check the files")]
    NoTemplate,
    #[error("two templates are named {0}: rename one")]
    SameName(String),
    #[error("{}", runs::worded(.0))]
    Invalid(Problem),
}

/// What the command line sets for the whole sidecar.
pub struct Settings {
    pub token: Option<String>,
    /// The pace of every run.
    pub analysis: Analysis,
    /// The namespace of a run that names none.
    pub namespace: String,
    pub max_runs: usize,
}

/// The sidecar's templates and runs.
pub struct Sidecar {
    settings: Settings,
    runner: Runner,
    telemetry: Arc<Telemetry>,
    load: LoadTemplates,
    /// The last templates that could be used.
    templates: Mutex<Arc<Vec<NamedTemplate>>>,
    runs: Mutex<Runs>,
}

impl Sidecar {
    /// Loads the templates, and refuses to start on any that cannot be used.
    pub fn new(settings: Settings, runner: Runner, load: LoadTemplates) -> Result<Self, TemplateError> {
        let templates = Mutex::new(usable(&load, &settings.analysis, &runner.reach)?);
        Ok(Self { settings, telemetry: runner.telemetry.clone(), runner, load, templates, runs: Mutex::default() })
    }

    /// Answers requests on `listener` until the future is dropped.
    pub async fn serve(self, mut listener: TcpListener) -> std::io::Result<()> {
        self.telemetry.ready.store(true, Ordering::Relaxed);
        tracing::info!("listening on http://{}", listener.local_addr()?);
        let this = Arc::new(self);
        this.telemetry.show(Some(this.clone()));
        let service = TowerToHyperService::new(routes::router(this));
        // `axum::serve` has no time limit for a request's headers.
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(routes::READ_TIME);
        loop {
            let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
            tokio::spawn(http.serve_connection(TokioIo::new(stream), service.clone()));
        }
    }

    /// The files as they are now. If they cannot be used, the last that could, and why.
    fn templates(&self) -> (Arc<Vec<NamedTemplate>>, Option<String>) {
        let loaded = usable(&self.load, &self.settings.analysis, &self.runner.reach);
        self.telemetry.reloads.get_or_create(&[("result", if loaded.is_ok() { "ok" } else { "error" }.into())]).inc();
        let mut templates = self.templates.lock();
        let fault = loaded.map(|loaded| *templates = loaded).err();
        let warning = fault.map(|fault| format!("the templates are as they were before a bad edit: {fault}"));
        if let Some(warning) = &warning {
            tracing::warn!("{warning}");
        }
        (templates.clone(), warning)
    }
}

/// Loads and checks the templates. Callers give the arguments, so every template is held to a cluster template's rule:
/// they cannot steer its requests.
fn usable(load: &LoadTemplates, pace: &Analysis, reach: &Reach) -> Result<Arc<Vec<NamedTemplate>>, TemplateError> {
    let mut templates = load()?;
    if templates.is_empty() {
        return Err(TemplateError::NoTemplate);
    }
    templates.iter_mut().for_each(|template| template.spec.is_served = true);
    for (index, template) in templates.iter().enumerate() {
        if templates[..index].iter().any(|earlier| earlier.name == template.name) {
            return Err(TemplateError::SameName(template.name.clone()));
        }
        // One that waits for a caller's arguments is checked when it has them.
        let is_own = |problem: &Problem| !problem.field.starts_with("spec.analysis.templates[0].");
        let problem = plan::of_template(template, &templates, Default::default(), pace, reach).err();
        if let Some(problem) = problem.filter(is_own) {
            return Err(TemplateError::Invalid(problem));
        }
    }
    Ok(Arc::new(templates))
}
