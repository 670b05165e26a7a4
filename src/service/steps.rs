//! Steps: programs that are started in a running job. The head only passes the request on.

use std::time::Duration;

use super::workers::no_answer;
use super::{Action, Caller, Error, Result, Service};
use crate::link::streams::Purpose;
use crate::link::worker::{Fault, FaultKind};
use crate::link::{Lane, frame};
use crate::model::cluster::Feature;
use crate::model::node::MAX_CORES_PER_NODE;
use crate::model::person::Door;
use crate::model::spec::{MAX_COMMAND_BYTES, MAX_PATH_BYTES};
use crate::model::step::Step;
use crate::model::{Invalid, check_label};

const NODE_PATIENCE: Duration = Duration::from_secs(40);

impl Service {
    pub async fn start_step(&self, caller: &Caller, cluster: &str, id: i64, mut step: Step) -> Result<()> {
        let job = self.find_job(caller, cluster, id).await?;
        if !caller.runs(&job) {
            return Err(Error::Forbidden(format!("Only the owner of job {id} can run a program in it.")));
        }
        let permit = caller.permit_for(Action::StartStep, &job)?;
        self.cluster(cluster)?.require(Feature::ComputeAgents)?;
        check_label("secret", &step.secret)?;
        if step.launch.as_ref().is_some_and(|it| !(1..=MAX_CORES_PER_NODE).contains(&it.processes)) {
            return Err(
                Invalid::new("launch", format!("A step has 1 to {MAX_CORES_PER_NODE} processes on a node.")).into()
            );
        }
        if step.call_back.ip().is_unspecified() {
            let address = match caller.door {
                Door::Node => self.find_node(cluster, &caller.origin).await.ok().map(|node| node.address),
                _ => Some(caller.origin.clone()),
            };
            let unknown = || Invalid::new("call_back", "The head cannot tell the address that this comes from.");
            step.call_back.set_ip(address.and_then(|address| address.parse().ok()).ok_or_else(unknown)?);
        }
        for (field, text, most) in
            [("command", &step.command, MAX_COMMAND_BYTES), ("work_dir", &step.work_dir, MAX_PATH_BYTES)]
        {
            if text.len() > most || text.contains('\0') {
                return Err(Invalid::new(field, format!("It has at most {most} bytes, and no NUL.")).into());
            }
        }
        let node = self.find_node(cluster, &step.node).await?;
        let place = self.store.places_of(job.key).await?.into_iter().rfind(|(key, _)| *key == node.key);
        let (_, allocation) =
            place.ok_or_else(|| Error::Conflict(format!("Job {id} is not running on {}.", node.name)))?;
        let record = permit.audit(format!("Job {id} of {}: started a program on {}", job.cluster, node.name));

        let asked = async {
            let mut stream = self.hub.open(node.key, Lane::Control, &Purpose::Step { allocation }).await?;
            frame::write(&mut stream, &step).await?;
            frame::read::<Result<(), Fault>>(&mut stream, frame::SMALL_BYTES).await
        };
        let answer = async { tokio::time::timeout(NODE_PATIENCE, asked).await? }.await;
        match answer.map_err(|error| no_answer(&node.name, error))? {
            Ok(()) => self.audit(record).await,
            Err(Fault { kind: FaultKind::Unavailable, message }) => Err(Error::Unavailable(message)),
            Err(fault) => Err(Error::Conflict(fault.message)),
        }
    }
}
