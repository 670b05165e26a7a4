//! `nodehouse app`: the apps and job forms, and their publication.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::input::read_text;
use super::screen::{Row, read, warn};
use super::{Session, app_check, assignment};
use crate::formats::app::{DEFINITION_FILE, SCRIPT_FILE};
use crate::model::Page;
use crate::model::app::{App, AppFiles, AppForm, AppRequest, FieldKind, Publication, audience};
use crate::model::rulebook::Members;
use crate::service::apps::{AppPreview, PublishedApp};
use crate::service::jobs::Accepted;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the apps and job forms that you are offered
    List {
        /// For administrators: every app, with who is offered it
        #[arg(long)]
        all: bool,
    },
    /// Show an app's fields
    Show { app: String },
    #[command(flatten)]
    OfLaunches(super::launch::Command),
    /// Submit the job of a batch form
    Submit {
        #[command(flatten)]
        filled: Filled,
        /// Print the script, and submit nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Check an app's folder, also one of Open OnDemand; needs no portal
    Check(app_check::Options),
    /// Publish a folder under its name, or say who is offered an app that is there
    Publish {
        #[arg(value_name = "FOLDER|APP")]
        app: PathBuf,
        /// Offer it to this group, of the directory or the OS [default: to those who had it, or everyone]
        #[arg(long = "group", value_name = "NAME", value_delimiter = ',')]
        groups: Vec<String>,
        /// Offer it to this person
        #[arg(long = "user", value_name = "NAME", value_delimiter = ',')]
        people: Vec<String>,
        #[arg(long, conflicts_with_all = ["groups", "people"])]
        everyone: bool,
        /// Offer it to nobody
        #[arg(long, conflicts_with_all = ["groups", "people", "everyone"])]
        hide: bool,
    },
    /// Delete a published app; a shipped one of that name comes back
    Withdraw { app: String },
    /// Write an app's files to a new folder, to change them
    Copy { app: String, folder: PathBuf },
}

#[derive(clap::Args)]
pub struct Filled {
    pub app: String,
    #[arg(value_name = "FIELD=VALUE", value_parser = assignment)]
    values: Vec<(String, String)>,
}

impl Filled {
    pub(super) fn request(&self, session: &Session) -> AppRequest {
        let values = self.values.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
        AppRequest { cluster: Some(session.cluster.clone()), values, script: None }
    }
}

impl Command {
    pub(super) async fn run(self, session @ Session { api, screen, .. }: &Session) -> Result<()> {
        match self {
            Self::OfLaunches(command) => command.run(session).await,
            Self::Check(options) => options.run(screen),
            Self::List { all } => {
                let list = with_problems_told(api.get(&[if all { "publications" } else { "apps" }]).await?)?;
                if all { screen.table::<PublishedApp>(list) } else { screen.table::<App>(list) }
            }
            Self::Show { app } => {
                let request =
                    api.request(reqwest::Method::GET, &["apps", &app]).query(&[("cluster", &session.cluster)]);
                screen.say(api.json(request).await?, in_words)
            }
            Self::Submit { filled, dry_run: true } => {
                let answer = api.post(&["apps", &filled.app, "preview"], &filled.request(session)).await?;
                let AppPreview { script, field, refusal, .. } = read(answer.clone())?;
                let place = field.filter(|it| !it.is_empty()).map(|it| it + ": ").unwrap_or_default();
                ensure!(refusal.is_none(), "{place}{}", refusal.unwrap_or_default());
                let script = script.with_context(|| format!("{} is an interactive app. Launch it", filled.app))?;
                screen.say(answer, |_: Value| script)
            }
            Self::Submit { filled, .. } => {
                tell_submitted(session, api.post(&["apps", &filled.app, "jobs"], &filled.request(session)).await?)
            }
            Self::Publish { app, groups, people, everyone, hide } => {
                let (name, files) = match app.is_dir() || app.components().count() > 1 {
                    true => (app_check::name_of(&app)?, Some(read_files(&app)?)),
                    false => (app.to_string_lossy().into_owned(), None),
                };
                let listed: Page<PublishedApp> = read(api.get(&["publications"]).await?)?;
                let mut publication = match listed.items.iter().any(|it| it.app.name == name) || files.is_none() {
                    true => read(api.get(&["publications", &name]).await?)?,
                    false => Publication::default(),
                };
                let members = Members { people, groups };
                if everyone || !members.is_empty() {
                    (publication.members, publication.hidden) = (members, false);
                }
                (publication.files, publication.hidden) = (files.or(publication.files), publication.hidden || hide);
                let answer = api.put(&["publications", &name], &publication).await?;
                screen.say(answer, |it: Publication| format!("Published {name} to {}.", it.audience()))
            }
            Self::Withdraw { app } => {
                api.delete(&["publications", &app]).await?;
                screen.say(json!({"name": app}), |_: Value| format!("Withdrew {app}."))
            }
            Self::Copy { app, folder } => {
                let files = read::<Publication>(api.get(&["publications", &app]).await?)?.files;
                let files = files.with_context(|| format!("{app} is Open OnDemand's, and has a folder already"))?;
                let written = std::fs::create_dir(&folder)
                    .and_then(|()| std::fs::write(folder.join(DEFINITION_FILE), &files.definition))
                    .and_then(|()| std::fs::write(folder.join(SCRIPT_FILE), &files.script));
                written.with_context(|| format!("cannot make {}", folder.display()))?;
                screen.say(json!(files), |_: Value| {
                    format!("Wrote {DEFINITION_FILE} and {SCRIPT_FILE} to {}.", folder.display())
                })
            }
        }
    }
}

