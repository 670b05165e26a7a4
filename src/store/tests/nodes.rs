use super::*;
use crate::model::AllocationKey;
use crate::model::node::{Health, Node, NodeFacts, NodeOperation, NodeRole, NodeState, OperationKind, Reading};
use crate::model::node_template::NodeTemplate;
use crate::store::changes::Holding;
use crate::store::expected_nodes::ExpectedNode;
use crate::store::jobs::JobFilter;
use crate::store::node_groups::NodeGroup;
use crate::store::nodes::{Admission, NodeFilter};

on_each_database! {
    a_node_is_known_by_its_name_and_its_key_until_it_is_removed,
    nodes_are_filtered_and_come_in_natural_order,
    what_jobs_hold_adds_up,
    an_expected_node_is_found_by_its_address_before_its_name_and_keeps_its_template,
    join_tokens_last_until_they_are_cleared_away,
}

pub fn node(name: &str) -> Node {
    Node {
        key: Default::default(),
        cluster: "main".into(),
        name: name.into(),
        state: NodeState::Online,
        reason: String::new(),
        health: Health::Ok,
        roles: vec![NodeRole::Compute],
        groups: Vec::new(),
        template: String::new(),
        location: String::new(),
        operation: None,
        address: "127.0.0.1".into(),
        facts: NodeFacts { cores: 8, memory_mb: 1 << 33, ..Default::default() },
        reading: Reading::default(),
        cores_in_use: 0,
        memory_in_use_mb: 0,
        unavailable_reason: String::new(),
        pool: String::new(),
        joined_at: at(1),
        seen_at: at(2),
    }
}

/// Its name serves as its public key.
async fn add(lab: &Lab, node: Node) -> Result<Option<Node>> {
    let mut write = lab.write().await?;
    let key = write.add_node(&node, Some(node.name.as_bytes())).await?;
    write.commit().await?;
    Ok(key.map(|key| Node { key, ..node }))
}

async fn a_node_is_known_by_its_name_and_its_key_until_it_is_removed(lab: Lab) -> Result<()> {
    let added = add(&lab, node("Cn1")).await?.unwrap();
    assert!(add(&lab, node("cN1")).await?.is_none());
    assert!(add(&lab, Node { cluster: "other".into(), ..node("Cn1") }).await?.is_none(), "the public key is taken");
    assert_same(lab.node("main", "CN1").await?, Some(&added));

    let changed = Node {
        state: NodeState::Draining,
        reason: "fan".into(),
        health: Health::Lost,
        roles: vec![NodeRole::Compute, NodeRole::Login],
        groups: vec!["a".into(), "b".into()],
        reading: Reading { load: 0.5, memory_used_mb: 7, ..Reading::default() },
        seen_at: at(9),
        template: "gpu".into(),
        location: "rack 1".into(),
        operation: Some(NodeOperation::new(OperationKind::Reboot, "admin", true)),
        ..added
    };
    lab.apply(&Changes { nodes: vec![changed.clone()], ..Default::default() }).await?;
    assert_same(lab.node_with_public_key(b"Cn1").await?, Some(&changed));
    assert_same(lab.all_nodes("main").await?, [&changed]);
    assert_same(lab.nodes_in_operation().await?, [&changed]);
    let listed = NodeFilter { nodes: Some("x*,cn[1-3]".into()), exclude: Some("c_*".into()), ..Default::default() };
    assert_same(lab.matching_nodes("main", &listed).await?, [&changed]);
    let mut write = lab.write().await?;
    for line in ["one\n", "two\n"] {
        write.extend_provisioning_log(changed.key, line).await?;
    }
    write.commit().await?;
    assert_eq!(lab.provisioning_log(changed.key).await?, "one\ntwo\n");

    lab.apply(&Changes { removed_nodes: vec![changed.key], ..Default::default() }).await?;
    assert!(lab.node_by_key(changed.key).await?.is_none() && lab.node_with_public_key(b"Cn1").await?.is_none());
    assert_eq!(lab.provisioning_log(changed.key).await?, "");
    assert!(add(&lab, node("Cn1")).await?.unwrap().key > changed.key, "keys are never reused");
    Ok(())
}

