//! Launches: jobs that serve an interactive app. Only the person who made one can see or reach it, whatever their
//! roles; operators see its job.

mod follow;
mod job_script;
mod route;
mod visits;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};

pub use self::route::Route;
pub use self::visits::{Proof, Visitor};
use super::apps::{Prepared, blame_field};
use super::{Action, Caller, Error, Result, Service};
use crate::config::apps_url::AppsUrl;
use crate::link::secret;
use crate::link::worker::{Ran, Request, Run};
use crate::model::app::{AppRequest, Way};
use crate::model::cluster::Feature;
use crate::model::command::{JobCommand, JobPart};
use crate::model::job::{Job, JobState};
use crate::model::launch::{ID_CHARS, Launch, LaunchState};
use crate::model::node::Node;
use crate::model::{Page, Paging, shorten};
use crate::store::Store;
pub use crate::store::launches::StoredLaunch;

const MAX_OPEN_PER_PERSON: usize = 20;
/// Of a launch that is over.
const MEMORY: SignedDuration = SignedDuration::from_hours(7 * 24);
const FORGOTTEN_AT_ONCE: u32 = 20;

pub(super) struct Launches {
    url: Option<AppsUrl>,
    /// Signs tickets and passes.
    key: String,
    followed: Mutex<follow::Followed>,
    recent: Mutex<visits::Recent>,
}

impl Launches {
    pub async fn load(store: &Store, url: Option<AppsUrl>) -> anyhow::Result<Self> {
        let key = store.site_value("apps_key").await?.unwrap_or_else(secret::generate);
        let mut write = store.write().await?;
        write.set_site_value("apps_key", &key).await?;
        write.commit().await?;
        Ok(Self { url, key, followed: Mutex::default(), recent: Mutex::default() })
    }
}

impl Service {
    /// None unless the site has set one.
    pub fn apps_url(&self) -> Option<&AppsUrl> {
        self.launches.url.as_ref()
    }

    pub async fn launch(self: &Arc<Self>, caller: &Caller, app: &str, request: AppRequest) -> Result<StoredLaunch> {
        let permit = caller.permit(Action::LaunchApp)?;
        let owner = caller.person.key;
        if self.store.open_launches(Some(owner)).await?.len() >= MAX_OPEN_PER_PERSON {
            return Err(Error::Conflict(format!("You have {MAX_OPEN_PER_PERSON} apps going already. Stop one first.")));
        }
        let Prepared { app, cluster, spec, way, values } = self.prepare_launch(caller, app, &request).await?;
        let id = data_encoding::HEXLOWER.encode(&secret::random::<{ ID_CHARS / 2 }>());
        let needs_relay = !self.cluster(&cluster)?.has(Feature::ComputeAgents);
        let mut spec = job_script::around(spec, &id, &self.base_of(&id), needs_relay);
        let account = caller.person.account.as_deref().filter(|_| needs_relay);
        if let Some(account) = account {
            let folder = job_script::folder_of(&id);
            let request = Request::LendProgram { path: format!("~/{folder}/nodehouse") };
            self.ask_as::<()>(account, &self.any_login_node(&cluster).await?, &request).await?;
            if spec.stdout.is_empty() && matches!(way, Way::Native(_)) {
                spec.stdout = format!("~/{folder}/output.log");
            }
        }
        let submitted = self.submit_any(caller, &cluster, spec, None).await;
        if let (Some(account), Err(Error::Invalid(_) | Error::Conflict(_))) = (account, &submitted) {
            _ = self.remove_folder(&id, &cluster, account).await;
        }
        let (job, state) = (submitted.map_err(blame_field)?.job, LaunchState::Queued);
        let (reason, last_lines) = Default::default();
        let launch = StoredLaunch {
            id,
            owner,
            app: app.name.clone(),
            title: app.title.clone(),
            job: job.key,
            way,
            values,
            state,
            reason,
            last_lines,
        };
        let mut write = self.store.write().await?;
        write.add_launch(&launch).await?;
        let message = format!("Launched {} as {}, in job {} of {}", launch.app, launch.id, job.id, job.cluster);
        write.commit_with(permit.audit(message)).await?;
        self.follow(&launch);
        Ok(launch)
    }

    /// Newest first.
    pub async fn launches(&self, caller: &Caller, at: &AppsUrl, paging: &Paging) -> Result<Page<Launch>> {
        caller.permit(Action::LaunchApp)?;
        let Page { items, next } = self.store.launches(caller.person.key, paging).await?;
        Ok(Page { items: self.all_described(items, at).await?, next })
    }

    /// Those that are not over, newest first.
    pub async fn open_launches(&self, caller: &Caller, at: &AppsUrl) -> Result<Vec<Launch>> {
        caller.permit(Action::LaunchApp)?;
        self.all_described(self.store.open_launches(Some(caller.person.key)).await?, at).await
    }

    pub async fn find_launch(&self, caller: &Caller, id: &str, at: &AppsUrl) -> Result<Launch> {
        self.described(self.own_launch(caller, id).await?, at).await
    }

