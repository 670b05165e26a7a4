//! The provider `oci`: an instance pool of Oracle Cloud, or the first one of a cluster network.
//!
//! It grows by a new size, and shrinks only by detaching instances by name, since the service knows nothing of jobs.

mod client;
mod signing;

use std::collections::HashMap;
use std::net::IpAddr;

use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use self::client::{Client, Refusal};
use super::{Invitation, Listing, Machine, Provider, Reply, Tally};
use crate::config::pool::OciConfig;
use crate::model::pool::{PoolFault, PoolFaultKind};

/// In one listing, so that a large pool's first does not take minutes.
const LOOK_UPS: usize = 25;

pub struct Oci {
    client: Client,
    cluster_network: Option<String>,
    memory: Mutex<Memory>,
}

/// A new head does without it.
#[derive(Default)]
struct Memory {
    pool: Option<String>,
    /// As part of a query.
    compartment: String,
    addresses: HashMap<String, Vec<IpAddr>>,
    /// The work request of a detach.
    detaching: Option<String>,
    /// The latest work request before the latest order, whose failure is no news.
    earlier: Option<String>,
    /// Listed only because their termination is still owed.
    detached: Vec<String>,
    turn: usize,
}

fn text<'a>(value: &'a Value, field: &str) -> &'a str {
    value[field].as_str().unwrap_or_default()
}

fn is_any(value: &Value, field: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text(value, field).eq_ignore_ascii_case(word))
}

const ENDING: [&str; 2] = ["TERMINATING", "TERMINATED"];

impl Oci {
    pub fn new(config: &OciConfig) -> anyhow::Result<Self> {
        let memory = Memory { pool: config.instance_pool.clone(), ..Memory::default() }.into();
        Ok(Self { client: Client::new(config)?, cluster_network: config.cluster_network.clone(), memory })
    }

    async fn pool_id(&self, memory: &mut Memory) -> Result<String, PoolFault> {
        if let (None, Some(network)) = (&memory.pool, &self.cluster_network) {
            let network = self.client.get(&format!("clusterNetworks/{network}")).await?.body;
            memory.pool = network["instancePools"][0]["id"].as_str().map(String::from);
        }
        memory.pool.clone().ok_or_else(|| PoolFaultKind::Refused.because("the cluster network has no instance pool"))
    }

    async fn survey(&self, leaving: &[String]) -> Result<Listing, PoolFault> {
        let memory = &mut *self.memory.lock().await;
        let (id, is_detaching) = (self.pool_id(memory).await?, self.is_detaching(memory).await?);
        let answer = self.client.get(&format!("instancePools/{id}")).await?;
        let (pool, version) = (&answer.body, answer.header("etag").unwrap_or_default());
        let size =
            pool["size"].as_u64().filter(|_| is_any(pool, "lifecycleState", &["RUNNING", "SCALING", "PROVISIONING"]));
        let state = text(pool, "lifecycleState");
        let size =
            size.ok_or_else(|| PoolFaultKind::Refused.because(format!("the instance pool is {state:?}")))? as u32;
        memory.compartment = format!("compartmentId={}", text(pool, "compartmentId"));
        let mut instances = self.client.all(&format!("instancePools/{id}/instances?{}", memory.compartment)).await?;
        let unlisted = leaving.iter().filter(|id| instances.iter().all(|it| text(it, "id") != *id));
        let unlisted = Vec::from_iter(unlisted);
        instances.retain(|it| !is_any(it, "state", &ENDING));
        let machine = |it: &Value| Machine {
            id: text(it, "id").into(),
            host_name: text(it, "displayName").to_ascii_lowercase(),
            addresses: None,
            made_at: text(it, "timeCreated").parse().ok(),
        };
        let mut machines = Vec::from_iter(instances.iter().map(machine));
        self.add_addresses(&mut machines, memory).await;
        let present = machines.len() as u32;
        let fault = if size > present { self.launch_fault(&id, memory).await? } else { None };
        memory.detached.clear();
        for id in unlisted {
            match self.client.get(&format!("instances/{id}")).await {
                Ok(answer) if is_any(&answer.body, "lifecycleState", &ENDING) => {}
                Ok(answer) => {
                    machines.push(machine(&answer.body));
                    memory.detached.push(id.clone());
                }
                Err(Refusal { status: 404, .. }) => {}
                Err(refusal) => return Err(refusal.fault),
            }
        }
        let is_busy = is_detaching || size < present || !state.eq_ignore_ascii_case("RUNNING");
        Ok(Listing {
            machines,
            is_busy,
            tally: Some(Tally { present, to_come: size.saturating_sub(present), fault, version }),
        })
    }

