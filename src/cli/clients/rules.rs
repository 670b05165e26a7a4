//! `nodehouse policy`, `user-limits`, `reservation`, `project` and `job-template`.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::api::Away;
use super::assign::{changed, lines};
use super::screen::{Row, read, time, warn};
use super::{EVERYTHING, Session, assignment};
use crate::model::cluster::{Cluster, Licenses};
use crate::model::job::Job;
use crate::model::rulebook::{Booking, JobTemplate, Members, Project, ProjectUse, Rule, Spending, UserLimits};
use crate::model::{Page, units};

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Show the policy, as NAME=VALUE
    Show,
    /// Change it, as in mode=balanced, licenses.ansys=16 or user_limits.cores=64; an empty value gives the default
    Set {
        #[arg(required = true, value_name = "NAME=VALUE", value_parser = assignment)]
        changes: Vec<(String, String)>,
    },
    /// List the licences, and how many are in use
    #[command(alias = "licences")]
    Licenses,
}

#[derive(clap::Subcommand)]
pub enum RuleCommand {
    /// List those that concern you; for an operator, all
    List,
    /// Show one, as NAME=VALUE
    Show { name: String },
    /// Add one
    #[command(alias = "create")]
    Add(Changes),
    /// Change the fields that are named
    Set(Changes),
    /// Delete one
    Delete { name: String },
}

#[derive(clap::Args)]
pub struct Changes {
    name: String,
    /// As `show` prints them, such as members.people=user1,user2; an empty value gives the default
    #[arg(value_name = "FIELD=VALUE", value_parser = assignment)]
    changes: Vec<(String, String)>,
}

#[derive(clap::Subcommand)]
pub enum ProjectCommand {
    #[command(flatten)]
    Rule(RuleCommand),
    /// Show what a project has used in the period of its budget
    Use { name: String },
}

#[derive(clap::Subcommand)]
pub enum TemplateCommand {
    #[command(flatten)]
    Rule(RuleCommand),
    /// Add or replace one from HPC Pack's XML
    Import { file: std::path::PathBuf },
    /// Print one as HPC Pack's XML
    Export { name: String },
}

async fn put(session: &Session, path: &[String], before: Value, changes: &[(String, String)]) -> Result<()> {
    show(session, session.api.put(path, &changed(before, changes)?).await?)
}

fn show(session: &Session, answer: Value) -> Result<()> {
    session.screen.say(answer, |it: Value| lines("", &it))
}

impl PolicyCommand {
    pub(super) async fn run(self, session: &Session) -> Result<()> {
        let path = session.in_cluster(&["policy"]);
        let policy = session.api.get(&path).await?;
        match self {
            Self::Show => show(session, policy),
            Self::Set { changes } => put(session, &path, policy, &changes).await,
            Self::Licenses => {
                let cluster: Cluster = read(session.api.get(&session.in_cluster(&[])).await?)?;
                session.screen.rows(&cluster.status.licenses)
            }
        }
    }
}

impl RuleCommand {
    pub(super) async fn on_user_limits(self, session: &Session) -> Result<()> {
        self.run::<UserLimits>(session, "user-limits", json!(UserLimits::default())).await
    }

    pub(super) async fn on_reservations(self, session: &Session) -> Result<()> {
        let saved = if let Self::Add(it) | Self::Set(it) = &self { Some(it.name.clone()) } else { None };
        let blank = json!({"description": "", "nodes": "", "members": Members::default()});
        self.run::<Booking>(session, "reservations", blank).await?;
        let Some(name) = saved else { return Ok(()) };
        let jobs: Page<Job> = read(session.api.get(&session.in_cluster(&["reservations", &name, "overlaps"])).await?)?;
        for Job { id, owner, .. } in jobs.items {
            warn(&format!("job {id} of {owner} may still run on its nodes when it starts"));
        }
        Ok(())
    }

