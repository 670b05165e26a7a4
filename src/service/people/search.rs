//! One search over the directory and the portal's own accounts, and the lists of those who need attention.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::known::standing;
use crate::identity::directory::Found;
use crate::model::person::{ObstacleKind, Source, Standing};
use crate::model::{MAX_PAGE_ITEMS, Page, Paging, check_label, words};
use crate::service::paging::page_of;
use crate::service::throttle::Subject;
use crate::service::{Action, Caller, Result, Service};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PeopleFilter {
    /// Words from a login, a name or a mail address.
    pub q: Option<String>,
    #[param(inline)]
    pub only: Option<Attention>,
}

words! {
    Attention {
        Locked = "locked",
        /// The password or the account ends within 14 days.
        Expiring = "expiring",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Match {
    pub name: String,
    pub display_name: String,
    pub mail: Option<String>,
    pub source: Source,
    /// Those that show without asking for their groups, or the nodes.
    pub obstacles: Vec<ObstacleKind>,
    /// Of the password or the account, if that is within 14 days.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
}

/// A page of what the directory found.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Matches<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
    /// Whether more match than all the pages hold. A narrower search finds them.
    pub is_partial: bool,
}

impl<T> Matches<T> {
    /// Directories cannot be asked to go on after a name, so each page is cut from the whole answer.
    pub(super) fn page(Found { items, is_partial }: Found<T>, paging: &Paging) -> Result<Self> {
        let Page { items, next } = page_of(items, paging)?;
        Ok(Self { items, next, is_partial })
    }
}

impl Service {
    /// By name, after the one whose login is the whole text.
    pub async fn search_people(
        &self,
        caller: &Caller,
        filter: &PeopleFilter,
        paging: &Paging,
    ) -> Result<Matches<Match>> {
        caller.permit(Action::ViewPeople)?;
        let text = filter.q.as_deref().unwrap_or_default().trim();
        check_label("q", text)?;
        let Found { items: profiles, mut is_partial } = match (&self.directory, filter.only) {
            (None, _) => Found { items: Vec::new(), is_partial: false },
            (_, None) => self.connect().await?.search_people(text).await?,
            (_, Some(Attention::Locked)) => self.connect().await?.locked_people().await?,
            (_, Some(Attention::Expiring)) => self.connect().await?.expiring_people().await?,
        };
        let (blocked, now) = (self.failures.blocked(), Timestamp::now());
        let matched = |name: String, display_name, mail, source, mut standing: Standing| {
            standing.locked |= blocked.contains(&Subject::account(&name));
            let obstacles = standing.obstacles().into_iter().map(|it| it.kind).collect();
            Match { name, display_name, mail, source, obstacles, expires_at: standing.expires_soon(now) }
        };

        let mut stored = Vec::new();
        if filter.only == Some(Attention::Locked) {
            for subject in blocked.iter().take(MAX_PAGE_ITEMS as usize) {
                let Subject::Account(name) = subject else { continue };
                let Some(person) = self.store.person(name).await? else { continue };
                stored.push((person.clone(), self.store.particulars(person.key).await?));
            }
        } else if filter.only.is_none() {
            let page = self.store.people_with_particulars(text, &Paging::first(MAX_PAGE_ITEMS)).await?;
            is_partial |= page.next.is_some();
            stored = page.items;
        }
        let mut profiles: BTreeMap<_, _> = profiles.into_iter().map(|it| (it.name.to_lowercase(), it)).collect();
        let mut items = Vec::new();
        for (person, particulars) in stored {
            let profile = profiles.remove(&person.name.to_lowercase()).filter(|_| person.source == Source::Directory);
            // What the portal remembers of someone says nothing of their state, so it is listed only to be deleted.
            let is_missing = person.source == Source::Directory && profile.is_none() && filter.only.is_none();
            if is_missing && !person.name.eq_ignore_ascii_case(text) {
                continue;
            }
            let standing = standing(&person, &particulars, profile.as_ref().map(|it| &it.standing));
            let mail = profile.map_or(particulars.mail, |it| it.mail);
            let mut it = matched(person.name, person.display_name, mail, person.source, standing);
            it.obstacles.extend((person.disabled && particulars.is_suspension).then_some(ObstacleKind::Suspended));
            it.obstacles.extend(is_missing.then_some(ObstacleKind::NotInDirectory));
            items.push(it);
        }
        items.extend(
            profiles.into_values().map(|it| matched(it.name, it.display_name, it.mail, Source::Directory, it.standing)),
        );

        let text = text.to_lowercase();
        if filter.only.is_some() {
            let all_of =
                |it: &Match| format!("{} {} {}", it.name, it.display_name, it.mail.as_deref().unwrap_or_default());
            items.retain(|it| text.split_whitespace().all(|word| all_of(it).to_lowercase().contains(word)));
        }
        let end_of = |it: &Match| it.expires_at.filter(|_| filter.only == Some(Attention::Expiring));
        items.sort_by_cached_key(|it| (it.name.to_lowercase() != text, end_of(it), it.name.to_lowercase()));
        Matches::page(Found { items, is_partial }, paging)
    }
}
