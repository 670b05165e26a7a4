//! Lists and counts of jobs: by what they are filtered and sorted, and whose are left out.

use anyhow::Result;
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{ACTIVE, belongs_to, is_of, job};
use crate::model::job::{Job, JobState};
use crate::model::person::Person;
use crate::model::{Invalid, MAX_PAGE_ITEMS, Page, Paging, words};
use crate::store::Store;
use crate::store::paging::{By, Order};
use crate::store::sql::{Sql, ToValue, among, containing, sql};

/// A text that more jobs match is not looked up in the index.
const COMMON_MATCHES: u32 = 2000;

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct JobFilter {
    /// A job's id, or part of its name, project or owner.
    pub q: Option<String>,
    pub state: Option<JobState>,
    /// Only jobs that have not ended (true), or only those that have (false).
    pub active: Option<bool>,
    pub owner: Option<String>,
    pub project: Option<String>,
    /// Only jobs with one of these ids, which have commas between them.
    pub ids: Option<String>,
    /// Likewise for whole names.
    pub names: Option<String>,
    /// Likewise for the OS accounts that they run as.
    pub accounts: Option<String>,
    /// Only jobs that hold part of this node now.
    pub node: Option<String>,
    /// Only jobs that name this node group.
    pub node_group: Option<String>,
    /// Only jobs that were last submitted, started or ended at this time or later.
    #[param(value_type = Option<String>, format = DateTime)]
    pub changed_since: Option<Timestamp>,
    /// Only jobs in one of these states.
    #[serde(skip)]
    #[param(ignore)]
    pub states: Option<Vec<JobState>>,
    /// Defaults to `id`.
    #[param(inline)]
    pub sort: Option<JobSort>,
    /// Defaults to `desc` for `id` and `priority`, and to `asc` for the others.
    #[param(inline)]
    pub order: Option<Direction>,
}

words! {
    JobSort {
        Id = "id",
        Name = "name",
        Owner = "owner",
        State = "state",
        Priority = "priority",
    }
}

words! {
    Direction {
        Ascending = "asc",
        Descending = "desc",
    }
}

impl JobSort {
    pub fn usual_direction(self) -> Direction {
        if matches!(self, Self::Id | Self::Priority) { Direction::Descending } else { Direction::Ascending }
    }
}

impl JobFilter {
    fn ordering(&self) -> Order<'static> {
        let sort = self.sort.unwrap_or(JobSort::Id);
        let by: &[By] = match sort {
            JobSort::Id => &[By::Number("key")],
            // It begins with the name, in lower case.
            JobSort::Name => &[By::Text("search_text"), By::Number("key")],
            JobSort::Owner => &[By::Text("lower_owner"), By::Number("key")],
            JobSort::State => &[By::Text("state"), By::Number("key")],
            JobSort::Priority => &[By::Number("priority"), By::Number("key")],
        };
        Order { by, descending: self.order.unwrap_or(sort.usual_direction()) == Direction::Descending }
    }
}

/// What someone may see: their own jobs, and all jobs of some clusters.
pub struct Sight<'a> {
    pub person: &'a Person,
    pub open_clusters: Vec<&'a str>,
}

impl Sight<'_> {
    /// Whether it hides others' jobs of this cluster or, with none, of any.
    pub fn hides(&self, cluster: Option<&str>) -> bool {
        cluster.is_none_or(|cluster| !self.open_clusters.contains(&cluster))
    }
}

fn within(sight: Option<&Sight>, cluster: Option<&str>) -> Sql {
    let Some(Sight { person, open_clusters }) = sight.filter(|sight| sight.hides(cluster)) else { return sql!("") };
    let open = open_clusters.iter().filter(|_| cluster.is_none());
    let own = sql!("AND (").then(is_of(person));
    open.fold(own, |seen, cluster| seen.then(sql!("OR cluster = ?", cluster))).then(sql!(")"))
}

impl Store {
    /// `sight` hides all else, whatever the filter asks for.
    pub async fn jobs(
        &self,
        cluster: Option<&str>,
        sight: Option<&Sight<'_>>,
        filter: &JobFilter,
        paging: &Paging,
    ) -> Result<Page<Job>> {
        self.select_jobs("*", cluster, sight, filter).await?.page(self.readers(), filter.ordering(), paging, job).await
    }

