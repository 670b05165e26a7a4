//! Random jobs on random nodes, which come and go, with a planner that is now and then built anew.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;

#[derive(Clone, Debug)]
enum Event {
    Submit(Value),
    Finish(Index),
    Toggle(Index),
    Restart,
}

fn builds() -> impl Strategy<Value = Vec<Build>> {
    let one = (select(vec![2, 4, 8]), 1..3_u32, 0..3_usize, select(vec![&["a"][..], &["b"], &["a", "b"]]));
    let built = |(cores, sockets, gpus, groups)| Build {
        sockets,
        gpu_models: vec!["gpu".into(); gpus],
        ..build(cores, groups)
    };
    prop::collection::vec(one.prop_map(built), 1..5)
}

fn job() -> impl Strategy<Value = Value> {
    let wishes = [
        json!({"user": "user2"}),
        json!({"runs": 5}),
        json!({"cores": 2}),
        json!({"memory_mb": 3000}),
        json!({"gpus": 1}),
        json!({"unit": "socket"}),
        json!({"unit": "node"}),
        json!({"priority": "highest"}),
        json!({"min_units": 3}),
        json!({"max_units": 4}),
        json!({"exclusive": true}),
        json!({"single_node": true}),
        json!({"node_groups": ["b", "a"], "group_match": "uniform"}),
        json!({"nodes": "n[1,3]"}),
        json!({"licenses": {"ansys": 1}}),
        json!({"time_limit_seconds": 600}),
        json!({"time_limit_seconds": 6000}),
        json!({"task": {"min_units": 3, "max_units": 4}}),
        json!({"task": {"min_units": 4, "units_per_node": 2}}),
        json!({"task": {"required_nodes": "n[1-2]"}}),
    ];
    let merged = |wishes: Vec<Value>| wishes.iter().flat_map(|it| it.as_object().unwrap().clone()).collect();
    prop::sample::subsequence(wishes.to_vec(), 0..5)
        .prop_map(merged)
        .prop_filter("a submission would be refused", |job: &Value| {
            job["single_node"].is_null() || job["task"]["required_nodes"].is_null()
        })
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        6 => job().prop_map(Event::Submit),
        5 => any::<Index>().prop_map(Event::Finish),
        1 => any::<Index>().prop_map(Event::Toggle),
        1 => Just(Event::Restart),
    ];
    prop::collection::vec(event, 1..40)
}

impl World {
    fn restart(&mut self) {
        let rules = self.planner.rules.clone();
        self.planner = Planner::default();
        self.planner.set_rules(rules);
        self.offers.clone().into_iter().for_each(|(key, offer)| self.set_offer(key.0, offer));
        Vec::from_iter(self.demands.keys().copied()).into_iter().for_each(|job| self.brief(job));
    }

    /// A node that closes loses its work.
    fn toggle(&mut self, node: NodeKey) {
        let is_ready = self.offers[&node].availability == Availability::Ready;
        let availability = if is_ready { Availability::Closed } else { Availability::Ready };
        self.set_offer(node.0, Offer { availability, ..self.offers[&node].clone() });
        for job in Vec::from_iter(self.demands.keys().copied().filter(|job| self.holding(*job, node).is_some())) {
            self.runs.retain(|run| run.0 != job);
            self.brief(job);
        }
    }

    fn check_nothing_is_oversubscribed(&self) {
        for (node, offer) in &self.offers {
            let holdings: Vec<_> =
                self.demands.keys().filter_map(|job| Some((job, self.holding(*job, *node)?))).collect();
            let busy = self.runs.iter().flat_map(|run| &run.1).filter(|part| part.node == *node).map(|part| part.share);
            let mut left = offer.build.whole();
            for share in busy.chain(holdings.iter().map(|(_, holding)| holding.idle)) {
                assert!(left.covers(share), "{share:?} of {left:?} on {node}");
                left = left - share;
            }
            assert!(holdings.len() < 2 || holdings.iter().all(|(job, _)| !self.demands[job].terms.is_exclusive));
            assert!(holdings.is_empty() || offer.availability == Availability::Ready);
        }
        let running = || self.demands.iter().filter(|(job, _)| self.parts_of(**job).next().is_some());
        assert!(running().filter(|(_, it)| !it.terms.licenses.is_empty()).count() <= 2);
        let of_user = running().filter(|(_, it)| &*it.terms.user == "user1").flat_map(|(job, _)| self.parts_of(*job));
        assert!(of_user.map(|part| part.share.cores.count()).sum::<u32>() <= 12);
        for (job, Demand { terms, .. }) in running() {
            assert!(self.parts_of(*job).map(|part| part.units).sum::<u32>() <= terms.max_units.unwrap_or(u32::MAX));
            assert!(!terms.is_single_node || BTreeSet::from_iter(self.parts_of(*job).map(|part| part.node)).len() == 1);
        }
    }

