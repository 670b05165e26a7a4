//! Which apps there are, and who is offered them. Of those with one name, a published app comes first.

mod forms;
mod ondemand;
mod publishing;
mod recent;
mod survey;
mod templates;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::forms::AppPreview;
pub use self::forms::blame_field;
use self::ondemand::{LISTING_KEPT, Shelf};
pub use self::publishing::PublishedApp;
use self::recent::Recent;
use self::survey::{Found, SURVEY_KEPT, Survey};
pub use self::templates::Templates;
use super::{Action, Caller, Error, Result, Service};
use crate::config::apps::{AppsConfig, OnDemandConfig};
use crate::config::head::HeadConfig;
use crate::formats::app::{DEFINITION_FILE, Definition, SCRIPT_FILE};
use crate::formats::ondemand::{Entry, Form};
use crate::model::app::{App, AppFiles, AppSource, Mistake, Publication, Values, Way};
use crate::model::personal_template::PersonalTemplate;
use crate::model::shorten;
use crate::model::spec::{Environment, JobSpec};

#[derive(rust_embed::Embed)]
#[folder = "apps/"]
struct Shipped;

static SHIPPED: LazyLock<BTreeMap<String, AppFiles>> = LazyLock::new(|| {
    let text =
        |name: &str, file: &str| Some(String::from_utf8_lossy(&Shipped::get(&format!("{name}/{file}"))?.data).into());
    let app = |path: &str| {
        let name = path.strip_suffix(DEFINITION_FILE)?.strip_suffix('/')?;
        Some((name.into(), AppFiles { definition: text(name, DEFINITION_FILE)?, script: text(name, SCRIPT_FILE)? }))
    };
    Shipped::iter().filter_map(|path| app(&path)).collect()
});

fn shipped_names() -> impl Iterator<Item = &'static str> {
    SHIPPED.keys().map(String::as_str)
}

pub(super) struct Apps {
    config: AppsConfig,
    ondemand: OnDemandConfig,
    /// What the commands of the default cluster need, if that is Slurm.
    slurm_variables: Environment,
    surveys: Recent<Survey>,
    modules: Recent<Vec<String>>,
    shelves: Recent<Shelf>,
    forms: Recent<Form>,
    composed: Recent<Vec<Result<PersonalTemplate, String>>>,
}

