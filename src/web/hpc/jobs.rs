//! Jobs.

use super::call::{Call, Notes, Wanted, date, moment, text, unrecorded};
use super::paging::Window;
use super::reply::Reply;
use crate::formats::hpc_pack::values::{self, write_flag};
use crate::formats::hpc_pack::{JobFile, Properties, is_xml, job};
use crate::model::cluster::Feature;
use crate::model::command::{JobChange, JobCommand, JobPart, Manner};
use crate::model::job::{Job, JobState};
use crate::model::person::without_domain;
use crate::model::spec::JobSpec;
use crate::model::typed::parse_list;
use crate::model::{Invalid, MAX_PAGE_ITEMS, Paging, label};
use crate::service::configuring::Revision;
use crate::service::jobs::{Direction, JobFilter, JobSort};
use crate::service::{Action, Result};

/// Those that pass at once here have no state of ours.
const STATES: &[(Option<JobState>, &str)] = &[
    (Some(JobState::Configuring), "Configuring"),
    (Some(JobState::Queued), "Queued"),
    (Some(JobState::Running), "Running"),
    (Some(JobState::Finished), "Finished"),
    (Some(JobState::Failed), "Failed"),
    (Some(JobState::Canceled), "Canceled"),
    (None, "Submitted"),
    (None, "Validating"),
    (None, "ExternalValidation"),
    (None, "Dispatching"),
    (None, "Finishing"),
    (None, "Canceling"),
];
const JOB_BITS: &str =
    "Configuring Submitted Validating ExternalValidation Queued Running Finishing Finished Failed Canceled";
const SORTS: &[(JobSort, &str)] = &[
    (JobSort::Name, "Name"),
    (JobSort::Owner, "Owner"),
    (JobSort::State, "State"),
    (JobSort::Priority, "Priority"),
    (JobSort::Priority, "ExpandedPriority"),
];

pub fn state_name(state: JobState) -> String {
    values::name_of(STATES, Some(if state == JobState::Unknown { JobState::Failed } else { state }))
}

/// The states that go by these names, or by the bits of a number. `bits` names each of those, from the lowest.
pub fn states(field: &str, names: &str, bits: &str) -> Result<Vec<JobState>, Invalid> {
    let of_bits =
        |set: u32| Vec::from_iter(bits.split(' ').zip(0..).filter(|it| set >> it.1 & 1 == 1).map(|it| it.0.into()));
    let mut states = Vec::new();
    for name in names.trim().parse().map_or_else(|_| parse_list(names), of_bits) {
        if name.eq_ignore_ascii_case("all") {
            return Ok(JobState::ALL.into());
        }
        states.extend(values::choice(STATES, &name).map_err(|why| Invalid::new(field, format!("{field}: {why}.")))?);
    }
    states.extend(states.contains(&JobState::Failed).then_some(JobState::Unknown));
    Ok(states)
}

pub fn changed_since(filter: &Properties) -> Result<Option<jiff::Timestamp>, Invalid> {
    let since = filter.get("ChangeTimeFrom").map(moment).transpose();
    since.map_err(|why| Invalid::new("$filter", format!("ChangeTimeFrom: {why}.")))
}

