//! Clients from PyPI, unchanged. `tests/lab/install-apps` names their versions.

use super::*;

const DASK: &str = r#"python - <<'END'
import os
from dask_jobqueue import SLURMCluster
from distributed import Client
scheduler = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
with SLURMCluster(cores=1, memory="1GB", walltime="00:10:00", log_directory="logs", scheduler_options=scheduler,
                  nanny=False, worker_extra_args=["--host", "127.0.0.1", "--no-dashboard"]) as cluster, Client(cluster) as client:
    cluster.scale(jobs=2)
    client.wait_for_workers(2, timeout=100)
    print(len(set(client.run(lambda: os.environ["SLURM_JOB_ID"]).values())), client.submit(sum, [1, 2]).result())
END
while squeue -h -n dask-worker | grep -q .; do sleep 0.1; done
sacct -nXP --name dask-worker -o reqmem,timelimit"#;

const SUBMITIT: &str = r#"python - <<'END'
import os, time, submitit
executor = submitit.AutoExecutor(folder="logs")
executor.update_parameters(timeout_min=10, slurm_array_parallelism=2, mem_gb=1)
jobs = executor.map_array(lambda n: (n * n, submitit.JobEnvironment().array_task_id), [2, 3, 4])
print(executor.cluster, [job.result() for job in jobs])
while not all(job.get_info(mode="force")["State"] == "COMPLETED" for job in jobs):
    time.sleep(0.1)

class Patient:
    def __call__(self, resumed):
        if not resumed:
            open("ready", "w").close()
            time.sleep(600)
        return "resumed"
    def checkpoint(self, resumed):
        return submitit.helpers.DelayedSubmission(self, True)

job = executor.submit(Patient(), False)
while not os.path.exists("ready"):
    time.sleep(0.1)
job._interrupt(timeout=True)
print(job.result())
END"#;

const SNAKEMAKE: &str = r#"cat >Snakefile <<'END'
rule all:
    input: "made.txt"
rule make:
    output: "made.txt"
    threads: 2
    resources: mem_mb=1000, runtime=10, slurm_account="aero"
    shell: "echo $SLURM_STEP_ID $SLURM_CPUS_PER_TASK $SLURM_JOB_NUM_NODES $NODEHOUSE_CORES >{output}"
END
snakemake --executor slurm --jobs 2 --slurm-init-seconds-before-status-checks 8 --seconds-between-status-checks 1 >log 2>&1 || cat log
cat made.txt"#;

#[tokio::test]
async fn dask_submitit_and_snakemake_run_unchanged() {
    let builtin = Builtin::start().await;
    builtin.portal.user("user3").await;
    builtin
        .portal
        .admin
        .send(Method::PUT, &cluster("/projects/aero"), json!({"members": {"people": ["user3"]}}))
        .await
        .ok();
    let client = async |folder, script: &str| {
        let mut bash = builtin.bash(&me(), folder);
        bash.args(["-c", &format!("PATH={}/slurm-clients/bin:$PATH\n{script}", lab("NODEHOUSE_TEST_APPS"))]);
        run(bash, "").await.ok()
    };
    let printed = tokio::join!(client("dask", DASK), client("submitit", SUBMITIT), client("snakemake", SNAKEMAKE));
    assert_eq!(printed.0, "2 3\n954M|00:10:00\n954M|00:10:00\n");
    assert_eq!(printed.1, "slurm [(4, '0'), (9, '1'), (16, '2')]\nresumed\n");
    assert_eq!(printed.2, "0 2 1 2\n");
}
