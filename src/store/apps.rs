//! What administrators have published, what each person last put in each form, and personal templates.

use anyhow::Result;

use super::sql::{json, overwriting, sql};
use super::{Store, Write};
use crate::model::PersonKey;
use crate::model::app::{Publication, Values};
use crate::model::personal_template::PersonalTemplate;

impl Store {
    pub async fn publications(&self) -> Result<Vec<(String, Publication)>> {
        let all = sql!("SELECT * FROM publications ORDER BY app");
        all.all(self.readers(), |row| Ok((row.get("app")?, row.json("json")?))).await
    }

    pub async fn publication(&self, app: &str) -> Result<Option<Publication>> {
        sql!("SELECT json FROM publications WHERE app = ?", app).first(self.readers(), |row| row.json("json")).await
    }

    /// With the cluster.
    pub async fn last_values(&self, person: PersonKey, app: &str) -> Result<Option<(String, Values)>> {
        let last = sql!("SELECT * FROM last_values WHERE person_key = ? AND app = ?", person, app);
        last.first(self.readers(), |row| Ok((row.get("cluster")?, row.json("json")?))).await
    }

    pub async fn personal_templates(&self, person: PersonKey) -> Result<Vec<PersonalTemplate>> {
        let own = sql!("SELECT json FROM personal_templates WHERE person_key = ? ORDER BY lower_name", person);
        own.all(self.readers(), |row| row.json("json")).await
    }
}

impl Write<'_> {
    pub async fn save_personal_template(&mut self, person: PersonKey, template: &PersonalTemplate) -> Result<()> {
        let conflict = overwriting("person_key, lower_name", "json");
        let statement = format!("INSERT INTO personal_templates VALUES (?, ?, ?) {conflict}");
        sql!(statement, person, template.name.to_lowercase(), json(template)).run(&mut self.tx).await.map(drop)
    }

    /// Whether there was one.
    pub async fn remove_personal_template(&mut self, person: PersonKey, name: &str) -> Result<bool> {
        let statement = "DELETE FROM personal_templates WHERE person_key = ? AND lower_name = ?";
        Ok(sql!(statement, person, name.to_lowercase()).run(&mut self.tx).await? > 0)
    }

    pub async fn save_publication(&mut self, app: &str, publication: &Publication) -> Result<()> {
        let statement = format!("INSERT INTO publications VALUES (?, ?) {}", overwriting("app", "json"));
        sql!(statement, app, json(publication)).run(&mut self.tx).await.map(drop)
    }

    /// Whether there was one.
    pub async fn remove_publication(&mut self, app: &str) -> Result<bool> {
        Ok(sql!("DELETE FROM publications WHERE app = ?", app).run(&mut self.tx).await? > 0)
    }

    pub async fn save_last_values(
        &mut self,
        person: PersonKey,
        app: &str,
        cluster: &str,
        values: &Values,
    ) -> Result<()> {
        let conflict = overwriting("person_key, app", "cluster, json");
        let statement = format!("INSERT INTO last_values VALUES (?, ?, ?, ?) {conflict}");
        sql!(statement, person, app, cluster, json(values)).run(&mut self.tx).await.map(drop)
    }
}
