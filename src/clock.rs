//! The present time. The pure crates have no clock, and are given the time as an argument.

/// The present time, by the system's clock.
#[cfg(not(test))]
pub use haldane_providers::client::now;

/// The runtime's time, which a test can pause and move.
#[cfg(test)]
pub fn now() -> haldane_base::Time {
    static ORIGIN: std::sync::LazyLock<(std::time::Instant, haldane_base::Time)> =
        std::sync::LazyLock::new(|| (std::time::Instant::now(), haldane_providers::client::now()));
    let elapsed = tokio::time::Instant::now().into_std().saturating_duration_since(ORIGIN.0);
    ORIGIN.1 + haldane_base::Span(elapsed.as_millis() as i64)
}
