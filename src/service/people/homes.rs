//! A person on the nodes: whether their account is there, their home folder, and the SSH keys that open it.

use std::time::Duration;

use futures_util::future::join_all;

use crate::link::accounts::{AccountRequest, HomeRequest, OsAccount};
use crate::link::streams::Purpose;
use crate::link::worker::{Fault, Request};
use crate::link::{Lane, frame};
use crate::model::node::{Health, Node, NodeState};
use crate::model::ssh_key::SshKey;
use crate::model::{Paging, shorten};
use crate::service::{Action, Caller, Error, Result, Service};
use crate::store::nodes::NodeFilter;

const NODE_PATIENCE: Duration = Duration::from_secs(10);
/// Of each cluster, when someone's account is looked for.
const NODES_ASKED: usize = 4;

impl Service {
    /// Connected ones, login nodes first.
    async fn nodes_to_ask(&self, cluster: &str) -> Result<Vec<Node>> {
        let healthy = NodeFilter { health: Some(Health::Ok), ..Default::default() };
        let mut nodes = self.store.login_nodes(cluster).await?;
        nodes.truncate(NODES_ASKED / 2);
        let others = self.store.nodes(Some(cluster), &healthy, &Paging::default()).await?.items;
        nodes.extend(Vec::from_iter(others.into_iter().filter(|other| nodes.iter().all(|it| it.key != other.key))));
        nodes.retain(|node| node.state != NodeState::Unapproved && self.hub.is_connected(node.key));
        nodes.truncate(NODES_ASKED);
        Ok(nodes)
    }

    async fn ask_agent(&self, node: &Node, request: AccountRequest) -> Result<OsAccount> {
        let exchange = async {
            let mut stream = self.hub.open(node.key, Lane::Control, &Purpose::Account(request)).await?;
            frame::read::<Result<OsAccount, Fault>>(&mut stream, frame::SMALL_BYTES).await
        };
        let answer = tokio::time::timeout(NODE_PATIENCE, exchange).await.ok().and_then(Result::ok);
        Ok(answer.ok_or_else(|| Error::Unavailable(format!("{} did not answer.", node.name)))??)
    }

    /// What a few nodes of each cluster know of an account.
    pub(super) async fn account_on_nodes(&self, account: &str) -> Result<Vec<(Node, Result<OsAccount>)>> {
        let mut nodes = Vec::new();
        for cluster in self.cluster_names() {
            nodes.extend(self.nodes_to_ask(cluster).await?);
        }
        let asking = nodes.iter().map(|node| self.ask_agent(node, AccountRequest::LookUp { account: account.into() }));
        let answers = join_all(asking.collect::<Vec<_>>()).await;
        Ok(nodes.into_iter().zip(answers).collect())
    }

    /// For when that failed as they were added, or they were added with another tool.
    pub async fn make_home(&self, caller: &Caller, name: &str, ssh_key: bool) -> Result<()> {
        let permit = caller.permit(Action::ChangePerson)?;
        let known = self.find_person(name).await?;
        let account = known.person.account.ok_or_else(|| Error::Conflict(format!("{name} has no OS account.")))?;
        let failures = self.make_homes(&account, known.entry.and_then(|it| it.profile.uid), ssh_key).await?;
        let outcome = if failures.is_empty() { "Done.".into() } else { failures.join(" ") };
        self.audit(permit.audit(format!("Make the home folder of {account}. {outcome}"))).await?;
        if failures.is_empty() { Ok(()) } else { Err(Error::Conflict(outcome)) }
    }

    /// On one node of each cluster. Gives a sentence for each where it failed.
    pub(super) async fn make_homes(&self, account: &str, uid: Option<u32>, ssh_key: bool) -> Result<Vec<String>> {
        let mut failures = Vec::new();
        for cluster in self.cluster_names() {
            match self.nodes_to_ask(cluster).await?.first() {
                Some(node) => {
                    failures.extend(self.make_home_on(node, account, uid, ssh_key).await.err().map(|it| it.to_string()))
                }
                None => failures.push(format!("No node of {cluster} is connected, so no home folder was made there.")),
            }
        }
        Ok(failures)
    }

    async fn make_home_on(&self, node: &Node, account: &str, uid: Option<u32>, ssh_key: bool) -> Result<()> {
        let found = self.ask_agent(node, AccountRequest::LookUp { account: account.into() }).await?;
        if let Some(conflict) = other_uid(node, &found, uid) {
            return Err(Error::Conflict(conflict));
        }
        let skeleton = !self.ask_agent(node, AccountRequest::MakeHome { account: account.into() }).await?.has_home;
        self.ask_in_home(node, account, HomeRequest::Furnish { skeleton, ssh_key }).await.map(drop)
    }

    /// Those in the caller's `~/.ssh/authorized_keys`.
    pub async fn ssh_keys(&self, caller: &Caller, cluster: &str) -> Result<Vec<SshKey>> {
        self.ask_in_own_home(caller, cluster, HomeRequest::Keys).await
    }

    pub async fn add_ssh_key(&self, caller: &Caller, cluster: &str, pasted: &str) -> Result<SshKey> {
        let permit = caller.permit(Action::ManageSshKeys)?;
        let (key, line) = SshKey::pasted(pasted)?;
        self.ask_in_own_home(caller, cluster, HomeRequest::AddKey { line }).await?;
        self.audit(permit.audit(format!("Added the SSH key {}", key.fingerprint))).await?;
        Ok(key)
    }

    pub async fn remove_ssh_key(&self, caller: &Caller, cluster: &str, id: &str) -> Result<()> {
        let permit = caller.permit(Action::ManageSshKeys)?;
        let key = self.ssh_keys(caller, cluster).await?.into_iter().find(|key| key.id == id);
        let key = key.ok_or_else(|| Error::NotFound(format!("You have no SSH key {:?}.", shorten(id, 50))))?;
        self.ask_in_own_home(caller, cluster, HomeRequest::RemoveKey { id: key.id }).await?;
        self.audit(permit.audit(format!("Removed the SSH key {}", shorten(&key.fingerprint, 60)))).await
    }

    async fn ask_in_own_home(&self, caller: &Caller, cluster: &str, request: HomeRequest) -> Result<Vec<SshKey>> {
        caller.permit(Action::ManageSshKeys)?;
        let account = caller.person.account.as_ref();
        let account = account
            .ok_or_else(|| Error::Conflict("You have no OS account, so there is nothing to log in to.".into()))?;
        let cluster = &self.cluster(cluster)?.name;
        let node = self.connected_login_node(cluster).await?;
        let none = || Error::Unavailable(format!("Keys are kept on a login node, and {cluster} has none connected."));
        self.ask_in_home(&node.ok_or_else(none)?, account, request).await
    }

    async fn ask_in_home(&self, node: &Node, account: &str, request: HomeRequest) -> Result<Vec<SshKey>> {
        Ok(self.ask_worker(node, account, &Request::Home(request)).await?.0?)
    }
}

/// A node's own account hides the directory's of the same name.
pub(super) fn other_uid(node: &Node, found: &OsAccount, expected: Option<u32>) -> Option<String> {
    let (expected, uid) = (expected.filter(|uid| *uid != found.uid)?, found.uid);
    Some(format!(
        "On {} this name has the uid {uid}, but in the directory {expected}: it may be another account.",
        node.name
    ))
}
