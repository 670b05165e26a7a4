//! Each folder in `tests/released` has a store that a release made, a backup of it, and what that release answered.
//! A head opens it with its clock set back to that time, so that nothing has been forgotten for its age.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::harness::*;
use crate::pools::command::programs;
use crate::slurm::lab::Slurm;

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released");

/// The administrator's requests. `~` is the cluster.
const CHANGES: &str = r##"
PATCH /settings {"kept_job_seconds": null, "kept_audit_seconds": null, "cancel_grace_seconds": 1}
PUT /node-templates/plain {}
PUT ~/node-groups/big {"hourly_rate": 1.5}
PATCH ~/nodes/cn01 {"groups": ["big"]}
PUT ~/projects/wing {"lead": "user1"}
PUT ~/user-limits/user1 {}
PUT ~/job-templates/short {"members": {"people": ["user1"]}}
PUT ~/reservations/course {"starts_at": "2200-01-01T00:00:00Z", "ends_at": "2200-01-02T00:00:00Z", "members": {"people": ["user1"]}}
PUT /publications/solver {"files": {"definition": "title = 'Solver'", "script": "true"}, "members": {"people": ["user1"]}}
PUT /pools/burst/settings {"autoscale": false}
POST /pools/burst/resize {"size": 1}
POST /diagnostics/scripts {"name": "own", "script": "true", "remedy": "Mend it.", "account": "user1"}
POST /notices {"text": "Ремонт on Friday", "from": "2020-01-01T00:00:00Z"}
POST /files/favourites {"path": "/usr"}
POST /templates {"name": "mine", "job": {"script": "#SBATCH -t 5\ntrue"}}"##;

/// And each job's.
const ASKED: &str = "/settings /users/user1 /node-templates ~/node-groups ~/nodes/cn01 ~/policy ~/projects/wing \
    ~/user-limits ~/job-templates/short ~/reservations/course /publications/solver /pools/burst /diagnostics/scripts \
    /pools/burst/operations /pools/burst/log /launches /logs?q=boots /clusters/big/nodes/cn1 \
    /notices /files/favourites /templates/mine /reports/usage?from=2026-01-01T00:00:00Z&to=2036-01-01T00:00:00Z";
const ASKED_OF_A_JOB: [&str; 6] = ["", "/spec", "/history", "/tasks", "/tasks/1/attempts", "/output"];
/// These depend on the machine, or change with time alone.
const PASSING: [&str; 3] = ["health", "total", "zone"];

fn in_api(path: &str) -> String {
    format!("/api/v1{}", path.replace('~', "/clusters/default"))
}

/// `slurm_path` has Slurm's commands. The pool's machine is only a file, and never joins.
fn setup(slurm_path: &str) -> Setup {
    let setup = Portal::serve();
    let programs = programs(&setup.sandbox, "touch machines/$1", "ls machines", "rm machines/$1");
    let address = setup.web_address;
    setup.config(&format!(
        "web = {{public_url = 'http://{address}', apps_url = 'http://*.localhost'}}
        cluster = [{{name = 'main', kind = 'builtin'}}, {{name = 'big', kind = 'slurm', account = 'root', path = '{slurm_path}'}}]
        [[pool]]\nname = 'burst'\nprovider = 'command'\nmax = 2\ncores = 1\nmemory_mb = 100\n{programs}"
    ))
}

async fn start_at(setup: Setup, time: Timestamp) -> Portal {
    let mut command = setup.command();
    give_own_clock(&mut command).env("FAKETIME", format!("{:+}", time.as_second() - Timestamp::now().as_second()));
    setup.start_with(command).await
}

async fn answer(client: &Client, path: &str) -> Value {
    let text = client.get(&in_api(path)).await.expect(200);
    serde_json::from_str(&text).unwrap_or(Value::String(text))
}

/// What both say alike.
fn common(old: &Value, new: &Value) -> Option<Value> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let alike = old.iter().filter_map(|(name, value)| Some((name.clone(), common(value, new.get(name)?)?)));
            Some(Value::Object(alike.collect()))
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).map(|(old, new)| common(old, new)).collect()
        }
        _ => (old == new).then(|| old.clone()),
    }
}

async fn tar(setup: &Setup, verb: &str, archive: &Path, files: &[&str]) {
    let mut tar = Command::new("tar");
    tar.args([verb, "--gzip", "--file"]).arg(archive).args(files).current_dir(setup.sandbox.path(""));
    run(tar, "").await.ok();
}

#[tokio::test]
async fn what_each_release_stored_opens_whole_also_from_its_backup_on_postgresql() {
    let releases = Vec::from_iter(fs::read_dir(RELEASED).unwrap().map(|it| it.unwrap().path()));
    assert!(!releases.is_empty());
    for release in releases {
        let kept: Value = serde_json::from_slice(&fs::read(release.join("answers.json")).unwrap()).unwrap();
        let (in_place, restored) = (setup("/nowhere"), setup("/nowhere").postgres().await);
        tar(&in_place, "--extract", &release.join("store.tar.gz"), &["data", "machines"]).await;
        tar(&restored, "--extract", &release.join("store.tar.gz"), &["backups", "machines"]).await;
        restored.command();
        run(restored.head_command("restore backups/site.gz"), "").await.ok();
        for setup in [in_place, restored] {
            let portal = start_at(setup, kept["at"].as_str().unwrap().parse().unwrap()).await;
            portal.anonymous.sign_in("user1", PASSWORD).await;
            let admin = portal.anonymous.with_token(kept["token"].as_str().unwrap());
            for (path, old) in kept["answers"].as_object().unwrap() {
                let new = answer(&admin, path).await;
                assert_eq!(common(old, &new).as_ref(), Some(old), "{path} of {release:?} is now {new}");
            }
        }
    }
}

