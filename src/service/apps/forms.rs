//! Offering an app's form, following it as it is filled in, and making its job.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::survey::Found;
use super::{Prepared, Source, Way};
use crate::formats::app::Definition;
use crate::formats::ondemand::{CLUSTER, Form};
use crate::model::app::{AppChoice, AppField, AppForm, AppRequest, FieldKind, ListenOn, Resource, Settled, Values};
use crate::model::app::{checked, settle};
use crate::model::cluster::Feature;
use crate::model::spec::JobSpec;
use crate::model::{Invalid, units};
use crate::service::jobs::Accepted;
use crate::service::{Action, Caller, Error, Result, Service};

const FORM_KEPT: Duration = Duration::from_mins(10);

/// What a form's values come to.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AppPreview {
    #[serde(skip)]
    pub fields: Vec<Settled>,
    /// Of a batch form. A value that is refused is left out of it.
    pub script: Option<String>,
    /// The first field that is refused, such as `values.cores`, and why.
    pub field: Option<String>,
    pub refusal: Option<String>,
}

/// Lays the refusal of a job to the form's field that gave the value.
pub fn blame_field(error: Error) -> Error {
    let Error::Invalid(Invalid { field, message }) = error else { return error };
    let resource = match field.trim_start_matches("tasks[0].") {
        "memory_mb" => Some(Resource::Memory),
        "time_limit_seconds" => Some(Resource::TimeLimit),
        "node_groups" => Some(Resource::Partition),
        "name" => Some(Resource::JobName),
        "script" => return Invalid::new("script", message).into(),
        other => other.parse().ok(),
    };
    Invalid::new(resource.map_or(field, |it: Resource| format!("values.{it}")), message).into()
}

impl Service {
    /// It starts from the values of the launch `like`, or else from last time's. With no cluster, it is for that of
    /// last time, or else the first that has the app's programs.
    pub async fn app_form(
        &self,
        caller: &Caller,
        name: &str,
        cluster: Option<&str>,
        like: Option<&str>,
    ) -> Result<AppForm> {
        caller.permit(Action::SubmitJob)?;
        let source = self.find_app(caller, name).await?;
        let (last_cluster, last) = self.store.last_values(caller.person.key, name).await?.unzip();
        let asked = self.cluster_name(cluster)?.or(self.cluster_names().find(|it| last_cluster.as_deref() == Some(it)));
        let (app, cluster, introduction, is_unprotected, fields) = match source {
            Source::Native(definition) => {
                let (cluster, mut fields) = self.located(caller, &definition, asked).await;
                self.offer_resources(caller, &mut fields, &[(cluster, None)]).await?;
                let is_unprotected = definition.listen.is_some_and(|it| it.on == ListenOn::OpenPort);
                (definition.app, cluster, definition.introduction, is_unprotected, fields)
            }
            Source::OnDemand(app, entry) => {
                let form = self.ondemand_form(caller, &entry, Duration::ZERO).await?;
                let fields = self.offered_fields(caller, &form).await?;
                (app, self.clusters[0].name.as_str(), form.entry.description.clone(), form.is_unprotected, fields)
            }
        };
        let mut last = match like {
            Some(id) => self.own_launch(caller, id).await?.values,
            None => last.unwrap_or_default(),
        };
        last.retain(|name, _| fields.iter().any(|it| it.name == *name && it.remember));
        let start = |it: Settled| {
            let is_blanked = !it.is_shown && it.value.is_empty();
            let value =
                if is_blanked { last.get(&it.field.name).cloned().unwrap_or(it.field.default) } else { it.value };
            (it.field.name, value)
        };
        let values = settle(&fields, &last, Some("")).into_iter().map(start).collect();
        Ok(AppForm { app, cluster: cluster.into(), introduction, is_unprotected, fields, values })
    }

