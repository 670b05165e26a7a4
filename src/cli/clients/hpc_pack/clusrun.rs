//! `clusrun`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::arguments::{Arguments, Verb};
use crate::cli::clients::Session;
use crate::cli::clients::clusrun::{Style, carry_out};
use crate::formats::hpc_pack::values;
use crate::model::typed::parse_list;
use crate::model::wildcard::is_like;
use crate::service::nodes::{NewNodeRun, NodeSelection};

pub const VERBS: &[Verb] = &[Verb {
    name: "",
    operands: &["COMMAND…"],
    options: &[
        "all nodes nodegroup nodestate template exclude interleaved outputdir workdir env stdin runtime user password",
    ],
}];

pub async fn run(session: &Session, given: &Arguments) -> Result<()> {
    let mut nodes = given.get("nodes").map(String::from);
    if given.get("nodegroup").is_some() {
        let patterns = parse_list(&nodes.unwrap_or("*".into()).to_lowercase());
        let mut members = session.nodes_in(&given.list("nodegroup")).await?;
        members.retain(|name| patterns.iter().any(|pattern| is_like(pattern, &name.to_lowercase())));
        ensure!(!members.is_empty(), "no node of that group matches");
        nodes = Some(members.join(","));
    }
    ensure!(nodes.as_ref().is_none_or(|list| !list.trim().is_empty()), "/nodes names no node");
    let select = NodeSelection {
        all: true,
        nodes,
        exclude: given.get("exclude").map(String::from),
        template: given.get("template").map(String::from),
        state: given.parsed("nodestate", str::parse)?,
        ..NodeSelection::default()
    };
    let mut command = String::new();
    for (name, value) in given.pairs("env")?.0 {
        command += &format!("export {}\n", shlex::try_quote(&format!("{name}={value}"))?);
    }
    if let Some(file) = given.get("stdin") {
        command += &format!("exec < {} || exit\n", shlex::try_quote(file)?);
    }
    command.extend(given.command_line(0)?);
    let root = given.get("user") == Some("root");
    if !root {
        session.warn_of_other_user(given).await?;
    }
    let mut new = NewNodeRun {
        select,
        command,
        root,
        work_dir: given.get("workdir").unwrap_or_default().into(),
        ..Default::default()
    };
    if let Some(limit) = given.parsed("runtime", values::runtime)? {
        new.time_limit_seconds = limit.context("/runtime: a command on nodes needs a time limit")?;
    }
    let folder = given.get("outputdir").map(PathBuf::from);
    ensure!(folder.is_none() || !given.flag("interleaved")?, "give either /interleaved or /outputdir");
    if let Some(folder) = &folder {
        std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    }
    carry_out(session, &new, if given.flag("interleaved")? { Style::Interleaved } else { Style::Apart(folder) }).await
}
