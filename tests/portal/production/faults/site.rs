//! Heads and three nodes, each with a clock, a disk and a cable of its own, and the harm that can be done to them.

use std::fs::File;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use proptest::prelude::Rng;
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::harness::*;
use crate::production::cable::Cable;
use crate::production::failover::Partner;

pub const NODES: [&str; 3] = ["cn01", "cn02", "cn03"];
const POSTGRES_LAB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/postgres-lab");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Kill,
    Pause,
    /// A node from the heads, or a head from its database.
    Partition,
    SkewClock,
    FillDisk,
    KillKeeper,
    PauseKeeper,
    CrashDatabase,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    /// Heads come first.
    pub machine: usize,
}

struct Machine {
    name: &'static str,
    /// None for the portal's own head.
    process: Option<Process>,
    cable: Cable,
    disk: PathBuf,
    paused_keeper: Option<u32>,
}

pub struct Site {
    machines: Vec<Machine>,
    pub heads: Vec<SocketAddr>,
    /// Its port.
    postgres: Option<String>,
    pub portal: Portal,
}

fn must(command: &mut Command) {
    assert!(command.output().unwrap().status.success(), "{command:?}");
}

impl Machine {
    fn new(sandbox: &Sandbox, name: &'static str, folder: &str, mode: &str) -> Self {
        let disk = sandbox.path(folder);
        std::fs::create_dir_all(&disk).unwrap();
        must(Command::new("mount").args(["-t", "tmpfs", "-o", &format!("size=128m,mode={mode}"), "none"]).arg(&disk));
        sandbox.write(&format!("{name}.clock"), "+0");
        Self { name, process: None, cable: Cable::default(), disk, paused_keeper: None }
    }

    fn give_clock(&self, sandbox: &Sandbox, command: &mut Command) {
        give_own_clock(command).env("FAKETIME_TIMESTAMP_FILE", sandbox.path(&format!("{}.clock", self.name)));
    }

    /// A network namespace whose only ways out are its cable's, to these addresses.
    fn give_network(&self, heads: &[SocketAddr], command: &mut Command) {
        let inside = || {
            // SAFETY: only the network is unshared, and by a thread that then ends.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
            must(Command::new("ip").args(["link", "set", "lo", "up"]).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin"));
            let listeners = Vec::from_iter(heads.iter().map(|head| TcpListener::bind(head).unwrap()));
            (File::open("/proc/thread-self/ns/net").unwrap(), listeners)
        };
        let (network, listeners) = std::thread::scope(|scope| scope.spawn(inside).join().unwrap());
        listeners.into_iter().zip(heads).for_each(|(from, to)| self.cable.lead(from, *to));
        let enter = move || Ok(move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?);
        // SAFETY: it makes one system call.
        unsafe { command.pre_exec(enter) };
    }
}

impl Site {
    pub async fn start(has_postgres: bool) -> Self {
        let mut setup = Portal::serve().config("[agents]\nunreachable_after = '2s'\nlost_after = '4s'");
        let mut machines = vec![Machine::new(&setup.sandbox, "head", "data", "1777")];
        let postgres = has_postgres.then(|| setup.sandbox.free_address().port().to_string());
        let mut urls = Vec::new();
        if let Some(port) = &postgres {
            machines.push(Machine::new(&setup.sandbox, "partner", "partner", "1777"));
            must(Command::new(POSTGRES_LAB).arg("up").arg(setup.sandbox.path("postgres")).arg(port));
            let env = std::fs::read_to_string(setup.sandbox.path("postgres/env")).unwrap();
            let url = env.split('\'').nth(1).unwrap();
            urls.extend(machines.iter().map(|it| it.cable.to_database(url, setup.sandbox.free_address())));
            setup = setup.config(&format!("database.url = '{}'", urls[0]));
        }
        let mut command = setup.command();
        machines[0].give_clock(&setup.sandbox, &mut command);
        let portal = setup.start_with(command).await;
        let (mut heads, mut for_agents) = (vec![portal.web_address], vec![portal.agent_address]);
        if let Some(url) = urls.get(1) {
            let partner = Partner::on(&portal, url, |command| machines[1].give_clock(&portal.sandbox, command)).await;
            heads.push(partner.web_address);
            for_agents.push(partner.agent_address);
            machines[1].process = Some(partner.process);
        }
        let mut site = Self { machines, heads, postgres, portal };
        for name in NODES {
            let portal = &site.portal;
            let mut machine = Machine::new(&portal.sandbox, name, name, "700");
            let mut command = portal.agent_command(name, 2, &portal.join_token().await);
            command.arg("--no-pin").args(for_agents[1..].iter().map(|address| format!("--head={address}")));
            machine.give_clock(&portal.sandbox, &mut command);
            machine.give_network(&for_agents, &mut command);
            machine.process = Some(portal.join(name, command).await.process);
            portal.bring_online(name).await;
            site.machines.push(machine);
        }
        site
    }
}

impl super::Target for Site {
    type Fault = Fault;
    const GAP_MS: u64 = 600;

