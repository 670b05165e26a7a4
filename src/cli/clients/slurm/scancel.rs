//! `scancel`.

use anyhow::{Result, ensure};
use serde_json::json;

use super::given::{Given, Options};
use super::rows::{Row, rows};
use super::states::named_states;
use super::targets::{Target, is_blank};
use super::{connect, verbatim};
use crate::cli::clients::api::Away;
use crate::formats::sbatch::options::Support::{Honoured, Ignored, Refused};
use crate::model::batch::name_of_run;
use crate::model::command::{Reach, Signal};

pub const OPTIONS: Options = &[
    (
        Honoured,
        "A/account= b/batch ctld f/full me n/name= jobname= w/nodelist= p/partition= Q/quiet R/reservation= s/signal= \
         t/state= u/user=",
    ),
    (Ignored, "H/hurry"),
    (Refused("does not choose jobs by that"), "q/qos= wckey= sibling="),
    (Refused("asks no questions; list the jobs with squeue first"), "i/interactive"),
];
const FILTERS: &str = "account|me|name|jobname|nodelist|partition|reservation|state|user";

pub async fn run(given: &Given) -> Result<u8> {
    given.heed("ctld|quiet");
    let targets = Target::list(given.operands.iter().map(String::as_str))?;
    ensure!(given.has(FILTERS) || !targets.is_empty(), "No job identification provided");
    ensure!(!given.all("user").into_iter().any(is_blank), "Invalid user name: it is empty");
    let is_whole = |it: &Target| it.step.as_ref().is_none_or(|step| step == "batch");
    ensure!(targets.iter().all(is_whole), "the built-in scheduler keeps no list of steps. Signal the job, or its srun");
    let is_kill = given.get("signal").is_some_and(|it| ["9", "KILL", "SIGKILL"].contains(&&*it.to_ascii_uppercase()));
    let signal = given.get("signal").filter(|_| !is_kill).map(Signal::named).transpose();
    let signal = signal.map_err(|why| verbatim(1, format!("Unknown job signal: {why}, KILL")))?;
    let (is_full, is_batch) = (given.has("full"), given.has("batch") || targets.iter().any(|it| it.step.is_some()));
    let (states, nodes) = (given.get("state").map(named_states).transpose()?, given.nodes("nodelist")?);

    let (session, _) = connect(given.get("clusters")).await?;
    let mut query = session.narrowed(given).await?;
    if targets.is_empty() && !given.has("user|me") {
        query.extend(session.within_reach().await?);
    }
    query.extend([("active", "true".into()), ("run_state", "running".into())]);
    let outlines = session.outlines(&query, &targets).await?;
    let mut status = 0;
    let mut complain = |id: String, why: &str| {
        given.tell(&format!("error: Kill job error on job id {id}: {why}"));
        status = 1;
    };
    for target in targets.iter().filter(|it| signal.is_some() && !given.has("quiet") && !outlines.contains_key(&it.id))
    {
        complain(target.id.to_string(), "Invalid job id specified");
    }
    let is_meant = |row: &Row| {
        states.as_ref().is_none_or(|states| states.contains(&row.state))
            && row.is_on_any(&nodes)
            && given.admits("account", &row.job.project)
            && given.admits("partition", row.partition())
            && given.admits("reservation", &row.of.reservation)
    };
    for (&id, outline) in &outlines {
        let active =
            |expands| Vec::from_iter(rows(outline, &targets, expands).into_iter().filter(|it| !it.has_ended()));
        let is_all =
            (targets.is_empty() || targets.iter().any(|it| it.has(id, None))) && active(false).iter().all(is_meant);
        let mut chosen = Vec::from_iter(active(!is_all).into_iter().filter(is_meant));
        // What waits goes first, or it would start in the place of what is stopped.
        chosen.sort_by_key(|row| row.attempt.is_some());
        for row in chosen.iter().take(if is_all { 1 } else { usize::MAX }) {
            let value = row.value().filter(|_| !is_all);
            let reach = match (row.is_batch() && is_full, is_batch) {
                (true, _) => Reach::All,
                (_, true) => Reach::Script,
                _ => Reach::Steps,
            };
            let (verb, body) = match signal {
                Some(signal) => ("signal", json!({"value": value, "signal": signal, "reach": reach})),
                None => ("cancel", json!({"value": value, "force": is_kill})),
            };
            match session.api.post(&session.in_job(id, &[verb]), &body).await {
                Err(error) if error.is::<Away>() => return Err(error),
                Err(error) if signal.is_some() || !is_too_late(&error) => {
                    complain(name_of_run(id, value), &error.to_string())
                }
                _ => {}
            }
        }
    }
    given.warn_of_unused();
    Ok(status)
}

fn is_too_late(refusal: &anyhow::Error) -> bool {
    ["has already ended.", "is being stopped."].iter().any(|words| refusal.to_string().ends_with(words))
}
