//! Trying the settings one step at a time, for `nodehouse directory check`. It changes nothing.

use serde::Serialize;

use super::connection::Connection;
use super::{Directory, Fault, Result, Verdict};
use crate::model::person::Role;

#[derive(Debug, Serialize)]
pub struct Step {
    pub step: String,
    pub ok: bool,
    pub detail: String,
}

#[derive(Default)]
struct Steps(Vec<Step>);

impl Steps {
    fn note<T>(&mut self, step: impl Into<String>, outcome: Result<(T, String)>) -> Option<T> {
        let (value, detail) = outcome.map_or_else(|fault| (None, fault.to_string()), |(it, detail)| (Some(it), detail));
        self.0.push(Step { step: step.into(), ok: value.is_some(), detail });
        value
    }

    fn expect(&mut self, step: impl Into<String>, outcome: Result<Option<String>>, otherwise: &str) -> Option<()> {
        let outcome = outcome.and_then(|detail| detail.ok_or_else(|| Fault::Refused(otherwise.into())));
        self.note(step, outcome.map(|detail| ((), detail)))
    }
}

impl Directory {
    /// Steps that depend on a failed one are left out.
    pub async fn check(&self, login: Option<&str>, password: Option<&str>) -> Vec<Step> {
        let (mut steps, mut working) = (Steps::default(), None);
        for (server, url) in self.config.urls.iter().enumerate() {
            let opened =
                Connection::open_unbound(self, server).await.map(|it| (it, "its certificate is trusted".into()));
            let Some(connection) = steps.note(format!("connect to {url}"), opened) else { continue };
            let who = self.config.bind_dn.clone().unwrap_or_else(|| "anonymous".into());
            if steps.note(format!("bind at {url}"), connection.bind_as_service().await.map(|()| ((), who))).is_some() {
                working.get_or_insert(connection);
            }
        }
        if let Some(connection) = working
            && connection.check_settings(&mut steps).await.is_some()
            && let Some(login) = login
        {
            connection.check_person(&mut steps, login, password).await;
        }
        steps.0
    }
}

impl Connection<'_> {
    async fn check_settings(&self, steps: &mut Steps) -> Option<()> {
        let Directory { config, user_filter, login_attribute, roles, .. } = self.directory;
        let filter = format!("(&{user_filter}({login_attribute}=*))");
        let sample = self.search(&config.base_dn, &filter, &["1.1"], 1).await;
        let sample = sample.map(|found| found.items.first().map(|it| format!("such as {}", it.dn())));
        let nobody = format!("nothing matches {filter}; check directory.kind, user_filter and login_attribute");
        steps.expect(format!("find people under {}", config.base_dn), sample, &nobody)?;

        let of_roles =
            Role::ALL.iter().flat_map(|role| roles.groups(*role).iter().map(move |it| (format!("roles.{role}"), it)));
        let protected = config.protected_groups.iter().map(|it| ("directory.protected_groups".to_owned(), it));
        for (setting, group) in of_roles.chain(protected).collect::<Vec<_>>() {
            let found = self.twins(group).await.map(|twins| twins.first().map(|it| it.dn().to_owned()));
            let missing = format!("no such group is shown under {}", self.directory.group_base());
            steps.expect(format!("find the group {group} of {setting}"), found, &missing);
        }
        if self.directory.is_writable() {
            steps.note("find where new entries go", self.check_layout().await.map(|detail| ((), detail)));
        }
        Some(())
    }

    async fn check_layout(&self) -> Result<String> {
        let layout = match self.layout().await {
            Err(Fault::Refused(why)) => return Ok(why),
            layout => layout?,
        };
        for (setting, dn) in [("people_dn", &layout.people_dn), ("groups_dn", &layout.groups_dn)] {
            let missing = || Fault::Refused(format!("directory.new.{setting} {dn:?} is not there"));
            self.read(dn, &["1.1"]).await?.ok_or_else(missing)?;
        }
        let (naming, classes) = (layout.naming_attribute, layout.group_classes.join(" and "));
        Ok(format!("people as {naming}=NAME,{}; groups as {classes} under {}", layout.people_dn, layout.groups_dn))
    }

    async fn check_person(&self, steps: &mut Steps, login: &str, password: Option<&str>) -> Option<()> {
        let nobody = || Fault::Refused(format!("nobody has this {}", self.directory.login_attribute));
        let found = self.find(login).await.and_then(|entry| entry.ok_or_else(nobody));
        let entry = steps.note(format!("find {login}"), found.map(|it| (it.clone(), it.profile.record.dn().into())))?;
        let roles = entry.roles.iter().map(|role| role.as_str()).collect::<Vec<_>>().join(", ");
        let groups = format!("their groups are [{}]", entry.groups.join(", "));
        let given = (!roles.is_empty()).then(|| format!("{roles}; {groups}"));
        steps.expect("give them roles", Ok(given), &format!("none is named in [roles]; {groups}"));

        let obstacles: Vec<_> = entry.profile.standing.obstacles().into_iter().map(|it| it.message).collect();
        let clear = obstacles.is_empty().then(|| "not locked, disabled or expired".into());
        steps.expect("read their state", Ok(clear), &obstacles.join(" "));
        let verdict = self.check_password(&entry.profile, password?).await;
        let refusal = verdict.as_ref().map_or("", |verdict| verdict.explanation());
        let accepted = verdict.clone().map(|verdict| (verdict == Verdict::Accepted).then(|| "accepted".into()));
        steps.expect("check their password", accepted, refusal)
    }
}
