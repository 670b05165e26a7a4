//! What keepers report, checked against their grants, and what becomes of grants when an allocation ends.

use jiff::Timestamp;

use super::allocation::{Allocation, Run, bounded, kept_bytes_per_run};
use super::cluster::Cluster;
use super::job::{ActiveJob, Stop};
use crate::link::control::ToAgent;
use crate::link::work::{Ending, Record, Usage};
use crate::model::attempt::{Attempt, AttemptState, MAX_ERROR_BYTES, Outcome};
use crate::model::job::JobEventKind;
use crate::model::node::NodeState;
use crate::model::{AllocationKey, GrantKey, NodeKey, shorten, units};
use crate::store::changes::Changes;
use crate::store::output::Chunk;

const MAX_REASON_CHARS: usize = 5000;

/// Why an allocation's open grants will not be carried out. Each text is a sentence.
pub enum Fate {
    /// Its job was stopped.
    Stopped,
    /// The runs in progress have failed.
    Broken(String),
    /// Nobody knows how far they got.
    Lost(String),
}

/// An allocation and its job, while they are being changed.
struct Work<'a> {
    allocation: &'a mut Allocation,
    job: &'a mut ActiveJob,
    changes: &'a mut Changes,
    node: String,
    now: Timestamp,
}

impl Cluster {
    pub fn take_report(&mut self, node: NodeKey, key: AllocationKey, from: u64, to: u64, records: Vec<Record>) {
        let Some(allocation) = self.allocations.get(&key).filter(|it| it.node == node) else {
            return self.tell(node, ToAgent::Forget { allocation: key });
        };
        if from == allocation.offset && from < to {
            self.enforce_time_limit(allocation.job, Timestamp::now());
            let mut work = self.work_on(key);
            work.allocation.offset = to;
            records.into_iter().for_each(|record| _ = work.apply(record));
        }
        self.tell(node, ToAgent::Committed { allocation: key, to: self.allocations[&key].offset });
    }

    pub fn take_ending(&mut self, node: NodeKey, key: AllocationKey, ending: Ending, usage: Usage) {
        self.tell(node, ToAgent::Forget { allocation: key });
        let Some(allocation) = self.allocations.get_mut(&key).filter(|it| it.node == node) else { return };
        allocation.measure(usage);
        let (job, name, now) = (allocation.job, &self.members[&node].node.name, Timestamp::now());
        let (fate, stop) = match ending {
            Ending::Asked if self.jobs[&job].stop().is_some() => (Fate::Stopped, None),
            Ending::Asked | Ending::NodeRestarted => (Fate::Lost(format!("{name} restarted.")), None),
            Ending::NodeFault(why) => (Fate::Lost(shorten(&why, MAX_REASON_CHARS)), None),
            Ending::TimeLimit => (Fate::Stopped, Some(Stop::TimeLimit)),
            Ending::KeeperDied { out_of_memory: true } => {
                let memory = units::memory(allocation.held.memory_mb);
                (Fate::Broken(format!("The job ran out of memory at {memory} on {name}. Ask for more.")), None)
            }
            Ending::KeeperDied { .. } => {
                let why = format!("The job's keeper on {name} was killed. Leave the process nh-keeper alone.");
                (Fate::Broken(why), None)
            }
            Ending::Refused(why) => {
                let why = shorten(&why, MAX_REASON_CHARS);
                (Fate::Broken(why.clone()), Some(Stop::Refused { why }))
            }
        };
        if let Some(stop) = stop.filter(|_| self.jobs[&job].stop().is_none()) {
            self.stop_job(job, stop, now);
        }
        self.end_allocation(key, &fate);
    }

