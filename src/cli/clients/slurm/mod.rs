//! Slurm's commands, under their own names, for the built-in scheduler. Where there is no such scheduler, they make way
//! for Slurm's own.

mod accounts;
mod allocation;
mod columns;
mod given;
mod placement;
mod queries;
mod rows;
mod sacct;
mod sbatch;
mod scancel;
mod scontrol;
mod scontrol_show;
mod sinfo;
mod squeue;
mod srun;
mod states;
mod streams;
mod targets;
mod times;
mod variables;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};

use self::given::Given;
use super::Session;
use super::api::Away;
use super::screen::{harmless, print, read};
use crate::agent::is_own_link;
use crate::model::cluster::{Cluster, ClusterKind};
use crate::model::os_text;

/// Clients look for a number here. It is that of the Slurm which the tests compare with.
const VERSION: &str = concat!("22.05.8 (Nodehouse ", env!("CARGO_PKG_VERSION"), ")");

/// A failure with an exit status and words of its own, which programs look for.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Verbatim(u8, String);

pub fn run(program: &'static str, args: &[OsString]) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        if let Some(other) = slurms_own(program)
            && is_meant_for_slurm().await
        {
            let error = std::process::Command::new(&other).args(args).exec();
            return Err(error).with_context(|| format!("cannot run {}", other.display()));
        }
        obey(program, &Vec::from_iter(args.iter().map(os_text::encode))).await
    });
    // To wait would be for the read of standard input.
    runtime.shutdown_background();
    Ok(ExitCode::from(outcome.unwrap_or_else(|error| {
        let speaker =
            if program == "squeue" && error.is::<Away>() { "slurm_load_jobs" } else { &format!("{program}:") };
        let Verbatim(status, words) = error.downcast().unwrap_or_else(|error| match error.is::<Away>() {
            true => Verbatim(1, format!("{speaker} error: Unable to contact slurm controller ({error:#})")),
            false => Verbatim(1, format!("{speaker} error: {error:#}")),
        });
        eprintln!("{}", harmless(&words));
        status
    })))
}

async fn obey(program: &'static str, args: &[String]) -> Result<u8> {
    let options = match program {
        "sacct" => sacct::OPTIONS,
        "sacctmgr" | "sshare" => accounts::OPTIONS,
        "salloc" => allocation::OPTIONS,
        "sbatch" => sbatch::OPTIONS,
        "scancel" => scancel::OPTIONS,
        "scontrol" => scontrol::OPTIONS,
        "sinfo" => sinfo::OPTIONS,
        "squeue" => squeue::OPTIONS,
        _ => srun::OPTIONS,
    };
    let Some(given) = Given::read(program, options, args)? else { return Ok(0) };
    let outcome = match program {
        "salloc" => return allocation::salloc(&given).await,
        "sbatch" => return sbatch::run(&given).await,
        "scancel" => return scancel::run(&given).await,
        "srun" => return srun::run(&given).await,
        "sacct" => sacct::run(&given).await,
        "scontrol" => scontrol::run(&given).await,
        "sinfo" => sinfo::run(&given).await,
        "squeue" => squeue::run(&given).await,
        _ => accounts::run(&given).await,
    };
    outcome.inspect(|()| given.warn_of_unused()).map(|()| 0)
}

/// The first program of this name on the PATH that is not this one.
pub fn slurms_own(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path)
        .map(|it| it.join(program))
        .find(|it| it.is_absolute() && it.is_file() && !is_own_link(it))
}

async fn is_meant_for_slurm() -> bool {
    if variable("NODEHOUSE_NODES").is_some() {
        return false;
    }
    let Ok(session) = Session::open(false, usual_cluster()) else { return variable("NODEHOUSE_URL").is_none() };
    session.api.get(&session.in_cluster(&[])).await.is_ok_and(|cluster| cluster["kind"] == ClusterKind::Slurm.as_str())
}

fn usual_cluster() -> String {
    variable("NODEHOUSE_CLUSTER").unwrap_or("default".into())
}

/// `named` is the value of `--clusters`.
async fn connect(named: Option<&str>) -> Result<(Session, Cluster)> {
    let named = named.map(String::from).or_else(|| variable("SLURM_CLUSTERS")).filter(|name| name != "all");
    ensure!(!named.as_ref().is_some_and(|it| it.contains(',')), "--clusters takes only one cluster at a time here");
    let mut session = Session::open(false, named.unwrap_or_else(usual_cluster))?;
    let cluster: Cluster = read(session.api.get(&session.in_cluster(&[])).await?)?;
    let name = &cluster.name;
    ensure!(
        cluster.kind == ClusterKind::Builtin,
        "{name} runs Slurm, and this command is for the built-in scheduler. Use Slurm's own, or `nodehouse job`"
    );
    session.cluster.clone_from(name);
    Ok((session, cluster))
}

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(os_text::encode)
}

fn say(text: &str) -> Result<()> {
    say_laid_out(&harmless(text))
}

/// For a table of harmless cells. What is between them is the caller's own, and may be a control character.
fn say_laid_out(text: &str) -> Result<()> {
    print(os_text::decode(text).as_encoded_bytes())
}

fn verbatim(status: u8, words: impl Into<String>) -> anyhow::Error {
    anyhow!(Verbatim(status, words.into()))
}

/// The uid, the group's name and the gid of an OS account, as far as this machine knows them.
fn ids_of(account: &str) -> [String; 3] {
    let Ok(Some(user)) = nix::unistd::User::from_name(account) else { return Default::default() };
    let group = nix::unistd::Group::from_gid(user.gid).ok().flatten().map(|group| group.name);
    [user.uid.to_string(), group.unwrap_or_default(), user.gid.to_string()]
}
