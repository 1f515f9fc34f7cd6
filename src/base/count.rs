//! A count with its noun, for messages.

/// `1 pod`, `2 pods`.
pub fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
