//! `sacct`.

use anyhow::{Context, Result, bail};
use jiff::Timestamp;

use super::given::{Given, Options};
use super::rows::{Row, rows};
use super::states::named_states;
use super::targets::Target;
use super::times::{moment, past, size, span};
use super::{connect, harmless, ids_of, say, say_laid_out};
use crate::formats::sbatch::options::Support::{Honoured, Ignored, Refused};

pub const OPTIONS: Options = &[
    (
        Honoured,
        "A/accounts= X/allocations a/allusers array b/brief c/completion delimiter= E/endtime= o/format= fields= \
         e/helpformat j/jobs= job= local l/long name= noconvert N/nodelist= n/noheader p/parsable P/parsable2 r/partition= \
         S/starttime= s/state= u/user= uid= units=",
    ),
    (Ignored, "L/allclusters D/duplicates federation T/truncate"),
    (
        Refused("does not choose jobs by that"),
        "g/gid= group= q/qos= W/wckeys= I/ncpus= i/nnodes= R/reason= C/constraints=",
    ),
    (Refused("shows a script through `scontrol write batch_script`"), "B/batch-script"),
    (Refused("gives JSON through `nodehouse job list --json`"), "json? yaml?"),
];
/// Each with its width, which is negative if it is on the left. Those after `MaxRSSNode` are not measured, and stay empty.
const FIELDS: &str = "Account=10 AllocCPUS=10 AllocNodes=10 AllocTRES=10 Cluster=10 Comment=14 Constraints=19 CPUTime=10 \
    CPUTimeRAW=10 DerivedExitCode=15 Elapsed=10 ElapsedRaw=10 Eligible=19 End=19 ExitCode=8 GID=6 Group=9 JobID=-12 \
    JobIDRaw=-12 JobName=10 NCPUS=10 NNodes=8 NodeList=15 NTasks=8 Partition=10 Priority=10 Reason=22 ReqCPUS=8 ReqMem=10 \
    ReqNodes=8 ReqTRES=10 Reservation=20 Reserved=10 Planned=10 Start=19 State=10 StdErr=20 StdIn=20 StdOut=20 Submit=19 \
    Timelimit=10 TimelimitRaw=10 TotalCPU=10 UID=6 User=9 WCKey=10 WorkDir=20 MaxRSS=10 MaxRSSNode=10 AveCPU=10 AveRSS=10 \
    AveVMSize=10 MaxDiskRead=12 MaxDiskWrite=12 MaxVMSize=10 QOS=10 SystemCPU=10 UserCPU=10 Suspended=10 \
    AveCPUFreq=10 AveDiskRead=14 AveDiskWrite=14 AvePages=10 MaxPages=8 MaxRSSTask=10 MaxVMSizeNode=14 MinCPU=10 \
    ConsumedEnergy=14 ConsumedEnergyRaw=17 TRESUsageInAve=14 TRESUsageInMax=14 TRESUsageInTot=14 TRESUsageOutTot=15 \
    AdminComment=14 AssocID=7 BlockID=16 Container=19 DBIndex=10 Extra=14 FailedNode=10 Flags=19 Layout=9 Licenses=10 \
    MaxDiskReadNode=15 MaxDiskReadTask=15 MaxDiskWriteNode=16 MaxDiskWriteTask=16 MaxPagesNode=12 MaxPagesTask=14 \
    MaxVMSizeTask=14 McsLabel=12 MinCPUNode=10 MinCPUTask=10 PlannedCPU=10 PlannedCPURAW=10 QOSRAW=6 ReqCPUFreq=10 \
    ReqCPUFreqGov=13 ReqCPUFreqMax=13 ReqCPUFreqMin=13 ReservationId=8 ResvCPU=10 ResvCPURAW=10 SubmitLine=20 \
    SystemComment=15 TRESUsageInMaxNode=18 TRESUsageInMaxTask=18 TRESUsageInMin=14 TRESUsageInMinNode=18 \
    TRESUsageInMinTask=18 TRESUsageOutAve=15 TRESUsageOutMax=15 TRESUsageOutMaxNode=19 TRESUsageOutMaxTask=19 \
    TRESUsageOutMin=15 TRESUsageOutMinNode=19 TRESUsageOutMinTask=19 WCKeyID=10";
/// Those that the row of a job's script has empty.
const OF_THE_JOB: &str = "Comment Constraints DerivedExitCode GID Group Partition Priority Reason ReqMem ReqTRES Reservation \
    Reserved Planned Timelimit TimelimitRaw UID User WCKey WorkDir";

