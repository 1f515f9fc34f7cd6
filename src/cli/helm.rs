//! `haldane helm`

use std::cell::RefCell;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::gate::Tuning;
use super::providers::LocalProviders;
use super::screen::{self, Screen, plain, print};
use super::{Connection, Error, Exit, Output, command, files, values, view};
use crate::base::{Span, Time};
use crate::helm::{self, Change, Checks, Event, Helm, Instances, Release, Report, Stop};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Install a canary, analyse it, and promote the chart; undo it all on any failure
    Upgrade {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        chart: Chart,
        #[command(flatten)]
        canary: Canary,
        #[command(flatten)]
        promotion: Promotion,
        /// After the analysis, wait for `haldane helm approve`
        #[arg(long)]
        approval: bool,
        /// How long to wait for it
        #[arg(long, value_name = "DURATION", default_value = "1h", requires = "approval", value_parser = values::duration_from(Span::secs(1)))]
        approval_timeout: Span,
    },
    /// Install the canary's release, and leave it running
    Deploy {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        chart: Chart,
        #[command(flatten)]
        canary: Canary,
    },
    /// Remove the canary's release
    Delete(Target),
    /// Remove the canary and upgrade the stable release; roll it back on a failure
    Promote {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        chart: Chart,
        #[command(flatten)]
        promotion: Promotion,
    },
    /// Remove the canary, and undo the last promotion
    Rollback {
        #[command(flatten)]
        target: Target,
        /// Flags for helm, of which --force-conflicts and --no-hooks apply
        #[arg(last = true)]
        helm_flags: Vec<OsString>,
    },
    /// Let the run that waits for an approval go on
    Approve {
        /// The stable release
        #[arg(value_parser = values::release)]
        release: String,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// The stable release
    #[arg(value_parser = values::release)]
    release: String,
    /// How long each of helm's waits may take
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::duration_from(Span::secs(1)))]
    timeout: Span,
    /// Do not wait for the pods to be ready
    #[arg(long)]
    skip_wait: bool,
    /// The helm program
    #[arg(long, value_name = "PATH", env = "HALDANE_HELM", default_value = "helm")]
    helm: PathBuf,
    /// A variable for helm, beside those that it inherits; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::key_value)]
    env: Vec<(String, String)>,
    /// With json, one object at the end, and the steps on standard error
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

#[derive(clap::Args)]
pub struct Chart {
    /// The chart, as helm takes it
    #[arg(value_parser = values::chart)]
    chart: String,
    /// A file of values; repeatable, and - is standard input
    #[arg(short = 'f', long, value_name = "FILE")]
    values: Vec<PathBuf>,
    /// A value, as helm's --set takes it; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Stable's Deployment to canary, if the chart has several workloads
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    workload: Option<String>,
    /// Run the chart's tests, on the canary and on the promoted release
    #[arg(long)]
    test: bool,
    /// Go on though the release's last revision failed
    #[arg(long)]
    ignore_failed_history: bool,
    /// Let the chart's `lookup` read the cluster when the canary is rendered
    #[arg(long)]
    server_render: bool,
    /// Print what is installed, with Secrets redacted
    #[arg(long)]
    print_manifests: bool,
    /// Check and say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Flags for `helm upgrade`, such as --version
    #[arg(last = true)]
    helm_flags: Vec<String>,
}

#[derive(clap::Args)]
pub struct Canary {
    /// The canary's pods: a count, or a percentage of stable's, rounded up
    #[arg(long, value_name = "N|N%", default_value = "1")]
    instances: Instances,
    /// A kind that the canary is to get its own objects of, such as ExternalSecret; repeatable. They are deleted with it
    #[arg(long, value_name = "KIND")]
    copy_kind: Vec<String>,
    /// Run the chart's upgrade hooks, such as migrations, for the canary too
    #[arg(long)]
    canary_hooks: bool,
}

#[derive(clap::Args)]
pub struct Promotion {
    /// A file of analysis templates; repeatable
    #[arg(long, value_name = "FILE")]
    analysis: Vec<PathBuf>,
    #[command(flatten)]
    tuning: Tuning,
    #[command(flatten)]
    providers: LocalProviders,
    /// Do not uninstall a first install that fails
    #[arg(long)]
    keep_failed_install: bool,
}

impl Promotion {
    fn gate(&self, approval: Option<Span>) -> Result<Checks, Error> {
        let planned = || {
            let runner = self.providers.runner()?;
            Ok::<_, Error>((self.tuning.plan(&self.analysis, &runner.reach)?.0, runner))
        };
        Ok(Checks { metrics: (!self.analysis.is_empty()).then(planned).transpose()?, approval })
    }
}

impl Chart {
    fn change(&self, canary: Option<&Canary>, promotion: Option<&Promotion>, folder: &Path) -> Result<Change, Error> {
        let mut flags = Vec::<OsString>::new();
        for (index, path) in self.values.iter().enumerate() {
            // Helm reads them several times, and a pipe gives them once.
            let copy = (path.as_os_str() == "-" || path.exists() && !path.is_file())
                .then(|| folder.join(format!("values-{index}.yaml")));
            let copied = copy.as_ref().map(|copy| std::fs::write(copy, files::whole(path)?)).transpose();
            copied.map_err(|error| Error::input(format!("-f {}: {error}", path.display())))?;
            flags.extend(["--values".into(), copy.unwrap_or(path.clone()).into()]);
        }
        flags.extend(
            self.set.iter().map(|value| format!("--set={value}")).chain(self.helm_flags.clone()).map(OsString::from),
        );
        Ok(Change {
            chart: self.chart.clone(),
            flags,
            workload: self.workload.clone(),
            instances: canary.map_or(Instances::Count(1), |canary| canary.instances),
            more_kinds: canary.map(|canary| canary.copy_kind.clone()).unwrap_or_default(),
            runs_canary_hooks: canary.is_some_and(|canary| canary.canary_hooks),
            runs_tests: self.test,
            renders_on_server: self.server_render,
            ignores_failed_history: self.ignore_failed_history,
            keeps_failed_install: promotion.is_some_and(|promotion| promotion.keep_failed_install),
            shows_manifests: self.print_manifests,
        })
    }
}

