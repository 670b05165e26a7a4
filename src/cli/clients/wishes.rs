//! The flags of `job submit` that most jobs do without.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::model::spec::{JobDependency, JobSpec, TaskKind, TaskSpec, Unit};
use crate::model::typed::{parse_dependencies, parse_licenses, parse_moment};

// Under other names, so that clap takes each as one value.
type Licenses = BTreeMap<String, u32>;
type Dependencies = Vec<JobDependency>;

#[derive(clap::Args)]
#[command(next_help_heading = "Placement and workflow")]
pub struct Wishes {
    /// The job template that gives its defaults and limits
    #[arg(long, value_name = "NAME")]
    template: Option<String>,
    /// What --units and --run-units count: core, socket, node or gpu
    #[arg(long)]
    unit: Option<Unit>,
    /// The fewest units that the job starts with, and the most that it grows to
    #[arg(long, value_name = "MIN[-MAX]", value_parser = parse_units)]
    units: Option<(u32, u32)>,
    /// The units of one run, on as many nodes as that takes, as for MPI
    #[arg(long, value_name = "MIN[-MAX]", value_parser = parse_units, conflicts_with = "spec")]
    run_units: Option<(u32, u32)>,
    /// A run has exactly this many on each of its nodes
    #[arg(long, value_name = "N", conflicts_with = "spec")]
    units_per_node: Option<u32>,
    /// Run only on some of these, such as node[01-16]
    #[arg(long, value_name = "HOSTS")]
    nodes: Option<String>,
    /// Run on none of these
    #[arg(long, value_name = "HOSTS")]
    exclude: Option<String>,
    /// No other job runs on its nodes
    #[arg(long)]
    exclusive: bool,
    /// All of it runs on one node
    #[arg(long)]
    single_node: bool,
    /// The licences that it holds while it runs
    #[arg(long, alias = "licences", value_name = "NAME:COUNT,…", value_parser = parse_licenses)]
    licenses: Option<Licenses>,
    /// Wait until these jobs have finished, or with :started, :ended or :failed until then
    #[arg(long, value_name = "ID[:WHEN],…", value_parser = parse_dependencies)]
    after: Option<Dependencies>,
    /// Do not start until it is released
    #[arg(long)]
    hold: bool,
    /// Do not start before then, such as "2027-01-31 18:00" or +2h
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    hold_until: Option<Timestamp>,
    /// When no task is left, wait for more
    #[arg(long)]
    run_until_canceled: bool,
    /// Stop at the first run that fails
    #[arg(long)]
    fail_on_task_failure: bool,
    /// Those that mean success, such as 0,3,10..20
    #[arg(long, value_name = "CODES", allow_hyphen_values = true)]
    valid_exit_codes: Option<String>,
    /// How often a run that fails is tried again
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// Run the command on each unit, again and again, until the job is stopped
    #[arg(long, conflicts_with = "spec")]
    service: bool,
    /// Run this on each node as it joins the job
    #[arg(long, value_name = "COMMAND")]
    node_prep: Option<String>,
    /// Run this on each node as it leaves the job
    #[arg(long, value_name = "COMMAND")]
    node_release: Option<String>,
    /// Send a mail, or call the webhook, at these
    #[arg(long, value_name = "start,end", value_delimiter = ',', value_parser = ["start", "end"])]
    notify: Vec<String>,
    /// Where mail goes [default: to you, unless there is a webhook]
    #[arg(long, value_name = "ADDRESS")]
    mail: Option<String>,
    /// Is sent the job as JSON
    #[arg(long, value_name = "URL")]
    webhook: Option<String>,
}

impl Wishes {
    /// What is not given stays as it is.
    pub fn apply(&self, job: &mut JobSpec) {
        let texts = [
            (&mut job.template, &self.template),
            (&mut job.nodes, &self.nodes),
            (&mut job.excluded_nodes, &self.exclude),
            (&mut job.valid_exit_codes, &self.valid_exit_codes),
            (&mut job.notify.mail, &self.mail),
            (&mut job.notify.webhook, &self.webhook),
        ];
        for (field, given) in texts {
            given.iter().for_each(|text| field.clone_from(text));
        }
        self.licenses.iter().for_each(|licenses| job.licenses.clone_from(licenses));
        self.after.iter().for_each(|jobs| job.depends_on.clone_from(jobs));
        job.unit = self.unit.unwrap_or(job.unit);
        job.retries = self.retries.unwrap_or(job.retries);
        job.hold_until = self.hold_until.or(job.hold_until);
        job.exclusive |= self.exclusive;
        job.single_node |= self.single_node;
        job.held |= self.hold;
        job.run_until_canceled |= self.run_until_canceled;
        job.fail_on_task_failure |= self.fail_on_task_failure;
        job.notify.on_start |= self.notify.iter().any(|at| at == "start");
        job.notify.on_end |= self.notify.iter().any(|at| at == "end");
        if self.units.is_some() {
            (job.min_units, job.max_units) = self.units.unzip();
        }
        for (kind, command) in [(TaskKind::NodePrep, &self.node_prep), (TaskKind::NodeRelease, &self.node_release)] {
            job.tasks.extend(command.clone().map(|command| TaskSpec { kind, command, ..TaskSpec::default() }));
        }
    }

    /// For the task that the command line itself describes.
    pub fn shape(&self, task: TaskSpec) -> TaskSpec {
        let ((min_units, max_units), units_per_node) = (self.run_units.unzip(), self.units_per_node);
        let kind = if self.service { TaskKind::Service } else { TaskKind::Basic };
        TaskSpec { kind, min_units, max_units, units_per_node, ..task }
    }
}

pub fn parse_units(text: &str) -> Result<(u32, u32), &'static str> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    least.parse().ok().zip(most.parse().ok()).ok_or("write it like 4, or 2-16")
}
