//! Reaching a person's worker on a node.

use std::io;

use serde::de::DeserializeOwned;

use super::{Error, Result, Service};
use crate::link::streams::Stream;
use crate::link::worker::{Fault, Request};
use crate::model::node::Node;

impl Service {
    /// Always the first that is connected, so that a person finds what their worker remembers.
    pub(super) async fn connected_login_node(&self, cluster: &str) -> Result<Option<Node>> {
        Ok(self.store.login_nodes(cluster).await?.into_iter().find(|node| self.hub.is_connected(node.key)))
    }

    pub(super) async fn ask_worker<T: DeserializeOwned>(
        &self,
        node: &Node,
        account: &str,
        request: &Request,
    ) -> Result<(Result<T, Fault>, Stream)> {
        self.hub.ask_worker(node.key, account, request).await.map_err(|error| no_answer(&node.name, error))
    }
}

pub fn no_answer(node: &str, error: io::Error) -> Error {
    Error::Unavailable(format!("{node} did not answer: {error}."))
}
