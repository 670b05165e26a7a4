//! A ledger against a pretended cloud and cluster, with faults and restarts at seeded moments.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::model::node::{Health, NodeState};
use crate::model::pool::PoolFaultKind::{self, NoCapacity, Quota, Unavailable};
use crate::pools::{Listing, Machine, Tally};

const MAX: u32 = 4;
/// It has the series' first name.
const STRANGER: &str = "n1";

#[derive(Clone, Debug)]
enum Event {
    Wait(u64),
    Resize(u32),
    Replace(Index),
    Cancel(Index),
    Demand(u32),
    Work(Index, bool),
    Capacity(usize),
    /// The next machine never joins.
    Dud,
    Vanish(Index),
    /// The next call fails, perhaps after it has had its effect.
    Fail(PoolFaultKind, bool),
    /// The head is killed at the next call, perhaps after it has had its effect.
    Kill(bool),
}

#[derive(Default)]
struct World {
    ledger: Ledger,
    now: Timestamp,
    /// The provider's size, if it keeps a number.
    size: Option<usize>,
    /// With whether each will join.
    machines: Vec<(Machine, bool)>,
    made: u32,
    capacity: usize,
    is_next_a_dud: bool,
    mishap: Option<Event>,
    nodes: Vec<Sight>,
    demand: u32,
    ended: Vec<PoolOperation>,
}

impl World {
    fn new(is_sized: bool, settings: PoolSettings) -> Self {
        let stranger = Machine { made_at: Some(Timestamp::UNIX_EPOCH), ..Machine::named(STRANGER) };
        let terms = Terms { name: "p".into(), max: MAX, hourly_rate: Some(1.0), ..Terms::default() };
        let ledger = Ledger { terms, settings, ..Ledger::default() };
        let (now, machines) = ("2026-01-05T09:00Z".parse().unwrap(), vec![(stranger, false)]);
        let mut world = Self { ledger, now, size: is_sized.then_some(1), machines, capacity: 9, ..Self::default() };
        world.round(1);
        world
    }

    fn by_hand(is_sized: bool) -> Self {
        Self::new(is_sized, PoolSettings { autoscale: false, ..PoolSettings::default() })
    }

    fn ask(&mut self, request: Request) -> Result<Option<PoolOperation>, crate::model::Invalid> {
        let names = (1..=9).map(|number| format!("n{number}"));
        let free = &mut names.filter(|name| self.nodes.iter().all(|it| it.name != *name));
        self.ledger.begin(request, false, ("user1", ""), free)
    }

    fn launch(&mut self, id: String) -> Result<(), PoolFault> {
        assert!(self.machines.iter().all(|(it, _)| it.id != id), "{id} is made twice");
        if self.machines.len() > self.capacity {
            return Err(NoCapacity.because("full"));
        }
        let joins = !std::mem::take(&mut self.is_next_a_dud);
        self.machines.push((Machine { made_at: Some(self.now), ..Machine::named(&id) }, joins));
        self.made += 1;
        Ok(())
    }

    fn obey(&mut self, call: &Call, present: usize) -> Result<(), PoolFault> {
        match (call, self.size) {
            (Call::Order(names), Some(_)) => self.size = Some(present + names.len()),
            (Call::Order(names), None) => names.iter().try_for_each(|name| self.launch(name.clone()))?,
            (Call::Delete(ids), _) => {
                assert!(!ids.contains(&STRANGER.into()));
                let leaving = self.ledger.names(|it| it.node.machine.as_ref().is_some_and(|id| ids.contains(id)));
                assert!(self.nodes.iter().all(|it| !leaving.contains(&it.name)), "{leaving:?} are still nodes");
                self.machines.retain(|(it, _)| !ids.contains(&it.id));
                self.size = self.size.map(|size| size - ids.len());
            }
        }
        Ok(())
    }

    fn join(&mut self) {
        for (machine, _) in self.machines.iter().filter(|(_, joins)| *joins) {
            let member = self.ledger.members.iter().find(|it| it.node.machine.as_ref() == Some(&machine.id));
            match member.map(|it| &it.node) {
                Some(node) if node.state == State::Booting && self.nodes.iter().all(|it| it.name != node.name) => {
                    let (name, state, health, reason) =
                        (node.name.clone(), NodeState::Online, Health::Ok, String::new());
                    self.nodes.push(Sight {
                        name,
                        state,
                        health,
                        reason,
                        is_connected: true,
                        is_busy: false,
                        is_unfit: false,
                    });
                }
                None if self.ledger.size().max(self.ledger.target()) < MAX && self.size.is_some() => {
                    self.ledger.adopt(machine, &machine.id)
                }
                _ => {}
            }
        }
    }

