//! `sbatch`. The head reads the header and the options; this adds what only the caller's machine knows.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use super::given::{Given, Options};
use super::rows::rows;
use super::times::moment;
use super::{Session, connect, read, say, variable, verbatim};
use crate::cli::clients::api::Away;
use crate::cli::clients::input::{as_text, read_bytes};
use crate::cli::clients::submit::own_environment;
use crate::formats::sbatch::options::Support::Honoured;
use crate::formats::sbatch::{Script, values};
use crate::model::attempt::Cause;
use crate::model::batch::{DEFAULT_PARTITION, UMASK_VARIABLE};
use crate::model::spec::{Environment, JobSpec, TaskSpec};
use crate::model::{label, os_text};
use crate::service::jobs::JobPreview;

pub const OPTIONS: Options = &[(Honoured, "h/help parsable Q/quiet test-only W/wait wrap=")];

pub async fn run(given: &Given) -> Result<u8> {
    let (file, arguments) = given.operands.split_first().map_or((None, &[][..]), |(file, rest)| (Some(file), rest));
    let (name, text) = match (given.get("wrap"), file) {
        (Some(_), Some(_)) => bail!("Script arguments not permitted with --wrap option"),
        (Some(line), None) => ("wrap", format!("#!/bin/sh\n# This script was created by sbatch --wrap.\n\n{line}\n")),
        (None, Some(file)) => (file.rsplit('/').next().unwrap_or(file), script_in(file)?),
        (None, None) => ("sbatch", script_in("-")?),
    };
    let mut options = given.for_the_job("wrap");
    let script = Script::with_options(&text, &options);
    if let Some(fault) = &script.fault {
        return Err(verbatim(
            if fault.contains("exclude each other") { 1 } else { 255 },
            format!("sbatch: error: {fault}"),
        ));
    }
    let here = std::env::current_dir().context("cannot tell the current folder")?;
    let folder = here.join(os_text::decode(script.value("chdir").unwrap_or_default()));
    let output = if script.value("array").is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
    let defaults = [("job-name", label(name)), ("output", output.into())];
    let defaults = defaults.into_iter().filter(|(option, _)| script.value(option).is_none());
    options.extend(defaults.map(|(option, value)| format!("--{option}={value}")));
    options.push(format!("--chdir={}", os_text::encode(folder.components().as_path())));

    let (takes_all, mut env) = exported(script.value("export"));
    // The head reads these from the option, where they can be changed in a copy of the job.
    let assigned = values::exports(script.value("export").unwrap_or_default());
    env.retain(|name, _| {
        assigned.iter().all(|entry| entry.split_once('=').is_none_or(|(other, _)| other != name.as_str()))
    });
    env.extend(origin().into_iter().chain([umask()]));
    let task = TaskSpec { script: text, arguments: arguments.into(), sbatch_options: options, ..TaskSpec::default() };
    let mut spec = JobSpec { env, base_env: takes_all.then(own_environment), tasks: vec![task], ..JobSpec::default() };
    let whole = file.map(|file| os_text::encode(here.join(os_text::decode(file)).components().as_path()));
    spec.properties.extend(whole.map(|path| ("script_file".into(), path)));

    let has = |option| script.line_of(option).is_some();
    let (session, cluster) = connect(script.value("clusters")).await?;
    if has("test-only") {
        let preview: JobPreview = read(offer(&session, &["jobs", "preview"], &spec, given).await?)?;
        preview.tasks.items[0].warnings.iter().for_each(|warning| given.tell(&format!("warning: {warning}")));
        let start =
            moment(preview.forecast.and_then(|it| it.start_at.or(it.starts_at_once.then(jiff::Timestamp::now))), "N/A");
        let (cores, partition) =
            (script.cores_with(None).unwrap_or(1), script.value("partition").unwrap_or(DEFAULT_PARTITION));
        given.tell(&format!("Job 0 to start at {start} using {cores} processors in partition {partition}"));
        return Ok(0);
    }
    let id = submit(&session, &spec, given).await?;
    let name = Some(&cluster.name).filter(|_| has("clusters"));
    say(&match has("parsable") {
        true => format!("{id}{}\n", name.map(|name| format!(";{name}")).unwrap_or_default()),
        false if has("quiet") => String::new(),
        false => {
            format!("Submitted batch job {id}{}\n", name.map(|name| format!(" on cluster {name}")).unwrap_or_default())
        }
    })?;
    if !has("wait") {
        return Ok(0);
    }
    session.wait_until(id, |job| job.state.has_ended()).await?;
    let outline = session.outline(id).await?;
    // Of such a failure no file tells.
    for run in outline.runs.items.iter().filter(|run| run.cause == Some(Cause::CannotStart)).take(1) {
        given.tell(&format!("error: {}", run.reason));
    }
    let status = |row: &super::rows::Row| (row.exit().0 as u8).max(u8::from(row.state != "COMPLETED"));
    Ok(rows(&outline, &[], false).iter().map(status).max().unwrap_or(1))
}

