//! Jobs as `squeue` and `sacct` list them. Every field that is asked for has had its name since Slurm 21.08.

use super::text::{self, Resources, Separator, stated};
use super::tools::{Failure, Tools};
use crate::model::attempt::Outcome;
use crate::model::ranges::RangeSet;

#[rustfmt::skip]
const QUEUE_FIELDS: [&str; 26] = [
    "JobID", "ArrayJobID", "ArrayTaskID", "Name", "UserName", "Account", "Partition", "QOS", "State", "Reason",
    "SubmitTime", "StartTime", "EndTime", "TimeLimit", "NumNodes", "NodeList", "tres-alloc", "tres-per-node", "WorkDir",
    "StdOut", "StdErr", "exit_code", "Comment", "RestartCnt", "Command", "BatchFlag",
];
#[rustfmt::skip]
const ACCOUNT_FIELDS: [&str; 21] = [
    "JobID", "JobIDRaw", "JobName", "User", "Account", "Partition", "QOS", "State", "Submit", "Start", "End",
    "Timelimit", "NNodes", "NodeList", "AllocTRES", "ReqTRES", "WorkDir", "ExitCode", "TotalCPU", "TRESUsageInTot",
    "SubmitLine",
];
const ENDED_STATES: &str = "--state=BF,CA,CD,DL,F,NF,OOM,PR,TO";

/// A job, one element of an array, or those elements that have not started.
#[derive(Default, Hash)]
pub struct Row<'a> {
    /// For an element, the array's.
    pub id: i64,
    /// Each element that starts gets its own.
    pub own_id: i64,
    pub indexes: Option<RangeSet>,
    pub name: &'a str,
    pub user: &'a str,
    pub project: &'a str,
    pub partition: &'a str,
    pub qos: &'a str,
    pub state: &'a str,
    pub reason: &'a str,
    pub submitted: i64,
    /// For a job that waits, a forecast.
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub time_limit_seconds: Option<u64>,
    pub node_count: u32,
    pub nodes: &'a str,
    pub resources: Resources,
    pub work_dir: &'a str,
    /// Patterns. Empty for Slurm's default, and None for a job that writes to a terminal.
    pub files: Option<(&'a str, &'a str)>,
    /// As from wait(2).
    pub status: i32,
    /// Where the tag of a submission would be.
    pub comment: &'a str,
    pub command: &'a str,
    pub source: Source,
}

#[derive(Clone, Copy, Hash)]
pub enum Source {
    Queue { restarts: u32 },
    Accounts { cpu_ms: u64, peak_memory_kb: u64 },
}

impl Default for Source {
    fn default() -> Self {
        Self::Queue { restarts: 0 }
    }
}

impl Row<'_> {
    pub fn has_run(&self) -> bool {
        !self.nodes.is_empty() && self.start.is_some()
    }

    pub fn memory_mb_per_node(&self) -> u64 {
        (self.resources.memory_kb >> 10) / u64::from(self.node_count)
    }

    pub fn outcome(&self) -> Outcome {
        match (self.state, self.status & 0x7f) {
            ("OUT_OF_MEMORY", _) => Outcome::OutOfMemory,
            (_, 0) => Outcome::Exited(self.status >> 8 & 0xff),
            (_, signal) => Outcome::Signaled(signal),
        }
    }
}

pub struct Answer {
    separator: Separator,
    text: String,
}

/// All that the controller knows, or what it knows of some ids.
pub async fn ask_queue(tools: &Tools, ids: Option<&[i64]>) -> Result<Answer, Failure> {
    let separator = Separator::new();
    let mut run = tools.command("squeue", ["--noheader", "--all", "--states=all"]);
    run.args.extend(ids.map(|ids| format!("--jobs={}", text::joined(ids))));
    // Anyone on the login node can read a command line, and could put the separator in a job's name.
    run.env.insert("SQUEUE_FORMAT2".into(), separator.format(&QUEUE_FIELDS));
    Ok(Answer { text: tools.query_as(&tools.config.account, run).await?, separator })
}

/// What has ended in the last so many seconds. The time is relative, so that no zone or clock of the head's counts.
pub async fn ask_accounts(tools: &Tools, seconds: i64) -> Result<Answer, Failure> {
    let separator = Separator::new();
    let whose = if tools.config.is_personal { format!("--user={}", tools.config.account) } else { "--allusers".into() };
    let plain = [&whose, "--noheader", "--parsable", "--noconvert", ENDED_STATES, "--endtime=now"].map(String::from);
    let made =
        [format!("--starttime=now-{seconds}"), format!("--format={}", ACCOUNT_FIELDS.join(",")), separator.delimiter()];
    Ok(Answer { text: tools.query("sacct", plain.into_iter().chain(made)).await?, separator })
}

