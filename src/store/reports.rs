//! Reading the reports' totals, and recording what the nodes had to offer.

use anyhow::Result;

use super::charges::SUMS;
use super::jobs::is_of;
use super::paging::{By, Order};
use super::sql::{self, Row, Sql, sql, values};
use super::{Store, Write};
use crate::model::person::Person;
use crate::model::report::{Capacity, Grouping, Period, Totals, WastefulJob};
use crate::model::{Page, Paging};

const CAPACITY: &str = "core_seconds, up_core_seconds, held_core_seconds, up_gpu_seconds, held_gpu_seconds";

/// Which work a report is of.
pub struct Scope<'a> {
    pub period: Period,
    pub cluster: Option<&'a str>,
    pub person: Option<Person>,
    /// Of someone whom the portal does not know.
    pub owner: Option<&'a str>,
    pub project: Option<&'a str>,
}

impl Scope<'_> {
    fn during(&self, column: &str) -> Sql {
        sql!(format!("WHERE {column} >= ? AND {column} < ?"), self.period.from, self.period.to)
            .and("cluster = ?", self.cluster)
    }

    fn of_jobs(&self, time: &str) -> Sql {
        let found = self.during(time).and("owner = ?", self.owner).and("project = ?", self.project);
        self.person.iter().fold(found, |found, person| found.then(sql!("AND")).then(is_of(person)))
    }
}

fn sums(columns: &str) -> String {
    let sums: Vec<_> = columns.split(", ").map(|it| format!("CAST(SUM({it}) AS BIGINT) AS {it}")).collect();
    sums.join(", ")
}

const HOUR: &str = "CAST(hour AS TEXT)";

impl Store {
    /// Rows are named by a list of groups, or for any grouping by time by the hour's milliseconds.
    pub async fn usage(&self, scope: &Scope<'_>, by: Grouping) -> Result<Vec<(String, Totals)>> {
        let name = match by {
            Grouping::User => "owner",
            Grouping::Project => "project",
            Grouping::Group => "node_groups",
            Grouping::Cluster => "cluster",
            Grouping::Hour | Grouping::Day | Grouping::Month => HOUR,
        };
        let read = |row: &Row| {
            let totals = Totals {
                core_ms: row.get("core_ms")?,
                cpu_ms: row.get("cpu_ms")?,
                gpu_ms: row.get("gpu_ms")?,
                cost: row.get("cost")?,
                started: row.get("started")?,
                wait_ms: row.get("wait_ms")?,
                finished: row.get("finished")?,
                failed: row.get("failed")?,
                canceled: row.get("canceled")?,
                longest_wait_ms: row.get("longest_wait_ms")?,
            };
            Ok((row.get("name")?, totals))
        };
        sql!(format!("SELECT {name} AS name, {}, MAX(longest_wait_ms) AS longest_wait_ms FROM usage", sums(SUMS)))
            .then(scope.of_jobs("hour"))
            .then(sql!(format!("GROUP BY {}", if by.is_time() { "hour" } else { name })))
            .all(self.readers(), read)
            .await
    }

    /// Named as by [`Store::usage`].
    pub async fn capacity(&self, scope: &Scope<'_>, by: Grouping) -> Result<Vec<(String, Capacity)>> {
        let (name, which) = match by {
            Grouping::User | Grouping::Project => return Ok(Vec::new()),
            Grouping::Group => ("node_group", "<>"),
            Grouping::Cluster => ("cluster", "="),
            Grouping::Hour | Grouping::Day | Grouping::Month => (HOUR, "="),
        };
        let read = |row: &Row| {
            let capacity = Capacity {
                core_seconds: row.get("core_seconds")?,
                up_core_seconds: row.get("up_core_seconds")?,
                held_core_seconds: row.get("held_core_seconds")?,
                up_gpu_seconds: row.get("up_gpu_seconds")?,
                held_gpu_seconds: row.get("held_gpu_seconds")?,
            };
            Ok((row.get("name")?, capacity))
        };
        sql!(format!("SELECT {name} AS name, {} FROM capacity", sums(CAPACITY)))
            .then(scope.during("hour"))
            .then(sql!(format!("AND node_group {which} '' GROUP BY {}", if by.is_time() { "hour" } else { name })))
            .all(self.readers(), read)
            .await
    }

    /// The most wasteful first.
    pub async fn wasteful_jobs(&self, scope: &Scope<'_>, paging: &Paging) -> Result<Page<WastefulJob>> {
        let order = Order { by: &[By::Number("idle_core_ms"), By::Number("key")], descending: true };
        let found = sql!("SELECT * FROM wasteful_jobs").then(scope.of_jobs("ended_at"));
        found.page(self.readers(), order, paging, |row| row.json("json")).await
    }
}

impl Write<'_> {
    /// By cluster and group, which is empty for the whole cluster.
    pub async fn add_capacity(&mut self, hour: i64, had: &[(&str, String, Capacity)]) -> Result<()> {
        let rows = had.iter().map(|(cluster, group, it)| {
            #[rustfmt::skip]
            let row = values![
                hour, cluster, group, it.core_seconds, it.up_core_seconds, it.held_core_seconds, it.up_gpu_seconds,
                it.held_gpu_seconds,
            ];
            row
        });
        let conflict = sql::adding("capacity", "hour, cluster, node_group", CAPACITY);
        sql::insert(&mut self.tx, "capacity", rows.collect(), &conflict).await
    }
}
