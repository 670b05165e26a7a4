//! What cannot be compared with the lab's Slurm, or is meant to differ.

use super::*;

#[tokio::test]
async fn options_are_named_and_the_permissions_and_audit_are_the_portals() {
    let mut builtin = Builtin::start().await;
    let said = builtin
        .run(
            r#"printf '#!/bin/sh\n#SBATCH --qos=fast\nsleep 600\n' >job.sh
            sbatch --nice --comment=secret -o private.log job.sh 'an argument'
            sbatch --container=x job.sh; sbatch --gres=fpga job.sh; squeue -s; srun --mpi=pmix true
            squeue -h --federation -o %i; srun -Q --cpu-bind=cores true"#,
        )
        .await;
    for part in [
        "sbatch: warning: The built-in scheduler ignores --qos (line 2), --nice (command line).\nSubmitted batch job 1\n",
        "--container: the built-in scheduler starts no containers",
        "Batch job submission failed: Command line, --gres: the built-in scheduler takes only GPUs",
        "--steps: the built-in scheduler keeps no list of steps",
        "Start the program with mpirun",
        "1\nsqueue: warning: The built-in scheduler ignores --federation.\nsrun: warning: The built-in scheduler ignores --cpu-bind.",
    ] {
        assert_contains(&said, part);
    }
    let mut other = builtin.bash("user2", "work");
    let tries = "squeue -h -j 1 -o '%u %k %Z %o'; scontrol show job 1; scancel -p all; scancel 1; srun --jobid=1 true
        scontrol update NodeName=cn1 State=DRAIN Reason=mine";
    other.args(["-c", tries]);
    let Ran { stdout, stderr, .. } = run(other, "").await;
    assert!(stdout.starts_with("user1 (null) (null) (null)\n") && !stdout.contains("private"), "{stdout}");
    assert_eq!(stderr.lines().count(), 3, "{stderr}");
    for part in ["Job 1 belongs to user1", "Only the owner of job 1", "only work with jobs"] {
        assert_contains(&stderr, part);
    }

    // A copy is the same job, also by way of the form.
    let owner = builtin.portal.anonymous.sign_in("user1", PASSWORD).await;
    assert_contains(&owner.get("/jobs/new?cluster=main&clone=1").await.expect(200), "--output=private.log");
    assert_eq!(builtin.run("scancel 1").await, "");
    let record = &builtin.portal.admin.list("/api/v1/audit").await[0];
    assert_eq!([&record["actor"], &record["action"]], ["user1", "job.cancel"]);

    let mut admin = builtin.bash("user1", "work");
    admin.envs(
        builtin
            .portal
            .cli_command(&builtin.portal.admin_token, &[])
            .get_envs()
            .filter_map(|(name, value)| Some((name.to_owned(), value.filter(|_| name != "PATH")?.to_owned()))),
    );
    let drain = "scontrol update nodename=cn2 state=drain reason='new disk'; sinfo -hR -o '%N %E'
        scontrol update nodename=cn2 state=resume; sinfo -hR; sinfo -h -p gpu -o %G";
    admin.args(["-ec", drain]);
    assert_eq!(run(admin, "").await.ok(), "cn2 new disk\ngpu:2\n");

    // batchspawner takes any other failure to mean that the job has gone.
    builtin.portal.head.kill();
    assert!(builtin.run("squeue -j 1").await.starts_with("slurm_load_jobs error: Unable to contact slurm controller"));
}

