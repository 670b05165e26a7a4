//! Seeded runs of the whole queue on a real store: random jobs and commands, nodes that restart, and a head that does.

mod agent;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use self::agent::Agent;
use super::*;
use crate::hub::Link;
use crate::link::control::Hello;
use crate::model::attempt::Outcome;
use crate::model::command::{JobCommand, JobPart};
use crate::model::job::JobState;
use crate::model::node::{Node, NodeFacts};
use crate::model::policy::{Policy, Preemption};
use crate::model::spec::TaskKind;

#[derive(Clone, Debug)]
enum Event {
    Submit(Value),
    End(Index, i32),
    Command(Index, JobCommand, JobPart),
    RerunFailed(Index),
    RestartNode(Index),
    RestartHead,
    Pause(bool),
}

fn job() -> impl Strategy<Value = Value> {
    let sweep = json!({"start": 1, "end": 4});
    let task_lists = vec![
        json!([{}]),
        json!([{"sweep": sweep, "retries": 1}]),
        json!([{"min_units": 3, "rerunnable": false}]),
        json!([{"name": "a", "sweep": sweep}, {"depends_on": ["a"], "min_units": 4}, {"depends_on": ["a"], "cores": 2}]),
        json!([{"kind": "node_prep"}, {"kind": "node_release"}, {"min_units": 3, "sweep": {"start": 1, "end": 2}}]),
    ];
    let wishes = vec![
        json!({"priority": "highest"}),
        json!({"priority": "lowest"}),
        json!({"min_units": 3}),
        json!({"exclusive": true}),
        json!({"fail_on_task_failure": true}),
        json!({"depends_on": [{"job": 1, "until": "ended"}]}),
    ];
    (select(task_lists), prop::sample::subsequence(wishes, 0..3)).prop_map(|(mut tasks, wishes)| {
        tasks.as_array_mut().unwrap().iter_mut().for_each(|task| task["command"] = json!("work"));
        wishes.iter().flat_map(|it| it.as_object().unwrap().clone()).chain([("tasks".into(), tasks)]).collect()
    })
}

fn event() -> impl Strategy<Value = Event> {
    let parts =
        vec![JobPart::default(), JobPart { task: Some(1), value: None }, JobPart { task: None, value: Some(2) }];
    let command = (any::<Index>(), select(vec![JobCommand::Cancel, JobCommand::Requeue]), select(parts));
    prop_oneof![
        4 => job().prop_map(Event::Submit),
        10 => (any::<Index>(), select(vec![0, 0, 0, 1])).prop_map(|(run, code)| Event::End(run, code)),
        2 => command.prop_map(|(job, command, part)| Event::Command(job, command, part)),
        1 => any::<Index>().prop_map(Event::RerunFailed),
        1 => any::<Index>().prop_map(Event::RestartNode),
        1 => Just(Event::RestartHead),
        1 => prop::bool::weighted(0.4).prop_map(Event::Pause),
    ]
}

struct World {
    cluster: Cluster,
    orders: watch::Sender<Orders>,
    owner: Person,
    agents: Vec<(NodeKey, Agent)>,
    jobs: BTreeMap<i64, (JobKey, JobSpec)>,
    /// Job, task and subtask of each run that has exited with 0.
    finished: BTreeSet<(i64, u32, u32)>,
}

fn audit() -> AuditRecord {
    serde_json::from_value(
        json!({"at": Timestamp::now(), "actor": "user1", "door": "api", "origin": "", "action": "", "message": ""}),
    )
    .unwrap()
}

fn facts() -> NodeFacts {
    NodeFacts { cores: 2, memory_mb: 2048, ..NodeFacts::default() }
}