#[tokio::test]
#[ignore = "it makes the folder in tests/released that NODEHOUSE_RELEASE names"]
async fn keep_the_store_of_a_release() {
    let release = PathBuf::from(RELEASED).join(lab("NODEHOUSE_RELEASE"));
    let slurm = Slurm::start("").await;
    let mut portal = setup(&slurm.path()).start().await;
    let began = Timestamp::now();
    let invitation = portal.admin.post(&cluster("/join-tokens"), json!({"roles": ["compute", "login"]})).await.ok();
    let agent = portal.join("cn01", portal.agent_command("cn01", 2, invitation["token"].as_str().unwrap())).await;
    portal.bring_online("cn01").await;
    let invitation = json!({"roles": ["login"], "approved": true});
    let invitation = portal.admin.post("/api/v1/clusters/big/join-tokens", invitation).await.ok();
    let login =
        portal.sandbox.start("login1", portal.agent_command("login1", 1, invitation["token"].as_str().unwrap()));
    portal.admin.wait_until("/api/v1/clusters/big", |it| it["problem"] == "").await;
    let user = portal.add_user("user1", &["user"], Some("user1")).await;
    portal.admin.send(Method::PATCH, "/api/v1/users/admin", json!({"account": "user2"})).await.ok();
    for line in CHANGES.trim().lines() {
        let [method, path, body] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        portal.admin.send(method.parse().unwrap(), &in_api(path), serde_json::from_str(body).unwrap()).await.ok();
    }
    let sweep = json!({"name": "a", "command": "echo 결과 $NODEHOUSE_VALUE", "sweep": {"start": 1, "end": 3}});
    let jobs = [
        (
            json!({"name": "解析", "project": "wing", "tasks": [sweep, {"command": "true", "depends_on": ["a"]}]}),
            "finished",
        ),
        (json!({"script": "#SBATCH -J fails --mem=64M -o /dev/null -e /dev/null\nexit 3"}), "failed"),
        (json!({"tasks": [{"command": "echo why >&2; exit 1"}]}), "failed"),
        (json!({"script": "#SBATCH --hold --array=1-4\ntrue"}), "queued"),
    ];
    let mut paths = Vec::from_iter(ASKED.split(' ').map(String::from));
    for (mut spec, state) in jobs {
        (spec["work_dir"], spec["time_limit_seconds"]) = (json!("/"), json!(300));
        let job = user.submit(spec).await;
        job.wait_for(state).await;
        let asked = &ASKED_OF_A_JOB[..if job.id % 2 == 0 { 5 } else { 6 }];
        paths.extend(asked.iter().map(|rest| format!("~/jobs/{}{rest}", job.id)));
    }
    let on_slurm = json!({"script": "#SBATCH --array=1-2\nexit $SLURM_ARRAY_TASK_ID", "work_dir": slurm.work()});
    let on_slurm = format!("/clusters/big/jobs/{}", user.post("/api/v1/clusters/big/jobs", on_slurm).await.ok()["id"]);
    user.wait_until(&in_api(&on_slurm), |it| it["state"] == "failed").await;
    paths.extend(ASKED_OF_A_JOB[..5].iter().map(|rest| format!("{on_slurm}{rest}")));
    let launch = portal.admin.serve("echo no licence; exit 1").await;
    launch.wait_for("failed").await;
    portal.admin.wait_until("/api/v1/pools/burst", |it| it["size"] == 1).await;
    let chart = format!("/charts?node=cn01&metrics=memory&from={began}&to={}", began + Duration::from_secs(30));
    portal.admin.wait_until(&in_api(&chart), |it| it["series"][0]["values"][1].is_number()).await;
    paths.push(chart);
    let lasting = portal.admin.post("/api/v1/tokens", json!({"name": "kept"})).await.ok();
    paths.push(format!("/audit?cursor={}", answer(&portal.admin, "/audit?limit=1").await["next"].as_str().unwrap()));
    let mut answers = Map::new();
    for path in paths {
        answers.insert(path.clone(), answer(&portal.admin, &path).await);
    }

    // What a head says differently without its node, or a moment later, is no part of the store.
    drop((agent, login));
    portal.restart().await;
    for (path, old) in &mut answers {
        *old = common(old, &answer(&portal.admin, path).await).unwrap();
        if let Value::Object(fields) = old {
            fields.retain(|name, _| !PASSING.contains(&name.as_str()));
        }
    }
    portal.sandbox.shared_folder("backups");
    run(portal.head_command("backup backups/site.gz"), "").await.ok();
    portal.head.signal(Signal::TERM);
    portal.head.exit().await;
    fs::create_dir(&release).expect("a release's store is made once");
    tar(&portal, "--create", &release.join("store.tar.gz"), &["data", "backups", "machines"]).await;
    let lines = answers.iter().map(|(path, answer)| format!("{}: {answer}", json!(path)));
    let (at, token, lines) = (Timestamp::now(), &lasting["secret"], Vec::from_iter(lines).join(",\n"));
    let text = format!("{{\"at\": \"{at}\", \"token\": {token}, \"answers\": {{\n{lines}\n}}}}\n");
    fs::write(release.join("answers.json"), text).unwrap();
}