/// What is in the job's description is left out for someone who may not read that.
async fn describe(call: &Call, job: &Job, wanted: &Wanted) -> Result<Properties> {
    let (counts, owner, has_ended) = (job.subtasks, call.owner_of(job), job.state.has_ended());
    let previous = match job.state {
        _ if has_ended && job.started_at.is_some() => JobState::Running,
        _ if job.facts.draft || job.state == JobState::Queued => JobState::Configuring,
        _ => JobState::Queued,
    };
    let ended_share = 100 * u64::from(counts.ended()) / u64::from(counts.total().max(1));
    let reason_if = |holds: bool| if holds { job.reason.clone() } else { String::new() };
    let mut all = Properties::from_iter([
        ("Id", job.id.to_string()),
        ("Name", job.name.clone()),
        ("Owner", owner.clone()),
        ("UserName", owner),
        ("Project", job.project.clone()),
        ("Priority", values::write_priority(job.priority)),
        ("ExpandedPriority", job.priority.number().to_string()),
        ("State", state_name(job.state)),
        ("PreviousState", state_name(previous)),
        ("JobType", "Batch".into()),
        ("CreateTime", date(job.facts.created_at.unwrap_or(job.submitted_at))),
        ("SubmitTime", date((!job.facts.draft).then_some(job.submitted_at))),
        ("StartTime", date(job.started_at)),
        ("EndTime", date(job.ended_at)),
        ("ChangeTime", date(job.changed_at())),
        ("PendingReason", reason_if(!has_ended)),
        ("ErrorMessage", reason_if(has_ended)),
        ("HasRuntime", write_flag(job.time_limit_seconds.is_some())),
        ("AllocatedNodes", values::write_nodes(&job.nodes)),
        ("CanGrow", write_flag(true)),
        ("CanShrink", write_flag(true)),
        ("Progress", job.facts.progress.map_or(ended_share, u64::from).to_string()),
        ("ProgressMessage", job.facts.progress_message.clone()),
        ("TotalCpuTime", job.usage.cpu_ms.to_string()),
    ]);
    all.0.extend(unrecorded(&["ChildJobIds", "ClientSource"]));
    if !wanted.are_among(&all) && call.caller.may_for(Action::ReadJob, job) {
        let mut settings = job::describe(&call.service.job_as_run(&call.caller, job).await?);
        settings.0.retain(|(name, _)| all.get(name).is_none());
        all.0.extend(settings.0);
        all.set("RequeueCount", call.service.times_requeued(&call.caller, job).await?);
    }
    Ok(wanted.of(all))
}

async fn describe_all(call: &Call, jobs: Vec<Job>) -> Result<Vec<Properties>> {
    let (wanted, mut rows) = (call.wanted("Id,Owner,Name,State,Priority"), Vec::new());
    for job in jobs {
        rows.push(describe(call, &job, &wanted).await?);
    }
    Ok(rows)
}

pub async fn list(call: &Call) -> Result<Reply> {
    let Call { service, caller, cluster, .. } = call;
    if let Some(nodes) = call.list("nodeNames") {
        let mut jobs = std::collections::BTreeMap::new();
        for node in nodes {
            let filter = JobFilter { node: Some(node), ..JobFilter::default() };
            let found = service.jobs(caller, Some(cluster), &filter, &Paging::first(MAX_PAGE_ITEMS)).await?;
            jobs.extend(found.items.into_iter().map(|job| (job.id, job)));
        }
        return Ok(Reply::objects(describe_all(call, jobs.into_values().collect()).await?));
    }
    let (window, terms) = (Window::of(call)?, call.filter(&["JobState", "NodeGroup", "ChangeTimeFrom"])?);
    let filter = JobFilter {
        owner: call.query.get("owner").map(|owner| without_domain(owner).into()),
        states: terms.get("JobState").map(|names| states("JobState", names, JOB_BITS)).transpose()?,
        node_group: terms.get("NodeGroup").map(String::from),
        changed_since: changed_since(&terms)?,
        sort: values::choice(SORTS, call.query.text("sortJobsBy")).ok(),
        order: Some(if window.ascending == Some(true) { Direction::Ascending } else { Direction::Descending }),
        ..JobFilter::default()
    };
    if let Some(start) = window.start_row {
        let (jobs, total) = service.jobs_from_row(caller, cluster, &filter, (start, window.rows)).await?;
        return Ok(window.counted(describe_all(call, jobs).await?, total)?);
    }
    let paging = Paging { limit: Some(window.rows), cursor: window.cursor.clone() };
    let page = service.jobs(caller, Some(cluster), &filter, &paging).await?;
    Ok(window.continued(describe_all(call, page.items).await?, page.next))
}

pub async fn get(call: &Call, id: i64) -> Result<Reply> {
    let job = call.service.job(&call.caller, &call.cluster, id).await?;
    describe(call, &job, &call.wanted("")).await.map(Reply::properties)
}

pub async fn templates(call: &Call) -> Result<Reply> {
    let mut names = call.service.job_choices(&call.caller, &call.cluster).await?.templates;
    names.retain(|name| !name.eq_ignore_ascii_case("default"));
    names.insert(0, "Default".into());
    Ok(Reply::of(names))
}

