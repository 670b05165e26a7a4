//! The job form, empty or filled from another job, a template or a file.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::Redirect;
use axum::routing::{get, post};
use serde::Deserialize;

use super::files::read_script;
use super::form::{Choice, Fields, choices, exact_memory, filled, number, priority_choices, word_choices};
use super::job_form::{self, write_environment, write_words};
use super::show::{Figure, Link};
use super::viewer::Viewer;
use crate::formats::hpc_pack::JobFile;
use crate::model::cluster::{Cluster, Feature, JobChoices, Licenses, check_features};
use crate::model::rulebook::DEFAULT_TEMPLATE;
use crate::model::settings::Settings;
use crate::model::spec::{JobSpec, Notify, TaskKind, TaskSpec, Unit};
use crate::model::sweep::Sweep;
use crate::model::typed::{write_dependencies, write_licenses};
use crate::model::units::exact_duration;
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::{Body, Query};

pub fn routes() -> Router<Portal> {
    Router::new().route("/jobs/new", get(form).post(submit)).route("/jobs/import", post(import))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Start {
    cluster: Option<String>,
    /// The id of a job to copy.
    clone: Option<i64>,
    command: String,
    work_dir: String,
    /// The path of a file to run as a script.
    script: String,
    /// The name of a personal template.
    template: String,
}

#[derive(Template, WebTemplate)]
#[template(path = "jobs/new.html")]
struct NewJob {
    viewer: Viewer,
    cluster: Cluster,
    offered: JobChoices,
    original: Option<i64>,
    /// Whether the original came from a command line, with its environment.
    has_environment: bool,
    spec: JobSpec,
    /// What "Add a task" adds.
    blank: TaskSpec,
    settings: Settings,
    priorities: Vec<Choice>,
    groups: Vec<String>,
    sends_mail: bool,
    /// About the file that it was filled from.
    warnings: Vec<String>,
}

async fn form(State(portal): State<Portal>, viewer: Viewer, Query(start): Query<Start>) -> Result<NewJob> {
    let (service, caller) = (&portal.service, &viewer.caller);
    let cluster = start.cluster.unwrap_or_else(|| "default".into());
    let spec = match start.clone {
        Some(id) => service.job_spec(caller, &cluster, id).await?,
        None if !start.template.is_empty() => {
            let job = service.personal_template(caller, &start.template).await?.job;
            JobSpec { work_dir: if start.work_dir.is_empty() { job.work_dir } else { start.work_dir }, ..job }
        }
        None if !start.script.is_empty() => {
            let (work_dir, name, script) = read_script(&service.files(caller, Some(&cluster))?, &start.script).await?;
            JobSpec { name, work_dir, tasks: vec![TaskSpec { script, ..TaskSpec::default() }], ..JobSpec::default() }
        }
        None => {
            let task = TaskSpec { command: start.command, ..TaskSpec::default() };
            JobSpec { work_dir: start.work_dir, tasks: vec![task], ..JobSpec::default() }
        }
    };
    let has_environment = match start.clone {
        Some(id) => service.carried_environment(caller, &cluster, id).await?.is_some(),
        None => false,
    };
    Ok(NewJob { original: start.clone, has_environment, ..filled_with(&portal, viewer, &cluster, spec).await? })
}

/// The page's script takes the form from the answer.
async fn import(portal: State<Portal>, viewer: Viewer, Query(start): Query<Start>, Body(file): Body) -> Result<NewJob> {
    let cluster = portal.service.describe_cluster(&viewer.caller, start.cluster.as_deref().unwrap_or("default"))?;
    let JobFile { mut spec, warnings, .. } = JobFile::read(&file)?.suited_to(&cluster.features);
    // The form has no fields for what the cluster cannot do, and would drop it unseen.
    check_features(&spec, &cluster.name, &cluster.features)?;
    spec.tasks.resize_with(spec.tasks.len().max(1), TaskSpec::default);
    let mut form = filled_with(&portal, viewer, &cluster.name, spec).await?;
    form.warnings.extend(warnings);
    Ok(form)
}

async fn filled_with(portal: &Portal, viewer: Viewer, cluster: &str, spec: JobSpec) -> Result<NewJob> {
    let (service, caller) = (&portal.service, &viewer.caller);
    spec.check_repeatable()?;
    let settings = service.settings(caller)?;
    let highest = viewer.highest_priority(&settings);
    let offered = service.job_choices(caller, cluster).await?;
    let mut priorities = priority_choices(highest, spec.priority.unwrap_or_default().min(highest));
    let too_high = spec.priority.filter(|asked| *asked > highest);
    let lowered = too_high.map(|asked| format!("Its priority is lowered from {asked} to {highest}, your highest."));
    // A template may have a default of its own.
    if spec.priority.is_none() && !offered.templates.is_empty() {
        priorities.iter_mut().for_each(|it| it.chosen = false);
        priorities.splice(0..0, choices([("", "Default")], ""));
    }
    let groups = service.node_groups(caller, Some(cluster)).await?;
    Ok(NewJob {
        cluster: service.describe_cluster(caller, cluster)?,
        offered,
        viewer,
        original: None,
        has_environment: false,
        spec,
        blank: TaskSpec::default(),
        settings,
        priorities,
        groups,
        sends_mail: service.sends_mail(),
        warnings: lowered.into_iter().collect(),
    })
}

impl NewJob {
    /// What an empty field stands for.
    fn default(&self, of_site: String) -> String {
        match self.cluster.has(Feature::SiteDefaults) {
            _ if !self.offered.templates.is_empty() => "Default".into(),
            true => of_site,
            false => "Slurm's default".into(),
        }
    }

    fn default_cores(&self) -> String {
        self.default(self.settings.default_cores.to_string())
    }

    fn default_memory(&self) -> String {
        let per_core = self.settings.default_memory_per_core_mb;
        self.default(per_core.map_or("Its cores' share".into(), |megabytes| format!("{} a core", megabytes.memory())))
    }

    fn default_time_limit(&self) -> String {
        self.default(self.settings.default_time_limit_seconds.map_or("None".into(), exact_duration))
    }

    /// For the time limit, and for the most cores at once.
    fn limit_hints(&self) -> (&'static str, &'static str) {
        match self.cluster.has(Feature::Partitions) {
            true => ("For each run, such as 2 h.", "Only for a job that is one sweep."),
            false => ("For the whole job, such as 2 h.", "Over all its runs."),
        }
    }

    fn default_output(&self) -> &'static str {
        if self.cluster.has(Feature::KeptOutput) { "Kept by the portal" } else { "slurm-{job}.out" }
    }

    fn templates(&self) -> Vec<Choice> {
        let is_named = |name: &&String| !name.eq_ignore_ascii_case(DEFAULT_TEMPLATE);
        let chosen = Some(&self.spec.template).filter(is_named).map_or("", String::as_str);
        offer("Default", self.offered.templates.iter().filter(is_named), chosen)
    }

    fn has_groups(&self) -> bool {
        self.cluster.has(Feature::NodeGroups) && !(self.groups.is_empty() && self.spec.node_groups.is_empty())
    }

    fn group_matches(&self) -> Vec<Choice> {
        choices(
            [("all", "All of its groups"), ("any", "Any of its groups"), ("uniform", "One and the same group")],
            self.spec.group_match,
        )
    }

    fn node_orders(&self) -> Vec<Choice> {
        let by_cores = [
            ("fullest", "The fullest nodes"),
            ("most_cores", "Those with most cores"),
            ("fewest_cores", "Those with fewest cores"),
        ];
        let by_memory = [("most_memory", "Those with most memory"), ("least_memory", "Those with least memory")];
        choices(by_cores.into_iter().chain(by_memory), self.spec.node_order)
    }

    fn preemptable(&self) -> Vec<Choice> {
        choices([("", "As the site says"), ("true", "Yes"), ("false", "No")], filled(self.spec.preemptable, bool::from))
    }

    fn licenses_hint(&self) -> String {
        let free = |it: &Licenses| format!("{} ({} of {} free)", it.name, it.count.saturating_sub(it.in_use), it.count);
        Vec::from_iter(self.cluster.status.licenses.iter().map(free)).join(", ")
    }

    fn retries(&self) -> String {
        filled(Some(self.spec.retries).filter(|retries| *retries > 0), u32::from)
    }

    fn has_placement(&self) -> bool {
        let it = &self.spec;
        let counts = (it.unit, it.min_units, it.max_units, it.preemptable, it.exclusive, it.single_node);
        let choice =
            (it.group_match, it.node_order, it.node_filter, it.nodes.len(), it.excluded_nodes.len(), it.licenses.len());
        (counts, choice) != Default::default()
    }

    fn has_conduct(&self) -> bool {
        let it = &self.spec;
        let flags = it.held || it.run_until_canceled || it.fail_on_task_failure || it.run_dependents_anyway;
        flags
            || it.hold_until.is_some()
            || it.retries > 0
            || !it.depends_on.is_empty()
            || !it.valid_exit_codes.is_empty()
    }

    fn partitions(&self) -> Vec<Choice> {
        let partitions = &self.offered.partitions;
        let mut all = offer("Default", partitions.iter().map(|it| &it.name), &self.spec.partition);
        for (choice, partition) in all[1..].iter_mut().zip(partitions) {
            let limit = partition.max_time_seconds.map(|limit| format!("up to {}", limit.duration()));
            let free = (partition.cores > 0)
                .then(|| format!("{} free", partition.cores.saturating_sub(partition.cores_in_use).of("core")));
            let notes: Vec<_> =
                partition.default.then(|| "default".into()).into_iter().chain(limit).chain(free).collect();
            if !notes.is_empty() {
                choice.label += &format!(" ({})", notes.join(", "));
            }
        }
        all
    }
}

