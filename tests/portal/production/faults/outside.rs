//! Someone from a directory submits to Slurm, while those two, the head and the login node's agent are struck.

use std::cell::{Cell, RefCell};
use std::process::Command;
use std::time::Duration;

use proptest::prelude::Rng;
use serde_json::json;

use super::{Campaign, Target};
use crate::harness::*;
use crate::slurm::lab::{Slurm, connect};

const LDAP_LAB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/ldap-lab");
const ACTIVE_JOBS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    RestartDirectory,
    RestartSlurm,
    KillHead,
    KillAgent,
}

struct Site<'a> {
    slurm: &'a Slurm,
    portal: Portal,
    agent: Agent,
    /// The directory's.
    ports: [String; 2],
}

fn ldap_lab(verb: &str, sandbox: &Sandbox, ports: &[String]) -> Command {
    let mut command = Command::new(LDAP_LAB);
    command.arg(verb).arg(sandbox.path("ldap")).args(ports).env("FILLERS", "0");
    command
}

impl Target for Site<'_> {
    type Fault = Fault;
    /// A submission needs all four.
    const GAP_MS: u64 = 2000;

    fn draw(&self, dice: &mut impl Rng) -> Fault {
        [Fault::RestartDirectory, Fault::RestartSlurm, Fault::KillHead, Fault::KillAgent][dice.next_u32() as usize % 4]
    }

    fn kind(fault: Fault) -> String {
        format!("{fault:?}")
    }

    async fn set(&mut self, fault: Fault, is_on: bool) {
        match (fault, is_on) {
            (Fault::RestartDirectory, true) => _ = run(ldap_lab("down", &self.portal.sandbox, &[]), "").await.ok(),
            (Fault::RestartDirectory, false) => {
                _ = run(ldap_lab("again", &self.portal.sandbox, &self.ports), "").await.ok()
            }
            (Fault::RestartSlurm, _) => self.slurm.control(if is_on { "stop" } else { "start" }, &["slurmctld"]).await,
            (Fault::KillHead, true) => self.portal.head.kill(),
            (Fault::KillHead, false) => self.portal.head.restart(),
            (Fault::KillAgent, true) => self.agent.process.kill(),
            (Fault::KillAgent, false) => self.agent.process.restart(),
        }
    }
}

impl Drop for Site<'_> {
    fn drop(&mut self) {
        _ = ldap_lab("down", &self.portal.sandbox, &[]).status();
    }
}

/// None if no head answers, or if it says to try again. Any other failure breaks a promise.
async fn answer(request: RequestBuilder) -> Option<String> {
    let response = request.timeout(Duration::from_secs(5)).send().await.ok()?;
    let (status, text) = (response.status().as_u16(), response.text().await.ok()?);
    assert!(status < 400 || status == 503, "{status}: {text}");
    (status != 503).then_some(text)
}

#[tokio::test]
async fn each_submission_runs_once_while_slurm_and_the_directory_restart() {
    let slurm = Slurm::start("MessageTimeout=5\nMinJobAge=86400").await;
    let setup = Portal::serve().ldap().config(&slurm.entry("200ms"));
    let ports = [(); 2].map(|()| setup.sandbox.free_address().port().to_string());
    run(ldap_lab("up", &setup.sandbox, &ports), "").await.ok();
    setup.sandbox.write("ldap-ca.pem", std::fs::read(setup.sandbox.path("ldap/ca.pem")).unwrap());
    let (portal, agent) = connect(setup.config(&format!("directory.url = 'ldaps://127.0.0.1:{}'", ports[1]))).await;
    let (user, anonymous) = (portal.lab_user("user1").await, portal.anonymous.clone());
    let mut site = Site { slurm: &slurm, portal, agent, ports };

    // The numbers of the submissions that have had no answer yet.
    let (mut campaign, submitted, in_doubt) = (Campaign::new(4, 0), Cell::new(0), RefCell::new(Vec::new()));
    let submit = async || {
        for number in in_doubt.take() {
            let name = format!("run{number:05}");
            let script = format!("sleep 1; echo {name} >>journal");
            let spec = json!({"name": name, "script": script, "work_dir": slurm.work()});
            let request = user.request(Method::POST, &cluster("/jobs")).header("idempotency-key", name);
            if answer(request.json(&spec)).await.is_none() {
                in_doubt.borrow_mut().push(number);
            }
        }
        in_doubt.borrow().is_empty()
    };
    let active = async || {
        let text = answer(user.request(Method::GET, &cluster("/jobs?active=true"))).await?;
        serde_json::from_str::<serde_json::Value>(&text).unwrap()["items"].as_array().map(Vec::len)
    };
    while campaign.left > 0 {
        in_doubt.borrow_mut().push(submitted.replace(submitted.get() + 1));
        let is_over = Cell::new(false);
        let work = async {
            while !is_over.get() {
                if active().await.is_some_and(|jobs| jobs + in_doubt.borrow().len() < ACTIVE_JOBS) {
                    in_doubt.borrow_mut().push(submitted.replace(submitted.get() + 1));
                }
                submit().await;
                let form = [("username", "user2".into()), ("password", lab("LDAP_USER_PASSWORD"))];
                answer(anonymous.request(Method::POST, "/login").form(&form)).await;
                tokio::time::sleep(Duration::from_millis(300)).await;
            }
        };
        tokio::join!(campaign.round(&mut site, &is_over), work);
        until("all work has ended", async || submit().await && active().await == Some(0)).await;

        let names = Vec::from_iter((0..submitted.get()).map(|number| format!("run{number:05}"))).join("\n");
        assert_eq!(slurm.shell("root", "sort journal").await, names, "each ran once");
        let jobs = user.list(&cluster("/jobs")).await;
        assert_eq!(jobs.len(), submitted.get());
        assert!(jobs.iter().all(|job| job["state"] == "finished" && job["external"] == false), "{}", json!(jobs));
        site.portal.lab_user("user2").await;
    }
    println!("Slurm: {:?}; {} jobs", campaign.tally, submitted.get());
}
