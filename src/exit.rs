//! The exit statuses that every command shares.

/// How a command ended. The number is the process's exit status.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Passed = 0,
    Failed = 1,
    WrongInput = 2,
    Undecided = 3,
    CouldNotRun = 4,
}

/// An error that knows which exit status it ends a command with.
pub trait HasExit: std::error::Error {
    /// The exit status for this error.
    fn exit(&self) -> Exit;
}
