//! `squeue`.

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::columns::Fields;
use super::given::{Given, Options};
use super::rows::{Row, or_null, rows};
use super::states::{ACTIVE, named_states};
use super::targets::{NO_JOB, Target};
use super::times::{date_line, moment, short_span};
use super::{Session, connect, ids_of, say, say_laid_out, variable, verbatim};
use crate::formats::sbatch::options::Support::{Honoured, Ignored, Refused};

pub const OPTIONS: Options = &[
    (
        Honoured,
        "A/account= a/all r/array array-unique o/format= O/Format= i/iterate= j/jobs= job= local l/long me n/name= \
         w/nodelist= nodes= h/noheader p/partition= R/reservation= S/sort= start t/states= u/user= users=",
    ),
    (Ignored, "federation hide noconvert P/priority sibling"),
    (Refused("keeps no list of steps"), "s/steps?"),
    (Refused("does not choose jobs by that"), "L/licenses= q/qos="),
    (Refused("gives JSON through `nodehouse job list --json`"), "json? yaml?"),
];
const FIELDS: Fields = Fields(
    "A/jobid=JOBID i/jobarrayid=JOBID F/arrayjobid=ARRAY_JOB_ID K/arraytaskid=ARRAY_TASK_ID j/name=NAME u/username=USER \
     U/userid=UID g/groupname=GROUP G/groupid=GROUP a/account=ACCOUNT P/partition=PARTITION q/qos=QOS T/state=STATE \
     t/statecompact=ST r/reason=REASON R/reasonlist=NODELIST(REASON) N/nodelist=NODELIST B/batchhost=EXEC_HOST \
     D/numnodes=NODES C/numcpus=CPUS c/mincpus=MIN_CPUS m/minmemory=MIN_MEMORY b/tres-per-node=TRES_PER_NODE \
     M/timeused=TIME l/timelimit=TIME_LIMIT L/timeleft=TIME_LEFT V/submittime=SUBMIT_TIME S/starttime=START_TIME \
     e/endtime=END_TIME E/dependency=DEPENDENCY k/comment=COMMENT w/wckey=WCKEY Z/workdir=WORK_DIR o/command=COMMAND \
     f/feature=FEATURES v/reservation=RESERVATION W/licenses=LICENSES n/reqnodes=REQ_NODES x/excnodes=EXC_NODES \
     Y/schednodes=SCHEDNODES p/priority=PRIORITY Q/prioritylong=PRIORITY y/nice=NICE numtasks=TASKS \
     cpus-per-task=CPUS_PER_TASK tres-alloc=TRES_ALLOC tres=TRES_ALLOC gres=TRES_PER_NODE stdin=STDIN stdout=STDOUT \
     stderr=STDERR exit_code=EXIT_CODE cluster=CLUSTER requeue=REQUEUE batchflag=BATCH_FLAG \
     d/mintmpdisk=MIN_TMP_DISK h/oversubscribe=OVER_SUBSCRIBE H/sockets=SOCKETS_PER_NODE I/cores=CORES_PER_SOCKET \
     J/threads=THREADS_PER_CORE z/sct=S:C:T O/contiguous=CONTIGUOUS X/corespec=CORE_SPEC pendingtime=PENDING_TIME \
     eligibletime=ELIGIBLE_TIME tres-per-job=TRES_PER_JOB",
);
/// How long a job that has ended is still listed.
pub const MIN_JOB_AGE: Duration = Duration::from_secs(300);

pub async fn run(given: &Given) -> Result<()> {
    given.heed("all|local|array-unique|account|partition|reservation|array");
    let usual = match (given.has("start"), given.has("long")) {
        (true, _) => "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
        (_, true) => "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
        _ => "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
    };
    let layout = FIELDS.layout(given, ["SQUEUE_FORMAT", "SQUEUE_FORMAT2"], usual)?;
    if let Some(word) = given.operands.first().filter(|_| !given.has("jobs|job")) {
        bail!("Unrecognized option: {word}");
    }
    let targets =
        Target::filter(given.all("jobs|job").into_iter().chain(given.operands.iter().map(String::as_str)).collect())?;
    let states = given.or_variable("states", "SQUEUE_STATES").or(given.has("start").then(|| "PD".into()));
    let states = states.map_or(Ok(ACTIVE.into()), |list| named_states(&list))?;
    let order = given.or_variable("sort", "SQUEUE_SORT").or(given.has("start").then(|| "S".into()));
    let (nodes, pause) = (given.nodes("nodelist|nodes")?, given.number("iterate")?);
    let has_heading = !given.has("noheader");
    let (session, cluster) = connect(given.get("clusters")).await?;
    loop {
        let since = Timestamp::now() - MIN_JOB_AGE;
        let outlines = listed(&session, given, &targets, &states, since).await?;
        let mut shown = Vec::from_iter(outlines.iter().flat_map(|it| rows(it, &targets, given.has("array"))));
        shown.retain(|row| {
            states.contains(&row.state)
                && row.ended_at().is_none_or(|end| since <= end)
                && row.is_on_any(&nodes)
                && given.admits("account", &row.job.project)
                && given.admits("partition", row.partition())
                && given.admits("reservation", &row.of.reservation)
        });
        shown.sort_by_cached_key(|it| (it.partition().to_owned(), it.short_state(), Reverse(priority(it))));
        order.iter().try_for_each(|order| FIELDS.sort(&mut shown, order, value))?;
        let date = if has_heading && (given.has("long") || pause.is_some()) { date_line() } else { String::new() };
        let title = given.has("clusters").then(|| format!("CLUSTER: {}\n", cluster.name)).filter(|_| has_heading);
        say_laid_out(&(date + &title.unwrap_or_default() + &layout.show(&shown, has_heading, value)))?;
        let Some(seconds) = pause else { return Ok(()) };
        say("\n")?;
        tokio::time::sleep(Duration::from_secs(u64::max(seconds, 1))).await;
    }
}

