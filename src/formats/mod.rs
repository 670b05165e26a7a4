//! Other programs' file formats. Nothing here does I/O.

pub mod roster;
pub mod sbatch;
pub mod swf;
