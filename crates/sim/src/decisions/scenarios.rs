//! The benchmark's releases: what is good or bad about each, and what else happens to it.

/// The shares of errors and of slow requests.
pub type Rates = [f64; 2];
/// The ends of a range, from which each release or each event draws its own value.
pub type Between = (f64, f64);

pub const USUAL: Rates = [0.002, 0.004];

#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    pub is_good: bool,
    pub canary: Rates,
    pub stable: Rates,
    pub twist: Twist,
    /// The most wrong outcomes that are allowed from 2 requests a second, from 10 and from 50.
    pub targets: [Option<f64>; 3],
}

#[derive(Clone, Copy)]
pub enum Twist {
    None,
    /// Each side has its own, which add to both rates. Their size is log-uniform.
    Blips {
        chance_a_minute: f64,
        size: Between,
        seconds: f64,
    },
    /// It adds to both rates of both sides, and starts in the first three minutes of any one phase.
    Outage {
        size: Between,
        minutes: Between,
    },
    /// The canary has these errors in one minute of every so many. Each is one whole reading, which hides it best.
    Every(u32, f64),
    /// The same, but by chance.
    OneIn(u32, f64),
    /// The canary has these errors from the 50% phase on.
    UnderLoad(f64),
    /// Each side's rates are multiplied, in each minute, by a log-normal factor with this sigma.
    Restless(f64),
    /// Each new pod starts with more slow requests, which fade with a time constant.
    ColdStart {
        size: Between,
        seconds: Between,
    },
    /// One of the first two new pods has more slow requests.
    SlowNode(Between),
    /// One client with rates of its own sends a part of the requests to one pod, and moves on after about ten minutes.
    PinnedClient {
        part: f64,
        rates: Rates,
    },
    /// Pods are scraped a minute apart, and in 5% of the minutes all fail this share for up to a minute.
    SlowScrapes(Between),
    /// A new pod starts on a part of its load, and fills over some minutes.
    KeepAlive {
        start: f64,
        minutes: Between,
    },
    /// A route with a part of the requests has these errors on the canary.
    OneRoute {
        part: f64,
        errors: f64,
    },
    /// The same route has these errors on both sides.
    FlakyRoute {
        part: f64,
        errors: f64,
    },
    /// Each side has a 5% chance a minute that this route fails 20 to 60% of its requests for a minute.
    RouteBlips {
        part: f64,
    },
    /// One new pod in so many has these errors.
    SickPods {
        one_in: u32,
        errors: f64,
    },
    /// The canary hangs on a part of its requests, and never counts them.
    Drops {
        part: f64,
        has_router: bool,
    },
    /// From an age of some minutes, a new pod's slow share grows by this much each minute.
    Leak {
        from_minutes: Between,
        growth: f64,
    },
}

impl Twist {
    /// The part of the requests that a route with errors of its own has, if there is one.
    pub fn route_part(self) -> Option<f64> {
        match self {
            Self::OneRoute { part, .. } | Self::FlakyRoute { part, .. } | Self::RouteBlips { part } => Some(part),
            _ => None,
        }
    }
}

const fn good(name: &'static str, twist: Twist) -> Scenario {
    Scenario { name, is_good: true, canary: USUAL, stable: USUAL, twist, targets: [None, None, Some(0.01)] }
}

const fn bad(name: &'static str, twist: Twist) -> Scenario {
    Scenario { is_good: false, ..good(name, twist) }
}

impl Scenario {
    const fn with(self, canary: Rates, stable: Rates) -> Self {
        Self { canary, stable, ..self }
    }

    const fn at_ten_a_second(self, target: f64) -> Self {
        Self { targets: [None, Some(target), self.targets[2]], ..self }
    }

    const fn at_every_rate(self) -> Self {
        Self { targets: [self.targets[2]; 3], ..self }
    }

    const fn at_fifty_and_up(self, target: Option<f64>) -> Self {
        Self { targets: [self.targets[0], self.targets[1], target], ..self }
    }

    /// The most wrong outcomes that are allowed at this rate, if there is a target.
    pub fn target(self, rate: f64) -> Option<f64> {
        self.targets[usize::from(rate >= 10.0) + usize::from(rate >= 50.0)]
    }
}

const fn errors(share: f64) -> Rates {
    [share, USUAL[1]]
}

const fn slow(share: f64) -> Rates {
    [USUAL[0], share]
}

const fn blips(chance_a_minute: f64, size: Between, seconds: f64) -> Twist {
    Twist::Blips { chance_a_minute, size, seconds }
}

const BLIPS: Twist = blips(0.05, (0.02, 0.2), 60.0);

