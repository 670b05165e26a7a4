//! Nodehouse as its users meet it: real processes, driven through the pages, the API and the command line.

mod alerts;
mod api;
#[cfg(feature = "lab")]
mod backends;
#[cfg(feature = "lab")]
mod browser;
mod charts;
mod cli;
mod crashes;
#[cfg(feature = "lab")]
mod diagnostics;
mod files;
mod forms;
mod harness;
mod hpc_pack;
#[cfg(feature = "lab")]
mod isolation;
#[cfg(feature = "lab")]
mod launches;
mod logs;
#[cfg(feature = "lab")]
mod mpi;
mod nodes;
mod on_node;
mod pages;
mod people;
mod policy;
mod pools;
#[cfg(feature = "lab")]
mod production;
mod promises;
mod queue;
mod readings;
mod roles;
mod running;
mod scheduling;
mod scripts;
mod shells;
mod sign_in;
#[cfg(feature = "lab")]
mod slurm;
#[cfg(feature = "lab")]
mod slurm_commands;
mod steps;
mod up;
mod workstations;
