//! People. Names are unique whatever their letter case.

use anyhow::Result;
use jiff::Timestamp;

use super::paging::{By, Order};
use super::sql::{Row, Sql, containing, sql};
use super::{Store, Write};
use crate::model::person::Person;
use crate::model::{Page, Paging, PersonKey};

const BY_NAME: Order = Order { by: &[By::Text("lower_name")], descending: false };
const MAX_SEARCH_WORDS: usize = 5;

/// What is kept of a person beside [`Person`], and seldom needed.
#[derive(Clone, Default, PartialEq)]
pub struct Particulars {
    /// Of someone who is not from the directory.
    pub mail: Option<String>,
    /// The directory's own id of their entry.
    pub entry_id: Option<String>,
    /// Issuer and subject.
    pub sso_subject: Option<String>,
    /// The provider's tokens, as JSON.
    pub sso_grant: Option<String>,
    /// For a local account, or a directory that cannot demand it.
    pub must_change_password: bool,
    /// Whether being disabled is something that the help desk may lift.
    pub is_suspension: bool,
    pub totp_key: Option<String>,
    /// That of the last code, which cannot be used again. None until a first code has confirmed the key.
    pub totp_step: Option<i64>,
}

impl Store {
    pub async fn particulars(&self, person: PersonKey) -> Result<Particulars> {
        Ok(sql!("SELECT * FROM people WHERE key = ?", person)
            .first(self.readers(), particulars)
            .await?
            .unwrap_or_default())
    }

    pub async fn person_by_key(&self, key: PersonKey) -> Result<Option<Person>> {
        sql!("SELECT * FROM people WHERE key = ?", key).first(self.readers(), person).await
    }

    pub async fn person_with_subject(&self, subject: &str) -> Result<Option<Person>> {
        sql!("SELECT * FROM people WHERE sso_subject = ?", subject).first(self.readers(), person).await
    }

    pub async fn person(&self, name: &str) -> Result<Option<Person>> {
        sql!("SELECT * FROM people WHERE lower_name = ?", name.to_lowercase()).first(self.readers(), person).await
    }

    /// Of several who share an OS account, the one who bears its name, or else the first.
    pub async fn person_with_account(&self, account: &str) -> Result<Option<Person>> {
        let statement = "SELECT * FROM people WHERE account = ? ORDER BY name <> account, key LIMIT 1";
        sql!(statement, account).first(self.readers(), person).await
    }

    /// Those whose name, full name or mail holds each word.
    pub async fn people(&self, search: Option<&str>, paging: &Paging) -> Result<Page<Person>> {
        matching(search).page(self.readers(), BY_NAME, paging, person).await
    }

    pub async fn people_with_particulars(&self, search: &str, paging: &Paging) -> Result<Page<(Person, Particulars)>> {
        matching(Some(search)).page(self.readers(), BY_NAME, paging, |row| Ok((person(row)?, particulars(row)?))).await
    }

    /// The OS accounts of the people who were added last.
    pub async fn newest_accounts(&self, most: u32) -> Result<Vec<String>> {
        let statement =
            "SELECT account FROM people WHERE account IS NOT NULL AND lower_name IS NOT NULL AND disabled = 0
            GROUP BY account ORDER BY MAX(key) DESC LIMIT ?";
        sql!(statement, most).all(self.readers(), |row| row.get("account")).await
    }

    pub async fn password_hash(&self, person: PersonKey) -> Result<Option<String>> {
        sql!("SELECT password_hash AS it FROM people WHERE key = ?", person).single(self.readers()).await
    }
}

impl Write<'_> {
    /// None if the name is taken.
    pub async fn add_person(&mut self, new: &Person) -> Result<Option<Person>> {
        let statement =
            "INSERT INTO people (name, lower_name, display_name, lower_display_name, source, roles, account, disabled,
            created_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (lower_name) DO NOTHING RETURNING *";
        let Person { name, display_name, source, roles, account, disabled, .. } = new;
        let add = sql!(
            statement,
            name,
            name.to_lowercase(),
            display_name,
            display_name.to_lowercase(),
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
        let statement = "UPDATE people SET display_name = ?, lower_display_name = ?, roles = ?, account = ?, disabled = ? WHERE key = ?";
        sql!(statement, it.display_name, it.display_name.to_lowercase(), it.roles, it.account, it.disabled, key)
            .run(&mut self.tx)
            .await?;
        Ok(it)
    }

    /// Like [`Self::change_person`]. Gives what `change` gives.
    pub async fn change_particulars<T>(
        &mut self,
        key: PersonKey,
        change: impl FnOnce(&mut Particulars) -> T,
    ) -> Result<T> {
        let found = sql!("SELECT * FROM people WHERE key = ?", key).first(&mut *self.tx, particulars).await?;
        let mut it = found.ok_or_else(|| anyhow::anyhow!("person {key} is gone"))?;
        let outcome = change(&mut it);
        let names = sql!(
            "mail = ?, entry_id = ?, sso_subject = ?, sso_grant = ?,",
            it.mail,
            it.entry_id,
            it.sso_subject,
            it.sso_grant
        );
        let flags = sql!("must_change_password = ?, is_suspension = ?,", it.must_change_password, it.is_suspension);
        let totp = sql!("totp_key = ?, totp_step = ? WHERE key = ?", it.totp_key, it.totp_step, key);
        sql!("UPDATE people SET").then(names).then(flags).then(totp).run(&mut self.tx).await?;
        Ok(outcome)
    }

    /// The row stays for their jobs' sake, with nothing that leads to it or lets anyone in.
    pub async fn remove_person(&mut self, key: PersonKey) -> Result<()> {
        self.change_particulars(key, |it| *it = Particulars::default()).await?;
        self.change_person(key, |it| (it.roles, it.account, it.disabled) = (Vec::new(), None, true)).await?;
        sql!("UPDATE people SET lower_name = NULL, password_hash = NULL WHERE key = ?", key).run(&mut self.tx).await?;
        for table in ["credentials", "favourites", "last_values", "personal_templates"] {
            sql!(format!("DELETE FROM {table} WHERE person_key = ?"), key).run(&mut self.tx).await?;
        }
        Ok(())
    }

    pub async fn set_password_hash(&mut self, person: PersonKey, hash: &str) -> Result<()> {
        sql!("UPDATE people SET password_hash = ? WHERE key = ?", hash, person).run(&mut self.tx).await.map(drop)
    }
}

fn matching(search: Option<&str>) -> Sql {
    let holds =
        "(lower_name LIKE ? ESCAPE '!' OR lower_display_name LIKE ? ESCAPE '!' OR LOWER(mail) LIKE ? ESCAPE '!')";
    let words = search.unwrap_or_default().split_whitespace().take(MAX_SEARCH_WORDS);
    words.fold(sql!("SELECT * FROM people WHERE lower_name IS NOT NULL"), |all, word| {
        all.and(holds, Some(containing(word)))
    })
}

fn particulars(row: &Row) -> Result<Particulars> {
    Ok(Particulars {
        mail: row.get("mail")?,
        entry_id: row.get("entry_id")?,
        sso_subject: row.get("sso_subject")?,
        sso_grant: row.get("sso_grant")?,
        must_change_password: row.get("must_change_password")?,
        is_suspension: row.get("is_suspension")?,
        totp_key: row.get("totp_key")?,
        totp_step: row.get("totp_step")?,
    })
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
