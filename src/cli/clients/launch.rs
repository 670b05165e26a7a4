//! The commands of `nodehouse app` that start, list and stop interactive apps.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::api::persistently;
use super::app::Filled;
use super::screen::{Row, read, time};
use super::{EVERYTHING, Session, harmless, output};
use crate::model::launch::{Launch, LaunchState};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start an interactive app, wait until it answers, and print its address
    Launch {
        #[command(flatten)]
        filled: Filled,
        /// Print the launch's id at once
        #[arg(long)]
        no_wait: bool,
    },
    /// List your launches
    Launches,
    /// Stop launches
    Stop {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Print a launch's log
    Log {
        id: String,
        /// Go on printing until it is over
        #[arg(long, short)]
        follow: bool,
    },
}

impl Command {
    pub(super) async fn run(self, session @ Session { api, screen, .. }: &Session) -> Result<()> {
        match self {
            Self::Launch { filled, no_wait } => {
                let new = api.post(&["apps", &filled.app, "launches"], &filled.request(session)).await?;
                match no_wait {
                    true => screen.say(new, |launch: Launch| launch.id),
                    false => screen.say(ready(session, new).await?, |launch: Launch| launch.url),
                }
            }
            Self::Launches => screen.table::<Launch>(api.list(&["launches"], EVERYTHING, None).await?),
            Self::Stop { ids } => {
                let stop = async |id: &String| api.post(&["launches", id, "stop"], &json!({})).await;
                screen.each(&ids, stop, |it: Launch| format!("{} {}: {}.", it.title, it.id, it.state)).await
            }
            Self::Log { id, follow } => {
                let Launch { cluster, job, .. } = read(api.get(&["launches", &id]).await?)?;
                output::Options::of(job, follow).print(&Session::open(screen.json, cluster)?).await
            }
        }
    }
}

async fn ready(session: &Session, mut answer: Value) -> Result<Value> {
    let (mut told, mut rounds) = (String::new(), 0);
    loop {
        let Launch { id, title, state, reason, last_lines, .. } = read(answer.clone())?;
        ensure!(!state.is_over(), "{title} did not start. {}", format!("{reason}\n{last_lines}").trim_end());
        if state == LaunchState::Ready {
            return Ok(answer);
        }
        rounds += 1;
        if rounds > 5 && !reason.is_empty() && reason != told {
            eprintln!("Launch {id} is {state}. {}", harmless(&reason));
            told = reason;
        }
        tokio::time::sleep(Duration::from_millis(25) * rounds.min(80)).await;
        answer = persistently(async || session.api.get(&["launches", &id]).await).await?;
    }
}

impl Row for Launch {
    const HEADINGS: &[&str] = &["id", "app", "state", "job", "nodes", "ends", "address or reason"];
    const NONE: &str = "You have no launches. `nodehouse app launch NAME` makes one.";

    fn cells(self) -> Vec<String> {
        let last = if self.state == LaunchState::Ready { self.url } else { self.reason };
        vec![self.id, self.app, self.state.to_string(), self.job.to_string(), self.nodes, time(self.ends_at), last]
    }
}