    pub async fn stop_launch(&self, caller: &Caller, id: &str) -> Result<()> {
        let permit = caller.permit(Action::StopApp)?;
        let launch = self.own_launch(caller, id).await?;
        let job = self.job_of(&launch).await?;
        if launch.state.is_over() || launch.state == LaunchState::Stopping || job.state.has_ended() {
            return Ok(());
        }
        self.command_job(caller, &job.cluster, job.id, JobCommand::Cancel, JobPart::default()).await?;
        let stopping = StoredLaunch { state: LaunchState::Stopping, reason: "You stopped it.".into(), ..launch };
        let mut write = self.store.write().await?;
        for from in [LaunchState::Queued, LaunchState::Ready] {
            write.change_launch(&stopping, from).await?;
        }
        // A job that was only waiting has ended already.
        let ended = StoredLaunch { state: LaunchState::Ended, ..stopping.clone() };
        write.change_launch(&ended, LaunchState::Ended).await?;
        write.commit_with(permit.audit(format!("Stopped {}, launch {id}", stopping.app))).await?;
        if let Some(progress) = self.progress_of(id) {
            progress.route.send_replace(None);
            progress.changed.notify_one();
        }
        Ok(())
    }

    /// Takes a launch that is over off the list. A log that is in its folder goes with it.
    pub async fn dismiss_launch(&self, caller: &Caller, id: &str) -> Result<()> {
        let permit = caller.permit(Action::StopApp)?;
        let launch = self.own_launch(caller, id).await?;
        if !launch.state.is_over() {
            return Err(Error::Conflict(format!("This {} is not over yet. Stop it first.", launch.title)));
        }
        self.clear_up_after(&launch).await?;
        let mut write = self.store.write().await?;
        write.remove_launch(id).await?;
        Ok(write.commit_with(permit.audit(format!("Dismissed {}, launch {id}", launch.app))).await?)
    }

    pub(super) async fn forget_old_launches(&self) -> Result<()> {
        for launch in self.store.launches_over_before(Timestamp::now() - MEMORY, FORGOTTEN_AT_ONCE).await? {
            self.clear_up_after(&launch).await?;
            let mut write = self.store.write().await?;
            write.remove_launch(&launch.id).await?;
            write.commit().await?;
        }
        Ok(())
    }

    /// A folder that cannot be removed just now stays.
    async fn clear_up_after(&self, launch: &StoredLaunch) -> Result<()> {
        let job = self.job_of(launch).await?;
        _ = self.remove_folder(&launch.id, &job.cluster, &job.account).await;
        Ok(())
    }

    async fn remove_folder(&self, id: &str, cluster: &str, account: &str) -> Result<()> {
        let (path, env, folder, input, enough, max_output_bytes) = Default::default();
        let args = vec!["-rf".into(), job_script::folder_of(id)];
        let run =
            Run { program: "rm".into(), args, patience_ms: 10_000, path, env, folder, input, enough, max_output_bytes };
        self.ask_as::<Ran>(account, &self.any_login_node(cluster).await?, &Request::Run(run)).await.map(drop)
    }

    async fn any_login_node(&self, cluster: &str) -> Result<Node> {
        let node = self.connected_login_node(cluster).await?;
        node.ok_or_else(|| Error::Unavailable(format!("No login node of {cluster} is connected.")))
    }

    pub(super) async fn own_launch(&self, caller: &Caller, id: &str) -> Result<StoredLaunch> {
        caller.permit(Action::LaunchApp)?;
        let own = self.store.launch(id).await?.filter(|launch| launch.owner == caller.person.key);
        own.ok_or_else(|| Error::NotFound(format!("You have no launch {:?}.", shorten(id, 40))))
    }

    async fn job_of(&self, launch: &StoredLaunch) -> Result<Job> {
        Ok(self.store.job_by_key(launch.job).await?.context("a launch's job is gone")?)
    }

    fn base_of(&self, id: &str) -> String {
        self.apps_url().map_or_else(|| "/".into(), |url| url.base_of(id))
    }

    async fn all_described(&self, launches: Vec<StoredLaunch>, at: &AppsUrl) -> Result<Vec<Launch>> {
        let mut described = Vec::new();
        for launch in launches {
            described.push(self.described(launch, at).await?);
        }
        Ok(described)
    }

    async fn described(&self, launch: StoredLaunch, at: &AppsUrl) -> Result<Launch> {
        let (job, progress) = (self.job_of(&launch).await?, self.progress_of(&launch.id));
        let StoredLaunch { id, app, title, way, values, state, reason, last_lines, .. } = launch;
        let state = if state == LaunchState::Queued && job.started_at.is_some() && job.state != JobState::Queued {
            LaunchState::Starting
        } else {
            state
        };
        let trouble = progress.as_ref().map(|it| it.trouble.borrow().clone()).filter(|it| !it.is_empty());
        let is_going = matches!(state, LaunchState::Starting | LaunchState::Ready);
        let used_at = progress.and_then(|it| it.route.borrow().as_ref().map(|route| route.used_at()));
        let after = |(start, seconds): (Timestamp, u64)| start.checked_add(Duration::from_secs(seconds)).ok();
        let page = if let Way::Native(listen) = &way { listen.open.trim_start_matches('/') } else { "" };
        Ok(Launch {
            url: format!("{}{}{page}", at.origin_of(&id), at.base_of(&id)),
            reason: match state {
                LaunchState::Queued => job.reason,
                _ if is_going => trouble.unwrap_or(job.reason),
                _ => reason,
            },
            expected_start_at: job.facts.expected_start_at.filter(|_| state == LaunchState::Queued),
            ends_at: job.started_at.zip(job.time_limit_seconds).filter(|_| is_going).and_then(after),
            idle_stop_at: used_at.zip(self.current_settings().app_idle_seconds).and_then(after),
            ended_at: job.ended_at.filter(|_| state.is_over()),
            cluster: job.cluster,
            job: job.id,
            nodes: job.nodes,
            cores: job.cores,
            launched_at: job.submitted_at,
            id,
            app,
            title,
            values,
            state,
            last_lines,
        })
    }
}
