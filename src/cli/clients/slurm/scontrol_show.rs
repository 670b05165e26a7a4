//! `scontrol show`.

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::given::Given;
use super::rows::{Row, or_null, rows};
use super::scontrol::{keyword, too_many};
use super::sinfo::{self, Line, Site};
use super::squeue::{self, MIN_JOB_AGE};
use super::targets::Target;
use super::times::{moment, size, span};
use super::{VERSION, connect, say, variable, verbatim};
use crate::model::batch::DEFAULT_PARTITION;
use crate::model::cluster::{Cluster, Licenses};
use crate::model::hostlist;
use crate::model::node::Node;
use crate::model::sweep::MAX_STEPS;

const ENTITIES: &str = "jobs jobid nodes partitions hostnames hostlist hostlistsorted config reservations licenses";

pub async fn show(given: &Given, words: &[&str]) -> Result<()> {
    let first = words.first().copied().unwrap_or_default();
    let (entity, name) = first.split_once('=').map_or((first, words.get(1).copied()), |(it, name)| (it, Some(name)));
    if words.len() > 2 - usize::from(first.contains('=')) {
        return Err(too_many("show"));
    }
    let unknown = || verbatim(1, format!("invalid entity:{entity} for keyword:show. There are: {ENTITIES}"));
    let entity = keyword(ENTITIES, entity).ok_or_else(unknown)?;
    if entity.starts_with("host") {
        let list = name
            .map(String::from)
            .or(variable("SLURM_JOB_NODELIST"))
            .or(variable("SLURM_NODELIST"))
            .context("host list is empty")?;
        let names = hostlist::parse_as_written(&list).map_err(anyhow::Error::msg)?;
        return say(&match entity {
            "hostnames" => names.join("\n"),
            "hostlist" => hostlist::fold_in_order(names.iter().map(String::as_str)),
            _ => hostlist::fold(names.iter().map(String::as_str)),
        })
        .and_then(|()| say("\n"));
    }
    let name = name.filter(|name| !name.is_empty());
    let (session, cluster) = connect(given.get("clusters")).await?;
    let site = async || Site::ask(&session, cluster.pause.is_some()).await;
    let is_named = |it: &str| name.is_none_or(|name| name.eq_ignore_ascii_case(it));
    let (noun, records): (_, Vec<String>) = match entity {
        "config" => return say(&config(&cluster, &site().await?)),
        "jobs" | "jobid" => {
            let (targets, active) = (Target::list(name)?, name.is_none().then(|| ("active", "true".into())));
            let outlines = session.outlines(&active.into_iter().collect(), &targets).await?;
            let records = Vec::from_iter(outlines.values().flat_map(|it| rows(it, &targets, false)).map(|it| job(&it)));
            if records.is_empty() && name.is_some() {
                return Err(verbatim(1, "slurm_load_jobs error: Invalid job id specified"));
            }
            ("Job", records)
        }
        "nodes" => {
            let names = name.map(hostlist::parse).transpose().map_err(anyhow::Error::msg)?;
            let is_named =
                |it: &&Node| names.as_ref().is_none_or(|names| names.contains(&it.name.to_ascii_lowercase()));
            ("Node", site().await?.nodes.iter().filter(is_named).map(node).collect())
        }
        "partitions" => (
            "Partition",
            site().await?.partitions().iter().filter(|it| is_named(it.partition)).map(partition).collect(),
        ),
        "licenses" => {
            ("License", cluster.status.licenses.iter().filter(|it| is_named(&it.name)).map(license).collect())
        }
        _ => {
            let reservations = cluster.status.reservations.iter().filter(|it| is_named(&it.name)).map(|it| {
                let (start, end, flags) =
                    (moment(it.starts_at, ""), moment(it.ends_at, ""), if it.maintenance { "MAINT" } else { "" });
                format!("ReservationName={} StartTime={start} EndTime={end}\nNodes={} Flags={flags}", it.name, it.nodes)
            });
            ("Reservation", reservations.collect())
        }
    };
    match (name, records.is_empty(), given.has("oneliner")) {
        (Some(name), true, _) => Err(verbatim(1, format!("{noun} {name} not found"))),
        (None, true, _) => say(&format!("No {}s in the system\n", noun.to_lowercase())),
        (.., true) => say(&String::from_iter(records.iter().map(|it| it.replace('\n', " ") + "\n"))),
        (.., false) => say(&String::from_iter(records.iter().map(|it| it.replace('\n', "\n   ") + "\n\n"))),
    }
}

/// Puts a value in the place of each `{field}`.
fn filled(template: &str, value: impl Fn(&str) -> String) -> String {
    let parts = template.split(['{', '}']).zip([false, true].into_iter().cycle());
    parts.map(|(part, is_field)| if is_field { value(part) } else { part.into() }).collect()
}

