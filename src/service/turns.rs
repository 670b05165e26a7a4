//! A lock for each of any number of things. Some things share one, so nobody may hold two.

use std::hash::{BuildHasher, Hash, RandomState};

use tokio::sync::{Mutex, MutexGuard};

#[derive(Default)]
pub struct Turns([Mutex<()>; 32], RandomState);

impl Turns {
    pub async fn take(&self, thing: impl Hash) -> MutexGuard<'_, ()> {
        self.0[self.1.hash_one(thing) as usize % self.0.len()].lock().await
    }
}
