//! A task's settings as properties.

use super::job::{bounds, stated_units, unit_size};
use super::properties::{Edit, Properties, Remarks};
use super::values::*;
use crate::model::Invalid;
use crate::model::spec::{JobSpec, KEPT_APART, TaskKind, TaskSpec};
use crate::model::sweep::Sweep;
use crate::model::typed::parse_list;

/// With whether it is a sweep.
const TYPES: &[((TaskKind, bool), &str)] = &[
    ((TaskKind::Basic, false), "Basic"),
    ((TaskKind::Basic, true), "ParametricSweep"),
    ((TaskKind::NodePrep, false), "NodePrep"),
    ((TaskKind::NodeRelease, false), "NodeRelease"),
    ((TaskKind::Service, false), "Service"),
];
const RENAMED: &[(&str, &str)] = &[
    ("MinimumNumberOfProcessors", "MinCores"),
    ("MaximumNumberOfProcessors", "MaxCores"),
    ("Depend", "DependsOn"),
    ("Stdin", "StdInFilePath"),
    ("Stdout", "StdOutFilePath"),
    ("Stderr", "StdErrFilePath"),
    ("ValidExitCodes", "TaskValidExitCodes"),
];
/// In these, `*` stands for a subtask's value.
const STARRED: [&str; 4] = ["CommandLine", "StdInFilePath", "StdOutFilePath", "StdErrFilePath"];

pub fn describe(task: &TaskSpec, job: &JobSpec) -> Properties {
    let sweep = task.sweep.unwrap_or(Sweep { start: 0, end: 0, step: 1 });
    let is_literal = task.value(1).is_some() && !task.asterisk;
    let starred = |text: &String| if is_literal { text.replace('^', "^^").replace('*', "^*") } else { text.clone() };
    let mut all = Properties::from_iter([
        ("Name", task.name.clone()),
        ("CommandLine", starred(&task.command)),
        ("Type", name_of(TYPES, (task.kind, task.sweep.is_some()))),
        ("IsParametric", write_flag(task.sweep.is_some())),
        ("StartValue", sweep.start.to_string()),
        ("EndValue", sweep.end.to_string()),
        ("IncrementValue", sweep.step.to_string()),
        ("UnitType", name_of(UNITS, job.unit)),
        ("WorkDirectory", task.work_dir.clone()),
        ("StdInFilePath", starred(&task.stdin)),
        ("StdOutFilePath", starred(&task.stdout)),
        ("StdErrFilePath", if task.stderr == KEPT_APART { String::new() } else { starred(&task.stderr) }),
        ("RuntimeSeconds", write_limit(task.time_limit_seconds)),
        ("IsExclusive", write_flag(task.exclusive)),
        ("IsRerunnable", write_flag(task.rerunnable)),
        ("RequiredNodes", write_nodes(&task.required_nodes)),
        ("RequestedNodeGroup", task.node_group.clone()),
        ("DependsOn", task.depends_on.join(",")),
        ("TaskValidExitCodes", task.valid_exit_codes.clone()),
        ("FailJobOnFailure", write_flag(task.fail_job_after.is_some())),
        ("FailJobOnFailureCount", write_limit(task.fail_job_after)),
    ]);
    let (least, most) = task.units();
    all.0.extend(bounds(job.unit, unit_size(job.unit, task.cores.or(job.cores)), least, most));
    all
}