fn job(row: &Row) -> String {
    let array = row.indexes.as_ref().map_or("", |_| " ArrayJobId={arrayjobid} ArrayTaskId={arraytaskid}");
    let host = row.started_at().map_or("", |_| "\nBatchHost={batchhost}");
    let memory = if row.variable("SLURM_MEM_PER_CPU").is_some() { "CPU" } else { "Node" };
    let comment = if row.property("comment").is_empty() { "" } else { "\nComment={comment}" };
    let template = [
        "JobId={jobid}",
        array,
        " JobName={name}\nUserId={username}({userid}) GroupId={groupname}({groupid})\n\
         Priority={prioritylong} Nice={nice} Account={account} QOS={qos}\n\
         JobState={state} Reason={reason} Dependency={dependency}\nRequeue={requeue} BatchFlag={batchflag} ExitCode={exit}\n\
         RunTime={elapsed} TimeLimit={limit}\nSubmitTime={submittime}\nStartTime={start} EndTime={end}\n\
         Partition={partition}\nReqNodeList={required} ExcNodeList={excluded}\nNodeList={nodelist}",
        host,
        "\nNumNodes={numnodes} NumCPUs={numcpus} NumTasks={numtasks} CPUs/Task={cpus-per-task}\nTRES={tres}\nMinMemory",
        memory,
        "={minmemory}\nFeatures={feature} Licenses={licenses} Reservation={reservation}\nCommand={command}\nWorkDir={workdir}",
        comment,
        if row.job.reason.is_empty() { "" } else { "\nSystemComment={why}" },
        "\nStdErr={stderr}\nStdIn={stdin}\nStdOut={stdout}",
    ];
    filled(&template.concat(), |field| match field {
        "exit" => format!("{}:{}", row.exit().0, row.exit().1),
        "why" => row.job.reason.clone(),
        "elapsed" => span(row.elapsed()),
        "limit" => row.of.time_limit_seconds.map_or("UNLIMITED".into(), span),
        "start" => moment(row.start(), "Unknown"),
        "end" => moment(row.end(), "Unknown"),
        "required" => or_null(&row.of.required_nodes),
        "excluded" => or_null(&row.of.excluded_nodes),
        _ => squeue::value(row, field),
    })
}

fn node(node: &Node) -> String {
    let template = "NodeName={nodehost} CoresPerSocket={cores}\nCPUAlloc={used} CPUEfctv={cpus} CPUTot={cpus} CPULoad={cpusload}\n\
        AvailableFeatures={features}\nActiveFeatures={features}\nGres={gres}\n\
        NodeAddr={nodeaddr} NodeHostName={nodehost} Version={version}\nOS={os}\n\
        RealMemory={memory} AllocMem={allocmem} FreeMem={freemem} Sockets={sockets}\nState={flags} ThreadsPerCore={threads}\n\
        Partitions={partitions}{why}";
    filled(template, |field| match field {
        "used" => node.cores_in_use.to_string(),
        "os" => node.facts.os.clone(),
        "partitions" => [&[DEFAULT_PARTITION.into()], &node.groups[..]].concat().join(","),
        "why" => Some(sinfo::of_node(node, "reason"))
            .filter(|it| it != "none")
            .map(|it| format!("\nReason={it}"))
            .unwrap_or_default(),
        "flags" => match &*sinfo::of_node(node, "state") {
            "down*" => "DOWN+NOT_RESPONDING".into(),
            "draining" => "MIXED+DRAIN".into(),
            "drained" => "IDLE+DRAIN".into(),
            state => state.to_uppercase(),
        },
        _ => sinfo::of_node(node, field),
    })
}

fn partition(line: &Line) -> String {
    let template = "PartitionName={partitionname}\nDefault={default}\nDefaultTime={usual}\nMaxNodes=UNLIMITED MaxTime=UNLIMITED\n\
        Nodes={nodelist}\nState={up} TotalCPUs={cores} TotalNodes={nodes}\nTRES=cpu={cores},mem={megabytes},node={nodes}{gpus}";
    let total = |each: fn(&Node) -> u64| line.nodes.iter().map(|node| each(node)).sum::<u64>();
    filled(template, |field| match field {
        "default" => if line.partition == DEFAULT_PARTITION { "YES" } else { "NO" }.into(),
        "usual" => line.site.settings.default_time_limit_seconds.map_or("NONE".into(), span),
        "up" => sinfo::value(line, "available").to_uppercase(),
        "cores" => total(|it| it.facts.cores.into()).to_string(),
        "megabytes" => size(total(|it| it.facts.memory_mb)),
        "gpus" => Some(total(|it| it.facts.gpu_devices.len() as u64))
            .filter(|it| *it > 0)
            .map(|it| format!(",gres/gpu={it}"))
            .unwrap_or_default(),
        _ => sinfo::value(line, field),
    })
}

fn license(Licenses { name, count, in_use, .. }: &Licenses) -> String {
    format!("LicenseName={name}\nTotal={count} Used={in_use} Free={}", count.saturating_sub(*in_use))
}

fn config(cluster: &Cluster, Site { settings, .. }: &Site) -> String {
    let lines = [
        ("ClusterName", cluster.name.clone()),
        ("DefMemPerCPU", settings.default_memory_per_core_mb.map_or("UNLIMITED".into(), |it| it.to_string())),
        ("KillWait", format!("{} sec", settings.cancel_grace_seconds)),
        ("MaxArraySize", MAX_STEPS.to_string()),
        ("MinJobAge", format!("{} sec", MIN_JOB_AGE.as_secs())),
        ("MpiDefault", "none".into()),
        ("SLURM_VERSION", VERSION.into()),
    ];
    let lines = String::from_iter(lines.map(|(name, value)| format!("{name:23} = {value}\n")));
    format!("Configuration data as of {}\n{lines}", moment(Timestamp::now(), ""))
}
