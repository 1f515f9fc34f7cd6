//! Runs `helm`. Arguments go to it as they are, through no shell.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Stdio;

use super::history::History;
use super::{Refusal, Stop};
use haldane_base::Span;

const LEAST_CLEAN_UP_TIME: Span = Span::secs(60);

/// The flags that may not be passed to helm, and their cures. Each would make helm and haldane act on different things,
/// or hide what haldane reads.
const RESERVED_FLAGS: [(&str, &str); 12] = [
    ("--namespace", "give haldane -n"),
    ("-n", "give haldane -n"),
    ("--kube-", "give haldane --context or --kubeconfig"),
    ("--kubeconfig", "give haldane --kubeconfig"),
    ("--dry-run", "give haldane --dry-run"),
    ("--hide-secret", "haldane redacts what it prints"),
    ("--output", "give haldane -o"),
    ("-o", "give haldane -o"),
    ("--timeout", "give haldane --timeout"),
    // The canary is an install, so it would get the new chart's defaults, and stable the old one's.
    ("--reuse-values", "use --reset-then-reuse-values"),
    ("--help", "run helm for that"),
    ("-h", "run helm for that"),
];
const CLUSTER_VARIABLES: [&str; 4] = ["HELM_KUBECONTEXT", "HELM_KUBEAPISERVER", "HELM_KUBETOKEN", "HELM_KUBEASUSER"];

/// The helm program, with the cluster, environment and waits that every call of it gets.
pub struct Helm {
    pub program: PathBuf,
    pub namespace: String,
    pub context: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub environment: Vec<(String, String)>,
    pub timeout: Span,
    pub waits: bool,
}

/// Helm reads `-in other` as `-i -n other`, and `-i` is its only short flag for an upgrade that takes no value.
fn without_switches(flag: &str) -> String {
    match flag.strip_prefix("-i").map(|rest| rest.trim_start_matches('i')) {
        Some(rest) if !rest.is_empty() && !rest.starts_with('=') => format!("-{rest}"),
        _ => flag.into(),
    }
}

/// Refuses what cannot be passed through to helm.
pub fn check_flags(flags: &[String], environment: &[(String, String)]) -> Result<(), Refusal> {
    for flag in flags.iter().map(|flag| without_switches(flag)) {
        let name = flag.split('=').next().unwrap_or_default();
        let is_it = |reserved: &str| {
            name == reserved || (reserved.ends_with('-') || reserved.len() == 2) && name.starts_with(reserved)
        };
        if let Some((_, cure)) = RESERVED_FLAGS.iter().find(|(reserved, _)| is_it(reserved)) {
            return Err(Refusal::ReservedFlag { flag: name.into(), cure });
        }
        if flag == "-" || flag == "-f-" || flag.ends_with("=-") && ["-f", "--values"].contains(&name) {
            return Err(Refusal::ReadsStandardInput);
        }
    }
    let is_reserved = |name: &&str| name.starts_with("HELM_KUBE") || ["KUBECONFIG", "HELM_NAMESPACE"].contains(name);
    let given = environment.iter().map(|(name, _)| name.as_str()).find(is_reserved);
    let inherited =
        CLUSTER_VARIABLES.into_iter().find(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()));
    given.or(inherited).map_or(Ok(()), |name| Err(Refusal::ReservedVariable(name.into())))
}

impl Helm {
    /// Runs helm with `words` and then `flags`, and gives what it printed. Helm's own failure is `Failed`, with its
    /// message.
    pub(super) async fn run(&self, words: &[&str], flags: &[OsString]) -> Result<Vec<u8>, Stop> {
        let mut command = tokio::process::Command::new(&self.program);
        command.arg(format!("--namespace={}", self.namespace));
        command.args(self.context.iter().map(|context| format!("--kube-context={context}")));
        command.args(self.kubeconfig.iter().flat_map(|path| [OsStr::new("--kubeconfig"), path.as_os_str()]));
        command.args(words).args(flags).envs(self.environment.iter().cloned()).stdin(Stdio::null());
        // Ctrl-C is for haldane, which stops helm and then needs it to clean up.
        command.process_group(0).kill_on_drop(true);
        #[cfg(target_os = "linux")]
        // SAFETY: prctl is safe between fork and exec. A helm that outlived a killed run would interleave with the next.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }
        let output = command.output().await.map_err(|error| {
            Stop::CouldNotRun(format!("cannot run {}: {error}. Install Helm, or give --helm", self.program.display()))
        })?;
        let words = String::from_utf8_lossy(&output.stderr);
        let words = words.find("Error: ").map_or(&*words, |start| &words[start + "Error: ".len()..]);
        match output.status.success() {
            true => Ok(output.stdout),
            false => Err(Stop::Failed(format!("helm says: {}", words.trim().chars().take(2000).collect::<String>()))),
        }
    }

    /// How long a clean-up may take. A timeout that is short so as to fail fast must not cut the clean-up short too.
    pub fn clean_up_time(&self) -> Span {
        self.timeout.max(LEAST_CLEAN_UP_TIME)
    }

    /// Whether the release's last revision has this label. An upgrade inherits those of the revision before.
    pub(super) async fn has_label(&self, release: &str, label: &str) -> Result<bool, Stop> {
        let words = ["list", "--short", "--deployed", "--failed", "--pending", "--superseded"];
        let printed = self.run(&words, &[format!("--selector={label}").into()]).await.map_err(Stop::could_not_run)?;
        Ok(String::from_utf8_lossy(&printed).lines().any(|name| name == release))
    }

    /// The release's history, which is empty if there is no such release.
    pub(super) async fn history(&self, release: &str) -> Result<History, Stop> {
        match self.run(&["history", release, "--max=1000", "--output=json"], &[]).await {
            Ok(printed) => serde_json::from_slice(&printed).map_err(|error| {
                Stop::CouldNotRun(format!("helm's history cannot be read ({error}): use Helm 3.13 or later"))
            }),
            Err(Stop::Failed(words)) if words.contains("release: not found") => Ok(History::default()),
            Err(stop) => Err(Stop::could_not_run(stop)),
        }
    }
}

/// The flags that say whether a command waits for what it changes, and for how long.
pub fn wait_flags(timeout: Span, waits: bool) -> Vec<OsString> {
    [format!("--timeout={}ms", timeout.0).into()].into_iter().chain(waits.then(|| "--wait".into())).collect()
}

#[test]
fn a_reserved_flag_is_refused_behind_another_too() {
    let check = |flag: &str| check_flags(&[flag.into()], &[]);
    for flag in ["-n", "-nother", "-in", "-iin=other", "-io", "-ih", "-f-", "-if-", "-if=-", "--namespace=other"] {
        assert!(check(flag).is_err(), "{flag}");
    }
    for flag in ["-i", "-i=true", "-if", "-fnew.yaml", "-ifnew.yaml", "--no-hooks"] {
        assert_eq!(check(flag), Ok(()), "{flag}");
    }
}
