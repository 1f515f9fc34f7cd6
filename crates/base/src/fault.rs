//! An error that names the field to correct.

/// What is wrong with one field of an object, and how to correct it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {cure}")]
pub struct Fault {
    /// The field's path, such as `spec.metrics[0].min`.
    pub field: String,
    /// What is wrong, and what to write instead.
    pub cure: String,
    /// Which fault it is, for a caller that treats it apart.
    pub cause: Cause,
}

/// The faults that some caller words or weighs in its own way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// No template of any kind has the name.
    NoSuchTemplate,
    /// A MetricTemplate was given neither `min` nor `max`.
    NoBounds,
    /// It allows as many breaches as it has readings.
    AllowsEveryBreach,
    /// A shared template's address or header takes an argument.
    SharedDestination,
    Other,
}

/// A fault of the field with this path.
pub fn fault(field: &str, cure: impl ToString) -> Fault {
    Fault { field: field.into(), cure: cure.to_string(), cause: Cause::Other }
}

/// Refuses a list at `field` whose `length` is over `limit`.
pub fn at_most(limit: usize, length: usize, field: &str) -> Result<(), Fault> {
    if length > limit { Err(fault(field, format!("there are {length}: keep at most {limit}"))) } else { Ok(()) }
}
