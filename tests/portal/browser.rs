//! The pages, in Chromium. The steps are in `tests/browser/`.

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn a_newcomer_opens_the_link_and_watches_a_command_and_a_sweep_run() {
    let portal = Portal::up().cores(4).start().await;
    let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let (link, folder) = (link_in(&portal.head.log()), portal.sandbox.shared_folder("work"));
    portal.browse("newcomer", json!({"link": link, "hostname": hostname, "folder": folder})).await;
}

#[tokio::test]
async fn jobs_are_refused_explained_cloned_found_and_canceled() {
    let portal = Portal::up().cores(2).start().await;
    portal.user("user1").await;
    portal.browse("jobs", json!({"password": PASSWORD, "folder": portal.sandbox.shared_folder("work")})).await;
}

#[tokio::test]
async fn an_administrator_adds_a_node_and_changes_settings_tokens_and_a_password() {
    let portal = Portal::serve().start().await;
    // The script adds what the page tells it to paste.
    let mut agent = portal.sandbox.nodehouse(&["--name", "cn01", "--cores", "4", "--allow-account", &me()]);
    agent.arg("--data").arg(portal.sandbox.path("cn01")).arg("--socket").arg(portal.sandbox.path("cn01.sock"));
    let options: Vec<_> = agent.get_args().map(|arg| arg.to_str().unwrap()).collect();
    let agent = json!({"program": agent.get_program().to_str(), "options": options});
    portal.browse("administrator", json!({"link": portal.admin_link().await, "agent": agent})).await;
}

#[tokio::test]
async fn someone_from_the_directory_signs_in_and_runs_a_job_as_themselves() {
    let portal = Portal::serve().ldap().start().await;
    let _agent = portal.add_node("cn01", 2).await;
    let others = portal.add_user("local1", &["user"], Some("user2")).await.run("echo private").await;
    others.wait_for("finished").await;
    portal.browse("directory", json!({"password": lab("LDAP_USER_PASSWORD"), "others": others.id})).await;
}

#[tokio::test]
async fn a_pasted_batch_script_shows_what_it_asks_for() {
    let portal = Portal::up().cores(2).start().await;
    portal.user("user1").await;
    portal.browse("scripts", json!({"password": PASSWORD, "folder": portal.sandbox.shared_folder("work")})).await;
}
