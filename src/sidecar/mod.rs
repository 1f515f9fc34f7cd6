//! The analysis engine as a small HTTP service. It needs no Kubernetes API, and stores nothing.

mod routes;
mod runs;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use tokio::net::TcpListener;

use crate::api::Analysis;
use crate::plan::documents::NamedTemplate;
use crate::runner::Runner;
use crate::telemetry::Telemetry;
use runs::Runs;

pub type Load = Box<dyn Fn() -> Result<Vec<NamedTemplate>, String> + Send + Sync>;

pub struct Settings {
    pub token: Option<String>,
    /// The pace of every run.
    pub analysis: Analysis,
    /// For a run that names none.
    pub namespace: String,
    pub max_runs: usize,
}

pub struct Sidecar {
    settings: Settings,
    runner: Runner,
    telemetry: Arc<Telemetry>,
    load: Load,
    /// The last that could be used.
    templates: Mutex<Arc<Vec<NamedTemplate>>>,
    runs: Mutex<Runs>,
}

impl Sidecar {
    pub fn new(settings: Settings, runner: Runner, load: Load) -> Result<Self, String> {
        let templates = Mutex::new(Arc::new(usable(load()?, &settings, &runner)?));
        Ok(Self { settings, telemetry: runner.telemetry.clone(), runner, load, templates, runs: Mutex::default() })
    }

    pub async fn serve(self, listener: TcpListener) -> Result<(), String> {
        self.telemetry.ready.store(true, Ordering::Relaxed);
        tracing::info!("listening on http://{}", listener.local_addr().map_err(|error| error.to_string())?);
        let this = Arc::new(self);
        this.telemetry.show(Some(this.clone()));
        axum::serve(listener, routes::router(this)).await.map_err(|error| error.to_string())
    }

    /// The files as they are now. If they cannot be used, the last that could, and why.
    fn templates(&self) -> (Arc<Vec<NamedTemplate>>, Option<String>) {
        let loaded = (self.load)().and_then(|templates| usable(templates, &self.settings, &self.runner));
        self.telemetry.reloads.get_or_create(&[("result", if loaded.is_ok() { "ok" } else { "error" }.into())]).inc();
        let mut templates = self.templates.lock();
        let warning = loaded
            .map(|loaded| *templates = Arc::new(loaded))
            .err()
            .map(|fault| format!("the templates are as they were before a bad edit: {fault}"));
        warning.as_ref().inspect(|warning| tracing::warn!("{warning}"));
        (templates.clone(), warning)
    }
}

/// Callers give the arguments, so every template is held to a cluster template's rule: they cannot steer its requests.
fn usable(
    mut templates: Vec<NamedTemplate>,
    settings: &Settings,
    runner: &Runner,
) -> Result<Vec<NamedTemplate>, String> {
    if templates.is_empty() {
        return Err("found no template of ours, Argo Rollouts' or Flagger's: check the files".into());
    }
    templates.iter_mut().for_each(|template| template.spec.is_served = true);
    for (index, template) in templates.iter().enumerate() {
        if templates[..index].iter().any(|earlier| earlier.name == template.name) {
            return Err(format!("two templates are named {}: rename one", template.name));
        }
        // One that waits for a caller's arguments is checked when it has them.
        let planned =
            crate::plan::of_template(template, &templates, Default::default(), &settings.analysis, &runner.reach);
        if let Some(problem) = planned.err().filter(|problem| !problem.field.starts_with("spec.analysis.templates[0]."))
        {
            return Err(runs::worded(problem));
        }
    }
    Ok(templates)
}
