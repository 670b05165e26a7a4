//! `nodehouse alert`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::screen::{Row, read, time};
use super::{EVERYTHING, Session};
use crate::model::alert::{AlertKind, Delivery, Incident, Silence};
use crate::model::job::Job;
use crate::model::{hostlist, units};
use crate::service::alerts::{IncidentDetails, IncidentOutcome, NewSilence};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the incidents that go on
    List {
        /// Also those that are over
        #[arg(long)]
        all: bool,
        #[arg(long, value_name = "N", default_value_t = 50)]
        limit: u32,
    },
    /// Show an incident, what to do about it, and who was told
    Show { id: i64 },
    /// List the jobs that an incident affected
    Jobs { id: i64 },
    /// Bring an incident's nodes online
    Resume {
        id: i64,
        /// Only these, as a host list
        #[arg(long, value_name = "LIST", default_value = "")]
        nodes: String,
    },
    /// Keep alerts from being sent for a time: those of an incident, or those that the flags describe
    Silence {
        #[arg(value_name = "ID", conflicts_with_all = ["nodes", "kind", "cluster"])]
        incident: Option<i64>,
        /// Such as 4h or 2d
        #[arg(long = "for", value_name = "TIME", value_parser = units::parse_duration)]
        seconds: u64,
        /// A host list
        #[arg(long, value_name = "LIST")]
        nodes: Option<String>,
        /// unreachable, failed_check, full_disk or stuck_queue
        #[arg(long)]
        kind: Option<AlertKind>,
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,
        #[arg(long, value_name = "TEXT", default_value = "")]
        reason: String,
    },
    /// List the silences
    Silences,
    /// End silences
    Unsilence {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<i64>,
    },
    /// Send a test to everyone who gets alerts
    Test,
}

impl Command {
    pub(super) async fn run(self, Session { api, screen, .. }: &Session) -> Result<()> {
        match self {
            Self::List { all, limit } => screen
                .table::<Incident>(api.list(&["incidents"], &[("open", (!all).then_some(true))], Some(limit)).await?),
            Self::Show { id } => screen.details(api.get(&["incidents", &id.to_string()]).await?, details),
            Self::Jobs { id } => {
                screen.table::<Job>(api.list(&["incidents", &id.to_string(), "jobs"], EVERYTHING, None).await?)
            }
            Self::Resume { id, nodes } => {
                let nodes = hostlist::parse(&nodes).map_err(anyhow::Error::msg)?;
                let answer = api.post(&["incidents", &id.to_string(), "resume"], &json!({"nodes": nodes})).await?;
                let IncidentOutcome { done, refusals } = read(answer.clone())?;
                screen.say(answer, |_: Value| format!("Resumed {}.", units::count(done, "node")))?;
                ensure!(refusals.is_empty(), "{}", refusals.join("\n"));
                Ok(())
            }
            Self::Silence { incident, seconds, nodes, kind, cluster, reason } => {
                let new = NewSilence { incident, cluster, kind, nodes: nodes.unwrap_or_default(), seconds, reason };
                let said = |it: Silence| format!("Silence {} covers {} until {}.", it.id, it.scope(), time(it.until));
                screen.say(api.post(&["silences"], &new).await?, said)
            }
            Self::Silences => screen.table::<Silence>(api.list(&["silences"], EVERYTHING, None).await?),
            Self::Unsilence { ids } => {
                let end = async |id: &i64| api.delete(&["silences", &id.to_string()]).await.map(|()| json!({"id": id}));
                screen.each(&ids, end, |it: Value| format!("Ended silence {}.", it["id"])).await
            }
            Self::Test => {
                let tried: crate::model::Page<Value> = read(api.post(&["alert-tests"], &()).await?)?;
                let has_failed = tried.items.iter().any(|it| it["sent_at"].is_null());
                screen.table::<Delivery>(tried)?;
                ensure!(!has_failed, "the test did not reach everyone");
                Ok(())
            }
        }
    }
}

fn details(IncidentDetails { incident, members, deliveries }: IncidentDetails) -> Vec<(&'static str, String)> {
    let troubled =
        members.iter().filter(|it| !it.is_over).map(|it| format!("{} {}", it.node, it.detail).trim().to_owned());
    vec![
        ("Incident", format!("{} ({})", incident.title, state(&incident))),
        ("Began", time(incident.opened_at)),
        ("Ended", time(incident.ended_at)),
        ("Nodes", incident.nodes),
        ("Trouble", troubled.collect::<Vec<_>>().join("\n")),
        ("What to do", incident.remedy),
        ("Messages", deliveries.into_iter().map(|it| it.cells().join(" ")).collect::<Vec<_>>().join("\n")),
    ]
}

fn state(incident: &Incident) -> &'static str {
    match (incident.ended_at, incident.silenced) {
        (Some(_), _) => "over",
        (None, true) => "silenced",
        (None, false) => "open",
    }
}

impl Row for Incident {
    const HEADINGS: &[&str] = &["id", "state", "began", "incident", "nodes"];
    const NONE: &str = "Nothing is wrong.";

    fn cells(self) -> Vec<String> {
        vec![self.id.to_string(), state(&self).into(), time(self.opened_at), self.title, self.nodes]
    }
}

impl Row for Silence {
    const HEADINGS: &[&str] = &["id", "until", "covers", "by", "reason"];
    const NONE: &str = "No alert is silenced.";

    fn cells(self) -> Vec<String> {
        vec![self.id.to_string(), time(self.until), self.scope(), self.author, self.reason]
    }
}

impl Row for Delivery {
    const HEADINGS: &[&str] = &["to", "outcome"];
    const NONE: &str = "Nothing was sent.";

    fn cells(self) -> Vec<String> {
        let outcome = self.sent_at.map_or(format!("not sent: {}", self.failure), |at| format!("sent {}", time(at)));
        vec![self.recipient, if self.is_all_clear { format!("all-clear {outcome}") } else { outcome }]
    }
}
