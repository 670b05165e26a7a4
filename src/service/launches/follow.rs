//! Taking each launch from its submission to its end. All that counts is in the store or in the job's own files,
//! so a head that has restarted carries on.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::io::AsyncReadExt;
use tokio::sync::{Notify, watch};

use super::Route;
use crate::backend::JobOrder;
use crate::model::JobKey;
use crate::model::command::{JobCommand, JobPart};
use crate::model::job::{Job, JobState};
use crate::model::launch::LaunchState;
use crate::model::person::Door;
use crate::model::units;
use crate::service::output::OutputQuery;
use crate::service::permit::head_record;
use crate::service::{Action, Caller, Error, Result, Service, Topic, locked};
use crate::store::launches::StoredLaunch;

/// Loading a module or an image may take minutes.
const START_LIMIT_SECONDS: u64 = 15 * 60;
/// Until then it is no news that an app does not answer.
const USUAL_START_SECONDS: u64 = 20;
const QUICKEST_TRIES: Duration = Duration::from_millis(25);
const SLOWEST_TRIES: Duration = Duration::from_secs(2);
const REST: Duration = Duration::from_secs(60);
/// Of one core. An app that uses more is at work.
const IDLE_CPU_PERCENT: u128 = 10;
const LAST_BYTES: u64 = 2000;

/// The launches that are not over.
#[derive(Default)]
pub struct Followed {
    by_id: HashMap<String, Arc<Progress>>,
    by_job: HashMap<JobKey, Arc<Progress>>,
}

#[derive(Default)]
pub(super) struct Progress {
    pub changed: Notify,
    pub route: watch::Sender<Option<Arc<Route>>>,
    /// Why there is no route, if that is worth telling.
    pub trouble: watch::Sender<String>,
}

impl Service {
    pub(in crate::service) async fn resume_launches(self: &Arc<Self>) -> anyhow::Result<()> {
        let (service, mut topics, mut settings) = (self.clone(), self.subscribe(), self.settings.subscribe());
        tokio::spawn(async move {
            loop {
                let topic = tokio::select! {
                    topic = topics.recv() => topic.ok(),
                    _ = settings.changed() => None,
                };
                let followed = locked(&service.launches.followed);
                match topic {
                    Some(Topic::Job(key)) => followed.by_job.get(&key).iter().for_each(|it| it.changed.notify_one()),
                    Some(_) => {}
                    None => followed.by_job.values().for_each(|it| it.changed.notify_one()),
                }
            }
        });
        self.store.open_launches(None).await?.iter().for_each(|launch| self.follow(launch));
        Ok(())
    }

    pub(super) fn progress_of(&self, id: &str) -> Option<Arc<Progress>> {
        locked(&self.launches.followed).by_id.get(id).cloned()
    }

    pub(super) fn routes(&self) -> Vec<Arc<Route>> {
        locked(&self.launches.followed).by_id.values().filter_map(|it| it.route.borrow().clone()).collect()
    }

    pub(super) fn follow(self: &Arc<Self>, launch: &StoredLaunch) {
        let (progress, id) = (Arc::<Progress>::default(), launch.id.clone());
        let mut followed = locked(&self.launches.followed);
        followed.by_id.insert(id.clone(), progress.clone());
        followed.by_job.insert(launch.job, progress.clone());
        let follower = Follower { service: self.clone(), id, progress, shown: None, host: None, sample: None };
        tokio::spawn(follower.run(launch.job));
    }
}

struct Follower {
    service: Arc<Service>,
    id: String,
    progress: Arc<Progress>,
    /// What cards last showed of its job.
    shown: Option<(JobState, String, Option<u64>)>,
    /// The address of its node, which only the scheduler knows.
    host: Option<String>,
    /// The CPU time that it had used at a moment.
    sample: Option<(Instant, u64)>,
}

impl Follower {
    async fn run(mut self, job: JobKey) {
        loop {
            let pause = match self.step().await {
                Ok(Some(pause)) => pause,
                Ok(None) => break,
                Err(error) => {
                    tracing::warn!("cannot follow launch {}: {:#}", self.id, anyhow::Error::from(error));
                    REST / 4
                }
            };
            _ = tokio::time::timeout(pause, self.progress.changed.notified()).await;
        }
        let mut followed = locked(&self.service.launches.followed);
        followed.by_id.remove(&self.id);
        followed.by_job.remove(&job);
    }

    /// Gives the longest pause until the next, or none if the launch is over.
    async fn step(&mut self) -> Result<Option<Duration>> {
        let store = self.service.store.clone();
        let Some(launch) = store.launch(&self.id).await?.filter(|it| !it.state.is_over()) else { return Ok(None) };
        let job = self.service.job_of(&launch).await?;
        let shown = Some((job.state, job.reason.clone(), job.time_limit_seconds));
        if std::mem::replace(&mut self.shown, shown) != self.shown {
            store.announce(Topic::Launches);
        }
        if job.state != JobState::Running || launch.state == LaunchState::Stopping {
            self.progress.route.send_replace(None);
            (self.host, self.sample) = (None, None);
            if job.state.has_ended() {
                let (state, reason) = ending(&launch, &job);
                return self.change(&launch, &job, state, reason).await;
            }
            // It was requeued.
            if launch.state == LaunchState::Ready {
                return self.change(&launch, &job, LaunchState::Queued, String::new()).await;
            }
            return Ok(Some(REST));
        }
        let route = self.progress.route.borrow().clone();
        match route {
            Some(route) => self.stop_if_idle(&launch, &job, &route).await,
            None => self.reach(&launch, &job).await,
        }
    }