#[tokio::test]
async fn refusals_speak_slurms_words_and_only_what_can_be_repeated_is_offered() {
    let builtin = Builtin::start().await;
    let said = builtin
        .run(
            r#"srun -Q sh -c 'exit 3'; sbatch -Q -H --export=ALL,COLOUR=green --wrap true
            for asked in '-n 9 --mem=1G' '-n 9 -N 1-2' '-n 9'; do sbatch $asked --wrap true; done
            SBATCH_CONTAINER=x sbatch --wrap true; SLURM_MPI_TYPE=pmix srun true; SBATCH_HINT=compute_bound sbatch -QH --wrap true
            scontrol requeue 1; scontrol --help"#,
        )
        .await;
    for part in [
        "configuration is not available: it needs 3 nodes for its processes, but there is room on 2.",
        "configuration is not available: it asks for 5 cores on one node, but the largest that it may use has 4.",
        "configuration is not available: the nodes that it may use have room for 8 of its 9 processes.",
        "--container, from SBATCH_CONTAINER: the built-in scheduler starts no containers",
        "Start the program with mpirun",
        "The built-in scheduler ignores --hint",
        "job 1: This job belongs to an srun or salloc",
        "hold|uhold|release",
    ] {
        assert_contains(&said, part);
    }
    assert_eq!(said.matches(" --help\n").count(), 1, "{said}");

    let owner = builtin.portal.anonymous.sign_in("user1", PASSWORD).await;
    owner.job(1).wait_for("failed").await;
    let page = owner.get("/clusters/main/jobs/1").await.expect(200);
    assert_contains(&page, "srun -Q sh -c ");
    assert_contains(&page, "/work</code>");
    for part in ["sleep 120", "allocated_", "clone=1", "/requeue"] {
        assert!(!page.contains(part), "{part}");
    }
    assert_contains(&owner.get("/jobs/new?cluster=main&clone=1").await.expect(422), "cannot be repeated");

    let mut spec = owner.get(&owner.job(2).path("/spec")).await.ok();
    spec["tasks"][0]["sbatch_options"] = json!(["--export=ALL,COLOUR=red"]);
    spec["tasks"][0]["script"] = "#!/bin/sh\necho $COLOUR".into();
    let copy = owner.submit(spec).await;
    copy.wait_for("finished").await;
    assert_eq!(owner.get(&copy.path("/output")).await.expect(200), "red\n");
}

#[tokio::test]
async fn runs_have_their_own_gpus_signals_and_ends() {
    let builtin = Builtin::start().await;
    let script = r#"await() { until eval "$1"; do sleep 0.1; done; }
        sbatch -Q -t 2 --signal=B:USR1@119 -o warned --wrap 'trap "echo warned; exit" USR1; while :; do sleep 0.1; done'
        sbatch -Q -W -a 1-2 -G 1 -o 'gpu-%a' --wrap 'srun printenv CUDA_VISIBLE_DEVICES; until [ -s gpu-1 -a -s gpu-2 ]; do sleep 0.1; done'
        sort gpu-?
        sbatch -Q -W -n 2 --gres=gpu:2 -o shared --wrap 'srun -l --gpus-per-task=1 printenv CUDA_VISIBLE_DEVICES | sort
            for n in 1 2; do
                srun -n 1 --gres=gpu:1 sh -c "touch \$CUDA_VISIBLE_DEVICES; until [ -e GPU-1 -a -e GPU-2 ]; do sleep 0.1; done" &
            done; wait'
        cat shared
        srun -Q -J orphan sh -c 'touch started; sleep 600' & await '[[ -e started ]]'; disown; kill -9 $!
        await '[[ $(sacct -nXP --name orphan -o state) == FAILED ]]'
        srun -J held sh -c 'touch again; sleep 600' 2>/dev/null & await '[[ -e again ]]'; scancel -n held; wait $!; echo "[$?]"
        srun -I -H true; srun -Q seq 1000000 | head -n 1
        sbatch -Q -W -G 2 -o restarts --open-mode=append --wrap 'echo ${SLURM_RESTART_COUNT:-0} $SLURM_JOB_GPUS
            [ "$SLURM_RESTART_COUNT" = 2 ] || { scontrol requeue $SLURM_JOB_ID 2>/dev/null; exec sleep 600; }'; cat restarts
        sbatch -Q -W -o /none/out --wrap true 2>&1 | cut -d ' ' -f 2-9
        await '[[ -s warned && -z $(squeue -h) ]]'; cat warned"#;
    let expected = "GPU-1\nGPU-2\n0: GPU-1\n1: GPU-2\n[143]\n\
        srun: error: Unable to allocate resources: Held by user1. Release it to let it start.\n1\n0 0,1\n1 0,1\n2 0,1\n\
        error: The output file /none/out cannot be written\nwarned\n";
    assert_eq!(builtin.run(script).await, expected);

    let owner = builtin.portal.anonymous.sign_in("user1", PASSWORD).await;
    let late = owner.submit(json!({"time_limit_seconds": 1, "script": "sleep 600"})).await;
    let many = owner.submit(json!({"tasks": [{"command": "true", "sweep": {"start": 1, "end": 120}}]})).await;
    tokio::join!(late.wait_for("failed"), many.wait_for("finished"));
    let asked = format!("sacct -nXP -j {} -o state; sacct -nXP -j {} -o state | uniq -c | xargs", late.id, many.id);
    assert_eq!(builtin.run(&asked).await, "TIMEOUT\n120 COMPLETED\n");
}

