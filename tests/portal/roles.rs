//! Every route against every role. `roles.txt` is the table, and says how to add a row.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::*;

/// One line of the table.
struct Row {
    statuses: String,
    method: Method,
    /// With its placeholders, and any query.
    target: &'static str,
    body: &'static str,
}

fn rows() -> Vec<Row> {
    let row = |line: &'static str| {
        let (statuses, request) = line.split_at(line.find(|c: char| c.is_ascii_uppercase()).expect(line));
        let (method, rest) = request.split_once(' ').expect(line);
        let (target, body) = rest.trim().split_once(' ').unwrap_or((rest.trim(), ""));
        let statuses = statuses.split_whitespace().collect::<Vec<_>>().join(" ");
        Row { statuses, method: method.parse().unwrap(), target, body: body.trim() }
    };
    include_str!("roles.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(row).collect()
}

/// Replaces each `{name}` or `{name=value}`.
async fn filled(target: &str, fill: impl AsyncFn(&str, &str) -> String) -> String {
    let mut parts = target.split('{');
    let mut path = parts.next().unwrap().to_owned();
    for part in parts {
        let (placeholder, rest) = part.split_once('}').expect(target);
        let (name, value) = placeholder.split_once('=').unwrap_or((placeholder, ""));
        path += &(fill(name, value).await + rest);
    }
    path
}

/// What a placeholder stands for. The things are the owner's, and new for each request.
async fn fixture(owner: &Client, name: &str, value: &str) -> String {
    match (name, value) {
        ("cluster", "") => "main".into(),
        (_, "") => panic!("write {{{name}=VALUE}}"),
        (_, "@job") => owner.run("true").await.id.to_string(),
        (_, "@draft") => {
            owner.post(&cluster("/jobs/new"), json!({"tasks": [{"command": "true"}]})).await.ok()["id"].to_string()
        }
        (_, "@canceled") => {
            let job = owner.run("true").await;
            job.cancel().await.ok();
            job.id.to_string()
        }
        (_, "@token") => owner.post("/api/v1/tokens", json!({"name": "tests"})).await.ok()["id"].to_string(),
        (_, "@shell") => match owner.list(SHELLS).await.pop() {
            Some(open) => open["id"].as_str().unwrap().into(),
            None => owner.shell(json!({})).await.id,
        },
        (_, "@launch") => {
            let queued = owner.list("/api/v1/launches").await.into_iter().find(|it| it["state"] == "queued");
            let launch = match queued {
                Some(launch) => launch,
                None => {
                    owner.post("/api/v1/apps/web-server/launches", json!({"values": {"command": "true"}})).await.ok()
                }
            };
            launch["id"].as_str().unwrap().into()
        }
        (_, value) => value.into(),
    }
}

#[tokio::test]
async fn each_role_gets_from_each_route_what_the_table_says() {
    let pool = "pool = [{ name = 'burst', provider = 'local', max = 1 }]";
    let portal = Portal::up().cores(1).config(pool).start().await;
    portal.cli(&["pool", "set", "burst", "autoscale=false"]).await.ok();
    // It keeps every later job queued.
    portal.admin.run("sleep 600").await.wait_for("running").await;
    let mut agents = Vec::new();
    for name in ["cn1", "cn2"] {
        agents.push(portal.join(name, portal.agent_command(name, 1, &portal.join_token().await)).await);
    }
    let node = Client::through_agent(&portal.sandbox.path("data/nodes/node1/agent.sock"));
    let mut callers = vec![portal.anonymous.clone(), node, portal.user("user2").await, portal.user("user1").await];
    for role in ["helpdesk", "operator", "admin"] {
        callers.push(portal.add_user(&format!("{role}1"), &[role], Some(&me())).await);
    }
    let owner = portal.anonymous.with_token(&callers[3].new_token("fixtures").await);

    let mut wrong = String::new();
    for Row { statuses, method, target, body } in rows() {
        let mut seen = Vec::new();
        for caller in &callers {
            let fill = async |text| filled(text, async |name, value| fixture(&owner, name, value).await).await;
            let (kind, body) = match body.starts_with('{') {
                true => ("application/json", body.into()),
                false => ("application/x-www-form-urlencoded", fill(body).await),
            };
            let path = fill(target).await;
            let request = caller.request(method.clone(), &path).header("content-type", kind).body(body);
            // The body is not read: an event stream has no end.
            seen.push(request.send().await.unwrap().status().as_u16().to_string());
        }
        if seen.join(" ") != statuses {
            wrong += &format!("{}  {method} {target}   (the table has {statuses})\n", seen.join(" "));
        }
    }
    assert!(wrong.is_empty(), "these routes answer otherwise than roles.txt says:\n{wrong}");
}

#[tokio::test]
async fn no_route_is_missing_from_the_table() {
    let portal = Portal::up().nodes(0).start().await;
    let document: Value = portal.anonymous.get("/api/v1/openapi.json").await.ok();
    let mut paths: BTreeSet<_> = document["paths"].as_object().unwrap().keys().cloned().collect();
    declared_in(Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src/web")), &mut paths);
    // It refuses whatever no other route takes.
    assert!(paths.remove("/api/{*rest}"));

    let mut served = BTreeSet::new();
    for path in paths {
        let sample = filled(&path, async |_, _| "1".into()).await;
        let refusal = Reply::to(portal.anonymous.request(Method::TRACE, &sample)).await;
        assert_eq!(refusal.status, 405, "{path} does not say which methods it takes");
        let methods = refusal.header("allow").split(',').map(str::trim).filter(|method| *method != "HEAD");
        served.extend(methods.map(|method| format!("{method} {path}")));
    }
    let mut listed = BTreeSet::new();
    for Row { method, target, .. } in rows().into_iter().filter(|row| row.method != Method::HEAD) {
        let path = filled(target.split('?').next().unwrap(), async |name, _| format!("{{{name}}}")).await;
        listed.insert(format!("{method} {path}"));
    }
    let [missing, gone] = [&served - &listed, &listed - &served];
    assert!(missing.is_empty() && gone.is_empty(), "add to roles.txt: {missing:#?}\nremove from it: {gone:#?}");
}

/// A router cannot list its routes, so those that the OpenAPI document lacks are read from the source.
fn declared_in(source: &Path, paths: &mut BTreeSet<String>) {
    if source.is_dir() {
        return source.read_dir().unwrap().for_each(|entry| declared_in(&entry.unwrap().path(), paths));
    }
    let text = std::fs::read_to_string(source).unwrap();
    for unreadable in [".nest(\"", ".nest_service(", ".route_service("] {
        assert!(!text.contains(unreadable), "{source:?} hides routes from this test behind {unreadable}");
    }
    for call in text.split(".route(").skip(1) {
        let path = call.trim_start().strip_prefix('"').and_then(|rest| rest.split('"').next());
        paths.insert(path.unwrap_or_else(|| panic!("{source:?} has a route whose path is not written out")).into());
    }
}
