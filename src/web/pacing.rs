//! Keeps one person's flood of requests from slowing everyone else. Past a burst, their requests take turns, and
//! give way to those of others. So does a flood of a shell's output. Tabs take turns to refresh.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use http::request::Parts;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::model::PersonKey;
use crate::service::{Caller, Error, Result};

const BURST: u32 = 100;
/// A request this often never takes turns. No turn lasts longer, so that one which waits for a node holds up little.
const STEP: Duration = Duration::from_millis(100);
const MAX_WAITING: usize = 2000;
/// So that a flood still moves on a head that is never idle.
const GIVE_WAY_FOR: Duration = Duration::from_millis(20);
const MAX_LIVE_TABS: usize = 500;
/// About what a page costs one core.
const REFRESH_STEP: Duration = Duration::from_millis(2);
const LONGEST_WAIT_TO_REFRESH: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Pacing {
    paces: Mutex<HashMap<PersonKey, Pace>>,
    /// Each request that takes no turns holds a receiver while it runs, for a step at most.
    right_of_way: watch::Sender<()>,
    next_refresh: Mutex<Option<Instant>>,
}

struct Pace {
    /// When their requests so far would have been made, at one a step.
    caught_up: Instant,
    turns: Arc<Semaphore>,
    tabs: Arc<Semaphore>,
}

impl Default for Pace {
    fn default() -> Self {
        let [turns, tabs] = [half_of_the_cores(), MAX_LIVE_TABS].map(|places| Semaphore::new(places).into());
        Self { caught_up: Instant::now(), turns, tabs }
    }
}

/// Where a request leaves its turn or its right of way, once it is known whose it is.
#[derive(Clone)]
struct Seat(mpsc::Sender<Box<dyn Send>>);

pub async fn end_turn(mut request: Request, next: Next) -> Response {
    let (seat, mut seated) = mpsc::channel(1);
    request.extensions_mut().insert(Seat(seat));
    let turn = async move {
        if let Some(_turn) = seated.recv().await {
            sleep(STEP).await;
        }
    };
    let mut answer = std::pin::pin!(next.run(request));
    tokio::select! {
        response = &mut answer => response,
        () = turn => answer.await,
    }
}

/// For a copy of a request that has had its turn, and would wait for itself.
pub fn exempt(parts: &mut Parts) {
    parts.extensions.remove::<Seat>();
}

impl Pacing {
    /// Gives the caller back when their request may go on.
    pub async fn admit(&self, parts: &mut Parts, caller: Caller) -> Result<Caller> {
        let Some(Seat(seat)) = parts.extensions.remove() else { return Ok(caller) };
        if let Some(turn) = self.turn(caller.person.key).await? {
            self.give_way().await;
            _ = seat.try_send(Box::new(turn));
        } else {
            _ = seat.try_send(Box::new(self.right_of_way.subscribe()));
        }
        Ok(caller)
    }

    pub async fn give_way(&self) {
        if self.right_of_way.receiver_count() >= half_of_the_cores() {
            _ = timeout(GIVE_WAY_FOR, self.right_of_way.closed()).await;
        }
    }

    /// To be held for as long as the tab's event stream is open.
    pub fn place_for_tab(&self, person: PersonKey) -> Result<OwnedSemaphorePermit> {
        let tabs = self.paces.lock().unwrap().entry(person).or_default().tabs.clone();
        let message = format!("{MAX_LIVE_TABS} of your tabs are being kept up to date already.");
        tabs.try_acquire_owned().map_err(|_| Error::TooMany { message, retry_after_seconds: 3 })
    }

    /// One commit wakes every tab that shows it. Fetching at once, they would hold everyone up, and the head would
    /// keep the memory of the largest such burst.
    pub async fn turn_to_refresh(&self) {
        sleep_until(self.book_refresh(Instant::now())).await;
    }

    fn book_refresh(&self, now: Instant) -> Instant {
        let mut next = self.next_refresh.lock().unwrap();
        let turn = next.unwrap_or(now).clamp(now, now + LONGEST_WAIT_TO_REFRESH);
        *next = Some(turn + REFRESH_STEP / half_of_the_cores() as u32);
        turn
    }

    async fn turn(&self, person: PersonKey) -> Result<Option<OwnedSemaphorePermit>> {
        let Some(turns) = self.count(person) else { return Ok(None) };
        if Arc::strong_count(&turns) > MAX_WAITING {
            let message = format!("{MAX_WAITING} of your requests are waiting already. Send fewer at once.");
            return Err(Error::TooMany { message, retry_after_seconds: 1 });
        }
        Ok(turns.acquire_owned().await.ok())
    }

    /// Gives their turns if they are past the burst.
    fn count(&self, person: PersonKey) -> Option<Arc<Semaphore>> {
        let (mut paces, now) = (self.paces.lock().unwrap(), Instant::now());
        let pace = paces.entry(person).or_default();
        pace.caught_up = (pace.caught_up.max(now) + STEP).min(now + 2 * BURST * STEP);
        (pace.caught_up > now + BURST * STEP).then(|| pace.turns.clone())
    }
}

fn half_of_the_cores() -> usize {
    tokio::runtime::Handle::current().metrics().num_workers().div_ceil(2)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_flood_takes_turns_and_nobody_else_does() {
        let (pacing, [user1, user2]) = (Pacing::default(), [1, 2].map(PersonKey));
        for _ in 0..BURST {
            assert!(pacing.turn(user1).await.unwrap().is_none());
        }
        (0..BURST).for_each(|_| drop(pacing.count(user1)));
        let first = pacing.turn(user1).await.unwrap().unwrap();
        let mut waiting =
            Vec::from_iter((0..MAX_WAITING).map(|_| Box::pin(tokio::task::unconstrained(pacing.turn(user1)))));
        let answers = Vec::from_iter(waiting.iter_mut().filter_map(|it| it.now_or_never()));
        assert!(!answers.is_empty() && answers.iter().all(|it| matches!(it, Err(Error::TooMany { .. }))));
        assert!(pacing.turn(user2).await.unwrap().is_none());
        drop(first);
        assert!(waiting.remove(0).await.unwrap().is_some());
    }

    #[tokio::test]
    async fn tabs_refresh_in_turns_that_none_waits_long_for() {
        let (pacing, now) = (Pacing::default(), Instant::now());
        let waits = Vec::from_iter((0..10_000).map(|_| pacing.book_refresh(now) - now));
        assert_eq!([waits[0], waits[1000], waits[9999]].map(|it| it.as_millis()), [0, 2000, 10_000]);
        let later = now + Duration::from_secs(11);
        assert_eq!(pacing.book_refresh(later), later);
    }

    #[tokio::test]
    async fn one_persons_live_tabs_are_bounded() {
        let (pacing, [user1, user2]) = (Pacing::default(), [1, 2].map(PersonKey));
        let mut places = Vec::from_iter((0..MAX_LIVE_TABS).map(|_| pacing.place_for_tab(user1).unwrap()));
        assert!(pacing.place_for_tab(user1).is_err() && pacing.place_for_tab(user2).is_ok());
        places.pop();
        assert!(pacing.place_for_tab(user1).is_ok());
    }

    #[tokio::test]
    async fn a_flood_gives_way_but_not_for_ever() {
        let pacing = Pacing::default();
        assert!(pacing.give_way().now_or_never().is_some());
        let _another_request = pacing.right_of_way.subscribe();
        assert!(pacing.give_way().now_or_never().is_none());
        pacing.give_way().await;
    }
}