#[tokio::test]
async fn a_job_whose_time_ran_out_during_its_login_has_timed_out() {
    let portal = Portal::up().start().await;
    portal.sandbox.write("home/.bash_profile", "sleep 600");
    portal.admin.submit(json!({"time_limit_seconds": 1, "script": "true"})).await.wait_for("failed").await;
    let mut sacct = portal.cli_command(&portal.admin_token, &["-nXP", "-j", "1", "-o", "state"]);
    std::os::unix::process::CommandExt::arg0(&mut sacct, "sacct");
    assert_eq!(run(sacct, "").await.ok(), "TIMEOUT\n");
}

#[tokio::test]
async fn mpirun_starts_the_processes_that_the_header_asks_for() {
    let builtin = Builtin::start().await;
    for flavour in ["openmpi", "mpich"] {
        let mpirun = format!("mpirun.{flavour} printenv NODEHOUSE_NODE | sort | xargs");
        let script = format!(
            "sbatch -Q -W -N 2 --ntasks-per-node=2 -c 2 -o out --wrap '{mpirun}'; cat out
            sbatch -Q -W -w cn2 -n 2 -o out --wrap 'srun -n 1 {mpirun}'; cat out"
        );
        assert_eq!(builtin.run(&script).await, "cn1 cn1 cn2 cn2\ncn2 cn2\n", "{flavour}");
    }
}

#[tokio::test]
async fn on_a_slurm_cluster_the_links_make_way_for_slurms_own_commands() {
    let slurm = Slurm::start("").await;
    let links = slurm.sandbox.path("links").display().to_string();
    run(slurm.sandbox.nodehouse(&["links", &links]), "").await.ok();
    let path = format!("{links}:{}", slurm.path());
    let (portal, _agent) =
        crate::slurm::lab::connect(Portal::serve().config(&slurm.entry("200ms").replace(&slurm.path(), &path))).await;
    let ask = async |path: &str, has_portal: bool| {
        let mut sinfo = portal.cli_command(&portal.admin_token, &[]);
        if !has_portal {
            sinfo.env_remove("NODEHOUSE_URL").env_remove("NODEHOUSE_TOKEN");
        }
        let mut command = Command::new(format!("{links}/sinfo"));
        command.env_clear().envs(sinfo.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.env("PATH", path).args(["-h", "-p", "gpu", "-o", "%l"]);
        run(command, "").await
    };
    assert_eq!([ask(&path, true).await.ok(), ask(&path, false).await.ok()], ["4:00:00\n"; 2]);
    assert_contains(&ask(&links, true).await.refused(), "big runs Slurm");
}

#[tokio::test]
async fn a_real_slurm_command_stops_at_once_outside_its_lab() {
    // With no network, in case it does not.
    let mut bare = Command::new("unshare");
    bare.args(["--net", "/usr/bin/sinfo"]).env_clear().env("PATH", "/usr/bin:/bin");
    assert_contains(&run(bare, "").await.refused(), "NodehouseTestsUseOnlyTheirLab");
}
