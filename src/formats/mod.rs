//! Other programs' file formats. Nothing here opens a file or a connection.

pub mod app;
pub mod hpc_pack;
pub mod markdown;
pub mod node_list;
pub mod ondemand;
pub mod personal_template;
pub mod roster;
pub mod sbatch;
mod sheet;
pub mod swf;
pub mod xml;
