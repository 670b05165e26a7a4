//! `scontrol`, and those of its verbs that change something.

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::given::{Given, Options};
use super::scontrol_show::show;
use super::targets::Target;
use super::{Session, VERSION, connect, read, say, verbatim};
use crate::cli::clients::print;
use crate::formats::sbatch::options::Support::{Honoured, Ignored, Refused};
use crate::formats::sbatch::{begin, values};
use crate::model::batch::name_of_run;
use crate::model::command::JobChange;
use crate::model::spec::{JobSpec, MAX_TIME_LIMIT_SECONDS};
use crate::model::{hostlist, os_text};

pub const OPTIONS: Options = &[
    (Honoured, "h/help a/all o/oneliner Q/quiet local"),
    (Ignored, "d/details hide federation"),
    (Refused("gives JSON through `nodehouse job show --json`"), "json? yaml?"),
];
const VERBS: &str = "show update hold uhold release requeue write ping version";
pub const USAGE: &str = "Commands:
  show job|node|partition|reservation|license [NAME]
  show hostnames|hostlist|hostlistsorted [LIST]
  show config
  update JobId=ID [TimeLimit=…] [Name=…] [StartTime=…] [Comment=…] [Priority=…]
  update NodeName=LIST State=DRAIN|DOWN|RESUME [Reason=…]
  hold|uhold|release ID…|name=NAME
  requeue ID…
  write batch_script ID [FILE]
  ping
  version
";

