//! `job`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use reqwest::Method;
use serde::Serialize;
use serde_json::json;

use super::arguments::{Arguments, Verb};
use super::layout::{self, Record};
use super::settings::{self, JOB_OPTIONS, TASK_OPTIONS};
use crate::cli::clients::input::read_bytes;
use crate::cli::clients::job_file::{job_in_file, task_in_file};
use crate::cli::clients::screen::{print, read, warn};
use crate::cli::clients::{EVERYTHING, Session, submit};
use crate::formats::hpc_pack::{JobFile, Properties, job, task, values};
use crate::model::job::{Job, JobEvent};
use crate::model::spec::{JobSpec, TaskSpec};
use crate::model::typed::parse_list;
use crate::model::wildcard::is_like;
use crate::service::configuring::Added;

pub const VERBS: &[Verb] = &[
    Verb { name: "new", operands: &[], options: &[JOB_OPTIONS, "jobfile"] },
    Verb { name: "add", operands: &["ID", "[COMMAND…]"], options: &[TASK_OPTIONS] },
    Verb { name: "submit", operands: &["[COMMAND…]"], options: &[JOB_OPTIONS, TASK_OPTIONS, "id jobfile"] },
    Verb {
        name: "list",
        operands: &[],
        options: &["all state status user jobname project jobtemplate pool submittime format"],
    },
    Verb { name: "listtasks", operands: &["ID"], options: &["expand state format"] },
    Verb { name: "view", operands: &["ID"], options: &["detailed history"] },
    Verb {
        name: "modify",
        operands: &["ID"],
        options: &[JOB_OPTIONS, "addexcludednodes removeexcludednodes clearexcludednodes"],
    },
    Verb { name: "cancel", operands: &["ID"], options: &["message force graceful"] },
    Verb { name: "finish", operands: &["ID"], options: &["message graceful"] },
    Verb { name: "requeue", operands: &["ID"], options: &[] },
    Verb { name: "clone", operands: &["ID"], options: &[] },
];

pub async fn run(session: &Session, verb: &str, given: &Arguments) -> Result<()> {
    match verb {
        "list" => return list(session, given).await,
        "new" => return create(session, &describe(session, given, false).await?, given).await,
        "submit" => return submit(session, given).await,
        _ => {}
    }
    let id = session.job_id(&given.operands[0])?;
    session.remember_job(id);
    match verb {
        "add" => print(format!("Task {id}.{} added.\n", add(session, id, given).await?)),
        "listtasks" => super::task::list(session, id, given).await,
        "view" => view(session, id, given).await,
        "modify" => modify(session, id, given).await,
        "clone" => create(session, &read(session.api.get(&session.in_job(id, &["spec"])).await?)?, given).await,
        _ => session.order(&["jobs", &id.to_string()], verb, given).await,
    }
}

/// A new job: from its file, if it has one, and then from the options.
async fn describe(session: &Session, given: &Arguments, with_task: bool) -> Result<JobSpec> {
    let spec = match given.get("jobfile").map(Path::new) {
        Some(file) => job_in_file(file, &read_bytes(file)?)?.spec,
        None => job::blank(),
    };
    with_options(session, spec, given, with_task).await
}

async fn with_options(session: &Session, mut spec: JobSpec, given: &Arguments, with_task: bool) -> Result<JobSpec> {
    job::apply(&mut spec, &settings::of_job(given)?)?.warnings.iter().for_each(|warning| warn(warning));
    settings::assign(&mut spec.env, given.pairs("jobenv")?);
    settings::assign(&mut spec.properties, given.pairs("customproperties")?);
    if with_task {
        let task = new_task(&spec, given, true)?;
        spec.tasks.push(task);
    }
    session.warn_of_other_user(given).await?;
    session.suited(JobFile::of(spec)).await
}

fn new_task(job: &JobSpec, given: &Arguments, with_its_job: bool) -> Result<TaskSpec> {
    let mut new = given.get("taskfile").map(|file| task_in_file(Path::new(file), job)).transpose()?.unwrap_or_default();
    let mut properties = settings::of_task(given, with_its_job)?;
    given.command_line(usize::from(!with_its_job))?.into_iter().for_each(|line| properties.set("CommandLine", line));
    task::apply(&mut new, job, &properties)?.warnings.iter().for_each(|warning| warn(warning));
    settings::assign(&mut new.env, given.pairs("env")?);
    if !with_its_job {
        settings::assign(&mut new.properties, given.pairs("customproperties")?);
    }
    ensure!(!(new.command.is_empty() && new.script.is_empty()), "the command to run is missing");
    Ok(new)
}