    /// Whether the job would start if it were alone in the queue, beside what runs or on idle nodes.
    fn would_start_alone(&self, job: JobKey, beside_others: bool) -> bool {
        let mut alone = World { offers: self.offers.clone(), now: self.now, ..World::default() };
        alone.planner.set_rules(self.planner.rules.clone());
        if beside_others {
            (alone.runs, alone.kept) = (self.runs.clone(), self.kept.clone());
            alone.demands =
                self.demands.iter().map(|(key, it)| (*key, Demand { wants: Vec::new(), ..it.clone() })).collect();
        }
        alone.demands.insert(job, self.demands[&job].clone());
        alone.restart();
        !alone.started().is_empty()
    }

    fn check_reasons(&self) {
        let waiting: Vec<_> = self.demands.iter().filter(|(_, it)| it.is_waiting()).map(|(job, _)| *job).collect();
        for &job in waiting.iter().filter(|job| self.demands[job].started.is_none()) {
            match &self.reasons[&job] {
                WaitReason::Behind | WaitReason::WouldDelay => {
                    assert_ne!(self.planner.front(1), [job], "nobody is ahead")
                }
                WaitReason::Room { .. } => assert!(!self.would_start_alone(job, true), "{job} has room"),
                WaitReason::Misfit(_) | WaitReason::NodesUnavailable | WaitReason::Workstations => {
                    assert!(!self.would_start_alone(job, false))
                }
                WaitReason::Limit { .. } => {
                    assert!(self.planner.front(1) != [job] || !self.would_start_alone(job, true))
                }
                WaitReason::OwnLimit => assert!(self.demands[&job].terms.max_units.is_some()),
                other => panic!("{job}: {other}"),
            }
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn nothing_is_oversubscribed_or_starves_and_each_reason_is_true(builds in builds(), events in events(), mode in select(vec!["queued", "balanced"])) {
        let mut world = World::with(builds).ruled_by(json!({"mode": mode, "licenses": {"ansys": 2}, "user_limits": {"cores": 12}}));
        for event in events {
            match event {
                Event::Submit(fields) => _ = world.submit(fields),
                Event::Finish(index) if !world.runs.is_empty() => world.finish(index.get(&world.runs).0.0),
                Event::Finish(_) => {}
                Event::Toggle(index) => world.toggle(NodeKey(1 + index.index(world.offers.len()) as i64)),
                Event::Restart => world.restart(),
            }
            world.now += MINUTE;
            let plan = world.planner.dispatch(world.now);
            world.take(plan);
            while !world.started().is_empty() {}
            world.check_nothing_is_oversubscribed();
            world.check_reasons();
        }
        while let Some(job) = world.runs.first().map(|run| run.0.0) {
            world.finish(job);
            while !world.started().is_empty() {}
            world.check_nothing_is_oversubscribed();
        }
        for job in world.demands.keys() {
            prop_assert!(!world.would_start_alone(*job, false), "{job} starves: {}", world.reason(*job));
        }
    }

    /// By arrival, the first waiting job stays the first. Later ones keep coming, and all take their whole limit.
    #[test]
    fn backfilling_never_delays_the_first_waiting_job(builds in builds(), jobs in prop::collection::vec((job(), 1..30_u64), 2..30)) {
        let mut world = World::with(builds).ruled_by(json!({"order": "arrival", "licenses": {"ansys": 2}}));
        let mut promise = None;
        let mut arrivals = jobs.into_iter();
        while let Some((mut fields, minutes)) = arrivals.next().or((!world.runs.is_empty()).then_some((Value::Null, 0))) {
            if minutes > 0 {
                (fields["time_limit_seconds"], fields["priority"], fields["runs"]) = (json!(minutes * 60), json!("normal"), json!(1));
                world.submit(fields);
            } else {
                world.now = world.runs.iter().map(|run| world.demands[&run.0].deadline(0)).min().unwrap();
                while let Some(run) = world.runs.iter().find(|run| world.demands[&run.0].deadline(0) == world.now) {
                    world.finish(run.0.0);
                }
            }
            let started = world.started();
            if let Some((JobKey(job), time)) = promise.take() {
                prop_assert!(started.contains(&job) || world.now < time, "{job} was to start at {time}");
                promise = (!started.contains(&job)).then_some((JobKey(job), time));
            }
            let first = world.planner.front(1).into_iter().find(|job| matches!(world.reasons[job], WaitReason::Room { .. }));
            promise = promise.or(first.and_then(|job| Some((job, *world.planner.excerpt(&[job]).forecast(world.now).get(&job)?))));
        }
    }
}