/// A word may be cut short.
pub fn keyword(among: &'static str, word: &str) -> Option<&'static str> {
    let word = word.to_ascii_lowercase();
    among.split(' ').filter(|it| word.len() > 2 && it.starts_with(&word)).min_by_key(|it| *it != word)
}

pub async fn run(given: &Given) -> Result<()> {
    given.heed("all|local|quiet|oneliner");
    let words = Vec::from_iter(given.operands.iter().map(String::as_str));
    let (verb, rest) = words.split_first().with_context(|| format!("say what to do: {VERBS}"))?;
    let unknown = || verbatim(1, format!("invalid keyword: {verb}. The built-in scheduler takes: {VERBS}"));
    let verb = keyword(VERBS, verb).ok_or_else(unknown)?;
    match (verb, rest) {
        ("version" | "ping", [_, ..]) | ("write", [_, _, _, _, ..]) => return Err(too_many(verb)),
        ("version", _) => return say(&format!("slurm {VERSION}\n")),
        ("show", _) => return show(given, rest).await,
        _ => {}
    }
    let (session, _) = &connect(given.get("clusters")).await?;
    match (verb, rest) {
        ("ping", _) => say(&format!("Slurmctld(primary) at {} is UP\n", session.api.place())),
        ("update", _) => update(session, rest).await,
        ("write", ["batch_script", id, file @ ..]) => {
            let id = Target::list([*id])?.first().context("No job identification provided")?.id;
            let spec: JobSpec = read(session.api.get(&session.in_job(id, &["spec"])).await?)?;
            let script = spec.tasks.first().map(|task| os_text::decode(&task.script)).filter(|it| !it.is_empty());
            let script = script.filter(|_| spec.allocated_by().is_none());
            let script = script.with_context(|| format!("job {id} has no script"))?.into_encoded_bytes();
            let file = file.first().map_or(format!("slurm-{id}.sh"), |file| file.to_string());
            if file == "-" {
                return print(script);
            }
            std::fs::write(os_text::decode(&file), script).with_context(|| format!("cannot write {file}"))?;
            say(&format!("batch script for job {id} written to {file}\n"))
        }
        ("write", _) => bail!("write it as `scontrol write batch_script ID [FILE]`"),
        _ => {
            ensure!(!rest.is_empty(), "too few arguments for keyword:{verb}");
            let mut targets = Vec::new();
            for word in rest {
                targets.extend(named_jobs(session, verb, word).await?);
            }
            // A job that requeues itself is sent TERM at once, and would take this command's death for a failure.
            let _outlives_term = std::env::var_os("SLURM_JOB_ID").map(|_| signal(SignalKind::terminate()));
            let mut refusals = Vec::new();
            for (id, value) in targets.iter().flat_map(|it| it.each_value().into_iter().map(|value| (it.id, value))) {
                let path = session.in_job(id, &[verb.trim_start_matches('u')]);
                let refusal = session.api.post(&path, &json!({"value": value})).await.err();
                refusals.extend(refusal.map(|why| format!("job {}: {why}", name_of_run(id, value))));
            }
            if refusals.is_empty() { Ok(()) } else { bail!(refusals.join("\n")) }
        }
    }
}

pub fn too_many(verb: &str) -> anyhow::Error {
    verbatim(1, format!("too many arguments for keyword:{verb}"))
}

/// By ids or, to hold or release those that wait, by `name=`.
async fn named_jobs(session: &Session, verb: &str, word: &str) -> Result<Vec<Target>> {
    let (key, value) = word.split_once('=').unwrap_or(("jobid", word));
    match &*key.to_ascii_lowercase() {
        "jobid" | "job" => Target::list([value]),
        "name" | "jobname" if verb != "requeue" => {
            let mut query =
                vec![("names", value.to_owned()), ("active", "true".into()), ("run_state", "running".into())];
            query.extend(session.within_reach().await?);
            let waiting = session.outlines(&query, &[]).await?.into_values().filter(|it| it.job.subtasks.queued > 0);
            Ok(waiting.map(|it| Target::whole(it.job.id)).collect())
        }
        _ => bail!("Invalid job id {word}"),
    }
}

async fn update(session: &Session, words: &[&str]) -> Result<()> {
    let mut pairs = Vec::new();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        let (key, value) = word.split_once('=').unwrap_or_else(|| (word, words.next().copied().unwrap_or_default()));
        pairs.push((key.to_ascii_lowercase(), value));
    }
    let mut take = |keys: &[&str]| pairs.extract_if(.., |(key, _)| keys.contains(&key.as_str())).last().map(|it| it.1);
    let (jobs, nodes) = (take(&["jobid", "job"]), take(&["nodename", "node"]));
    let (of_job, of_node) = (["timelimit", "jobname", "name", "starttime", "comment", "priority"], ["state", "reason"]);
    let [limit, job_name, name, start, comment, priority] = of_job.map(|key| jobs.and_then(|_| take(&[key])));
    let [state, reason] = of_node.map(|key| nodes.and_then(|_| take(&[key])));
    if let Some((key, value)) = pairs.first() {
        let known = format!("JobId with {}; NodeName with {}", of_job.join(", "), of_node.join(", "));
        return Err(verbatim(
            1,
            format!("Update of this parameter is not supported: {key}={value}. There are {known}"),
        ));
    }
    ensure!(jobs.or(nodes).is_some(), "No valid entity in update command. Name a JobId or a NodeName");
    for node in hostlist::parse(nodes.unwrap_or_default()).map_err(anyhow::Error::msg)? {
        let (verb, body) = match &*state.unwrap_or_default().to_ascii_lowercase() {
            "resume" | "idle" | "undrain" => ("online", json!({})),
            state @ ("drain" | "down") => {
                let reason = reason.context("You must specify a reason when DOWNING or DRAINING a node")?;
                ("offline", json!({"reason": reason, "force": state == "down"}))
            }
            other => bail!("Invalid node state {other:?}. There are DRAIN, DOWN and RESUME"),
        };
        session.api.post(&session.in_cluster(&["nodes", &node, verb]), &body).await?;
    }
    for target in Target::list(jobs)? {
        ensure!(target.values.is_none(), "the built-in scheduler changes only a whole job");
        let outline = session.outline(target.id).await?;
        if let Some(text) = limit {
            ensure!(
                outline.values.is_empty(),
                "the built-in scheduler cannot change the time limit of an array's runs"
            );
            let asked =
                values::time(text.trim_start_matches(['+', '-'])).map_err(|form| anyhow!("{text:?} is not {form}"))?;
            let seconds = match (text.chars().next(), outline.time_limit_seconds) {
                (Some('+'), Some(now)) => now + asked,
                (Some('-'), Some(now)) => now.saturating_sub(asked),
                (Some('+' | '-'), None) => bail!("job {} has no time limit to add to", target.id),
                _ => Some(asked).filter(|it| *it > 0).unwrap_or(MAX_TIME_LIMIT_SECONDS),
            };
            session
                .api
                .post(&session.in_job(target.id, &["time-limit"]), &json!({"time_limit_seconds": seconds}))
                .await?;
        }
        let read_start =
            |text| begin(text, Timestamp::now()).with_context(|| format!("Invalid time specification {text:?}"));
        let change = JobChange {
            name: job_name.or(name).map(String::from),
            hold_until: start.map(read_start).transpose()?,
            priority: priority.map(str::parse).transpose().map_err(anyhow::Error::msg)?,
            properties: comment
                .map(|it| outline.properties.into_iter().chain([("comment".into(), it.into())]).collect()),
            ..JobChange::default()
        };
        if change != JobChange::default() {
            session.api.patch(&session.in_job(target.id, &[]), &change).await?;
        }
    }
    Ok(())
}
