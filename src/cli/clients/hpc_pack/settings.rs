//! From options to the properties of a job or a task.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::arguments::Arguments;
use crate::cli::clients::submit::parse_sweep;
use crate::formats::hpc_pack::{Properties, values};
use crate::model::spec::Unit;

/// Declares the options that are each one property, and the names of these and of some more.
macro_rules! options {
    ($table:ident, $names:ident: $($option:literal $property:literal,)* and $more:literal) => {
        const $table: &[(&str, &str)] = &[$(($option, $property)),*];
        pub const $names: &str = concat!($($option, " ",)* "numcores numprocessors numsockets numnodes numgpus ", $more);
    };
}

options! { OF_JOB, JOB_OPTIONS:
    "jobname" "Name", "projectname" "Project", "jobtemplate" "JobTemplate", "priority" "Priority", "runtime" "Runtime",
    "rununtilcanceled" "RunUntilCanceled", "exclusive" "IsExclusive", "singlenode" "SingleNode",
    "nodegroup" "NodeGroups", "nodegroupop" "NodeGroupOp", "requestednodes" "RequestedNodes",
    "askednodes" "RequestedNodes", "estimatedprocessmemory" "EstimatedProcessMemory", "orderby" "OrderBy",
    "license" "SoftwareLicense", "failontaskfailure" "FailOnTaskFailure", "faildependenttasks" "FailDependentTasks",
    "parentjobids" "ParentJobIds", "validexitcodes" "JobValidExitCodes", "preemptable" "Preemptable",
    "taskexecutionfailureretrylimit" "TaskExecutionFailureRetryLimit", "notifyonstart" "NotifyOnStart",
    "notifyoncompletion" "NotifyOnCompletion", "emailaddress" "EmailAddress",
    and "corespernode memorypernode holduntil jobenv customproperties progress progressmsg user password"
}

options! { OF_TASK, TASK_OPTIONS:
    "name" "Name", "type" "Type", "runtime" "Runtime", "exclusive" "IsExclusive", "rerunnable" "IsRerunnable",
    "requirednodes" "RequiredNodes", "depend" "DependsOn", "workdir" "WorkDirectory", "stdin" "StdInFilePath",
    "stdout" "StdOutFilePath", "stderr" "StdErrFilePath", "validexitcodes" "TaskValidExitCodes",
    "failjobonfailure" "FailJobOnFailure", "failjobonfailurecount" "FailJobOnFailureCount",
    and "parametric env customproperties taskfile"
}

/// `*` leaves a bound open.
type Bounds = [Option<u32>; 2];

fn bounds(text: &str) -> Result<Bounds, String> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let bound = |text: &str| if text.trim() == "*" { Ok(None) } else { values::count(text).map(Some) };
    Ok([bound(least)?, bound(most)?])
}

/// What `/numcores` or one of its kind asks for.
pub fn units(given: &Arguments) -> Result<Option<(Unit, Bounds)>> {
    let names = ["numcores", "numprocessors", "numsockets", "numnodes", "numgpus"];
    let mut stated = Vec::new();
    for (name, unit) in names.into_iter().zip([Unit::Core, Unit::Core, Unit::Socket, Unit::Node, Unit::Gpu]) {
        stated.extend(given.parsed(name, bounds)?.map(|bounds| (unit, bounds)));
    }
    ensure!(stated.len() < 2, "give only one of /numcores, /numsockets, /numnodes and /numgpus");
    Ok(stated.pop())
}

fn plain<'a>(table: impl Iterator<Item = &'a (&'a str, &'a str)>, given: &Arguments) -> Properties {
    table.filter_map(|(option, property)| Some((*property, given.get(option)?.to_owned()))).collect()
}

pub fn of_job(given: &Arguments) -> Result<Properties> {
    let mut all = plain(OF_JOB.iter(), given);
    if let Some((unit, bounds)) = units(given)? {
        all.set("UnitType", values::name_of(values::UNITS, unit));
        for (end, bound) in ["Min", "Max"].into_iter().zip(bounds) {
            all.set(&format!("AutoCalculate{end}"), bound.is_none());
            bound.into_iter().for_each(|count| all.set(&values::bound_name(end, unit), count));
        }
    }
    for (option, what) in [("corespernode", "CoresPerNode"), ("memorypernode", "Memory")] {
        for (end, bound) in ["Min", "Max"].into_iter().zip(given.parsed(option, bounds)?.into_iter().flatten()) {
            all.set(&format!("{end}{what}"), bound.unwrap_or(0));
        }
    }
    let moment = |text: &str| match text.parse::<u32>() {
        Ok(minutes) => Timestamp::now()
            .checked_add(Duration::from_secs(60 * u64::from(minutes)))
            .map_err(|_| format!("{minutes} minutes is too long")),
        Err(_) => values::date(text, TimeZone::system()),
    };
    given.parsed("holduntil", moment)?.into_iter().for_each(|until| all.set("HoldUntil", until));
    Ok(all)
}

/// Where one command makes a task and its job, an option that both have is the job's. Only the units are of both.
pub fn of_task(given: &Arguments, with_its_job: bool) -> Result<Properties> {
    let is_of_job = |option: &str| with_its_job && OF_JOB.iter().any(|(it, _)| *it == option);
    let mut all = plain(OF_TASK.iter().filter(|(option, _)| !is_of_job(option)), given);
    let is_counted = ["", "basic", "parametricsweep"].contains(&&*all.text("Type").to_lowercase());
    if let Some((unit, bounds)) = units(given)?.filter(|_| is_counted || !with_its_job) {
        for (end, bound) in ["Min", "Max"].into_iter().zip(bounds) {
            bound.into_iter().for_each(|count| all.set(&values::bound_name(end, unit), count));
        }
    }
    let sweep = |text: &str| parse_sweep(text).or_else(|_| parse_sweep(&format!("1-{text}"))).map_err(String::from);
    if let Some(sweep) = given.parsed("parametric", sweep)? {
        all.set("IsParametric", true);
        all.set("StartValue", sweep.start);
        all.set("EndValue", sweep.end);
        all.set("IncrementValue", sweep.step);
    }
    Ok(all)
}

pub fn progress(given: &Arguments) -> Properties {
    plain([("progress", "Progress"), ("progressmsg", "ProgressMessage")].iter(), given)
}

/// An empty value unsets.
pub fn assign(pairs: &mut BTreeMap<String, String>, given: Properties) {
    for (name, value) in given.0 {
        _ = if value.is_empty() { pairs.remove(&name) } else { pairs.insert(name, value) };
    }
}

#[cfg(test)]
mod tests {
    use super::super::arguments::Verb;
    use super::*;

    #[test]
    fn a_hold_beyond_the_calendar_is_refused() {
        let new = Verb { name: "new", operands: &[], options: &[JOB_OPTIONS] };
        let given = new.read(&[format!("/holduntil:{}", u32::MAX)]).unwrap().unwrap();
        assert!(of_job(&given).unwrap_err().to_string().contains("too long"));
    }
}