    fn kind(fault: Fault) -> String {
        format!("{:?}", fault.kind)
    }

    fn draw(&self, dice: &mut impl Rng) -> Fault {
        use Kind::*;
        // Heads are fewer, and are hit as often as nodes.
        let (heads, pick) = (self.heads.len(), dice.next_u32() as usize);
        let (machine, kinds): (_, &[Kind]) = match (dice.next_u32() % 2, &self.postgres) {
            (0, None) => (0, &[Kill, Kill, Pause, SkewClock, FillDisk]),
            (0, Some(_)) => (pick % heads, &[Kill, Kill, Pause, SkewClock, Partition, CrashDatabase]),
            _ => (heads + pick % NODES.len(), &[Kill, Pause, Partition, SkewClock, FillDisk, KillKeeper, PauseKeeper]),
        };
        let kind = kinds[dice.next_u32() as usize % kinds.len()];
        Fault { kind, machine: if kind == CrashDatabase { 0 } else { machine } }
    }

    async fn set(&mut self, Fault { kind, machine: index }: Fault, is_on: bool) {
        let keeper = || {
            let keepers = self.portal.sandbox.pids("launch");
            keepers.get(index % keepers.len().max(1)).copied()
        };
        let (keeper, machine) = (keeper(), &mut self.machines[index]);
        let (clock, postgres) =
            (self.portal.sandbox.path(&format!("{}.clock", machine.name)), self.portal.sandbox.path("postgres"));
        let process = machine.process.as_mut().unwrap_or(&mut self.portal.head);
        match (kind, is_on) {
            (Kind::Kill, true) => process.kill(),
            (Kind::Kill | Kind::KillKeeper, false) => {}
            (Kind::Pause, _) => process.signal(if is_on { Signal::STOP } else { Signal::CONT }),
            (Kind::Partition, _) => machine.cable.set_cut(is_on),
            (Kind::SkewClock, _) => {
                std::fs::write(clock.with_extension("new"), ["+0", "+600", "-600"][usize::from(is_on) << (index % 2)])
                    .unwrap();
                std::fs::rename(clock.with_extension("new"), clock).unwrap();
            }
            (Kind::FillDisk, true) => {
                let mut filler = File::create(machine.disk.join("filler")).unwrap();
                let room = rustix::fs::fstatvfs(&filler).map(|it| it.f_bavail * it.f_bsize).unwrap();
                _ = rustix::fs::fallocate(
                    &filler,
                    rustix::fs::FallocateFlags::empty(),
                    0,
                    room.saturating_sub(1 << 20),
                );
                std::io::Seek::seek(&mut filler, std::io::SeekFrom::End(0)).unwrap();
                std::io::copy(&mut std::io::repeat(0), &mut filler).unwrap_err();
            }
            (Kind::FillDisk, false) => std::fs::remove_file(machine.disk.join("filler")).unwrap(),
            (Kind::KillKeeper, true) => keeper.into_iter().for_each(|pid| signal(pid, Signal::KILL)),
            (Kind::PauseKeeper, true) => machine.paused_keeper = keeper.inspect(|pid| signal(*pid, Signal::STOP)),
            (Kind::PauseKeeper, false) => {
                machine.paused_keeper.take().into_iter().for_each(|pid| signal(pid, Signal::CONT))
            }
            (Kind::CrashDatabase, _) => {
                let mut command = Command::new(POSTGRES_LAB);
                command
                    .arg(if is_on { "down" } else { "again" })
                    .arg(postgres)
                    .args(self.postgres.iter().filter(|_| !is_on));
                run(command, "").await.ok();
            }
        }
    }

    fn revive(&mut self, lasting: &[Fault]) {
        for (index, machine) in self.machines.iter_mut().enumerate() {
            let process = machine.process.as_mut().unwrap_or(&mut self.portal.head);
            if !process.is_running() && !lasting.contains(&Fault { kind: Kind::Kill, machine: index }) {
                assert!(!process.log().contains("panicked"), "{} has panicked", machine.name);
                process.restart();
            }
        }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for machine in &self.machines {
            _ = Command::new("umount").arg("--lazy").arg(&machine.disk).status();
        }
        if self.postgres.is_some() {
            _ = Command::new(POSTGRES_LAB).arg("down").arg(self.portal.sandbox.path("postgres")).status();
        }
    }
}
