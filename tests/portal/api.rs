//! The API's promises: its fixed routes and shapes, paging, idempotency and problems.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::*;

/// The body of a reply that must be a problem with this status.
#[track_caller]
fn problem(reply: Reply, status: u16) -> Value {
    assert_eq!(reply.header("content-type"), "application/problem+json", "{reply:?}");
    let problem: Value = serde_json::from_str(&reply.expect(status)).unwrap();
    assert_eq!(problem["status"], status);
    assert!(problem["title"].is_string() && problem["detail"].is_string(), "{problem}");
    problem
}

#[tokio::test]
async fn the_fixed_routes_have_their_fixed_shapes() {
    let portal = Portal::up().cores(2).start().await;
    let (admin, folder) = (&portal.admin, portal.sandbox.shared_folder("work"));
    portal.anonymous.get("/healthz").await.expect(200);
    let me = admin.get("/api/v1/me").await.ok();
    assert_eq!(json!([me["name"], me["roles"]]), json!(["admin", ["user", "admin"]]));

    let task = json!({"command": "echo $NODEHOUSE_VALUE | tee $NODEHOUSE_VALUE", "sweep": {"start": 5, "end": 7}});
    let made = admin.post(&cluster("/jobs"), json!({"name": "결과", "work_dir": folder, "tasks": [task]})).await;
    assert_eq!((made.status, made.header("location")), (201, "/api/v1/clusters/main/jobs/1"));
    let sweep = admin.job(made.ok()["id"].as_i64().unwrap());
    let job = sweep.wait_for("finished").await;
    assert_eq!(json!([job["id"], job["name"], job["owner"], job["reason"]]), json!([1, "결과", "admin", ""]));
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 3);
    let output = admin.get(&sweep.path("/output")).await;
    assert_eq!((output.header("content-type"), &*output.text), ("text/plain; charset=utf-8", "5\n"));

    let script = admin.submit(json!({"script": "#!/bin/sh\npwd\nsleep 600", "work_dir": folder})).await;
    script.wait_for_output(folder.to_str().unwrap()).await;
    let command = async |verb: &str| {
        let without_body = admin.request(Method::POST, &cluster(&format!("/nodes/node1/{verb}")));
        Reply::to(without_body).await.ok()["state"].clone()
    };
    assert_eq!(command("offline").await, "draining");
    Reply::to(admin.request(Method::POST, &script.path("/cancel"))).await.ok();
    script.wait_for("canceled").await;
    portal.wait_for_node("node1", "state", "offline").await;
    assert_eq!(command("online").await, "online");

    let nodes = admin.get(&cluster("/nodes")).await.ok();
    assert_eq!(json!([nodes["items"][0]["name"], nodes["items"][0]["health"]]), json!(["node1", "ok"]));
    assert_eq!(nodes.get("next"), Some(&Value::Null));
    assert_eq!(admin.list(&cluster("/jobs")).await.len(), 2);
}

#[tokio::test]
async fn output_is_read_in_parts_and_never_as_a_page() {
    let portal = Portal::up().start().await;
    for stdout in ["", portal.sandbox.path("out").to_str().unwrap()] {
        let job = portal.admin.submit(json!({"script": "printf '<b>0123456789'", "stdout": stdout})).await;
        job.wait_for("finished").await;
        for (query, offset, text) in [("offset=11", "11", "89"), ("tail=3", "10", "789"), ("offset=13", "13", "")] {
            let part = portal.admin.get(&job.path(&format!("/output?{query}"))).await;
            let seen = (part.header("nodehouse-size"), part.header("nodehouse-offset"), &*part.text);
            assert_eq!(seen, ("13", offset, text), "{query} of {stdout:?}");
            assert_eq!(part.header("x-content-type-options"), "nosniff");
            assert_contains(part.header("content-security-policy"), "sandbox");
        }
        problem(portal.admin.get(&job.path("/output?subtask=2")).await, 404);
    }
}

#[tokio::test]
async fn one_idempotency_key_makes_one_job_also_at_once_and_after_a_crash() {
    let mut portal = Portal::up().nodes(0).start().await;
    let (keyed, other) = (portal.admin.with("idempotency-key", "a"), portal.user("user1").await);
    let first = join_all((0..8).map(|_| keyed.run("true"))).await;
    assert!(first.iter().all(|job| job.id == first[0].id));
    portal.restart().await;
    assert_eq!(keyed.run("true").await.id, first[0].id);
    assert_ne!(keyed.with("idempotency-key", "b").run("true").await.id, first[0].id);
    assert_eq!(other.with("idempotency-key", "a").run("true").await.get().await["owner"], "user1");
    assert_eq!(portal.admin.list(&cluster("/jobs")).await.len(), 3);
}