    fn round(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        let lacks = |world: &Self| world.size.is_some_and(|size| size > world.machines.len());
        let fault = lacks(self).then(|| self.launch(format!("i{}", self.made)).err()).flatten();
        let present = self.machines.len();
        let tally = self.size.map(|size| Tally {
            present: present as u32,
            to_come: (size - present) as u32,
            fault,
            ..Tally::default()
        });
        let listing =
            Listing { machines: self.machines.iter().map(|(it, _)| it.clone()).collect(), is_busy: lacks(self), tally };
        self.ledger.advance(self.now);
        self.ledger.compare(&listing, true, &self.nodes);
        for (name, order) in self.ledger.follow(&self.nodes, None, false) {
            let place = self.nodes.iter().position(|it| it.name == name).unwrap();
            let node = &mut self.nodes[place];
            assert!(!node.is_busy || matches!(order, NodeOrder::Drain | NodeOrder::Resume), "work on {name} is killed");
            match order {
                NodeOrder::Retire => drop(self.nodes.remove(place)),
                NodeOrder::Resume => (node.state, node.reason) = (NodeState::Online, String::new()),
                _ => (node.state, node.reason) = (NodeState::Draining, self.ledger.parting_words()),
            }
        }
        self.nodes
            .iter_mut()
            .filter(|it| it.state == NodeState::Draining && !it.is_busy)
            .for_each(|it| it.state = NodeState::Offline);
        if let Some(call) = self.ledger.next_call(&listing) {
            let mishap = self.mishap.take();
            let is_obeyed = !matches!(mishap, Some(Event::Fail(_, false) | Event::Kill(false)));
            let fault = is_obeyed.then(|| self.obey(&call, present).err()).flatten();
            match mishap {
                Some(Event::Fail(kind, _)) => self.ledger.hear(&call, Some(&kind.because("no"))),
                Some(_) => {
                    let stored = serde_json::to_string(&self.ledger).unwrap();
                    self.ledger = Ledger { terms: self.ledger.terms.clone(), ..serde_json::from_str(&stored).unwrap() };
                    self.ledger.resume(self.now);
                }
                None => self.ledger.hear(&call, fault.as_ref()),
            }
        }
        let wanted = self.demand.saturating_sub(self.ledger.target());
        let allowed = wanted.min(self.ledger.room());
        if let Some((request, _)) = self.ledger.autoscale(&self.nodes, allowed, wanted - allowed) {
            _ = self.ask(request).inspect_err(|refusal| self.ledger.back_off(refusal));
        }
        self.ended.append(&mut self.ledger.ended);
        self.join();
    }

    fn rounds(&mut self, count: u32, seconds: u64) {
        (0..count).for_each(|_| self.round(seconds));
    }

    fn undergo(&mut self, event: Event) {
        let pick = |index: Index, count: usize| (count > 0).then(|| index.index(count));
        match event {
            Event::Wait(seconds) => self.round(seconds),
            Event::Resize(size) => _ = self.ask(Request::Resize(size)),
            Event::Replace(index) if let Some(place) = pick(index, self.ledger.members.len()) => {
                _ = self.ask(Request::Replace(vec![self.ledger.members[place].node.name.clone()]));
            }
            Event::Cancel(index) if let Some(place) = pick(index, self.ledger.operations.len()) => {
                _ = self.ledger.cancel(self.ledger.operations[place].id, "user1");
            }
            Event::Demand(nodes) => self.demand = nodes,
            Event::Work(index, is_busy) if let Some(place) = pick(index, self.nodes.len()) => {
                let node = &mut self.nodes[place];
                node.is_busy =
                    is_busy && (node.is_busy || node.state == NodeState::Online && node.health == Health::Ok);
            }
            Event::Capacity(machines) => self.capacity = machines,
            Event::Dud => self.is_next_a_dud = true,
            Event::Vanish(index) if let Some(place) = pick(index, self.machines.len() - 1) => {
                let (Machine { id, .. }, _) = self.machines.remove(place + 1);
                let names = self.ledger.names(|it| it.node.machine.as_ref() == Some(&id));
                self.nodes
                    .iter_mut()
                    .filter(|it| names.contains(&it.name))
                    .for_each(|it| (it.health, it.is_busy) = (Health::Lost, false));
                // What the provider makes unasked is the pool's only once it has joined.
                self.is_next_a_dud = false;
            }
            Event::Fail(..) | Event::Kill(_) => self.mishap = Some(event),
            _ => {}
        }
        self.round(1);
    }

