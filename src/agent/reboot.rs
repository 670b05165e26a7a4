//! Restarting the machine, by the command in the agent's own settings.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use super::Agent;
use super::os::cause;
use crate::link::streams::Stream;
use crate::link::worker::Fault;

/// A command that has not failed by then is taken to be at work.
const PATIENCE: Duration = Duration::from_secs(20);

pub async fn serve(agent: &Agent, stream: Stream) -> io::Result<()> {
    stream.answer(&run(&agent.reboot_command).await.map_err(Fault::other)).await
}

async fn run(command: &[String]) -> Result<(), String> {
    let (program, args) = command.split_first().ok_or("Its agent's settings name no reboot_command.")?;
    tracing::warn!("rebooting, as the head asks");
    let mut command = tokio::process::Command::new(program);
    let status = command.args(args).stdin(Stdio::null()).process_group(0).status();
    match tokio::time::timeout(PATIENCE, status).await {
        Ok(Err(error)) => Err(format!("Its reboot_command cannot be run: {}.", cause(&error))),
        // The shutdown itself may kill it.
        Ok(Ok(status)) => match status.code() {
            Some(code @ 1..) => Err(format!("Its reboot_command exited with {code}.")),
            _ => Ok(()),
        },
        Err(_) => Ok(()),
    }
}
