//! Where runs go.

use super::*;

#[test]
fn a_shunned_node_is_left_to_others_unless_there_is_no_other() {
    let mut world = World::with([build(2, &[]), build(1, &[])]);
    let sweep = demand(json!({"runs": 9}), 0);
    world
        .add(Demand { terms: Arc::new(Terms { shunned: [NodeKey(1)].into(), ..Terms::clone(&sweep.terms) }), ..sweep });
    world.submit(json!({}));
    assert_eq!(world.started(), [1, 2]);
    world.set_offer(2, Offer { availability: Availability::Closed, ..offer(2, build(1, &[])) });
    assert_eq!(world.started(), [1]);
}

#[test]
fn what_a_sweep_can_never_use_goes_to_later_jobs() {
    let mut world = World::with([build(6, &[]), build(8, &[])]);
    world.submit(json!({"runs": 100, "cores": 4}));
    world.submit(json!({"runs": 100}));
    assert_eq!(world.started(), [1, 1, 1, 2, 2]);
}

#[test]
fn an_idle_holding_serves_only_its_own_job_and_only_while_nobody_comes_before_it() {
    let mut world = World::with([build(1, &[])]);
    let sweep = world.submit(json!({"runs": 100}));
    world.started();
    let idle = Some(Holding { idle: world.runs[0].1[0].share, ..Holding::default() });
    world.submit(json!({}));
    world.finish(1);
    world.planner.set_holding(sweep, NodeKey(1), idle);
    assert_eq!(world.started(), [1]);
    world.submit(json!({"priority": "highest"}));
    world.finish(1);
    world.planner.set_holding(sweep, NodeKey(1), idle);
    assert_eq!(world.started(), [0; 0]);
    world.planner.set_holding(sweep, NodeKey(1), None);
    assert_eq!(world.started(), [3]);
}

#[test]
fn sockets_and_nodes_are_given_whole_and_small_runs_keep_off_them() {
    let mut world = World::with([Build { sockets: 2, ..build(8, &[]) }, Build { sockets: 2, ..build(8, &[]) }]);
    let jobs =
        [json!({}), json!({"unit": "socket"}), json!({"cores": 2}), json!({"unit": "node"})].map(|it| world.submit(it));
    world.started();
    assert_eq!(jobs.map(|job| world.places(job).concat()), ["n1[0]", "n1[4-7]", "n1[1-2]", "n2[0-7]"]);
}

#[test]
fn gpus_are_chosen_by_model_with_their_cores_and_work_without_them_goes_elsewhere() {
    let gpu_models = ["nvidia l40s", "nvidia a100", "nvidia a100"].map(String::from).into();
    let mut world = World::with([Build { gpu_models, ..build(8, &[]) }, build(16, &[])]);
    let (plain, sweep) =
        (world.submit(json!({})), world.submit(json!({"unit": "gpu", "gpu_type": "A100", "cores": 2, "runs": 3})));
    world.started();
    assert_eq!([world.places(plain), world.places(sweep)].concat(), ["n2[0]", "n1[0-1]+[1]", "n1[2-3]+[2]"]);
    assert_eq!(
        world.reason(sweep),
        "Next in line. One run needs 1 GPU, 2 cores and its share of memory free on one node."
    );
}

#[test]
fn a_run_spans_nodes_as_it_asks() {
    let cases = [
        (json!({"min_units": 3}), vec!["n1[0-2]"]),
        (json!({"min_units": 6}), vec!["n3[0-3]", "n2[0-1]"]),
        (json!({"min_units": 2, "max_units": 99}), vec!["n3[0-3]", "n2[0-3]", "n1[0-3]"]),
        (json!({"min_units": 4, "units_per_node": 2}), vec!["n1[0-1]", "n2[0-1]"]),
        (json!({"min_units": 3, "required_nodes": "n[1,3]"}), vec!["n1[0-1]", "n3[0]"]),
        (json!({"exclusive": true}), vec!["n1[0-3]"]),
    ];
    for (task, places) in cases {
        let mut world = World::with([build(4, &[]), build(4, &[]), build(4, &[])]);
        let job = world.submit(json!({"task": task}));
        world.started();
        assert_eq!(world.places(job), places, "{task}");
    }
}

