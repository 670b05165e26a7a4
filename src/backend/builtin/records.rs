//! What keepers record, checked against their grants, and what becomes of grants when an allocation ends.

use std::time::Duration;

use jiff::Timestamp;

use super::allocation::{Allocation, bounded};
use super::grant::{Cut, CutKind, Grant, Run, Seat};
use super::job::{ActiveJob, Stop};
use super::telling::kept_bytes_per_run;
use crate::link::work::Record;
use crate::model::attempt::{Attempt, AttemptState, Cause, MAX_ERROR_BYTES, Outcome};
use crate::model::job::JobEventKind;
use crate::model::spec::TaskKind;
use crate::model::{AllocationKey, GrantKey, shorten, units};
use crate::store::changes::Changes;
use crate::store::output::Chunk;

pub const MAX_REASON_CHARS: usize = 5000;
/// A service is started again no sooner than this after its last start.
const SHORTEST_SERVICE: Duration = Duration::from_secs(1);

/// Why an allocation's open grants will not be carried out. Each text is a sentence.
pub enum Fate {
    /// Its job was stopped, or it had to make way.
    Stopped,
    /// The runs in progress have failed.
    Broken(String),
    /// Nobody knows how far they got.
    Lost(String),
}

/// An allocation and its job, while they are being changed.
pub struct Work<'a> {
    pub allocation: &'a mut Allocation,
    pub job: &'a mut ActiveJob,
    pub changes: &'a mut Changes,
    pub node: String,
    pub now: Timestamp,
    /// Seats on other nodes that have come free.
    pub vacated: Vec<(AllocationKey, GrantKey)>,
    pub has_preparation_failed: bool,
}

