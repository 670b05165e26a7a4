//! `task`, and `job listtasks`.

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use reqwest::Method;

use super::arguments::{Arguments, Verb};
use super::layout::{self, Record};
use crate::cli::clients::screen::print;
use crate::cli::clients::{EVERYTHING, Session};
use crate::formats::hpc_pack::{Properties, values};
use crate::model::attempt::Attempt;

const ID: &[&str] = &["JOB.TASK[.SUBTASK]"];
const PEEKED_BYTES: u32 = 4096;

pub const VERBS: &[Verb] = &[
    Verb { name: "view", operands: ID, options: &["detailed peekoutput history"] },
    Verb { name: "cancel", operands: ID, options: &["force message"] },
    Verb { name: "finish", operands: ID, options: &["message"] },
    Verb { name: "requeue", operands: ID, options: &[] },
];

pub async fn run(session: &Session, verb: &str, given: &Arguments) -> Result<()> {
    let parts = Vec::from_iter(given.operands[0].split('.'));
    let is_id = (2..=3).contains(&parts.len()) && parts[1..].iter().all(|part| part.parse::<u32>().is_ok());
    ensure!(is_id, "write {:?} as JOB.TASK or JOB.TASK.SUBTASK, such as 12.1", given.operands[0]);
    let (job, task, subtask) = (session.job_id(parts[0])?, parts[1], parts.get(2).copied());
    let id = job.to_string();
    let path = Vec::from_iter(
        ["jobs", &id, "tasks", task].into_iter().chain(subtask.into_iter().flat_map(|it| ["subtasks", it])),
    );
    if verb != "view" {
        return session.order(&path, verb, given).await;
    }
    let all = session.properties(&path).await?;
    if given.flag("peekoutput")? {
        let request =
            session.api.request(Method::GET, &session.in_job(job, &["output"])).query(&[("tail", PEEKED_BYTES)]);
        let response = session.api.send(request.query(&[("task", Some(task)), ("subtask", subtask)])).await?;
        print(response.bytes().await.map_err(|error| session.api.explain(error))?)
    } else if given.flag("detailed")? {
        layout::list(&[all.0])
    } else if given.flag("history")? {
        let mut record = Vec::new();
        let attempts = session.api.all(&session.in_job(job, &["tasks", task, "attempts"]), EVERYTHING).await?;
        for Attempt { subtask: number, started_at, node, state, reason, .. } in attempts {
            let line = (
                values::write_date(started_at, TimeZone::system()),
                format!("Run {number} on {node}: {state}. {reason}"),
            );
            record.extend(subtask.is_none_or(|it| it.parse() == Ok(number)).then_some(line));
        }
        layout::list(&[record])
    } else {
        layout::list(&[record(&all)])
    }
}

pub async fn list(session: &Session, job: i64, given: &Arguments) -> Result<()> {
    let (filter, expands) = (format!("TaskStates eq {}", given.get("state").unwrap_or("All")), given.flag("expand")?);
    let wanted = "TaskId,State,Name,CommandLine,Type,UnitType,MinCores,MaxCores,MinSockets,MaxSockets,MinNodes,MaxNodes,\
        MinGpus,MaxGpus,SubmitTime,StartTime,EndTime,TotalCpuTime,MemoryUsed,RequiredNodes,AllocatedNodes,PendingReason,\
        ExitCode,ErrorMessage,Output";
    let query = [("$filter", &*filter), ("expandParametric", &expands.to_string()), ("properties", wanted)];
    let records = Vec::from_iter(session.rows(&["jobs", &job.to_string(), "tasks"], &query).await?.iter().map(record));
    let columns = [("Task Id", 15), ("State", 12), ("Task Name", 20), ("Command Line", 30), ("Resource Request", 18)];
    if layout::is_table(given, false)? { layout::table(&columns, &records) } else { layout::list(&records) }
}

fn record(task: &Properties) -> Record {
    let of = |name| task.text(name).to_owned();
    let kind = match task.text("Type") {
        "ParametricSweep" => "Parametric Sweep",
        "NodePrep" => "Node Prep",
        "NodeRelease" => "Node Release",
        other => other,
    };
    let number = |name| task.text(name).parse::<i64>().unwrap_or(0);
    let mut record = vec![
        ("Task Id", of("TaskId")),
        ("State", of("State")),
        ("Task Name", of("Name")),
        ("Command Line", of("CommandLine")),
        ("Resource Request", layout::resource_request(task)),
        ("Task Type", format!("{kind} Task")),
    ];
    record.extend(layout::times(task));
    record.extend([
        // CPU time is measured as a whole.
        ("Total Kernel Time", String::new()),
        ("Total User Time", layout::span(number("TotalCpuTime") / 1000)),
        ("Working Set", format!("{} KB", number("MemoryUsed"))),
        ("Processes", String::new()),
        ("Required Nodes", of("RequiredNodes")),
        ("Allocated Nodes", of("AllocatedNodes")),
        ("Pending Reason", of("PendingReason")),
        ("Exit Code", of("ExitCode")),
        ("Error Message", of("ErrorMessage")),
        ("Output", of("Output")),
    ]);
    record
}
