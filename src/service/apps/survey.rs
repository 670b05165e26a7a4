//! What one account has on a cluster: groups, programs, environments, images and modules. A login node is asked.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::formats::app::Definition;
use crate::link::script::Script;
use crate::model::app::FieldKind;
use crate::model::node::Node;
use crate::model::software::{FoundEnvironment, SoftwareChoices};
use crate::service::{Action, Caller, Error, Result, Service};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: usize = 2 << 20;
const MAX_FOUND: usize = 500;
const MAX_MODULES: usize = 20_000;
pub(super) const SURVEY_KEPT: Duration = Duration::from_mins(1);
/// Listing them can take seconds, and they seldom change.
const MODULES_KEPT: Duration = Duration::from_mins(5);
const RUNTIMES: [&str; 2] = ["apptainer", "singularity"];

/// What `survey.sh` said.
pub(super) struct Survey(Vec<(String, String)>);

/// Where an app's programs are.
pub(super) enum Found {
    OnPath,
    InEnvironment(String),
    InModule(String),
}

impl Survey {
    pub fn all<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |it| it.0 == kind).map(|it| it.1.as_str()).take(MAX_FOUND)
    }
}

impl Service {
    /// What the caller's jobs can run in.
    pub async fn software(&self, caller: &Caller, cluster: &str) -> Result<SoftwareChoices> {
        caller.permit(Action::SubmitJob)?;
        let cluster = &self.cluster(cluster)?.name;
        let found = tokio::try_join!(self.survey(caller, cluster, Duration::ZERO), self.modules(caller, cluster));
        let (survey, modules) = match found {
            Ok(found) => found,
            Err(error) => return Ok(SoftwareChoices { problem: error.to_string(), ..SoftwareChoices::default() }),
        };
        let environments = [("conda", true), ("venv", false)].into_iter().flat_map(|(kind, is_conda)| {
            survey.all(kind).map(move |path| FoundEnvironment { path: path.into(), is_conda })
        });
        let mut programs = survey.all("program").chain(modules.iter().filter_map(|name| name.split('/').next()));
        let runs_images = programs.any(|name| RUNTIMES.contains(&name));
        let images = survey.all("image").filter(|_| runs_images).map(String::from).collect();
        Ok(SoftwareChoices {
            environments: environments.collect(),
            runs_images,
            images,
            modules: modules.to_vec(),
            problem: String::new(),
        })
    }

    /// None if the caller lacks a program that it requires.
    pub(super) async fn find_programs(
        &self,
        caller: &Caller,
        cluster: &str,
        app: &Definition,
    ) -> Result<Option<Found>> {
        if app.requires.is_empty() {
            return Ok(Some(Found::OnPath));
        }
        let survey = self.survey(caller, cluster, SURVEY_KEPT).await?;
        let is_on_path = |any: &&Vec<String>| survey.all("program").any(|found| any.iter().any(|it| it == found));
        let missing = Vec::from_iter(app.requires.iter().filter(|any| !is_on_path(any)));
        if missing.is_empty() || app.fields.iter().all(|it| it.kind != FieldKind::Modules) {
            return Ok(missing.is_empty().then_some(Found::OnPath));
        }
        let has_all = |has: &dyn Fn(&str) -> bool| missing.iter().all(|any| any.iter().any(|program| has(program)));
        let holds =
            |path: &str, program: &str| survey.all("within").any(|it| it.split_once('\t') == Some((program, path)));
        let mut environments = survey.all("conda").chain(survey.all("venv"));
        if let Some(path) = environments.find(|path| has_all(&|program| holds(path, program))) {
            return Ok(Some(Found::InEnvironment(path.into())));
        }
        let plain = |name: &str| name.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
        let modules = self.modules(caller, cluster).await?;
        let mut names = modules.iter().filter_map(|name| name.split('/').next());
        let module = names.find(|name| has_all(&|program| [program, &app.app.name].map(plain).contains(&plain(name))));
        Ok(module.map(|name| Found::InModule(name.into())))
    }

    pub(super) async fn survey(&self, caller: &Caller, cluster: &str, age: Duration) -> Result<Arc<Survey>> {
        let (account, node) = (account_of(caller)?, self.surveyed_node(cluster).await?);
        let ask = async {
            let mut script = at_login(crate::model::bash::split_header(include_str!("survey.sh")).1);
            script.env = [
                ("WANTED".into(), self.required_programs().await?),
                ("FOLDERS".into(), self.apps.config.software_folders.join("\n")),
            ]
            .into();
            let output = self.run_script(&node, account, &script).await?.output;
            let said = output.lines().filter_map(|line| line.strip_prefix("found ")?.split_once('\t'));
            Ok(Survey(said.map(|(kind, value)| (kind.into(), value.into())).collect()))
        };
        self.apps.surveys.get([account, cluster, ""], age, ask).await
    }

    pub(super) async fn modules(&self, caller: &Caller, cluster: &str) -> Result<Arc<Vec<String>>> {
        let (account, node) = (account_of(caller)?, self.surveyed_node(cluster).await?);
        let script = at_login("type module &>/dev/null && LMOD_PAGER=none MODULES_PAGER= module -t avail");
        let ask = async { Ok(module_names(&self.run_script(&node, account, &script).await?.output)) };
        self.apps.modules.get([account, cluster, ""], MODULES_KEPT, ask).await
    }

    pub(super) async fn surveyed_node(&self, cluster: &str) -> Result<Node> {
        let node = self.connected_login_node(cluster).await?;
        node.ok_or_else(|| {
            Error::Unavailable(format!(
                "Apps and software are found through a login node, and {cluster} has none connected."
            ))
        })
    }
}

pub(super) fn account_of(caller: &Caller) -> Result<&str> {
    caller.account(" to run apps as")
}

fn at_login(text: &str) -> Script {
    Script { logs_in: true, max_output_bytes: MAX_OUTPUT_BYTES, ..Script::new(text, TIME_LIMIT) }
}

/// From the terse list of Lmod or Environment Modules, which also has folders, marks and messages.
fn module_names(listing: &str) -> Vec<String> {
    // Of one that is too long, the lines beside the gap are not whole.
    let start = listing.split_once(" left out]\n").and_then(|(start, _)| start.rsplitn(3, '\n').last());
    let names = start.unwrap_or(listing).lines().filter_map(|line| line.split(['(', '<']).next()).map(str::trim);
    let names = names.filter(|name| !name.is_empty() && !name.ends_with([':', '/']) && !name.contains(' '));
    names.map(String::from).collect::<BTreeSet<_>>().into_iter().take(MAX_MODULES).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_names_are_taken_from_a_list_of_modules() {
        let listing = "/opt/modules:\ngcc/\ngcc/12(default)\ngcc/9 <L>\n\nNo module(s) found!\nmpi(@mpi/4)\ngcc/12\n";
        assert_eq!(super::module_names(listing), ["gcc/12", "gcc/9", "mpi"]);
        assert_eq!(super::module_names("gcc/9\ngcc/1\n[2 MB left out]\npi/4\n"), ["gcc/9"]);
    }
}
