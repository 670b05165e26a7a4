//! Keeps one person's flood of requests from slowing everyone else. Past a burst, their requests take turns, and
//! give way to those of others. So does a flood of a shell's output.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use http::request::Parts;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::model::PersonKey;
use crate::service::{Caller, Error, Result};

const BURST: u32 = 100;
/// A request this often never takes turns. No turn lasts longer, so that one which waits for a node holds up little.
const STEP: Duration = Duration::from_millis(100);
const MAX_WAITING: usize = 2000;
/// So that a flood still moves on a head that is never idle.
const GIVE_WAY_FOR: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Pacing {
    paces: Mutex<HashMap<PersonKey, Pace>>,
    /// Each request that takes no turns holds a receiver while it runs, for a step at most.
    right_of_way: watch::Sender<()>,
}

struct Pace {
    /// When their requests so far would have been made, at one a step.
    caught_up: Instant,
    turns: Arc<Semaphore>,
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
        let pace = paces
            .entry(person)
            .or_insert_with(|| Pace { caught_up: now, turns: Semaphore::new(half_of_the_cores()).into() });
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
    async fn a_flood_gives_way_but_not_for_ever() {
        let pacing = Pacing::default();
        assert!(pacing.give_way().now_or_never().is_some());
        let _another_request = pacing.right_of_way.subscribe();
        assert!(pacing.give_way().now_or_never().is_none());
        pacing.give_way().await;
    }
}
