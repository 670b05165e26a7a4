use proptest::prelude::*;

use super::*;

const GB: u64 = 1024;

fn offer(cores: u32, groups: &[&str]) -> Offer {
    let (size, groups) = (Size { cores, memory_mb: u64::from(cores) * GB }, groups.iter().map(|it| it.to_string()));
    Offer { size, groups: groups.collect(), only_account: None, availability: Availability::Ready }
}

fn demand(runs: u32, cores: u32) -> Demand {
    Demand { wants: vec![Want { task: 1, runs, cores, memory_mb: None }], ..Demand::default() }
}

/// Plays the backend: keeps the planner informed, and remembers the runs and the reasons.
#[derive(Default)]
struct World {
    planner: Planner,
    demands: BTreeMap<JobKey, Demand>,
    runs: Vec<(JobKey, NodeKey, Size)>,
    reasons: HashMap<JobKey, WaitReason>,
}

impl World {
    fn with(offers: impl IntoIterator<Item = Offer>) -> Self {
        let mut world = Self::default();
        (1..).zip(offers).for_each(|(key, offer)| world.planner.set_offer(NodeKey(key), Some(offer)));
        world
    }

    fn submit(&mut self, demand: Demand) -> JobKey {
        let job = JobKey(self.demands.len() as i64 + 1);
        self.planner.set_demand(job, demand.clone());
        self.demands.insert(job, demand);
        job
    }

    fn plan(&mut self) -> Vec<Placement> {
        let Plan { placements, reasons } = self.planner.plan();
        self.reasons.extend(reasons);
        for &Placement { job, task, node, slots, size } in &placements {
            self.runs.extend((0..slots).map(|_| (job, node, size)));
            let demand = self.demands.get_mut(&job).unwrap();
            demand.wants.iter_mut().filter(|want| want.task == task).for_each(|want| want.runs -= slots);
            demand.wants.retain(|want| want.runs > 0);
            self.planner.set_demand(job, demand.clone());
        }
        placements
    }

    fn finish(&mut self, run: usize) {
        let (job, node, _) = self.runs.remove(run);
        let busy = self.runs.iter().filter(|run| (run.0, run.1) == (job, node)).map(|run| run.2).sum();
        self.planner.set_holding(job, node, Holding { busy, idle: Size::default() });
    }

    fn started(&mut self) -> Vec<(i64, u32)> {
        self.plan().iter().map(|placement| (placement.job.0, placement.slots)).collect()
    }
}

#[test]
fn a_shunned_node_is_left_to_others_unless_there_is_no_other() {
    let mut world = World::with([offer(2, &[]), offer(1, &[])]);
    world.submit(Demand { shunned: [NodeKey(1)].into(), ..demand(9, 1) });
    world.submit(demand(1, 1));
    assert_eq!(world.started(), [(1, 1), (2, 1)]);
    world.planner.set_offer(NodeKey(2), Some(Offer { availability: Availability::Closed, ..offer(1, &[]) }));
    assert_eq!(world.started(), [(1, 1)]);
}

#[test]
fn priority_comes_first_and_then_arrival() {
    let mut world = World::with([offer(1, &[])]);
    for priority in [Priority::default(), Priority::HIGHEST, Priority::default()] {
        world.submit(Demand { priority, ..demand(1, 1) });
    }
    for job in [2, 1, 3] {
        assert_eq!(world.started(), [(job, 1)]);
        world.finish(0);
    }
}

#[test]
fn small_jobs_do_not_pass_a_large_one_but_use_nodes_that_it_cannot() {
    let mut world = World::with([offer(4, &["big"]), offer(1, &[])]);
    world.submit(Demand { groups: vec!["big".into()], ..demand(1, 1) });
    let (large, _, last) = (world.submit(demand(1, 4)), world.submit(demand(1, 1)), world.submit(demand(1, 1)));
    assert_eq!(world.started(), [(1, 1), (3, 1)]);
    assert_eq!(world.reasons[&large], WaitReason::Room { cores: 4, memory_mb: None });
    let urgent = world.submit(Demand { priority: Priority::HIGHEST, ..demand(1, 4) });
    assert_eq!(world.started(), []);
    assert_eq!(world.reasons[&large], WaitReason::Behind);
    assert!(matches!(
        (&world.reasons[&urgent], &world.reasons[&last]),
        (WaitReason::Room { .. }, WaitReason::Room { .. })
    ));
}

#[test]
fn what_a_sweep_can_never_use_goes_to_later_jobs() {
    let mut world = World::with([offer(6, &[]), offer(8, &[])]);
    world.submit(Demand { max_cores: Some(8), ..demand(100, 4) });
    world.submit(demand(100, 1));
    assert_eq!(world.started(), [(1, 1), (1, 1), (2, 2), (2, 4)]);
}

#[test]
fn an_idle_holding_serves_only_its_own_job_and_only_while_nobody_comes_before_it() {
    let mut world = World::with([offer(1, &[])]);
    let sweep = world.submit(demand(100, 1));
    let idle = Holding { busy: Size::default(), idle: world.plan()[0].size };
    world.submit(demand(1, 1));
    world.planner.set_holding(sweep, NodeKey(1), idle);
    assert_eq!(world.started(), [(1, 1)]);
    world.submit(Demand { priority: Priority::HIGHEST, ..demand(1, 1) });
    world.planner.set_holding(sweep, NodeKey(1), idle);
    assert_eq!(world.started(), []);
    world.planner.set_holding(sweep, NodeKey(1), Holding::default());
    assert_eq!(world.started(), [(3, 1)]);
}

