//! `nodehouse app check`: what is wrong in a folder, and what in it has no effect. It needs no portal.

use std::cmp::Reverse;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::app::read_files;
use super::input::read_text;
use super::personal_template::read_composed;
use super::screen::Screen;
use crate::config::apps::OnDemandConfig;
use crate::config::head::HeadConfig;
use crate::formats::app::{DEFINITION_FILE, Definition, SCRIPT_FILE};
use crate::formats::ondemand::{self, Entry, Form, Job, Listing, Question, RUBY_ARGUMENTS, Staged};
use crate::formats::personal_template::{MANIFEST_FILE, Manifest};
use crate::formats::sbatch::Script;
use crate::model::app::{AppField, AppKind, AppSource, Mistake, Values, checked, settle};
use crate::model::bash::is_bash;
use crate::model::{check_name, shorten, units};

#[derive(clap::Args)]
pub struct Options {
    folder: PathBuf,
    /// The head's settings, for their [ondemand]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
struct Report {
    /// What the folder holds, in words.
    found: Vec<String>,
    mistakes: Vec<Mistake>,
    warnings: Vec<Mistake>,
}

impl Options {
    pub(super) fn run(self, screen: &Screen) -> Result<()> {
        let (name, mut report) = (name_of(&self.folder)?, Report::default());
        let has = |pattern: &str| self.folder.join(pattern).exists();
        if has(DEFINITION_FILE) {
            report.native(&name, &self.folder)?;
        } else {
            ensure!(has(MANIFEST_FILE), "{} has neither {DEFINITION_FILE} nor {MANIFEST_FILE}", self.folder.display());
            let manifest = Manifest::read("", &read_text(&self.folder.join(MANIFEST_FILE))?);
            if has("form.yml") || has("form.yml.erb") || manifest.is_ok_and(|it| it.has_role()) {
                let site = self.config.as_deref().map(HeadConfig::load).transpose()?.unwrap_or_default().ondemand;
                report.batch_connect(&self.folder.canonicalize()?.to_string_lossy(), site)?;
            } else {
                report.composed(&self.folder)?;
            }
        }
        let (inside, count) = (format!("{}/", self.folder.canonicalize()?.display()), report.mistakes.len());
        for it in report.mistakes.iter_mut().chain(&mut report.warnings) {
            it.file = it.file.strip_prefix(&inside).unwrap_or(&it.file).into();
        }
        screen.say(serde_json::to_value(report)?, |Report { found, mistakes, warnings }| {
            let warnings = warnings.iter().map(|it| format!("warning: {it}"));
            let verdict = mistakes.is_empty().then(|| "It has no mistakes.".into());
            Vec::from_iter(
                found.into_iter().chain(warnings).chain(mistakes.iter().map(|it| it.to_string())).chain(verdict),
            )
            .join("\n")
        })?;
        ensure!(count == 0, "{} has {}", self.folder.display(), units::count(count as u64, "mistake"));
        Ok(())
    }
}

/// An app is named as its folder is.
pub(super) fn name_of(folder: &Path) -> Result<String> {
    let whole = folder.canonicalize().with_context(|| format!("cannot read {}", folder.display()))?;
    ensure!(whole.is_dir(), "{} is not a folder; name the one that holds it", folder.display());
    Ok(whole.file_name().unwrap_or_default().to_string_lossy().into())
}

impl Report {
    fn native(&mut self, name: &str, folder: &Path) -> Result<()> {
        self.mistakes.extend(check_name("name", name).err().map(|it| Mistake::new("The folder", None, it.message)));
        let others = folder.read_dir()?.flatten().map(|it| it.file_name().to_string_lossy().into_owned());
        for other in others.filter(|it| ![DEFINITION_FILE, SCRIPT_FILE].contains(&it.as_str()) && !it.starts_with('.'))
        {
            self.warnings.push(Mistake::new(&other, None, "Only app.toml and script.sh are published."));
        }
        let files = read_files(folder)?;
        match Definition::read(name, AppSource::Published, &files) {
            Ok(it) => {
                let kind = if it.app.kind == AppKind::Batch { "a batch form" } else { "an interactive app" };
                self.found.push(format!("{name} is {kind}: {}.", it.app.title));
                match it.script(&defaults(&it.fields)) {
                    Ok(script) => self.header(SCRIPT_FILE, &script),
                    Err(fault) => self.mistakes.push(Mistake::new(DEFINITION_FILE, None, fault.message)),
                }
                self.mistakes.extend(it.sample_scripts().find_map(|it| syntax_error(SCRIPT_FILE, &files.script, &it)));
            }
            Err(mistakes) => self.mistakes.extend(mistakes),
        }
        Ok(())
    }