fn script_in(file: &str) -> Result<String> {
    let path = os_text::decode(file);
    let bytes = read_bytes(Path::new(&path)).map_err(|error| match error.downcast_ref::<std::io::Error>() {
        Some(cause) => anyhow!("Unable to open file {file}: {cause}"),
        None if error.to_string().ends_with("empty") => anyhow!("Batch script is empty!"),
        None => error,
    })?;
    let text = as_text(Path::new(&path), bytes)?;
    ensure!(
        text.trim_start_matches('\u{feff}').starts_with("#!"),
        "This does not look like a batch script. The first line must start with #! and an interpreter, as in #!/bin/sh"
    );
    Ok(text)
}

/// The variable that takes this process's umask to the nodes.
pub fn umask() -> (String, String) {
    let own = || {
        let mask = rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
        rustix::process::umask(mask);
        format!("{:04o}", mask.as_raw_mode())
    };
    (UMASK_VARIABLE.into(), variable(UMASK_VARIABLE).unwrap_or_else(own))
}

/// For a value of `--export`: whether all variables go along, and those that it names.
pub fn exported(list: Option<&str>) -> (bool, Environment) {
    let (entries, own) = (values::exports(list.unwrap_or("ALL")).into_iter(), own_environment());
    let named = entries.clone().filter_map(|entry| match entry.split_once('=') {
        Some((name, value)) => Some((name.into(), value.into())),
        None => own.get(entry).map(|value| (entry.into(), value.clone())),
    });
    (entries.clone().any(|entry| entry.eq_ignore_ascii_case("all")), named.collect())
}

pub fn origin() -> Environment {
    let folder = std::env::current_dir().map(|here| ("SLURM_SUBMIT_DIR".into(), os_text::encode(here)));
    folder.into_iter().chain([("SLURM_SUBMIT_HOST".into(), crate::config::host_name())]).collect()
}

/// Gives the job's id.
pub async fn submit(session: &Session, spec: &JobSpec, given: &Given) -> Result<i64> {
    let mut answer = offer(session, &["jobs"], spec, given).await?;
    let warnings: Vec<String> = read(answer["warnings"].take())?;
    warnings.iter().for_each(|warning| given.tell(&format!("warning: {warning}")));
    read(answer["id"].take())
}

async fn offer(session: &Session, path: &[&str], spec: &JobSpec, given: &Given) -> Result<Value> {
    session.api.post(&session.in_cluster(path), spec).await.map_err(|error| {
        let what =
            if given.program == "sbatch" { "Batch job submission failed" } else { "Unable to allocate resources" };
        if error.is::<Away>() {
            error
        } else {
            anyhow!("{what}: {}", error.to_string().trim_start_matches("tasks[0].script: "))
        }
    })
}
