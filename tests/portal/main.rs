//! Nodehouse as its users meet it: real processes, driven through the pages, the API and the command line.

mod api;
#[cfg(feature = "lab")]
mod browser;
mod cli;
mod harness;
mod pages;
mod roles;
mod up;
mod crashes;
mod nodes;
mod queue;
