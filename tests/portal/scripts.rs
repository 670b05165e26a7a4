//! Batch scripts with `#SBATCH` headers, on a built-in cluster.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

fn script(options: &str, body: &str) -> String {
    let directives: String = options.lines().map(|line| format!("#SBATCH {line}\n")).collect();
    format!("#!/bin/bash\n{directives}{body}\n")
}

#[tokio::test]
async fn a_script_is_checked_with_no_portal() {
    let sandbox = Sandbox::new();
    let text = script("-J wing -t 1:30\n--mem-per-cpu=2G --array=1-9:2,20\n--qos=high --image=x", "true\n#SBATCH -t 9");
    sandbox.write("run.sh", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let report = run(sandbox.nodehouse(&["job", "check", "run.sh", "--json"]), "").await.ok();
    let report: Value = serde_json::from_str(&report).unwrap();
    let facts =
        ["name", "time_limit_seconds", "memory_mb", "memory_per_core_mb", "subtasks"].map(|key| report.get(key));
    assert_eq!(json!(facts), json!(["wing", 120, null, 2048, 6]));
    assert_contains(report["warnings"][0].as_str().unwrap(), "Line 6: #SBATCH is ignored after the first command");
    assert_contains(report["warnings"][1].as_str().unwrap(), "Line 4: --image is an unknown option");

    let words = run(sandbox.nodehouse(&["job", "check", "-"]), &text).await.ok();
    assert_contains(&words, "Time limit     2 min\n");
    assert_contains(&words, "On a built-in cluster:\n  The built-in scheduler ignores --qos (line 4).");
    let refused = run(sandbox.nodehouse(&["job", "check", "-"]), &script("--mem=1.5G", "true")).await;
    assert_contains(&refused.refused(), "Line 2, --mem: \"1.5G\" is not an amount of memory");
}

#[tokio::test]
async fn an_array_runs_with_slurms_variables_and_file_names() {
    let portal = Portal::up().cores(4).start().await;
    let folder = portal.sandbox.shared_folder("work");
    let options = "-J wing -A aero -c 2 --mem=200M\n--array=3,7-8%1 -o %x_%A_%2a.%N.%u --qos=END";
    let body = "mkdir only-one || exit; env | grep ^SLURM | sort; sleep 0.1; rmdir only-one";
    let answer =
        portal.admin.post(&cluster("/jobs"), json!({"script": script(options, body), "work_dir": folder})).await.ok();
    let warning = "The built-in scheduler ignores --qos (line 3).";
    assert_eq!(answer["warnings"], json!([warning]));
    let job = portal.admin.job(1);
    let ended = job.wait_for("finished").await;
    assert_eq!(json!([ended["name"], ended["project"], ended["cores"]]), json!(["wing", "aero", 2]));
    assert_contains(&json!(portal.admin.list(&job.path("/history")).await).to_string(), warning);

    let node = ended["nodes"].as_str().unwrap();
    for (subtask, index) in [(1, 3), (2, 7), (3, 8)] {
        let file = fs::read_to_string(folder.join(format!("wing_1_0{index}.{node}.{}", me()))).unwrap();
        let expected = format!(
            "ARRAY_TASK_ID={index} JOB_ID=100000001000000{index} ARRAY_JOB_ID=1 ARRAY_TASK_COUNT=3 ARRAY_TASK_MIN=3 ARRAY_TASK_MAX=8 \
             CPUS_PER_TASK=2 MEM_PER_NODE=200 JOB_NAME=wing JOB_ACCOUNT=aero JOB_NODELIST={node} SUBMIT_DIR={}",
            folder.display()
        );
        expected.split(' ').for_each(|variable| assert_contains(&file, &format!("SLURM_{variable}\n")));
        assert_eq!(portal.admin.get(&job.path(&format!("/output?subtask={subtask}"))).await.expect(200), file);
    }
}

#[tokio::test]
async fn flags_win_over_a_header_and_a_header_over_the_commands_defaults() {
    let portal = Portal::up().cores(4).start().await;
    let folder = portal.sandbox.shared_folder("work");
    fs::create_dir(folder.join("case")).unwrap();
    let options = "-J wing -t 5 -c 2 -D case -o log --open-mode=append --export=NONE --hint=nomultithread";
    let body = "echo $SLURM_JOB_NAME $SLURM_CPUS_PER_TASK $SLURM_JOB_ID ${SLURM_SUBMIT_DIR##*/} [$COLOUR]";
    fs::write(folder.join("run.sh"), script(options, body)).unwrap();
    for flags in [&[][..], &["--name", "tail", "--cores", "1", "--time-limit", "1h"]] {
        let args = [&["job", "submit", "--wait", "--script", "run.sh"], flags].concat();
        let mut command = portal.cli_command(&portal.admin_token, &args);
        command.current_dir(&folder).env("COLOUR", "green");
        let ran = run(command, "").await;
        assert_contains(&ran.stderr, "nodehouse: warning: The built-in scheduler ignores --hint (line 2).");
        ran.ok();
    }
    assert_eq!(fs::read_to_string(folder.join("case/log")).unwrap(), "wing 2 1 work []\ntail 1 2 work []\n");
    for (id, limit) in [(1, 300), (2, 3600)] {
        assert_eq!(portal.admin.job(id).get().await["time_limit_seconds"], limit);
    }
}

#[tokio::test]
async fn a_refusal_points_at_the_line_and_a_copy_obeys_a_changed_header() {
    let portal = Portal::up().cores(2).start().await;
    let cases = [
        ("-t 5\n-p big", "Line 3, --partition: No compute node is in the group big."),
        (
            "-n 2\n-c 2",
            "Line 2, --ntasks: Requested node configuration is not available: the nodes that it may use have room for 1 of",
        ),
        ("--gres=fpga:1", "Line 2, --gres: the built-in scheduler takes only GPUs"),
    ];
    for (options, detail) in cases {
        let problem =
            portal.admin.post(&cluster("/jobs"), json!({"script": script(options, "true")})).await.expect(422);
        assert_contains(&problem, detail);
        assert_contains(&problem, r#""field":"script""#);
    }

    let text = script("-J wing --mem=100M --what", "true");
    let preview = portal.admin.post(&cluster("/jobs/preview"), json!({"script": text, "name": "tail"})).await.ok();
    let asks = json!([
        {"line": 2, "option": "--job-name", "label": "Name", "value": "wing", "overridden": true},
        {"line": 2, "option": "--mem", "label": "Memory", "value": "100 MB", "overridden": false},
    ]);
    assert_eq!(preview["items"][0]["asks"], asks);
    assert_contains(preview["items"][0]["warnings"][0].as_str().unwrap(), "--what is an unknown option");

    let job = portal.admin.submit(json!({"script": text})).await;
    let mut spec = portal.admin.get(&job.path("/spec")).await.ok();
    spec["tasks"][0]["script"] = script("-J fin --mem=300M -c 2", "true").into();
    let copy = portal.admin.submit(spec).await;
    let task = &portal.admin.list(&copy.path("/tasks")).await[0]["spec"];
    assert_eq!(json!([copy.get().await["name"], task["memory_mb"], task["cores"]]), json!(["fin", 300, 2]));
}

/// Slurm's shortest limit is a minute, so the stored one is cut down while the job waits.
#[tokio::test]
async fn the_time_limit_of_an_array_holds_for_each_run() {
    let mut portal = Portal::serve().start().await;
    let folder = portal.sandbox.shared_folder("work");
    let body =
        "[ $SLURM_ARRAY_TASK_ID = 2 ] && { ! kill -0 $(cat pid) || grep -q 'State:.Z' /proc/$(cat pid)/status; exit; }
        setsid sleep 600 & echo $! >pid; trap 'exit 0' TERM; wait";
    let spec = json!({"script": script("-a 1-2%1 -t 1", body), "work_dir": folder});
    let job = portal.user("user1").await.submit(spec).await;
    let shorter = r#"UPDATE job_specs SET json = replace(json, '"time_limit_seconds":60', '"time_limit_seconds":4')"#;
    assert_eq!(portal.sql(shorter).await, 1);
    portal.restart().await;
    let _agent = portal.add_node("cn01", 2).await;
    let ended = job.wait_for("failed").await;
    assert_eq!(ended["reason"], "Value 1: Reached its time limit of 4 s. Ask for more time.");
    assert_eq!(json!([ended["subtasks"]["failed"], ended["subtasks"]["finished"]]), json!([1, 1]));
}