impl Work<'_> {
    /// A record that does not continue its grant is forged, and is passed over.
    pub fn apply(&mut self, record: Record) -> Option<()> {
        match record {
            Record::Started { grant: key, subtask, at_ms } => {
                let grant = self.allocation.grants.get(&key)?;
                let is_next = grant.run.is_none() && !grant.is_withheld && grant.left.clone().next() == Some(subtask);
                self.start(is_next.then_some(key)?, self.plausible(at_ms, grant.seat.given_at));
            }
            Record::Output { grant, subtask, position, bytes } => {
                let run = self.allocation.grants.get_mut(&grant)?.run.as_mut()?;
                if run.subtask == subtask && run.output_bytes <= position && position == bounded(position) {
                    run.output_bytes = position + bytes.len() as u64;
                    let chunk = Chunk { grant, subtask, start: position, bytes, keep: kept_bytes_per_run(self.job) };
                    self.changes.output.extend(Some(chunk).filter(|chunk| !chunk.bytes.is_empty()));
                }
            }
            Record::Ended {
                grant: key,
                subtask,
                at_ms,
                outcome,
                cpu_ms,
                peak_memory_kb,
                mut last_error,
                lost_process,
            } => {
                let grant = self.allocation.grants.get(&key)?;
                let run = grant.run.filter(|run| run.subtask == subtask)?;
                let ended_at = self.plausible(at_ms, run.started_at);
                let (state, reason) = self.verdict(grant, subtask, &outcome, ended_at);
                last_error.drain(..last_error.ceil_char_boundary(last_error.len().saturating_sub(MAX_ERROR_BYTES)));
                let (exit_code, ended_at) = (outcome.exit_code(), Some(ended_at));
                let (cpu_ms, peak_memory_kb, begun) =
                    (bounded(cpu_ms), bounded(peak_memory_kb), self.attempt(key, run));
                let mut attempt =
                    Attempt { state, reason, ended_at, exit_code, cpu_ms, peak_memory_kb, last_error, ..begun };
                attempt.cause = self.cause_of(state, outcome.cause());
                let may_retry = state == AttemptState::Failed && grant.cut_of(subtask).is_none();
                attempt.superseded = may_retry && self.job.use_retry(&attempt);
                if lost_process {
                    let memory = units::memory(self.allocation.held.memory_mb);
                    let message = format!(
                        "Warning. A process ran out of memory at {memory} on {}, and its run went on without it.",
                        self.node
                    );
                    self.job.log_mishap(JobEventKind::Warning, message, self.changes);
                    self.job.job.facts.out_of_memory = true;
                }
                self.note_outcome(&outcome, &attempt);
                self.conclude(attempt);
                if self.allocation.grants[&key].left.is_empty() {
                    self.retire(key);
                }
            }
            Record::HandedBack { grant } => {
                self.allocation.grants.get(&grant).filter(|grant| grant.run.is_none() && grant.kind.is_work())?;
                self.retire(grant);
            }
        }
        Some(())
    }

    fn note_outcome(&mut self, outcome: &Outcome, attempt: &Attempt) {
        let has_failed = attempt.state == AttemptState::Failed && !attempt.superseded;
        if has_failed && *outcome == Outcome::OutOfMemory {
            self.job.job.facts.out_of_memory = true;
            self.job.memo.short_of_memory.insert(attempt.task);
        }
        match self.allocation.grants[&attempt.grant].kind {
            TaskKind::NodePrep => return self.has_preparation_failed = has_failed && self.job.stop().is_none(),
            TaskKind::NodeRelease => return,
            TaskKind::Service => {
                self.job.rests_until = Some(attempt.started_at + SHORTEST_SERVICE).filter(|it| *it > self.now)
            }
            TaskKind::Basic => {}
        }
        if self.job.trials.note(self.allocation.node, !matches!(outcome, Outcome::CannotStart(_))) {
            let message = format!("No run could start on {}, so the others go elsewhere if they can.", self.node);
            self.job.log(JobEventKind::Warning, message, self.changes);
            self.job.renew_terms();
        }
    }

    /// A node's clock may be wrong.
    fn plausible(&self, at_ms: i64, earliest: Timestamp) -> Timestamp {
        Timestamp::from_millisecond(at_ms).unwrap_or(self.now).min(self.now).max(earliest)
    }

    /// A run that ends after it was stopped has been cut short, even if it exits with 0.
    fn verdict(&self, grant: &Grant, subtask: u32, outcome: &Outcome, ended_at: Timestamp) -> (AttemptState, String) {
        let was_told = matches!(outcome, Outcome::Signaled(libc::SIGTERM | libc::SIGKILL));
        let job_stopped_at = self.job.stopped_at().filter(|_| !self.allocation.is_release);
        let stopped_at = job_stopped_at.into_iter().chain(grant.cut_of(subtask).map(|cut| cut.at)).min();
        let memory_mb = if grant.kind.is_work() { grant.seat.share.memory_mb } else { self.allocation.held.memory_mb };
        match outcome {
            _ if stopped_at.is_some_and(|stopped_at| was_told || stopped_at <= ended_at) => {
                self.cut_short(grant, subtask)
            }
            Outcome::Exited(code) if self.job.tasks[grant.seat.task as usize - 1].valid_codes.contains(*code) => {
                (AttemptState::Finished, String::new())
            }
            Outcome::Exited(0) => {
                (AttemptState::Failed, "Exited with 0, which is not among its valid exit codes.".into())
            }
            _ => (AttemptState::Failed, shorten(&outcome.explain(memory_mb), MAX_REASON_CHARS)),
        }
    }

    fn cause_of(&self, state: AttemptState, own: Option<Cause>) -> Option<Cause> {
        let is_overdue = state == AttemptState::Failed && self.job.stop() == Some(&Stop::TimeLimit);
        if is_overdue { Some(Cause::TimeLimit) } else { own }
    }

    fn cut_short(&self, grant: &Grant, subtask: u32) -> (AttemptState, String) {
        match (self.job.stop(), grant.cut_of(subtask)) {
            (Some(Stop::Finish { .. }), _) => (AttemptState::Finished, String::new()),
            (Some(stop @ Stop::TimeLimit), _) => (AttemptState::Failed, self.job.explain(stop)),
            (Some(stop), _) => (AttemptState::Canceled, self.job.explain(stop)),
            (None, Some(Cut { kind: CutKind::Cancel, why, .. })) => (AttemptState::Canceled, why.clone()),
            (None, Some(Cut { kind: CutKind::Fail, why, .. })) => (AttemptState::Failed, why.clone()),
            (None, Some(Cut { kind: CutKind::Finish, why, .. })) => (AttemptState::Finished, why.clone()),
            (None, Some(Cut { kind: CutKind::Requeue, why, .. })) => (AttemptState::Lost, why.clone()),
            (None, cut) => self.loss(grant, cut.map_or("It was stopped.", |cut| &cut.why)),
        }
    }

    fn loss(&self, grant: &Grant, why: &str) -> (AttemptState, String) {
        match self.job.is_rerunnable(grant.seat.task) {
            _ if !grant.kind.is_work() => (AttemptState::Canceled, why.into()),
            true => (AttemptState::Lost, format!("{why} It is queued again.")),
            false => (AttemptState::Failed, format!("{why} The task is marked not rerunnable.")),
        }
    }

    /// Begins the grant's next subtask.
    fn start(&mut self, key: GrantKey, started_at: Timestamp) -> Option<Run> {
        let grant = self.allocation.grants.get_mut(&key)?;
        let run = *grant.run.insert(Run { subtask: grant.left.next()?, started_at, output_bytes: 0, is_warned: false });
        self.job.record(self.attempt(key, run), self.changes);
        Some(run)
    }

    fn attempt(&self, grant: GrantKey, Run { subtask, started_at, output_bytes, .. }: Run) -> Attempt {
        let Grant { seat: Seat { task, .. }, ref hosts, .. } = self.allocation.grants[&grant];
        Attempt {
            grant,
            task,
            subtask,
            value: self.job.spec.tasks[task as usize - 1].value(subtask),
            state: AttemptState::Running,
            superseded: false,
            node: self.node.clone(),
            hosts: hosts.iter().map(|host| (host.name.clone(), host.cores)).collect(),
            started_at,
            ended_at: None,
            exit_code: None,
            cause: None,
            reason: String::new(),
            last_error: String::new(),
            cpu_ms: 0,
            peak_memory_kb: 0,
            output_bytes,
            stdout: String::new(),
            stderr: String::new(),
        }
    }

    fn conclude(&mut self, mut attempt: Attempt) {
        self.allocation.grants.entry(attempt.grant).and_modify(|grant| grant.run = None);
        // The head's clock may have been set back meanwhile.
        let ended_at = *attempt.ended_at.insert(attempt.ended_at.unwrap_or(self.now).max(attempt.started_at));
        let took = ended_at.duration_since(attempt.started_at).as_millis() as u64;
        let run_ms = &mut self.job.task(attempt.task).run_ms;
        *run_ms = Some(run_ms.map_or(took, |usual| (3 * usual + took).div_ceil(4)));
        attempt.superseded |= attempt.state == AttemptState::Lost;
        self.job.record(attempt, self.changes);
    }

    pub fn cut(&mut self, key: GrantKey, cut: Cut) {
        let grant = self.allocation.grants.get_mut(&key).expect("the grant is open");
        grant.cuts.push(cut);
        // No keeper has it, so none will hand it back.
        if grant.is_withheld {
            self.retire(key);
        }
    }

    /// Frees a grant's slot, and returns to the queue what it did not start.
    fn retire(&mut self, key: GrantKey) {
        let Some(grant) = self.allocation.grants.remove(&key) else { return };
        let task = self.job.task(grant.seat.task);
        task.pending.insert(grant.left);
        for cut in grant.cuts.into_iter().filter(|cut| cut.kind.is_final()) {
            self.job.task(grant.seat.task).skip(cut.subtasks, cut.kind == CutKind::Finish);
            self.job.needs_review = true;
        }
        self.vacated.extend(grant.others.into_iter().map(|other| (other, key)));
    }

    pub fn give_up(&mut self, fate: &Fate) {
        self.allocation.is_closing = true;
        if let (Fate::Lost(why), Some(_)) = (fate, self.allocation.seats().next()) {
            self.job.log_mishap(JobEventKind::NodeLost, why.clone(), self.changes);
        }
        while let Some((&key, grant)) = self.allocation.grants.first_key_value() {
            let is_fragile = !self.job.is_rerunnable(grant.seat.task);
            let subtask = grant.run.map_or(grant.left.start, |run| run.subtask);
            // A subtask that may have started unseen must not run again, nor may a keeper die on it for ever.
            let (blames_the_next, (state, reason)) = match fate {
                Fate::Stopped => (false, self.cut_short(grant, subtask)),
                _ if grant.cut_of(subtask).is_some_and(|cut| cut.kind.is_final()) => {
                    (false, self.cut_short(grant, subtask))
                }
                Fate::Broken(why) => (is_fragile || self.allocation.offset == 0, (AttemptState::Failed, why.clone())),
                Fate::Lost(why) => (is_fragile, self.loss(grant, why)),
            };
            let (blames_the_next, is_preparation) =
                (blames_the_next && !grant.is_withheld, grant.kind == TaskKind::NodePrep);
            if let Some(run) = grant.run.or_else(|| blames_the_next.then(|| self.start(key, self.now))?) {
                self.has_preparation_failed |=
                    is_preparation && state == AttemptState::Failed && self.job.stop().is_none();
                let cause = match fate {
                    Fate::Lost(_) => Some(Cause::NodeLost),
                    Fate::Broken(_) if self.job.job.facts.out_of_memory => Some(Cause::OutOfMemory),
                    _ => None,
                };
                let cause = self.cause_of(state, cause);
                self.conclude(Attempt { state, reason, cause, ended_at: Some(self.now), ..self.attempt(key, run) });
            }
            self.retire(key);
        }
    }
}
