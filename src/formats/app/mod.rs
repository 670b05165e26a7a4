//! An app's folder: `app.toml` and `script.sh`. `docs/app-format.md` describes them.

mod fields;
mod placement;
mod script;
#[cfg(test)]
mod tests;

use serde::Deserialize;
use toml::Spanned;

use self::fields::WrittenField;
use super::markdown;
use super::sbatch::Script;
use crate::model::app::{App, AppField, AppFiles, AppKind, AppSource, Listen, ListenOn, Mistake, Protocol};
use crate::model::app::{MAX_FIELDS, MAX_FILE_BYTES, Resource, Values};
use crate::model::software::Software;
use crate::model::spec::{JobSpec, unix_text};
use crate::model::{Invalid, bash, check_label, units};

pub const DEFINITION_FILE: &str = "app.toml";
pub const SCRIPT_FILE: &str = "script.sh";

#[derive(Clone, Debug)]
pub struct Definition {
    pub app: App,
    pub introduction: String,
    /// It is offered where one program of each list is found.
    pub requires: Vec<Vec<String>>,
    /// None for a batch form.
    pub listen: Option<Listen>,
    pub fields: Vec<AppField>,
    script: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    title: Spanned<String>,
    #[serde(default)]
    description: String,
    category: Option<Spanned<String>>,
    #[serde(default)]
    requires: Vec<Spanned<String>>,
    listen: Option<Spanned<Listen>>,
    #[serde(default, rename = "field")]
    fields: Vec<Spanned<WrittenField>>,
}

/// Collects the mistakes of `app.toml`.
struct Marks<'a> {
    text: &'a str,
    mistakes: Vec<Mistake>,
}

impl Marks<'_> {
    fn add<T>(&mut self, at: &Spanned<T>, message: impl Into<String>) {
        self.mistakes.push(Mistake::new(DEFINITION_FILE, Some(line_at(self.text, at.span().start)), message));
    }
}

pub(super) fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

impl Definition {
    /// An error has at least one mistake.
    pub fn read(name: &str, source: AppSource, files: &AppFiles) -> Result<Self, Vec<Mistake>> {
        for (file, text) in [(DEFINITION_FILE, &files.definition), (SCRIPT_FILE, &files.script)] {
            if text.len() > MAX_FILE_BYTES || text.trim().is_empty() {
                let most = units::bytes(MAX_FILE_BYTES as u64);
                return Err(vec![Mistake::new(file, None, format!("It is empty, or larger than {most}."))]);
            }
        }
        let (text, script) = (unix_text(&files.definition), unix_text(&files.script));
        let written: Written = toml::from_str(&text).map_err(|error| {
            let line = error.span().map(|span| line_at(&text, span.start));
            vec![Mistake::new(DEFINITION_FILE, line, format!("{}.", error.message().trim()))]
        })?;
        let mut marks = Marks { text: &text, mistakes: Vec::new() };
        let fields = written.check(&mut marks);
        let mut mistakes = marks.mistakes;
        mistakes.extend(script::check(&script, &fields));
        if !mistakes.is_empty() {
            return Err(mistakes);
        }
        let Written { title, description, category, requires, listen, .. } = written;
        let app = App {
            name: name.into(),
            title: title.into_inner(),
            description: markdown::summary(&description),
            category: category.map(Spanned::into_inner).unwrap_or_default(),
            kind: if listen.is_some() { AppKind::Interactive } else { AppKind::Batch },
            source,
        };
        let requires =
            requires.iter().map(|any| any.get_ref().split('|').map(|it| it.trim().into()).collect()).collect();
        Ok(Self { app, introduction: description, requires, listen: listen.map(Spanned::into_inner), fields, script })
    }

    /// Takes checked values.
    pub fn script(&self, values: &Values) -> Result<String, Invalid> {
        let value = |name: &str| values.get(name).cloned().unwrap_or_default();
        let modules = Software::parse_modules(&value("software.modules"));
        let software = Software { modules, environment: value("software.environment"), image: value("software.image") };
        software.check().map_err(|fault| fault.within("values"))?;
        let script = script::render(&self.script, &self.fields, values).map_err(|it| self.blamed(it, values))?;
        // sbatch takes these lines as they are, with no shell.
        let in_header = |path: &String| {
            let mut lines = bash::split_header(&script).0.lines();
            path.starts_with('~') && lines.any(|line| line.starts_with("#SBATCH") && line.contains(&bash::path(path)))
        };
        if let Some((name, _)) = values.iter().find(|(_, value)| in_header(value)) {
            return Err(Invalid::new(format!("values.{name}"), "Write the whole path here, without ~."));
        }
        Ok(software.around_script(&script))
    }

