//! Workstations: their hours, and their owners. A named pipe stands in for a keyboard.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::harness::*;
use crate::running::{pids_in, set_grace};

/// Nine hours ahead of UTC. It has no name, so the head can go only by what the agent says.
const ZONE: &str = "JST-9";

struct Office {
    portal: Portal,
    agent: Agent,
    user: Client,
    keyboard: File,
}

impl Office {
    async fn start(workstation: Value) -> Self {
        let portal = Portal::serve().config(crate::readings::BRISK).start().await;
        set_grace(&portal, 1).await;
        let inputs = portal.sandbox.shared_folder("inputs");
        let mut make = Command::new("mkfifo");
        make.arg(inputs.join("event0"));
        run(make, "").await.ok();
        let keyboard = File::options().read(true).write(true).open(inputs.join("event0")).unwrap();
        save(&portal, workstation).await.ok();
        let invitation =
            portal.admin.post(&cluster("/join-tokens"), json!({"template": "desks", "approved": true})).await.ok();
        let mut command = portal.agent_command("desk1", 2, invitation["token"].as_str().unwrap());
        let settings = portal.sandbox.write("desk1.toml", format!("input_devices = ['{}']", inputs.display()));
        command.env("TZ", ZONE).arg("--config").arg(settings);
        let agent = portal.join("desk1", command).await;
        portal.wait_for_node("desk1", "state", "online").await;
        Self { user: portal.user("user1").await, portal, agent, keyboard }
    }

    async fn wait_until_unavailable(&self, why: &str) {
        let says_so = |node: &Value| node["unavailable_reason"].as_str().unwrap().contains(why);
        assert_eq!(self.portal.admin.wait_until(&cluster("/nodes/desk1"), says_so).await["state"], "online");
    }

    /// A job that runs until it is stopped, and its process.
    async fn start_work(&self) -> (Job, u32) {
        let job = self.user.run("echo $$ at nice=$(nice); exec sleep 600").await;
        let pid = pids_in(&job.wait_for_output("at nice=19").await)[0];
        (job, pid)
    }

    fn send_event(&mut self, kind: u16) {
        let (mut event, at) = ([0; size_of::<libc::input_event>()], std::mem::offset_of!(libc::input_event, type_));
        event[at..at + 2].copy_from_slice(&kind.to_ne_bytes());
        self.keyboard.write_all(&event).unwrap();
    }
}

async fn save(portal: &Portal, workstation: Value) -> Reply {
    portal
        .admin
        .send(Method::PUT, "/api/v1/node-templates/desks", json!({"name": "desks", "workstation": workstation}))
        .await
}

/// Daily, between two numbers of hours from now, by the workstation's clock.
fn hours(from: i64, to: i64) -> String {
    let clock = |later| (Timestamp::now() + SignedDuration::from_hours(9 + later)).strftime("%H:%M").to_string();
    format!("{}-{}", clock(from), clock(to))
}

async fn wait_until_handed_back(job: &Job, pid: u32) {
    job.wait_until(|job| job["subtasks"]["queued"] == 1).await;
    until("its process is gone", async || !is_alive(pid)).await;
}

#[tokio::test]
async fn a_workstation_serves_within_its_own_hours_and_drains_before_they_end() {
    let office = Office::start(json!({"hours": hours(2, 4), "idle_seconds": 0})).await;
    let Office { portal, user, .. } = &office;
    office.wait_until_unavailable("outside its hours, which begin on").await;
    assert_contains(&user.get("/clusters/main/nodes/desk1").await.expect(200), "outside its hours");

    save(portal, json!({"hours": hours(-1, 2), "idle_seconds": 0})).await.ok();
    let too_long = user.submit(json!({"time_limit_seconds": 3 * 3600, "tasks": [{"command": "true"}]})).await;
    let (job, pid) = office.start_work().await;
    too_long.wait_until(|job| job["reason"].as_str().unwrap().contains("beyond the hours")).await;
    too_long.cancel().await.ok();

    save(portal, json!({"hours": hours(-1, 2), "idle_seconds": 0, "drain_seconds": 3 * 3600})).await.ok();
    office.wait_until_unavailable("draining, since its hours end on").await;
    user.run("true").await.wait_until(|job| job["reason"].as_str().unwrap().contains("It needs workstations")).await;
    assert!(is_alive(pid));

    // The same hours, by a clock that is nine hours behind.
    save(portal, json!({"hours": hours(-1, 2), "idle_seconds": 0, "time_zone": "UTC"})).await.ok();
    wait_until_handed_back(&job, pid).await;
    portal.cli(&["node", "template", "set", "desks", "--idle-time", "5m", "--max-cpu", "100"]).await.ok();
    let shown = portal.cli(&["node", "template", "show", "desks"]).await.ok();
    assert_contains(&shown, "in UTC, draining for 15 min; after 5 min without input\n");
    portal.cli(&["node", "template", "set", "desks", "--workstation", "false"]).await.ok();
    job.wait_until(|job| job["subtasks"]["running"] == 1).await;
    portal.wait_for_node("desk1", "unavailable_reason", "").await;

    for (field, wrong) in [("hours", json!("6pm-8am")), ("time_zone", json!("Mars")), ("max_cpu_percent", json!(0))] {
        assert_contains(&save(portal, json!({field: wrong})).await.expect(422), &format!("workstation.{field}"));
    }
}