/// Gives the job's id.
async fn post(session: &Session, path: &[&str], job: &impl Serialize, given: &Arguments) -> Result<i64> {
    let id = read::<Job>(session.api.post(&session.in_cluster(path), job).await.inspect(submit::warn)?)?.id;
    session.remember_job(id);
    // The job is there whatever becomes of this, so its id must be told.
    report_progress(session, id, given).await.unwrap_or_else(|error| warn(&error.to_string()));
    Ok(id)
}

async fn create(session: &Session, spec: &JobSpec, given: &Arguments) -> Result<()> {
    print(format!("Created job, ID: {}\n", post(session, &["jobs", "new"], spec, given).await?))
}

/// Gives the task's number.
async fn add(session: &Session, id: i64, given: &Arguments) -> Result<u32> {
    let mut spec: JobSpec = read(session.api.get(&session.in_job(id, &["spec"])).await?)?;
    if let Some((unit, _)) = settings::units(given)?.filter(|(unit, _)| *unit != spec.unit) {
        let is_open = spec.min_units.or(spec.max_units).is_none() && spec.tasks.is_empty();
        ensure!(is_open, "job {id} counts in {}s, so its tasks must too", spec.unit);
        spec.unit = unit;
        spec.tasks.push(new_task(&spec, given, false)?);
        return session.api.put(&session.in_job(id, &["spec"]), &spec).await.inspect(submit::warn).map(|_| 1);
    }
    let body = json!({"tasks": [new_task(&spec, given, false)?]});
    let added = session.api.post(&session.in_job(id, &["tasks"]), &body).await.inspect(submit::warn)?;
    Ok(read::<Added>(added)?.first_task)
}

async fn submit(session: &Session, given: &Arguments) -> Result<()> {
    let mut has_task = !given.operands.is_empty() || given.get("taskfile").is_some();
    let mut id = given.get("id").map(|id| session.job_id(id)).transpose()?;
    // No program is called by a number, so it can only mean a job.
    if let (None, [only]) = (id, &given.operands[..])
        && (only == "!!" || only.parse::<i64>().is_ok())
    {
        (id, has_task) = (Some(session.job_id(only)?), false);
    }
    ensure!(id.is_none() || given.get("jobfile").is_none(), "give either /id or /jobfile");
    let is_of_job = |option: &str| JOB_OPTIONS.split(' ').any(|it| it == option);
    let idle = TASK_OPTIONS.split(' ').filter(|option| !has_task && given.get(option).is_some() && !is_of_job(option));
    idle.for_each(|option| warn(&format!("/{option} has no effect without a command.")));
    let id = match id {
        Some(id) => {
            session.remember_job(id);
            let spec = read(session.api.get(&session.in_job(id, &["spec"])).await?)?;
            let body = json!({"spec": with_options(session, spec, given, has_task).await?});
            post(session, &["jobs", &id.to_string(), "submit"], &body, given).await?
        }
        None => post(session, &["jobs"], &describe(session, given, has_task).await?, given).await?,
    };
    print(format!("Job has been submitted. ID: {id}.\n"))
}

async fn report_progress(session: &Session, id: i64, given: &Arguments) -> Result<()> {
    match settings::progress(given) {
        progress if progress.0.is_empty() => Ok(()),
        progress => session.send_properties(Method::PUT, &["jobs", &id.to_string()], &progress).await,
    }
}

/// All that the options say of a job that is there, beside its settings.
async fn set_notes(session: &Session, id: i64, given: &Arguments) -> Result<()> {
    session.warn_of_other_user(given).await?;
    for (option, route) in [("jobenv", "envVariables"), ("customproperties", "customProperties")] {
        if given.get(option).is_some() {
            session.send_properties(Method::POST, &["jobs", &id.to_string(), route], &given.pairs(option)?).await?;
        }
    }
    report_progress(session, id, given).await
}

async fn modify(session: &Session, id: i64, given: &Arguments) -> Result<()> {
    let (path, mut change) = (["jobs", &id.to_string()], settings::of_job(given)?);
    let (added, removed) = (given.list("addexcludednodes"), given.list("removeexcludednodes"));
    let clears = given.flag("clearexcludednodes")?;
    if clears || added.len() + removed.len() > 0 {
        let mut nodes = parse_list(session.properties(&path).await?.text("ExcludedNodes"));
        nodes.retain(|node| !clears && !removed.iter().any(|it| it.eq_ignore_ascii_case(node)));
        change.set("ExcludedNodes", [nodes, added].concat().join(","));
    }
    session.send_properties(Method::PUT, &path, &change).await?;
    set_notes(session, id, given).await
}

