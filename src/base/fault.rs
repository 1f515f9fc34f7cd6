//! An error that names the field to correct.

/// What is wrong with one field of an object, and how to correct it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {cure}")]
pub struct Fault {
    /// The field's path, such as `spec.metrics[0].min`.
    pub field: String,
    /// What is wrong, and what to write instead.
    pub cure: String,
}

/// A fault of the field with this path.
pub fn fault(field: &str, cure: impl ToString) -> Fault {
    Fault { field: field.into(), cure: cure.to_string() }
}

/// Refuses a list at `field` whose `length` is over `limit`.
pub fn at_most(limit: usize, length: usize, field: &str) -> Result<(), Fault> {
    if length > limit { Err(fault(field, format!("there are {length}: keep at most {limit}"))) } else { Ok(()) }
}

/// Lets `?` word an error for the callers that still take a String.
macro_rules! into_string {
    ($error:ty) => {
        impl From<$error> for String {
            fn from(error: $error) -> Self {
                error.to_string()
            }
        }
    };
}
pub(crate) use into_string;
