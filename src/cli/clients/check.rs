//! `nodehouse job check`: what a batch script or HPC Pack's job file asks for. It needs no portal.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::input::{as_text, read_bytes};
use super::screen::Screen;
use crate::formats::hpc_pack::{JobFile, is_xml, job, values};
use crate::formats::sbatch::{Ask, Script};
use crate::model::spec::JobSpec;
use crate::model::{Invalid, units};

#[derive(Serialize, Deserialize)]
struct Report {
    name: Option<String>,
    time_limit_seconds: Option<u64>,
    memory_mb: Option<u64>,
    memory_per_core_mb: Option<u64>,
    subtasks: u32,
    warnings: Vec<String>,
    asks: Vec<Ask>,
    builtin_warnings: Vec<String>,
    builtin_refusal: Option<String>,
}

pub fn run(file: &Path, screen: &Screen) -> Result<()> {
    let (bytes, shown) = (read_bytes(file)?, file.display());
    if is_xml(&bytes) {
        let report = of_job_file(&bytes).map_err(|fault| anyhow!("{shown}: {fault}"))?;
        return screen.say(serde_json::to_value(report)?, in_words);
    }
    let text = as_text(file, bytes)?;
    let script = Script::read(&text);
    let unfit = JobSpec { script: text, ..JobSpec::default() }.normalized().err().map(|fault| fault.message);
    if let Some(fault) = unfit.as_ref().or(script.fault.as_ref()) {
        bail!("{shown}: {fault}");
    }
    let report = Report {
        name: script.value("job-name").map(String::from),
        time_limit_seconds: script.time_limit_seconds.filter(|limit| *limit > 0),
        memory_mb: script.memory_mb,
        memory_per_core_mb: script.memory_per_core_mb,
        subtasks: script.runs(),
        asks: script.asks(),
        builtin_warnings: script.builtin_warnings(),
        builtin_refusal: script.builtin_refusal(),
        warnings: script.warnings,
    };
    screen.say(serde_json::to_value(report)?, in_words)
}

fn of_job_file(bytes: &[u8]) -> Result<Report, Invalid> {
    let file = JobFile::read(bytes)?;
    let checked =
        if file.spec.tasks.is_empty() { file.spec.check_draft() } else { file.spec.clone().normalized().map(drop) };
    checked.map_err(|fault| file.blame(fault))?;
    let (JobFile { spec, mut warnings, line, task_lines }, usual) = (file, job::describe(&job::blank()));
    warnings.extend(spec.tasks.is_empty().then(|| "It has no tasks, so it needs some before it is submitted.".into()));
    let bounds = [("Min", spec.min_units), ("Max", spec.max_units)];
    let bounds = bounds.map(|(end, units)| (values::bound_name(end, spec.unit), units.is_some()));
    let is_stated = |(name, value): &(String, String)| match bounds.iter().find(|(bound, _)| bound == name) {
        Some((_, is_set)) => *is_set,
        None => usual.text(name) != value && !name.starts_with("AutoCalculate"),
    };
    let stated = job::describe(&spec).0.into_iter().filter(is_stated);
    let tasks = (1..).zip(&spec.tasks).map(|(number, task)| {
        let ((least, most), runs) = (task.units(), units::count(task.subtasks(), "run"));
        (format!("Task {number}"), format!("{}: {runs}, on {least}-{most} {}s", task.summary(), spec.unit))
    });
    Ok(Report {
        name: Some(spec.name.clone()).filter(|name| !name.is_empty()),
        time_limit_seconds: spec.time_limit_seconds,
        memory_mb: spec.memory_mb,
        memory_per_core_mb: None,
        subtasks: spec.subtasks() as u32,
        warnings,
        asks: stated
            .map(|it| (line, it))
            .chain(task_lines.into_iter().zip(tasks))
            .map(|(line, (label, value))| Ask {
                line: line as u32,
                option: label.clone(),
                label,
                value,
                overridden: false,
            })
            .collect(),
        builtin_warnings: Vec::new(),
        builtin_refusal: None,
    })
}

fn in_words(report: Report) -> String {
    let width = report.asks.iter().map(|ask| ask.label.len()).max().unwrap_or(0);
    let ask = |ask: &Ask| format!("{:width$}  {}", ask.label, ask.value).trim_end().to_owned();
    let mut lines: Vec<_> = report.asks.iter().map(ask).collect();
    if lines.is_empty() {
        lines.push("It asks for nothing, so the site's defaults hold.".into());
    }
    let builtin = report.builtin_refusal.map(|refusal| format!("Refused. {refusal}"));
    let builtin: Vec<_> = builtin.into_iter().chain(report.builtin_warnings).collect();
    for (heading, remarks) in [("Warnings", report.warnings), ("On a built-in cluster", builtin)] {
        lines.extend((!remarks.is_empty()).then(|| format!("\n{heading}:")));
        lines.extend(remarks.iter().map(|remark| format!("  {remark}")));
    }
    lines.join("\n")
}