async fn listed(
    session: &Session,
    given: &Given,
    targets: &[Target],
    states: &[&str],
    since: Timestamp,
) -> Result<Vec<crate::service::outlines::Outline>> {
    let mut query = session.narrowed(given).await?;
    query.extend(variable("SQUEUE_USERS").filter(|_| !given.has("user|users|me")).map(|users| ("accounts", users)));
    let shows_ended = states.iter().any(|state| !ACTIVE.contains(state));
    let is_narrowed = !query.is_empty();
    query.extend((!shows_ended).then(|| ("run_state", "running".into())));
    let mut found = session.recent_outlines(query, targets, shows_ended.then_some(since)).await?;
    found.retain(|_, it| it.job.ended_at.is_none_or(|end| since <= end));
    if matches!(targets, [only] if only.id != NO_JOB) && found.is_empty() && !is_narrowed {
        return Err(verbatim(1, "slurm_load_jobs error: Invalid job id specified"));
    }
    Ok(found.into_values().collect())
}

fn priority(row: &Row) -> u16 {
    if row.job.facts.held && row.state == "PENDING" { 0 } else { row.job.priority.number() }
}

/// Of one of [`FIELDS`].
pub fn value(row: &Row, field: &str) -> String {
    let Row { job, of, .. } = *row;
    let of_account = |index: usize| ids_of(&job.account)[index].clone();
    let path = |index: usize| or_null(row.paths()[index].clone());
    match field {
        "jobid" => row.raw_id(),
        "jobarrayid" => row.id(),
        "arrayjobid" => job.id.to_string(),
        "arraytaskid" => row.indexes.as_ref().map_or("N/A", |indexes| indexes.trim_matches(['[', ']'])).into(),
        "name" => job.name.clone(),
        "username" => job.account.clone(),
        "userid" => of_account(0),
        "groupname" => of_account(1),
        "groupid" => of_account(2),
        "account" => or_null(&job.project),
        "partition" => row.partition().into(),
        "state" => row.state.into(),
        "statecompact" => row.short_state().into(),
        "reason" => row.reason().into(),
        "reasonlist" if row.state == "PENDING" || row.reason() != "None" => format!("({})", row.reason()),
        "reasonlist" | "nodelist" => row.node_list(),
        "batchhost" => row.hosts().into_iter().next().unwrap_or("n/a".into()),
        "numnodes" => row.nodes().to_string(),
        "numcpus" => row.cores().to_string(),
        "numtasks" => row.processes(),
        "mincpus" | "cpus-per-task" => row.variable("SLURM_CPUS_PER_TASK").unwrap_or("1").into(),
        "minmemory" => row.least_memory(),
        "tres-per-node" | "gres" if job.facts.gpus == 0 => "N/A".into(),
        "tres-per-node" | "gres" => format!("gres:gpu:{}", job.facts.gpus.div_ceil(row.nodes().max(1) as u32)),
        "tres-alloc" | "tres" => row.resources(),
        "timeused" => short_span(row.elapsed()),
        "timelimit" => of.time_limit_seconds.map_or("UNLIMITED".into(), short_span),
        "timeleft" => {
            of.time_limit_seconds.map_or("UNLIMITED".into(), |it| short_span(it.saturating_sub(row.elapsed())))
        }
        "submittime" => moment(job.submitted_at, ""),
        "starttime" => moment(row.start(), "N/A"),
        "endtime" => moment(row.end(), "N/A"),
        "dependency" => or_null(row.dependencies()),
        "comment" | "wckey" => or_null(row.property(field)),
        "command" => or_null(row.command()),
        "workdir" => path(0),
        "stdin" => path(1),
        "stdout" => path(2),
        "stderr" => path(3),
        "feature" => or_null(row.variable("SLURM_JOB_CONSTRAINTS").unwrap_or_default()),
        "reservation" => or_null(&of.reservation),
        "licenses" => or_null(row.licenses()),
        "reqnodes" => of.required_nodes.clone(),
        "excnodes" => of.excluded_nodes.clone(),
        "priority" => format!("{:.14}", f64::from(priority(row)) / f64::from(u32::MAX)),
        "prioritylong" => priority(row).to_string(),
        "nice" | "mintmpdisk" | "contiguous" => "0".into(),
        "sockets" | "cores" | "threads" => "*".into(),
        "sct" => "*:*:*".into(),
        "corespec" => "N/A".into(),
        "oversubscribe" => if of.exclusive { "NO" } else { "OK" }.into(),
        "tres-per-job" => row.variable("SLURM_GPUS").map_or("N/A".into(), |gpus| format!("gres:gpu:{gpus}")),
        "pendingtime" => row.waited_since(job.submitted_at).to_string(),
        "eligibletime" => moment(row.eligible_at(), ""),
        "exit_code" => (row.exit().0 << 8 | row.exit().1).to_string(),
        "cluster" => job.cluster.clone(),
        "requeue" => u8::from(of.rerunnable).to_string(),
        "batchflag" => u8::from(row.is_batch()).to_string(),
        // A QOS, and the nodes that it is planned for.
        _ => or_null(""),
    }
}
