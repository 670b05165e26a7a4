//! Nodehouse as its users meet it: real processes, driven through the pages, the API and the command line.

#[cfg(feature = "lab")]
mod browser;
mod harness;
mod pages;
