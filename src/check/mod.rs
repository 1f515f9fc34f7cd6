//! Thresholds as code: what can be learnt of a gate before a release depends on it.

pub mod backtest;
pub mod convert;
pub mod doctor;
pub mod lint;
pub mod test;
