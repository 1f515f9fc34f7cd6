//! The queries for a shorthand's bad and total requests by pod or by route, and how their replies are read.

use std::collections::BTreeMap;

use super::Buckets;
use crate::{Counts, CountsByValue};

/// Queries that give the bad and total requests for each value of a label.
#[derive(Clone, Debug, PartialEq)]
pub struct CountsBy {
    pub label: String,
    pub queries: CountQueries,
}

/// How the counts are had, which depends on the shorthand.
#[derive(Clone, Debug, PartialEq)]
pub enum CountQueries {
    Counter {
        bad: String,
        total: String,
    },
    /// Its query gives a series for each value and each edge.
    Histogram(Buckets),
}

impl CountsBy {
    /// The text of each query.
    pub fn into_list(self) -> Vec<String> {
        match self.queries {
            CountQueries::Counter { bad, total } => vec![bad, total],
            CountQueries::Histogram(buckets) => vec![buckets.query],
        }
    }
}

/// Joins a counter's two replies. A value with no series of errors has had none.
pub fn of_counter(bad: Vec<(String, f64)>, total: Vec<(String, f64)>) -> CountsByValue {
    let bad = BTreeMap::from_iter(bad);
    let counts = |(value, total): (String, f64)| {
        let counts = Counts::checked(bad.get(&value).copied().unwrap_or(0.0), total)?;
        Some((value, counts))
    };
    total.into_iter().filter_map(counts).collect()
}

/// Reads a histogram's reply, in which each series has a value of the label, an edge and a count.
pub fn of_histogram(buckets: &Buckets, series: Vec<(String, String, f64)>) -> CountsByValue {
    let mut by_value = BTreeMap::<String, Vec<(String, f64)>>::new();
    for (value, edge, count) in series {
        by_value.entry(value).or_default().push((edge, count));
    }
    let counts = |(value, series): (String, Vec<(String, f64)>)| {
        let all = series.iter().filter(|(edge, _)| edge.parse() == Ok(f64::INFINITY));
        Some((value, Counts::checked(buckets.slow(&series)?.count, all.map(|(_, count)| count).sum())?))
    };
    by_value.into_iter().filter_map(counts).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_that_no_service_could_have_are_left_out_or_cut_to_size() {
        let named = |series: &[(&str, f64)]| Vec::from_iter(series.iter().map(|&(name, it)| (name.to_owned(), it)));
        let bad = named(&[("a", 2.0), ("over", 11.0), ("negative", -1.0), ("nan", f64::NAN), ("alone", 5.0)]);
        let total = ["a", "b", "over", "negative", "nan"].map(|name| (name, 10.0));
        let counts = of_counter(bad, named(&[&total[..], &[("endless", f64::INFINITY)]].concat()));
        let bad = Vec::from_iter(counts.iter().map(|(name, counts)| (name.as_str(), counts.bad)));
        assert_eq!(bad, [("a", 2.0), ("b", 0.0), ("negative", 0.0), ("over", 10.0)]);
    }

    #[test]
    fn each_pods_slow_requests_are_those_past_the_edge() {
        let buckets = Buckets { query: String::new(), slower_than: 0.5, per_second: 1.0 };
        let series = [("a", "0.1", 50.0), ("a", "0.5", 90.0), ("a", "+Inf", 100.0), ("b", "+Inf", 7.0)];
        let series = series.map(|(pod, edge, count)| (pod.to_owned(), edge.to_owned(), count));
        let want = [("a".to_owned(), Counts { bad: 10.0, total: 100.0 })];
        assert_eq!(of_histogram(&buckets, series.into()), want.into());
    }
}