impl Answer {
    /// An answer with a row that cannot be read is not believed, for that job would seem to be gone.
    pub fn queue(&self) -> Result<Vec<Row<'_>>, Failure> {
        let rows = self.separator.read_rows(&self.text, queue_row);
        rows.ok_or_else(|| Failure::Unanswered("The answer of squeue cannot be read.".into()))
    }

    pub fn accounts(&self) -> Result<Vec<Row<'_>>, Failure> {
        let table = self.separator.rows::<21>(&self.text);
        let table = table.ok_or_else(|| Failure::Unanswered("The answer of sacct cannot be read.".into()))?;
        // A job's steps follow it.
        Ok(table.chunk_by(|_, next| next[0].contains('.')).filter_map(account_row).collect())
    }
}

fn queue_row(fields: [&str; 26]) -> Option<Row<'_>> {
    #[rustfmt::skip]
    let [
        own_id, array, indexes, name, user, project, partition, qos, state, reason, submitted, start, end, limit,
        node_count, nodes, tres, per_node, work_dir, stdout, stderr, status, comment, restarts, command, is_batch,
    ] = fields;
    let indexes = if stated(indexes).is_empty() { None } else { Some(text::indexes(indexes)?) };
    let node_count = node_count.split('-').next()?.parse().unwrap_or(1).max(1);
    let mut resources = text::resources(tres);
    // GPUs are among the former only where the site accounts for them.
    if resources.gpus == 0 && !stated(per_node).is_empty() {
        resources.gpus = text::gpus(per_node).iter().map(|(_, count)| count.saturating_mul(node_count)).sum();
    }
    // For an array's default, some releases print the name that a plain job's would have.
    let is_default = |file: &str| {
        file.strip_suffix(".out")
            .and_then(|it| it.strip_suffix(own_id))
            .is_some_and(|it| it.strip_prefix(work_dir) == Some("/slurm-"))
    };
    let file = |text| if is_default(text) { "" } else { stated(text) };
    Some(Row {
        id: if indexes.is_some() { array } else { own_id }.parse().ok()?,
        own_id: own_id.parse().ok()?,
        indexes,
        name,
        user,
        project: stated(project),
        partition,
        qos: stated(qos),
        state,
        reason: stated(reason),
        submitted: text::time(submitted)?,
        start: text::time(start),
        end: text::time(end),
        time_limit_seconds: text::milliseconds(limit).map(|it| it / 1000),
        node_count,
        nodes: stated(nodes),
        resources,
        work_dir,
        files: (is_batch != "0").then(|| (file(stdout), if stderr == stdout { "" } else { stated(stderr) })),
        status: status.parse().unwrap_or(0),
        comment,
        command: stated(command),
        source: Source::Queue { restarts: restarts.parse().unwrap_or(0) },
    })
}

fn account_row<'a>(job_and_steps: &[[&'a str; 21]]) -> Option<Row<'a>> {
    let (job, steps) = job_and_steps.split_first()?;
    #[rustfmt::skip]
    let [
        id, own_id, name, user, project, partition, qos, state, submitted, start, end, limit, node_count, nodes, held,
        asked, work_dir, exit, cpu, _, submit_line,
    ] = *job;
    // For some seconds, the accounts may know no more of a short job than its id. The next look finds all of it.
    if partition.is_empty() && work_dir.is_empty() {
        return None;
    }
    let (id, indexes) = match id.split_once('_') {
        Some((array, indexes)) => (array, Some(text::indexes(indexes)?)),
        None => (own_id, None),
    };
    let (code, signal) = exit.split_once(':')?;
    let peak_on_a_node = |step: &[&str; 21]| text::resources(step[19]).memory_kb / step[12].parse().unwrap_or(1).max(1);
    let peak_memory_kb = steps.iter().map(peak_on_a_node).max().unwrap_or(0);
    Some(Row {
        id: id.parse().ok()?,
        own_id: own_id.parse().ok()?,
        indexes,
        name,
        user,
        project,
        partition,
        qos,
        // "CANCELLED by 1001"
        state: state.split(' ').next()?,
        submitted: text::time(submitted)?,
        start: text::time(start),
        end: text::time(end),
        time_limit_seconds: text::milliseconds(limit).map(|it| it / 1000),
        node_count: node_count.parse().unwrap_or(1).max(1),
        nodes: stated(nodes),
        resources: text::resources(if held.is_empty() { asked } else { held }),
        work_dir,
        files: steps.iter().any(|step| step[0].ends_with(".batch")).then_some(("", "")),
        status: i32::from(code.parse::<u8>().ok()?) << 8 | i32::from(signal.parse::<u8>().ok()? & 0x7f),
        comment: submit_line,
        source: Source::Accounts { cpu_ms: text::milliseconds(cpu).unwrap_or(0), peak_memory_kb },
        ..Row::default()
    })
}