fn error(stop: &Stop) -> Error {
    let exit = match stop {
        Stop::Refused(_) => Exit::WrongInput,
        Stop::Failed(_) => Exit::Failed,
        Stop::Undecided(_) => Exit::Undecided,
        Stop::CouldNotRun(_) => Exit::CouldNotRun,
    };
    Error(exit, stop.message().into())
}

fn show(event: Event, output: Output, gate: &Checks, screen: &mut Screen) {
    let line = |words: &str| format!("{} {}", screen::clock(Time::now()), plain(words));
    match (event, output) {
        (Event::Warning(warning), _) => screen::warn(&warning),
        (Event::Step(words), Output::Json) => screen::note(&words),
        (Event::Look(progress), Output::Json) => screen::note(progress.message),
        (Event::Manifests(_), Output::Json) => {}
        (Event::Manifests(manifests), Output::Text) => print(manifests.trim_end()),
        (Event::Step(words), Output::Text) => {
            *screen = Screen::default();
            print(&line(&words));
        }
        (Event::Look(progress), Output::Text) => {
            let table = view::metrics(gate.metrics.as_ref().map_or(&[], |(plan, _)| &plan.gates), progress.metrics);
            screen.draw([vec![plain(progress.message), String::new()], table].concat(), plain(progress.message));
        }
    }
}

async fn approve(release: &str, connection: &Connection) -> Result<Exit, Error> {
    let client = connection.client().await?;
    helm::approve(client.clone(), release, &command::who_am_i(&client).await?).await.map_err(|stop| error(&stop))?;
    print(&format!("The canary of {release} is approved."));
    Ok(Exit::Passed)
}

pub async fn run(action: Action, connection: &Connection) -> Result<Exit, Error> {
    let (target, chart, canary, promotion, approval) = match &action {
        Action::Approve { release } => return approve(release, connection).await,
        Action::Upgrade { promotion, approval: false, .. } if promotion.analysis.is_empty() => {
            return Err(Error::input("nothing could stop a bad release: give --analysis, or --approval"));
        }
        Action::Upgrade { target, chart, canary, promotion, approval, approval_timeout } => {
            (target, Some(chart), Some(canary), Some(promotion), approval.then_some(*approval_timeout))
        }
        Action::Deploy { target, chart, canary } => (target, Some(chart), Some(canary), None, None),
        Action::Promote { target, chart, promotion } => (target, Some(chart), None, Some(promotion), None),
        Action::Delete(target) | Action::Rollback { target, .. } => (target, None, None, None, None),
    };
    helm::check_flags(chart.map_or(&[], |chart| &chart.helm_flags), &target.env).map_err(Error::input)?;
    if connection.namespace.is_none() && std::env::var_os("HELM_NAMESPACE").is_some_and(|name| !name.is_empty()) {
        return Err(Error::input("HELM_NAMESPACE is set, and haldane does not read it: give -n"));
    }
    let gate = promotion.map(|promotion| promotion.gate(approval)).transpose()?.unwrap_or_default();
    let folder = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir()
        .map_err(Error::could_not_run)?;
    let change = chart.map(|chart| chart.change(canary, promotion, folder.path())).transpose()?;
    let client = connection.client().await?;
    let (name, namespace, screen) = (target.release.clone(), client.default_namespace().to_owned(), RefCell::default());
    let release = Release {
        report: RefCell::new(Report { release: name.clone(), namespace: namespace.clone(), ..Report::default() }),
        helm: Helm {
            program: target.helm.clone(),
            namespace,
            context: connection.context.clone(),
            kubeconfig: connection.kubeconfig.clone(),
            environment: target.env.clone(),
            timeout: target.timeout,
            waits: !target.skip_wait,
        },
        tell: &|event| show(event, target.output, &gate, &mut screen.borrow_mut()),
        name,
        client,
        folder,
    };

    let signal = super::stop_signal()?;
    let done = match (&action, &change) {
        (_, Some(change)) if chart.is_some_and(|chart| chart.dry_run) => tokio::select! {
            done = release.rehearse(change, &gate, canary.is_some()) => done,
            () = signal => Err(Stop::Undecided("it was interrupted".into())),
        },
        (Action::Upgrade { .. }, Some(change)) => release.upgrade(change, &gate, signal).await,
        (Action::Deploy { .. }, Some(change)) => release.deploy(change, signal).await,
        (_, Some(change)) => release.promote(change, &gate, signal).await,
        (Action::Rollback { helm_flags, .. }, None) => release.roll_back(helm_flags, signal).await,
        (_, None) => release.delete(signal).await,
    };
    let mut report = release.report.take();
    done.as_ref().err().inspect(|stop| report.message = stop.message().into());
    match target.output {
        Output::Json => screen::print_json(&report),
        Output::Text if done.is_ok() => print(&format!("{}: {}", report.state, plain(&report.message))),
        Output::Text => {}
    }
    done.map(|()| Exit::Passed).map_err(|stop| error(&stop))
}