    async fn reach(&mut self, launch: &StoredLaunch, job: &Job) -> Result<Option<Duration>> {
        let is_new = launch.state != LaunchState::Ready;
        let mut found = Route::find(&self.service, launch, job, &mut self.host).await;
        if is_new && let Ok(route) = found {
            found = route.probe(&self.service.base_of(&self.id)).await.map(|()| route);
        }
        let ran = job.run_seconds(Timestamp::now()).unwrap_or(0);
        let trouble = match found {
            Ok(route) => {
                if is_new {
                    self.change(launch, job, LaunchState::Ready, String::new()).await?;
                }
                self.progress.trouble.send_replace(String::new());
                self.progress.route.send_replace(Some(route.into()));
                return Ok(Some(Duration::ZERO));
            }
            Err(Error::Conflict(why)) if is_new && ran >= START_LIMIT_SECONDS && !job.facts.suspended => {
                let reason = format!("It did not answer within {}. {why}", units::duration(START_LIMIT_SECONDS));
                self.cancel(job, &reason).await?;
                return self.change(launch, job, LaunchState::Failed, reason).await;
            }
            Err(error @ Error::Internal(_)) => return Err(error),
            Err(error) => error.to_string(),
        };
        if ran >= USUAL_START_SECONDS && self.progress.trouble.send_replace(trouble.clone()) != trouble {
            self.service.store.announce(Topic::Launches);
        }
        // So waiting adds a fiftieth to a start.
        Ok(Some((Duration::from_secs(ran) / 50).clamp(QUICKEST_TRIES, SLOWEST_TRIES)))
    }

    async fn stop_if_idle(&mut self, launch: &StoredLaunch, job: &Job, route: &Route) -> Result<Option<Duration>> {
        let Some(limit) = self.service.current_settings().app_idle_seconds.map(Duration::from_secs) else {
            self.sample = None;
            return Ok(Some(REST));
        };
        let period = REST.min(limit / 4);
        if let Some(left) = self.sample.and_then(|(at, _)| period.checked_sub(at.elapsed())) {
            return Ok(Some(left));
        }
        let sample = route.cpu_ms().await.ok().filter(|_| !job.facts.suspended).map(|used| (Instant::now(), used));
        match (std::mem::replace(&mut self.sample, sample), sample) {
            (None, Some(_)) => {}
            (Some((at, before)), Some((_, used)))
                if u128::from(used.abs_diff(before)) * 100 < at.elapsed().as_millis() * IDLE_CPU_PERCENT =>
            {
                if route.used_at() + limit <= Timestamp::now() {
                    let reason = format!("It was stopped after {} without use.", units::duration(limit.as_secs()));
                    self.cancel(job, &reason).await?;
                    return self.change(launch, job, LaunchState::Stopping, reason).await;
                }
            }
            // What cannot be measured is not taken for idle.
            _ => route.note_use(),
        }
        Ok(Some(period))
    }

    async fn cancel(&self, job: &Job, reason: &str) -> Result<()> {
        let message = format!("Job {} of {}, launch {} of {}: {reason}", job.id, job.cluster, self.id, job.owner);
        let audit = head_record(Action::StopApp, message);
        let (command, part) = (JobCommand::Cancel, JobPart::default());
        let order = JobOrder { job: job.clone(), command, part, manner: Default::default(), by_operator: false, audit };
        Ok(self.service.cluster(&job.cluster)?.backend.command_job(order).await?)
    }

    /// Its owner may have stopped it meanwhile, so the next step looks again.
    async fn change(
        &self,
        launch: &StoredLaunch,
        job: &Job,
        state: LaunchState,
        reason: String,
    ) -> Result<Option<Duration>> {
        let last_lines = match state {
            LaunchState::Failed if job.last_error.is_empty() => self.last_lines(launch, job).await.unwrap_or_default(),
            LaunchState::Failed => job.last_error.clone(),
            _ => String::new(),
        };
        let mut write = self.service.store.write().await?;
        write.change_launch(&StoredLaunch { state, reason, last_lines, ..launch.clone() }, launch.state).await?;
        write.commit().await?;
        Ok(Some(Duration::ZERO))
    }

    async fn last_lines(&self, launch: &StoredLaunch, job: &Job) -> Option<String> {
        let person = self.service.store.person_by_key(launch.owner).await.ok()??;
        let owner = Caller { person, door: Door::Head, origin: String::new(), credential: None };
        let query = OutputQuery { tail: Some(LAST_BYTES), ..OutputQuery::default() };
        let (output, mut bytes) = (self.service.output(&owner, &job.cluster, job.id, &query).await.ok()?, Vec::new());
        tokio::time::timeout(REST, output.body.take(LAST_BYTES).read_to_end(&mut bytes)).await.ok()?.ok()?;
        Some(String::from_utf8_lossy(&bytes).replace('\0', "").trim_end().into())
    }
}

fn ending(launch: &StoredLaunch, job: &Job) -> (LaunchState, String) {
    let (ran, limit) = (job.run_seconds(Timestamp::now()), job.time_limit_seconds);
    let used_limit = limit.filter(|limit| ran.is_some_and(|ran| ran + 1 >= *limit));
    match (launch.state, job.state, used_limit) {
        (LaunchState::Stopping, ..) => (LaunchState::Ended, launch.reason.clone()),
        (LaunchState::Ready, _, Some(limit)) => {
            (LaunchState::Ended, format!("It reached its time limit of {}.", units::duration(limit)))
        }
        (_, JobState::Canceled, _) | (LaunchState::Ready, JobState::Unknown, _) => {
            (LaunchState::Ended, job.reason.clone())
        }
        (LaunchState::Ready, JobState::Finished, _) => (LaunchState::Ended, "The app has quit.".into()),
        (LaunchState::Ready, ..) => (LaunchState::Failed, job.reason.clone()),
        _ => (LaunchState::Failed, format!("It ended before it answered. {}", job.reason).trim_end().into()),
    }
}
