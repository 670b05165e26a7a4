//! Open OnDemand's apps. Ruby renders them as the user, on a login node of the default cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;

use super::survey::account_of;
use super::{Prepared, Way, shipped_names};
use crate::formats::ondemand::{self, Entry, Form, Job, Listing, Question, RUBY_ARGUMENTS, Staged};
use crate::link::worker::{Ran, Request, Run};
use crate::model::app::{App, AppChoice, Mistake, Values};
use crate::model::shorten;
use crate::model::wildcard::is_like;
use crate::service::{Caller, Error, Result, Service};

const PATIENCE: Duration = Duration::from_secs(45);
const MAX_ANSWER_BYTES: u64 = 4 << 20;
pub(super) const LISTING_KEPT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Shelf {
    /// By name. One that is named like a shipped app has `-ood` after that.
    pub apps: BTreeMap<String, Entry>,
    pub mistakes: Vec<Mistake>,
}

impl From<Mistake> for Error {
    fn from(mistake: Mistake) -> Self {
        Self::Conflict(format!("This app needs an administrator's attention. {}", shorten(&mistake.to_string(), 2000)))
    }
}

impl Service {
    /// The page that leads into a launch, from the values of its `connection.yml`. It is the app's own, and may hold script.
    pub async fn ondemand_view(&self, account: &str, folder: &str, connection: &Values) -> Result<String> {
        let view: String = self.ask_ruby(account, Question::View { folder, values: connection }).await?;
        Ok(ondemand::view_html(&view))
    }

    /// Those whose folders the caller's account can read.
    pub(super) async fn ondemand_apps(&self, caller: &Caller, age: Duration) -> Result<Arc<Shelf>> {
        if self.apps.ondemand.app_folders.is_empty() {
            return Ok(Arc::default());
        }
        let account = account_of(caller)?;
        let ask = async {
            let Listing { apps, mistakes } = self.ask_ruby(account, Question::List { folder: None }).await?;
            let named = apps.into_iter().rev().map(|entry| match entry.name() {
                name if shipped_names().any(|it| it == name) => (name + "-ood", entry),
                name => (name, entry),
            });
            Ok(Shelf { apps: named.collect(), mistakes })
        };
        self.apps.shelves.get([account, "", ""], age, ask).await
    }

    /// Its ERB may run commands, so a page that is being filled in takes one of some `age`.
    pub(super) async fn ondemand_form(&self, caller: &Caller, entry: &Entry, age: Duration) -> Result<Arc<Form>> {
        let (account, Entry { folder, variant, .. }) = (account_of(caller)?, entry);
        let ask = async {
            let mut form = Form::read(self.ask_ruby(account, Question::Form { folder, variant }).await?)?;
            if form.module_fields().next().is_some() {
                let modules = self.modules(caller, &self.clusters[0].name).await?;
                for (wanted, field) in form.module_fields() {
                    let versions = modules.iter().filter_map(|it| Some((it, it.rsplit_once('/')?)));
                    let versions =
                        versions.filter(|(_, (name, _))| name.to_lowercase().replace(['-', '/'], "_") == wanted);
                    let usual = versions.clone().take(1).map(|(_, (name, _))| AppChoice::new(name, "Default"));
                    field.choices =
                        usual.chain(versions.map(|(whole, (_, version))| AppChoice::new(whole, version))).collect();
                }
            }
            form.complete(&self.ondemand_ids(&form.clusters)?);
            Ok(form)
        };
        self.apps.forms.get([account, folder, variant], age, ask).await
    }

    pub(super) async fn stage(&self, caller: &Caller, app: App, form: &Form, values: Values) -> Result<Prepared> {
        let (Entry { folder, variant, .. }, values) = (&form.entry, &form.context(values));
        let staged: Staged =
            self.ask_ruby(account_of(caller)?, Question::Stage { folder, variant, values, into: None }).await?;
        let Job { spec, is_vnc, .. } = Job::of(&staged, &app.title, values)?;
        let cluster = self.cluster_of_id(&staged.cluster)?.into();
        Ok(Prepared { app, cluster, spec, way: Way::OnDemand { folder: staged.folder, is_vnc }, values: Values::new() })
    }

    /// The ids that fit a form's. Where none does, a portal's only cluster stands for the form's first.
    fn ondemand_ids(&self, patterns: &[String]) -> Result<Vec<String>> {
        let renamed = &self.apps.ondemand.clusters;
        let own = self.cluster_names().filter(|name| renamed.values().all(|it| it != name));
        let known = Vec::from_iter(renamed.keys().map(String::as_str).chain(own));
        let mut ids = Vec::<String>::new();
        for pattern in if patterns.is_empty() { vec!["*"] } else { patterns.iter().map(String::as_str).collect() } {
            let more = Vec::from_iter(known.iter().filter(|id| is_like(pattern, id) && ids.iter().all(|it| it != *id)));
            ids.extend(more.into_iter().map(|id| id.to_string()));
        }
        match patterns.first().filter(|_| ids.is_empty()) {
            Some(first) => self.cluster_of_id(first).map(|_| vec![first.clone()]),
            None => Ok(ids),
        }
    }

    pub(super) fn cluster_of_id(&self, id: &str) -> Result<&str> {
        let name = self.apps.ondemand.clusters.get(id).map_or(id, String::as_str);
        let found = self.cluster_names().find(|it| *it == name || self.clusters.len() == 1);
        found.ok_or_else(|| {
            let id = shorten(id, 70);
            Error::Conflict(format!(
                "The app names the cluster {id:?}. An administrator can add that to ondemand.clusters."
            ))
        })
    }

    async fn ask_ruby<T: DeserializeOwned>(&self, account: &str, question: Question<'_>) -> Result<T> {
        let (site, node) = (&self.apps.ondemand, self.surveyed_node(&self.clusters[0].name).await?);
        // Forms often ask Slurm for their choices.
        let env = self.apps.slurm_variables.clone();
        let (path, program) = site.ruby.as_deref().and_then(|it| it.rsplit_once('/')).unzip();
        let run = Run {
            program: program.unwrap_or("ruby").into(),
            path: path.map(String::from),
            args: RUBY_ARGUMENTS.map(String::from).into(),
            env,
            folder: "/".into(),
            input: question.input(site),
            enough: None,
            max_output_bytes: MAX_ANSWER_BYTES,
            patience_ms: PATIENCE.as_millis() as u64,
        };
        let (ran, stream) = self.ask_worker::<Ran>(&node, account, &Request::Run(run)).await?;
        let (ran, mut output) = (ran?, Vec::new());
        if ran.is_cut {
            return Err(
                Mistake::new("ruby", None, format!("It rendered more than {} MiB.", MAX_ANSWER_BYTES >> 20)).into()
            );
        }
        _ = tokio::time::timeout(PATIENCE, stream.take(ran.length.min(MAX_ANSWER_BYTES)).read_to_end(&mut output))
            .await;
        Ok(ondemand::answer(&output, &ran.errors)?)
    }
}
