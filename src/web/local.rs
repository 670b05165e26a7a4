//! The API for command lines that come through an agent's socket. The node's word stands in for a sign-in.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tokio::sync::Semaphore;

use super::server::converse;
use crate::model::NodeKey;
use crate::service::{Error, LocalCall, Service};

const MAX_CALLS_PER_NODE: usize = 256;
/// How long a call beyond that is given to hear its refusal.
const REFUSAL_TIME: Duration = Duration::from_secs(2);

/// What a node says of the caller. The service weighs it anew at each request.
#[derive(Clone)]
pub(super) struct Vouched {
    pub node: NodeKey,
    pub account: String,
}

pub(super) async fn serve(service: Arc<Service>, api: Router) {
    let refusal = Router::new().fallback(async || Error::TooMany {
        message: format!("This node has {MAX_CALLS_PER_NODE} commands talking to the head already. Try again soon."),
        retry_after_seconds: 1,
    });
    let mut places = HashMap::new();
    loop {
        let LocalCall { node, account, stream } = service.next_local_call().await;
        let of_node = places.entry(node).or_insert_with(|| Arc::new(Semaphore::new(MAX_CALLS_PER_NODE)));
        let Ok(place) = of_node.clone().try_acquire_owned() else {
            tokio::spawn(tokio::time::timeout(REFUSAL_TIME, converse(stream, refusal.clone(), ())));
            continue;
        };
        let call = converse(stream, api.clone(), Vouched { node, account });
        tokio::spawn(async move {
            call.await;
            drop(place);
        });
    }
}