/// A copy's own choice is offered even if it is no longer among the names, and left for the scheduler to refuse.
fn offer<'a>(unset: &str, names: impl IntoIterator<Item = &'a String>, chosen: &'a str) -> Vec<Choice> {
    let mut names: Vec<_> = names.into_iter().map(String::as_str).filter(|name| !name.is_empty()).collect();
    names.extend((!chosen.is_empty() && !names.contains(&chosen)).then_some(chosen));
    choices([("", unset)].into_iter().chain(names.into_iter().map(|name| (name, name))), chosen)
}

/// The fields of one task.
#[derive(Template)]
#[template(path = "jobs/new_task.html")]
struct TaskFields<'a> {
    index: usize,
    task: &'a TaskSpec,
    cluster: &'a Cluster,
    sweep: Sweep,
}

impl askama::filters::HtmlSafe for TaskFields<'_> {}

impl<'a> TaskFields<'a> {
    fn new(index: usize, task: &'a TaskSpec, cluster: &'a Cluster) -> Self {
        Self { index, task, cluster, sweep: task.sweep.unwrap_or(Sweep { start: 1, end: 100, step: 1 }) }
    }

    fn at(&self, field: &str) -> String {
        format!("tasks[{}].{field}", self.index)
    }

    fn has_own_options(&self) -> bool {
        let TaskSpec { name, command, script, sweep, asterisk, depends_on, .. } = self.task.clone();
        *self.task != TaskSpec { name, command, script, sweep, asterisk, depends_on, ..TaskSpec::default() }
    }

    fn kinds(&self) -> Vec<Choice> {
        let work = [(TaskKind::Basic, "Once, or for each value"), (TaskKind::Service, "As a service, on each unit")];
        let care = [(TaskKind::NodePrep, "On each node, first"), (TaskKind::NodeRelease, "On each node, last")];
        choices(work.into_iter().chain(care), self.task.kind)
    }
}

async fn submit(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<Redirect> {
    let (mut spec, key) = (job_form::read(&fields)?, fields.stated("idempotency_key"));
    let cluster = fields.text("cluster");
    if let Some(original) = fields.optional("environment_of", number)? {
        spec.base_env = portal.service.carried_environment(&caller, &cluster, original).await?;
    }
    let job = portal.service.submit(&caller, &cluster, spec, key).await?.job;
    Ok(Redirect::to(&job.url()))
}
