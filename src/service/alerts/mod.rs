//! Incidents, and what operators do about them. `watch` finds them, and `messages` tells of them.

mod messages;
mod watch;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify};
use utoipa::ToSchema;

pub(super) use self::messages::deliver;
pub(super) use self::watch::watch;
use super::{Action, Caller, Error, Result, Service};
use crate::model::alert::{AlertKind, Case, Delivery, Incident, Member, Silence};
use crate::model::command::{JobCommand, JobPart};
use crate::model::job::Job;
use crate::model::{Invalid, MAX_PAGE_ITEMS, Page, Paging, check_label, hostlist, units};

const SILENCES: &str = "silences";
const LONGEST_SILENCE_SECONDS: u64 = 366 * 86400;

pub(super) struct Alerts {
    webhooks: Vec<String>,
    /// Between two looks at the clusters.
    period: Duration,
    /// Held during a look.
    stalls: Mutex<watch::Stalls>,
    has_messages: Notify,
    /// Held while a cluster is paused or resumed.
    pub pausing: Mutex<()>,
}

impl Alerts {
    pub fn new(config: &crate::config::head::HeadConfig) -> Self {
        let (stalls, has_messages, pausing) = Default::default();
        let period = (config.agents.unreachable_after.unsigned_abs() / 3).min(Duration::from_secs(5));
        Self { webhooks: config.alerts.webhooks.clone(), period, stalls, has_messages, pausing }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct IncidentDetails {
    #[serde(flatten)]
    pub incident: Incident,
    /// The first thousand, with those first that are still in trouble.
    pub members: Vec<Member>,
    pub deliveries: Vec<Delivery>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewSilence {
    /// Silences what this incident is about, in place of `cluster`, `kind` and `nodes`.
    pub incident: Option<i64>,
    /// Each of these three defaults to any.
    pub cluster: Option<String>,
    pub kind: Option<AlertKind>,
    /// A host list.
    pub nodes: String,
    /// For how long.
    pub seconds: u64,
    pub reason: String,
}

/// Of doing one thing to several. One refusal does not spare the others.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct IncidentOutcome {
    pub done: u32,
    pub refusals: Vec<String>,
}

impl IncidentOutcome {
    fn count<T>(&mut self, outcome: Result<T>) -> Result<()> {
        match outcome {
            Ok(_) => self.done += 1,
            Err(error @ Error::Internal(_)) => return Err(error),
            Err(refusal) => self.refusals.push(refusal.to_string()),
        }
        Ok(())
    }
}

impl Service {
    /// Newest first.
    pub async fn incidents(&self, caller: &Caller, open: Option<bool>, paging: &Paging) -> Result<Page<Incident>> {
        caller.permit(Action::ViewAlerts)?;
        Ok(self.store.incidents(open, paging).await?)
    }

    pub async fn incident(&self, caller: &Caller, id: i64) -> Result<IncidentDetails> {
        caller.permit(Action::ViewAlerts)?;
        let Case { incident, mut members, .. } = self.find_case(id).await?;
        members.sort_by_key(|member| member.is_over);
        members.truncate(MAX_PAGE_ITEMS as usize);
        Ok(IncidentDetails { incident, members, deliveries: self.store.deliveries(id).await? })
    }

    /// Those that were on its nodes when they failed.
    pub async fn incident_jobs(&self, caller: &Caller, id: i64, paging: &Paging) -> Result<Page<Job>> {
        caller.permit(Action::ViewAlerts)?;
        self.find_case(id).await?;
        Ok(self.store.jobs_of_incident(id, paging).await?)
    }

    pub async fn requeue_after(&self, caller: &Caller, incident: i64, jobs: &[i64]) -> Result<IncidentOutcome> {
        caller.permit(Action::RequeueJob)?;
        let (cluster, mut outcome) =
            (self.find_case(incident).await?.incident.cause.cluster, IncidentOutcome::default());
        if !(1..=MAX_PAGE_ITEMS as usize).contains(&jobs.len()) {
            return Err(Invalid::new("jobs", "Select from 1 to 1,000 jobs.").into());
        }
        for id in jobs {
            outcome.count(self.command_job(caller, &cluster, *id, JobCommand::Requeue, JobPart::default()).await)?;
        }
        Ok(outcome)
    }

    /// Brings these of its nodes online, or with none all, and forgets that their agents called them unfit.
    pub async fn resume_after(&self, caller: &Caller, incident: i64, nodes: &[String]) -> Result<IncidentOutcome> {
        caller.permit(Action::BringOnline)?;
        let (Case { incident, members, .. }, mut outcome) =
            (self.find_case(incident).await?, IncidentOutcome::default());
        let all: Vec<_> = members.into_iter().map(|member| member.node).filter(|node| !node.is_empty()).collect();
        if let Some(stray) = nodes.iter().find(|node| !all.contains(node)) {
            return Err(Invalid::new("nodes", format!("{stray:?} is no node of incident {}.", incident.id)).into());
        }
        for node in if nodes.is_empty() { &all } else { nodes } {
            let resumed = self.bring_online(caller, &incident.cause.cluster, node).await;
            if resumed.is_ok() {
                self.forget_unfitness(&incident.cause.cluster, node).await?;
            }
            outcome.count(resumed)?;
        }
        Ok(outcome)
    }

    async fn find_case(&self, id: i64) -> Result<Case> {
        self.store.case(id).await?.ok_or_else(|| Error::NotFound(format!("There is no incident {id}.")))
    }

    /// Those that have not run out.
    pub async fn silences(&self, caller: &Caller) -> Result<Vec<Silence>> {
        caller.permit(Action::ViewAlerts)?;
        Ok(self.current_silences().await?)
    }

    async fn current_silences(&self) -> anyhow::Result<Vec<Silence>> {
        Ok(self.listed::<Silence>(SILENCES).await?.into_iter().filter(|it| it.until > Timestamp::now()).collect())
    }

    pub async fn silence(&self, caller: &Caller, new: NewSilence) -> Result<Silence> {
        let permit = caller.permit(Action::SilenceAlerts)?;
        check_label("reason", &new.reason)?;
        if !(1..=LONGEST_SILENCE_SECONDS).contains(&new.seconds) {
            return Err(Invalid::new("seconds", "A silence lasts from a second to a year.").into());
        }
        let nodes = hostlist::parse(&new.nodes).map_err(|why| Invalid::new("nodes", why))?;
        let mut silence = Silence {
            id: 0,
            cluster: self.cluster_name(new.cluster.as_deref())?.map(String::from),
            kind: new.kind,
            check: String::new(),
            nodes: hostlist::fold(nodes.iter().map(String::as_str)),
            reason: new.reason.trim().into(),
            author: caller.person.name.clone(),
            until: Timestamp::now() + Duration::from_secs(new.seconds),
        };
        if let Some(id) = new.incident {
            let Incident { cause, nodes, .. } = self.find_case(id).await?.incident;
            silence =
                Silence { cluster: Some(cause.cluster), kind: Some(cause.kind), check: cause.check, nodes, ..silence };
        }
        let length = units::duration(new.seconds);
        let silencing = self.change_listed(SILENCES, |list| {
            list.items.retain(|it: &Silence| it.until > Timestamp::now());
            silence.id = list.next_id("silences")?;
            list.items.push(silence.clone());
            let done = format!("Made silence {}, of {} for {length}: {}", silence.id, silence.scope(), silence.reason);
            Ok(((), permit.audit(done.trim_end_matches([':', ' ']))))
        });
        silencing.await?;
        self.look_for_trouble().await?;
        Ok(silence)
    }

    pub async fn end_silence(&self, caller: &Caller, id: i64) -> Result<()> {
        let permit = caller.permit(Action::SilenceAlerts)?;
        let ending = self.change_listed(SILENCES, |list| {
            let silence = list.remove(|it: &Silence| it.id == id, &format!("silence {id}"))?;
            Ok(((), permit.audit(format!("Ended silence {id}, of {}", silence.scope()))))
        });
        ending.await?;
        Ok(self.look_for_trouble().await?)
    }
}
