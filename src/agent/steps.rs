//! The agent's part in a step: it hands it to the job's keeper, once there is one.

use std::io;
use std::time::{Duration, Instant};

use super::Agent;
use crate::link::frame;
use crate::link::streams::Stream;
use crate::link::worker::{Fault, FaultKind};
use crate::model::AllocationKey;
use crate::model::step::Step;

/// For the allocation to be opened, and its prologue to end. The caller then asks again.
const READY_PATIENCE: Duration = Duration::from_secs(20);
const READY_PAUSE: Duration = Duration::from_millis(10);

pub async fn serve(agent: &Agent, allocation: AllocationKey, mut stream: Stream) -> io::Result<()> {
    let mut step: Step = frame::read(&mut stream, frame::MAX_BYTES).await?;
    // A caller on the head's own machine knows itself only by loopback, and is reached from here as the head is.
    if let Some(head) =
        agent.network.borrow().head.1.filter(|it| step.call_back.ip().is_loopback() && !it.is_loopback())
    {
        step.call_back.set_ip(head);
    }
    let (node, began) = (agent.name(), Instant::now());
    let answer = loop {
        let (kind, state) = match agent.allocations.start_step(allocation, step.clone()).await {
            Some(true) => break Ok(()),
            Some(false) if began.elapsed() < READY_PATIENCE => {
                tokio::time::sleep(READY_PAUSE).await;
                continue;
            }
            Some(false) => (FaultKind::Unavailable, "not yet ready"),
            None => (FaultKind::Other, "no longer running"),
        };
        break Err(Fault { kind, message: format!("The job is {state} on {node}.") });
    };
    stream.answer(&answer).await
}
