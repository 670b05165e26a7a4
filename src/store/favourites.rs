//! The folders that each person has marked in the file manager.

use anyhow::Result;

use super::sql::sql;
use super::{Store, Write};
use crate::model::PersonKey;

impl Store {
    pub async fn favourites(&self, person: PersonKey, cluster: &str) -> Result<Vec<String>> {
        let own =
            sql!("SELECT path FROM favourites WHERE person_key = ? AND cluster = ? ORDER BY key", person, cluster);
        own.all(self.readers(), |row| row.get("path")).await
    }
}

impl Write<'_> {
    pub async fn add_favourite(&mut self, person: PersonKey, cluster: &str, path: &str) -> Result<()> {
        let statement = "INSERT INTO favourites (person_key, cluster, path) VALUES (?, ?, ?)";
        sql!(statement, person, cluster, path).run(&mut self.tx).await.map(drop)
    }

    /// Whether there was one.
    pub async fn remove_favourite(&mut self, person: PersonKey, cluster: &str, path: &str) -> Result<bool> {
        let statement = "DELETE FROM favourites WHERE person_key = ? AND cluster = ? AND path = ?";
        Ok(sql!(statement, person, cluster, path).run(&mut self.tx).await? > 0)
    }
}
