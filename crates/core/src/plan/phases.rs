//! A Canary's phases.

use haldane_api::{MAX_PHASES, Phase, PhaseSpec};
use haldane_base::{Fault, Span, at_most};
use haldane_providers::Fields;

/// The phases of a Canary that lists none, before the implied 100%.
pub const DEFAULT_PERCENTS: [u32; 3] = [10, 25, 50];

/// Checks a Canary's phases, and ends them with the one that replaces stable. In a standard release, all before it are extra.
pub fn build(specs: &[PhaseSpec], is_standard: bool, is_routed: bool) -> Result<Vec<Phase>, Fault> {
    at_most(MAX_PHASES, specs.len(), "spec.phases")?;
    let plain = |percent| Phase { percent, ..Phase::default() };
    let mut phases: Vec<Phase> = if specs.is_empty() { DEFAULT_PERCENTS.map(plain).into() } else { Vec::new() };
    for (index, spec) in specs.iter().enumerate() {
        let fields = Fields::plain(format!("spec.phases[{index}]"));
        let (field, size, most) = match (spec.percent, spec.count) {
            (Some(percent), None) => ("percent", percent, 100),
            (None, Some(count)) => ("count", count, 1_000_000),
            _ => return Err(fields.fault("percent", "give a phase either a percent or a count")),
        };
        if !(1..=most).contains(&size) {
            return Err(fields.fault(field, format!("{size} is out of range: use 1 to {most}")));
        }
        match spec.traffic {
            Some(_) if !is_routed => {
                return Err(fields.fault("traffic", "only a router can set it: add spec.routing"));
            }
            Some(101..) => return Err(fields.fault("traffic", "it is out of range: use 0 to 100")),
            Some(..=99) if spec.percent == Some(100) && !is_standard => {
                let cure = "stable has no pods here to take the rest: lower the percent, or use `strategy: Standard`";
                return Err(fields.fault("traffic", cure));
            }
            _ => {}
        }
        let traffic = spec.traffic.or(spec.percent);
        let traffic_before = phases.last().and_then(traffic_of);
        if let Some((now, before)) = traffic.zip(traffic_before).filter(|(now, before)| now < before)
            && (spec.traffic.is_some() || phases.last().is_some_and(|phase| phase.traffic.is_some()))
        {
            return Err(fields.fault("traffic", format!("{now} comes after {before}: give it at least that much")));
        }
        // The same pods may take more of the requests.
        let least = u32::from(!(is_routed && traffic_before.is_some() && traffic > traffic_before));
        // A full second set of pods may come before the phase that removes stable.
        let may_repeat = is_standard && spec.percent == Some(100);
        let alike = phases.iter().rfind(|phase| phase.count.is_some() == spec.count.is_some());
        let before = alike
            .map(|phase| phase.count.unwrap_or(phase.percent))
            .filter(|&before| before + least > size && !may_repeat);
        let whole = phases.last().map(|phase| phase.percent).filter(|&percent| percent == 100 && !may_repeat);
        if let Some(before) = before.or(whole) {
            return Err(fields.fault(field, format!("{size} comes after {before}: put the phases in rising order")));
        }
        phases.push(Phase {
            percent: spec.percent.unwrap_or(0),
            count: spec.count,
            extra: false,
            traffic: spec.traffic,
            min_duration: fields.duration("minDuration", &spec.min_duration, Span::ZERO)?.unwrap_or_default(),
            approval: spec.approval.unwrap_or_default(),
            keeps_stable: false,
        });
    }
    if phases.last().is_some_and(|phase| phase.percent < 100 || traffic_of(phase) < Some(100)) {
        phases.push(Phase { keeps_stable: true, ..plain(100) });
    }
    phases.iter_mut().rev().skip(1).for_each(|phase| phase.extra = is_standard);
    Ok(phases)
}

/// That of a count depends on the budget.
fn traffic_of(phase: &Phase) -> Option<u32> {
    phase.traffic.or(phase.count.is_none().then_some(phase.percent))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn phases_by_count_and_percent_in_either_strategy() {
        let cases = [
            ("[]", true, "+10%, +25%, +50%, 100%"),
            ("[{count: 1}, {percent: 50}]", false, "1 pod, 50%, 100%"),
            ("[{count: 2}]", true, "+2 pods, 100%"),
            ("[{percent: 100}]", true, "100%"),
            ("[{percent: 100}, {percent: 100}]", true, "+100%, 100%"),
            ("[{percent: 100}, {percent: 100}]", false, "spec.phases[1].percent: 100 comes after 100"),
            ("[{percent: 100}, {count: 2}]", true, "spec.phases[1].count: 2 comes after 100"),
            ("[{count: 3}, {percent: 9}, {count: 2}]", false, "spec.phases[2].count: 2 comes after 3"),
            ("[{count: 0}]", false, "spec.phases[0].count: 0 is out of range"),
            ("[{count: 1, percent: 5}]", false, "spec.phases[0].percent: give a phase either"),
            ("[{approval: true}]", false, "spec.phases[0].percent: give a phase either"),
            ("[{percent: 34, traffic: 1}, {percent: 34}]", false, "34% (1% traffic), 34%, 100%"),
            ("[{count: 1, traffic: 0}, {count: 1, traffic: 5}]", false, "1 pod (0% traffic), 1 pod (5% traffic), 100%"),
            ("[{percent: 100, traffic: 0}]", true, "+100% (0% traffic), 100%"),
            ("[{percent: 100, traffic: 0}]", false, "spec.phases[0].traffic: stable has no pods here"),
            ("[{percent: 9, traffic: 5}, {percent: 9, traffic: 5}]", false, "spec.phases[1].percent: 9 comes after 9"),
            ("[{percent: 9, traffic: 50}, {percent: 25}]", false, "spec.phases[1].traffic: 25 comes after 50"),
            ("[{count: 5}, {count: 5, traffic: 1}]", false, "spec.phases[1].count: 5 comes after 5"),
            ("[{percent: 9, traffic: 101}]", false, "spec.phases[0].traffic: it is out of range"),
            ("[{percent: 9, traffic: 1}] # unrouted", false, "spec.phases[0].traffic: only a router"),
        ];
        for (written, is_standard, want) in cases {
            let built = build(
                &serde_saphyr::from_str::<Vec<PhaseSpec>>(written).unwrap(),
                is_standard,
                !written.ends_with("unrouted"),
            );
            let shown = |phases: Vec<Phase>| phases.iter().map(Phase::to_string).collect::<Vec<_>>().join(", ");
            let found = built.map_or_else(|fault| fault.to_string(), shown);
            assert!(found.starts_with(want), "{written}: {found}");
        }
    }
}
