//! `nodehouse template`: jobs that someone keeps, and their files.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use reqwest::Method;
use serde_json::{Value, json};

use super::Session;
use super::app::{tell_submitted, with_problems_told};
use super::input::read_text;
use super::screen::{Row, print, print_json, read};
use crate::formats::personal_template::{self as file, MANIFEST_FILE, Manifest};
use crate::model::app::Mistake;
use crate::model::personal_template::PersonalTemplate;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List your templates, and those of the Job Composer
    List,
    /// Keep a job as a template
    Save {
        #[arg(value_name = "JOB")]
        id: i64,
        #[command(flatten)]
        naming: Naming,
        #[arg(long, value_name = "TEXT", default_value = "")]
        notes: String,
    },
    /// Submit a template's job
    Submit { name: String },
    /// Print a template as a file, for someone else to import
    Export { name: String },
    /// Keep a template's file, or the folder of a Job Composer template
    Import {
        #[arg(value_name = "FILE|FOLDER")]
        path: PathBuf,
        #[command(flatten)]
        naming: Naming,
    },
    /// Remove a template
    Remove { name: String },
}

#[derive(clap::Args)]
pub struct Naming {
    /// [default: the name that it has]
    #[arg(long)]
    name: Option<String>,
    /// Take the place of a template of that name
    #[arg(long)]
    replace: bool,
}

impl Command {
    pub(super) async fn run(self, session @ Session { api, screen, .. }: &Session) -> Result<()> {
        match self {
            Self::List => {
                let all = api.get(&["templates"]).await?;
                let composer = read::<Vec<Value>>(all["composer"].clone())?;
                let mut list = with_problems_told(all)?;
                list.items.extend(composer);
                screen.table::<PersonalTemplate>(list)
            }
            Self::Save { id, naming, notes } => {
                let template = read(api.get(&session.in_job(id, &["template"])).await?)?;
                naming.keep(session, PersonalTemplate { notes, ..template }).await
            }
            Self::Submit { name } => {
                let cluster = Some(&session.cluster).filter(|name| *name != "default");
                let request = api.request(Method::POST, &["templates", &name, "use"]).query(&[("cluster", cluster)]);
                let PersonalTemplate { cluster, job, .. } = read(api.json(request).await?)?;
                tell_submitted(session, api.post(&["clusters", &cluster, "jobs"], &job).await?)
            }
            Self::Export { name } => match api.get(&["templates", &name]).await? {
                template if screen.json => print_json(&template),
                template => print(file::write(&read(template)?)),
            },
            Self::Import { path, naming } => {
                let template = match path.is_dir() {
                    true => read_composed(&path)?,
                    false => file::read(&path.to_string_lossy(), &read_text(&path)?),
                };
                naming.keep(session, template.map_err(|mistake| anyhow!("{mistake}"))?).await
            }
            Self::Remove { name } => {
                api.delete(&["templates", &name]).await?;
                screen.say(json!({"name": name}), |_: Value| format!("Removed the template {name}."))
            }
        }
    }
}

impl Naming {
    async fn keep(self, Session { api, screen, .. }: &Session, mut template: PersonalTemplate) -> Result<()> {
        template.name = self.name.unwrap_or(template.name);
        let kept = match self.replace {
            true => api.put(&["templates", &template.name], &template).await?,
            false => api.post(&["templates"], &template).await?,
        };
        screen.say(kept, |it: PersonalTemplate| format!("Saved the template {}.", it.name))
    }
}

/// A folder that holds nothing but the script is not needed again.
pub(super) fn read_composed(folder: &Path) -> Result<Result<PersonalTemplate, Mistake>> {
    let (text, folder) = (read_text(&folder.join(MANIFEST_FILE))?, folder.canonicalize()?);
    let files = Vec::from_iter(folder.read_dir()?.flatten().map(|it| it.file_name().to_string_lossy().into_owned()));
    Ok(Manifest::read(&folder.to_string_lossy(), &text).and_then(|manifest| {
        let script = manifest.script_file(&Vec::from_iter(files.iter().map(String::as_str)))?;
        let text = read_text(&folder.join(&script)).map_err(|error| manifest.mistake(format!("{error:#}.")))?;
        let mut template = manifest.template(text)?;
        template.files_from.retain(|_| files.iter().any(|it| *it != script && it != MANIFEST_FILE));
        Ok(template)
    }))
}

impl Row for PersonalTemplate {
    const HEADINGS: &[&str] = &["name", "cluster", "runs", "notes"];
    const NONE: &str = "You have no templates. `nodehouse template save JOB` makes one.";

    fn cells(self) -> Vec<String> {
        vec![self.name, self.cluster, self.job.tasks.first().map(|it| it.summary()).unwrap_or_default(), self.notes]
    }
}
