//! Why a run ends early.

use crate::exit::{Exit, HasExit};

/// How a run ended early, with the message that its report carries. The variant decides what is cleaned up and
/// recorded.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub enum Stop {
    /// The input or the release is not fit for the command.
    Refused(String),
    /// A metric, a test or helm itself failed.
    Failed(String),
    /// It was interrupted, or ran out of time or evidence.
    Undecided(String),
    /// The cluster or the helm program could not be used.
    CouldNotRun(String),
}

impl Stop {
    /// The same kind of ending, with more said about it.
    pub(super) fn reworded(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        let (Self::Refused(why) | Self::Failed(why) | Self::Undecided(why) | Self::CouldNotRun(why)) = &mut self;
        *why = reword(why);
        self
    }

    /// `CouldNotRun`, with this error's message.
    pub(super) fn could_not_run(why: impl ToString) -> Self {
        Self::CouldNotRun(why.to_string())
    }
}

impl HasExit for Stop {
    fn exit(&self) -> Exit {
        match self {
            Self::Refused(_) => Exit::WrongInput,
            Self::Failed(_) => Exit::Failed,
            Self::Undecided(_) => Exit::Undecided,
            Self::CouldNotRun(_) => Exit::CouldNotRun,
        }
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.to_string())
    }
}

/// What makes the flags, the release's history or the chart unfit for a canary. An object is named by its kind and
/// name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{flag} cannot be passed to helm: {cure}")]
    ReservedFlag { flag: String, cure: &'static str },
    #[error("helm runs several times, and could read standard input only once: give haldane -f -")]
    ReadsStandardInput,
    #[error("{0} would point helm alone at another place: unset it, and use -n, --context or --kubeconfig")]
    ReservedVariable(String),
    #[error("its revision {0} failed: run `helm rollback`, or give --ignore-failed-history")]
    LastFailed(u32),
    #[error("its revision {last} is {status}: wait for that helm, or if it was killed, run `helm rollback`")]
    LastUnfinished { last: u32, status: String },
    #[error("the chart renders over 32 MiB: split it")]
    TooLarge,
    #[error("what the chart renders cannot be read: {0}")]
    Unreadable(String),
    #[error("the chart has the {0}, whose controller releases it: use plain `helm upgrade`")]
    HasController(String),
    #[error("the chart has several workloads ({0}): name one Deployment with --workload")]
    SeveralWorkloads(String),
    #[error("--workload: the chart has no {wanted}: use one of {all}")]
    UnknownWorkload { wanted: String, all: String },
    #[error("there is no Deployment to canary: use plain `helm upgrade`")]
    NoDeployment,
    #[error(
        "the chart renders other objects for another release's name, so the two cannot be matched: render the same for both"
    )]
    RendersOtherObjects,
    #[error(
        "the canary would have the same {0} as stable: put the release's name in each, as by removing fullnameOverride"
    )]
    SameNames(String),
    #[error("--copy-kind: the {0} is a workload, and only one can be the canary: leave that kind out")]
    CopiesWorkload(String),
    #[error("--copy-kind: the {0} is marked to be kept, and the canary's copy would be deleted: leave that kind out")]
    CopiesKept(String),
    #[error(
        "the {0} would start empty in the canary, and lose what is written to it: have the chart use an existing claim"
    )]
    NeedsClaim(String),
    #[error(
        "the {0} is a test with a fixed name, so the canary cannot run it: put the release's name in it, or leave out --test"
    )]
    FixedTestName(String),
    #[error("{object} selects {key} by an expression, which cannot be rewritten: use matchLabels")]
    SelectsByExpression { object: String, key: String },
}
