//! Letting an agent join, and remembering for the Nodes page why one could not.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use utoipa::ToSchema;

use super::{AgentEvent, Hub, locked};
use crate::link::join::{JoinAnswer, JoinRequest};
use crate::model::node::{Health, Node, NodeOperation, NodeRole, NodeState, OperationKind, Reading, checked_groups};
use crate::model::person::{AuditRecord, Door};
use crate::model::{NodeKey, check_name, shorten};
use crate::store::nodes::Admission;

const REMEMBERED_FAILURES: usize = 20;
const DEPARTURE: Duration = Duration::from_secs(3600);

/// An agent that was turned away.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JoinFailure {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub address: String,
    /// What it called itself. Empty if it did not get that far.
    pub name: String,
    pub why: String,
}

/// An agent whose token is none of the stored ones, and may be a pool's.
pub struct Claim {
    pub secret: String,
    pub name: String,
    pub address: String,
    /// Dropped if the token is no pool's either.
    pub answer: oneshot::Sender<Result<Seat, String>>,
}

/// The place that a pool has kept for a machine.
pub struct Seat {
    pub pool: String,
    pub name: String,
    pub admission: Admission,
}

impl Hub {
    /// Newest first.
    pub fn join_failures(&self) -> Vec<JoinFailure> {
        locked(&self.join_failures).iter().cloned().collect()
    }

    /// The agent of a node that a pool has removed goes on calling until its machine is deleted, which is no failure.
    pub fn expect_departure(&self, address: &str) {
        let mut departures = locked(&self.departures);
        departures.retain(|_, since| since.elapsed() < DEPARTURE);
        departures.insert(address.into(), Instant::now());
    }

    pub(super) fn is_departing(&self, address: &str) -> bool {
        locked(&self.departures).get(address).is_some_and(|since| since.elapsed() < DEPARTURE)
    }

    pub(super) fn note_failure(&self, address: &str, name: &str, why: &str) {
        let (address, name, why) = (address.to_owned(), shorten(name, 70), why.to_owned());
        let mut failures = locked(&self.join_failures);
        // An agent keeps trying, and should fill neither the list nor the log.
        match failures.iter().position(|it| (&it.address, &it.name, &it.why) == (&address, &name, &why)) {
            Some(repeat) => drop(failures.remove(repeat)),
            None => tracing::warn!("turned away the agent {name:?} at {address}: {why}"),
        }
        failures.push_front(JoinFailure { at: Timestamp::now(), address, name, why });
        failures.truncate(REMEMBERED_FAILURES);
        self.store.announce(crate::store::Topic::Nodes);
    }

    pub(super) async fn enrol(&self, request: &JoinRequest, address: &str) -> JoinAnswer {
        let verdict = self.admit(request, address).await.unwrap_or_else(|error| {
            tracing::error!("cannot record a new node: {error:#}");
            Err("The head's database does not answer. Try again.".into())
        });
        match verdict {
            Ok(certificate) => JoinAnswer::Joined { certificate, authority: self.authority.pem().to_owned() },
            Err(why) => {
                self.note_failure(address, &request.name, &why);
                JoinAnswer::Refused { why }
            }
        }
    }

    /// A certificate, or why there is none.
    async fn admit(&self, request: &JoinRequest, address: &str) -> anyhow::Result<Result<String, String>> {
        let (JoinRequest { secret, public_key, .. }, now) = (request, Timestamp::now());
        let (admission, seat) = match self.store.admission(secret).await? {
            Some(admission) => (admission, None),
            None => match self.claim(request, address).await {
                Ok(seat) => (seat.admission.clone(), Some(seat)),
                Err(why) => return Ok(Err(why)),
            },
        };
        if admission.expires_at < now {
            let expiry = admission.expires_at;
            return Ok(Err(format!("The join token expired at {expiry:.0}. Make a new one on the Nodes page.")));
        }
        let Some(backend) = self.clusters.get(&admission.cluster) else {
            return Ok(Err(format!("The join token is for {}, a cluster that is gone.", admission.cluster)));
        };
        let certify = |name: &str| {
            let certificate = self.authority.certify_agent(name, public_key);
            certificate.map_err(|_| String::from("The agent's public key cannot be read."))
        };
        // Held from here, so that no two nodes are given one name.
        let mut write = self.store.write().await?;
        match self.store.node_with_public_key(public_key).await? {
            // It may have been given its name, and not have heard.
            Some(known)
                if known.cluster == admission.cluster
                    && (known.name.eq_ignore_ascii_case(&request.name) || known.address == address) =>
            {
                return Ok(certify(&known.name));
            }
            Some(Node { name, cluster, .. }) => {
                return Ok(Err(format!(
                    "This agent's key belongs to the node {name} of {cluster}. Remove that node first, \
                     or, if the agent's data folder was copied from it, begin with an empty one."
                )));
            }
            None => {}
        }
        let Newcomer { mut node, replaces, was_expected } =
            match self.newcomer(request, admission, seat, address).await? {
                Ok(newcomer) => newcomer,
                Err(why) => return Ok(Err(why)),
            };
        let (name, certificate) = match certify(&node.name) {
            Ok(certificate) => (node.name.clone(), certificate),
            refusal => return Ok(refusal),
        };
        if let Some(listed) = replaces {
            write.remove_node_without_agent(listed).await?;
        }
        let Some(key) = write.add_node(&node, Some(public_key)).await? else {
            return Ok(Err(format!("A node named {name} exists. Remove it first, or choose another with --name.")));
        };
        if was_expected {
            write.forget_expected_nodes(&node.cluster, Some(&name)).await?;
        }
        let message = format!("Node {name} of {}: joined as {}", node.cluster, node.state);
        let (origin, action) = (address.to_owned(), "node.join".into());
        write.commit_with(AuditRecord { at: now, actor: name, door: Door::Node, origin, action, message }).await?;
        node.key = key;
        backend.send(AgentEvent::Joined(Box::new(node))).await.map_err(|_| anyhow::anyhow!("its backend stopped"))?;
        Ok(Ok(certificate))
    }

