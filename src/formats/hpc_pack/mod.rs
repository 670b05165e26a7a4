//! HPC Pack's words for jobs, tasks and job templates. Its XML files, its REST API and its commands all speak in
//! [`Properties`], so one table for jobs and one for tasks serve the three.

mod file;
mod groups;
pub mod job;
mod properties;
pub mod task;
pub mod template;
#[cfg(test)]
mod tests;
pub mod values;

pub use self::file::{JobFile, is_xml, read_task, write_job, write_task};
pub use self::properties::Properties;