#[tokio::test]
async fn its_work_outlives_restarts_but_goes_back_when_its_owner_types() {
    let mut office = Office::start(json!({"idle_seconds": 3600, "max_cpu_percent": null})).await;
    let idle_for = |seconds: u32| json!({"idle_seconds": seconds, "max_cpu_percent": null});
    office.wait_until_unavailable("not yet been seen to be idle for 1 h").await;
    save(&office.portal, idle_for(1)).await.ok();
    let (job, pid) = office.start_work().await;

    // An accelerometer is nobody.
    office.send_event(3);
    save(&office.portal, idle_for(3600)).await.ok();
    office.wait_until_unavailable("not yet been seen").await;
    office.agent.process.restart();
    office.portal.restart().await;
    office.wait_until_unavailable("not yet been seen").await;
    assert!(is_alive(pid));

    until("a key is noticed", async || {
        office.send_event(1);
        !is_alive(pid)
    })
    .await;
    office.wait_until_unavailable("there was input within the last 1 h").await;
    wait_until_handed_back(&job, pid).await;
    assert_contains(&office.user.get(&job.path("/history")).await.expect(200), "Its owner is using it");
    save(&office.portal, idle_for(1)).await.ok();
    job.wait_until(|job| job["subtasks"]["running"] == 1).await;
}

#[tokio::test]
async fn typing_in_a_terminal_shows_the_owner() {
    use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
    let office = Office::start(json!({"idle_seconds": 3600, "max_cpu_percent": null})).await;
    let mut keys = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap());
    unlockpt(&keys).unwrap();
    let terminal = ptsname(&keys, Vec::new()).unwrap().into_string().unwrap();
    std::os::unix::fs::symlink(&terminal, office.portal.sandbox.path("inputs/tty1")).unwrap();
    let mut reader = Command::new("cat");
    reader.arg(terminal);
    let _reader = office.portal.sandbox.start("reader", reader);
    until("the typing is noticed", async || {
        keys.write_all(b"\n").unwrap();
        let node = office.portal.admin.get(&cluster("/nodes/desk1")).await.ok();
        node["unavailable_reason"].as_str().unwrap().contains("there was input")
    })
    .await;
}

/// That a quiet machine counts as idle cannot be shown beside other tests.
#[tokio::test]
async fn a_busy_program_outside_jobs_shows_the_owner() {
    let office = Office::start(json!({"watches_input": false, "max_cpu_percent": 1})).await;
    let spin = |number| {
        let mut command = Command::new("bash");
        command.args(["-c", "while :; do :; done"]);
        office.portal.sandbox.start(&format!("busy{number}"), command)
    };
    let _busy = Vec::from_iter((0..std::thread::available_parallelism().unwrap().get().div_ceil(16)).map(spin));
    office.wait_until_unavailable("other programs took over 1 % of its CPUs").await;
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn the_templates_form_makes_workstations_and_their_pages_say_why_they_rest() {
    let (Office { portal, agent: _agent, .. }, hours) = (&Office::start(Value::Null).await, hours(2, 4));
    portal.add_user("user2", &["admin"], None).await;
    portal.browse("workstations", json!({"password": PASSWORD, "hours": hours})).await;
    let saved = json!({"hours": hours, "time_zone": "", "drain_seconds": 900, "idle_seconds": 600, "watches_input": true, "max_cpu_percent": 30});
    assert_eq!(portal.admin.get("/api/v1/node-templates/desks").await.ok()["workstation"], saved);
}