    /// Those from the row `start` on, counting from 0, and how many there are in all. Its cost grows with that number.
    pub async fn jobs_from_row(
        &self,
        cluster: &str,
        sight: Option<&Sight<'_>>,
        filter: &JobFilter,
        (start, limit): (u64, u32),
    ) -> Result<(Vec<Job>, u64)> {
        let select = async |what| self.select_jobs(what, Some(cluster), sight, filter).await;
        let rows = select("*").await?.then(filter.ordering().clause()).then(sql!("LIMIT ? OFFSET ?", limit, start));
        Ok((rows.all(self.readers(), job).await?, select("COUNT(*) AS it").await?.single(self.readers()).await?))
    }

    pub async fn count_jobs(&self, cluster: Option<&str>, sight: Option<&Sight<'_>>, state: JobState) -> Result<u64> {
        sql!("SELECT COUNT(*) AS it FROM jobs WHERE state = ?", state)
            .and("cluster = ?", cluster)
            .then(within(sight, cluster))
            .single(self.readers())
            .await
    }

    async fn select_jobs(
        &self,
        what: &str,
        cluster: Option<&str>,
        sight: Option<&Sight<'_>>,
        filter: &JobFilter,
    ) -> Result<Sql> {
        let sort = filter.sort.unwrap_or(JobSort::Id);
        // It looks into the JSON of the job's facts.
        let naming = |group: &String| containing(r#""node_groups":["#) + &containing(&format!("\"{group}\""))[1..];
        let is_narrow = filter.owner.is_some()
            || filter.ids.is_some()
            || filter.active == Some(true)
            || sort != JobSort::Id
            || sight.is_some_and(|it| it.hides(cluster));
        // Left to itself, SQLite would walk the cluster's whole history to find a few jobs.
        let mut found = sql!(format!("SELECT {what} FROM jobs WHERE 1 = 1"))
            .and(if is_narrow { "cluster || '' = ?" } else { "cluster = ?" }, cluster)
            .then(within(sight, cluster))
            .and("state = ?", filter.state)
            .and("project = ?", filter.project.as_ref())
            .and("LOWER(facts) LIKE ? ESCAPE '!'", filter.node_group.as_ref().map(naming))
            .and("COALESCE(ended_at, started_at, submitted_at) >= ?", filter.changed_since)
            .and(
                "key IN (SELECT a.job_key FROM allocations a JOIN nodes n ON n.key = a.node_key WHERE LOWER(n.name) = ?)",
                filter.node.as_deref().map(str::to_ascii_lowercase),
            );
        if let Some(name) = &filter.owner {
            let owner = self.person(name).await?;
            let of_account = || sql!("belongs_to = ?", belongs_to(None, name));
            found = found.then(sql!("AND")).then(owner.as_ref().map_or_else(of_account, is_of));
        }
        for (column, list) in [("id", &filter.ids), ("name", &filter.names), ("account", &filter.accounts)] {
            let Some(list) = list else { continue };
            let value =
                |it: &str| if column == "id" { it.parse::<i64>().unwrap_or(-1).to_value() } else { it.to_value() };
            let values = Vec::from_iter(list.split(',').map(value));
            if values.len() > MAX_PAGE_ITEMS as usize {
                return Err(Invalid::new(format!("{column}s"), format!("Name at most {MAX_PAGE_ITEMS}.")).into());
            }
            found = found.then(sql!(format!("AND {column}"))).then(among(values));
        }
        if let Some(active) = filter.active {
            found = found.then(sql!(format!("AND {} {ACTIVE}", if active { "" } else { "NOT" })));
        }
        if let Some(text) = filter.q.as_deref().map(str::trim) {
            found = found.then(self.matching(text).await?);
        }
        if let Some(states) = &filter.states {
            let states = Vec::from_iter(states.iter().map(|state| state.as_str())).join("', '");
            found = found.then(sql!(format!("AND state IN ('{states}')")));
        }
        Ok(found)
    }

    /// What is common is found sooner by reading the jobs in their order. PostgreSQL weighs that by itself.
    async fn matching(&self, text: &str) -> Result<Sql> {
        let id = text.parse::<i64>().ok();
        // The index knows runs of three characters.
        if self.state.is_sqlite && (3..=1000).contains(&text.chars().count()) {
            let phrase = format!("\"{}\"", text.to_lowercase().replace('"', "\"\""));
            let matches = || sql!("SELECT rowid FROM job_text WHERE job_text MATCH ?", phrase);
            if matches().then(sql!("LIMIT 1 OFFSET ?", COMMON_MATCHES)).rows(self.readers()).await?.is_empty() {
                return Ok(sql!("AND key IN (")
                    .then(matches())
                    .then(sql!("UNION SELECT key FROM jobs WHERE id = ?)", id)));
            }
        }
        Ok(sql!("AND (id = ? OR search_text LIKE ? ESCAPE '!')", id, containing(text)))
    }
}
