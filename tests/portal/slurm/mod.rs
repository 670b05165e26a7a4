//! What only Slurm does, against real Slurm. `backends.rs` has what it shares with the built-in scheduler.

mod faults;
pub mod lab;
mod managing;
mod nodes;
mod power;
mod seeing;
mod usage;
mod watching;