    fn ready(&self) -> Vec<String> {
        self.ledger.names(|it| it.node.state == State::Ready)
    }
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        3 => select(vec![1, 30, 700]).prop_map(Event::Wait),
        3 => (0..=MAX).prop_map(Event::Resize),
        2 => any::<Index>().prop_map(Event::Replace),
        1 => any::<Index>().prop_map(Event::Cancel),
        1 => (0..6u32).prop_map(Event::Demand),
        3 => any::<(Index, bool)>().prop_map(|(index, is_busy)| Event::Work(index, is_busy)),
        1 => (0..8usize).prop_map(Event::Capacity),
        1 => Just(Event::Dud),
        1 => any::<Index>().prop_map(Event::Vanish),
        2 => (select(vec![Unavailable, Quota]), any::<bool>()).prop_map(|(kind, has_effect)| Event::Fail(kind, has_effect)),
        2 => any::<bool>().prop_map(Event::Kill),
    ]
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn whatever_happens_no_work_is_killed_and_no_machine_is_made_twice_or_leaks(
        is_sized: bool, autoscale: bool, replace_unhealthy: bool, events in prop::collection::vec(event(), 0..80),
    ) {
        let mut world = World::new(is_sized, PoolSettings { autoscale, replace_unhealthy, ..PoolSettings::default() });
        for event in events {
            world.undergo(event);
            prop_assert!(world.ledger.target() <= MAX && (is_sized || world.machines.len() <= MAX as usize + 1));
        }
        (world.demand, world.mishap, world.is_next_a_dud) = (0, None, false);
        world.nodes.iter_mut().for_each(|it| it.is_busy = false);
        world.rounds(80, 100);
        let own = BTreeSet::from_iter(world.machines[1..].iter().map(|(it, _)| it.id.clone()));
        prop_assert!(world.ledger.is_calm() && world.ledger.operations.is_empty(), "{:?}", world.ledger.members);
        prop_assert_eq!(BTreeSet::from_iter(world.ledger.members.iter().filter_map(|it| it.node.machine.clone())), own);
        prop_assert_eq!(BTreeSet::from_iter(world.nodes.iter().map(|it| it.name.clone())), BTreeSet::from_iter(world.ready()));
        prop_assert!(world.size.is_none_or(|size| size == world.machines.len()) && (!autoscale || world.ready().is_empty()));
    }
}

#[test]
fn a_shortfall_ends_as_partial_with_its_cause_and_a_true_size() {
    for is_sized in [false, true] {
        let mut world = World::by_hand(is_sized);
        world.capacity = 2;
        world.ask(Request::Resize(4)).unwrap();
        world.rounds(10, 1);
        assert_eq!(
            (world.ready(), world.ledger.target(), world.size),
            (vec!["n2".into(), "n3".into()], 2, is_sized.then_some(3))
        );
        assert_eq!((world.ended[0].state, world.ended[0].fault.as_ref().unwrap().kind), (Outcome::Partial, NoCapacity));
    }
}

#[test]
fn a_launch_that_goes_well_is_not_withdrawn_and_its_machines_are_deleted_by_name() {
    let mut world = World::by_hand(true);
    world.ask(Request::Resize(4)).unwrap();
    world.round(1);
    world.ask(Request::Resize(0)).unwrap();
    world.rounds(30, 1);
    assert_eq!((world.made, world.size, world.ledger.members.len()), (4, Some(1), 0));
}

#[test]
fn a_shrink_takes_idle_nodes_and_then_the_oldest() {
    let mut world = World::by_hand(false);
    world.ask(Request::Resize(4)).unwrap();
    world.rounds(5, 1);
    world.nodes.iter_mut().for_each(|it| it.is_busy = it.name != "n4");
    world.round(1);
    assert_eq!(world.ask(Request::Resize(2)).unwrap().unwrap().title(), "Remove n[2,4]");
}

#[test]
fn pauses_double_until_a_node_comes() {
    let mut world = World::new(false, PoolSettings { delay_seconds: 0, ..PoolSettings::default() });
    (world.capacity, world.demand) = (0, 1);
    world.rounds(450, 1);
    let pauses = Vec::from_iter(
        world.ended.array_windows().map(|[a, b]| b.began_at.duration_since(a.ended_at.unwrap()).as_secs()),
    );
    assert_eq!(pauses, [60, 120, 240]);
    assert_eq!(world.ledger.hindrance().unwrap(), "it pauses after a failure (the provider is out of capacity)");
    world.capacity = 9;
    world.rounds(50, 10);
    assert_eq!((world.ready().len(), &world.ledger.trouble, world.ledger.failures), (1, &None, 0));
}