async fn nodes_are_filtered_and_come_in_natural_order(lab: Lab) -> Result<()> {
    let login = |name| Node { roles: vec![NodeRole::Login], ..node(name) };
    for node in [
        Node { groups: vec!["GPU".into(), "big".into()], ..node("cn10") },
        Node { groups: vec!["gpu2".into(), "big".into()], ..node("CN2") },
        Node { health: Health::Lost, ..node("cn1") },
        Node { state: NodeState::Unapproved, ..login("login_2") },
        login("login1"),
    ] {
        add(&lab, node).await?;
    }
    for (query, expected) in [
        ("q=Cn", &["cn1", "CN2", "cn10"][..]),
        ("q=_", &["login_2"]),
        ("q=cn[1-2],*_2", &["cn1", "CN2", "login_2"]),
        ("nodes=CN*&exclude=cn1", &["CN2", "cn10"]),
        ("q=cn&sort=state&order=desc", &["cn10", "CN2", "cn1"]),
        ("q=cn&sort=cores_in_use", &["cn1", "CN2", "cn10"]),
        ("state=online&health=ok", &["CN2", "cn10", "login1"]),
        ("group=GPU", &["cn10"]),
        ("group=big", &["CN2", "cn10"]),
        ("group=%25", &[]),
        ("state=online", &["cn1", "CN2", "cn10", "login1"]),
    ] {
        let filter: NodeFilter = serde_urlencoded::from_str(query)?;
        let found = walk(async |page| lab.nodes(Some("main"), &filter, page).await).await?;
        assert_eq!(Vec::from_iter(found.iter().map(|node| &node.name)), expected, "{query}");
    }
    assert_eq!(Vec::from_iter(lab.login_nodes("main").await?.iter().map(|node| &node.name)), ["login1"]);
    let mut write = lab.write().await?;
    for (name, rate) in [("gpu", 2.5), ("big", 0.035), ("spare", 9.0)] {
        let (cluster, name) = ("main".into(), name.into());
        write.save_node_group(&NodeGroup { cluster, name, hourly_rate: Some(rate), ..Default::default() }).await?;
    }
    write.commit().await?;
    let groups = lab.node_group_details("main").await?;
    let groups = Vec::from_iter(groups.iter().map(|it| (it.name.as_str(), it.nodes, it.cores)));
    assert_eq!(groups, [("big", 2, 16), ("GPU", 1, 8), ("gpu2", 1, 8), ("spare", 0, 0)]);
    let rates = lab.hourly_rates("main").await?;
    let rate = |groups: [&str; 2]| rates.of(&groups.map(String::from));
    assert_eq!([["big", "GPU"], ["big", "gpu2"], ["gpu2", "x"]].map(rate), [Some(2.5), Some(0.035), None]);
    let tallies = lab.node_tallies(Some("main")).await?;
    let tallies = Vec::from_iter(tallies.iter().map(|it| (it.state.as_str(), it.health.as_str(), it.nodes, it.cores)));
    assert_eq!(tallies, [("online", "lost", 1, 8), ("online", "ok", 3, 16), ("unapproved", "ok", 1, 0)]);
    Ok(())
}

