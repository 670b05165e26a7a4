//! A tab's event stream. It says that something which the page shows has changed, and nothing about it.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use axum::routing::get;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::sync::broadcast::Receiver;
use tokio::time::{sleep, timeout};

use crate::model::{Invalid, JobKey, shorten};
use crate::service::{Caller, Result, Topic};
use crate::web::Portal;
use crate::web::pacing::Pacing;
use crate::web::request::Query;

/// However busy the cluster is, a tab refreshes no more often than this.
const SHORTEST_GAP: Duration = Duration::from_millis(500);
/// Waiting times grow without any commit, and proxies close a silent stream.
const LONGEST_GAP: Duration = Duration::from_secs(15);
/// Then the tab asks for a new stream, so that none outlasts its sign-in for long.
const LIFE: Duration = Duration::from_secs(600);

pub fn routes() -> Router<Portal> {
    Router::new().route("/events", get(events))
}

#[derive(Deserialize)]
struct Wanted {
    #[serde(default)]
    topics: String,
}

#[derive(Default)]
struct Interest {
    all_jobs: bool,
    job: Option<JobKey>,
    nodes: bool,
    log: bool,
    alerts: bool,
    launches: bool,
    /// For what changes without a commit, such as an output file.
    seconds: bool,
}

impl Interest {
    fn parse(topics: &str) -> Result<Self, Invalid> {
        let mut interest = Self::default();
        for topic in topics.split_whitespace() {
            match (topic, topic.strip_prefix("job:").map(str::parse)) {
                ("jobs", _) => interest.all_jobs = true,
                ("nodes", _) => interest.nodes = true,
                ("alerts", _) => interest.alerts = true,
                ("launches", _) => interest.launches = true,
                ("log", _) => interest.log = true,
                // Every stream tells of them.
                ("clusters", _) => {}
                ("seconds", _) => interest.seconds = true,
                (_, Some(Ok(key))) => interest.job = Some(JobKey(key)),
                _ => return Err(Invalid::new("topics", format!("There is no topic {:?}.", shorten(topic, 70)))),
            }
        }
        Ok(interest)
    }

    fn covers(&self, topic: Topic) -> bool {
        match topic {
            Topic::Job(key) => self.all_jobs || self.job == Some(key),
            Topic::Nodes => self.nodes,
            Topic::Clusters => true,
            Topic::Log => self.log,
            Topic::Alerts => self.alerts,
            Topic::Launches => self.launches,
        }
    }

    /// Ends when the page is due for a refresh, which covers all commits up to then.
    async fn next_change(&self, commits: &mut Receiver<Topic>, pacing: &Pacing) {
        sleep(SHORTEST_GAP).await;
        let gap = if self.seconds { Duration::from_secs(1) } else { LONGEST_GAP };
        // Having fallen behind counts as a change.
        let change = async { while commits.recv().await.is_ok_and(|topic| !self.covers(topic)) {} };
        _ = timeout(gap - SHORTEST_GAP, change).await;
        pacing.turn_to_refresh().await;
        *commits = commits.resubscribe();
    }
}

async fn events(
    State(portal): State<Portal>,
    caller: Caller,
    Query(wanted): Query<Wanted>,
) -> Result<impl IntoResponse> {
    let place = portal.pacing.place_for_tab(caller.person.key)?;
    let listening = (Interest::parse(&wanted.topics)?, portal.service.subscribe(), portal.pacing, place);
    let changes = stream::unfold(listening, |(interest, mut commits, pacing, place)| async move {
        interest.next_change(&mut commits, &pacing).await;
        Some(((), (interest, commits, pacing, place)))
    });
    let events = stream::iter([()]).chain(changes).map(|()| Ok::<_, Infallible>(Event::default().data("changed")));
    // Without this header, nginx holds events back.
    Ok(([("x-accel-buffering", "no")], Sse::new(events.take_until(sleep(LIFE)))))
}
