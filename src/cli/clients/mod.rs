//! The commands for users and administrators. They are clients of the API, and can do nothing that it cannot.

mod add_task;
mod alert;
mod api;
mod app;
mod app_check;
mod assign;
mod check;
mod clusrun;
mod diagnostics;
mod group;
mod help_desk;
pub mod hpc_pack;
mod hpcfile;
mod import;
mod input;
mod job;
mod job_file;
mod launch;
mod log;
mod node;
mod notice;
mod output;
mod personal_template;
mod pool;
mod report;
mod rsh;
mod rules;
mod screen;
mod settings;
pub mod slurm;
mod submit;
mod task;
mod token;
mod user;
mod wishes;

use anyhow::Result;

use self::api::Api;
use self::screen::Screen;
pub use self::screen::{harmless, print};
pub use self::user::read_password;
use crate::model::cluster::Cluster;

// Deferred, since describing every command would take longer than running one.
#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Submit, list, watch and cancel jobs
    Job(InCluster<job::Command>),
    /// Look at a job's tasks and their runs, and add some
    Task(InCluster<task::Command>),
    /// Keep jobs as templates of your own, and share them as files
    Template(InCluster<personal_template::Command>),
    /// Use, check and publish apps and job forms
    App(InCluster<app::Command>),
    /// Inside a job, run a program on another of its nodes
    Rsh(rsh::Options),
    /// List, add and operate nodes
    Node(InCluster<node::Command>),
    /// Grow, shrink and replace the nodes of elastic pools
    Pool(Client<pool::Command>),
    /// Show what was used, and metrics over time
    Report(Client<report::Command>),
    /// Run a command on many nodes at once
    Clusrun(clusrun::Options),
    /// Copy, list and delete files on nodes
    Hpcfile(InCluster<hpcfile::Command>),
    /// Show and change how a cluster orders its queue, its licences and its limits
    Policy(InCluster<rules::PolicyCommand>),
    /// Give people limits of their own: limits.running_jobs, .active_jobs, .cores and .gpus
    UserLimits(InCluster<rules::RuleCommand>),
    /// Set nodes aside: starts_at, ends_at, nodes, maintenance, members.people and .groups
    Reservation(InCluster<rules::RuleCommand>),
    /// Manage projects: lead, members.people and .groups, budget.core_hours, .cost and .period, limits, shares
    Project(InCluster<rules::ProjectCommand>),
    /// Manage job templates: members.people and .groups; fields.NAME.default, .min, .max, .allowed and .required
    JobTemplate(InCluster<rules::TemplateCommand>),
    /// Find, help, add and change people
    User(Client<user::Command>),
    /// List and change the directory's groups
    Group(Client<group::Command>),
    /// Search and follow the portal's log
    Logs(log::Options),
    /// Look at incidents, and silence alerts
    Alert(Client<alert::Command>),
    /// Check the nodes and the head, and see what to do about a failure
    Diagnostics(Client<diagnostics::Command>),
    /// Tell everyone something, at sign-in and on dashboards
    Notice(Client<notice::Command>),
    /// List, pause and resume clusters
    Cluster(InCluster<notice::ClusterCommand>),
    /// Manage your API tokens
    Token(Client<token::Command>),
    /// Show and change the site's settings
    Settings(Client<settings::Command>),
}

#[derive(clap::Args)]
pub struct Client<C: clap::Subcommand> {
    #[command(subcommand)]
    command: C,
    /// Print the API's JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

#[derive(clap::Args)]
pub struct InCluster<C: clap::Subcommand> {
    #[command(flatten)]
    client: Client<C>,
    /// Which of the portal's clusters
    #[arg(long, global = true, display_order = 100, value_name = "NAME")]
    #[arg(env = "NODEHOUSE_CLUSTER", default_value = "default")]
    cluster: String,
}

/// What every client command works with.
struct Session {
    api: Api,
    screen: Screen,
    cluster: String,
}

impl Session {
    fn open(json: bool, cluster: String) -> Result<Self> {
        Ok(Self { api: Api::find()?, screen: Screen { json }, cluster })
    }