    pub fn end_allocation(&mut self, key: AllocationKey, fate: &Fate) {
        let mut work = self.work_on(key);
        work.give_up(fate);
        work.allocation.charge(work.job, work.now);
        work.job.allocations.remove(&key);
        let (job, node) = (work.allocation.job, work.allocation.node);
        self.allocations.remove(&key);
        self.batch.changes.released.push(key);
        let member = self.member(node);
        member.allocations.remove(&key);
        if member.node.state == NodeState::Draining && member.allocations.is_empty() {
            member.node.state = NodeState::Offline;
            self.update_node(node);
        }
        self.update_holding(job, node);
    }

    fn work_on(&mut self, key: AllocationKey) -> Work<'_> {
        let node = self.members[&self.allocations[&key].node].node.name.clone();
        let (allocation, job, changes) = self.work(key);
        Work { allocation, job, changes, node, now: Timestamp::now() }
    }
}

impl Work<'_> {
    /// A record that does not continue its grant is forged, and is passed over.
    fn apply(&mut self, record: Record) -> Option<()> {
        match record {
            Record::Started { grant: key, subtask, at_ms } => {
                let grant = self.allocation.grants.get(&key)?;
                let is_next = grant.run.is_none() && grant.left.clone().next() == Some(subtask);
                self.start(is_next.then_some(key)?, self.plausible(at_ms, grant.given_at));
            }
            Record::Output { grant, subtask, position, bytes } => {
                let run = self.allocation.grants.get_mut(&grant)?.run.as_mut()?;
                if run.subtask == subtask && run.output_bytes <= position && position == bounded(position) {
                    run.output_bytes = position + bytes.len() as u64;
                    let chunk = Chunk { grant, subtask, start: position, bytes, keep: kept_bytes_per_run(self.job) };
                    self.changes.output.extend(Some(chunk).filter(|chunk| !chunk.bytes.is_empty()));
                }
            }
            Record::Ended { grant: key, subtask, at_ms, outcome, cpu_ms, peak_memory_kb, mut last_error } => {
                let grant = self.allocation.grants.get(&key)?;
                let run = grant.run.filter(|run| run.subtask == subtask)?;
                let ended_at = self.plausible(at_ms, run.started_at);
                let (state, reason) = self.verdict(&outcome, ended_at, grant.size.memory_mb);
                if self.job.trials.note(self.allocation.node, !matches!(outcome, Outcome::CannotStart(_))) {
                    let message =
                        format!("No run could start on {}, so the others go elsewhere if they can.", self.node);
                    self.job.log(JobEventKind::Warning, message, self.changes);
                }
                last_error.drain(..last_error.ceil_char_boundary(last_error.len().saturating_sub(MAX_ERROR_BYTES)));
                let (exit_code, cpu_ms, peak_memory_kb) =
                    (outcome.exit_code(), bounded(cpu_ms), bounded(peak_memory_kb));
                let begun = self.attempt(key, run);
                let ended_at = Some(ended_at);
                self.conclude(Attempt {
                    state,
                    reason,
                    ended_at,
                    exit_code,
                    cpu_ms,
                    peak_memory_kb,
                    last_error,
                    ..begun
                });
                if self.allocation.grants[&key].left.is_empty() {
                    self.retire(key);
                }
            }
            Record::HandedBack { grant } => {
                self.allocation.grants.get(&grant).filter(|grant| grant.run.is_none())?;
                self.retire(grant);
            }
        }
        Some(())
    }

    /// A node's clock may be wrong.
    fn plausible(&self, at_ms: i64, earliest: Timestamp) -> Timestamp {
        Timestamp::from_millisecond(at_ms).unwrap_or(self.now).min(self.now).max(earliest)
    }

    /// A run that ends after its job was stopped has been cut short, even if it exits with 0.
    fn verdict(&self, outcome: &Outcome, ended_at: Timestamp, memory_mb: u64) -> (AttemptState, String) {
        let was_told = matches!(outcome, Outcome::Signaled(libc::SIGTERM | libc::SIGKILL));
        match outcome {
            _ if self.job.stopped_at().is_some_and(|stopped_at| was_told || stopped_at <= ended_at) => self.cut_short(),
            Outcome::Exited(0) => (AttemptState::Finished, String::new()),
            _ => (AttemptState::Failed, shorten(&outcome.explain(memory_mb), MAX_REASON_CHARS)),
        }
    }

    fn cut_short(&self) -> (AttemptState, String) {
        let stop = self.job.stop();
        let state = if stop == Some(&Stop::TimeLimit) { AttemptState::Failed } else { AttemptState::Canceled };
        (state, stop.map(|stop| self.job.explain(stop)).unwrap_or_default())
    }

    /// Begins the grant's next subtask.
    fn start(&mut self, key: GrantKey, started_at: Timestamp) -> Option<Run> {
        let grant = self.allocation.grants.get_mut(&key)?;
        let run = *grant.run.insert(Run { subtask: grant.left.next()?, started_at, output_bytes: 0 });
        self.job.record(self.attempt(key, run), self.changes);
        Some(run)
    }

    fn attempt(&self, grant: GrantKey, Run { subtask, started_at, output_bytes }: Run) -> Attempt {
        let task = self.allocation.grants[&grant].task;
        Attempt {
            grant,
            task,
            subtask,
            value: self.job.spec.tasks[task as usize - 1].value(subtask),
            state: AttemptState::Running,
            superseded: false,
            node: self.node.clone(),
            started_at,
            ended_at: None,
            exit_code: None,
            reason: String::new(),
            last_error: String::new(),
            cpu_ms: 0,
            peak_memory_kb: 0,
            output_bytes,
            stdout: String::new(),
            stderr: String::new(),
        }
    }

    fn conclude(&mut self, attempt: Attempt) {
        self.allocation.grants.entry(attempt.grant).and_modify(|grant| grant.run = None);
        let took = attempt.ended_at.unwrap_or(self.now).duration_since(attempt.started_at).as_millis() as u64;
        let run_ms = &mut self.job.task(attempt.task).run_ms;
        *run_ms = Some(run_ms.map_or(took, |usual| (3 * usual + took).div_ceil(4)));
        self.job.record(attempt, self.changes);
    }

    /// Frees a grant's slot, and returns to the queue what it did not start.
    fn retire(&mut self, key: GrantKey) {
        let Some(grant) = self.allocation.grants.remove(&key) else { return };
        self.job.task(grant.task).pending.insert(grant.left);
        if !self.allocation.grants.is_empty() && !self.allocation.is_closing {
            self.allocation.charge(self.job, self.now);
            self.allocation.held = self.allocation.held - grant.size;
        }
    }

    fn give_up(&mut self, fate: &Fate) {
        self.allocation.is_closing = true;
        if let (Fate::Lost(why), false) = (fate, self.allocation.grants.is_empty()) {
            self.job.log_mishap(JobEventKind::NodeLost, why.clone(), self.changes);
        }
        while let Some((&key, grant)) = self.allocation.grants.first_key_value() {
            let is_rerunnable = self.job.is_rerunnable(grant.task);
            // A subtask that may have started unseen must not run again, nor may a keeper die on it for ever.
            let (blames_the_next, state, reason) = match fate {
                Fate::Stopped => (false, self.cut_short().0, self.cut_short().1),
                Fate::Broken(why) => (!is_rerunnable || self.allocation.offset == 0, AttemptState::Failed, why.clone()),
                Fate::Lost(why) if is_rerunnable => (false, AttemptState::Lost, format!("{why} It is queued again.")),
                Fate::Lost(why) => (true, AttemptState::Failed, format!("{why} The task is marked not rerunnable.")),
            };
            if let Some(run) = grant.run.or_else(|| blames_the_next.then(|| self.start(key, self.now))?) {
                self.conclude(Attempt { state, reason, ended_at: Some(self.now), ..self.attempt(key, run) });
            }
            self.retire(key);
        }
    }
}
