//! What the queue asks of elastic pools.

use super::*;

fn pool(name: &str, cores: u32, [coming, allowed, denied]: [u32; 3]) -> Prospect {
    let nodes = [coming, allowed, denied, 0];
    Prospect { build: Build { pool: name.into(), ..build(cores, &[name]) }, nodes }
}

fn growth(world: &mut World, pools: &[Prospect]) -> Growth {
    world.started();
    world.planner.excerpt_for_growth(100).growth(pools, world.now)
}

#[test]
fn the_overflow_fills_nodes_on_their_way_and_then_each_pool_in_turn() {
    let mut world = World::with([build(4, &[])]);
    let jobs = [3, 8, 2, 10].map(|runs| world.submit(json!({"runs": runs})));
    let growth = growth(&mut world, &[pool("a", 4, [1, 1, 5]), pool("b", 2, [0, 2, 0])]);
    assert_eq!(growth.used, [[1, 1, 2, 0], [0, 2, 0, 0]]);
    let told = jobs.map(|job| growth.jobs.get(&job).copied());
    assert_eq!(told, [None, Some((Stage::Coming, 0, 1)), Some((Stage::Allowed, 0, 1)), Some((Stage::Allowed, 1, 2))]);
}

#[test]
fn work_that_could_not_run_there_asks_for_nothing() {
    let mut world = World::with([]);
    world.submit(json!({"cores": 8}));
    world.submit(json!({"task": {"min_units": 13}}));
    world.submit(json!({"node_groups": ["gpu"]}));
    assert_eq!(growth(&mut world, &[pool("a", 4, [0, 3, 0])]).used, [[0; 4]]);
    world.submit(json!({"runs": 100, "max_cores": 5}));
    assert_eq!(growth(&mut world, &[pool("a", 4, [0, 3, 0])]).used, [[0, 2, 0, 0]]);

    let mut world = World::with([]);
    world.submit(json!({"task": {"min_units": 12}}));
    assert_eq!(growth(&mut world, &[pool("a", 4, [0, 2, 1])]).used, [[0, 0, 3, 0]]);
}

#[test]
fn a_node_that_is_reconnecting_is_waited_for_and_a_pools_nodes_fill_last() {
    let mut world = World::with([pool("a", 2, [0; 3]).build]);
    world.submit(json!({"cores": 2}));
    world.set_offer(2, Offer { availability: Availability::Reconnecting, ..offer(2, build(8, &[])) });
    let job = world.submit(json!({}));
    assert_eq!(growth(&mut world, &[pool("a", 2, [0, 3, 0])]).used, [[0; 4]]);
    world.finish(1);
    world.set_offer(2, offer(2, build(8, &[])));
    world.started();
    assert!(world.places(job)[0].starts_with("n2"));
}