    /// A template that fails on a line which uses an empty field needs that field.
    fn blamed(&self, mistake: Mistake, values: &Values) -> Invalid {
        let line = mistake.line.and_then(|number| self.script.lines().nth(number - 1)).unwrap_or_default();
        let is_empty = |field: &&AppField| values.get(&field.name).is_none_or(String::is_empty);
        match self.fields.iter().filter(is_empty).find(|field| placement::line_of(line, &field.name).is_some()) {
            Some(field) => Invalid::new(format!("values.{}", field.name), "Fill this in."),
            None => Invalid::new("", mistake.to_string()),
        }
    }

    /// What the form makes of its defaults, and of each choice and switch in turn.
    pub fn sample_scripts(&self) -> impl Iterator<Item = String> {
        script::samples(&self.fields).filter_map(|values| script::render(&self.script, &self.fields, &values).ok())
    }

    /// Where there are no partitions, a node group stands for one.
    pub fn job(&self, script: String, values: &Values, has_partitions: bool) -> JobSpec {
        let is_named = Script::read(&script).value("job-name").is_some();
        let name = if is_named { String::new() } else { self.app.title.clone() };
        let mut job = JobSpec { name, script, ..JobSpec::default() };
        for field in &self.fields {
            let (Some(resource), Some(value)) = (field.resource, values.get(&field.name).filter(|it| !it.is_empty()))
            else {
                continue;
            };
            // What is out of range stays so, for the job's own check to refuse.
            let amount = value.parse::<f64>().unwrap_or_default();
            match resource {
                Resource::Cores => job.cores = Some(amount as u32),
                Resource::Memory => job.memory_mb = Some(amount as u64),
                Resource::TimeLimit => job.time_limit_seconds = Some(amount as u64),
                Resource::Gpus => job.gpus = Some(amount as u32).filter(|gpus| *gpus > 0),
                Resource::Partition if has_partitions => job.partition.clone_from(value),
                Resource::Partition => job.node_groups = vec![value.clone()],
                Resource::Project => job.project.clone_from(value),
                Resource::Qos => job.qos.clone_from(value),
                Resource::WorkDir => job.work_dir.clone_from(value),
                Resource::JobName => job.name.clone_from(value),
            }
        }
        job
    }
}

impl Written {
    fn check(&self, marks: &mut Marks) -> Vec<AppField> {
        for (name, text) in [("title", Some(&self.title)), ("category", self.category.as_ref())] {
            match text.map(|text| (text, check_label(name, text.get_ref()))) {
                Some((text, Err(fault))) => marks.add(text, fault.message),
                Some((text, _)) if text.get_ref().trim().is_empty() => marks.add(text, format!("The {name} is empty.")),
                _ => {}
            }
        }
        let is_program =
            |it: &str| !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric() || "/._+-".contains(c));
        for any in self.requires.iter().filter(|any| !any.get_ref().split('|').all(|it| is_program(it.trim()))) {
            marks.add(any, "Write a program's name or path, or several with | between them.");
        }
        if let Some((listen, why)) = self.listen.as_ref().and_then(|it| Some((it, listen_fault(it.get_ref())?))) {
            marks.add(listen, why);
        }
        if let Some(extra) = self.fields.get(MAX_FIELDS) {
            marks.add(extra, format!("A form has at most {MAX_FIELDS} fields."));
        }
        let mut fields = Vec::new();
        for written in self.fields.iter().take(MAX_FIELDS) {
            let more = written.get_ref().read(&fields, marks);
            fields.extend(more);
        }
        fields
    }
}

fn listen_fault(listen: &Listen) -> Option<String> {
    let is_unfit = |(name, value): &(&String, &String)| {
        name.parse::<http::HeaderName>().is_err() || value.parse::<http::HeaderValue>().is_err()
    };
    if let Some((name, _)) = listen.headers.iter().find(is_unfit) {
        return Some(format!("The header {name:?} cannot be sent as it is written."));
    }
    if listen.open.starts_with("//") || format!("/{}", listen.open).parse::<http::uri::PathAndQuery>().is_err() {
        return Some("open is a path within the app, such as /lab.".into());
    }
    let has_secret = listen.headers.values().any(|value| value.contains("{secret}"));
    (listen.on == ListenOn::Port && listen.protocol == Protocol::Http && !has_secret).then(|| {
        "On a port, the app must demand a header that holds {secret}. If it cannot, write on = \"open_port\".".into()
    })
}
