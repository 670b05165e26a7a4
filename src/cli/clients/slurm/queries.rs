//! Asking the head for the jobs that a command names or filters by.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use reqwest::Method;

use super::given::Given;
use super::targets::{Target, is_blank};
use super::{Session, read};
use crate::cli::clients::api::persistently;
use crate::model::attempt::Attempt;
use crate::model::job::Job;
use crate::model::sweep::Sweep;
use crate::model::{MAX_PAGE_ITEMS, Page};
use crate::service::outlines::Outline;

pub type Query = Vec<(&'static str, String)>;

impl Session {
    /// For `--user`, `--me` and `--name`.
    pub(super) async fn narrowed(&self, given: &Given) -> Result<Query> {
        let account = |user: &str| {
            let by_uid =
                user.parse().ok().and_then(|uid| nix::unistd::User::from_uid(nix::unistd::Uid::from_raw(uid)).ok()?);
            by_uid.map_or(user.to_owned(), |user| user.name)
        };
        let users = given.list("user|users|uid").map(|users| Vec::from_iter(users.into_iter().map(account)).join(","));
        let mut query = Query::from_iter(users.map(|users| ("accounts", users)));
        query.extend(given.list("name|jobname").map(|names| ("names", names.join(","))));
        if given.has("me") {
            query.push(self.own_jobs().await?);
        }
        Ok(query)
    }

    pub(super) async fn own_jobs(&self) -> Result<(&'static str, String)> {
        Ok(("owner", self.my_name().await?))
    }

    /// As in Slurm, a filter alone does not reach for the jobs of others, which most people may not touch.
    pub(super) async fn within_reach(&self) -> Result<Option<(&'static str, String)>> {
        let mut me = self.api.get(&["me"]).await?;
        let is_operator = ["operator", "admin"].iter().any(|role| me["roles"].to_string().contains(role));
        Ok(if is_operator { None } else { Some(("owner", read(me["name"].take())?)) })
    }

    /// By their ids, each with all of its runs that the query admits. With no targets, all jobs that it admits.
    pub(super) async fn outlines(&self, query: &Query, targets: &[Target]) -> Result<BTreeMap<i64, Outline>> {
        // The API takes an empty filter for none.
        if query.iter().any(|(_, list)| is_blank(list)) {
            return Ok(BTreeMap::new());
        }
        let ids = Vec::from_iter(targets.iter().map(|target| target.id.to_string()));
        let mut batches = Vec::from_iter(ids.chunks(500).map(|ids| vec![("ids", ids.join(","))]));
        match targets {
            [] => batches.push(Vec::new()),
            [only] => batches[0].extend(only.values.as_ref().and_then(|ranges| match ranges[..] {
                [Sweep { start, end, .. }] if start == end => Some(("value", start.to_string())),
                _ => None,
            })),
            _ => {}
        }
        let mut found = BTreeMap::new();
        for batch in batches {
            let query = [query.clone(), batch].concat();
            for item in self.api.list(&self.in_cluster(&["outlines"]), &query, None).await?.items {
                let mut outline: Outline = read(item)?;
                while let Some(cursor) = outline.runs.next.take() {
                    let request = self.api.request(Method::GET, &self.in_job(outline.job.id, &["runs"])).query(&query);
                    let request = request.query(&[("cursor", cursor), ("limit", MAX_PAGE_ITEMS.to_string())]);
                    let Page { items, next } = read::<Page<Attempt>>(self.api.json(request).await?)?;
                    outline.runs.items.extend(items);
                    outline.runs.next = next;
                }
                // Slurm has no word for a job that has not been submitted.
                found.extend((!outline.job.facts.draft).then_some((outline.job.id, outline)));
            }
        }
        Ok(found)
    }

    /// The targets. With none, the jobs that have not ended, and those that have ended since then.
    pub(super) async fn recent_outlines(
        &self,
        query: Query,
        targets: &[Target],
        since: Option<Timestamp>,
    ) -> Result<BTreeMap<i64, Outline>> {
        if !targets.is_empty() {
            return self.outlines(&query, targets).await;
        }
        // In this order, a job that ends in between is in one of the two.
        let mut found = self.outlines(&[query.clone(), vec![("active", "true".into())]].concat(), &[]).await?;
        if let Some(since) = since {
            let ended = vec![("active", "false".into()), ("changed_since", since.to_string())];
            found.extend(self.outlines(&[query, ended].concat(), &[]).await?);
        }
        Ok(found)
    }

    pub(super) async fn outline(&self, id: i64) -> Result<Outline> {
        let mut found = self.outlines(&Query::new(), &[Target::whole(id)]).await?;
        found.remove(&id).with_context(|| format!("Invalid job id {id}"))
    }

    /// Asks less and less often.
    pub(super) async fn wait_until(&self, id: i64, mut holds: impl FnMut(&Job) -> bool) -> Result<Job> {
        let began = Instant::now();
        loop {
            let job = read(persistently(async || self.api.get(&self.in_job(id, &[])).await).await?)?;
            if holds(&job) {
                return Ok(job);
            }
            tokio::time::sleep((began.elapsed() / 5).clamp(Duration::from_millis(20), Duration::from_secs(2))).await;
        }
    }
}