impl World {
    async fn new(folder: &std::path::Path, orders: watch::Sender<Orders>) -> anyhow::Result<Self> {
        let store = Arc::new(Store::open(None, folder).await?.take_epoch().await?);
        let (mut write, mut agents) = (store.write().await?, Vec::new());
        let owner = write.add_person(&crate::store::tests::person("user1")).await?.unwrap();
        for name in ["n1", "n2", "n3"] {
            let node = Node { facts: facts(), ..crate::store::tests::nodes::node(name) };
            agents.push((write.add_node(&node, Some(name.as_bytes())).await?.unwrap(), Agent::default()));
        }
        write.commit().await?;
        let (settings, status, wait) =
            (watch::channel(Settings::default()).1, watch::Sender::default(), Duration::from_secs(30));
        let site = Site {
            name: "main".into(),
            store,
            settings,
            orders: orders.subscribe(),
            status,
            unreachable_after: wait,
            lost_after: wait,
        };
        let mut world = Self {
            cluster: Cluster::load(site).await?,
            orders,
            owner,
            agents,
            jobs: BTreeMap::new(),
            finished: BTreeSet::new(),
        };
        (0..3).for_each(|index| world.connect(index));
        Ok(world)
    }

    fn connect(&mut self, index: usize) {
        let (node, agent) = &mut self.agents[index];
        let (link, holds) = (agent.link.insert(Link::detached()).0.clone(), agent.keepers.keys().copied().collect());
        let hello = Hello {
            version: 1,
            boot_id: agent.boots.to_string(),
            instance: String::new(),
            is_moved: false,
            facts: facts(),
            holds,
        };
        self.cluster.hear(AgentEvent::Connected { node: *node, link, hello: Box::new(hello), address: String::new() });
    }

    async fn happen(&mut self, event: Event) -> anyhow::Result<()> {
        let key = |index: Index| self.jobs.values().nth(index.index(self.jobs.len().max(1))).map(|job| job.0);
        match event {
            Event::Submit(fields) => {
                let spec = serde_json::from_value::<JobSpec>(fields)?.normalized()?;
                let (owner, account) = (self.owner.clone(), "user1".into());
                let submission = Submission {
                    owner,
                    account,
                    spec: spec.clone(),
                    warnings: Vec::new(),
                    idempotency_key: None,
                    is_draft: false,
                    audit: audit(),
                };
                self.jobs.extend(self.cluster.submit(submission).await?.map(|job| (job.id, (job.key, spec))));
            }
            Event::End(index, code) => _ = self.end_run(|count| index.index(count), code),
            Event::Command(index, command, part) if key(index).is_some() => {
                let job = self.cluster.site.store.job_by_key(key(index).unwrap()).await?.unwrap();
                _ = self
                    .cluster
                    .command_job(&JobOrder {
                        job,
                        command,
                        part,
                        manner: Default::default(),
                        by_operator: false,
                        audit: audit(),
                    })
                    .await?;
            }
            Event::RerunFailed(index) if key(index).is_some() => {
                _ = self
                    .cluster
                    .amend(key(index).unwrap(), Amendment::RerunFailed { memory_mb: None }, "user1")
                    .await?;
            }
            Event::Command(..) | Event::RerunFailed(_) => {}
            Event::RestartNode(index) => {
                let agent = &mut self.agents[index.index(3)].1;
                *agent = Agent { boots: agent.boots + 1, ..Agent::default() };
                self.connect(index.index(3));
            }
            Event::Pause(is_paused) => {
                self.orders.send_modify(|orders| orders.pause = is_paused.then(|| "repair".into()))
            }
            Event::RestartHead => {
                self.cluster = Cluster::load(self.cluster.site.clone()).await?;
                (0..3).for_each(|index| self.connect(index));
            }
        }
        self.settle().await
    }

    /// Says whether anything was running.
    fn end_run(&mut self, choose: impl Fn(usize) -> usize, code: i32) -> bool {
        let keepers =
            self.agents.iter().enumerate().flat_map(|(at, (_, agent))| agent.keepers.iter().map(move |it| (at, it)));
        let awake = keepers.filter(|(_, (_, keeper))| !keeper.is_suspended);
        let runs = awake.flat_map(|(at, (key, it))| {
            it.slots.iter().map(move |(grant, slot)| (at, *key, *grant, (it.job, slot.task, slot.subtask)))
        });
        let runs = Vec::from_iter(runs);
        let Some(&(at, allocation, grant, run)) = runs.get(choose(runs.len().max(1))) else { return false };
        self.agents[at].1.end(allocation, grant, Outcome::Exited(code));
        self.finished.extend((code == 0).then_some(run));
        true
    }

