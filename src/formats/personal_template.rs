//! A personal template as a TOML file, and the templates of Open OnDemand's Job Composer.

use serde_json::{Value, json};
use yaml_rust2::{Yaml, YamlLoader};

use super::app::line_at;
use super::markdown;
use crate::model::app::Mistake;
use crate::model::personal_template::PersonalTemplate;
use crate::model::spec::{JobSpec, TaskSpec, unix_text};

pub const MANIFEST_FILE: &str = "manifest.yml";

/// With only what differs from the defaults.
pub fn write(template: &PersonalTemplate) -> String {
    let mut whole = json!(template);
    let tasks = whole["job"]["tasks"].as_array_mut().into_iter().flatten();
    tasks.for_each(|task| prune(task, &json!(TaskSpec::default())));
    prune(&mut whole, &json!(PersonalTemplate::default()));
    let text = toml::to_string(&whole).expect("it is a table without nulls");
    format!(
        "# A job template for Nodehouse. Import it under Jobs, My templates, or with: nodehouse template import FILE\n{text}"
    )
}

fn prune(value: &mut Value, usual: &Value) {
    if let Value::Object(table) = value {
        table.retain(|key, value| !value.is_null() && *value != usual[key]);
        table.iter_mut().for_each(|(key, value)| prune(value, &usual[key]));
    }
}

/// `file` is for the mistake.
pub fn read(file: &str, text: &str) -> Result<PersonalTemplate, Mistake> {
    let text = unix_text(text);
    let template: PersonalTemplate = toml::from_str(&text).map_err(|error| {
        let line = error.span().map(|span| line_at(&text, span.start));
        Mistake::new(file, line, format!("This is not a template: {}.", error.message().trim()))
    })?;
    template.normalized().map_err(|fault| Mistake::new(file, None, format!("{}: {fault}", fault.field)))
}

/// The manifest of a Job Composer template.
pub struct Manifest {
    folder: String,
    yaml: Yaml,
}

impl Manifest {
    pub fn read(folder: &str, text: &str) -> Result<Self, Mistake> {
        let mistake = |line, why: &str| Mistake::new(&format!("{folder}/{MANIFEST_FILE}"), line, format!("{why}."));
        let text = unix_text(text);
        let mut parser = yaml_rust2::parser::Parser::new_from_str(&text);
        // Each alias is copied, so a few lines of them could fill the memory.
        while let Ok((event, at)) = parser.next_token() {
            match event {
                yaml_rust2::Event::Alias(_) => {
                    return Err(mistake(Some(at.line()), "Write this out, without an alias"));
                }
                yaml_rust2::Event::StreamEnd => break,
                _ => {}
            }
        }
        let documents = YamlLoader::load_from_str(&text).map_err(|it| mistake(Some(it.marker().line()), it.info()))?;
        match documents.into_iter().next() {
            Some(yaml @ Yaml::Hash(_)) => Ok(Self { folder: folder.into(), yaml }),
            _ => Err(mistake(None, "It should hold names with values, such as name: and script:")),
        }
    }

    fn text(&self, key: &str) -> Option<String> {
        match &self.yaml[key] {
            Yaml::String(text) | Yaml::Real(text) => Some(text.trim().to_owned()).filter(|it| !it.is_empty()),
            Yaml::Integer(number) => Some(number.to_string()),
            _ => None,
        }
    }

    /// Those of other apps have one.
    pub fn has_role(&self) -> bool {
        self.text("role").is_some()
    }

    /// The one that it names, or else the first of the folder's `files` that looks like one.
    pub fn script_file(&self, files: &[&str]) -> Result<String, Mistake> {
        let first = |ending: &str| files.iter().filter(|it| it.ends_with(ending)).min().map(|it| it.to_string());
        let found = self.text("script").or_else(|| first(".pbs")).or_else(|| first(".sh"));
        found.ok_or_else(|| self.mistake("It names no script, and the folder has no .pbs or .sh file."))
    }

    pub fn mistake(&self, message: impl Into<String>) -> Mistake {
        Mistake::new(&format!("{}/{MANIFEST_FILE}", self.folder), None, message)
    }

    pub fn template(&self, script: String) -> Result<PersonalTemplate, Mistake> {
        let template = PersonalTemplate {
            name: self.text("name").unwrap_or_else(|| self.folder.rsplit('/').next().unwrap_or_default().into()),
            notes: markdown::summary(&self.text("notes").unwrap_or_default()),
            cluster: self.text("host").unwrap_or_default(),
            files_from: self.folder.clone(),
            job: JobSpec { script, ..JobSpec::default() },
        };
        template.normalized().map_err(|fault| self.mistake(fault.message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_manifest_is_read_however_it_was_saved() {
        let text = "---\nname: 2024\nhost: east\nnotes: |\n  <p>Run\n  <b>it</b>.</p>\n";
        for text in [text.into(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            let manifest = Manifest::read("/t/a", &text).unwrap();
            assert_eq!(manifest.script_file(&["z.sh", "b.pbs", "a.sh", "c.pbs"]).unwrap(), "b.pbs");
            let template = manifest.template("true".into()).unwrap();
            assert_eq!([template.name, template.notes, template.cluster], ["2024", "Run it.", "east"]);
        }
        for text in ["name: a\n  b: [", "a: &a [1]\nb: *a", "\u{feff}# note\nb: [&a 1, *a]"] {
            assert_eq!(Manifest::read("/t/a", text).err().unwrap().line, Some(2));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_file_reads_back_also_from_windows(script in "x[a'\"\\\\\n\t#한]{0,12}", cores: Option<bool>, rerunnable: bool) {
            let task = json!({"script": script, "rerunnable": rerunnable, "sweep": {"start": 0, "end": 3}, "env": {"A": ""}});
            let job = json!({"cores": cores.map(|_| 2), "node_filter": {"min_cores": 2}, "tasks": [task]});
            let template = serde_json::from_value::<PersonalTemplate>(json!({"name": "a", "job": job})).unwrap().normalized().unwrap();
            let text = write(&template);
            prop_assert!(!text.contains("stdout"));
            prop_assert_eq!(read("a", &format!("\u{feff}{}", text.replace('\n', "\r\n"))), Ok(template));
        }
    }
}
