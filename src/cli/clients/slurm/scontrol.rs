//! `scontrol`.

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use serde_json::json;

use super::given::{Given, Options};
use super::rows::{Row, Target, or_null, rows};
use super::sinfo::{self, Line, Site};
use super::squeue::{self, MIN_JOB_AGE};
use super::times::{moment, size, span};
use super::{Session, VERSION, connect, read, say, variable, verbatim};
use crate::cli::clients::print;
use crate::formats::sbatch::options::Support::{Honoured, Ignored, Refused};
use crate::formats::sbatch::{begin, values};
use crate::model::batch::{DEFAULT_PARTITION, name_of_run};
use crate::model::cluster::Cluster;
use crate::model::command::JobChange;
use crate::model::node::Node;
use crate::model::spec::{JobSpec, MAX_TIME_LIMIT_SECONDS};
use crate::model::sweep::MAX_STEPS;
use crate::model::{hostlist, os_text};

pub const OPTIONS: Options = &[
    (Honoured, "h/help a/all o/oneliner Q/quiet local"),
    (Ignored, "d/details hide federation"),
    (Refused("gives JSON through `nodehouse job show --json`"), "json? yaml?"),
];
const VERBS: &str = "show update hold uhold release requeue write ping version";
const ENTITIES: &str = "jobs jobid nodes partitions hostnames hostlist hostlistsorted config reservations licenses";
pub const USAGE: &str = "Commands:
  show job|node|partition|reservation|license [NAME]
  show hostnames|hostlist|hostlistsorted [LIST]
  show config
  update JobId=ID [TimeLimit=…] [Name=…] [StartTime=…] [Comment=…] [Priority=…]
  update NodeName=LIST State=DRAIN|DOWN|RESUME [Reason=…]
  hold|uhold|release ID…|name=NAME
  requeue ID…
  write batch_script ID [FILE]
  ping
  version
";

