//! Publishing apps, and saying who is offered each. A change holds from the next request.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{SHIPPED, Source};
use crate::formats::app::{Definition, SCRIPT_FILE};
use crate::link::script::Script;
use crate::model::app::{App, AppSource, Publication};
use crate::model::rulebook::{Members, Named};
use crate::model::{Invalid, bash, check_name, shorten};
use crate::service::{Action, Caller, Error, Result, Service};

const MAX_PUBLICATIONS: usize = 500;
const MISTAKES_SHOWN: usize = 5;

/// An app as its administrators see it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PublishedApp {
    #[serde(flatten)]
    pub app: App,
    pub members: Members,
    pub hidden: bool,
    /// The programs that a person must have to be offered it, with `|` between alternatives.
    pub requires: Vec<String>,
}

impl Service {
    /// Every app, whoever is offered it, and what is amiss.
    pub async fn published_apps(&self, caller: &Caller) -> Result<(Vec<PublishedApp>, Vec<String>)> {
        caller.permit(Action::PublishApps)?;
        let publications: BTreeMap<_, _> = self.store.publications().await?.into_iter().collect();
        let (sources, problems) = self.all_apps(caller, &publications, Duration::ZERO).await;
        let described = |source: &Source| {
            let Publication { members, hidden, .. } = publications.get(&source.app().name).cloned().unwrap_or_default();
            let requires = match source {
                Source::Native(it) => it.requires.iter().map(|any| any.join("|")).collect(),
                Source::OnDemand(..) => Vec::new(),
            };
            PublishedApp { app: source.app().clone(), members, hidden, requires }
        };
        Ok((sources.iter().map(described).collect(), problems))
    }

    /// A shipped app comes with its files, to start from.
    pub async fn publication(&self, caller: &Caller, name: &str) -> Result<Publication> {
        caller.permit(Action::PublishApps)?;
        let stored = self.store.publication(name).await?;
        if stored.is_none() {
            self.check_comes_from_elsewhere(caller, name).await?;
        }
        let publication = stored.unwrap_or_default();
        Ok(Publication { files: publication.files.or(SHIPPED.get(name).cloned()), ..publication })
    }

    /// In place of any earlier publication. A shipped app whose files are unchanged goes on following upgrades.
    pub async fn publish_app(&self, caller: &Caller, name: &str, mut publication: Publication) -> Result<Publication> {
        let permit = caller.permit(Action::PublishApps)?;
        check_name("name", name)?;
        if let Some(files) = &mut publication.files {
            [&mut files.definition, &mut files.script]
                .into_iter()
                .for_each(|it| *it = crate::model::spec::unix_text(it));
            Definition::read(name, AppSource::Published, files).map_err(|mistakes| {
                let field = if mistakes[0].file == SCRIPT_FILE { "files.script" } else { "files.definition" };
                Invalid::new(
                    field,
                    Vec::from_iter(mistakes.iter().take(MISTAKES_SHOWN).map(|it| it.to_string())).join(" "),
                )
            })?;
        }
        publication.files.take_if(|files| SHIPPED.get(name) == Some(files));
        if publication.files.is_none() {
            self.check_comes_from_elsewhere(caller, name).await?;
        }
        self.check_members(caller, &publication.members).await?;
        let mut write = self.store.write().await?;
        let others = self.store.publications().await?.into_iter().filter(|it| it.0 != name).count();
        if others >= MAX_PUBLICATIONS {
            return Err(Error::Conflict(format!("{MAX_PUBLICATIONS} apps are published already. Withdraw one first.")));
        }
        write.save_publication(name, &publication).await?;
        let files = if publication.files.is_some() { " with its files" } else { "" };
        write
            .commit_with(permit.audit(format!("Published the app {name}{files} to {}", publication.audience())))
            .await?;
        // It may require a program that nobody has been asked about.
        self.apps.surveys.forget();
        Ok(publication)
    }

    /// A shipped app, or one of Open OnDemand, is then offered to everyone again.
    pub async fn withdraw_app(&self, caller: &Caller, name: &str) -> Result<()> {
        let permit = caller.permit(Action::PublishApps)?;
        let mut write = self.store.write().await?;
        if !write.remove_publication(name).await? {
            let name = shorten(name, 70);
            return Err(Error::NotFound(format!(
                "Nothing is published as {name:?}. An app from elsewhere can be hidden."
            )));
        }
        Ok(write.commit_with(permit.audit(format!("Withdrew the publication of the app {name}"))).await?)
    }

    async fn check_comes_from_elsewhere(&self, caller: &Caller, name: &str) -> Result<()> {
        match SHIPPED.contains_key(name) || self.ondemand_apps(caller, Duration::ZERO).await?.apps.contains_key(name) {
            true => Ok(()),
            false => Err(Error::NotFound(format!("There is no app named {:?}.", shorten(name, 70)))),
        }
    }

    async fn check_members(&self, caller: &Caller, members: &Members) -> Result<()> {
        members.check()?;
        for named in members.names() {
            let group = if let Named::Group(group) = named { Some(group) } else { None };
            match (self.check_exists(named).await, group) {
                (Err(Error::Invalid(_)), Some(group)) if self.may_be_os_group(caller, group).await => {}
                (Err(Error::Invalid(_)), Some(group)) => {
                    return Err(Invalid::new("members.groups", format!("There is no group {group:?}.")).into());
                }
                (outcome, _) => outcome?,
            }
        }
        Ok(())
    }

    /// True if no login node can be asked.
    async fn may_be_os_group(&self, caller: &Caller, group: &str) -> bool {
        let node = self.surveyed_node(&self.clusters[0].name).await;
        let (Ok(node), Some(account)) = (node, &caller.person.account) else { return true };
        let script = Script::new(format!("getent group -- {}", bash::word(group)), Duration::from_secs(10));
        !self.run_script(&node, account, &script).await.is_ok_and(|run| !run.end.is_success())
    }
}
