//! Runs a dashboard's queries as Grafana would, which cannot run here itself.

use std::process::Command;

use serde_json::Value;

use crate::support::{repository, run};

pub fn query(prometheus: &str, route: &str, fields: &[String]) -> Value {
    let mut curl = Command::new("curl");
    curl.args(["-sS", &format!("{prometheus}/api/v1/{route}")])
        .args(fields.iter().flat_map(|field| ["--data-urlencode", field]));
    let mut reply: Value = serde_json::from_str(&run(&mut curl, "").ok()).unwrap();
    assert_eq!(reply["status"], "success", "{fields:?}: {reply}");
    reply["data"].take()
}

pub struct Dashboard<'a> {
    json: Value,
    prometheus: &'a str,
    values: Vec<(String, String)>,
}

impl<'a> Dashboard<'a> {
    /// Each variable must offer what `chosen` gives it, or else something, and then has all its values.
    pub fn open(name: &str, prometheus: &'a str, chosen: &[(&str, &str)]) -> Self {
        let text = std::fs::read_to_string(repository(&format!("dashboards/haldane-{name}.json"))).unwrap();
        let values = [("$__rate_interval", "1m"), ("$__range", "10m")].map(|(name, value)| (name.into(), value.into()));
        let mut dashboard = Self { json: serde_json::from_str(&text).unwrap(), prometheus, values: values.into() };
        let variables = dashboard.json["templating"]["list"].as_array().unwrap().clone();
        assert!(variables[0]["type"] == "datasource" && dashboard.json["id"].is_null() && !text.contains("__inputs"));
        for variable in &variables[1..] {
            let asked = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
            let (selector, label) = asked.trim_end_matches(')').rsplit_once(", ").unwrap();
            let series = query(prometheus, "series", &[format!("match[]={}", dashboard.filled(selector))]);
            let offered: Vec<&str> = series.as_array().unwrap().iter().filter_map(|one| one[label].as_str()).collect();
            let wanted = chosen.iter().find(|(name, _)| *name == label).map(|(_, value)| *value);
            assert!(wanted.map_or(!offered.is_empty(), |wanted| offered.contains(&wanted)), "{label}: {offered:?}");
            dashboard.values.push((format!("${label}"), wanted.map_or(offered.join("|"), String::from)));
        }
        dashboard
    }

    fn filled(&self, expression: &str) -> String {
        let filled = self.values.iter().fold(expression.to_owned(), |text, (name, value)| text.replace(name, value));
        assert!(!filled.contains('$'), "{filled}");
        filled
    }

    /// A query's `or vector(0)` would give data from an empty Prometheus, so it is left out.
    fn has_data(&self, target: &Value, step: u32) -> bool {
        assert_eq!(target["datasource"]["uid"], "${datasource}");
        let expression = self.filled(target["expr"].as_str().unwrap()).replace(" or vector(0)", "");
        let now = jiff::Timestamp::now().as_second();
        let range = [
            format!("query={expression}"),
            format!("start={}", now - 600),
            format!("end={now}"),
            format!("step={step}"),
        ];
        let found = query(self.prometheus, "query_range", &range);
        let mut points =
            found["result"].as_array().unwrap().iter().flat_map(|series| series["values"].as_array().unwrap());
        points.any(|point| point[1] != "NaN")
    }

    /// The titles of the panels and annotations that have a query with no data in the last ten minutes.
    pub fn empty(&self) -> Vec<&str> {
        let (panels, annotations) =
            (self.json["panels"].as_array().unwrap(), self.json["annotations"]["list"].as_array());
        let is_empty =
            |panel: &&Value| !panel["targets"].as_array().unwrap().iter().all(|target| self.has_data(target, 1));
        let unmarked = annotations.into_iter().flatten().filter(|annotation| !self.has_data(annotation, 60));
        assert!(panels.len() > 5);
        let titles = panels.iter().filter(|panel| panel["type"] != "row").filter(is_empty).map(|panel| &panel["title"]);
        titles.chain(unmarked.map(|annotation| &annotation["name"])).map(|title| title.as_str().unwrap()).collect()
    }
}