/// A heading, and a width as in [`FIELDS`].
pub type Column = (&'static str, i32);

pub async fn run(given: &Given) -> Result<()> {
    given.heed("local|noconvert|completion|accounts|partition|allocations|array|units");
    if given.has("helpformat") {
        return say(&String::from_iter(
            FIELDS.split_whitespace().filter_map(|it| Some(format!("{}\n", it.split_once('=')?.0))),
        ));
    }
    if let Some(word) = given.operands.first() {
        bail!("Unknown arguments: {word}");
    }
    let usual = match (given.has("brief"), given.has("long")) {
        (true, _) => "JobID,State,ExitCode",
        (_, true) => {
            "JobID,JobIDRaw,JobName,Partition,MaxRSS,MaxRSSNode,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ReqTRES,AllocTRES"
        }
        _ => "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode",
    };
    let format = given.list("format|fields").map(|list| list.join(",")).or_else(|| super::variable("SACCT_FORMAT"));
    let columns = columns(FIELDS, format.as_deref().unwrap_or(usual))?;
    let targets = Target::filter(given.all("jobs|job"))?;
    let states = given.get("state").map(named_states).transpose()?;
    let [start, end] = ["starttime", "endtime"].map(|option| given.get(option).map(past).transpose());
    let (start, end, nodes) = (start?, end?, given.nodes("nodelist")?);
    let usual_start = if states.is_some() { Timestamp::now() } else { past("midnight")? };
    let start = start.or(targets.is_empty().then_some(usual_start));

    let (session, _) = connect(given.get("clusters")).await?;
    let mut query = session.narrowed(given).await?;
    if !given.has("allusers|user|uid") && targets.is_empty() {
        query.push(session.own_jobs().await?);
    }
    let outlines = session.recent_outlines(query, &targets, start).await?;
    let mut lines = Vec::new();
    for row in outlines.values().flat_map(|outline| rows(outline, &targets, given.has("array"))) {
        let is_shown = row.ended_at().is_none_or(|at| start <= Some(at))
            && end.is_none_or(|end| row.job.submitted_at <= end)
            && states.as_ref().is_none_or(|states| states.contains(&state(&row)))
            && row.is_on_any(&nodes)
            && given.admits("accounts", &row.job.project)
            && given.admits("partition", row.partition());
        let has_script = row.attempt.is_some() && row.is_batch() && !given.has("allocations");
        for is_script in [false, true].into_iter().filter(|is_script| is_shown && (has_script || !is_script)) {
            let is_asked = |it: &Target| it.step.as_ref().is_none_or(|step| is_script && step == "batch");
            if targets.is_empty() || targets.iter().any(|it| it.has(row.job.id, row.value()) && is_asked(it)) {
                lines
                    .push(columns.iter().map(|(field, _)| value(&row, field, is_script, given.get("units"))).collect());
            }
        }
    }
    say_laid_out(&table(given, &columns, lines))
}

/// A name may be cut short.
pub fn columns(fields: &'static str, format: &str) -> Result<Vec<Column>> {
    let fields = Vec::from_iter(fields.split_whitespace().filter_map(|it| it.split_once('=')));
    let column = |entry: &str| {
        let (name, width) = entry.split_once('%').map_or((entry, None), |(name, width)| (name, Some(width)));
        let name = name.to_ascii_lowercase();
        let found = fields.iter().filter(|(field, _)| field.to_ascii_lowercase().starts_with(&name));
        let (field, usual) = found
            .min_by_key(|(field, _)| field.len() != name.len())
            .with_context(|| format!("Invalid field requested: {entry:?}"))?;
        Ok((
            *field,
            width.unwrap_or(usual).parse::<i16>().with_context(|| format!("Invalid width in {entry:?}"))?.into(),
        ))
    };
    match format.eq_ignore_ascii_case("all") {
        true => fields.iter().map(|(field, _)| column(field)).collect(),
        false => format.split([',', ' ']).filter(|entry| !entry.is_empty()).map(column).collect(),
    }
}

/// As all of Slurm's accounting commands lay it out.
pub fn table(given: &Given, columns: &[Column], lines: Vec<Vec<String>>) -> String {
    let (ends_with_bar, has_bars) = (given.has("parsable"), given.has("parsable|parsable2"));
    let (bar, has_heading) = (given.get("delimiter").unwrap_or("|"), !given.has("noheader"));
    let cell = |(text, (_, signed)): (&String, &Column)| {
        let width = signed.unsigned_abs() as usize;
        let is_long = width > 0 && text.chars().count() > width;
        let text = if is_long { format!("{text:.0$}+", width - 1) } else { text.clone() };
        if *signed < 0 { format!("{text:width$} ") } else { format!("{text:>width$} ") }
    };
    let line = |cells: Vec<String>| match has_bars {
        true => cells.join(bar) + if ends_with_bar { bar } else { "" } + "\n",
        false => String::from_iter(cells.iter().zip(columns).map(cell)) + "\n",
    };
    let cut = |(name, width): &Column| {
        format!("{name:.0$}", if has_bars || *width == 0 { name.len() } else { width.unsigned_abs() as usize })
    };
    let heading = has_heading.then(|| columns.iter().map(cut).collect());
    let rule = (has_heading && !has_bars)
        .then(|| columns.iter().map(|(_, width)| "-".repeat(width.unsigned_abs() as usize)).collect());
    let lines = lines.iter().map(|cells| cells.iter().map(|cell| harmless(cell)).collect());
    heading.into_iter().chain(rule).chain(lines).map(line).collect()
}

/// The accounts know no states in between.
fn state(row: &Row) -> &'static str {
    if matches!(row.state, "CONFIGURING" | "COMPLETING") { "RUNNING" } else { row.state }
}

