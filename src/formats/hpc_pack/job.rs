//! A job's settings as properties.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;

use super::properties::{Edit, Properties, Remarks};
use super::values::*;
use crate::model::node::GROUPS_OF_ALL;
use crate::model::spec::{GroupMatch, JobDependency, JobSpec, Milestone, NodeOrder, Unit};
use crate::model::typed::{parse_licenses, parse_list};
use crate::model::{Invalid, shorten};

const GROUP_MATCHES: &[(GroupMatch, &str)] =
    &[(GroupMatch::All, "Intersect"), (GroupMatch::Any, "Union"), (GroupMatch::Uniform, "Uniform")];
const ORDERS: &[(NodeOrder, &str)] = &[
    (NodeOrder::MostCores, "Cores"),
    (NodeOrder::FewestCores, "-Cores"),
    (NodeOrder::MostMemory, "Memory"),
    (NodeOrder::LeastMemory, "-Memory"),
];
const RENAMED: &[(&str, &str)] = &[
    ("MinimumNumberOfProcessors", "MinCores"),
    ("MaximumNumberOfProcessors", "MaxCores"),
    ("AskedNodes", "RequestedNodes"),
    ("ValidExitCodes", "JobValidExitCodes"),
];
/// Each with what it is when unset. They are kept among the job's own properties, so that an export has them.
const WITHOUT_EFFECT: [(&str, &str); 3] = [("EstimatedProcessMemory", "0"), ("Pool", ""), ("TargetResourceCount", "0")];
pub const KEPT_PREFIX: &str = "HpcPack.";

/// With HPC Pack's defaults.
pub fn blank() -> JobSpec {
    JobSpec { cores: Some(1), run_dependents_anyway: true, ..JobSpec::default() }
}

/// HPC Pack counts single cores, where a unit here may have several.
pub(super) fn unit_size(unit: Unit, cores: Option<u32>) -> u32 {
    cores.filter(|_| unit == Unit::Core).unwrap_or(1).max(1)
}

/// `MinCores` and the like, for every kind of unit.
pub(super) fn bounds(unit: Unit, size: u32, least: u32, most: u32) -> impl Iterator<Item = (String, String)> {
    UNITS.iter().flat_map(move |(kind, _)| {
        let number = |units: u32| if *kind == unit { units.saturating_mul(size) } else { 1 }.to_string();
        [(bound_name("Min", *kind), number(least)), (bound_name("Max", *kind), number(most))]
    })
}

pub fn describe(job: &JobSpec) -> Properties {
    let (priority, filter) = (job.priority.unwrap_or_default(), job.node_filter);
    let or = |text: &str, otherwise: &str| if text.is_empty() { otherwise } else { text }.to_owned();
    let as_spelled = |name: &String| {
        GROUPS_OF_ALL.iter().find(|it| it.eq_ignore_ascii_case(name)).map_or(name.clone(), |it| it.to_string())
    };
    let licenses = Vec::from_iter(job.licenses.iter().map(|(name, count)| format!("{name}:{count}")));
    let mut all = Properties::from_iter([
        ("Name", job.name.clone()),
        ("Project", job.project.clone()),
        (
            "JobTemplate",
            if job.template.eq_ignore_ascii_case("default") { "Default".into() } else { or(&job.template, "Default") },
        ),
        ("Priority", write_priority(priority)),
        ("ExpandedPriority", priority.number().to_string()),
        ("UnitType", name_of(UNITS, job.unit)),
        ("AutoCalculateMin", write_flag(job.min_units.is_none())),
        ("AutoCalculateMax", write_flag(job.max_units.is_none())),
        ("RuntimeSeconds", write_limit(job.time_limit_seconds)),
        ("RunUntilCanceled", write_flag(job.run_until_canceled)),
        ("IsExclusive", write_flag(job.exclusive)),
        ("SingleNode", write_flag(job.single_node)),
        ("FailOnTaskFailure", write_flag(job.fail_on_task_failure)),
        ("FailDependentTasks", write_flag(!job.run_dependents_anyway)),
        ("Preemptable", write_flag(job.preemptable.unwrap_or(true))),
        ("NodeGroups", Vec::from_iter(job.node_groups.iter().map(as_spelled)).join(",")),
        ("NodeGroupOp", name_of(GROUP_MATCHES, job.group_match)),
        ("RequestedNodes", write_nodes(&job.nodes)),
        ("ExcludedNodes", write_nodes(&job.excluded_nodes)),
        ("MinCoresPerNode", write_limit(filter.min_cores)),
        ("MaxCoresPerNode", write_limit(filter.max_cores)),
        ("MinMemory", write_limit(filter.min_memory_mb)),
        ("MaxMemory", write_limit(filter.max_memory_mb)),
        ("OrderBy", name_of(ORDERS, job.node_order)),
        ("SoftwareLicense", licenses.join(",")),
        ("ParentJobIds", Vec::from_iter(job.depends_on.iter().map(|it| it.job.to_string())).join(",")),
        ("HoldUntil", write_date(job.hold_until, TimeZone::UTC)),
        ("JobValidExitCodes", or(&job.valid_exit_codes, "0")),
        ("TaskExecutionFailureRetryLimit", job.retries.to_string()),
        ("NotifyOnStart", write_flag(job.notify.on_start)),
        ("NotifyOnCompletion", write_flag(job.notify.on_end)),
        ("EmailAddress", job.notify.mail.clone()),
    ]);
    let least = job.min_units.unwrap_or(1);
    all.0.extend(bounds(job.unit, unit_size(job.unit, job.cores), least, job.max_units.unwrap_or(least)));
    for (name, unset) in WITHOUT_EFFECT {
        all.set(name, job.properties.get(&format!("{KEPT_PREFIX}{name}")).map_or(unset, String::as_str));
    }
    all
}

