//! Speed and memory, each beside a peer or a limit in the same run. `cargo bench` runs all of them,
//! and `cargo bench -- sweep` those whose name holds that word. `docs/performance.md` has the figures.

mod agents;
mod apps;
mod crowds;
mod files;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/portal/harness/mod.rs"]
mod harness;
mod jobs;
mod measure;
mod openssh;
mod people;
mod scale;
mod scheduler;
mod shells;
mod slurm;

#[tokio::main(flavor = "local")]
async fn main() {
    let words: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let is_wanted = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    macro_rules! run {
        ($($bench:path),* $(,)?) => {$(
            if is_wanted(stringify!($bench)) {
                println!("\n{}", stringify!($bench));
                $bench().await;
            }
        )*};
    }
    run![jobs::sweep, jobs::submission, jobs::idle, shells::echo, shells::memory];
    run![files::transfer, files::listing, files::memory];
    run![slurm::list, slurm::tabs, slurm::poller];
    run![scheduler::beside_slurm, scheduler::dispatch];
    run![apps::start, apps::proxy];
    run![people::search];
    run![crowds::flood, crowds::soak];
    run![scale::nodes, scale::history];
}