    /// Lets head and agents talk until they agree.
    async fn settle(&mut self) -> anyhow::Result<()> {
        for _ in 0..100 {
            self.cluster.flush().await?;
            let mut is_quiet = true;
            for (node, agent) in &mut self.agents {
                for message in agent.exchange() {
                    is_quiet = false;
                    self.cluster.hear(AgentEvent::Message {
                        node: *node,
                        link: agent.link.as_ref().unwrap().0.clone(),
                        message,
                    });
                }
            }
            self.check_runs();
            self.cluster.has_forecast_aged = true;
            if let Some(forecast) = self.cluster.begin_forecast() {
                self.cluster.take_forecast(forecast.await?);
            }
            if is_quiet {
                let is_silent = |job: &&job::ActiveJob| job.allocations.is_empty() && job.job.reason.is_empty();
                assert_eq!(
                    self.cluster.jobs.values().find(is_silent).map(|it| it.job.id),
                    None,
                    "it waits with no reason"
                );
                return Ok(());
            }
        }
        anyhow::bail!("head and agents never come to rest")
    }

    fn check_runs(&mut self) {
        for (_, agent) in &mut self.agents {
            let awake = agent.keepers.values().filter(|keeper| !keeper.is_suspended);
            let work = awake.flat_map(|it| {
                it.slots.values().filter(|slot| self.jobs[&it.job].1.tasks[slot.task as usize - 1].kind.is_work())
            });
            let cores = Vec::from_iter(work.flat_map(|slot| &slot.devices.cores));
            assert_eq!(BTreeSet::from_iter(&cores).len(), cores.len(), "two runs share a core");
            for (id, task, subtask) in agent.begun.drain(..) {
                let spec = &self.jobs[&id].1;
                let is_basic = spec.tasks[task as usize - 1].kind == TaskKind::Basic;
                assert!(!is_basic || !self.finished.contains(&(id, task, subtask)), "what finished runs again");
                for &parent in &spec.dependencies()[task as usize - 1] {
                    let mut subtasks = 1..=spec.tasks[parent].subtasks();
                    assert!(
                        subtasks.all(|it| self.finished.contains(&(id, parent as u32 + 1, it))),
                        "a dependency is broken"
                    );
                }
            }
        }
    }
}

async fn play(events: Vec<Event>, preemption: Preemption) -> anyhow::Result<()> {
    let rules = Rules { policy: Policy { preemption, ..Policy::default() }, ..Rules::default() };
    let (folder, orders) = (
        tempfile::tempdir()?,
        watch::Sender::new(Orders { rules: Some(Arc::new(rules)), pause: None, pools: Vec::new() }),
    );
    let mut world = World::new(folder.path(), orders).await?;
    for event in events.into_iter().chain([Event::Pause(false)]) {
        world.happen(event).await?;
    }
    while world.end_run(|_| 0, 0) {
        world.settle().await?;
    }
    assert!(world.cluster.allocations.is_empty() && world.agents.iter().all(|(_, agent)| agent.keepers.is_empty()));
    for (id, (key, spec)) in &world.jobs {
        let job = world.cluster.site.store.job_by_key(*key).await?.unwrap();
        assert!(job.state.has_ended(), "job {id} starves: {}", job.reason);
        let is_counted = |(job, task, _): &&(i64, u32, u32)| job == id && spec.tasks[*task as usize - 1].kind.is_work();
        assert_eq!(job.subtasks.finished as usize, world.finished.iter().filter(is_counted).count(), "job {id}");
        assert_eq!(
            (job.subtasks.ended(), job.state == JobState::Finished),
            (spec.subtasks() as u32, u64::from(job.subtasks.finished) == spec.subtasks())
        );
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: std::env::var("PROPTEST_CASES").map_or(24, |it| it.parse().unwrap()), max_shrink_iters: 200, ..crate::seeded() })]

    #[test]
    fn every_run_keeps_to_its_cores_and_dependencies_and_every_job_ends(
        events in prop::collection::vec(event(), 10..50),
        preemption in select(Preemption::ALL),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(play(events, preemption)).unwrap();
    }
}
