//! Active Directory goes on accepting a password for an hour after it was changed. That of the help desk, or one that
//! was stolen, must not open the portal meanwhile.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::identity::password;
use crate::model::PersonKey;

const REMEMBERED_FOR: Duration = Duration::from_secs(3660);

/// As hashes, and only in memory.
#[derive(Default)]
pub struct FormerPasswords(Mutex<HashMap<PersonKey, (String, Instant)>>);

impl FormerPasswords {
    pub async fn add(&self, person: PersonKey, former: &str) -> anyhow::Result<()> {
        let hash = password::hash(former.into()).await?;
        let mut all = self.0.lock().unwrap();
        all.retain(|_, (_, at)| at.elapsed() < REMEMBERED_FOR);
        all.insert(person, (hash, Instant::now()));
        Ok(())
    }

    pub fn forget(&self, person: PersonKey) {
        self.0.lock().unwrap().remove(&person);
    }

    pub async fn holds(&self, person: PersonKey, typed: &str) -> bool {
        let known = self.0.lock().unwrap().get(&person).cloned();
        match known.filter(|(_, at)| at.elapsed() < REMEMBERED_FOR) {
            Some((hash, _)) => password::verify(typed.into(), Some(hash)).await,
            None => false,
        }
    }
}