#[tokio::test]
async fn pages_of_a_list_hold_each_item_once_while_it_grows() {
    let portal = Portal::up().nodes(0).start().await;
    let admin = &portal.admin;
    for index in 0..7 {
        admin.submit(json!({"name": format!("name{}", index % 2), "script": "true"})).await;
    }
    let ids = |items: &[Value]| items.iter().map(|job| job["id"].as_i64().unwrap()).collect::<Vec<_>>();
    assert_eq!(ids(&admin.list(&cluster("/jobs?limit=2&sort=name")).await), [1, 3, 5, 7, 2, 4, 6]);
    assert_eq!(ids(&admin.list(&cluster("/jobs?limit=1&q=name1&state=")).await), [6, 4, 2]);

    let first = admin.get(&cluster("/jobs?limit=4")).await.ok();
    admin.run("true").await;
    let rest = admin.get(&cluster(&format!("/jobs?limit=3&cursor={}", first["next"].as_str().unwrap()))).await.ok();
    assert_eq!(ids(first["items"].as_array().unwrap()), [7, 6, 5, 4]);
    assert_eq!((ids(rest["items"].as_array().unwrap()), &rest["next"]), (vec![3, 2, 1], &Value::Null));
}

#[tokio::test]
async fn every_refusal_is_a_problem_that_names_its_cause() {
    let portal = Portal::up().nodes(0).start().await;
    let admin = &portal.admin;
    for (path, status, cause) in [
        ("/api/v1/nothing", 404, "openapi.json"),
        ("/api/v1/clusters/other/jobs", 404, "This portal has: main"),
        ("/api/v1/clusters/main/jobs/7", 404, "no job 7"),
        ("/api/v1/clusters/main/jobs/seven", 404, "/api/v1/clusters/main/jobs/seven"),
        ("/api/v1/clusters/main/jobs/7/cancel", 405, "does not take GET"),
        ("/api/v1/clusters/main/jobs?limit=1001", 422, "1 to 1000"),
        ("/api/v1/clusters/main/jobs?limit=x", 422, "limit"),
        ("/api/v1/clusters/main/jobs?cursor=x", 422, "cursor"),
        ("/api/v1/clusters/main/jobs?state=done", 422, "`finished`"),
    ] {
        assert_contains(problem(admin.get(path).await, status)["detail"].as_str().unwrap(), cause);
    }
    let submit = async |body: String| Reply::to(admin.request(Method::POST, &cluster("/jobs")).body(body)).await;
    for (body, status, field) in [
        ("", 422, json!("tasks")),
        ("null", 422, json!("tasks")),
        ("{'script': 'true'}", 400, Value::Null),
        (r#"{"script": "true"} {}"#, 400, Value::Null),
        (r#"{"script": "true", "core": 2}"#, 422, json!("core")),
        (r#"{"script": "true", "cores": "2"}"#, 422, json!("cores")),
        (r#"{"tasks": [{"command": "true", "sweep": {"start": 2, "end": 1}}]}"#, 422, json!("tasks[0].sweep.end")),
    ] {
        assert_eq!(problem(submit(body.into()).await, status)["field"], field, "{body}");
    }
    assert_contains(&problem(submit(" ".repeat((4 << 20) + 1)).await, 413).to_string(), "4 MiB");
    assert!(admin.list(&cluster("/jobs")).await.is_empty());
    submit("\u{feff}{\r\n\"script\": \"true\"}\r\n".into()).await.expect(201);

    for stranger in [portal.anonymous.clone(), portal.anonymous.with_token("nht_wrong")] {
        let reply = stranger.get("/api/v1/me").await;
        assert_eq!(reply.header("www-authenticate"), "Bearer");
        problem(reply, 401);
    }
}

/// To accept a change, run this with `INSTA_UPDATE=always`.
#[tokio::test]
async fn the_openapi_document_is_whole_and_as_it_was() {
    let portal = Portal::up().nodes(0).start().await;
    let document = portal.anonymous.get("/api/v1/openapi.json").await.ok();
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        let target = reference.split('"').next().unwrap();
        assert!(document.pointer(target).is_some(), "{target} is not in the document");
    }
    for listed in document.to_string().split("\"enum\":").skip(1) {
        let words = listed.split(']').next().unwrap();
        let is_one_case = words == words.to_lowercase() || words == words.to_uppercase();
        assert!(is_one_case, "{words} are names from the source, not the API's words");
    }
    // One line for each operation and each schema keeps the file short, and its differences readable by word.
    let (mut lines, mut names) = (String::new(), BTreeSet::new());
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            assert!(operation["summary"].is_string(), "{method} {path} has no summary");
            assert!(names.insert(operation["operationId"].to_string()), "{method} {path} shares its operationId");
            lines += &format!("{} {path} {}\n", method.to_uppercase(), without_prose(operation.clone()));
        }
    }
    for (name, schema) in document["components"]["schemas"].as_object().unwrap() {
        lines += &format!("{name} {}\n", without_prose(schema.clone()));
    }
    insta::with_settings!({ omit_expression => true }, { insta::assert_snapshot!("openapi", lines) });
}

/// Wording is no promise.
fn without_prose(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_prose).collect(),
        Value::Object(fields) => {
            let is_prose = |name: &str, value: &Value| matches!(name, "description" | "summary") && value.is_string();
            let kept = fields.into_iter().filter(|(name, value)| !is_prose(name, value));
            kept.map(|(name, value)| (name, without_prose(value))).collect()
        }
        other => other,
    }
}
