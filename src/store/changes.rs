//! What a backend reports. A whole group of changes, with its events and audit records, is one commit.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Result;
use jiff::Timestamp;

use super::charges::Charge;
use super::jobs::belongs_to;
use super::output::Chunk;
use super::sql::{self, json, overwriting, sql, values};
use super::{Store, Topic, Write};
use crate::model::attempt::Attempt;
use crate::model::job::{Counts, Job, JobEvent};
use crate::model::node::Node;
use crate::model::person::AuditRecord;
use crate::model::ranges::RangeSet;
use crate::model::spec::JobSpec;
use crate::model::sweep::Sweep;
use crate::model::{AllocationKey, GrantKey, JobKey, NodeKey};

#[derive(Default)]
pub struct Changes {
    /// Each of these is in `jobs` too.
    pub submitted: BTreeMap<JobKey, Submitted>,
    /// The descriptions of jobs that were changed after their submission.
    pub specs: BTreeMap<JobKey, Arc<JobSpec>>,
    /// Those of `specs` that may have fewer tasks and other notifications now, and when they were submitted.
    pub revised: BTreeMap<JobKey, Timestamp>,
    /// With their backend's own state.
    pub jobs: Vec<(Job, String)>,
    /// When some of their new usage was.
    pub charges: Vec<Charge>,
    /// What the scheduler calls the further tasks of new jobs.
    pub other_ids: Vec<(JobKey, i64)>,
    pub opened_submissions: Vec<OpenSubmission>,
    /// By their tokens.
    pub closed_submissions: Vec<String>,
    pub tasks: Vec<TaskProgress>,
    /// Jobs whose failed and canceled attempts count no longer. Applied before `attempts`.
    pub requeued: Vec<JobKey>,
    /// Likewise for the failed attempts alone.
    pub failures_rerun: Vec<JobKey>,
    /// Likewise for all attempts of some subtasks of a task.
    pub superseded: Vec<(JobKey, u32, Range<u32>)>,
    pub attempts: BTreeMap<(JobKey, GrantKey, u32), Attempt>,
    pub output: Vec<Chunk>,
    pub events: Vec<(JobKey, JobEvent)>,
    pub holdings: Vec<Holding>,
    pub released: Vec<AllocationKey>,
    pub nodes: Vec<Node>,
    /// The cores and memory that jobs hold on these of `nodes`, where their scheduler says so itself.
    pub node_use: Vec<(NodeKey, u32, u64)>,
    pub removed_nodes: Vec<NodeKey>,
    pub audit: Vec<AuditRecord>,
}

pub struct Submitted {
    pub spec: Arc<JobSpec>,
    pub idempotency_key: Option<String>,
}

/// What a backend must know to find a job whose submission got no answer.
pub struct OpenSubmission {
    pub token: String,
    pub cluster: String,
    pub json: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskProgress {
    pub job: JobKey,
    pub number: u32,
    pub reason: String,
    pub counts: Counts,
    /// Subtasks that have not started.
    pub queued: RangeSet,
    /// Subtasks that were stopped, or never will start.
    pub canceled: RangeSet,
    /// Subtasks of which the scheduler has not said how they ended.
    pub unknown: RangeSet,
    /// A sweep's values, if the scheduler and not the job's description says what they are.
    pub ranges: Vec<Sweep>,
}

/// The part of a node that a job holds.
#[derive(Default)]
pub struct Holding {
    pub key: AllocationKey,
    pub job: JobKey,
    pub node: NodeKey,
    pub cores: u32,
    pub memory_mb: u64,
    /// A bit for each of the node's GPUs.
    pub gpus: i64,
    /// In millionths. Only its share of the job's whole matters.
    pub hourly_cost: u64,
    pub backend_state: String,
}

impl Changes {
    fn is_empty(&self) -> bool {
        let Self { jobs, tasks, requeued, attempts, output, events, audit, .. } = self;
        let lengths =
            [jobs.len(), tasks.len(), requeued.len(), attempts.len(), output.len(), events.len(), audit.len()];
        let submissions = self.opened_submissions.len() + self.closed_submissions.len();
        lengths == [0; 7] && submissions == 0 && !self.touches_nodes()
    }

