//! `/metrics`: the figures of this moment, in Prometheus's text format.

use std::fmt::{Display, Write};

use axum::extract::State;
use axum::response::IntoResponse;
use http::header;
use serde::Deserialize;

use super::Portal;
use super::request::Query;
use crate::model::metric::{Metric, Unit};
use crate::service::charts::Present;
use crate::service::{Caller, Result};

#[derive(Deserialize)]
pub struct Wanted {
    /// False leaves out the lines of each node.
    nodes: Option<bool>,
}

pub async fn metrics(
    State(portal): State<Portal>,
    caller: Caller,
    Query(wanted): Query<Wanted>,
) -> Result<impl IntoResponse> {
    let clusters = portal.service.present(&caller).await?;
    let mut text = Exposition::default();
    write_clusters(&mut text, &clusters);
    if wanted.nodes != Some(false) {
        write_nodes(&mut text, &clusters);
    }
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.0))
}

#[derive(Default)]
struct Exposition(String);

impl Exposition {
    /// Nothing, if it has no values. Each value comes with its labels.
    fn family(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (String, impl Display)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        for (index, (labels, value)) in values.into_iter().enumerate() {
            if index == 0 {
                _ = writeln!(self.0, "# HELP nodehouse_{name} {help}\n# TYPE nodehouse_{name} {kind}");
            }
            _ = writeln!(self.0, "nodehouse_{name}{{{labels}}} {value}");
        }
    }
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

/// With Prometheus's name for its unit, and what a value is divided by to be in that unit.
fn named(metric: Metric) -> (String, f32) {
    match metric.unit() {
        Unit::Count => (metric.to_string(), 1.0),
        Unit::Percent => (format!("{metric}_ratio"), 100.0),
        unit => (format!("{metric}_{unit}"), 1.0),
    }
}

fn write_clusters(text: &mut Exposition, clusters: &[Present]) {
    let each = || clusters.iter().map(|it| (label("cluster", &it.cluster), it));
    text.family("scheduler_up", "Whether its scheduler answers", each().map(|(of, it)| (of, u8::from(it.is_current))));
    for metric in Metric::ALL {
        let (name, scale) = named(*metric);
        let values = each().filter_map(|(of, it)| Some((of, it.whole.get(*metric)? / scale)));
        text.family(&format!("cluster_{name}"), metric.label(), values);
    }
    text.family("jobs_started_total", "Jobs that started", each().map(|(of, it)| (of, it.flow.started)));
    let waits = each().map(|(of, it)| (of, it.flow.wait_ms as f64 / 1000.0));
    text.family("job_wait_seconds_total", "How long the jobs that started had waited", waits);
    let ends = each().flat_map(|(of, Present { flow, .. })| {
        [("finished", flow.finished), ("failed", flow.failed), ("canceled", flow.canceled)]
            .map(|(state, count)| (format!("{of},{}", label("state", state)), count))
    });
    text.family("jobs_ended_total", "Jobs that ended", ends);
}

fn write_nodes(text: &mut Exposition, clusters: &[Present]) {
    let nodes = clusters.iter().flat_map(|it| it.nodes.iter().zip(&it.samples));
    let nodes: Vec<_> = nodes
        .map(|(it, sample)| (format!("{},{}", label("cluster", &it.cluster), label("node", &it.name)), it, sample))
        .collect();
    let states = nodes.iter().map(|(of, it, _)| (format!("{of},state=\"{}\",health=\"{}\"", it.state, it.health), 1));
    text.family("node_info", "A node's state and health", states);
    for metric in Metric::of_nodes() {
        let (name, scale) = named(metric);
        let values = nodes.iter().filter_map(|(of, _, sample)| Some((of.clone(), sample.get(metric)? / scale)));
        text.family(&format!("node_{name}"), metric.label(), values);
    }
}