    fn composed(&mut self, folder: &Path) -> Result<()> {
        match read_composed(folder)? {
            Ok(template) => {
                self.found.push(format!("It is a template of the Job Composer: {}.", template.name));
                let script = &template.job.tasks[0].script;
                self.header("Its script", script);
                self.mistakes.extend(syntax_error("Its script", script, script));
            }
            Err(mistake) => self.mistakes.push(mistake),
        }
        Ok(())
    }

    /// Renders it as a launch with the defaults would, into a folder that is then removed.
    fn batch_connect(&mut self, folder: &str, mut site: OnDemandConfig) -> Result<()> {
        // Its ERB runs as whoever checks it, who may trust their own files but not a stranger's.
        let stranger =
            ask::<Listing>(&site, Question::List { folder: Some(folder) })?.is_ok_and(|it| !it.mistakes.is_empty());
        site.owners.push(crate::agent::current_account()?);
        let listing = ask(&site, Question::List { folder: Some(folder) })?;
        let Listing { apps, mistakes } = listing.unwrap_or_else(|it| Listing { apps: Vec::new(), mistakes: vec![it] });
        if apps.is_empty() && mistakes.is_empty() {
            self.mistakes.push(Mistake::new(MANIFEST_FILE, None, "Only apps with role: batch_connect are supported."));
        }
        if stranger && mistakes.is_empty() {
            let message = "It is yours, so the portal uses it only if your account is among ondemand.owners.";
            self.warnings.push(Mistake::new("The folder", None, message));
        }
        self.mistakes.extend(mistakes);
        let scratch = std::env::temp_dir().join(format!("nodehouse-check-{}", &crate::link::secret::generate()[..16]));
        std::fs::create_dir(&scratch).with_context(|| format!("cannot make {}", scratch.display()))?;
        let tried = apps.iter().try_for_each(|entry| {
            self.found.push(format!("{} is a Batch Connect app: {}.", entry.name(), entry.title));
            let mistake = self.try_launch(&site, entry, &scratch.to_string_lossy())?.err();
            self.mistakes.extend(mistake.filter(|it| !self.mistakes.contains(it)));
            Ok(())
        });
        _ = std::fs::remove_dir_all(scratch);
        // Sub-apps share files, and so their warnings.
        for warning in std::mem::take(&mut self.warnings) {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        tried
    }

    fn try_launch(&mut self, site: &OnDemandConfig, entry: &Entry, into: &str) -> Result<Result<(), Mistake>> {
        let Entry { folder, variant, .. } = entry;
        let mut form = match ask(site, Question::Form { folder, variant })?.and_then(Form::read) {
            Ok(form) => form,
            Err(mistake) => return Ok(Err(mistake)),
        };
        form.complete(&form.clusters.first().cloned().map_or(vec!["main".into()], |id| vec![id]));
        self.warnings.append(&mut form.warnings);
        let values = &form.context(defaults(&form.fields));
        let staged = ask::<Staged>(site, Question::Stage { folder, variant, values, into: Some(into) })?;
        let (staged, mut job) = match staged.and_then(|it| Ok((Job::of(&it, &entry.title, values)?, it))) {
            Ok((job, staged)) => (staged, job),
            Err(mistake) => return Ok(Err(mistake)),
        };
        self.warnings.append(&mut job.warnings);
        self.header(&staged.file, &job.spec.script);
        self.mistakes.extend(syntax_error(&staged.file, "", &job.spec.script));
        for name in ["before.sh", "script.sh", "after.sh", "clean.sh"] {
            let sources = [".erb", ""].map(|end| format!("{folder}/template/{name}{end}"));
            let source = sources.iter().find_map(|file| Some((file, read_text(file.as_ref()).ok()?)));
            if let Some(((file, source), script)) = source.zip(read_text(&Path::new(&staged.folder).join(name)).ok()) {
                self.mistakes.extend(syntax_error(file, &source, &script));
            }
        }
        let main = Path::new(&staged.folder).join("script.sh");
        if job.spec.script.contains("\"./script.sh\" &")
            && rustix::fs::access(&main, rustix::fs::Access::EXEC_OK).is_err()
        {
            return Ok(Err(Mistake::new("template/script.sh", None, "It is missing, or not executable.")));
        }
        if job.is_vnc {
            return Ok(Ok(()));
        }
        let sample = [("host", "node1"), ("port", "8000"), ("password", "sample")];
        let values = &sample.map(|(name, value)| (name.into(), value.into())).into();
        Ok(ask::<String>(site, Question::View { folder: &staged.folder, values })?.map(drop))
    }

    /// What sbatch makes of a finished script, whose lines are not those of its file.
    fn header(&mut self, file: &str, script: &str) {
        let about = |text: &str| Mistake::new(file, None, format!("In the finished script: {text}"));
        let header = Script::read(script);
        self.warnings.extend(header.warnings.iter().map(|it| about(it)));
        self.mistakes.extend(header.fault.iter().map(|it| about(it)));
        let builtin = header.builtin_refusal().filter(|_| header.fault.is_none());
        self.warnings.extend(builtin.iter().map(|it| about(it)));
    }
}

/// What bash finds in a script, at the line of its `source` that is most like the one at fault.
fn syntax_error(file: &str, source: &str, script: &str) -> Option<Mistake> {
    let mut bash = Command::new("bash");
    let parsed = run(bash.args(["-O", "extglob", "-n"]).env("LC_ALL", "C"), script).ok()?;
    let said = (is_bash(script) && !parsed.status.success()).then(|| String::from_utf8_lossy(&parsed.stderr))?;
    let (number, cause) = said.lines().next()?.split_once("line ")?.1.split_once(": ")?;
    let (number, lines) = (number.parse::<usize>().ok()?, Vec::from_iter(script.lines()));
    let Some(faulty) = lines.get(number.checked_sub(1)?).map(|line| line.trim()) else {
        return Some(Mistake::new(file, None, format!("Something is never closed. Bash says: {cause}.")));
    };
    let likeness = |line: &str| line.trim().bytes().zip(faulty.bytes()).take_while(|(a, b)| a == b).count();
    let alike = source.lines().zip(1usize..).filter(|(line, _)| likeness(line) > 0);
    let line = alike.max_by_key(|(line, at)| (likeness(line), Reverse(at.abs_diff(number)))).map(|(_, at)| at);
    Some(Mistake::new(file, line, format!("Bash says: {cause}, at: {}", shorten(faulty, 100))))
}

/// A field that has no default is left empty, even if it is required.
fn defaults(fields: &[AppField]) -> Values {
    let settled = settle(fields, &Values::new(), None);
    let plain =
        |it| checked(std::slice::from_ref(it)).unwrap_or_else(|_| [(it.field.name.clone(), it.value.clone())].into());
    settled.iter().flat_map(plain).collect()
}

fn ask<T: DeserializeOwned>(site: &OnDemandConfig, question: Question) -> Result<Result<T, Mistake>> {
    let ruby = site.ruby.as_deref().unwrap_or("ruby");
    let ran = run(Command::new(ruby).args(RUBY_ARGUMENTS), &question.input(site));
    let ran = ran.with_context(|| format!("an app of Open OnDemand needs Ruby, and {ruby} cannot be run"))?;
    Ok(ondemand::answer(&ran.stdout, &String::from_utf8_lossy(&ran.stderr)))
}

fn run(command: &mut Command, input: &str) -> std::io::Result<Output> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    // It may stop reading at a mistake, and then says so itself.
    _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
    child.wait_with_output()
}
