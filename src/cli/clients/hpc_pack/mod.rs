//! HPC Pack's commands, under their own names. Most speak to its REST API, which has its words for everything.

mod arguments;
mod clusrun;
mod hpcfile;
mod job;
mod last_job;
mod layout;
mod node;
mod settings;
mod task;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use self::arguments::{Arguments, Verb};
use super::screen::{print, read, warn};
use super::{EVERYTHING, Session};
use crate::formats::hpc_pack::Properties;
use crate::model::person::without_domain;
use crate::model::{MAX_PAGE_ITEMS, os_text};

pub const PROGRAMS: &[&str] = &["job", "task", "node", "clusrun", "hpcfile"];

pub fn run(program: &'static str, args: &[OsString]) -> Result<ExitCode> {
    let verbs = match program {
        "job" => job::VERBS,
        "task" => task::VERBS,
        "node" => node::VERBS,
        "clusrun" => clusrun::VERBS,
        _ => hpcfile::VERBS,
    };
    let args = Vec::from_iter(args.iter().map(os_text::encode));
    let help = |verbs: &[Verb]| print(String::from_iter(verbs.iter().map(|verb| verb.usage(program))));
    let (verb, args) = match (verbs, args.split_first()) {
        ([only], _) => (only, &args[..]),
        (_, None) => bail!("say what to do; `{program} /?` lists the commands"),
        (_, Some((word, _))) if arguments::asks_for_help(word) => return help(verbs).map(|()| ExitCode::SUCCESS),
        (_, Some((word, rest))) => {
            let verb = verbs.iter().find(|verb| verb.name.eq_ignore_ascii_case(word));
            (verb.with_context(|| format!("there is no command {word:?}; `{program} /?` lists them"))?, rest)
        }
    };
    let Some(given) = verb.read(args)? else { return help(std::slice::from_ref(verb)).map(|()| ExitCode::SUCCESS) };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let session = Session::with_scheduler(given.get("scheduler")).await?;
        match program {
            "job" => job::run(&session, verb.name, &given).await,
            "task" => task::run(&session, verb.name, &given).await,
            "node" => node::run(&session, verb.name, &given).await,
            "clusrun" => clusrun::run(&session, &given).await,
            _ => hpcfile::run(&session, verb.name, &given).await,
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

impl Session {
    /// The portal is found as by every client. `/scheduler` can only choose among its clusters.
    async fn with_scheduler(scheduler: Option<&str>) -> Result<Self> {
        let cluster = std::env::var("NODEHOUSE_CLUSTER").ok().filter(|name| !name.is_empty());
        let mut session = Self::open(false, cluster.unwrap_or("default".into()))?;
        let Some(scheduler) = scheduler else { return Ok(session) };
        let clusters = session.api.list(&["clusters"], EVERYTHING, None).await?.items;
        let first_label = |name: &str| name.split('.').next().unwrap_or_default().to_lowercase();
        if let Some(name) =
            clusters.iter().filter_map(|it| it["name"].as_str()).find(|it| it.eq_ignore_ascii_case(scheduler))
        {
            session.cluster = name.into();
            return Ok(session);
        }
        let head: String = read(session.ask(session.hpc(Method::GET, &["cluster", "activeHeadNode"])).await?)?;
        if ![first_label(&head), "localhost".into()].contains(&first_label(scheduler)) {
            warn(&format!("/scheduler:{scheduler} is none of this portal's clusters, so this goes to {head}."));
        }
        Ok(session)
    }

    fn hpc(&self, method: Method, path: &[impl AsRef<str>]) -> RequestBuilder {
        self.api.request_under(&["hpc"], method, path).header("nodehouse-cluster", &self.cluster)
    }

    /// Gives the answer, or null, and the id of its next page.
    async fn ask_for_page(&self, request: RequestBuilder) -> Result<(Value, Option<String>)> {
        let response = self.api.send(request).await?;
        let headers = |name| response.headers().get_all(name).iter().map(|it| String::from_utf8_lossy(it.as_bytes()));
        headers("nodehouse-warning").for_each(|warning| warn(&warning));
        let next = headers("x-ms-continuation-queryid").next().map(String::from);
        let body = response.bytes().await.map_err(|error| self.api.explain(error))?;
        Ok((if body.is_empty() { Value::Null } else { serde_json::from_slice(&body)? }, next))
    }

    async fn ask(&self, request: RequestBuilder) -> Result<Value> {
        Ok(self.ask_for_page(request).await?.0)
    }

    async fn properties(&self, path: &[impl AsRef<str>]) -> Result<Properties> {
        Ok(properties_in(&self.ask(self.hpc(Method::GET, path)).await?))
    }

    /// Of all pages.
    async fn rows(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Vec<Properties>> {
        let (mut rows, mut request) = (Vec::new(), self.hpc(Method::GET, path).query(query));
        loop {
            let (page, next) = self.ask_for_page(request.query(&[("rowsPerRead", MAX_PAGE_ITEMS)])).await?;
            rows.extend(page.as_array().into_iter().flatten().map(|row| properties_in(&row["Properties"])));
            let Some(next) = next else { return Ok(rows) };
            request = self.hpc(Method::GET, path).query(&[("queryId", next)]);
        }
    }

    async fn send_properties(&self, method: Method, path: &[&str], properties: &Properties) -> Result<()> {
        let body = Value::from_iter(properties.0.iter().map(|(name, value)| json!({"Name": name, "Value": value})));
        self.ask(self.hpc(method, path).json(&body)).await.map(drop)
    }

    /// Cancels, finishes or requeues what is at this path.
    async fn order(&self, path: &[impl AsRef<str>], verb: &str, given: &Arguments) -> Result<()> {
        let path = Vec::from_iter(path.iter().map(AsRef::as_ref).chain([verb]));
        let manner = [("forced", given.flag("force")?), ("graceful", given.flag("graceful")?)];
        self.ask(self.hpc(Method::POST, &path).query(&manner).json(&given.get("message"))).await.map(drop)
    }

    async fn warn_of_other_user(&self, given: &Arguments) -> Result<()> {
        let Some(user) = given.get("user") else { return Ok(()) };
        let me = self.my_name().await?;
        if !without_domain(user).eq_ignore_ascii_case(&me) {
            warn(&format!("/user has no effect: this runs as {me}."));
        }
        Ok(())
    }

    /// The nodes that are in any of these groups.
    async fn nodes_in(&self, groups: &[String]) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for group in groups {
            names.extend(read::<Vec<String>>(self.ask(self.hpc(Method::GET, &["nodes", "groups", group])).await?)?);
        }
        Ok(names)
    }
}

fn properties_in(list: &Value) -> Properties {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    list.as_array().into_iter().flatten().map(|it| (text(&it["Name"]), text(&it["Value"]))).collect()
}