/// Gives the warnings. A job runs as its owner, so no password is needed, and none is kept.
fn apply(call: &Call, spec: &mut JobSpec, given: &Properties) -> Result<Vec<String>> {
    let mut given = given.clone();
    given.take("Password");
    let mut warnings = job::apply(spec, &given)?.strictly()?;
    let user = without_domain(given.text("UserName"));
    if !user.is_empty() && !user.eq_ignore_ascii_case(&call.caller.person.name) {
        warnings.push("UserName has no effect: a job runs as its owner.".into());
    }
    Ok(warnings)
}

fn progress_in(given: &Properties) -> Result<JobChange, Invalid> {
    let percent = |text: &str| text.trim().parse().ok().filter(|percent| *percent <= 100);
    let progress =
        given.get("Progress").map(|it| percent(it).ok_or(Invalid::new("Progress", "Progress is from 0 to 100.")));
    let (progress, progress_message) = (progress.transpose()?, given.get("ProgressMessage").map(label));
    Ok(JobChange { progress, progress_message, ..JobChange::default() })
}

async fn report(call: &Call, id: i64, progress: JobChange) -> Result<()> {
    if progress != JobChange::default() {
        call.service.change_job(&call.caller, &call.cluster, id, progress).await?;
    }
    Ok(())
}

pub async fn create(call: &Call) -> Result<Reply> {
    let (mut spec, given) = (job::blank(), call.properties()?);
    let (warnings, progress) = (apply(call, &mut spec, &given)?, progress_in(&given)?);
    let made = call.service.create_job(&call.caller, &call.cluster, spec, warnings).await?;
    report(call, made.job.id, progress).await?;
    Ok(Reply::of(made.job.id).warning_of(made.warnings))
}

pub async fn create_from_file(call: &Call) -> Result<Reply> {
    let file = match is_xml(&call.body) {
        true => JobFile::read(&call.body)?,
        false => JobFile::read(text(&call.json()?).as_bytes())?,
    };
    let made = call.service.create_job(&call.caller, &call.cluster, file.spec, file.warnings).await?;
    Ok(Reply::of(made.job.id).warning_of(made.warnings))
}

pub async fn set(call: &Call, id: i64) -> Result<Reply> {
    let (Call { service, caller, cluster, .. }, given) = (call, call.properties()?);
    let progress = progress_in(&given)?;
    let warnings = service.edit_job(caller, cluster, id, |spec| apply(call, spec, &given)).await?;
    report(call, id, progress).await?;
    Ok(Reply::done().warning_of(warnings))
}

pub async fn submit(call: &Call, id: i64) -> Result<Reply> {
    let given = call.properties()?;
    let edit = |spec: &mut JobSpec| apply(call, spec, &given);
    let submitted = call.service.revise_job(&call.caller, &call.cluster, id, Revision::Submit, edit).await?;
    Ok(Reply::done().warning_of(submitted.warnings))
}

pub async fn command(call: &Call, id: i64, part: JobPart, verb: &str) -> Result<Reply> {
    let Call { service, caller, cluster, .. } = call;
    let is_set = |name| call.parameter(name, values::flag).map(|flag| flag == Some(true));
    let message = label(call.json()?.as_str().unwrap_or_default());
    let manner = Manner { message, force: is_set("forced")?, graceful: is_set("graceful")?, fail: false };
    match verb {
        "cancel" => {
            // In HPC Pack, a task that is canceled while it runs has failed, and so has its job.
            let fail = !part.is_whole() && service.describe_cluster(caller, cluster)?.has(Feature::Workflows);
            service.cancel_job(caller, cluster, id, part, Manner { fail, ..manner }).await?
        }
        "finish" => service.finish_job(caller, cluster, id, part, manner).await?,
        _ => service.command_job(caller, cluster, id, JobCommand::Requeue, part).await?,
    };
    Ok(Reply::done())
}

pub async fn notes(call: &Call, id: i64, notes: Notes) -> Result<Reply> {
    let spec = call.service.job_spec(&call.caller, &call.cluster, id).await?;
    Ok(Reply::properties(notes.read(call, notes.among(&spec.env, &spec.properties))))
}

pub async fn set_notes(call: &Call, id: i64, notes: Notes) -> Result<Reply> {
    let given = call.properties()?;
    let edit = |spec: &mut JobSpec| {
        notes.write(notes.among(&mut spec.env, &mut spec.properties), &given);
        Ok(Vec::new())
    };
    Ok(Reply::done().warning_of(call.service.edit_job(&call.caller, &call.cluster, id, edit).await?))
}