fn value(row: &Row, field: &str, is_script: bool, units: Option<&str>) -> String {
    let Row { job, of, attempt, .. } = *row;
    // A job's own figures include its steps, but are not kept for each run of an array.
    let of_job = Some(job.usage).filter(|_| row.indexes.is_none()).unwrap_or_default();
    let (step, first) =
        (if is_script { ".batch" } else { "" }, attempt.and_then(|it| it.hosts.first()).filter(|_| is_script));
    let cores = first.map_or(row.cores(), |(_, cores)| *cores);
    let scaled = |kilobytes: u64| {
        let power = "KMGT".find(units?.to_ascii_uppercase().chars().next()?)?;
        let number = format!("{:.2}", kilobytes as f64 / 1024_f64.powi(power as i32));
        Some(format!("{}{}", number.trim_end_matches(".00"), &"KMGT"[power..=power]))
    };
    match field {
        _ if is_script && OF_THE_JOB.split_whitespace().any(|it| it == field) => String::new(),
        "JobID" => row.id() + step,
        "JobIDRaw" => row.raw_id() + step,
        "JobName" => if is_script { "batch" } else { &job.name }.into(),
        "User" => job.account.clone(),
        "UID" => ids_of(&job.account)[0].clone(),
        "Group" => ids_of(&job.account)[1].clone(),
        "GID" => ids_of(&job.account)[2].clone(),
        "Account" => job.project.clone(),
        "Cluster" => job.cluster.clone(),
        "Partition" => row.partition().into(),
        "Priority" => job.priority.number().to_string(),
        "State" if is_script && row.exit().1 > 0 && row.state != "OUT_OF_MEMORY" => "CANCELLED".into(),
        "State" => state(row).into(),
        "Reason" => if row.has_ended() { "None" } else { row.reason() }.into(),
        "ExitCode" if !is_script && matches!(row.state, "CANCELLED" | "TIMEOUT") => "0:0".into(),
        "ExitCode" | "DerivedExitCode" => format!("{}:{}", row.exit().0, row.exit().1),
        "AllocCPUS" | "NCPUS" | "ReqCPUS" => cores.to_string(),
        "AllocNodes" | "NNodes" | "ReqNodes" => if is_script { 1 } else { row.nodes() }.to_string(),
        "NTasks" if is_script => "1".into(),
        "NodeList" | "MaxRSSNode" if is_script => first.map(|(name, _)| name.clone()).unwrap_or_default(),
        "NodeList" => Some(row.node_list()).filter(|list| !list.is_empty()).unwrap_or("None assigned".into()),
        "AllocTRES" if row.started_at().is_some() => row.resources(),
        "ReqTRES" => row.resources(),
        "ReqMem" => {
            let megabytes = row.memory_mb().unwrap_or(job.usage.held_memory_mb);
            scaled(megabytes << 10).unwrap_or(size(megabytes))
        }
        "MaxRSS" if is_script && row.has_ended() => {
            let kilobytes = attempt.map_or(0, |it| it.peak_memory_kb).max(of_job.peak_memory_mb << 10);
            scaled(kilobytes).unwrap_or(format!("{kilobytes}K"))
        }
        "TotalCPU" => match attempt.map_or(0, |it| it.cpu_ms).max(of_job.cpu_ms) {
            ms @ 1..3_600_000 => format!("{:02}:{:02}.{:03}", ms / 60_000, ms / 1000 % 60, ms % 1000),
            ms => span(ms / 1000),
        },
        "CPUTime" => span(row.elapsed() * u64::from(cores)),
        "CPUTimeRAW" => (row.elapsed() * u64::from(cores)).to_string(),
        "Elapsed" => span(row.elapsed()),
        "ElapsedRaw" => row.elapsed().to_string(),
        "Timelimit" => of.time_limit_seconds.map_or("UNLIMITED".into(), span),
        "TimelimitRaw" => of.time_limit_seconds.map_or("UNLIMITED".into(), |limit| limit.div_ceil(60).to_string()),
        "Submit" => moment(job.submitted_at, ""),
        "Eligible" => moment(row.eligible_at(), ""),
        "Start" => moment(row.started_at(), if row.has_ended() { "None" } else { "Unknown" }),
        "End" => moment(row.ended_at(), "Unknown"),
        "Reserved" | "Planned" => span(row.waited_since(row.eligible_at())),
        "Comment" | "WCKey" => row.property(&field.to_ascii_lowercase()).into(),
        "Constraints" => row.variable("SLURM_JOB_CONSTRAINTS").unwrap_or_default().into(),
        "Reservation" => of.reservation.clone(),
        _ => {
            let index = ["WorkDir", "StdIn", "StdOut", "StdErr"].iter().position(|it| *it == field);
            index.map(|index| row.paths()[index].clone()).unwrap_or_default()
        }
    }
}
