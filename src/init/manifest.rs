//! Chooses the phases and the judge for a service's traffic, and writes the Canary with its reasons as comments.

use std::sync::Arc;

use super::gate::{self, Bounds, Fields, Findings};
use super::{Draft, Error, listed};
use haldane_api::{Counts, Phase, Plan, Unit};
use haldane_base::{Span, counted};
use haldane_core::analysis::quantity::{show, show_exact};
use haldane_core::analysis::{judge, retrial};
use haldane_core::plan::documents::Documents;
use haldane_core::plan::{self, DEFAULT_PERCENTS, Reach};
use haldane_core::rollout;
use haldane_sim::Setting;
use haldane_sim::forecast::{Usual, forecast};

const WIDTH: usize = 110;
/// The judge is chosen where it would decide in this part of the readings that it may take.
const JUDGES_MARGIN: f64 = 3.0;
/// A first phase should have the requests for a pass within this long.
const LONGEST_WAIT: Span = Span::secs(600);
/// With fewer requests a second, a retrial lets more bad versions through than a user would expect.
const LEAST_RATE_FOR_RETRIAL: f64 = 10.0;
const SIMULATED_RELEASES: u32 = 100;

/// One way to release the service.
struct Choice {
    percents: Vec<u32>,
    bounds: Bounds,
    /// The Canary, without the comments at its top.
    body: String,
    plan: Arc<Plan>,
}

/// Writes the Canary. It has been planned as the controller would, so it is valid.
pub fn write(findings: &Findings, mut doubts: Vec<String>) -> Result<Draft, Error> {
    let Findings { target, counter, histogram, history, exports } = findings;
    let choice = choose(findings)?;
    let (rate, noun) = (history.usual_rate(), findings.noun());
    let is_thin = choice.first_wait(findings) > choice.plan.hold_limit;
    let cure = "send it load with a check, as docs/quiet-services.md shows";
    if rate == 0.0 {
        doubts.push(format!("it has had no {noun} but probes, so the bounds are defaults, and a release would wait and then roll back: {cure}"));
    } else if is_thin {
        doubts.push(format!("at this rate one phase takes about {}: {cure}", choice.first_wait(findings).roughly()));
    }
    if exports.scrape_interval.is_none() {
        doubts.push("the pods have been scraped only once, so the interval is the default".into());
    }
    if choice.bounds.allowed_failures > 0.02 {
        let usual = show(Unit::Percent, history.usual_failures());
        doubts.push(format!(
            "about {usual} of its {noun} fail today, so the bound is a loose {}",
            choice.bounds.min_success()
        ));
    }
    doubts.extend(history.doubts(choice.bounds.allowed_failures, choice.bounds.max_p99));
    if let Some(histogram) = histogram.as_ref().filter(|_| choice.bounds.max_p99.is_none()) {
        doubts.push(format!(
            "its P99 is past the last bucket of {}, so latency has no gate: add larger buckets",
            histogram.name
        ));
    }
    doubts.extend(
        rollout::unsupported(&target.name, target.deployment.strategy, target.replicas, &choice.plan)
            .map(|it| it.message),
    );
    if let Some((name, _)) = &target.canary {
        doubts.push(format!("it has the Canary {name} already, and this one has none of that one's other settings"));
    }

    let pods = counted(target.replicas, "pod");
    let mut head = comment(
        0,
        &format!(
            "For the Deployment {}/{}: {pods} and about {} {noun} a second, by the last {} of {}.",
            target.namespace,
            target.name,
            show(Unit::Number, rate),
            history.span.roughly(),
            counter.name
        ),
    );
    let (time, blind_spots) = outlook(findings, &choice, is_thin);
    head += &comment(0, &time);
    for (title, items) in [("Unsure, so check:", &doubts), ("This gate cannot catch:", &blind_spots)] {
        if !items.is_empty() {
            head +=
                &format!("#\n# {title}\n{}", String::from_iter(items.iter().map(|item| wrapped("# - ", "#   ", item))));
        }
    }
    Ok(Draft { yaml: head + &choice.body, doubts })
}

