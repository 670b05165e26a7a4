use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use serde_json::json;
use sqlx::Connection;

use super::cable::Cable;
use crate::harness::*;
use crate::queue::{gate, lines_of};

/// A head that stands by, beside a portal's own.
pub struct Partner {
    pub process: Process,
    pub web_address: SocketAddr,
    pub agent_address: SocketAddr,
}

impl Partner {
    pub async fn of(portal: &Portal) -> Self {
        Self::on(portal, "", |_| {}).await
    }

    /// With a way of its own to the database, unless `url` is empty.
    pub async fn on(portal: &Portal, url: &str, adjust: impl FnOnce(&mut Command)) -> Self {
        let (web_address, agent_address) = (portal.sandbox.free_address(), portal.sandbox.free_address());
        let mut settings: toml::Table =
            std::fs::read_to_string(portal.sandbox.path("head.toml")).unwrap().parse().unwrap();
        settings["data_dir"] = portal.sandbox.shared_folder("partner").to_str().unwrap().into();
        settings["web"]["listen"] = web_address.to_string().into();
        settings["agents"]["listen"] = agent_address.to_string().into();
        if !url.is_empty() {
            settings["database"]["url"] = url.into();
        }
        portal.sandbox.write("partner.toml", settings.to_string());
        let mut command = as_account(portal.sandbox.nodehouse(&["serve", "--config", "partner.toml"]), "nobody");
        adjust(&mut command);
        let process = portal.sandbox.start("partner", command);
        process.wait_for_log("standing by").await;
        Self { process, web_address, agent_address }
    }
}

#[tokio::test]
async fn the_other_head_takes_over_from_one_that_is_killed_or_frozen_and_all_carries_on() {
    let url = new_database().await;
    let settings = format!("database.url = '{url}'\nagents.unreachable_after = '6s'");
    let mut portal = Portal::serve().config(&settings).start().await;
    let mut partner = Partner::of(&portal).await;
    assert!(TcpStream::connect(partner.web_address).is_err() && TcpStream::connect(partner.agent_address).is_err());
    let invitation = portal.admin.post(&cluster("/join-tokens"), json!({"roles": ["compute", "login"]})).await.ok();
    let mut command = portal.agent_command("cn01", 2, invitation["token"].as_str().unwrap());
    command.args(["--head", &partner.agent_address.to_string()]);
    let _agent = portal.join("cn01", command).await;
    portal.bring_online("cn01").await;

    let first = portal.user("user1").await;
    // The cookie's name has the port in it.
    let mut second = first.with("host", &portal.web_address.to_string());
    second.url = format!("http://{}", partner.web_address);
    let command = format!("{}; echo $NODEHOUSE_VALUE >>ran", gate(&portal, "part$(( (NODEHOUSE_VALUE - 1) / 20 ))"));
    let task = json!({"command": command, "sweep": {"start": 1, "end": 60}});
    let id = first.submit(json!({"work_dir": portal.sandbox.path(""), "tasks": [task]})).await.id;
    let mut shell = first.shell(json!({})).await;
    let pid = shell.pid().await;
    let (both, token) = (format!("{},{}", first.url, second.url), portal.admin_token.clone());
    let carries_on = async |portal: &Portal, user: &Client, part: u32| {
        portal.sandbox.write(&format!("part{part}"), "");
        user.job(id).wait_until(|job| job["subtasks"]["finished"].as_u64() > Some(u64::from(part) * 20)).await;
        assert_eq!(user.attach(&shell.id).await.pid().await, pid);
        let mut list = portal.cli_command(&token, &["node", "list"]);
        list.env("NODEHOUSE_URL", &both);
        assert_contains(&run(list, "").await.ok(), "cn01");
    };

    portal.sandbox.write("part0", "");
    portal.head.kill();
    partner.process.wait_for_log("serving").await;
    portal.head.restart();
    portal.head.wait_for_log("standing by").await;
    carries_on(&portal, &second, 1).await;

    // As if it had frozen in the middle of a commit.
    let mut stuck = sqlx::AnyConnection::connect(&url).await.unwrap();
    sqlx::raw_sql("BEGIN; SELECT epoch FROM head FOR UPDATE").execute(&mut stuck).await.unwrap();
    partner.process.signal(Signal::STOP);
    portal.head.wait_for_log("serving").await;
    let late = second.request(Method::POST, &cluster("/jobs")).json(&json!({"script": "true"})).send();
    let late = tokio::spawn(late);
    carries_on(&portal, &first, 2).await;
    partner.process.signal(Signal::CONT);
    assert!(!partner.process.exit().await.success());
    assert_contains(&partner.process.log(), "another head has taken over");
    assert!(!late.await.unwrap().is_ok_and(|reply| reply.status().is_success()));

    first.job(id).wait_for("finished").await;
    let mut ran = Vec::from_iter(lines_of(&portal, "ran").iter().map(|line| line.parse::<u32>().unwrap()));
    ran.sort_unstable();
    assert_eq!(ran, Vec::from_iter(1..=60));
    assert_eq!(first.list(&cluster("/jobs")).await.len(), 1);
}

#[tokio::test]
async fn a_head_that_is_cut_off_from_the_database_makes_way() {
    let (url, setup, cable) = (new_database().await, Portal::serve(), Cable::default());
    let through_cable = cable.to_database(&url, setup.sandbox.free_address());
    let mut portal = setup.config(&format!("database.url = '{through_cable}'")).start().await;
    let partner = Partner::on(&portal, &url, |_| {}).await;
    portal.head.wait_for_log("another head stands by").await;

    cable.set_cut(true);
    assert!(!portal.head.exit().await.success());
    assert_contains(&portal.head.log(), "makes way for the other");
    partner.process.wait_for_log("serving").await;
    let mut admin = portal.admin.clone();
    admin.url = format!("http://{}", partner.web_address);
    admin.new_token("after").await;
}

#[tokio::test]
async fn a_head_that_could_not_take_over_does_not_stand_by() {
    let settings = format!("database.url = '{}'", new_database().await);
    let _active = Portal::serve().config(&settings).start().await;
    let broken = Portal::serve().config(&settings).config("submission_filter.program = 'gone'");
    assert_contains(&run(broken.command(), "").await.refused(), "submission_filter: cannot run");
}
