//! `nodehouse job check`: what a batch script asks for. It needs no portal.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::screen::Screen;
use super::submit::read_text;
use crate::formats::sbatch::{Ask, Script};
use crate::model::spec::JobSpec;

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
    let (text, shown) = (read_text(file)?, file.display());
    let is_markup = text.trim_start_matches('\u{feff}').trim_start().starts_with('<');
    ensure!(!is_markup, "{shown} is XML or HTML, not a batch script");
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
