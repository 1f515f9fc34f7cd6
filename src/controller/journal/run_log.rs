//! Keeps an AnalysisRun's status within its limits, however long its release runs.

use std::collections::{BTreeMap, BTreeSet};

use haldane_api::{Decision, Outcome, ReadingRecord, Reason, RunStatus, Verdict};
use haldane_base::Span;

const MAX_READINGS: usize = 200;
const MAX_EARLIER_READINGS: usize = 300;
const MAX_DECISIONS: usize = 100;
const MAX_CRASHES: usize = 3;

/// Drops the oldest items, so that `most` are left.
pub fn keep_last<T>(items: &mut Vec<T>, most: usize) {
    items.drain(..items.len().saturating_sub(most));
}

/// Adds `news` to the log, and brings the log back within its limits.
pub fn append(log: &mut RunStatus, news: RunStatus) {
    // What is said of stable after its release has ended is no part of that release, unless it undoes it.
    let undoes = news.outcome == Some(Outcome::RolledBack) && news.ended_at.is_some();
    let log_was_stable = log.outcome.is_some_and(Outcome::was_stable);
    if log.outcome.is_none() || undoes {
        (log.outcome, log.ended_at) = (news.outcome, news.ended_at);
        log.reason = if log_was_stable && undoes { Some(Reason::Undone) } else { news.reason.or(log.reason) };
        if !news.message.is_empty() {
            log.message = news.message;
        }
    }
    (log.replaces, log.phase) = (log.replaces.or(news.replaces), news.phase.or(log.phase));
    log.skips_gates |= news.skips_gates;
    if !news.phases.is_empty() {
        log.phases = news.phases;
    }
    log.answers.retain(|old| news.answers.iter().all(|new| new.command != old.command));
    log.answers.extend(news.answers);
    log.queries.retain(|old| news.queries.iter().all(|new| new.metric != old.metric));
    log.queries.extend(news.queries);
    log.earlier_readings.extend(news.earlier_readings);
    log.readings.extend(news.readings);
    log.decisions.extend(news.decisions);
    for crash in news.crashes {
        match log.crashes.iter_mut().find(|old| old.exit == crash.exit) {
            // A second try at a log that fails must not lose the first.
            Some(_) if crash.log.is_none() => {}
            Some(old) => *old = crash,
            None => log.crashes.push(crash),
        }
    }
    for failed in news.failed_checks {
        if log.failed_checks.iter().all(|old| old.job != failed.job) {
            log.failed_checks.push(failed);
        }
    }
    keep_last(&mut log.failed_checks, haldane_api::MAX_CHECKS);
    keep_last(&mut log.crashes, MAX_CRASHES);
    keep_last(&mut log.queries, haldane_api::MAX_METRICS);
    let pushed_out = log.readings.drain(..log.readings.len().saturating_sub(MAX_READINGS));
    log.earlier_readings.extend(pushed_out.map(|reading| ReadingRecord { message: String::new(), ..reading }));
    thin(&mut log.earlier_readings);
    drop_old_decisions(&mut log.decisions);
}

/// The start and the advances stay, since they say which phase each reading was of.
fn drop_old_decisions(decisions: &mut Vec<Decision>) {
    let mut too_many = decisions.len().saturating_sub(MAX_DECISIONS);
    decisions.retain(|decision| {
        let goes = too_many > 0 && !matches!(decision.reason, Reason::ReleaseStarted | Reason::Advanced);
        too_many -= usize::from(goes);
        !goes
    });
    keep_last(decisions, MAX_DECISIONS);
}

/// Past the limit, cuts time into equal steps and keeps each metric's worst reading in each, and its first.
/// The steps are powers of two, so a later cut only merges those of an earlier one.
fn thin(readings: &mut Vec<ReadingRecord>) {
    readings.sort_by_key(|reading| reading.to);
    let mut step = Span::secs(1);
    while readings.len() > MAX_EARLIER_READINGS && step < Span(i64::MAX) {
        let (mut first, mut worst) = (BTreeMap::new(), BTreeMap::new());
        for (index, reading) in readings.iter().enumerate() {
            first.entry(&reading.metric).or_insert(index);
            let kept = worst.entry((&reading.metric, reading.to.floor(step))).or_insert(index);
            if badness(reading) > badness(&readings[*kept]) {
                *kept = index;
            }
        }
        let kept = BTreeSet::from_iter(first.into_values().chain(worst.into_values()));
        let mut indexes = 0..;
        readings.retain(|_| indexes.next().is_some_and(|index| kept.contains(&index)));
        step = step * 2;
    }
    keep_last(readings, MAX_EARLIER_READINGS);
}

fn badness(reading: &ReadingRecord) -> (bool, bool, Option<f64>) {
    (reading.verdict == Verdict::Breach, reading.value.is_none(), reading.past_bound())
}

#[cfg(test)]
mod tests {
    use super::*;
    use haldane_base::Time;

    #[test]
    fn a_week_of_readings_stays_small_and_keeps_its_start_its_breach_and_no_gap() {
        const MINUTES: i64 = 7 * 24 * 60;
        let at = |minute: i64| Time(0) + Span::secs(60 * minute);
        let reading = |minute: i64, metric: &str| ReadingRecord {
            metric: metric.into(),
            to: at(minute),
            verdict: if minute == 1234 { Verdict::Breach } else { Verdict::Pass },
            value: (minute != 2345).then_some(if minute == 4321 { 0.991 } else { 1.0 }),
            min: Some(0.99),
            message: "words".into(),
            ..ReadingRecord::default()
        };
        let mut log = RunStatus::default();
        for hour in 0..MINUTES / 60 {
            let minutes = 60 * hour..60 * (hour + 1);
            let readings = minutes.flat_map(|minute| ["errors", "p99"].map(|metric| reading(minute, metric))).collect();
            let reason = if hour == 0 { Reason::ReleaseStarted } else { Reason::Breach };
            let decisions = vec![Decision { at: at(60 * hour), reason, message: String::new() }];
            append(&mut log, RunStatus { readings, decisions, ..RunStatus::default() });
        }
        assert_eq!((log.readings.len(), log.decisions.len()), (200, 100));
        assert_eq!((log.decisions[0].reason, log.decisions[99].at), (Reason::ReleaseStarted, at(MINUTES - 60)));
        assert!(log.earlier_readings.len() <= 300 && log.earlier_readings.iter().all(|it| it.message.is_empty()));
        for metric in ["errors", "p99"] {
            let times = Vec::from_iter(log.all_readings().filter(|it| it.metric == metric).map(|it| it.to));
            assert!([0, 1234, 2345, 4321, MINUTES - 1].iter().all(|&minute| times.contains(&at(minute))), "{metric}");
            assert!(times.windows(2).all(|pair| pair[0] < pair[1] && pair[1] - pair[0] < Span::secs(5 * 3600)));
        }
    }
}