/// What is not given stays as it is.
pub fn apply(task: &mut TaskSpec, job: &JobSpec, given: &Properties) -> Result<Remarks, Invalid> {
    let mut edit = Edit::new(given, describe(task, job), RENAMED);
    edit.set("Name", &mut task.name, text)?;
    edit.set("WorkDirectory", &mut task.work_dir, text)?;
    edit.set("Runtime", &mut task.time_limit_seconds, runtime)?;
    edit.set("RuntimeSeconds", &mut task.time_limit_seconds, limit)?;
    edit.set("IsExclusive", &mut task.exclusive, flag)?;
    edit.set("IsRerunnable", &mut task.rerunnable, flag)?;
    edit.set("RequiredNodes", &mut task.required_nodes, |it| Ok(parse_list(it).join(",")))?;
    edit.set("RequestedNodeGroup", &mut task.node_group, text)?;
    edit.set("DependsOn", &mut task.depends_on, list)?;
    edit.set("TaskValidExitCodes", &mut task.valid_exit_codes, text)?;
    edit.set("FailJobOnFailureCount", &mut task.fail_job_after, limit)?;
    if let Some(fails) = edit.given("FailJobOnFailure", flag)? {
        task.fail_job_after = task.fail_job_after.or(Some(1)).filter(|_| fails);
    }
    set_units(task, job, &mut edit)?;
    set_work(task, &mut edit)?;
    for name in STARRED.into_iter().chain(["WorkDirectory"]) {
        let habit = edit.changed(name, text)?.and_then(|it| windows_habit(&it, name != "CommandLine"));
        edit.warnings.extend(habit.map(|habit| format!("{name} has {habit}.")));
    }
    Ok(edit.remarks())
}

fn set_units(task: &mut TaskSpec, job: &JobSpec, edit: &mut Edit) -> Result<(), Invalid> {
    let (size, now) = (unit_size(job.unit, task.cores.or(job.cores)), task.units());
    let least = stated_units(edit, "Min", job.unit, size)?.unwrap_or(now.0);
    let most = stated_units(edit, "Max", job.unit, size)?.unwrap_or(now.1.max(least));
    if (least, most) != now {
        (task.min_units, task.max_units) = (Some(least).filter(|it| *it != 1), Some(most).filter(|it| *it != least));
    }
    Ok(())
}

/// Its type, its values, and the texts that they enter.
fn set_work(task: &mut TaskSpec, edit: &mut Edit) -> Result<(), Invalid> {
    let before = (task.kind, task.sweep);
    let (kind, is_sweep) = match (edit.given("Type", |it| choice(TYPES, it))?, edit.given("IsParametric", flag)?) {
        (Some((_, is_sweep)), Some(is_parametric)) if is_sweep != is_parametric => {
            return Err(Invalid::new("Type", "Type and IsParametric contradict each other."));
        }
        (Some(stated), _) => stated,
        (None, Some(true)) => (TaskKind::Basic, true),
        (None, is_parametric) => (task.kind, is_parametric.unwrap_or(task.sweep.is_some())),
    };
    let usual = task.sweep.unwrap_or(Sweep { start: 1, end: 1, step: 1 });
    let sweep = Sweep {
        start: edit.given("StartValue", integer)?.unwrap_or(usual.start),
        end: edit.given("EndValue", integer)?.unwrap_or(usual.end),
        step: edit.given("IncrementValue", count)?.unwrap_or(usual.step),
    };
    if !is_sweep && task.sweep.is_none() && sweep.start < sweep.end {
        edit.warnings.push("StartValue and EndValue have no effect unless the Type is ParametricSweep.".into());
    }
    (task.kind, task.sweep) = (kind, is_sweep.then_some(sweep));

    let new: Vec<_> = STARRED.iter().map(|name| edit.changed(name, text)).collect::<Result<_, _>>()?;
    if new[0].is_some() {
        task.script.clear();
    }
    if before != (task.kind, task.sweep) || new.iter().any(Option::is_some) {
        let (has_value, mut has_signs) = (task.value(1).is_some(), false);
        let fields = [&mut task.command, &mut task.stdin, &mut task.stdout, &mut task.stderr];
        for ((field, name), new) in fields.into_iter().zip(STARRED).zip(new) {
            *field = new.unwrap_or_else(|| edit.now.text(name).into());
            has_signs |= field.contains(['*', '^']);
        }
        task.asterisk = has_value && has_signs;
        // What is not sent to a file is the task's Output.
        if task.stderr.is_empty() && !task.stdout.is_empty() {
            task.stderr = KEPT_APART.into();
        }
    }
    Ok(())
}