/// The smallest first phase in which the judge has enough requests, or else the smallest that does not wait long for a pass.
fn choose(findings: &Findings) -> Result<Choice, Error> {
    let mut shipped = Documents::default();
    shipped.read_shipped().map_err(|error| Error::Invalid(error.to_string()))?;
    let percents = useful_percents(findings.target.replicas);
    let ladders = || (0..percents.len()).map(|skipped| &percents[skipped..]);
    for percents in ladders().filter(|_| !findings.counter.is_of_jobs()) {
        let judged = Choice::new(findings, percents, true, &shipped)?;
        if judged.has_enough_for_the_judge(findings) {
            return Ok(judged);
        }
    }
    let mut unjudged = ladders().map(|percents| Choice::new(findings, percents, false, &shipped)).peekable();
    loop {
        let choice = unjudged.next().ok_or(Error::Invalid("it has no phase".into()))??;
        if choice.first_wait(findings) <= LONGEST_WAIT || unjudged.peek().is_none() {
            return Ok(choice);
        }
    }
}

/// The default phases, without those that these pods cannot tell from the next.
fn useful_percents(replicas: u32) -> Vec<u32> {
    let pods = |percent| rollout::phase_pods(replicas, Phase { percent, ..Phase::default() });
    let is_useful = |(index, percent): &(usize, u32)| {
        let (stable, canary) = pods(*percent);
        let is_too_large = 100 * u64::from(canary) >= 2 * u64::from(*percent) * (u64::from(stable) + u64::from(canary));
        DEFAULT_PERCENTS.get(index + 1).is_none_or(|next| pods(*next) != (stable, canary) && !is_too_large)
    };
    DEFAULT_PERCENTS.into_iter().enumerate().filter(is_useful).map(|(_, percent)| percent).collect()
}

impl Findings<'_> {
    fn noun(&self) -> &'static str {
        if self.counter.is_of_jobs() { "jobs" } else { "requests" }
    }

    fn has_retrial(&self) -> bool {
        self.history.usual_rate() >= LEAST_RATE_FOR_RETRIAL
    }

    fn interval(&self) -> Span {
        gate::interval(self.exports.scrape_interval)
    }

    /// The canary's part of the requests in a phase of this percent.
    fn share(&self, percent: u32) -> f64 {
        let (stable, canary) = rollout::phase_pods(self.target.replicas, Phase { percent, ..Phase::default() });
        f64::from(canary) / (f64::from(stable) + f64::from(canary))
    }
}

impl Choice {
    fn new(findings: &Findings, percents: &[u32], is_judged: bool, shipped: &Documents) -> Result<Self, Error> {
        let history = &findings.history;
        let in_a_reading = history.usual_rate() * findings.share(percents[0]) * findings.interval().as_secs_f64();
        let unhealthy = || Error::Unhealthy(show(Unit::Percent, history.usual_failures()));
        let allowed_failures = history.allowed_failures(in_a_reading).ok_or_else(unhealthy)?;
        let bounds = Bounds { allowed_failures, max_p99: history.max_p99(), is_judged };
        let body = body(findings, percents, bounds, shipped);
        let (mut documents, invalid) = (Documents::default(), |error: &dyn ToString| Error::Invalid(error.to_string()));
        let spec =
            documents.read(body.as_bytes()).and_then(|()| documents.canary()).map_err(|error| invalid(&error))?;
        let plan = plan::build(&spec, &|wanted| shipped.template(wanted), &[], &Reach::offline())
            .map_err(|it| invalid(&it))?;
        Ok(Self { percents: percents.into(), bounds, body, plan: plan.into() })
    }

    /// How long the first phase takes to get the requests for a pass.
    fn first_wait(&self, findings: &Findings) -> Span {
        let needed = self.plan.gates.iter().map(|gate| gate.min_count).max().unwrap_or(0);
        Span::secs((f64::from(needed) / (findings.history.usual_rate() * findings.share(self.percents[0]))) as i64)
    }

    /// The judge is slowest where stable has no failure at all, so that is what it must have the requests for.
    fn has_enough_for_the_judge(&self, findings: &Findings) -> bool {
        let (share, interval) = (findings.share(self.percents[0]), findings.interval());
        let requests = findings.history.usual_rate() * interval.as_secs_f64() / JUDGES_MARGIN;
        let stable = Counts { bad: 0.0, total: requests * (1.0 - share) };
        self.plan.gates.iter().all(|gate| judge::shortfall(gate, requests * share, stable, interval).is_none())
    }
}