    /// A cluster, and the fields with the software that holds the app's programs as their default.
    async fn located<'a>(
        &'a self,
        caller: &Caller,
        app: &Definition,
        asked: Option<&'a str>,
    ) -> (&'a str, Vec<AppField>) {
        let mut fields = app.fields.clone();
        let found = match asked {
            Some(cluster) => self.find_programs(caller, cluster, app).await.map(|it| it.map(|it| (cluster, it))),
            None => self.first_cluster_with(caller, app).await,
        };
        let (cluster, found) = found.ok().flatten().unzip();
        let suggestion = match found {
            Some(Found::InEnvironment(path)) => Some((FieldKind::Environment, path)),
            Some(Found::InModule(name)) => Some((FieldKind::Modules, name)),
            _ => None,
        };
        if let Some((kind, value)) = suggestion {
            fields
                .iter_mut()
                .filter(|it| it.kind == kind && it.default.is_empty())
                .for_each(|it| it.default = value.clone());
        }
        (asked.or(cluster).unwrap_or(&self.clusters[0].name), fields)
    }

    async fn offered_fields(&self, caller: &Caller, form: &Form) -> Result<Vec<AppField>> {
        let ids = form.fields.iter().filter(|it| it.name == CLUSTER).flat_map(|it| match it.choices.is_empty() {
            true => vec![it.default.as_str()],
            false => it.choices.iter().map(|it| it.value.as_str()).collect(),
        });
        let clusters = Vec::from_iter(ids.filter_map(|id| Some((self.cluster_of_id(id).ok()?, Some(id)))));
        let mut fields = form.fields.clone();
        self.offer_resources(caller, &mut fields, &clusters).await?;
        Ok(fields)
    }

    /// Makes lists of partitions, projects and QOS, and hides what the clusters do not have. Each cluster may come with
    /// its value in the field [`CLUSTER`].
    async fn offer_resources(
        &self,
        caller: &Caller,
        fields: &mut [AppField],
        clusters: &[(&str, Option<&str>)],
    ) -> Result<()> {
        use Resource::{Gpus, Partition, Project, Qos};
        let is_open = |it: &&mut AppField| matches!(it.kind, FieldKind::Text | FieldKind::Number);
        let open = fields
            .iter_mut()
            .filter(is_open)
            .filter(|it| matches!(it.resource, Some(Partition | Project | Qos | Gpus)));
        let (mut open, mut has_gpus) = (Vec::from_iter(open), false);
        for (cluster, id) in if open.is_empty() { &[] } else { clusters } {
            // They can be typed while the scheduler is away.
            let Ok(offered) = self.job_choices(caller, cluster).await else { return Ok(()) };
            let mut partitions =
                Vec::from_iter(offered.partitions.iter().map(|it| (it.name.clone(), it.max_time_seconds)));
            if !self.cluster(cluster)?.has(Feature::Partitions) {
                partitions =
                    self.node_groups(caller, Some(cluster)).await?.into_iter().map(|name| (name, None)).collect();
            }
            has_gpus |= !offered.gpu_types.is_empty();
            for field in &mut open {
                let names = match field.resource {
                    Some(Partition) => partitions.clone(),
                    Some(Project) => offered.projects.iter().map(|name| (name.clone(), None)).collect(),
                    Some(Qos) => offered.qos.iter().map(|name| (name.clone(), None)).collect(),
                    _ => Vec::new(),
                };
                field.choices.extend(names.into_iter().filter(|it| !it.0.is_empty()).map(|(name, limit)| {
                    let limit = limit.map(|it| format!(" (up to {})", units::duration(it))).unwrap_or_default();
                    let when = id.iter().map(|id| (CLUSTER.into(), vec![id.to_string()])).collect();
                    AppChoice { when, ..AppChoice::new(&name, format!("{name}{limit}")) }
                }));
            }
        }
        for field in open {
            if !field.choices.is_empty() {
                field.kind = FieldKind::Choice;
                field.choices.splice(..0, (!field.required).then(|| AppChoice::new("", "Default")));
            } else if ["", "0"].contains(&&*field.default)
                && !field.required
                && !(has_gpus && field.resource == Some(Gpus))
            {
                // An account or a project need not be listed to be valid.
                if field.resource != Some(Project) {
                    (field.kind, field.remember) = (FieldKind::Hidden, false);
                }
            }
        }
        Ok(())
    }

    /// `changed` is as for [`settle`].
    pub async fn preview_app(
        &self,
        caller: &Caller,
        name: &str,
        request: &AppRequest,
        changed: Option<&str>,
    ) -> Result<AppPreview> {
        caller.permit(Action::SubmitJob)?;
        let source = self.find_app(caller, name).await?;
        let fields = match &source {
            Source::Native(definition) => definition.fields.clone(),
            Source::OnDemand(_, entry) => {
                let form = self.ondemand_form(caller, entry, FORM_KEPT).await?;
                // Another cluster has other partitions.
                if changed == Some(CLUSTER) { self.offered_fields(caller, &form).await? } else { form.fields.clone() }
            }
        };
        let fields = settle(&fields, &request.given(&fields)?, changed);
        let (mut refusal, mut script) = (checked(&fields).err(), None);
        if let Source::Native(definition) = &source {
            let fit = fields.iter().filter_map(|it| checked(std::slice::from_ref(it)).ok()).flatten().collect();
            match definition.script(&fit) {
                Ok(built) => script = definition.listen.is_none().then_some(built),
                Err(fault) => refusal = refusal.or(Some(fault)),
            }
        }
        let (field, refusal) = refusal.map(|it| (it.field, it.message)).unzip();
        Ok(AppPreview { fields, script, field, refusal })
    }

    /// Submits the job of a batch form.
    pub async fn submit_app(
        &self,
        caller: &Caller,
        name: &str,
        request: &AppRequest,
        key: Option<String>,
    ) -> Result<Accepted> {
        caller.permit(Action::SubmitJob)?;
        let definition = match self.find_app(caller, name).await? {
            Source::Native(definition) if definition.listen.is_none() => definition,
            _ => return Err(Error::Conflict(format!("{name} is an interactive app. Launch it."))),
        };
        let (cluster, spec, given) = self.native_job(&definition, request)?;
        let accepted = self.submit(caller, cluster, spec, key).await.map_err(blame_field)?;
        self.keep_values(caller, name, cluster, &definition.fields, given).await?;
        Ok(accepted)
    }

    /// Checks the values, remembers them, and makes the job. An app of Open OnDemand also gets its folder.
    pub async fn prepare_launch(&self, caller: &Caller, name: &str, request: &AppRequest) -> Result<Prepared> {
        caller.permit(Action::SubmitJob)?;
        if request.script.is_some() {
            return Err(Invalid::new("script", "Only a batch form's script can be changed.").into());
        }
        match self.find_app(caller, name).await? {
            Source::Native(definition) => {
                let batch =
                    || Error::Conflict(format!("{name} is a batch form, with nothing to connect to. Submit it."));
                let way = Way::Native(definition.listen.clone().ok_or_else(batch)?);
                let (cluster, spec, given) = self.native_job(&definition, request)?;
                let values = self.keep_values(caller, name, cluster, &definition.fields, given).await?;
                Ok(Prepared { app: definition.app, cluster: cluster.into(), spec, way, values })
            }
            Source::OnDemand(app, entry) => {
                let form = self.ondemand_form(caller, &entry, Duration::ZERO).await?;
                let mut given = request.given(&form.fields)?;
                if let Some(asked) =
                    self.cluster_name(request.cluster.as_deref())?.filter(|_| !given.contains_key(CLUSTER))
                {
                    let mut ids = form.fields.iter().filter(|it| it.name == CLUSTER).flat_map(|it| &it.choices);
                    let id = ids.find(|it| self.cluster_of_id(&it.value).is_ok_and(|it| it == asked));
                    given.extend(id.map(|it| (CLUSTER.into(), it.value.clone())));
                }
                let prepared = self.stage(caller, app, &form, checked(&settle(&form.fields, &given, None))?).await?;
                let values = self.keep_values(caller, name, &prepared.cluster, &form.fields, given).await?;
                Ok(Prepared { values, ..prepared })
            }
        }
    }

    fn native_job(&self, app: &Definition, request: &AppRequest) -> Result<(&str, JobSpec, Values)> {
        let cluster = self.cluster(request.cluster.as_deref().unwrap_or("default"))?;
        let given = request.given(&app.fields)?;
        let mut settled = settle(&app.fields, &given, None);
        // A script of one's own makes the fields that only built it needless.
        settled.retain(|it| request.script.is_none() || it.field.resource.is_some());
        let values = checked(&settled)?;
        let script = request.script.clone().map_or_else(|| app.script(&values), Ok)?;
        if script.trim().is_empty() {
            return Err(Invalid::new("script", "The script is empty.").into());
        }
        Ok((&cluster.name, app.job(script, &values, cluster.has(Feature::Partitions)), given))
    }

    /// Gives those of them that are not the defaults.
    async fn keep_values(
        &self,
        caller: &Caller,
        app: &str,
        cluster: &str,
        fields: &[AppField],
        mut given: Values,
    ) -> Result<Values> {
        let is_kept = |it: &AppField, value: &str| it.remember && it.read(value).is_ok();
        given.retain(|name, value| fields.iter().any(|it| it.name == *name && is_kept(it, value)));
        let last = self.store.last_values(caller.person.key, app).await?;
        if !given.is_empty() && last.is_none_or(|last| last.0 != cluster || last.1 != given) {
            let mut write = self.store.write().await?;
            write.save_last_values(caller.person.key, app, cluster, &given).await?;
            write.commit().await?;
        }
        given.retain(|name, value| fields.iter().any(|it| it.name == *name && it.read(value) != it.read(&it.default)));
        Ok(given)
    }
}
