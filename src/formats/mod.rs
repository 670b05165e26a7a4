//! Other programs' file formats. Nothing here does I/O.

pub mod hpc_pack;
pub mod node_list;
pub mod roster;
pub mod sbatch;
mod sheet;
pub mod swf;
pub mod xml;
