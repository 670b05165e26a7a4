//! A keeper's orders, with real processes. Its launch, limits and final kill are tested through the portal.

use std::path::PathBuf;
use std::time::Instant;

use serde_json::json;

use super::*;
use crate::agent::os::account::DEFAULT_PATH;
use crate::link::work::{Grant, Record};
use crate::model::attempt::Outcome;
use crate::model::sharing::Sharing;

const GRANT: GrantKey = GrantKey(1);

struct Bench {
    keeper: Keeper,
    home: tempfile::TempDir,
}

impl Bench {
    /// Runs subtasks 1 and 2 of a task in one grant.
    fn start(task: serde_json::Value) -> Self {
        let home = tempfile::tempdir().unwrap();
        let allocation = json!({
            "key": 1, "cluster": "main", "job_id": 7, "job_name": "test", "account": "user1", "project": "",
            "template": "", "is_exclusive": false, "base_env": {"PATH": DEFAULT_PATH}, "env": {},
            "limits": {"cores": 1, "memory_mb": 100}, "devices": Devices::default(), "grace_ms": 0,
            "kept_output_bytes": 1000,
        });
        let charter = json!({"allocation": allocation, "node": "cn01", "socket": "", "mark": "test"});
        let account = Account { name: "user1".into(), home: home.path().into(), shell: "/bin/sh".into() };
        let spool = File::create(home.path().join("spool")).unwrap();
        let mut keeper = Keeper::new(Job::new(serde_json::from_value(charter).unwrap(), account, spool, None, None));
        let (devices, hosts) = Default::default();
        let grant = Grant { key: GRANT, subtasks: 1..3, window_ms: u64::MAX, devices, hosts, retry: None };
        let (spec, sharing) = (serde_json::from_value(task).unwrap(), Sharing { stdout: false, stderr: false });
        keeper.obey(Order::Assign(Assignment { task: 1, spec, sharing, grants: vec![grant] }));
        Self { keeper, home }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn wait_for_line_in(&self, name: &str) -> String {
        let began = Instant::now();
        loop {
            match std::fs::read_to_string(self.path(name)) {
                Ok(text) if text.ends_with('\n') => return text,
                _ => assert!(began.elapsed() < Duration::from_secs(120), "nothing came in {name}"),
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Each run's outcome and last lines, and whether the rest was handed back.
    fn end(&mut self) -> (Vec<(Outcome, String)>, bool) {
        self.keeper.slots.drain(..).for_each(|slot| slot.thread.join().unwrap());
        let bytes = std::fs::read(self.path("spool")).unwrap();
        let (mut rest, mut ends, mut is_handed_back) = (&bytes[..], Vec::new(), false);
        while let Some(record) = frame::decode(&mut rest, MAX_RECORD_BYTES).unwrap() {
            match record {
                Record::Ended { outcome, last_error, .. } => ends.push((outcome, last_error)),
                Record::HandedBack { .. } => is_handed_back = true,
                _ => {}
            }
        }
        (ends, is_handed_back)
    }
}

#[test]
fn a_withdrawn_grant_lets_its_run_end_unless_that_is_to_be_stopped() {
    let mut bench = Bench::start(json!({"command": "echo > ready; until [ -e go ]; do sleep 0.01; done"}));
    bench.wait_for_line_in("ready");
    bench.keeper.obey(Order::Withdraw { grant: GRANT, stop: 2..3, grace_ms: 0 });
    std::fs::write(bench.path("go"), "").unwrap();
    assert_eq!(bench.end(), (vec![(Outcome::Exited(0), String::new())], true));
}

#[test]
fn a_stopped_run_takes_with_it_an_orphan_that_ignores_term() {
    let command = "(bash -c 'trap \"\" TERM; echo $$ > orphan; exec sleep 600' &); sleep 600";
    let mut bench = Bench::start(json!({"command": command, "stdout": "out"}));
    let orphan = crate::agent::os::tree::ProcessId::of(bench.wait_for_line_in("orphan").trim().parse().unwrap());
    bench.keeper.obey(Order::Withdraw { grant: GRANT, stop: 1..3, grace_ms: 200 });
    assert_eq!(bench.end(), (vec![(Outcome::Signaled(libc::SIGTERM), String::new())], true));
    let began = Instant::now();
    while orphan.unwrap().is_alive() {
        assert!(began.elapsed() < Duration::from_secs(120));
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_signal_reaches_the_present_run() {
    let command = "[ $NODEHOUSE_SUBTASK = 2 ] || { sleep 0; echo > ready; exec sleep 600; }";
    let mut bench = Bench::start(json!({"command": command}));
    bench.wait_for_line_in("ready");
    bench.keeper.obey(Order::Signal {
        grant: GRANT,
        run: RunId { task: 1, subtask: 1 },
        signal: Signal::Usr1,
        reach: Reach::All,
    });
    let outcomes = Vec::from_iter(bench.end().0.into_iter().map(|(outcome, _)| outcome));
    assert_eq!(outcomes, [Outcome::Signaled(libc::SIGUSR1), Outcome::Exited(0)]);
}

#[test]
fn the_last_lines_are_kept_only_for_an_exit_code_that_is_not_valid() {
    let task = json!({"command": "echo run *; exit $((3 - 3 / *))", "kind": "service", "asterisk": true, "valid_exit_codes": "2"});
    let ends = vec![(Outcome::Exited(0), "run 1".into()), (Outcome::Exited(2), String::new())];
    assert_eq!(Bench::start(task).end(), (ends, false));
}

#[test]
fn each_run_reads_its_own_input_and_a_missing_one_is_named() {
    let sweep = json!({"start": 1, "end": 2});
    let task = json!({"command": "cat; exit 1", "stdin": "/proc/{value}00000000", "sweep": sweep});
    let missing = Outcome::CannotStart("The input file /proc/100000000 does not exist on cn01.".into());
    assert_eq!(Bench::start(task).end(), (vec![(missing, String::new())], true));

    let inputs = tempfile::tempdir().unwrap();
    ["1", "2"].iter().for_each(|value| std::fs::write(inputs.path().join(value), format!("input {value}")).unwrap());
    let task = json!({"command": "cat; exit 1", "stdin": "{value}", "work_dir": inputs.path(), "sweep": sweep});
    assert_eq!(Vec::from_iter(Bench::start(task).end().0.into_iter().map(|(_, lines)| lines)), ["input 1", "input 2"]);
}