    async fn claim(&self, JoinRequest { secret, name, .. }: &JoinRequest, address: &str) -> Result<Seat, String> {
        let (answer, answered) = oneshot::channel();
        _ = self
            .claims
            .0
            .send(Claim { secret: secret.clone(), name: name.clone(), address: address.into(), answer })
            .await;
        let unknown = "The head does not know this join token. Make a new one on the Nodes page.";
        answered.await.unwrap_or_else(|_| Err(unknown.into()))
    }

    /// What the machine is to be: as its pool or an imported list says, or else as its join token does.
    async fn newcomer(
        &self,
        request: &JoinRequest,
        admission: Admission,
        seat: Option<Seat>,
        address: &str,
    ) -> anyhow::Result<Result<Newcomer, String>> {
        let Admission { cluster, state, roles, template, .. } = admission;
        let expected = self.store.expected_node(&cluster, &request.name, &request.mac_addresses).await?;
        let expected = expected.filter(|_| seat.is_none());
        let template = expected.as_ref().map(|it| &it.template).filter(|it| !it.is_empty()).unwrap_or(&template);
        let template = self.store.node_template(template).await?;
        let name = seat.as_ref().map(|it| &it.name).or(expected.as_ref().map(|it| &it.name)).unwrap_or(&request.name);
        // Slurm may list the machine already.
        let listed = self.store.node(&cluster, name).await?.filter(|node| !node.has_agent());
        let series =
            template.as_ref().filter(|_| expected.is_none() && seat.is_none()).and_then(|it| it.series().ok()?);
        let name = match (&listed, series) {
            (Some(listed), _) => listed.name.clone(),
            (None, None) => name.clone(),
            (None, Some(series)) => {
                let taken = HashSet::<_>::from_iter(self.store.node_names_containing(&cluster, series.prefix).await?);
                let Some(free) = series.names().find(|name| !taken.contains(&name.to_ascii_lowercase())) else {
                    return Ok(Err("The naming series of its template has no name left.".into()));
                };
                free
            }
        };
        if let Err(invalid) = check_name("name", &name) {
            return Ok(Err(format!("{invalid} Choose another with --name.")));
        }
        let pool = seat.map(|it| it.pool);
        let (groups, location) = expected
            .as_ref()
            .map(|it| (it.groups.clone(), it.location.clone()))
            .unwrap_or((Vec::from_iter(pool.clone()), String::new()));
        let mut node = Node {
            key: NodeKey::default(),
            cluster,
            name,
            state: if expected.is_some() && state == NodeState::Unapproved { NodeState::Offline } else { state },
            reason: String::new(),
            health: Health::Ok,
            roles,
            groups,
            template: String::new(),
            pool: pool.unwrap_or_default(),
            location,
            operation: None,
            address: address.to_owned(),
            facts: request.facts.clone().bounded(),
            reading: Reading::default(),
            cores_in_use: 0,
            memory_in_use_mb: 0,
            unavailable_reason: String::new(),
            joined_at: Timestamp::now(),
            seen_at: Timestamp::now(),
        };
        if let Some(template) = template {
            let then_online = node.state == NodeState::Online;
            node.operation = Some(NodeOperation::new(OperationKind::Provision, &node.name, then_online));
            node.state = node.shown_state(if then_online { NodeState::Offline } else { node.state });
            node.groups = match checked_groups([node.groups, template.groups].concat()) {
                Ok(groups) => groups,
                Err(invalid) => return Ok(Err(invalid.message)),
            };
            (node.template, node.roles) = (template.name, template.roles);
        }
        if let Some(listed) = &listed {
            (node.groups, node.location) = (listed.groups.clone(), listed.location.clone());
            if !node.roles.contains(&NodeRole::Compute) {
                node.roles.insert(0, NodeRole::Compute);
            }
            if node.state != NodeState::Unapproved {
                (node.state, node.reason) = (node.shown_state(listed.state), listed.reason.clone());
            }
        }
        Ok(Ok(Newcomer { node, replaces: listed.map(|it| it.key), was_expected: expected.is_some() }))
    }
}

struct Newcomer {
    node: Node,
    /// The same machine without an agent.
    replaces: Option<NodeKey>,
    was_expected: bool,
}
