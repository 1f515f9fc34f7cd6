//! A count with its noun, for messages.

/// A count with its noun, such as `1 pod` or `2 pods`.
pub fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