#[test]
fn a_job_keeps_to_the_nodes_that_it_names() {
    let cases = [
        (json!({"node_groups": ["a", "b"]}), vec![2, 2]),
        (json!({"node_groups": ["a", "b"], "group_match": "any"}), vec![1, 2, 2, 3, 3, 3]),
        (json!({"node_groups": ["b", "a"], "group_match": "uniform"}), vec![2, 2, 3, 3, 3]),
        (json!({"nodes": "n[1-2]", "excluded_nodes": "N1"}), vec![2, 2]),
        (json!({"node_filter": {"min_cores": 3}}), vec![3, 3, 3]),
        (json!({"single_node": true, "node_order": "most_cores"}), vec![3, 3, 3]),
        (json!({"max_units": 2}), vec![1, 2]),
    ];
    for (mut fields, nodes) in cases {
        let mut world = World::with([build(1, &["a"]), build(2, &["a", "b"]), build(3, &["b"])]);
        fields["runs"] = json!(9);
        let job = world.submit(fields.clone());
        world.started();
        assert_eq!(Vec::from_iter(world.parts_of(job).map(|part| part.node.0)), nodes, "{fields}");
    }
}

#[test]
fn a_job_starts_with_its_minimum_keeps_it_and_grows_beyond_it() {
    let mut world = World::with([build(4, &[])]);
    world.submit(json!({"cores": 2}));
    let job = world.submit(json!({"min_units": 3, "runs": 6}));
    assert_eq!(world.started(), [1]);
    assert_eq!(world.reason(job), "Next in line. It needs 3 cores free at once.");
    world.finish(1);
    assert_eq!(world.started(), [2, 2, 2, 2]);
    world.submit(json!({"priority": "above_normal", "cores": 4}));
    world.finish(2);
    assert_eq!(world.started(), [2]);
    assert_eq!(world.asked_to_go, [(2, 1)]);
}

#[test]
fn an_exclusive_job_waits_for_a_whole_node_and_has_it_alone() {
    let mut world = World::with([build(4, &[])]);
    _ = [json!({}), json!({"exclusive": true, "runs": 2}), json!({})].map(|job| world.submit(job));
    assert_eq!(world.started(), [1]);
    world.finish(1);
    assert_eq!(world.started(), [2, 2]);
}

#[test]
fn a_job_that_could_never_run_is_told_its_first_wish_too_many() {
    let world =
        World::with([Build { gpu_models: vec!["l40s".into()], sockets: 2, ..build(4, &["a"]) }, build(2, &["b"])]);
    let world = world.ruled_by(json!({"licenses": {"ansys": 2}, "user_limits": {"cores": 5}}));
    let cases = [
        (json!({"node_groups": ["a", "b"]}), "in all of the groups a, b"),
        (json!({"task": {"node_group": "c"}}), "in the group c"),
        (json!({"nodes": "n9"}), "leave no compute node"),
        (json!({"task": {"required_nodes": "n1,n9"}}), "It requires n9"),
        (json!({"node_filter": {"min_cores": 5}}), "its filter"),
        (json!({"cores": 5}), "the largest node that it may use has 4"),
        (json!({"unit": "socket", "cores": 3}), "the largest has 2"),
        (json!({"gpus": 1, "gpu_type": "a100"}), "of the type a100"),
        (json!({"gpus": 2}), "more than 1"),
        (json!({"memory_mb": 5000}), "has more than 4 GB"),
        (
            json!({"unit": "node", "min_units": 3}),
            "3 whole nodes at once, but the nodes that it may use have room for 2",
        ),
        (json!({"single_node": true, "task": {"min_units": 5}}), "has room for 4"),
        (json!({"licenses": {"ansys": 3}}), "has 2 licences of ansys. This job needs 3."),
        (json!({"unit": "node", "max_cores": 1}), "needs 2 cores to start, more than its own max_cores"),
        (json!({"min_units": 3, "max_units": 3, "task": {"units_per_node": 2}}), "its own max_units"),
        (json!({"min_units": 6}), "The user user1 may have 5 cores at once"),
    ];
    for (fields, cause) in cases {
        let misfit = world.planner.misfit(&demand(fields.clone(), 0)).unwrap().1.to_string();
        assert!(misfit.contains(cause), "{fields}: {misfit}");
    }
}
