//! `haldane helm`

use std::cell::RefCell;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::gate::PlanArgs;

use super::screen::{self, Screen, plain, print};
use super::{Connection, Error, Exit, Output, files, values, view};
use crate::clock;
use crate::helm::{self, ChartChange, Checks, Event, Helm, HelmRelease, Instances, Report, Stop};
use haldane_base::Span;

/// The subcommands of `haldane helm`.
#[derive(clap::Subcommand)]
pub enum HelmCommand {
    /// Install a canary, analyse it, and promote the chart; undo it all on any failure
    Upgrade {
        #[command(flatten)]
        target: ReleaseArgs,
        #[command(flatten)]
        chart: ChartArgs,
        #[command(flatten)]
        canary: CanaryArgs,
        #[command(flatten)]
        promotion: PromotionArgs,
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
        target: ReleaseArgs,
        #[command(flatten)]
        chart: ChartArgs,
        #[command(flatten)]
        canary: CanaryArgs,
    },
    /// Remove the canary's release
    Delete(ReleaseArgs),
    /// Remove the canary and upgrade the stable release; roll it back on a failure
    Promote {
        #[command(flatten)]
        target: ReleaseArgs,
        #[command(flatten)]
        chart: ChartArgs,
        #[command(flatten)]
        promotion: PromotionArgs,
    },
    /// Remove the canary, and undo the last promotion
    Rollback {
        #[command(flatten)]
        target: ReleaseArgs,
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

/// The arguments that name the release, and say how to run helm.
#[derive(clap::Args)]
pub struct ReleaseArgs {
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

/// The arguments that name the new chart and its values.
#[derive(clap::Args)]
pub struct ChartArgs {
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

/// The flags that shape the canary's release.
#[derive(clap::Args)]
pub struct CanaryArgs {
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

/// The flags that decide whether a chart is promoted, and what becomes of a failed first install.
#[derive(clap::Args)]
pub struct PromotionArgs {
    /// A file of analysis templates; repeatable
    #[arg(long, value_name = "FILE")]
    analysis: Vec<PathBuf>,
    #[command(flatten)]
    plan_args: PlanArgs,

    /// Do not uninstall a first install that fails
    #[arg(long)]
    keep_failed_install: bool,
}

impl ChartArgs {
    fn change(
        &self,
        canary: Option<&CanaryArgs>,
        promotion: Option<&PromotionArgs>,
        folder: &Path,
    ) -> Result<ChartChange, Error> {
        let mut flags = Vec::<OsString>::new();
        for (index, path) in self.values.iter().enumerate() {
            // Helm reads them several times, and a pipe gives them once.
            let mut file = path.clone();
            if files::is_stream(path) {
                file = folder.join(format!("values-{index}.yaml"));
                let copied = files::whole(path).and_then(|bytes| std::fs::write(&file, bytes));
                copied.map_err(|error| Error::input(format!("-f {}: {error}", path.display())))?;
            }
            flags.extend(["--values".into(), file.into()]);
        }
        flags.extend(self.set.iter().map(|value| format!("--set={value}").into()));
        flags.extend(self.helm_flags.iter().map(OsString::from));
        Ok(ChartChange {
            chart: self.chart.clone(),
            flags,
            workload: self.workload.clone(),
            instances: canary.map(|canary| canary.instances),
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

fn show(event: Event, output: Output, checks: &Checks, screen: &mut Screen) {
    let line = |words: &str| format!("{} {}", clock::now().to_the_second(), plain(words));
    match (event, output) {
        (Event::Warning(warning), _) => screen::warn(&warning),
        (Event::Announcement(words), Output::Json) => screen::note(&words),
        (Event::Progress(progress), Output::Json) => screen::note(progress.message),
        (Event::Manifests(_), Output::Json) => {}
        (Event::Manifests(manifests), Output::Text) => print(manifests.trim_end()),
        (Event::Announcement(words), Output::Text) => {
            *screen = Screen::default();
            print(&line(&words));
        }
        (Event::Progress(progress), Output::Text) => {
            let table = view::metrics(checks.metrics.as_ref().map_or(&[], |(plan, _)| &plan.gates), progress.metrics);
            screen.draw([vec![plain(progress.message), String::new()], table].concat(), plain(progress.message));
        }
    }
}

async fn approve(release: &str, connection: &Connection) -> Result<Exit, Error> {
    let client = connection.client().await?;
    helm::approve(client.clone(), release, &crate::commands::user_name(&client).await?).await?;
    print(&format!("The canary of {release} is approved."));
    Ok(Exit::Passed)
}

/// Runs one subcommand of `haldane helm`, and prints its progress and its report.
pub async fn run(action: HelmCommand, connection: &Connection) -> Result<Exit, Error> {
    let (target, chart, canary, promotion, approval) = match &action {
        HelmCommand::Approve { release } => return approve(release, connection).await,
        HelmCommand::Upgrade { promotion, approval: false, .. } if promotion.analysis.is_empty() => {
            return Err(Error::input("nothing could stop a bad release: give --analysis, or --approval"));
        }
        HelmCommand::Upgrade { target, chart, canary, promotion, approval, approval_timeout } => {
            (target, Some(chart), Some(canary), Some(promotion), approval.then_some(*approval_timeout))
        }
        HelmCommand::Deploy { target, chart, canary } => (target, Some(chart), Some(canary), None, None),
        HelmCommand::Promote { target, chart, promotion } => (target, Some(chart), None, Some(promotion), None),
        HelmCommand::Delete(target) | HelmCommand::Rollback { target, .. } => (target, None, None, None, None),
    };
    helm::check_flags(chart.map_or(&[], |chart| &chart.helm_flags), &target.env).map_err(Error::input)?;
    if connection.namespace.is_none() && std::env::var_os("HELM_NAMESPACE").is_some_and(|name| !name.is_empty()) {
        return Err(Error::input("HELM_NAMESPACE is set, and haldane does not read it: give -n"));
    }
    let mut checks = Checks { metrics: None, approval };
    if let Some(PromotionArgs { analysis, plan_args, .. }) =
        promotion.filter(|promotion| !promotion.analysis.is_empty())
    {
        let (plan, runner, _) = plan_args.plan(analysis)?;
        checks.metrics = Some((plan, runner));
    }
    let private = PermissionsExt::from_mode(0o700);
    let folder = tempfile::Builder::new().permissions(private).tempdir().map_err(Error::could_not_run)?;
    let change = chart.map(|chart| chart.change(canary, promotion, folder.path())).transpose()?;
    let client = connection.client().await?;
    let (name, namespace, screen) = (target.release.clone(), client.default_namespace().to_owned(), RefCell::default());
    let release = HelmRelease {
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
        checks: &checks,
        on_event: &|event| show(event, target.output, &checks, &mut screen.borrow_mut()),
        name,
        client,
        folder,
    };

    let signal = super::stop_signal()?;
    let done = match (&action, &change) {
        (_, Some(change)) if chart.is_some_and(|chart| chart.dry_run) => tokio::select! {
            done = release.dry_run(change, canary.is_some()) => done,
            () = signal => Err(Stop::Undecided("it was interrupted".into())),
        },
        (HelmCommand::Upgrade { .. }, Some(change)) => release.upgrade(change, signal).await,
        (HelmCommand::Deploy { .. }, Some(change)) => release.deploy(change, signal).await,
        (_, Some(change)) => release.promote(change, signal).await,
        (HelmCommand::Rollback { helm_flags, .. }, None) => release.roll_back(helm_flags, signal).await,
        (_, None) => release.delete(signal).await,
    };
    let mut report = release.report.take();
    if let Err(stop) = &done {
        report.message = stop.to_string();
    }
    match target.output {
        Output::Json => screen::print_json(&report),
        Output::Text if done.is_ok() => print(&format!("{}: {}", report.state, plain(&report.message))),
        Output::Text => {}
    }
    Ok(done.map(|()| Exit::Passed)?)
}
