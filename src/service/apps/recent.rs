//! Answers of a login node, kept a while. Those who ask at once share one question.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::service::{Error, Result};

const LONGEST: Duration = Duration::from_mins(10);
/// A login that hangs should not hold up every page.
const FAILURE_KEPT: Duration = Duration::from_secs(5);

type Slot<T> = Arc<tokio::sync::Mutex<Option<(Instant, Result<Arc<T>, String>)>>>;

pub struct Recent<T>(Mutex<HashMap<[String; 3], Slot<T>>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Recent<T> {
    pub async fn get(&self, key: [&str; 3], age: Duration, ask: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        let (slot, began) = (self.slot(key), Instant::now());
        let mut kept = slot.lock().await;
        match &*kept {
            Some((at, Ok(answer))) if *at + age >= began => return Ok(answer.clone()),
            Some((at, Err(why))) if *at + age.min(FAILURE_KEPT) >= began => return Err(Error::Conflict(why.clone())),
            _ => {}
        }
        let answer = ask.await.map(Arc::new);
        *kept = Some((Instant::now(), answer.as_ref().map(Arc::clone).map_err(Error::to_string)));
        answer
    }

    pub fn forget(&self) {
        self.0.lock().unwrap().clear();
    }

    fn slot(&self, key: [&str; 3]) -> Slot<T> {
        let mut all = self.0.lock().unwrap();
        let is_young =
            |slot: &Slot<T>| slot.try_lock().is_ok_and(|it| it.as_ref().is_some_and(|it| it.0.elapsed() < LONGEST));
        all.retain(|_, slot| Arc::strong_count(slot) > 1 || is_young(slot));
        all.entry(key.map(String::from)).or_default().clone()
    }
}
