//! `nodehouse report`.

use anyhow::Result;
use reqwest::Method;
use serde::Serialize;

use super::Session;
use super::screen::{Row, harmless, print, text, time};
use crate::model::report::{Grouping, ReportRow, WastefulJob};
use crate::model::units;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Core- and GPU-hours, cost, waits, utilisation and availability. Only operators see others'
    Usage {
        /// user, project, group, cluster, hour, day or month
        #[arg(long, default_value = "user")]
        by: Grouping,
        #[command(flatten)]
        filter: Filter,
    },
    /// The jobs that left most of their cores' time unused
    Waste {
        /// How many
        #[arg(long, value_name = "N", default_value = "20", value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
        #[command(flatten)]
        filter: Filter,
    },
    /// Print metrics over time, as CSV
    Chart(ChartOptions),
}

#[derive(clap::Args, Serialize)]
#[group(skip)]
pub struct Filter {
    /// The first day (2026-03-01), month (2026-03) or time [default: 30 days before the end]
    #[arg(long, value_name = "WHEN")]
    from: Option<String>,
    /// The last day or month, or a time [default: today]
    #[arg(long, value_name = "WHEN")]
    to: Option<String>,
    /// Only this cluster [default: all]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Only this person's jobs
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only this project's jobs
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    /// Print every column, as CSV
    #[arg(long, conflicts_with = "json")]
    #[serde(skip)]
    csv: bool,
}

#[derive(clap::Args, Serialize)]
#[group(skip)]
pub struct ChartOptions {
    /// With commas between them, such as cpu,memory [default: all]
    metrics: Option<String>,
    /// Of this cluster [default: all together]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Of this node group or partition
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Of this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Of this pool
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// Of this job
    #[arg(long, value_name = "ID")]
    job: Option<i64>,
    /// How far back, such as 24h or 7d [default: an hour, or a job's whole run]
    #[arg(long, value_name = "TIME")]
    last: Option<String>,
    /// In place of --last, such as 2026-03-01T09:00:00Z
    #[arg(long, value_name = "WHEN")]
    from: Option<String>,
    /// [default: now]
    #[arg(long, value_name = "WHEN")]
    to: Option<String>,
}

impl Command {
    pub(super) async fn run(self, session: &Session) -> Result<()> {
        let Session { api, screen, .. } = session;
        let ask = |path: &[&str]| api.request(Method::GET, path);
        let csv = async |request: reqwest::RequestBuilder| {
            let table = api.text(request.query(&[("format", "csv")])).await?;
            print(harmless(table.trim_start_matches('\u{feff}')))
        };
        match self {
            Self::Usage { by, filter } => {
                let request = ask(&["reports", "usage"]).query(&filter).query(&[("by", by)]);
                if filter.csv {
                    return csv(request).await;
                }
                let mut query = serde_json::to_value(&filter)?;
                query["by"] = by.as_str().into();
                query.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
                let mut rows = api.list(&["reports", "usage"], &query, None).await?;
                if !screen.json && rows.items.len() > 1 {
                    rows.items.push(api.json(request.query(&[("limit", 1)])).await?["total"].take());
                }
                screen.table::<ReportRow>(rows)
            }
            Self::Waste { filter, .. } if filter.csv => csv(ask(&["reports", "waste"]).query(&filter)).await,
            Self::Waste { limit, filter } => {
                screen.table::<WastefulJob>(api.list(&["reports", "waste"], &filter, Some(limit)).await?)
            }
            Self::Chart(options) if screen.json => {
                print(format!("{}\n", api.json(ask(&["charts"]).query(&options)).await?))
            }
            Self::Chart(options) => csv(ask(&["charts"]).query(&options)).await,
        }
    }
}

fn percent(value: impl Into<Option<f64>>) -> String {
    text(value.into().map(|value| format!("{value:.0} %")))
}

impl Row for ReportRow {
    const HEADINGS: &[&str] = &[
        "name",
        "core-hours",
        "GPU-hours",
        "cost",
        "CPU",
        "started",
        "failed",
        "mean wait",
        "utilisation",
        "availability",
    ];
    const NONE: &str = "Nothing ran in this period.";

    fn cells(self) -> Vec<String> {
        let [core_hours, gpu_hours, cost] = [self.core_hours, self.gpu_hours, self.cost].map(|it| format!("{it:.2}"));
        vec![
            if self.name.is_empty() { "(none)".into() } else { self.name },
            core_hours,
            gpu_hours,
            cost,
            percent(self.cpu_percent),
            self.started_jobs.to_string(),
            self.failed_jobs.to_string(),
            text(self.mean_wait_seconds.map(|seconds| units::duration(seconds.round() as u64))),
            percent(self.utilisation_percent),
            percent(self.availability_percent),
        ]
    }
}

impl Row for WastefulJob {
    const HEADINGS: &[&str] = &["cluster", "id", "name", "owner", "ended", "idle core-hours", "CPU", "peak memory"];
    const NONE: &str = "No job that ended in this period left most of its cores' time unused.";

    fn cells(self) -> Vec<String> {
        let memory = format!("{} of {}", units::memory(self.peak_memory_mb), units::memory(self.held_memory_mb));
        let (idle, cpu) = (format!("{:.2}", self.idle_core_hours), percent(self.cpu_percent));
        vec![self.cluster, self.id.to_string(), self.name, self.owner, time(self.ended_at), idle, cpu, memory]
    }
}
