//! `nodehouse simulate`: what a policy would have made of a trace of jobs. It needs no portal.

use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};

use crate::formats::swf;
use crate::model::policy::{Policy, QueueOrder};
use crate::model::units::{count, duration, grouped};
use crate::scheduler::simulator::{Outcome, replay};

#[derive(clap::Args)]
pub struct Options {
    /// A file in the Standard Workload Format, also as .gz
    trace: PathBuf,
    /// The order of the queue
    #[arg(long, ignore_case = true, default_value = "learned")]
    policy: Named,
    /// The machine's size, in place of the file's MaxProcs
    #[arg(long)]
    processors: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, clap::ValueEnum)]
enum Named {
    /// What a new cluster has: by predicted run times, with backfilling
    #[value(alias = "default")]
    Learned,
    /// By arrival, with no backfilling
    Fcfs,
    /// By arrival, with backfilling
    Easy,
}

pub fn run(Options { trace: path, policy, processors, json }: Options) -> Result<()> {
    let text = read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let trace = swf::read(&text, processors).map_err(|why| anyhow!("{}: {why}", path.display()))?;
    let by_arrival = |backfill_depth| Policy { order: QueueOrder::Arrival, backfill_depth, ..Policy::default() };
    let policy = match policy {
        Named::Learned => Policy::default(),
        Named::Fcfs => by_arrival(0),
        Named::Easy => by_arrival(u32::MAX),
    };
    let outcome = replay(&trace, policy);
    if json {
        let mut answer = serde_json::json!(outcome);
        answer["records_left_out"] = trace.dropped.into();
        println!("{answer:#}");
        return Ok(());
    }
    let Outcome { jobs, total_wait_seconds, max_wait_seconds, mean_bounded_slowdown } = outcome;
    let (machine, dropped) = (count(trace.processors, "processor"), count(trace.dropped as u64, "record"));
    println!("Jobs                   {} on {machine}; {dropped} left out", grouped(jobs as u64));
    println!("Mean wait              {}", duration(total_wait_seconds / jobs as u64));
    println!("Longest wait           {}", duration(max_wait_seconds));
    println!("Mean bounded slowdown  {mean_bounded_slowdown:.2}");
    Ok(())
}

fn read(path: &std::path::Path) -> std::io::Result<String> {
    let (mut file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
    match path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
        true => flate2::read::MultiGzDecoder::new(file).read_to_end(&mut bytes)?,
        false => file.read_to_end(&mut bytes)?,
    };
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
