//! The variables that make a plain `mpirun` use exactly a run's cores, and reach its other nodes through
//! `nodehouse rsh`. `OMPI_` is Open MPI's prefix, `PRTE_` that of its launcher from version 5, and `HYDRA_` MPICH's.
//! Each is only a default, which the owner's own setting replaces.

use std::ffi::{OsStr, OsString};

use super::environment::Variables;
use super::scratch::Scratch;
use super::{Job, hosts_of};
use crate::agent::network::Network;
use crate::link::work::Host;
use crate::model::spec::TaskSpec;

/// The run has been pinned, and Open MPI would bind its ranks as if it had the whole machine.
const UNBOUND: [&str; 2] = ["OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy"];
const SLOTS: [&str; 2] = ["OMPI_MCA_orte_set_default_slots", "PRTE_MCA_prte_set_default_slots"];
const HYDRA_HOST_FILE: &str = "HYDRA_HOST_FILE";
const HOST_FILE: [&str; 2] = ["OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"];
const LAUNCHER: [&str; 3] = ["HYDRA_LAUNCHER_EXEC", "OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"];
const NETWORK: [&str; 3] = ["OMPI_MCA_oob_tcp_if_include", "OMPI_MCA_btl_tcp_if_include", "PRTE_MCA_prte_if_include"];
/// With Slurm's variables about, they would start their processes through srun.
const WITHOUT_SRUN: [(&str, &str); 6] = [
    ("OMPI_MCA_ras", "^slurm"),
    ("OMPI_MCA_plm", "^slurm"),
    ("PRTE_MCA_ras", "^slurm"),
    ("PRTE_MCA_plm", "^slurm"),
    ("HYDRA_RMK", "user"),
    ("HYDRA_LAUNCHER", "fork"),
];
const ACROSS_NODES: [(&str, &str); 10] = [
    ("HYDRA_LAUNCHER", "rsh"),
    // The launcher carries the environment, and corrects it for each node.
    ("HYDRA_ENV", "none"),
    // Only the first node launches, and each launcher stays for as long as its daemon.
    ("OMPI_MCA_plm_rsh_no_tree_spawn", "1"),
    ("OMPI_MCA_plm_rsh_num_concurrent", "100000"),
    ("OMPI_MCA_orte_leave_session_attached", "1"),
    ("OMPI_MCA_orte_keep_fqdn_hostnames", "1"),
    ("PRTE_MCA_plm_ssh_no_tree_spawn", "1"),
    ("PRTE_MCA_plm_ssh_num_concurrent", "100000"),
    ("PRTE_MCA_prte_leave_session_attached", "1"),
    ("PRTE_MCA_prte_keep_fqdn_hostnames", "1"),
];
/// These name an interface, which each node may call something else.
const INTERFACE: [&str; 3] = ["UCX_NET_DEVICES", "FI_TCP_IFACE", "FI_SOCKETS_IFACE"];
/// From which the values of those were made.
const DEVICES: &str = "NODEHOUSE_NET_DEVICES";
const CONTROL_INTERFACE: &str = "HYDRA_IFACE";

/// For the environment of a job that was submitted from another.
pub fn forget(variables: &mut Variables) {
    let fixed = WITHOUT_SRUN.into_iter().chain(ACROSS_NODES).map(|(name, _)| name);
    let names = [
        &UNBOUND[..],
        &SLOTS,
        &HOST_FILE,
        &LAUNCHER,
        &NETWORK,
        &INTERFACE,
        &[HYDRA_HOST_FILE, DEVICES, CONTROL_INTERFACE],
    ]
    .concat();
    names.into_iter().chain(fixed).for_each(|name| drop(variables.remove(OsStr::new(name))));
}

/// Returns the host files that are needed. An error is a sentence for the user.
pub fn prepare(job: &Job, spec: &TaskSpec, hosts: &[Host], variables: &mut Variables) -> Result<Vec<Scratch>, String> {
    let (node, network) = (&job.charter.node, &job.charter.network);
    // A rank for each core, unless the run is several units whose size was stated.
    let is_by_unit = (spec.cores.is_some() || spec.gpus.is_some()) && hosts.iter().map(|it| it.units).sum::<u32>() > 1;
    let header = spec.batch.as_ref().filter(|batch| batch.number("SLURM_NTASKS").is_some());
    let ranks = header.map_or_else(
        || Vec::from_iter(hosts.iter().map(|host| if is_by_unit { host.units } else { host.cores })),
        |batch| batch.processes_on(&hosts_of(hosts)),
    );
    let mut defaults: Vec<(&str, OsString)> = UNBOUND.map(|name| (name, "none".into())).into();
    let mut files = Vec::new();
    let mut save = |lines: String| {
        let file = Scratch::save("hostfile", lines.as_bytes(), variables, node)?;
        let path = OsString::from(&file.0);
        files.push(file);
        Ok::<_, String>(path)
    };
    if let [ranks] = ranks[..] {
        defaults.extend(SLOTS.map(|name| (name, ranks.to_string().into())));
        if ranks > 1 {
            defaults.push((HYDRA_HOST_FILE, save(format!("localhost:{ranks}\n"))?));
        }
    } else {
        let lines = |between| {
            hosts.iter().zip(&ranks).map(|(host, ranks)| format!("{}{between}{ranks}\n", host.name)).collect()
        };
        let path = save(lines(" slots="))?;
        defaults.extend(HOST_FILE.map(|name| (name, path.clone())));
        defaults.push((HYDRA_HOST_FILE, save(lines(":"))?));
        defaults.extend(LAUNCHER.map(|name| (name, network.rsh().into())));
        defaults.extend(ACROSS_NODES.map(|(name, value)| (name, value.into())));
        if network.address.is_some_and(|address| address.is_ipv4() && !address.is_loopback()) {
            defaults.push((CONTROL_INTERFACE, network.interface.clone().into()));
        }
        if let Some(named) = network.named {
            network.address.ok_or_else(|| format!("{node} has no address in {named}, the site's network for MPI."))?;
            defaults.extend(NETWORK.map(|name| (name, named.trunc().to_string().into())));
            defaults.extend(of_interface(&network.devices).map(|(name, value)| (name, value.into())));
        }
    }
    if spec.batch.is_some() || hosts.len() > 1 {
        defaults.extend(WITHOUT_SRUN.map(|(name, value)| (name, value.into())));
    }
    for (name, value) in defaults {
        variables.entry(name.into()).or_insert(value);
    }
    Ok(files)
}

/// For a step: those that still name the caller's interface name this node's instead.
pub fn move_here(variables: &mut Variables, network: &Network) {
    let Some(theirs) = variables.get(OsStr::new(DEVICES)).map(|it| it.to_string_lossy().into_owned()) else { return };
    for ((name, former), (_, own)) in of_interface(&theirs).zip(of_interface(&network.devices)) {
        variables
            .get_mut(OsStr::new(name))
            .filter(|value| *value == former)
            .into_iter()
            .for_each(|it| *it = own.into());
    }
}

fn of_interface(devices: &str) -> impl Iterator<Item = (&'static str, &str)> {
    let interface = devices.rsplit(',').next().unwrap_or(devices);
    INTERFACE.into_iter().zip([devices, interface, interface]).chain([(DEVICES, devices)])
}