    /// A machine whose look-up fails has none for now, and its agent tries again.
    async fn add_addresses(&self, machines: &mut [Machine], memory: &mut Memory) {
        memory.addresses.retain(|id, _| machines.iter().any(|it| it.id == *id));
        let mut unknown = Vec::from_iter(machines.iter().filter(|it| !memory.addresses.contains_key(&it.id)));
        memory.turn += LOOK_UPS;
        let first = memory.turn % unknown.len().max(1);
        unknown.rotate_left(first);
        for Machine { id, .. } in unknown.into_iter().take(LOOK_UPS) {
            match self.addresses_of(id, &memory.compartment).await {
                Ok(found) => memory.addresses.extend((!found.is_empty()).then(|| (id.clone(), found))),
                Err(refusal) => {
                    tracing::warn!("cannot find the address of {id}. {}", refusal.fault);
                    break;
                }
            }
        }
        machines
            .iter_mut()
            .for_each(|it| it.addresses = Some(memory.addresses.get(&it.id).cloned().unwrap_or_default()));
    }

    async fn addresses_of(&self, instance: &str, compartment: &str) -> Result<Vec<IpAddr>, Refusal> {
        let mut found = Vec::new();
        for attachment in self.client.all(&format!("vnicAttachments?{compartment}&instanceId={instance}")).await? {
            if is_any(&attachment, "lifecycleState", &["ATTACHED"]) {
                let vnic = self.client.get(&format!("vnics/{}", text(&attachment, "vnicId"))).await?.body;
                let own = ["privateIp", "publicIp"].into_iter().filter_map(|it| text(&vnic, it).parse::<IpAddr>().ok());
                let place = if vnic["isPrimary"] == true { 0 } else { found.len() };
                found.splice(place..place, own);
            }
        }
        Ok(found)
    }

    async fn is_detaching(&self, memory: &mut Memory) -> Result<bool, PoolFault> {
        let Some(id) = memory.detaching.clone() else { return Ok(false) };
        let request = match self.client.get(&format!("workRequests/{id}")).await {
            Err(Refusal { status: 404, .. }) => Value::Null,
            answer => answer?.body,
        };
        if is_any(&request, "status", &["ACCEPTED", "IN_PROGRESS", "CANCELING"]) {
            return Ok(true);
        }
        memory.detaching = None;
        if is_any(&request, "status", &["FAILED"]) { Err(self.fault_of(&id).await?) } else { Ok(false) }
    }

    async fn latest_launch(&self, pool: &str, memory: &Memory) -> Result<Option<Value>, Refusal> {
        let all = self.client.all(&format!("workRequests?{}&resourceId={pool}", memory.compartment)).await?;
        let launches = all.into_iter().filter(|it| is_any(it, "operationType", &["LaunchInstancesInPool"]));
        Ok(launches.max_by_key(|it| text(it, "timeAccepted").parse::<Timestamp>().ok()))
    }

    /// A new size is accepted whether or not there is capacity. Only its work request tells.
    async fn launch_fault(&self, pool: &str, memory: &Memory) -> Result<Option<PoolFault>, Refusal> {
        let is_news =
            |it: &Value| is_any(it, "status", &["FAILED"]) && memory.earlier.as_deref() != Some(text(it, "id"));
        match self.latest_launch(pool, memory).await?.filter(is_news) {
            Some(failed) => self.fault_of(text(&failed, "id")).await.map(Some),
            None => Ok(None),
        }
    }

    async fn fault_of(&self, work_request: &str) -> Result<PoolFault, Refusal> {
        let errors = self.client.all(&format!("workRequests/{work_request}/errors")).await?;
        let words = Vec::from_iter(errors.iter().map(client::words_of)).join("; ");
        let kind = client::scarcity(&words).unwrap_or(PoolFaultKind::Refused);
        Ok(kind.because(format!("{words} (work request {work_request})")))
    }
}

impl Provider for Oci {
    fn list<'a>(&'a self, leaving: &'a [String], _: &'a Invitation) -> Reply<'a, Listing> {
        Box::pin(self.survey(leaving))
    }

    fn order<'a>(&'a self, names: &'a [String], listing: &'a Listing, _: &'a Invitation) -> Reply<'a, ()> {
        Box::pin(async move {
            let memory = &mut *self.memory.lock().await;
            let (id, tally) = (self.pool_id(memory).await?, listing.tally.as_ref().expect("its listings have one"));
            let (path, size) = (format!("instancePools/{id}"), json!({"size": tally.present + names.len() as u32}));
            if names.len() as u32 > tally.to_come {
                memory.earlier = self.latest_launch(&id, memory).await?.map(|it| text(&it, "id").into());
                self.client.change(Method::PUT, &path, Some(size), &tally.version).await?;
            } else {
                // A smaller size follows its listing at once, before another instance can come.
                self.client.put_once(&path, size, &tally.version).await?;
            }
            Ok(())
        })
    }

    fn delete<'a>(&'a self, ids: &'a [String]) -> Reply<'a, ()> {
        Box::pin(async move {
            let memory = &mut *self.memory.lock().await;
            let (pool, id) = (self.pool_id(memory).await?, &ids[0]);
            if memory.detached.contains(id) {
                self.client.change(Method::DELETE, &format!("instances/{id}"), None, "").await?;
                return Ok(());
            }
            let details = json!({"instanceId": id, "isDecrementSize": true, "isAutoTerminate": true});
            let path = format!("instancePools/{pool}/actions/detachInstance");
            memory.detaching =
                self.client.change(Method::POST, &path, Some(details), "").await?.header("opc-work-request-id");
            Ok(())
        })
    }
}
