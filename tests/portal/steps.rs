//! `nodehouse rsh`, between two agents on this machine.

use serde_json::json;

use crate::harness::*;
use crate::running::{pids_in, set_grace};

/// Its scripts start on `$here`, and `$rsh` leads to `$there`.
struct Pair {
    portal: Portal,
    agents: [Agent; 2],
}

impl Pair {
    async fn start() -> Self {
        let portal = Portal::serve().start().await;
        let agents = [portal.add_node("cn01", 1).await, portal.add_node("cn02", 1).await];
        set_grace(&portal, 1).await;
        Self { portal, agents }
    }

    async fn run(&self, script: &str) -> Job {
        let program = self.portal.sandbox.path("nodehouse");
        let command =
            format!("IFS=, read here there <<< $NODEHOUSE_NODES; rsh='{} rsh '$there\n{script}", program.display());
        let task = json!({"command": command, "min_units": 2, "memory_mb": 200, "work_dir": self.portal.sandbox.shared_folder("work")});
        self.portal.user("user1").await.submit(json!({"env": {"CCP_MPI_HOSTFILE_FORMAT": "2"}, "tasks": [task]})).await
    }
}

#[tokio::test]
async fn a_step_has_the_callers_folder_variables_and_streams_and_gives_its_exit_code() {
    let script = r#"export MINE='a b' there
        $rsh '[ $NODEHOUSE_NODE = $there ] && echo $MINE in ${PWD##*/}; echo trouble >&2; exit 7' 2> errors
        echo $? $(cat errors)
        head -c 3000000 /dev/urandom > data; $rsh cat < data | cmp - data && echo whole
        yes | $rsh head -n 1
        $rsh 'kill -9 $$'; echo $?
        [ "$($rsh 'echo $NODEHOUSE_ALLOCATION')" != $NODEHOUSE_ALLOCATION ] && echo its own allocation
        sort $CCP_MPI_HOSTFILE; echo $CCP_NUMCPUS $NODEHOUSE_CORES ${CCP_NODES//cn0[12]/node}
        ${rsh% *} cn03 true; ${rsh% *} cn09 true; true"#;
    let pair = Pair::start().await;
    let _outsider =
        pair.portal.join("cn03", pair.portal.agent_command("cn03", 1, &pair.portal.join_token().await)).await;
    let job = pair.run(script).await;
    job.wait_for("finished").await;
    let expected = "a b in work\n7 trouble\nwhole\ny\n137\nits own allocation\ncn01 slots=1\ncn02 slots=1\n2 1 2 node 1 node 1\n\
        nodehouse: Job 1 is not running on cn03.\nnodehouse: Cluster main has no node \"cn09\".\n";
    assert_eq!(job.output().await, expected);
    let record = &pair.portal.admin.list("/api/v1/audit").await[0];
    assert_eq!([&record["actor"], &record["action"]], ["user1", "job.step"]);
    assert_contains(&pair.portal.cli(&["rsh", "cn01", "true"]).await.refused(), "only inside a running job");
}

#[tokio::test]
async fn a_step_outlives_the_head_and_both_agents_but_not_its_caller() {
    let mut pair = Pair::start().await;
    // It reads none of the input that floods it, and has a child that ignores TERM.
    let script = r#"yes | $rsh 'trap "" TERM; sleep 600 & echo $$ $! ready; until [ -e go ]; do sleep 0.05; done; echo on; wait' &
        until [ -e stop ]; do sleep 0.05; done; kill -9 $!; sleep 600"#;
    let job = pair.run(script).await;
    let pids = pids_in(&job.wait_for_output("ready").await);
    pair.agents.iter_mut().for_each(|agent| agent.process.restart());
    pair.portal.restart().await;
    pair.portal.sandbox.write("work/go", "");
    job.wait_for_output("on\n").await;
    assert!(pids.iter().all(|pid| is_alive(*pid)));

    pair.portal.sandbox.write("work/stop", "");
    until("the step is gone", async || !pids.iter().any(|pid| is_alive(*pid))).await;
    assert_eq!(job.get().await["state"], "running");
}

#[tokio::test]
async fn what_a_step_leaves_running_ends_with_the_job() {
    let pair = Pair::start().await;
    let job = pair.run("$rsh 'setsid sleep 600 &> /dev/null & echo $! ready'").await;
    job.wait_for("finished").await;
    assert!(!is_alive(pids_in(&job.output().await)[0]));
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn a_run_whose_other_node_ran_out_of_memory_says_so() {
    if !crate::isolation::may_make_cgroups() {
        return not_checked("memory on a run's other nodes, because root cannot make cgroups on this machine");
    }
    let pair = Pair::start().await;
    let job = pair.run("$rsh 'dd if=/dev/zero of=/dev/null bs=400M count=1; true'; exit 1").await;
    assert_contains(job.wait_for("failed").await["reason"].as_str().unwrap(), "out of memory");
    assert_contains(&job.output().await, "the job ran out of memory on cn0");
}
