//! Personal templates: those that someone has saved, and those of the Job Composer, which are read where they lie.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ondemand::LISTING_KEPT;
use super::survey::account_of;
use crate::formats::personal_template::{MANIFEST_FILE, Manifest};
use crate::link::script::Script;
use crate::model::personal_template::{MAX_TEMPLATE_BYTES, PersonalTemplate};
use crate::model::spec::JobSpec;
use crate::model::{Invalid, bash, os_text, shorten};
use crate::service::{Action, Caller, Error, Result, Service};

const MAX_TEMPLATES: usize = 100;
const OWN_FOLDER: &str = "~/ondemand/data/sys/myjobs/templates";
/// Twice that of the copying, which leaves time to clear up.
const COPY_TIME_LIMIT: Duration = Duration::from_secs(100);
/// Prints the new folder. What is copied may have been read-only.
const COPY: &str = r#"[[ -d $FROM ]] || { echo "$FROM is not there"; exit 1; }
mkdir -p ~/jobs && cd ~/jobs || exit
number=1
while [[ -e ${FROM##*/}-$number ]]; do ((number += 1)); done
to=$PWD/${FROM##*/}-$number
mkdir "$to" || exit
if timeout --foreground 50 cp -RH "$FROM/." "$to"; then chmod -R u+w "$to" && rm -f "$to/manifest.yml" && printf %s "$to"
else (($? == 124)) && echo 'it ran out of time'; chmod -R u+w "$to"; rm -rf "$to"; exit 1; fi"#;

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Templates {
    /// The caller's own, by name.
    pub items: Vec<PersonalTemplate>,
    /// Always null.
    pub next: Option<String>,
    /// Those of Open OnDemand's Job Composer.
    pub composer: Vec<PersonalTemplate>,
    /// Why some of those are missing.
    pub problems: Vec<String>,
}

impl Service {
    pub async fn personal_templates(&self, caller: &Caller) -> Result<Templates> {
        caller.permit(Action::KeepTemplates)?;
        let mut all =
            Templates { items: self.store.personal_templates(caller.person.key).await?, ..Templates::default() };
        let found =
            async { self.apps.composed.get([account_of(caller)?, "", ""], LISTING_KEPT, self.composed(caller)).await };
        match found.await {
            Ok(found) => {
                for found in found.iter().cloned() {
                    match found {
                        Ok(it) if all.items.iter().chain(&all.composer).any(|own| is_named(own, &it.name)) => {
                            all.problems.push(format!(
                                "{} is left out, since another template is named {}.",
                                it.files_from, it.name
                            ));
                        }
                        Ok(template) => all.composer.push(template),
                        Err(why) => all.problems.push(why),
                    }
                }
            }
            Err(_) if self.apps.ondemand.template_folders.is_empty() => {}
            Err(error) => all.problems.push(format!("The Job Composer's templates cannot be listed. {error}")),
        }
        for template in all.items.iter_mut().chain(&mut all.composer) {
            template.cluster = self.cluster_of_id(&template.cluster).unwrap_or(&self.clusters[0].name).into();
        }
        Ok(all)
    }

    /// Its `cluster` is one of this portal's.
    pub async fn personal_template(&self, caller: &Caller, name: &str) -> Result<PersonalTemplate> {
        let Templates { items, composer, .. } = self.personal_templates(caller).await?;
        items.into_iter().chain(composer).find(|it| is_named(it, name)).ok_or_else(|| no_such(name))
    }

    /// A job as a template, which is not kept yet. Of one that was given to `sbatch`, Slurm is asked for the script.
    pub async fn template_of_job(&self, caller: &Caller, cluster: &str, id: i64) -> Result<PersonalTemplate> {
        let found = self.permitted_job(caller, Action::ReadJob, cluster, id).await?;
        let job = if found.facts.external && caller.person.account.as_ref() == Some(&found.account) {
            let script = self.cluster(cluster)?.backend.script_of(&found).await?.ok_or_else(|| {
                Error::Conflict(format!(
                    "Slurm has no script of job {id} any more. Open its file in the job form, and save that."
                ))
            })?;
            JobSpec { script, work_dir: self.store.job_spec(found.key).await?.work_dir, ..JobSpec::default() }
        } else {
            self.job_spec(caller, cluster, id).await?
        };
        job.check_repeatable()?;
        Ok(PersonalTemplate { name: found.name, cluster: found.cluster, job, ..PersonalTemplate::default() })
    }

    pub async fn save_template(
        &self,
        caller: &Caller,
        template: PersonalTemplate,
        replaces: bool,
    ) -> Result<PersonalTemplate> {
        let permit = caller.permit(Action::KeepTemplates)?;
        let (template, person) = (template.normalized()?, caller.person.key);
        // Held from here, so that the list cannot change meanwhile.
        let mut write = self.store.write().await?;
        let own = self.store.personal_templates(person).await?;
        match own.iter().any(|it| is_named(it, &template.name)) {
            true if !replaces => {
                let message =
                    format!("You have a template named {} already. Choose another name, or replace it.", template.name);
                return Err(Invalid::new("name", message).into());
            }
            false if own.len() >= MAX_TEMPLATES => {
                return Err(Error::Conflict(format!("You have {MAX_TEMPLATES} templates already. Remove one first.")));
            }
            _ => write.save_personal_template(person, &template).await?,
        }
        write.commit_with(permit.audit(format!("Saved the personal template {}", template.name))).await?;
        Ok(template)
    }

    pub async fn remove_template(&self, caller: &Caller, name: &str) -> Result<()> {
        let permit = caller.permit(Action::KeepTemplates)?;
        let mut write = self.store.write().await?;
        if !write.remove_personal_template(caller.person.key, name).await? {
            return Err(no_such(name));
        }
        Ok(write.commit_with(permit.audit(format!("Removed the personal template {name}"))).await?)
    }

    /// Gives it with a job that is ready to submit: if it has files, their new copy is the working folder.
    pub async fn use_template(&self, caller: &Caller, name: &str, cluster: Option<&str>) -> Result<PersonalTemplate> {
        let mut template = self.personal_template(caller, name).await?;
        template.cluster = self.cluster_name(cluster)?.map_or(template.cluster, String::from);
        if template.files_from.is_empty() {
            return Ok(template);
        }
        let permit = caller.permit(Action::ChangeFiles)?;
        let from = template.files_from.trim_end_matches('/');
        let script = Script { env: [("FROM".into(), from.into())].into(), ..Script::new(COPY, COPY_TIME_LIMIT) };
        let run = self.run_script(&self.surveyed_node(&template.cluster).await?, account_of(caller)?, &script).await?;
        if !run.end.is_success() {
            let why =
                Some(shorten(run.output.trim(), 500)).filter(|it| !it.is_empty()).unwrap_or(format!("it {}", run.end));
            return Err(Error::Conflict(format!("The template's files could not be copied: {why}.")));
        }
        self.audit(permit.audit(format!("Copy {from} to {}", shorten(&run.output, 300)))).await?;
        template.job.work_dir = run.output;
        Ok(template)
    }

    /// Each template, or what is wrong with it.
    async fn composed(&self, caller: &Caller) -> Result<Vec<Result<PersonalTemplate, String>>> {
        let folders = [OWN_FOLDER].into_iter().chain(self.apps.ondemand.template_folders.iter().map(String::as_str));
        let folders = Vec::from_iter(folders.map(|folder| format!("{}/*/", bash::path(folder)))).join(" ");
        let list = format!(
            "for it in {folders}; do [[ -r ${{it}}{MANIFEST_FILE} ]] && printf '%s %s %s\\n' \"$(printf %s \"${{it%/}}\" | encode)\" \
             \"$(head -c 16384 \"${{it}}{MANIFEST_FILE}\" | encode)\" \"$(ls \"$it\" | grep -E '[.](pbs|sh)$' | encode)\"; done | head -n {MAX_TEMPLATES}"
        );
        let mut wanted = Vec::new();
        for line in self.encoded_lines(caller, &list).await?.iter().take(MAX_TEMPLATES) {
            let [folder, manifest, files] = &line[..] else { continue };
            let manifest = Manifest::read(folder, manifest);
            wanted.push(
                manifest
                    .and_then(|it| Ok((format!("{folder}/{}", it.script_file(&Vec::from_iter(files.lines()))?), it))),
            );
        }
        let read =
            |(path, _): &(String, _)| format!("head -c {MAX_TEMPLATE_BYTES} {} | encode; echo\n", bash::word(path));
        let reading: String = wanted.iter().flatten().map(read).collect();
        let scripts = if reading.is_empty() { Vec::new() } else { self.encoded_lines(caller, &reading).await? };
        let mut scripts = scripts.into_iter().map(|line| line.concat());
        let mut template = |(path, manifest): (String, Manifest)| match scripts.next().filter(|it| !it.is_empty()) {
            Some(script) => manifest.template(script),
            None => Err(manifest.mistake(format!("Its script {path} is missing or empty."))),
        };
        Ok(wanted.into_iter().map(|it| it.and_then(&mut template).map_err(|it| it.to_string())).collect())
    }

    /// Runs commands that print lines of words, each made by `encode`.
    async fn encoded_lines(&self, caller: &Caller, commands: &str) -> Result<Vec<Vec<String>>> {
        let script =
            Script::new(format!("exec 2>/dev/null; encode() {{ base64 -w 0; }}\n{commands}"), Duration::from_secs(20));
        // Base64 adds a third.
        let script = Script { max_output_bytes: MAX_TEMPLATES * MAX_TEMPLATE_BYTES * 3 / 2, ..script };
        let node = self.surveyed_node(&self.clusters[0].name).await?;
        let output = self.run_script(&node, account_of(caller)?, &script).await?.output;
        let decode = |word: &str| {
            let bytes = BASE64_STANDARD.decode(word).unwrap_or_default();
            os_text::encode(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(&bytes))
        };
        // One that time has cut short has no end.
        let lines = output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        Ok(lines.map(|line| line.split(' ').map(decode).collect()).collect())
    }
}

fn is_named(template: &PersonalTemplate, name: &str) -> bool {
    template.name.to_lowercase() == name.to_lowercase()
}

fn no_such(name: &str) -> Error {
    Error::NotFound(format!("You have no template named {:?}.", shorten(name, 130)))
}