/// How long a good release takes, and what the gate cannot catch.
fn outlook(findings: &Findings, choice: &Choice, is_thin: bool) -> (String, Vec<String>) {
    let Findings { target, history, .. } = findings;
    let (rate, noun, deployment) = (history.usual_rate(), findings.noun(), &target.deployment);
    let (name, plan, replicas) = (target.name.clone(), choice.plan.clone(), target.replicas);
    let setting = Setting {
        name,
        plan,
        replicas,
        strategy: deployment.strategy,
        rollback_surge: None,
        deadline: deployment.deadline,
        rate,
        seed: 1,
    };
    let usual = Usual { errors: Some(history.usual_failures()), slow: Some(0.0) };
    let odds = (!is_thin).then(|| forecast(&setting, usual, SIMULATED_RELEASES).ok()).flatten();
    let mut time = match odds.as_ref().and_then(|odds| odds.median) {
        Some(median) => format!("A good release takes about {}, and the time for its pods to start.", median.roughly()),
        None => format!("It has too few {noun} to say how long a release takes."),
    };
    if history.quiet_rate() < rate / 3.0 {
        time += &format!(
            " A tenth of the time it has had under {} a second, and a release then takes longer.",
            show(Unit::Number, history.quiet_rate())
        );
    }
    let caught = |is_latency| {
        odds.iter()
            .flat_map(|odds| &odds.metrics)
            .find(|it| it.is_latency == is_latency && it.usual.is_some())?
            .smallest_caught
    };
    let least = |share: f64| show(Unit::Percent, share);
    let mut blind_spots = vec![match caught(false) {
        Some(share) => format!(
            "failures in under {} of the {noun}, which is the least that 99 of 100 simulated releases caught",
            least(share)
        ),
        None => format!("failures in under {} of the {noun}", least(choice.bounds.allowed_failures)),
    }];
    blind_spots.push(match choice.bounds.max_p99.map(|max| show_exact(Unit::Seconds, max)) {
        Some(max) => {
            format!("a slowdown in which under {} of the {noun} take over {max}", least(caught(true).unwrap_or(0.01)))
        }
        None => "any slowdown, since no histogram times them".into(),
    });
    blind_spots.push(match findings.counter.is_of_jobs() {
        true => "a job that is counted as a success and did the wrong thing, or a fault in one rare kind of job".into(),
        false if findings.route_label(choice.bounds).is_some() => {
            "a wrong answer that is counted as a success, a rise in the client's errors, or one rare route that is slow"
                .into()
        }
        false => {
            "a wrong answer that is counted as a success, a rise in the client's errors, or a fault in one rare route"
                .into()
        }
    });
    if findings.has_retrial() && target.replicas >= retrial::LEAST_PODS {
        blind_spots.push("a fault in only one of the new pods, which the retrial takes for a bad node".into());
    }
    blind_spots.push("a fault that shows only after the release, such as a slow leak".into());
    (time, blind_spots)
}

