//! `nodehouse clusrun`.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use super::api::persistently;
use super::node::Targets;
use super::screen::{print, read};
use super::{EVERYTHING, Session, harmless};
use crate::model::{hostlist, units};
use crate::service::nodes::{NewNodeRun, NodeRun, NodeRunResult, NodeRunState};

/// Results wait this long for others that are the same.
const FOLDING_TIME: Duration = Duration::from_secs(2);
const RULE: &str = "--------------------------";

#[derive(clap::Args)]
pub struct Options {
    /// As root, where the agent's own settings allow it [default: as your account]
    #[arg(long)]
    root: bool,
    /// On each node, such as 30s or 2h [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    time_limit: Option<u64>,
    /// [default: the account's home]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<String>,
    /// Print each line as it comes, after its node's name, and fold nothing
    #[arg(long, conflicts_with = "json")]
    interleaved: bool,
    /// Print the API's JSON at the end
    #[arg(long)]
    pub json: bool,
    /// Which of the portal's clusters
    #[arg(long, value_name = "NAME", env = "NODEHOUSE_CLUSTER", default_value = "default")]
    pub cluster: String,
    /// Its words are joined by spaces and given to bash, as ssh does
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
    #[command(flatten)]
    targets: Targets,
}

pub async fn run(options: Options, session: &Session) -> Result<()> {
    let new = NewNodeRun {
        select: options.targets.into(),
        command: options.command.join(" "),
        root: options.root,
        work_dir: options.work_dir.unwrap_or_default(),
        time_limit_seconds: options.time_limit.unwrap_or(NewNodeRun::default().time_limit_seconds),
    };
    ensure!(new.select.is_stated(), "say which nodes, with --nodes, --in-group or --all");
    carry_out(session, &new, if options.interleaved { Style::Interleaved } else { Style::Folded }).await
}

/// How the nodes' output is printed.
#[derive(PartialEq)]
pub(super) enum Style {
    Folded,
    Interleaved,
    /// Each node has a block of its own. With a folder, its output goes to a file there.
    Apart(Option<PathBuf>),
}

pub(super) async fn carry_out(session: &Session, new: &NewNodeRun, style: Style) -> Result<()> {
    let Session { api, screen, .. } = session;
    let mut interrupts = signal(SignalKind::interrupt())?;
    let id = read::<NodeRun>(api.post(&session.in_cluster(&["node-runs"]), new).await?)?.id;
    let watching = watch(session, &id, &style);
    let canceling = async {
        interrupts.recv().await;
        eprintln!("nodehouse: canceling; press Ctrl-C again to leave at once");
        api.post(&["node-runs", &id, "cancel"], &json!({})).await?;
        interrupts.recv().await;
        anyhow::bail!("interrupted")
    };
    let answer = tokio::select! {
        answer = watching => answer?,
        failure = canceling => return failure,
    };
    let NodeRun { succeeded, failed, total, .. } = read(answer.clone())?;
    screen
        .say(answer, |_: Value| format!("{RULE} Summary {RULE}\n{succeeded} Nodes succeeded\n{failed} Nodes failed"))?;
    ensure!(failed == 0, "the command failed on {failed} of {}", units::count(total, "node"));
    Ok(())
}

/// Prints results until the run has ended, and gives it with all of them.
async fn watch(Session { api, screen, .. }: &Session, id: &str, style: &Style) -> Result<Value> {
    let (began, mut last_folded, mut printer) = (Instant::now(), Instant::now(), Printer::default());
    loop {
        let mut run = persistently(async || api.get(&["node-runs", id]).await).await?;
        let has_ended = !run["ended_at"].is_null();
        if has_ended || *style == Style::Interleaved || !screen.json && last_folded.elapsed() >= FOLDING_TIME {
            let results =
                persistently(async || api.list(&["node-runs", id, "results"], EVERYTHING, None).await).await?;
            for result in results.items.iter().filter(|_| !screen.json) {
                let result = read(result.clone())?;
                print(harmless(&match style {
                    Style::Folded => printer.folded(result),
                    Style::Interleaved => printer.lines(result),
                    Style::Apart(folder) => printer.apart(&result, folder.as_deref())?,
                }))?;
            }
            (run["results"], last_folded) = (results.items.into(), Instant::now());
        }
        if has_ended {
            return Ok(run);
        }
        tokio::time::sleep((began.elapsed() / 5).clamp(Duration::from_millis(20), Duration::from_secs(1))).await;
    }
}

#[derive(Default)]
struct Printer {
    ended: HashSet<String>,
    /// The nodes under which each output was first printed.
    firsts: HashMap<String, String>,
    /// How much of each node's output has been printed.
    lengths: HashMap<String, usize>,
}

impl Printer {
    fn folded(&mut self, result: NodeRunResult) -> String {
        let mut nodes = hostlist::unfold(&result.nodes);
        nodes.retain(|node| has_ended(&result) && self.ended.insert(node.clone()));
        if nodes.is_empty() {
            return String::new();
        }
        let nodes = hostlist::fold(nodes.iter().map(String::as_str));
        let output = match self.firsts.entry(result.output.clone()).or_insert_with(|| nodes.clone()) {
            first if *first != nodes && result.output.lines().count() > 1 => format!("(the same output as {first})"),
            _ => result.output.clone(),
        };
        block(&nodes, &output, &result)
    }

    fn apart(&mut self, result: &NodeRunResult, folder: Option<&Path>) -> Result<String> {
        let mut text = String::new();
        for node in
            hostlist::unfold(&result.nodes).iter().filter(|it| has_ended(result) && self.ended.insert(it.to_string()))
        {
            if let Some(file) = folder.map(|folder| folder.join(format!("{node}.txt"))) {
                std::fs::write(&file, &result.output).with_context(|| format!("cannot write {}", file.display()))?;
            }
            text += &block(node, if folder.is_some() { "" } else { &result.output }, result);
        }
        Ok(text)
    }

    fn lines(&mut self, result: NodeRunResult) -> String {
        let NodeRunResult { nodes, exit_code, problem, output, .. } = &result;
        let whole = if has_ended(&result) { output.len() } else { output.rfind('\n').map_or(0, |at| at + 1) };
        let mut text = String::new();
        for node in hostlist::unfold(nodes) {
            let printed = self.lengths.entry(node.clone()).or_default();
            let mut lines = Vec::from_iter(output.get(*printed..whole).unwrap_or_default().lines().map(String::from));
            *printed = whole.max(*printed);
            if result.state == NodeRunState::Failed && self.ended.insert(node.clone()) {
                lines.push(exit_code.map_or(problem.clone(), |code| format!("The command exited with {code}.")));
            }
            text.extend(lines.iter().map(|line| format!("{node}: {line}\n")));
        }
        text
    }
}

fn block(nodes: &str, output: &str, result: &NodeRunResult) -> String {
    let verdict = result.exit_code.map_or("failed".into(), |code| format!("returns {code}"));
    let body = String::from_iter(output.lines().chain(result.problem.lines()).map(|line| format!("{line}\n")));
    format!("{RULE} {nodes} {verdict} {RULE}\n{body}\n")
}

fn has_ended(result: &NodeRunResult) -> bool {
    matches!(result.state, NodeRunState::Succeeded | NodeRunState::Failed)
}