async fn list(session: &Session, given: &Arguments) -> Result<()> {
    let is_all = given.flag("all")?;
    let owner = match given.get("user") {
        Some("*") => String::new(),
        Some(user) => user.into(),
        None if is_all => String::new(),
        None => session.my_name().await?,
    };
    let states = given.get("state").or(given.get("status")).unwrap_or(if is_all { "All" } else { "Queued,Running" });
    let days = given.parsed("submittime", values::count)?.map(|days| Duration::from_secs(86400 * u64::from(days)));
    let since = days.map(|days| Timestamp::now().checked_sub(days)).transpose().context("/submittime is too large")?;
    let filter =
        format!("JobState eq {states}{}", since.map_or(String::new(), |at| format!(" and ChangeTimeFrom eq {at}")));
    let wanted = "Id,Owner,Name,State,Priority,Project,JobTemplate,Pool,SubmitTime,UnitType,AutoCalculateMin,AutoCalculateMax,\
        MinCores,MaxCores,MinSockets,MaxSockets,MinNodes,MaxNodes,MinGpus,MaxGpus";
    let query = [("owner", &*owner), ("$filter", &filter), ("properties", wanted), ("asc", "true")];
    let mut jobs = session.rows(&["jobs"], &query).await?;
    jobs.retain(|job| layout::moment(job, "SubmitTime") >= since);
    for (option, property) in
        [("jobname", "Name"), ("project", "Project"), ("jobtemplate", "JobTemplate"), ("pool", "Pool")]
    {
        jobs.retain(|job| {
            given.get(option).is_none_or(|it| is_like(&it.to_lowercase(), &job.text(property).to_lowercase()))
        });
    }
    let columns = [("Id", 10), ("Owner", 20), ("Name", 20), ("State", 12), ("Priority", 15), ("Resource Request", 18)];
    let record = |job: &Properties| -> Record {
        let plain = columns[..5].iter().map(|(label, _)| (*label, job.text(label).to_owned()));
        plain.chain([("Resource Request", layout::resource_request(job))]).collect()
    };
    layout::show(given, &columns, &Vec::from_iter(jobs.iter().map(record)))
}

async fn view(session: &Session, id: i64, given: &Arguments) -> Result<()> {
    let all = session.properties(&["jobs", &id.to_string()]).await?;
    if given.flag("detailed")? {
        return layout::list(&[all.0]);
    }
    if given.flag("history")? {
        let events: Vec<JobEvent> = session.api.all(&session.in_job(id, &["history"]), EVERYTHING).await?;
        let lines = events.into_iter().rev().map(|it| (values::write_date(it.at, TimeZone::system()), it.message));
        return layout::list(&[Vec::from_iter(lines)]);
    }
    let counts = read::<Job>(session.api.get(&session.in_job(id, &[])).await?)?.subtasks;
    let (of, is_configuring) = (|name| all.text(name).to_owned(), all.text("State") == "Configuring");
    let mut record = vec![
        ("Job ID", of("Id")),
        ("State", of("State")),
        ("Name", of("Name")),
        ("Project Name", of("Project")),
        ("Owner", of("Owner")),
        ("Template", of("JobTemplate")),
        ("Priority", of("Priority")),
        ("Resource Request", layout::resource_request(&all)),
        ("Type", of("JobType")),
        ("Node Groups", of("NodeGroups")),
        ("Requested Nodes", of("RequestedNodes")),
        ("Allocated Nodes", of("AllocatedNodes")),
    ];
    record.extend(layout::times(&all));
    record.extend([
        ("Pending Reason", of("PendingReason")),
        ("Error Message", of("ErrorMessage")),
        ("Progress", format!("{}%", of("Progress"))),
        ("Progress Message", of("ProgressMessage")),
    ]);
    let tallies = [
        ("Task Count", counts.total()),
        ("    Configuring tasks", if is_configuring { counts.queued } else { 0 }),
        ("    Queued tasks", if is_configuring { 0 } else { counts.queued }),
        ("    Running tasks", counts.running),
        ("    Finished tasks", counts.finished),
        ("    Failed tasks", counts.failed + counts.unknown),
        ("    Canceled tasks", counts.canceled),
    ];
    record.extend(tallies.map(|(label, count)| (label, count.to_string())));
    layout::list(&[record])
}