    fn in_cluster(&self, rest: &[&str]) -> Vec<String> {
        ["clusters", &self.cluster].iter().chain(rest).map(|part| part.to_string()).collect()
    }

    async fn my_name(&self) -> Result<String> {
        screen::read(self.api.get(&["me"]).await?["name"].take())
    }

    /// A failure is left for the request that follows to report.
    async fn warn_if_outdated(&self) {
        let cluster = self.api.get(&self.in_cluster(&[])).await.and_then(screen::read::<Cluster>);
        if let Some(outage) = cluster.ok().and_then(|cluster| cluster.outage()) {
            screen::warn(&outage);
        }
    }

    fn in_job(&self, id: i64, rest: &[&str]) -> Vec<String> {
        self.in_cluster(&[&["jobs", &id.to_string()], rest].concat())
    }
}

pub fn run(command: Command) -> Result<()> {
    let whole_portal = |json| Session::open(json, "default".into());
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        match command {
            Command::Job(InCluster { client: Client { command: job::Command::Check { file }, json }, .. }) => {
                check::run(&file, &Screen { json })
            }
            Command::Job(it) => it.client.command.run(&Session::open(it.client.json, it.cluster)?).await,
            Command::Task(it) => it.client.command.run(&Session::open(it.client.json, it.cluster)?).await,
            Command::Template(it) => it.client.command.run(&Session::open(it.client.json, it.cluster)?).await,
            Command::App(InCluster { client: Client { command: app::Command::Check(options), json }, .. }) => {
                options.run(&Screen { json })
            }
            Command::App(it) => it.client.command.run(&Session::open(it.client.json, it.cluster)?).await,
            Command::Rsh(options) => rsh::run(options).await,
            Command::Node(it) => it.client.command.run(&Session::open(it.client.json, it.cluster)?).await,
            Command::Pool(it) => it.command.run(&whole_portal(it.json)?).await,
            Command::Report(it) => it.command.run(&whole_portal(it.json)?).await,
            Command::Clusrun(it) => {
                let session = Session::open(it.json, it.cluster.clone())?;
                clusrun::run(it, &session).await
            }
            Command::Hpcfile(it) => it.client.command.run(&Session::open(it.client.json, it.cluster)?).await,
            Command::Policy(it) => it.client.command.run(&Session::open(it.client.json, it.cluster)?).await,
            Command::UserLimits(it) => {
                it.client.command.on_user_limits(&Session::open(it.client.json, it.cluster)?).await
            }
            Command::Reservation(it) => {
                it.client.command.on_reservations(&Session::open(it.client.json, it.cluster)?).await
            }
            Command::Project(it) => it.client.command.run(&Session::open(it.client.json, it.cluster)?).await,
            Command::JobTemplate(it) => it.client.command.run(&Session::open(it.client.json, it.cluster)?).await,
            Command::User(it) => it.command.run(&whole_portal(it.json)?).await,
            Command::Group(it) => it.command.run(&whole_portal(it.json)?).await,
            Command::Alert(it) => it.command.run(&whole_portal(it.json)?).await,
            Command::Diagnostics(it) => it.command.run(&whole_portal(it.json)?).await,
            Command::Notice(it) => it.command.run(&whole_portal(it.json)?).await,
            Command::Cluster(it) => it.client.command.run(&Session::open(it.client.json, it.cluster)?).await,
            Command::Logs(it) => {
                let session = whole_portal(it.json)?;
                it.run(&session).await
            }
            Command::Token(it) => it.command.run(&whole_portal(it.json)?).await,
            Command::Settings(it) => it.command.run(&whole_portal(it.json)?).await,
        }
    })
}

/// Reads `NAME=VALUE`.
fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}

/// For a filter that takes no parameters.
const EVERYTHING: &[(&str, &str); 0] = &[];