async fn what_jobs_hold_adds_up(lab: Lab) -> Result<()> {
    let (cn1, cn2) = (add(&lab, node("cn1")).await?.unwrap().key, add(&lab, node("cn2")).await?.unwrap().key);
    let jobs = [lab.new_job(&lab.user("user1").await?, "one"), lab.new_job(&lab.user("user2").await?, "two")];
    let holding = |key, job: &Job, node, cores| Holding {
        gpus: 0,
        hourly_cost: 0,
        key: AllocationKey(key),
        job: job.key,
        node,
        cores,
        memory_mb: 100,
        backend_state: "{}".into(),
    };
    assert_eq!(lab.held(None).await?, (0, 0));
    let holdings = vec![holding(7, &jobs[0], cn1, 1), holding(8, &jobs[1], cn1, 2), holding(9, &jobs[1], cn2, 4)];
    lab.apply(&Changes { holdings, ..submitting(&jobs) }).await?;
    lab.apply(&Changes { holdings: vec![holding(7, &jobs[0], cn1, 3)], ..Default::default() }).await?;
    assert_eq!(lab.held(Some("main")).await?, (9, 300));
    assert_eq!(lab.node_by_key(cn1).await?.map(|it| (it.cores_in_use, it.memory_in_use_mb)), Some((5, 200)));
    assert_eq!(lab.owner_of_work_on(cn2, "user2").await?.as_deref(), Some("user2"));
    assert_eq!(lab.owner_of_work_on(cn2, "user1").await?, None);
    let on_cn2 = JobFilter { node: Some("CN2".into()), ..Default::default() };
    assert_same(lab.jobs(None, None, &on_cn2, &Paging::default()).await?.items, &jobs[1..]);

    lab.apply(&Changes { released: vec![AllocationKey(8), AllocationKey(9)], ..Default::default() }).await?;
    let left = Vec::from_iter(lab.holdings("main").await?.iter().map(|it| (it.key.0, it.job, it.node, it.cores)));
    assert_eq!(left, [(7, jobs[0].key, cn1, 3)]);
    Ok(())
}

async fn join_tokens_last_until_they_are_cleared_away(lab: Lab) -> Result<()> {
    let (state, roles) = (NodeState::Offline, vec![NodeRole::Login]);
    let mut write = lab.write().await?;
    for (secret, expires_at) in [("old", at(1)), ("new", at(3))] {
        let admission =
            Admission { cluster: "main".into(), state, roles: roles.clone(), template: String::new(), expires_at };
        write.add_join_token(secret, &admission).await?;
    }
    write.remove_join_tokens(at(2)).await?;
    write.commit().await?;
    assert!(lab.admission("old").await?.is_none());
    let found = lab.admission("new").await?.unwrap();
    assert_eq!((found.cluster.as_str(), found.state, found.roles, found.expires_at), ("main", state, roles, at(3)));
    Ok(())
}

async fn an_expected_node_is_found_by_its_address_before_its_name_and_keeps_its_template(lab: Lab) -> Result<()> {
    let expected = |name: &str, mac_addresses| {
        let (cluster, template, location) = ("main".into(), "plain".into(), String::new());
        ExpectedNode { cluster, name: name.into(), mac_addresses, template, groups: Vec::new(), location }
    };
    let mac = || vec!["02005e0000a1".to_owned()];
    let mut write = lab.write().await?;
    write.save_node_template(&NodeTemplate { name: "plain".into(), ..Default::default() }).await?;
    write.expect_nodes(&[&expected("cn1", Vec::new()), &expected("cn2", mac())]).await?;
    assert!(!write.remove_node_template("plain").await?);
    write.commit().await?;
    for (name, macs, found) in [("CN1", vec![], Some("cn1")), ("cn1", mac(), Some("cn2")), ("cn2", vec![], None)] {
        assert_eq!(lab.expected_node("main", name, &macs).await?.map(|it| it.name).as_deref(), found);
    }
    assert_eq!(walk(async |page| lab.expected_nodes(None, page).await).await?.len(), 2);
    assert_eq!(lab.node_names_containing("main", "cn").await?.len(), 2);
    let mut write = lab.write().await?;
    assert_eq!(write.forget_expected_nodes("main", None).await?, 2);
    assert!(write.remove_node_template("plain").await?);
    Ok(())
}
