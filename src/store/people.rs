//! People. Names are unique whatever their letter case.

use anyhow::Result;
use jiff::Timestamp;

use super::paging::{By, Order};
use super::sql::{Row, containing, sql};
use super::{Store, Write};
use crate::model::person::Person;
use crate::model::{Page, Paging, PersonKey};

impl Store {
    pub async fn person(&self, name: &str) -> Result<Option<Person>> {
        sql!("SELECT * FROM people WHERE lower_name = ?", name.to_lowercase()).first(self.readers(), person).await
    }

    /// Of several who share an OS account, the one who bears its name, or else the first.
    pub async fn person_with_account(&self, account: &str) -> Result<Option<Person>> {
        let statement = "SELECT * FROM people WHERE account = ? ORDER BY name <> account, key LIMIT 1";
        sql!(statement, account).first(self.readers(), person).await
    }

    pub async fn people(&self, search: Option<&str>, paging: &Paging) -> Result<Page<Person>> {
        let found =
            sql!("SELECT * FROM people WHERE 1 = 1").and("lower_name LIKE ? ESCAPE '!'", search.map(containing));
        found.page(self.readers(), Order { by: &[By::Text("lower_name")], descending: false }, paging, person).await
    }

    pub async fn password_hash(&self, person: PersonKey) -> Result<Option<String>> {
        sql!("SELECT password_hash AS it FROM people WHERE key = ?", person).single(self.readers()).await
    }
}

impl Write<'_> {
    /// None if the name is taken.
    pub async fn add_person(&mut self, new: &Person) -> Result<Option<Person>> {
        let statement =
            "INSERT INTO people (name, lower_name, display_name, source, roles, account, disabled, created_at)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (lower_name) DO NOTHING RETURNING *";
        let Person { name, display_name, source, roles, account, disabled, .. } = new;
        let add = sql!(
            statement,
            name,
            name.to_lowercase(),
            display_name,
            source,
            roles,
            account,
            disabled,
            Timestamp::now()
        );
        add.first(&mut *self.tx, person).await
    }

    /// Changes a person as they stand in this transaction, so that no concurrent change is undone.
    pub async fn change_person(&mut self, key: PersonKey, change: impl FnOnce(&mut Person)) -> Result<Person> {
        let found = sql!("SELECT * FROM people WHERE key = ?", key).first(&mut *self.tx, person).await?;
        let mut it = found.ok_or_else(|| anyhow::anyhow!("person {key} is gone"))?;
        change(&mut it);
        self.access_changes.push(key);
        let statement = "UPDATE people SET display_name = ?, roles = ?, account = ?, disabled = ? WHERE key = ?";
        sql!(statement, it.display_name, it.roles, it.account, it.disabled, key).run(&mut self.tx).await?;
        Ok(it)
    }

    pub async fn set_password_hash(&mut self, person: PersonKey, hash: &str) -> Result<()> {
        sql!("UPDATE people SET password_hash = ? WHERE key = ?", hash, person).run(&mut self.tx).await.map(drop)
    }
}

pub(super) fn person(row: &Row) -> Result<Person> {
    Ok(Person {
        key: row.get("key")?,
        name: row.get("name")?,
        display_name: row.get("display_name")?,
        source: row.get("source")?,
        roles: row.get("roles")?,
        account: row.get("account")?,
        disabled: row.get("disabled")?,
    })
}
