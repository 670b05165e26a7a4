//! Taking figures, and holding them against a target.

use std::time::Instant;

use crate::harness::status;

pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

pub fn report(what: &str, figure: f64, target: Target) {
    let (is_met, target) = match target {
        Target::AtLeast(least) => (figure >= least, format!("at least {least}")),
        Target::AtMost(most) => (figure <= most, format!("at most {most}")),
    };
    println!("  {what}: {figure:.2} (target: {target}; {})", if is_met { "met" } else { "MISSED" });
}

pub fn median(figures: &[f64]) -> f64 {
    percentile(figures, 50)
}

pub fn percentile(figures: &[f64], percent: usize) -> f64 {
    let mut sorted = figures.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() * percent / 100]
}

/// A field of /proc/PID/status, such as `VmRSS` or its peak, `VmHWM`.
pub fn memory_mb(pid: u32, field: &str) -> f64 {
    status(pid, field).trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

/// In milliseconds.
pub async fn median_time(rounds: usize, mut work: impl AsyncFnMut()) -> f64 {
    let mut times = Vec::new();
    for _ in 0..rounds {
        let began = Instant::now();
        work().await;
        times.push(began.elapsed().as_secs_f64() * 1000.0);
    }
    median(&times)
}

/// Since the process began.
pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    // Linux reports hundredths of a second.
    fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}