fn body(findings: &Findings, percents: &[u32], bounds: Bounds, shipped: &Documents) -> String {
    let Findings { target, exports, counter, histogram, history } = findings;
    let (gate, noun, (mode, why_mode)) = (findings.gate(bounds, shipped), findings.noun(), target.mode());
    let name = target.canary.as_ref().map_or(&target.name, |(name, _)| name);
    let mut yaml = format!(
        "apiVersion: haldane.dev/v1\nkind: Canary\nmetadata:\n  name: {}\n  namespace: {}\nspec:\n  targetRef: {{name: {}}}\n",
        scalar(name),
        scalar(&target.namespace),
        scalar(&target.name)
    );
    yaml += &format!("{}  mode: {mode}\n", comment(2, why_mode));
    let at_once = "A rollback starts all of stable's missing pods at once, and so may run twice the pods for a moment.";
    yaml += &format!("{}  rollbackSurge: 100%\n", comment(2, at_once));
    let (_, pods) = rollout::phase_pods(target.replicas, Phase { percent: percents[0], ..Phase::default() });
    let first_rate = show(Unit::Number, history.usual_rate() * findings.share(percents[0]));
    let why_not_smaller = if percents[0] > useful_percents(target.replicas)[0] {
        " A smaller one would get too few to decide."
    } else {
        ""
    };
    yaml += &comment(
        2,
        &format!(
            "The first phase has {}, with about {first_rate} {noun} a second.{why_not_smaller} 100% comes last.",
            counted(pods, "pod")
        ),
    );
    yaml += &format!(
        "  phases: [{}]\n  analysis:\n",
        Vec::from_iter(percents.iter().map(|percent| format!("{{percent: {percent}}}"))).join(", ")
    );
    if let Some(scrape) = exports.scrape_interval {
        yaml += &comment(4, &format!("The pods are scraped every {scrape}."));
    }
    yaml += &format!("    interval: {}\n", findings.interval());
    if exports.is_jvm {
        yaml += &format!(
            "{}    warmUp: {}\n",
            comment(4, "A JVM is slow until it has compiled its busy code."),
            findings.interval()
        );
    }
    if findings.has_retrial() {
        let causes = match (target.replicas >= retrial::LEAST_PODS, pods) {
            (true, 2..) => "A cold start, a blip or one slow node then seldom rolls a good version back.",
            (true, _) => {
                "A cold start or a blip then seldom rolls a good version back. Nor does one slow node, once the canary has two pods."
            }
            (false, _) => "A cold start or a blip then seldom rolls a good version back.",
        };
        let why = format!("{causes} The price is that a bad version serves two to three times as many bad {noun}.");
        yaml += &format!("{}    retrial: true\n", comment(4, &why));
    }

    yaml += &comment(4, &format!("{} counts the {noun}. {}", counter.name, counter.failures.describe()));
    if let Some(routes) = counter.routes.as_ref().filter(|routes| !routes.left_out.is_empty()) {
        yaml +=
            &comment(4, &format!("Probes are left out, by the label {}: {}.", routes.label, listed(&routes.left_out)));
    }
    if !history.failed_shares.is_empty() {
        yaml += &comment(
            4,
            &format!(
                "Usually {} fail, and the bound allows at least twice that.",
                show(Unit::Percent, history.usual_failures())
            ),
        );
    }
    if let Some((histogram, usual)) = histogram.as_ref().zip(history.usual_p99()).filter(|_| bounds.max_p99.is_some()) {
        let edges = listed(history.edges.iter().filter(|&&edge| edge >= usual).map(|&edge| show(Unit::Seconds, edge)));
        let usual = show(Unit::Seconds, usual);
        yaml += &comment(
            4,
            &format!(
                "By {}, the P99 is usually under {usual}. The bound is a bucket's edge with room above that, from {edges}.",
                histogram.name
            ),
        );
    }
    yaml += &comment(
        4,
        match (bounds.is_judged, counter.is_of_jobs()) {
            (true, _) => {
                "There is enough traffic for the judge, which also stops a version that is inside the bounds and clearly worse than stable."
            }
            (false, true) if gate.template.is_some() => {
                "The template also stops a version whose pods finish far fewer jobs than stable's."
            }
            (false, true) => "A version whose pods finish far fewer jobs than their share is stopped too.",
            (false, false) => "There is too little traffic for the judge, so only the bounds decide.",
        },
    );
    let route_label = findings.route_label(bounds);
    if let Some(label) = route_label {
        yaml += &comment(4, &format!("It also judges the errors of each route, by the label {label}."));
    }
    if let Some((name, args)) = &gate.template {
        yaml += &format!(
            "    templates:\n      - name: {name}\n        kind: ClusterAnalysisTemplate\n        args:\n{}",
            fields(10, args)
        );
    }
    yaml += if gate.metrics.is_empty() { "" } else { "    metrics:\n" };
    for metric in &gate.metrics {
        yaml += &format!(
            "      - name: {}\n        prometheus:\n{}{}",
            metric.name,
            fields(10, &metric.prometheus),
            fields(8, &metric.bounds)
        );
        let is_counter = metric.prometheus.iter().any(|(field, _)| *field == "counter");
        let by = route_label.filter(|_| is_counter).map(|label| format!("by: {}", scalar(label))).unwrap_or_default();
        yaml.extend(bounds.is_judged.then(|| format!("        judge: {{{by}}}\n")));
    }
    yaml
}

fn fields(indent: usize, fields: &Fields) -> String {
    fields.iter().map(|(name, value)| format!("{:indent$}{name}: {}\n", "", scalar(value))).collect()
}

/// A text as a YAML string, in quotes unless it is surely no number or boolean.
fn scalar(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let is_reserved = ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf", "infinity"]
        .contains(&text.to_lowercase().as_str());
    if is_word && !is_reserved { text.into() } else { format!("'{}'", text.replace('\'', "''")) }
}

fn comment(indent: usize, text: &str) -> String {
    let start = format!("{:indent$}# ", "");
    wrapped(&start, &start, text)
}

/// A label's value may hold any character, and must not end the comment that quotes it.
fn wrapped(first: &str, later: &str, text: &str) -> String {
    let text = text.replace(
        |c: char| c.is_control() || c.is_whitespace() || matches!(c, '\u{feff}' | '\u{fffe}' | '\u{ffff}'),
        " ",
    );
    let options = textwrap::Options::new(WIDTH).initial_indent(first).subsequent_indent(later).break_words(false);
    textwrap::fill(&text, options.word_splitter(textwrap::WordSplitter::NoHyphenation)) + "\n"
}