/// Those that the rules were tuned on, and that the targets are set for.
pub const MAIN: [Scenario; 26] = [
    good("clean", Twist::None).at_every_rate(),
    good("spotless", Twist::None).with([0.0; 2], [0.0; 2]),
    good("near-slo", Twist::None).with(errors(0.008), errors(0.008)),
    good("hotfix", Twist::None).with(USUAL, errors(0.1)),
    good("blips", BLIPS),
    good("long blips", blips(0.05, (0.02, 0.2), 120.0)).at_fifty_and_up(Some(0.03)),
    good("outage", Twist::Outage { size: (0.2, 0.2), minutes: (3.0, 4.0) }),
    good("outage at any time", Twist::Outage { size: (0.05, 0.3), minutes: (3.0, 10.0) }),
    good("cold start", Twist::ColdStart { size: (0.05, 0.3), seconds: (20.0, 90.0) }).at_ten_a_second(0.03),
    good("slow node", Twist::SlowNode((0.02, 0.1))).at_ten_a_second(0.03),
    good("pinned client", Twist::PinnedClient { part: 0.1, rates: [0.02, 0.04] }).at_ten_a_second(0.03),
    good("slow scrapes", Twist::SlowScrapes((0.1, 0.6))),
    good("keep-alive", Twist::KeepAlive { start: 0.2, minutes: (2.0, 10.0) }),
    bad("mild", Twist::None).with(errors(0.008), USUAL),
    bad("moderate", Twist::None).with(errors(0.03), USUAL).at_every_rate(),
    bad("catastrophic", Twist::None).with(errors(0.5), USUAL),
    bad("flapping", Twist::Every(2, 0.05)).at_every_rate(),
    bad("p99", Twist::None).with(slow(0.025), USUAL).at_every_rate(),
    bad("load-only", Twist::UnderLoad(0.03)),
    bad("masked", Twist::None).with(errors(0.2), errors(0.02)),
    bad("one route", Twist::OneRoute { part: 0.03, errors: 0.1 }).at_ten_a_second(0.03),
    bad("every third pod", Twist::SickPods { one_in: 3, errors: 0.06 }),
    bad("creep", Twist::None).with(errors(0.013), errors(0.008)),
    bad("drops, with a router", Twist::Drops { part: 0.3, has_router: true }),
    bad("drops, with no router", Twist::Drops { part: 0.3, has_router: false }).at_fifty_and_up(None),
    bad("leak", Twist::Leak { from_minutes: (5.0, 30.0), growth: 0.005 }).at_fifty_and_up(None),
];

/// Other sizes of the same faults, which no constant was chosen for.
pub const HELD_OUT: [Scenario; 14] = [
    good("blips of 45 s, 3 to 25 points", blips(0.04, (0.03, 0.25), 45.0)),
    good("outage of 3 to 50 points, 2 to 15 minutes", Twist::Outage { size: (0.03, 0.5), minutes: (2.0, 15.0) }),
    good("cold start of 10 to 50 %, 10 to 100 s", Twist::ColdStart { size: (0.1, 0.5), seconds: (10.0, 100.0) }),
    good("slow node, 1 to 15 points", Twist::SlowNode((0.01, 0.15))),
    good("pinned client, 15 % of requests, 3 % failing", Twist::PinnedClient { part: 0.15, rates: [0.03, 0.02] }),
    good("slow scrapes, 5 to 80 % failing", Twist::SlowScrapes((0.05, 0.8))),
    good("keep-alive, from a tenth over 5 to 15 minutes", Twist::KeepAlive { start: 0.1, minutes: (5.0, 15.0) }),
    bad("1 % errors against 0.25 %", Twist::None).with(errors(0.01), errors(0.0025)),
    bad("1.8 % slow requests", Twist::None).with(slow(0.018), USUAL),
    bad("4 % errors every other minute", Twist::Every(2, 0.04)),
    bad("a route with 2 % of requests fails 15 %", Twist::OneRoute { part: 0.02, errors: 0.15 }),
    bad("a route with 5 % of requests fails 6 %", Twist::OneRoute { part: 0.05, errors: 0.06 }),
    bad("every fourth pod has 10 % errors", Twist::SickPods { one_in: 4, errors: 0.1 }),
    bad("1.5 % errors against 0.7 %", Twist::None).with(errors(0.015), errors(0.007)),
];

/// Those that show where the rules lose.
pub const HARDER: [Scenario; 16] = [
    good("many blips", blips(0.1, (0.02, 0.2), 60.0)),
    good("large blips", blips(0.05, (0.3, 0.6), 60.0)),
    good("long outage", Twist::Outage { size: (0.04, 0.04), minutes: (8.0, 12.0) }),
    good("flaky route", Twist::FlakyRoute { part: 0.03, errors: 0.1 }),
    good("blips on one route", Twist::RouteBlips { part: 0.03 }),
    good("restless", Twist::Restless(0.5)),
    good("unlucky pods", Twist::None).with([0.003, 0.006], USUAL),
    bad("small", Twist::None).with(errors(0.004), errors(0.0005)),
    bad("1 in 3", Twist::Every(3, 0.1)),
    bad("1 in 5", Twist::Every(5, 0.1)),
    bad("1 in 5, by chance", Twist::OneIn(5, 0.1)),
    bad("every tenth pod", Twist::SickPods { one_in: 10, errors: 0.06 }),
    bad("mild, with blips", BLIPS).with(errors(0.008), USUAL),
    bad("mildly slow", Twist::None).with(slow(0.008), slow(0.002)),
    bad("masked p99", Twist::None).with(slow(0.2), slow(0.02)),
    bad("double", Twist::None).with(errors(0.004), USUAL),
];

/// The scenario of this name in the first table.
pub fn named(name: &str) -> Scenario {
    MAIN.into_iter().find(|scenario| scenario.name == name).unwrap()
}
