mod growth;
mod order;
mod placement;
mod properties;
mod replay;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;
use crate::model::policy::Policy;
use crate::model::spec::JobSpec;

const GB: u64 = 1024;
const MINUTE: Time = 60_000;

fn build(cores: u32, groups: &[&str]) -> Build {
    let groups = groups.iter().map(|it| it.to_string()).collect();
    Build { cores, memory_mb: u64::from(cores) * GB, groups, ..Build::default() }
}

fn offer(key: i64, build: Build) -> Offer {
    Offer { name: format!("n{key}"), build, availability: Availability::Ready, until: None }
}

/// Of a job's description that has `user`, `runs` and `task` for its one task's fields beside its own.
fn demand(mut fields: Value, now: Time) -> Demand {
    let mut own = |name: &str, default: Value| fields.as_object_mut().unwrap().remove(name).unwrap_or(default);
    let (user, runs, task) = (own("user", json!("user1")), own("runs", json!(1)), own("task", json!({})));
    fields["tasks"] = json!([task]);
    let spec: JobSpec = serde_json::from_value(fields).unwrap();
    let want = Want { task: 1, runs: runs.as_u64().unwrap() as u32, shape: Arc::new(Shape::of(&spec, 0)) };
    let terms = Arc::new(Terms::of(&spec, user.as_str().unwrap(), ""));
    Demand { terms, waits_since: now, wants: vec![want], ..Demand::default() }
}

/// Plays the backend: keeps the planner informed, and remembers the runs and the reasons.
#[derive(Default)]
struct World {
    planner: Planner,
    now: Time,
    offers: BTreeMap<NodeKey, Offer>,
    demands: BTreeMap<JobKey, Demand>,
    last_job: i64,
    runs: Vec<(JobKey, Vec<Part>)>,
    kept: BTreeMap<(JobKey, NodeKey), Share>,
    reasons: HashMap<JobKey, WaitReason>,
    asked_to_go: Vec<(i64, i64)>,
}

impl World {
    fn with(builds: impl IntoIterator<Item = Build>) -> Self {
        let mut world = Self::default();
        (1..).zip(builds).for_each(|(key, build)| world.set_offer(key, offer(key, build)));
        world
    }

    fn ruled_by(mut self, policy: Value) -> Self {
        let policy: Policy = serde_json::from_value(policy).unwrap();
        self.planner.set_rules(Arc::new(Rules { policy, ..Rules::default() }));
        self
    }

    fn set_offer(&mut self, key: i64, offer: Offer) {
        self.planner.set_offer(NodeKey(key), Some(offer.clone()));
        self.offers.insert(NodeKey(key), offer);
    }

    fn submit(&mut self, fields: Value) -> JobKey {
        self.add(demand(fields, self.now))
    }

    fn add(&mut self, demand: Demand) -> JobKey {
        self.last_job += 1;
        self.planner.set_demand(JobKey(self.last_job), demand.clone());
        self.demands.insert(JobKey(self.last_job), demand);
        JobKey(self.last_job)
    }

    /// Gives the job of each run that starts.
    fn started(&mut self) -> Vec<i64> {
        let plan = self.planner.review(self.now);
        self.take(plan)
    }

    fn take(&mut self, Plan { steps, reasons }: Plan) -> Vec<i64> {
        self.reasons.extend(reasons);
        let mut started = Vec::new();
        for (job, step) in steps {
            let demand = self.demands.get_mut(&job).unwrap();
            match step {
                Step::Keep { node, share, .. } => _ = self.kept.insert((job, node), share),
                Step::Run { parts, .. } => {
                    demand.started.get_or_insert(self.now);
                    demand.wants[0].runs -= 1;
                    demand.wants.retain(|want| want.runs > 0);
                    self.runs.push((job, parts));
                    started.push(job.0);
                }
                Step::GiveWay { node, .. } => self.asked_to_go.push((job.0, node.0)),
                Step::Resume => unreachable!("nothing is suspended"),
            }
        }
        BTreeSet::from_iter(&started).into_iter().for_each(|job| self.brief(JobKey(*job)));
        started
    }

    /// Ends the job's oldest run.
    fn finish(&mut self, job: i64) {
        self.runs.remove(self.runs.iter().position(|run| run.0.0 == job).unwrap());
        self.brief(JobKey(job));
    }

    fn parts_of(&self, job: JobKey) -> impl Iterator<Item = &Part> + Clone {
        self.runs.iter().filter(move |run| run.0 == job).flat_map(|run| &run.1)
    }

    fn holding(&self, job: JobKey, node: NodeKey) -> Option<Holding> {
        let here = || self.parts_of(job).filter(|part| part.node == node);
        let (busy, kept): (Share, _) = (here().map(|part| part.share).sum(), self.kept.get(&(job, node)));
        let before = self.planner.nodes.holding(node, job).map(Holding::total).unwrap_or_default();
        let held = kept.map_or(busy, |kept| kept.kept_beside(here().map(|part| part.share), before));
        let (units, idle) = (here().map(|part| part.units).sum(), held - busy);
        let until = self.demands[&job].deadline(self.now);
        (units > 0 || kept.is_some()).then(|| Holding {
            busy,
            units,
            idle,
            keeps: kept.is_some(),
            until,
            ..Holding::default()
        })
    }

    fn brief(&mut self, job: JobKey) {
        let is_working = self.parts_of(job).next().is_some();
        self.kept.retain(|(other, _), _| *other != job || is_working);
        self.planner.set_demand(job, self.demands[&job].clone());
        for node in Vec::from_iter(self.offers.keys().copied()) {
            self.planner.set_holding(job, node, self.holding(job, node));
        }
        if !is_working && !self.demands[&job].is_waiting() {
            self.planner.remove(job);
            self.demands.remove(&job);
        }
    }

    /// What the job's runs have of each node, as `n1[0-3]`, with `+[0]` for GPUs.
    fn places(&self, job: JobKey) -> Vec<String> {
        let gpus =
            |part: &Part| if part.share.gpus.is_empty() { String::new() } else { format!("+{:?}", part.share.gpus) };
        self.parts_of(job).map(|part| format!("n{}{:?}{}", part.node, part.share.cores, gpus(part))).collect()
    }

    fn reason(&self, job: JobKey) -> String {
        self.reasons[&job].to_string()
    }
}
