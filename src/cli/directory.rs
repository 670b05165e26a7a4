//! `nodehouse directory`. It reads the head's settings and asks the directory itself, so no head need run.

use anyhow::{Context, Result, bail};

use super::clients::{harmless, read_password};
use super::head::Place;
use crate::identity::directory::Directory;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Try the settings step by step, and name the one that fails; nothing is changed
    Check {
        /// Also find this person, their groups and their roles
        user: Option<String>,
        /// Also try their password, from the first line of standard input
        #[arg(long, requires = "user")]
        password_stdin: bool,
        /// Print the steps as JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        place: Place,
    },
}

pub async fn run(Command::Check { user, password_stdin, json, place }: Command) -> Result<()> {
    let config = place.settings()?;
    let settings =
        config.directory.as_ref().context("the settings have no [directory]; name the head's file with --config")?;
    let password = password_stdin.then(read_password).transpose()?;
    let steps = Directory::new(settings, &config.roles)?.check(user.as_deref(), password.as_deref()).await;
    if json {
        println!("{}", serde_json::to_string_pretty(&steps)?);
    } else {
        for it in &steps {
            println!("{:6}  {}", if it.ok { "ok" } else { "FAILED" }, harmless(&format!("{}: {}", it.step, it.detail)));
        }
    }
    match steps.iter().find(|step| !step.ok) {
        Some(failed) => bail!("could not {}", failed.step),
        None => Ok(()),
    }
}
