//! Reading jobs, their tasks and their history. Backends write them through [`super::changes`].

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use super::Store;
use super::changes::{Holding, TaskProgress};
use super::paging::{By, Order};
use super::sql::{Row, Sql, ToValue, containing, sql};
use crate::model::job::{Job, JobEvent, JobState, JobUsage};
use crate::model::person::Person;
use crate::model::spec::JobSpec;
use crate::model::{Invalid, JobKey, MAX_PAGE_ITEMS, NodeKey, Page, Paging, PersonKey, words};

const ACTIVE: &str = "state IN ('configuring', 'queued', 'running')";
/// Of a search.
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

/// All that a backend needs to take a job up again.
pub struct StoredJob {
    pub job: Job,
    pub spec: JobSpec,
    pub tasks: Vec<TaskProgress>,
    pub backend_state: String,
}

/// What a scheduler learns from a job that has run.
pub struct PastJob {
    /// In lower case.
    pub user: String,
    pub project: String,
    pub core_ms: u64,
    pub time_limit_seconds: Option<u64>,
    /// Its end, or else its start.
    pub last_at: Timestamp,
    /// None unless it has run to its end.
    pub took_ms: Option<i64>,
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

pub(super) fn belongs_to(owner: Option<PersonKey>, account: &str) -> String {
    owner.map_or_else(|| format!("@{account}"), |key| key.to_string())
}

pub(super) fn is_of(person: &Person) -> Sql {
    let account = person.account.as_deref().map(|account| belongs_to(None, account));
    sql!("belongs_to IN (?, ?)", belongs_to(Some(person.key), ""), account)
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

    /// Those from the row `start` on, counting from 0, and how many there are in all. It costs as much as they are many.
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

    async fn select_jobs(
        &self,
        what: &str,
        cluster: Option<&str>,
        sight: Option<&Sight<'_>>,
        filter: &JobFilter,
    ) -> Result<Sql> {
        let sort = filter.sort.unwrap_or(JobSort::Id);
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
            found = found.then(Sql::new(format!("AND {column} IN ({})", vec!["?"; values.len()].join(",")), values));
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

    /// The latest job that had this id.
    pub async fn job(&self, cluster: &str, id: i64) -> Result<Option<Job>> {
        let latest = sql!("SELECT * FROM jobs WHERE cluster = ? AND id = ? ORDER BY key DESC LIMIT 1", cluster, id);
        latest.first(self.readers(), job).await
    }

    pub async fn job_by_key(&self, key: JobKey) -> Result<Option<Job>> {
        sql!("SELECT * FROM jobs WHERE key = ?", key).first(self.readers(), job).await
    }

    pub async fn job_with_idempotency_key(&self, owner: PersonKey, key: &str) -> Result<Option<Job>> {
        sql!("SELECT * FROM jobs WHERE owner_key = ? AND idempotency_key = ?", owner, key)
            .first(self.readers(), job)
            .await
    }

    pub async fn job_spec(&self, job: JobKey) -> Result<JobSpec> {
        let spec =
            sql!("SELECT json FROM job_specs WHERE job_key = ?", job).first(self.readers(), |row| row.json("json"));
        spec.await?.with_context(|| format!("job {job} has no description"))
    }

    pub async fn tasks(&self, job: JobKey, paging: &Paging) -> Result<Page<TaskProgress>> {
        let order = Order { by: &[By::Number("number")], descending: false };
        sql!("SELECT * FROM tasks WHERE job_key = ?", job).page(self.readers(), order, paging, task).await
    }

    pub async fn task(&self, job: JobKey, number: u32) -> Result<Option<TaskProgress>> {
        sql!("SELECT * FROM tasks WHERE job_key = ? AND number = ?", job, number).first(self.readers(), task).await
    }

    pub async fn job_events(&self, job: JobKey, paging: &Paging) -> Result<Page<JobEvent>> {
        let event =
            |row: &Row| Ok(JobEvent { at: row.get("at")?, kind: row.get("kind")?, message: row.get("message")? });
        sql!("SELECT * FROM job_events WHERE job_key = ?", job)
            .page(self.readers(), Order::NEWEST_FIRST, paging, event)
            .await
    }

    pub async fn times_requeued(&self, job: JobKey) -> Result<u64> {
        let statement = "SELECT COUNT(*) AS it FROM job_events WHERE job_key = ? AND kind = 'requeued'";
        sql!(statement, job).single(self.readers()).await
    }

    pub async fn count_jobs(&self, cluster: Option<&str>, sight: Option<&Sight<'_>>, state: JobState) -> Result<u64> {
        sql!("SELECT COUNT(*) AS it FROM jobs WHERE state = ?", state)
            .and("cluster = ?", cluster)
            .then(within(sight, cluster))
            .single(self.readers())
            .await
    }

    /// How many queued jobs come before this one.
    pub async fn jobs_ahead_of(&self, job: &Job) -> Result<u64> {
        let statement = "SELECT COUNT(*) AS it FROM jobs WHERE state = 'queued' AND cluster = ?
            AND (priority > ? OR priority = ? AND key < ?)";
        sql!(statement, job.cluster, job.priority, job.priority, job.key).single(self.readers()).await
    }

    /// Whether this account has a job on this node now.
    pub async fn owner_of_work_on(&self, node: NodeKey, account: &str) -> Result<Option<String>> {
        let statement = "SELECT j.owner FROM allocations a JOIN jobs j ON j.key = a.job_key
            WHERE a.node_key = ? AND j.account = ? AND j.owner_key IS NOT NULL ORDER BY a.key LIMIT 1";
        sql!(statement, node, account).first(self.readers(), |row| row.get("owner")).await
    }

    pub async fn last_job_id(&self, cluster: &str) -> Result<i64> {
        sql!("SELECT COALESCE(MAX(last_job_id), 0) AS it FROM clusters WHERE name = ?", cluster)
            .single(self.readers())
            .await
    }

    /// Those of the newest jobs that have started, newest first.
    pub async fn past_jobs(&self, cluster: &str, count: u32) -> Result<Vec<PastJob>> {
        let statement =
            "SELECT lower_owner, project, core_ms, time_limit_seconds, COALESCE(ended_at, started_at) AS last_at,
            CASE WHEN state <> 'canceled' THEN ended_at - started_at END AS took_ms
            FROM jobs WHERE cluster = ? AND started_at IS NOT NULL ORDER BY key DESC LIMIT ?";
        let past = |row: &Row| {
            Ok(PastJob {
                user: row.get("lower_owner")?,
                project: row.get("project")?,
                core_ms: row.get("core_ms")?,
                time_limit_seconds: row.get("time_limit_seconds")?,
                last_at: row.get("last_at")?,
                took_ms: row.get("took_ms")?,
            })
        };
        sql!(statement, cluster, count).all(self.readers(), past).await
    }

    pub async fn active_jobs(&self, cluster: &str) -> Result<Vec<StoredJob>> {
        self.stored_jobs(&format!("cluster || '' = ? AND {ACTIVE}"), cluster).await
    }

    /// With their backend's state: those that have or had one of these ids, or else those that have not ended.
    pub async fn jobs_with_state(&self, cluster: &str, ids: Option<&[i64]>) -> Result<Vec<(Job, String)>> {
        let condition = match ids {
            None => sql!(format!("cluster || '' = ? AND {ACTIVE}"), cluster),
            Some(ids) => {
                let list = || {
                    Sql::new(format!("({})", vec!["?"; ids.len()].join(",")), ids.iter().map(i64::to_value).collect())
                };
                sql!("key IN (SELECT key FROM jobs WHERE cluster = ? AND id IN", cluster)
                    .then(list())
                    .then(sql!("UNION SELECT job_key FROM other_job_ids WHERE id IN"))
                    .then(list())
                    .then(sql!(")"))
            }
        };
        let found = sql!("SELECT * FROM jobs WHERE").then(condition);
        let mut jobs = found.all(self.readers(), |row| Ok((job(row)?, row.get("backend_state")?))).await?;
        jobs.retain(|(job, _): &(Job, String)| job.cluster == cluster);
        Ok(jobs)
    }

    pub async fn open_submissions<T: DeserializeOwned>(&self, cluster: &str) -> Result<Vec<T>> {
        sql!("SELECT json FROM open_submissions WHERE cluster = ?", cluster)
            .all(self.readers(), |row| row.json("json"))
            .await
    }

    pub async fn stored_job(&self, key: JobKey) -> Result<StoredJob> {
        self.stored_jobs("key = ?", key).await?.pop().with_context(|| format!("job {key} is gone"))
    }

    async fn stored_jobs(&self, condition: &str, value: impl ToValue + Send + Sync) -> Result<Vec<StoredJob>> {
        let jobs =
            sql!(format!("SELECT * FROM jobs JOIN job_specs ON job_key = key WHERE {condition} ORDER BY key"), value);
        let stored = |row: &Row| {
            Ok(StoredJob {
                job: job(row)?,
                spec: row.json("json")?,
                tasks: Vec::new(),
                backend_state: row.get("backend_state")?,
            })
        };
        let mut jobs = jobs.all(self.readers(), stored).await?;
        let tasks = format!(
            "SELECT * FROM tasks WHERE job_key IN (SELECT key FROM jobs WHERE {condition}) ORDER BY job_key, number"
        );
        for task in sql!(tasks, value).all(self.readers(), task).await? {
            if let Ok(position) = jobs.binary_search_by_key(&task.job, |stored| stored.job.key) {
                jobs[position].tasks.push(task);
            }
        }
        Ok(jobs)
    }

    pub async fn holdings(&self, cluster: &str) -> Result<Vec<Holding>> {
        let holding = |row: &Row| {
            Ok(Holding {
                key: row.get("key")?,
                job: row.get("job_key")?,
                node: row.get("node_key")?,
                cores: row.get("cores")?,
                memory_mb: row.get("memory_mb")?,
                gpus: row.get("gpus")?,
                hourly_cost: row.get("hourly_cost")?,
                backend_state: row.get("backend_state")?,
            })
        };
        let statement = "SELECT a.* FROM allocations a JOIN jobs j ON j.key = a.job_key WHERE j.cluster || '' = ?";
        sql!(statement, cluster).all(self.readers(), holding).await
    }
}

pub(super) fn job(row: &Row) -> Result<Job> {
    Ok(Job {
        key: row.get("key")?,
        owner_key: row.get("owner_key")?,
        cluster: row.get("cluster")?,
        id: row.get("id")?,
        name: row.get("name")?,
        owner: row.get("owner")?,
        account: row.get("account")?,
        project: row.get("project")?,
        priority: row.get("priority")?,
        state: row.get("state")?,
        reason: row.get("reason")?,
        last_error: row.get("last_error")?,
        subtasks: row.json("counts")?,
        cores: row.get("cores")?,
        cores_in_use: row.get("cores_in_use")?,
        time_limit_seconds: row.get("time_limit_seconds")?,
        nodes: row.get("nodes")?,
        usage: JobUsage {
            cpu_ms: row.get("cpu_ms")?,
            core_ms: row.get("core_ms")?,
            gpu_ms: row.get("gpu_ms")?,
            cost: row.get("cost")?,
            peak_memory_mb: row.get("peak_memory_mb")?,
            held_memory_mb: row.get("held_memory_mb")?,
        },
        facts: row.json("facts")?,
        submitted_at: row.get("submitted_at")?,
        started_at: row.get("started_at")?,
        ended_at: row.get("ended_at")?,
    })
}

fn task(row: &Row) -> Result<TaskProgress> {
    Ok(TaskProgress {
        job: row.get("job_key")?,
        number: row.get("number")?,
        reason: row.get("reason")?,
        counts: row.json("counts")?,
        queued: row.get("queued")?,
        canceled: row.get("canceled")?,
        unknown: row.get("unknown")?,
        ranges: row.json("ranges")?,
    })
}
