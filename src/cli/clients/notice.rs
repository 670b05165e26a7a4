//! `nodehouse notice` and `nodehouse cluster`.

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::screen::{Row, time};
use super::{EVERYTHING, Session};
use crate::model::cluster::Cluster;
use crate::model::notice::{Notice, Pause};
use crate::service::notices::NewNotice;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the notices
    List,
    /// Show a notice on the sign-in page and on every dashboard
    Post {
        text: String,
        /// Such as 2025-03-01T08:00+01:00 [default: now]
        #[arg(long, value_name = "TIME")]
        from: Option<Timestamp>,
        /// [default: until it is removed]
        #[arg(long, value_name = "TIME")]
        until: Option<Timestamp>,
    },
    /// Remove notices
    Remove {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<i64>,
    },
}

#[derive(clap::Subcommand)]
pub enum ClusterCommand {
    /// List the clusters, and why any is paused
    List,
    /// Start no jobs, take no new ones, or both
    #[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
    Pause {
        /// What waits stays in the queue
        #[arg(long, group = "what")]
        starts: bool,
        /// New jobs are refused
        #[arg(long, group = "what")]
        submissions: bool,
        /// Users see it
        #[arg(long, value_name = "TEXT")]
        reason: String,
    },
    /// End the pause
    Resume,
}

impl Command {
    pub(super) async fn run(self, Session { api, screen, .. }: &Session) -> Result<()> {
        match self {
            Self::List => screen.table::<Notice>(api.list(&["notices"], EVERYTHING, None).await?),
            Self::Post { text, from, until } => {
                let posted = api.post(&["notices"], &NewNotice { text, from, until }).await?;
                screen.say(posted, |it: Notice| format!("Posted notice {}.", it.id))
            }
            Self::Remove { ids } => {
                let remove =
                    async |id: &i64| api.delete(&["notices", &id.to_string()]).await.map(|()| json!({"id": id}));
                screen.each(&ids, remove, |it: Value| format!("Removed notice {}.", it["id"])).await
            }
        }
    }
}

impl ClusterCommand {
    pub(super) async fn run(self, session @ Session { api, screen, .. }: &Session) -> Result<()> {
        let cluster = match self {
            Self::List => return screen.table::<Cluster>(api.list(&["clusters"], EVERYTHING, None).await?),
            Self::Pause { starts, submissions, reason } => {
                api.post(&session.in_cluster(&["pause"]), &Pause { starts, submissions, reason }).await?
            }
            Self::Resume => api.post(&session.in_cluster(&["resume"]), &()).await?,
        };
        screen.say(cluster, |it: Cluster| {
            it.pause.map_or(format!("Resumed {}.", it.name), |pause| pause.sentence(&it.name))
        })
    }
}

impl Row for Notice {
    const HEADINGS: &[&str] = &["id", "from", "until", "text"];
    const NONE: &str = "There are no notices.";

    fn cells(self) -> Vec<String> {
        vec![self.id.to_string(), time(self.from), time(self.until), self.text]
    }
}

impl Row for Cluster {
    const HEADINGS: &[&str] = &["name", "kind", "note"];
    const NONE: &str = "There are no clusters.";

    fn cells(self) -> Vec<String> {
        vec![self.name.clone(), self.kind.to_string(), self.outage().unwrap_or_default()]
    }
}
