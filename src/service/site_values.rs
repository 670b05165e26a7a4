//! Small things of which the site has one list, kept as one value each.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Error, Result, Service, Topic};
use crate::model::person::AuditRecord;

pub(super) const MAX_LISTED: usize = 100;

#[derive(Serialize, Deserialize)]
pub(super) struct Listed<T> {
    last_id: i64,
    pub items: Vec<T>,
}

impl<T> Listed<T> {
    /// For one more item, if there is room.
    pub fn next_id(&mut self, nouns: &str) -> Result<i64> {
        if self.items.len() >= MAX_LISTED {
            return Err(Error::Conflict(format!("There are {MAX_LISTED} {nouns} already. Remove one first.")));
        }
        self.last_id += 1;
        Ok(self.last_id)
    }

    pub fn remove(&mut self, is_it: impl Fn(&T) -> bool, what: &str) -> Result<T> {
        let place = self.items.iter().position(is_it).ok_or_else(|| Error::NotFound(format!("There is no {what}.")))?;
        Ok(self.items.remove(place))
    }
}

impl Service {
    pub(super) async fn listed<T: DeserializeOwned>(&self, name: &str) -> anyhow::Result<Vec<T>> {
        Ok(self.store.site_value::<Listed<T>>(name).await?.map(|list| list.items).unwrap_or_default())
    }

    pub(super) async fn change_listed<T: Serialize + DeserializeOwned + Sync, R>(
        &self,
        name: &str,
        change: impl FnOnce(&mut Listed<T>) -> Result<(R, AuditRecord)>,
    ) -> Result<R> {
        // Held from here, so that two changes cannot undo each other.
        let mut write = self.store.write().await?;
        let mut list = self.store.site_value(name).await?.unwrap_or(Listed { last_id: 0, items: Vec::new() });
        let (answer, record) = change(&mut list)?;
        write.set_site_value(name, &list).await?;
        write.commit_with(record).await?;
        self.store.announce(Topic::Alerts);
        Ok(answer)
    }
}