/// What is not given stays as it is.
pub fn apply(job: &mut JobSpec, given: &Properties) -> Result<Remarks, Invalid> {
    let mut edit = Edit::new(given, describe(job), RENAMED);
    if given.get("MinimumNumberOfProcessors").or(given.get("MaximumNumberOfProcessors")).is_some() {
        edit.given.set("UnitType", "Core");
    }
    edit.set("Name", &mut job.name, text)?;
    edit.set("Project", &mut job.project, text)?;
    edit.set("JobTemplate", &mut job.template, text)?;
    // Some old files have both, and the number on another scale.
    if edit.given.get("Priority").is_none() {
        edit.set("ExpandedPriority", &mut job.priority, |it| priority(it).map(Some))?;
    }
    // Even Normal says something, since a template may have another default.
    job.priority = edit.given("Priority", priority)?.or(job.priority);
    edit.set("Runtime", &mut job.time_limit_seconds, runtime)?;
    edit.set("RuntimeSeconds", &mut job.time_limit_seconds, limit)?;
    edit.set("RunUntilCanceled", &mut job.run_until_canceled, flag)?;
    edit.set("IsExclusive", &mut job.exclusive, flag)?;
    edit.set("SingleNode", &mut job.single_node, flag)?;
    edit.set("FailOnTaskFailure", &mut job.fail_on_task_failure, flag)?;
    edit.set("FailDependentTasks", &mut job.run_dependents_anyway, |it| flag(it).map(|fails| !fails))?;
    edit.set("Preemptable", &mut job.preemptable, |it| flag(it).map(Some))?;
    edit.set("NodeGroups", &mut job.node_groups, list)?;
    edit.set("NodeGroupOp", &mut job.group_match, |it| choice(GROUP_MATCHES, it))?;
    edit.set("RequestedNodes", &mut job.nodes, |it| Ok(parse_list(it).join(",")))?;
    edit.set("ExcludedNodes", &mut job.excluded_nodes, |it| Ok(parse_list(it).join(",")))?;
    edit.set("MinCoresPerNode", &mut job.node_filter.min_cores, limit)?;
    edit.set("MaxCoresPerNode", &mut job.node_filter.max_cores, limit)?;
    edit.set("MinMemory", &mut job.node_filter.min_memory_mb, limit)?;
    edit.set("MaxMemory", &mut job.node_filter.max_memory_mb, limit)?;
    edit.set("ParentJobIds", &mut job.depends_on, parents)?;
    edit.set("JobValidExitCodes", &mut job.valid_exit_codes, text)?;
    edit.set("TaskExecutionFailureRetryLimit", &mut job.retries, count)?;
    edit.set("NotifyOnStart", &mut job.notify.on_start, flag)?;
    edit.set("NotifyOnCompletion", &mut job.notify.on_end, flag)?;
    edit.set("EmailAddress", &mut job.notify.mail, text)?;
    set_units(job, &mut edit)?;
    set_roughly(job, &mut edit)?;
    Ok(edit.remarks())
}