#[test]
fn at_its_cap_a_pool_drains_and_grows_again_in_the_next_month() {
    let mut world = World::new(false, PoolSettings { min: 2, monthly_cap: Some(4.0), ..PoolSettings::default() });
    world.rounds(5, 1);
    world.nodes[0].is_busy = true;
    world.round(7100);
    assert_eq!(world.ready().len(), 2);
    world.rounds(10, 100);
    assert_eq!((world.ready().len(), world.ledger.size()), (0, 1));
    assert!(world.ask(Request::Resize(1)).unwrap_err().message.contains("spending cap"));
    world.nodes[0].is_busy = false;
    world.rounds(10, 1);
    world.round(27 * 86400);
    world.rounds(5, 1);
    assert!(world.ready().len() == 2 && world.ledger.spent < 0.1);
}

#[test]
fn a_schedule_raises_and_lowers_the_size() {
    let schedule = "Mon 09:00-10:00 min 3; Mon 10:00-11:00 max 1".into();
    let settings = PoolSettings { schedule, time_zone: "UTC".into(), idle_seconds: 7000, ..PoolSettings::default() };
    let mut world = World::new(true, settings);
    let sizes = [0, 3600, 3600].map(|seconds| {
        world.round(seconds);
        world.rounds(20, 1);
        world.ledger.size()
    });
    assert_eq!(sizes, [3, 1, 0]);
}

#[test]
fn nodes_that_are_reserved_or_offline_are_kept_but_go_before_busy_ones() {
    let mut world = World::new(false, PoolSettings::default());
    world.ask(Request::Resize(4)).unwrap();
    world.rounds(5, 1);
    (world.nodes[0].is_busy, world.nodes[1].state) = (true, NodeState::Offline);
    world.ledger.terms.reserved.insert("n4".into());
    world.rounds(10, 100);
    assert_eq!(world.ready(), ["n2", "n3", "n4"]);
    assert_eq!(world.ask(Request::Resize(1)).unwrap().unwrap().title(), "Remove n[3-4]");
}

#[test]
fn an_order_that_keeps_failing_holds_up_no_deletion() {
    let mut world = World::by_hand(false);
    world.ask(Request::Resize(1)).unwrap();
    world.rounds(5, 1);
    world.ask(Request::Replace(vec!["n2".into()])).unwrap();
    let listing = Listing { machines: vec![world.machines[1].0.clone()], ..Listing::default() };
    world.ledger.follow(&[], None, false);
    let calls = [(); 2].map(|()| world.ledger.next_call(&listing).unwrap());
    assert_eq!(calls, [Call::Order(vec!["n3".into()]), Call::Delete(vec!["n2".into()])]);
}

#[test]
fn a_machine_that_was_left_out_of_listings_but_never_deleted_does_not_leak() {
    let mut world = World::by_hand(false);
    world.ask(Request::Resize(1)).unwrap();
    world.rounds(5, 1);
    world.ask(Request::Resize(0)).unwrap();
    (world.nodes, world.mishap) = (Vec::new(), Some(Event::Fail(Quota, false)));
    world.round(1);
    let hidden = world.machines.pop().unwrap();
    world.rounds(5, 1);
    world.machines.push(hidden);
    world.rounds(10, 1);
    assert_eq!(world.machines.len(), 1);
}

#[test]
fn a_cap_with_no_rate_stops_growth() {
    let mut world = World::new(false, PoolSettings { monthly_cap: Some(4.0), ..PoolSettings::default() });
    (world.ledger.terms.hourly_rate, world.demand) = (None, 1);
    world.rounds(20, 1);
    assert_eq!((world.made, world.ledger.hindrance().unwrap().ends_with("no hourly rate")), (0, true));
}

#[test]
fn the_agent_of_an_ordered_machine_is_not_taken_for_the_one_that_had_its_address() {
    let (mut ledger, address) = (Ledger::default(), "10.0.0.7".parse().unwrap());
    ledger.members.push(Member::new("n2", ledger.now));
    ledger.members[0].enter(State::Ordered, ledger.now);
    let found = |listed: &str, name: &str| {
        let machines = vec![Machine { addresses: Some(vec![address]), ..Machine::named(listed) }];
        ledger.identify(&Listing { machines, ..Listing::default() }, name, address, false).map(|it| it.id.clone())
    };
    assert_eq!(found("n1", "N2"), None);
    assert_eq!(found("n2", "N2").unwrap(), "n2");
    assert_eq!(found("n1", "localhost").unwrap(), "n1");
}