pub(super) fn read_files(folder: &Path) -> Result<AppFiles> {
    ensure!(
        !folder.join("manifest.yml").exists() || folder.join(DEFINITION_FILE).exists(),
        "{} is Open OnDemand's. Name the folder above it in the head's settings, under [ondemand]",
        folder.display()
    );
    Ok(AppFiles {
        definition: read_text(&folder.join(DEFINITION_FILE))?,
        script: read_text(&folder.join(SCRIPT_FILE))?,
    })
}

pub(super) fn with_problems_told(list: Value) -> Result<Page<Value>> {
    list["problems"].as_array().into_iter().flatten().filter_map(Value::as_str).for_each(warn);
    read(list)
}

pub(super) fn tell_submitted(session: &Session, accepted: Value) -> Result<()> {
    session.screen.say(accepted, |Accepted { job, warnings }| {
        warnings.iter().for_each(|warning| warn(warning));
        format!("Submitted job {}.", job.id)
    })
}

fn in_words(form: AppForm) -> String {
    let mut text = format!("{} ({}). {}\n", form.app.title, form.app.kind, form.app.description);
    for field in form.fields.iter().filter(|it| !matches!(it.kind, FieldKind::Hidden | FieldKind::Fixed)) {
        let choices = Vec::from_iter(field.choices.iter().map(|it| it.value.as_str()).filter(|it| !it.is_empty()));
        let facts = [
            Some(field.kind.to_string()),
            field.required.then(|| "required".into()),
            field.range(),
            (!choices.is_empty()).then(|| choices.join("|")),
            (!field.default.is_empty()).then(|| format!("default {}", field.default)),
        ];
        text += &format!(
            "  {:22} {}: {}\n",
            field.name,
            field.label,
            Vec::from_iter(facts.into_iter().flatten()).join(", ")
        );
    }
    text
}

impl Row for App {
    const HEADINGS: &[&str] = &["name", "kind", "title", "description"];
    const NONE: &str = "You are offered no apps.";

    fn cells(self) -> Vec<String> {
        vec![self.name, self.kind.to_string(), self.title, self.description]
    }
}

impl Row for PublishedApp {
    const HEADINGS: &[&str] = &["name", "kind", "source", "offered to", "who have"];
    const NONE: &str = "There are no apps.";

    fn cells(self) -> Vec<String> {
        let Self { app, members, hidden, requires } = self;
        vec![app.name, app.kind.to_string(), app.source.to_string(), audience(&members, hidden), requires.join(", ")]
    }
}