fn parents(text: &str) -> Result<Vec<JobDependency>, String> {
    let parent = |id: &String| Ok(JobDependency { job: integer(id)?.into(), until: Milestone::Finished });
    parse_list(text).iter().map(parent).collect()
}

fn set_units(job: &mut JobSpec, edit: &mut Edit) -> Result<(), Invalid> {
    if let Some(unit) = edit.changed("UnitType", |it| choice(UNITS, it))? {
        // The numbers were of the former unit.
        (job.unit, job.min_units, job.max_units) = (unit, None, None);
        job.tasks.iter_mut().for_each(|task| (task.min_units, task.max_units) = (None, None));
        edit.warnings.extend(job.tasks.first().map(|_| format!("Each task that the job has takes one {unit} now.")));
    }
    let (unit, size) = (job.unit, unit_size(job.unit, job.cores));
    for (end, units) in [("Min", &mut job.min_units), ("Max", &mut job.max_units)] {
        match edit.given(&format!("AutoCalculate{end}"), flag)? {
            Some(true) => *units = None,
            is_automatic => *units = stated_units(edit, end, unit, size)?.or(*units).or(is_automatic.map(|_| 1)),
        }
    }
    Ok(())
}

/// The minimum or the maximum, if it is given. Only the pair that matches the unit counts.
pub(super) fn stated_units(edit: &mut Edit, end: &str, unit: Unit, size: u32) -> Result<Option<u32>, Invalid> {
    let is_in_sockets = unit == Unit::Gpu && edit.given.get(&bound_name(end, unit)).is_none();
    let own = bound_name(end, if is_in_sockets { Unit::Socket } else { unit });
    let stated = edit.given(&own, count)?;
    for other in UNITS.iter().map(|(kind, _)| bound_name(end, *kind)) {
        if stated.is_none() && edit.given.get(&other).is_some_and(|number| number != "1") {
            edit.warnings.push(format!("{other} has no effect, since the job's UnitType is {}.", name_of(UNITS, unit)));
        }
    }
    Ok(stated.map(|number| number.div_ceil(size)))
}

/// Those that may not do quite what was meant.
fn set_roughly(job: &mut JobSpec, edit: &mut Edit) -> Result<(), Invalid> {
    if let Some(order) = edit.changed("OrderBy", list)? {
        let first = order.first().map(|it| choice(ORDERS, it)).transpose();
        job.node_order = first.map_err(|why| Invalid::new("OrderBy", format!("OrderBy: {why}.")))?.unwrap_or_default();
        edit.warnings.extend(order.get(1).map(|it| format!("In OrderBy, {} has no effect.", shorten(it, 20))));
    }
    let each = job.max_units.or(job.min_units).unwrap_or(1);
    let licenses = |text: &str| parse_licenses(&text.replace('*', &each.to_string()));
    if let Some(licenses) = edit.changed::<BTreeMap<_, _>>("SoftwareLicense", licenses)? {
        job.licenses = licenses;
        if edit.given.text("SoftwareLicense").contains('*') {
            edit.warnings.push(format!("In SoftwareLicense, * counts as {each}, however many units the job holds."));
        }
    }
    // .NET writes its earliest date for none.
    let moment = |text: &str| match text.is_empty() {
        true => Ok(None),
        false => date(text, TimeZone::UTC).map(|at| Some(at).filter(|at| at.as_second() > 0)),
    };
    if let Some(until) = edit.changed("HoldUntil", moment)? {
        job.hold_until = until;
        let read_as = until.filter(|_| is_ambiguous_date(edit.given.text("HoldUntil")));
        edit.warnings.extend(
            read_as.map(|at| {
                format!("HoldUntil is read with its month first, as {}.", at.strftime("%-d %B %Y, %H:%M UTC"))
            }),
        );
    }
    for (name, unset) in WITHOUT_EFFECT {
        let Some(value) = edit.changed(name, text)? else { continue };
        let key = format!("{KEPT_PREFIX}{name}");
        if value == unset || value.eq_ignore_ascii_case("default") {
            job.properties.remove(&key);
        } else {
            edit.warnings.push(format!("{name} has no effect here."));
            job.properties.insert(key, value);
        }
    }
    Ok(())
}