    async fn run<R: Rule + Row>(self, session: &Session, kind: &str, blank: Value) -> Result<()> {
        let (Session { api, screen, .. }, path) = (session, |name: &str| session.in_cluster(&[kind, name]));
        match self {
            Self::List => screen.table::<R>(api.list(&session.in_cluster(&[kind]), EVERYTHING, None).await?),
            Self::Show { name } => show(session, api.get(&path(&name)).await?),
            Self::Add(Changes { name, changes }) => {
                match api.get(&path(&name)).await {
                    Ok(_) => bail!("{name} exists already; `set` changes it"),
                    // It may exist, and would then be overwritten.
                    Err(error) if error.is::<Away>() => Err(error),
                    Err(_) => put(session, &path(&name), blank, &changes).await,
                }
            }
            Self::Set(Changes { name, changes }) => {
                put(session, &path(&name), api.get(&path(&name)).await?, &changes).await
            }
            Self::Delete { name } => {
                api.delete(&path(&name)).await?;
                screen.say(json!({"name": name}), |_: Value| format!("Deleted the {} {name}.", R::KIND))
            }
        }
    }
}

impl TemplateCommand {
    pub(super) async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Rule(it) => it.run::<JobTemplate>(session, "job-templates", json!(JobTemplate::default())).await,
            Self::Import { file } => session.import_template(&file).await,
            Self::Export { name } => session.export(&session.in_cluster(&["job-templates", &name, "xml"]), None).await,
        }
    }
}

impl ProjectCommand {
    pub(super) async fn run(self, session: &Session) -> Result<()> {
        let name = match self {
            Self::Rule(command) => return command.run::<Project>(session, "projects", json!(Project::default())).await,
            Self::Use { name } => name,
        };
        session.screen.details(
            session.api.get(&session.in_cluster(&["projects", &name, "use"])).await?,
            |it: ProjectUse| {
                let words = |it: &Spending| {
                    format!("{:.2} core-hours, {:.2} GPU-hours, cost {:.2}", it.core_hours, it.gpu_hours, it.cost)
                };
                let users = it.by_user.iter().map(|(user, own)| format!("{user}: {}\n", words(own))).collect();
                vec![("Since", time(it.since)), ("Used", words(&it.total)), ("By user", users), ("Spent", it.refusal)]
            },
        )
    }
}

impl Row for Licenses {
    const HEADINGS: &[&str] = &["licence", "count", "in use"];
    const NONE: &str = "There are no licences. `nodehouse policy set licenses.NAME=COUNT` adds some.";

    fn cells(self) -> Vec<String> {
        vec![self.name, units::grouped(self.count), units::grouped(self.in_use)]
    }
}

impl Row for UserLimits {
    const HEADINGS: &[&str] = &["user", "at most"];
    const NONE: &str = "No limits found beside the policy's.";

    fn cells(self) -> Vec<String> {
        vec![self.name, self.limits.to_string()]
    }
}

impl Row for Booking {
    const HEADINGS: &[&str] = &["name", "from", "until", "nodes", "for"];
    const NONE: &str = "No reservations found.";

    fn cells(self) -> Vec<String> {
        let purpose = if self.maintenance { "maintenance".into() } else { self.members.to_string() };
        vec![self.name, time(self.starts_at), time(self.ends_at), self.nodes, purpose]
    }
}

impl Row for Project {
    const HEADINGS: &[&str] = &["name", "lead", "members", "description"];
    const NONE: &str = "No projects found.";

    fn cells(self) -> Vec<String> {
        vec![self.name, self.lead, self.members.to_string(), self.description]
    }
}

impl Row for JobTemplate {
    const HEADINGS: &[&str] = &["name", "for", "says"];
    const NONE: &str = "No job templates found.";

    fn cells(self) -> Vec<String> {
        let says = Vec::from_iter(self.in_words().into_iter().map(|(label, words)| format!("{label}: {words}.")));
        vec![
            self.name,
            if self.members.is_empty() { "everyone".into() } else { self.members.to_string() },
            says.join(" "),
        ]
    }
}
