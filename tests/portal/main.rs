//! Nodehouse as its users meet it: real processes, driven through the pages, the API and the command line.

mod api;
#[cfg(feature = "lab")]
mod browser;
mod cli;
#[cfg(feature = "lab")]
mod directory;
mod files;
mod harness;
#[cfg(feature = "lab")]
mod isolation;
mod pages;
mod roles;
mod scripts;
mod running;
mod sign_in;
mod shells;
mod up;
mod crashes;
mod nodes;
mod queue;
