//! Taking figures, and holding them against a target.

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
    let mut sorted = figures.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// A field of /proc/PID/status, such as `VmRSS` or its peak, `VmHWM`.
pub fn memory_mb(pid: u32, field: &str) -> f64 {
    status(pid, field).trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}