impl Apps {
    pub fn new(config: &HeadConfig) -> Self {
        let mut slurm_variables = config.clusters[0].env.clone();
        slurm_variables
            .extend(config.clusters[0].path.iter().map(|path| ("PATH".into(), format!("{path}:/usr/bin:/bin"))));
        let (surveys, modules, shelves, forms, composed) = Default::default();
        Self {
            config: config.apps.clone(),
            ondemand: config.ondemand.clone(),
            slurm_variables,
            surveys,
            modules,
            shelves,
            forms,
            composed,
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Catalogue {
    /// By category and title.
    pub items: Vec<App>,
    /// Always null.
    pub next: Option<String>,
    /// Why some may be missing.
    pub problems: Vec<String>,
}

/// An interactive app's job, ready to be submitted.
pub struct Prepared {
    pub app: App,
    pub cluster: String,
    /// It has a `script`, for bash.
    pub spec: JobSpec,
    pub way: Way,
    /// Those that are remembered, and are not the defaults.
    pub values: Values,
}

enum Source {
    Native(Box<Definition>),
    OnDemand(App, Box<Entry>),
}

impl Source {
    fn app(&self) -> &App {
        match self {
            Self::Native(definition) => &definition.app,
            Self::OnDemand(app, _) => app,
        }
    }
}

/// None if it is neither published nor shipped.
fn native(name: &str, publication: Option<&Publication>) -> Option<Result<Definition, Mistake>> {
    let published = publication.and_then(|it| it.files.as_ref()).map(|files| (AppSource::Published, files));
    let (source, files) = published.or(SHIPPED.get(name).map(|files| (AppSource::Shipped, files)))?;
    Some(Definition::read(name, source, files).map_err(|mut mistakes| mistakes.remove(0)))
}

impl Service {
    /// Those that are published to the caller, and whose programs they have on some cluster.
    pub async fn apps(&self, caller: &Caller) -> Result<Catalogue> {
        caller.permit(Action::SubmitJob)?;
        let publications: BTreeMap<_, _> = self.store.publications().await?.into_iter().collect();
        let (sources, mut problems) = self.all_apps(caller, &publications, LISTING_KEPT).await;
        let mut items = Vec::new();
        for source in &sources {
            let is_offered = async {
                let is_for_them = self.is_published_to(caller, publications.get(&source.app().name)).await?;
                match source {
                    Source::Native(it) if is_for_them => {
                        self.first_cluster_with(caller, it).await.map(|it| it.is_some())
                    }
                    _ => Ok(is_for_them),
                }
            };
            match is_offered.await {
                Ok(is_offered) => items.extend(is_offered.then(|| source.app().clone())),
                Err(error @ Error::Internal(_)) => return Err(error),
                Err(error) => problems.push(error.to_string()),
            }
        }
        items
            .sort_by_cached_key(|app| (app.category.is_empty(), app.category.to_lowercase(), app.title.to_lowercase()));
        Ok(Catalogue { items, next: None, problems: BTreeSet::from_iter(problems).into_iter().collect() })
    }

    /// With what is amiss. Only administrators hear of mistakes in single apps.
    async fn all_apps(
        &self,
        caller: &Caller,
        publications: &BTreeMap<String, Publication>,
        age: Duration,
    ) -> (Vec<Source>, Vec<String>) {
        let (shelf, mut problems) = match self.ondemand_apps(caller, age).await {
            Ok(shelf) => (shelf, Vec::new()),
            Err(error) => (Arc::default(), vec![format!("The apps of Open OnDemand cannot be listed. {error}")]),
        };
        let names = SHIPPED.keys().chain(publications.keys()).chain(shelf.apps.keys());
        let (mut sources, mut mistakes) = (Vec::new(), Vec::from_iter(shelf.mistakes.iter().map(Mistake::to_string)));
        for name in names.collect::<BTreeSet<_>>() {
            match native(name, publications.get(name)) {
                Some(Ok(definition)) => sources.push(Source::Native(definition.into())),
                Some(Err(mistake)) => mistakes.push(format!("{name}/{mistake}")),
                None => {
                    sources.extend(shelf.apps.get(name).map(|it| Source::OnDemand(it.app(name), it.clone().into())))
                }
            }
        }
        problems.extend(mistakes.into_iter().filter(|_| caller.may(Action::PublishApps)));
        (sources, problems)
    }

    /// Those of all apps, one a line.
    async fn required_programs(&self) -> Result<String> {
        let publications = self.store.publications().await?;
        let apps = shipped_names().map(|name| native(name, None));
        let apps = apps.chain(publications.iter().map(|(name, it)| native(name, Some(it)))).flatten().flatten();
        Ok(Vec::from_iter(apps.flat_map(|it| it.requires.concat()).collect::<BTreeSet<_>>()).join("\n"))
    }

    /// One that is not published to the caller does not exist for them. Its programs are not looked for.
    async fn find_app(&self, caller: &Caller, name: &str) -> Result<Source> {
        let publication = self.store.publication(name).await?;
        let missing = || Error::NotFound(format!("There is no app named {:?} for you.", shorten(name, 70)));
        if !self.is_published_to(caller, publication.as_ref()).await? {
            return Err(missing());
        }
        if let Some(definition) = native(name, publication.as_ref()) {
            return Ok(Source::Native(definition?.into()));
        }
        for age in [SURVEY_KEPT, Duration::ZERO] {
            if let Some(entry) = self.ondemand_apps(caller, age).await?.apps.get(name) {
                return Ok(Source::OnDemand(entry.app(name), entry.clone().into()));
            }
        }
        Err(missing())
    }

    async fn is_published_to(&self, caller: &Caller, publication: Option<&Publication>) -> Result<bool> {
        let Some(Publication { members, hidden, .. }) = publication else { return Ok(true) };
        let mut who = self.who(caller);
        if !hidden && !members.include(&who) && !members.groups.is_empty() && caller.person.account.is_some() {
            who.groups = self
                .survey(caller, &self.clusters[0].name, SURVEY_KEPT)
                .await?
                .all("group")
                .map(String::from)
                .collect();
        }
        Ok(!hidden && (members.is_empty() || members.include(&who)))
    }

    /// A cluster that cannot be asked is an error only if no other has the programs.
    async fn first_cluster_with(&self, caller: &Caller, app: &Definition) -> Result<Option<(&str, Found)>> {
        let asked = self.cluster_names().map(async |name| Ok((name, self.find_programs(caller, name, app).await?)));
        let mut failure = Ok(None);
        for answer in join_all(Vec::from_iter(asked)).await {
            match answer {
                Ok((name, Some(found))) => return Ok(Some((name, found))),
                Ok(_) => {}
                Err(error) => failure = Err(error),
            }
        }
        failure
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_shipped_app_has_a_mistake() {
        super::shipped_names().for_each(|name| _ = super::native(name, None).unwrap().unwrap());
    }
}
