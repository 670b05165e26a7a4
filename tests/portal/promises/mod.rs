//! What works with a release, or was stored by it, still does with every later one. `docs/development.md` has the rules.

mod shapes;
#[cfg(feature = "lab")]
mod stores;