    fn touches_nodes(&self) -> bool {
        self.holdings.len() + self.released.len() + self.nodes.len() + self.removed_nodes.len() > 0
    }
}

impl Store {
    pub async fn apply(&self, changes: &Changes) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        // Output goes first, so that a run which shows as ended has all of it.
        self.append_output(&changes.output).await?;
        let mut write = self.write().await?;
        let flow = write.charge(changes).await?;
        write.save_jobs(changes).await?;
        write.save_submissions(changes).await?;
        write.save_attempts(changes).await?;
        write.save_nodes(changes).await?;
        write.audit(&changes.audit).await?;
        let last_key = self.last_key.load(Ordering::Relaxed);
        sql!("UPDATE head SET last_key = ? WHERE last_key < ?", last_key, last_key).run(&mut write.tx).await?;
        write.commit().await.map(|()| self.note_flow(flow))
    }
}

impl Write<'_> {
    async fn save_jobs(&mut self, changes: &Changes) -> Result<()> {
        const FIXED: &str = "key, cluster, id, owner_key, belongs_to, owner, lower_owner, account,
            submitted_at, idempotency_key";
        const MOVING: &str = "priority, name, project, search_text, cores, time_limit_seconds, facts,
            state, reason, last_error, counts, cores_in_use, nodes, cpu_ms, core_ms, gpu_ms, cost, peak_memory_mb,
            held_memory_mb, started_at, ended_at, backend_state";
        let jobs = changes.jobs.iter().map(|(it, backend_state)| {
            let search_text = format!("{}\n{}\n{}", it.name, it.project, it.owner).to_lowercase();
            let idempotency_key = changes.submitted.get(&it.key).and_then(|new| new.idempotency_key.as_ref());
            #[rustfmt::skip]
            let row = values![
                it.key, it.cluster, it.id, it.owner_key, belongs_to(it.owner_key, &it.account), it.owner,
                it.owner.to_lowercase(), it.account, it.submitted_at, idempotency_key,
                it.priority, it.name, it.project, search_text, it.cores, it.time_limit_seconds, json(&it.facts),
                it.state, it.reason, it.last_error, json(&it.subtasks), it.cores_in_use, it.nodes, it.usage.cpu_ms,
                it.usage.core_ms, it.usage.gpu_ms, it.usage.cost, it.usage.peak_memory_mb, it.usage.held_memory_mb,
                it.started_at, it.ended_at, backend_state,
            ];
            row
        });
        sql::insert(&mut self.tx, &format!("jobs ({FIXED}, {MOVING})"), jobs.collect(), &overwriting("key", MOVING))
            .await?;
        self.topics.extend(changes.jobs.iter().map(|(job, _)| Topic::Job(job.key)));

        let specs = changes.submitted.iter().map(|(key, new)| values![key, json(&new.spec)]).collect();
        sql::insert(&mut self.tx, "job_specs", specs, "").await?;
        for (key, spec) in &changes.specs {
            sql!("UPDATE job_specs SET json = ? WHERE job_key = ?", json(spec), key).run(&mut self.tx).await?;
        }
        let new_jobs = changes.jobs.iter().map(|(job, _)| job).filter(|job| changes.submitted.contains_key(&job.key));
        let newest = new_jobs.max_by_key(|job| job.id).map(|job| values![job.cluster, job.id]);
        sql::insert(&mut self.tx, "clusters", Vec::from_iter(newest), &overwriting("name", "last_job_id")).await?;

        let tasks = changes.tasks.iter().map(|it| {
            values![
                it.job,
                it.number,
                it.reason,
                json(&it.counts),
                it.queued,
                it.canceled,
                it.unknown,
                json(&it.ranges)
            ]
        });
        let overwrite = overwriting("job_key, number", "reason, counts, queued, canceled, unknown, ranges");
        sql::insert(&mut self.tx, "tasks", tasks.collect(), &overwrite).await?;

        let events = changes.events.iter().map(|(job, it)| values![job, it.at, it.kind, it.message]).collect();
        sql::insert(&mut self.tx, "job_events (job_key, at, kind, message)", events, "").await
    }

    async fn save_submissions(&mut self, changes: &Changes) -> Result<()> {
        self.await_notifications(changes.submitted.iter().map(|(key, new)| (*key, &new.spec.notify))).await?;
        for (key, submitted_at) in &changes.revised {
            let spec = &changes.specs[key];
            sql!("UPDATE jobs SET submitted_at = ? WHERE key = ?", submitted_at, key).run(&mut self.tx).await?;
            let tasks = spec.tasks.len() as u64;
            sql!("DELETE FROM tasks WHERE job_key = ? AND number > ?", key, tasks).run(&mut self.tx).await?;
            sql!("DELETE FROM notifications WHERE job_key = ?", key).run(&mut self.tx).await?;
            self.await_notifications([(*key, &spec.notify)].into_iter()).await?;
        }
        let ids = changes.other_ids.iter().map(|(job, id)| values![id, job]).collect();
        sql::insert(&mut self.tx, "other_job_ids", ids, "ON CONFLICT DO NOTHING").await?;
        let opened = changes.opened_submissions.iter().map(|it| values![it.token, it.cluster, it.json]).collect();
        sql::insert(&mut self.tx, "open_submissions", opened, "").await?;
        for token in &changes.closed_submissions {
            sql!("DELETE FROM open_submissions WHERE token = ?", token).run(&mut self.tx).await?;
        }
        Ok(())
    }

    async fn save_attempts(&mut self, changes: &Changes) -> Result<()> {
        for job in &changes.requeued {
            let statement =
                "UPDATE attempts SET superseded = 1 WHERE job_key = ? AND state <> 'finished' AND state <> 'running'";
            sql!(statement, job).run(&mut self.tx).await?;
        }
        for job in &changes.failures_rerun {
            let statement =
                "UPDATE attempts SET superseded = 1 WHERE job_key = ? AND state <> 'finished' AND state = 'failed'";
            sql!(statement, job).run(&mut self.tx).await?;
        }
        for (job, task, subtasks) in &changes.superseded {
            let statement =
                "UPDATE attempts SET superseded = 1 WHERE job_key = ? AND task = ? AND subtask >= ? AND subtask < ?";
            sql!(statement, job, task, subtasks.start, subtasks.end).run(&mut self.tx).await?;
        }
        const MOVING: &str =
            "state, superseded, ended_at, exit_code, cause, reason, last_error, cpu_ms, peak_memory_kb, output_bytes";
        let rows = changes.attempts.iter().map(|((job, ..), it)| {
            #[rustfmt::skip]
            let row = values![
                job, it.task, it.subtask, it.grant, it.value, it.node, json(&it.hosts), it.started_at, it.stdout, it.stderr,
                it.state, it.superseded, it.ended_at, it.exit_code, it.cause, it.reason, it.last_error,
                it.cpu_ms, it.peak_memory_kb, it.output_bytes,
            ];
            row
        });
        let target = format!(
            "attempts (job_key, task, subtask, grant_key, value, node, hosts, started_at, stdout, stderr, {MOVING})"
        );
        sql::insert(&mut self.tx, &target, rows.collect(), &overwriting("job_key, task, subtask, grant_key", MOVING))
            .await
    }

    async fn save_nodes(&mut self, changes: &Changes) -> Result<()> {
        let Changes { holdings, released, nodes, removed_nodes, .. } = changes;
        let rows = holdings
            .iter()
            .map(|it| {
                values![it.key, it.job, it.node, it.cores, it.memory_mb, it.gpus, it.hourly_cost, it.backend_state]
            })
            .collect();
        sql::insert(
            &mut self.tx,
            "allocations",
            rows,
            &overwriting("key", "cores, memory_mb, gpus, hourly_cost, backend_state"),
        )
        .await?;
        for key in released {
            sql!("DELETE FROM allocations WHERE key = ?", key).run(&mut self.tx).await?;
        }
        for node in nodes {
            self.update_node(node).await?;
        }
        for (key, cores, memory_mb) in &changes.node_use {
            let statement = "UPDATE nodes SET held_cores = ?, held_memory_mb = ? WHERE key = ?";
            sql!(statement, cores, memory_mb, key).run(&mut self.tx).await?;
        }
        for key in removed_nodes {
            sql!("DELETE FROM nodes WHERE key = ?", key).run(&mut self.tx).await?;
        }
        if changes.touches_nodes() {
            self.topics.push(Topic::Nodes);
        }
        Ok(())
    }
}
