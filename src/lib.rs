//! Nodehouse gives a compute cluster its web portal, its administration and its scheduler.
//!
//! The library exists for the `nodehouse` binary. Programs talk to a portal through its API.

mod agent;
mod backend;
mod cli;
mod config;
mod formats;
#[cfg(test)]
mod fuzzing;
mod hub;
mod identity;
mod link;
mod model;
mod pools;
mod scheduler;
mod service;
mod store;
mod web;

pub use cli::main;

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
