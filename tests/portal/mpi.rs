//! Open MPI and MPICH across two agents that share no network stack, host name or memory. Two cables join them:
//! 10.77.0.0/24, on which they reach the head, and 10.78.0.0/24, the fabric. Neither leads anywhere else.

use std::os::fd::AsFd;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::json;

use crate::harness::*;

const HEAD: &str = "10.77.0.1:7412";
/// What one rank adds to the sum.
const PAYLOAD_BYTES: u64 = 8_000_000;

/// A process that holds one node's namespaces.
struct Machine(Process);

impl Machine {
    async fn start(portal: &Portal, name: &str) -> Self {
        // UCX looks for interfaces in /sys, where the rest must stay for the sake of the cgroups.
        let script =
            "hostname $0; ip link set lo up; mount -t tmpfs none /dev/shm; mkdir $0.sys; mount -t sysfs none $0.sys
            for part in class/net devices/virtual/net; do mount --bind $0.sys/$part /sys/$part; done
            echo ready; exec sleep infinity";
        let mut command = Command::new("unshare");
        command.args(["--net", "--uts", "--ipc", "--mount", "bash", "-ec", script, name]);
        command.current_dir(portal.sandbox.path("")).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        let process = portal.sandbox.start(&format!("{name}-machine"), command);
        process.wait_for_log("ready").await;
        Self(process)
    }

    fn enter(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.0.pid().to_string(), "--net", "--uts", "--ipc", "--mount"]);
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command
    }

    async fn run(&self, script: &str) -> String {
        let mut command = self.enter();
        command.args(["bash", "-ec", script]);
        run(command, "").await.ok()
    }

    async fn bytes_received(&self, interface: &str) -> u64 {
        self.run(&format!("cat /sys/class/net/{interface}/statistics/rx_bytes")).await.trim().parse().unwrap()
    }

    /// Passes connections to [`HEAD`] on to the head, which listens on the real machine's loopback.
    fn relay(&self, portal: &Portal) {
        let network = std::fs::File::open(format!("/proc/{}/ns/net", self.0.pid())).unwrap();
        let listen = move || {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            std::net::TcpListener::bind(HEAD).unwrap()
        };
        let listener = std::thread::spawn(listen).join().unwrap();
        listener.set_nonblocking(true).unwrap();
        let (listener, head) = (tokio::net::TcpListener::from_std(listener).unwrap(), portal.agent_address);
        tokio::spawn(async move {
            while let Ok((mut agent, _)) = listener.accept().await {
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut agent, &mut tokio::net::TcpStream::connect(head).await?).await
                });
            }
        });
    }

    async fn join(&self, portal: &Portal, name: &str, settings: &str) -> Agent {
        let settings =
            format!("heads = ['{HEAD}']\nname = '{name}'\ndata_dir = '{name}'\nsocket = '{name}.sock'\n{settings}");
        let mut command = self.enter();
        command.arg(portal.sandbox.path("nodehouse")).args(["agent", "--join", &portal.join_token().await, "--config"]);
        command.arg(portal.sandbox.write(&format!("{name}.toml"), settings));
        let agent = portal.join(name, command).await;
        portal.bring_online(name).await;
        agent
    }
}

/// `flavour` is how Debian tells the programs of the two apart.
async fn all_reduce_across_two_nodes(flavour: &str) {
    if !can_make_namespaces("MPI across nodes") {
        return;
    }
    let portal = Portal::serve().start().await;
    let [one, two] = [Machine::start(&portal, "cn01").await, Machine::start(&portal, "cn02").await];
    let cable = |near, far| format!("ip link add {near} type veth peer name {far} netns {}", two.0.pid());
    one.run(&[cable("eth0", "eth0"), cable("fast1", "fast2")].join("\n")).await;
    for (machine, n) in [(&one, 1), (&two, 2)] {
        let up =
            |interface: &str, net| format!("ip addr add 10.{net}.0.{n}/24 dev {interface}; ip link set {interface} up");
        machine.run(&[up("eth0", 77), up(&format!("fast{n}"), 78)].join("\n")).await;
    }
    one.relay(&portal);
    let settings = |gpu| format!("cores = 2\nmemory_mb = 4000\nmpi_network = '10.78.0.0/24'\n[[gpu]]\nid = '{gpu}'");
    let _agents =
        [one.join(&portal, "cn01", &settings("GPU-1")).await, two.join(&portal, "cn02", &settings("GPU-2")).await];

    let mut build = Command::new(format!("mpicc.{flavour}"));
    build
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/portal/all_reduce.c"))
        .arg("-o")
        .arg(portal.sandbox.path("program"));
    run(build, "").await.ok();
    let user1 = portal.add_user("user1", &[], Some("user1")).await;
    let mpirun = async |mut job: serde_json::Value, task: serde_json::Value| {
        (job["work_dir"], job["tasks"]) = (json!(portal.sandbox.path("")), json!([task]));
        job["tasks"][0]["command"] = format!("mpirun.{flavour} ./program").into();
        let job = user1.submit(job).await;
        let output = job.wait_for_output("the end").await;
        // MPICH 4.0 over UCX's TCP often hangs in MPI_Finalize, whatever launched it.
        if flavour == "mpich" {
            job.cancel().await;
            job.wait_until(|job| job["state"] != "running").await;
        } else {
            job.wait_for("finished").await;
        }
        let mut lines = Vec::from_iter(output.lines().take_while(|line| *line != "the end").map(String::from));
        lines.sort();
        lines
    };
    let is_pinned =
        portal.wait_for_node("cn01", "name", "cn01").await["limits_note"].as_str().unwrap().contains("are pinned");
    let cpus = |cores| if is_pinned { cores } else { rustix::thread::sched_getaffinity(None).unwrap().count() };

    // A rank for each core.
    let rank = |n| format!("cn0{n} cn0{n} uid=42001 cpus={} gpu=", cpus(2));
    assert_eq!(
        mpirun(json!({}), json!({"min_units": 4})).await,
        [rank(1), rank(1), rank(2), rank(2), "sum 10000000".into()]
    );
    let (fabric, other) = (two.bytes_received("fast2").await, two.bytes_received("eth0").await);
    assert!(
        fabric >= PAYLOAD_BYTES / 2 && other < PAYLOAD_BYTES / 20,
        "{fabric} bytes on the fabric, {other} beside it"
    );

    // A rank for each GPU, on machines whose host names are not those of their nodes.
    one.run("hostname box1").await;
    two.run("hostname box2").await;
    let rank = |n| format!("cn0{n} box{n} uid=42001 cpus={} gpu=GPU-{n}", cpus(1));
    assert_eq!(mpirun(json!({"unit": "gpu"}), json!({"min_units": 2})).await, [rank(1), rank(2), "sum 3000000".into()]);

    // On one node, a rank for each of the run's cores and not of the machine's.
    for cores in [1, 2] {
        let mut expected = vec![format!("cn01 box1 uid=42001 cpus={} gpu=", cpus(cores)); cores as usize];
        expected.push(format!("sum {}", cores * (cores + 1) / 2 * 1_000_000));
        assert_eq!(mpirun(json!({"cores": cores, "nodes": "cn01"}), json!({})).await, expected);
    }
}

#[tokio::test]
async fn open_mpi_reduces_across_two_nodes_on_the_sites_network() {
    all_reduce_across_two_nodes("openmpi").await;
}

#[tokio::test]
async fn mpich_reduces_across_two_nodes_on_the_sites_network() {
    all_reduce_across_two_nodes("mpich").await;
}