/// A word may be cut short.
fn keyword(among: &'static str, word: &str) -> Option<&'static str> {
    let word = word.to_ascii_lowercase();
    among.split(' ').filter(|it| word.len() > 2 && it.starts_with(&word)).min_by_key(|it| *it != word)
}

pub async fn run(given: &Given) -> Result<()> {
    given.heed("all|local|quiet|oneliner");
    let words = Vec::from_iter(given.operands.iter().map(String::as_str));
    let (verb, rest) = words.split_first().with_context(|| format!("say what to do: {VERBS}"))?;
    let unknown = || verbatim(1, format!("invalid keyword: {verb}. The built-in scheduler takes: {VERBS}"));
    let verb = keyword(VERBS, verb).ok_or_else(unknown)?;
    match (verb, rest) {
        ("version" | "ping", [_, ..]) | ("write", [_, _, _, _, ..]) => return Err(too_many(verb)),
        ("version", _) => return say(&format!("slurm {VERSION}\n")),
        ("show", _) => return show(given, rest).await,
        _ => {}
    }
    let (session, _) = &connect(given.get("clusters")).await?;
    match (verb, rest) {
        ("ping", _) => say(&format!("Slurmctld(primary) at {} is UP\n", session.api.place())),
        ("update", _) => update(session, rest).await,
        ("write", ["batch_script", id, file @ ..]) => {
            let id = Target::list([*id])?.first().context("No job identification provided")?.id;
            let spec: JobSpec = read(session.api.get(&session.in_job(id, &["spec"])).await?)?;
            let script = spec.tasks.first().map(|task| os_text::decode(&task.script)).filter(|it| !it.is_empty());
            let script = script.filter(|_| spec.allocated_by().is_none());
            let script = script.with_context(|| format!("job {id} has no script"))?.into_encoded_bytes();
            let file = file.first().map_or(format!("slurm-{id}.sh"), |file| file.to_string());
            if file == "-" {
                return print(script);
            }
            std::fs::write(os_text::decode(&file), script).with_context(|| format!("cannot write {file}"))?;
            say(&format!("batch script for job {id} written to {file}\n"))
        }
        ("write", _) => bail!("write it as `scontrol write batch_script ID [FILE]`"),
        _ => {
            ensure!(!rest.is_empty(), "too few arguments for keyword:{verb}");
            let mut targets = Vec::new();
            for word in rest {
                targets.extend(named_jobs(session, verb, word).await?);
            }
            let mut refusals = Vec::new();
            for (id, value) in targets.iter().flat_map(|it| it.each_value().into_iter().map(|value| (it.id, value))) {
                let path = session.in_job(id, &[verb.trim_start_matches('u')]);
                let refusal = session.api.post(&path, &json!({"value": value})).await.err();
                refusals.extend(refusal.map(|why| format!("job {}: {why}", name_of_run(id, value))));
            }
            if refusals.is_empty() { Ok(()) } else { bail!(refusals.join("\n")) }
        }
    }
}

fn too_many(verb: &str) -> anyhow::Error {
    verbatim(1, format!("too many arguments for keyword:{verb}"))
}

/// By ids or, to hold or release those that wait, by `name=`.
async fn named_jobs(session: &Session, verb: &str, word: &str) -> Result<Vec<Target>> {
    let (key, value) = word.split_once('=').unwrap_or(("jobid", word));
    match &*key.to_ascii_lowercase() {
        "jobid" | "job" => Target::list([value]),
        "name" | "jobname" if verb != "requeue" => {
            let mut query =
                vec![("names", value.to_owned()), ("active", "true".into()), ("run_state", "running".into())];
            query.extend(session.within_reach().await?);
            let waiting = session.outlines(&query, &[]).await?.into_values().filter(|it| it.job.subtasks.queued > 0);
            Ok(waiting.map(|it| Target { id: it.job.id, values: None, step: None }).collect())
        }
        _ => bail!("Invalid job id {word}"),
    }
}

async fn update(session: &Session, words: &[&str]) -> Result<()> {
    let mut pairs = Vec::new();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        let (key, value) = word.split_once('=').unwrap_or_else(|| (word, words.next().copied().unwrap_or_default()));
        pairs.push((key.to_ascii_lowercase(), value));
    }
    let mut take = |keys: &[&str]| pairs.extract_if(.., |(key, _)| keys.contains(&key.as_str())).last().map(|it| it.1);
    let (jobs, nodes) = (take(&["jobid", "job"]), take(&["nodename", "node"]));
    let (of_job, of_node) = (["timelimit", "jobname", "name", "starttime", "comment", "priority"], ["state", "reason"]);
    let [limit, job_name, name, start, comment, priority] = of_job.map(|key| jobs.and_then(|_| take(&[key])));
    let [state, reason] = of_node.map(|key| nodes.and_then(|_| take(&[key])));
    if let Some((key, value)) = pairs.first() {
        let known = format!("JobId with {}; NodeName with {}", of_job.join(", "), of_node.join(", "));
        return Err(verbatim(
            1,
            format!("Update of this parameter is not supported: {key}={value}. There are {known}"),
        ));
    }
    ensure!(jobs.or(nodes).is_some(), "No valid entity in update command. Name a JobId or a NodeName");
    for node in hostlist::parse(nodes.unwrap_or_default()).map_err(anyhow::Error::msg)? {
        let (verb, body) = match &*state.unwrap_or_default().to_ascii_lowercase() {
            "resume" | "idle" | "undrain" => ("online", json!({})),
            state @ ("drain" | "down") => {
                let reason = reason.context("You must specify a reason when DOWNING or DRAINING a node")?;
                ("offline", json!({"reason": reason, "force": state == "down"}))
            }
            other => bail!("Invalid node state {other:?}. There are DRAIN, DOWN and RESUME"),
        };
        session.api.post(&session.in_cluster(&["nodes", &node, verb]), &body).await?;
    }
    for target in Target::list(jobs)? {
        ensure!(target.values.is_none(), "the built-in scheduler changes only a whole job");
        let outline = session.outline(target.id).await?;
        if let Some(text) = limit {
            ensure!(
                outline.values.is_empty(),
                "the built-in scheduler cannot change the time limit of an array's runs"
            );
            let asked =
                values::time(text.trim_start_matches(['+', '-'])).map_err(|form| anyhow!("{text:?} is not {form}"))?;
            let seconds = match (text.chars().next(), outline.time_limit_seconds) {
                (Some('+'), Some(now)) => now + asked,
                (Some('-'), Some(now)) => now.saturating_sub(asked),
                (Some('+' | '-'), None) => bail!("job {} has no time limit to add to", target.id),
                _ => Some(asked).filter(|it| *it > 0).unwrap_or(MAX_TIME_LIMIT_SECONDS),
            };
            session
                .api
                .post(&session.in_job(target.id, &["time-limit"]), &json!({"time_limit_seconds": seconds}))
                .await?;
        }
        let read_start =
            |text| begin(text, Timestamp::now()).with_context(|| format!("Invalid time specification {text:?}"));
        let change = JobChange {
            name: job_name.or(name).map(String::from),
            hold_until: start.map(read_start).transpose()?,
            priority: priority.map(str::parse).transpose().map_err(anyhow::Error::msg)?,
            properties: comment
                .map(|it| outline.properties.into_iter().chain([("comment".into(), it.into())]).collect()),
            ..JobChange::default()
        };
        if change != JobChange::default() {
            session.api.patch(&session.in_job(target.id, &[]), &change).await?;
        }
    }
    Ok(())
}

async fn show(given: &Given, words: &[&str]) -> Result<()> {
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
            let licenses = cluster.status.licenses.iter().filter(|it| is_named(&it.name));
            let free = |count: u32, used| count.saturating_sub(used);
            (
                "License",
                licenses
                    .map(|it| {
                        format!(
                            "LicenseName={}\nTotal={} Used={} Free={}",
                            it.name,
                            it.count,
                            it.in_use,
                            free(it.count, it.in_use)
                        )
                    })
                    .collect(),
            )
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
