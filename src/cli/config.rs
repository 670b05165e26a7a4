//! `nodehouse config check`: whether a head or an agent would start with its settings. It changes nothing.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use rustix::fs::Access;

use super::clients::harmless;
use super::head::Place;
use crate::config::agent::AgentConfig;
use crate::config::head::HeadConfig;
use crate::model::units;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Read the head's settings, and try the files and the database that they name; run it as the head's account
    Check {
        #[command(flatten)]
        place: Place,
        /// Check this file of an agent's instead
        #[arg(long, value_name = "FILE", conflicts_with_all = ["config", "data"])]
        agent: Option<PathBuf>,
    },
}

type Step = (&'static str, Result<()>);

pub async fn run(Command::Check { place, agent }: Command) -> Result<()> {
    let (file, steps) = match &agent {
        Some(file) => (Some(file.as_path()), of_agent(&AgentConfig::load(file)?)),
        None => (place.file(), of_head(&place.settings()?).await),
    };
    println!("ok      {}", file.map_or("no file, so the defaults".into(), |file| file.display().to_string()));
    for (what, outcome) in &steps {
        match outcome {
            Ok(()) => println!("ok      {what}"),
            Err(error) => println!("FAILED  {what}: {}", harmless(&format!("{error:#}"))),
        }
    }
    let failed = steps.iter().filter(|step| step.1.is_err()).count() as u64;
    ensure!(failed == 0, "the settings have {}", units::count(failed, "fault"));
    Ok(())
}

async fn of_head(config: &HeadConfig) -> Vec<Step> {
    let (mut steps, web) = (needed_to_start(config).await, &config.web);
    if let Some((certificate, key)) = web.tls_cert_file.as_ref().zip(web.tls_key_file.as_ref()) {
        // A proxy may know the head by another name.
        let url = web.public_url.as_deref().filter(|_| web.trusted_proxies.is_empty());
        steps.push(("web.tls_cert_file", crate::web::tls::check(certificate, key, url)));
    }
    steps
}

pub async fn needed_to_start(config: &HeadConfig) -> Vec<Step> {
    let nearest = config.data_dir.ancestors().find(|folder| folder.exists()).unwrap_or(".".as_ref());
    let mut steps = vec![
        ("data_dir", accessible(nearest, Access::WRITE_OK, "write in")),
        ("database", crate::store::check(config.database.url.as_deref(), &config.data_dir).await),
    ];
    steps.extend(crate::service::check_settings(config));
    steps
}

fn of_agent(config: &AgentConfig) -> Vec<Step> {
    let scripts = [("prologue", &config.prologue), ("epilogue", &config.epilogue)].into_iter();
    let scripts = scripts.filter_map(|(name, file)| Some((name, accessible(file.as_ref()?, Access::EXEC_OK, "run"))));
    [("heads", config.check_heads())].into_iter().chain(scripts).collect()
}

fn accessible(path: &std::path::Path, access: Access, verb: &str) -> Result<()> {
    rustix::fs::access(path, access).map_err(|cause| anyhow::anyhow!("cannot {verb} {}: {cause}", path.display()))
}