#[test]
fn a_job_that_no_node_takes_says_why_and_starts_when_one_does() {
    let mut world = World::default();
    let job = world.submit(Demand { account: "user1".into(), groups: vec!["gpu".into()], ..demand(1, 4) });
    let fitting = offer(4, &["gpu"]);
    for (offer, reason) in [
        (None, "no approved compute node"),
        (Some(offer(4, &[])), "No compute node is in the group gpu"),
        (Some(Offer { only_account: Some("user2".into()), ..fitting.clone() }), "No node can run work as user1"),
        (Some(offer(2, &["gpu"])), "asks for 4 cores, but the largest node that it may use has 2"),
        (Some(Offer { availability: Availability::Closed, ..fitting.clone() }), "offline or unreachable"),
        (Some(Offer { availability: Availability::Reconnecting, ..fitting.clone() }), "reconnecting"),
    ] {
        world.planner.set_offer(NodeKey(1), offer);
        assert_eq!(world.started(), []);
        assert!(world.reasons[&job].to_string().contains(reason), "{}", world.reasons[&job]);
    }
    world.planner.set_offer(NodeKey(1), Some(fitting));
    assert_eq!(world.started(), [(1, 1)]);
}

#[derive(Clone, Debug)]
enum Step {
    Submit(Demand),
    Finish(prop::sample::Index),
    Switch(prop::sample::Index, Availability),
}

fn any_groups() -> impl Strategy<Value = Vec<String>> {
    prop::sample::subsequence(vec!["a".to_owned(), "b".to_owned()], 0..=2)
}

fn any_offer() -> impl Strategy<Value = Offer> {
    (1..9u32, any_groups()).prop_map(|(cores, groups)| Offer { groups, ..offer(cores, &[]) })
}

fn any_step() -> impl Strategy<Value = Step> {
    let wants = prop::collection::vec((1..6u32, 1..5u32, prop::option::of(100..6 * GB)), 1..3);
    let demand =
        (0..3usize, any_groups(), prop::option::of(4..9u32), wants).prop_map(|(rank, groups, max_cores, wants)| {
            let wants = (1..).zip(wants).map(|(task, (runs, cores, memory_mb))| Want { task, runs, cores, memory_mb });
            Demand { priority: Priority::NAMED[rank], groups, max_cores, wants: wants.collect(), ..Demand::default() }
        });
    let availability =
        prop::sample::select(vec![Availability::Ready, Availability::Reconnecting, Availability::Closed]);
    prop_oneof![
        2 => demand.prop_map(Step::Submit),
        4 => any::<prop::sample::Index>().prop_map(Step::Finish),
        1 => (any::<prop::sample::Index>(), availability).prop_map(|(node, it)| Step::Switch(node, it)),
    ]
}

fn check(world: &mut World, offers: &[Offer]) {
    for Placement { job, node, .. } in world.plan() {
        let offer = &offers[node.0 as usize - 1];
        assert!(offer.availability == Availability::Ready && offer.is_in(&world.demands[&job].groups));
    }
    for (node, offer) in (1..).map(NodeKey).zip(offers) {
        let used: Size = world.runs.iter().filter(|run| run.1 == node).map(|run| run.2).sum();
        assert!(used.cores <= offer.size.cores && used.memory_mb <= offer.size.memory_mb, "{node} is oversubscribed");
    }
    // A planner that knows only the present has nothing to add, and gives the same reasons.
    let mut fresh = World::with(offers.iter().cloned());
    world.demands.values().for_each(|demand| _ = fresh.submit(demand.clone()));
    world.planner.holdings.iter().for_each(|(&(job, node), holding)| fresh.planner.set_holding(job, node, *holding));
    assert_eq!(fresh.plan(), []);
    for (job, demand) in &world.demands {
        let cores: u32 = world.runs.iter().filter(|run| run.0 == *job).map(|run| run.2.cores).sum();
        assert!(demand.max_cores.is_none_or(|most| cores <= most));
        if !demand.wants.is_empty() && cores == 0 {
            assert_eq!(world.reasons[job], fresh.reasons[job], "job {job}");
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn nothing_is_oversubscribed_every_reason_is_current_and_all_that_fits_runs(
        mut offers in prop::collection::vec(any_offer(), 1..5),
        steps in prop::collection::vec(any_step(), 1..60),
    ) {
        let mut world = World::with(offers.clone());
        let mut switch = |world: &mut World, index: usize, availability| {
            offers[index].availability = availability;
            world.planner.set_offer(NodeKey(index as i64 + 1), Some(offers[index].clone()));
            offers.clone()
        };
        let mut now = switch(&mut world, 0, Availability::Ready);
        for step in steps {
            match step {
                Step::Submit(demand) => drop(world.submit(demand)),
                Step::Finish(_) if world.runs.is_empty() => {}
                Step::Finish(run) => world.finish(run.index(world.runs.len())),
                Step::Switch(node, availability) => now = switch(&mut world, node.index(now.len()), availability),
            }
            check(&mut world, &now);
        }
        for index in 0..now.len() {
            now = switch(&mut world, index, Availability::Ready);
        }
        check(&mut world, &now);
        while !world.runs.is_empty() {
            world.finish(0);
            check(&mut world, &now);
        }
        for demand in world.demands.values() {
            prop_assert!(demand.wants.iter().all(|want| Misfit::of(demand, want, now.iter()).is_some()));
        }
    }
}
