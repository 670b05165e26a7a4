//! A pool as Slurm's resume and suspend programs. Its machines are more of the lab's slurmd.

use std::process::Command;

use super::lab::Slurm;
use crate::harness::*;
use crate::pools::command::programs;

#[tokio::test]
async fn slurm_gets_a_machine_for_a_job_and_gives_it_back() {
    let setup = Portal::up();
    let (sandbox, ports) = (&setup.sandbox, [0; 2].map(|_| setup.sandbox.free_address().port()));
    let [resume, suspend] = ["slurm-resume", "slurm-suspend"].map(|name| {
        let example = format!("{}/config/{name}", env!("CARGO_MANIFEST_DIR"));
        assert!(Command::new("install").arg(example).arg(sandbox.path(name)).status().unwrap().success());
        sandbox.path(name).display().to_string()
    });
    let slurm = Slurm::start(&format!(
        "ResumeProgram={resume}\nSuspendProgram={suspend}\nResumeFailProgram={suspend}\nResumeTimeout=120\nPrivateData=cloud\n\
         SlurmctldParameters=power_save_interval=1,power_save_min_interval=0\n\
         NodeName=cloud1 State=CLOUD Port={}\nNodeName=cloud2 State=CLOUD Port={}\n\
         PartitionName=cloud Nodes=cloud[1-2] SuspendTime=1",
        ports[0], ports[1]
    ))
    .await;
    let lab = slurm.sandbox.path("").display().to_string();
    let create = format!(
        "[ $1 = cloud1 ] || {{ echo 'over the limit' >&2; exit 11; }}\nmkdir -p {lab}/$1\n\
         SLURM_CONF={lab}/slurm.conf LD_PRELOAD={lab}/loopback.so /usr/sbin/slurmd -D -b -N $1 &>>slurmd.log &\necho $! >machines/$1"
    );
    let table =
        programs(sandbox, &create, "ls machines | sed 's/$/ 127.0.0.1/'", "kill $(<machines/$1); rm machines/$1");
    let pool =
        "[[pool]]\nname = 'burst'\nprovider = 'command'\nmax = 2\nslurm_nodes = 'cloud[1-2]'\npoll_interval = '100ms'";
    let portal = setup.config(&format!("{}{pool}\n{table}", slurm.entry("500ms"))).start().await;
    let (url, token, folder) = (&portal.admin.url, &portal.admin_token, portal.sandbox.path(""));
    let path = format!("{}:{}", folder.display(), slurm.path());
    portal.sandbox.write("nodehouse.env", format!("NODEHOUSE_URL={url}\nNODEHOUSE_TOKEN={token}\nPATH={path}\n"));
    assert_contains(&portal.cli(&["pool", "resize", "burst", "1"]).await.refused(), "Slurm decides");
    portal.admin.wait_until(&cluster("/nodes"), |nodes| nodes.to_string().contains("cloud1")).await;
    portal.cli(&["node", "group", "set", "cloud", "--hourly-rate", "2"]).await.ok();
    portal.admin.wait_until("/api/v1/pools/burst", |pool| pool["hourly_rate"] == 2.0).await;

    let id = slurm.sbatch("user1", "-p cloud -w cloud1 --wrap 'echo $SLURMD_NODENAME'").await;
    portal.admin.wait_until(&cluster(&format!("/jobs/{id}")), |job| job["state"] == "finished").await;
    assert_eq!(slurm.shell("user1", &format!("cat slurm-{id}.out")).await, "cloud1");
    slurm.sbatch("user1", "-p cloud -w cloud2 --wrap true").await;
    let down = async || slurm.shell("user1", "sinfo -h -R -o '%N %E'").await;
    until("Slurm hears of the failure", async || down().await == "cloud2 Its pool could not start it").await;
    portal.admin.wait_until("/api/v1/pools/burst", |pool| pool["size"] == 0).await;
    assert!(!portal.sandbox.path("machines/cloud1").exists());
    let operations = portal.cli(&["pool", "operations", "burst"]).await.ok();
    ["Add cloud1", "Remove cloud1", "over the limit"].iter().for_each(|part| assert_contains(&operations, part));
}
