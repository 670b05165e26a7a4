//! Posting JSON to another program.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use serde::Serialize;
use tokio::sync::Semaphore;

const PATIENCE: Duration = Duration::from_secs(10);
/// Further ones wait their turn.
static UNDER_WAY: Semaphore = Semaphore::const_new(16);

/// Tries once, follows no redirect, and reads nothing of the answer but its status. An error does not repeat the
/// address, whose path is often a secret.
pub async fn post(url: &str, body: &impl Serialize) -> Result<()> {
    let _turn = UNDER_WAY.acquire().await?;
    let http = reqwest::Client::builder().timeout(PATIENCE).redirect(reqwest::redirect::Policy::none());
    let http = http.user_agent(concat!("nodehouse/", env!("CARGO_PKG_VERSION"))).build()?;
    let answer = http.post(url).json(body).send().await.map_err(|error| match error.is_timeout() {
        true => anyhow!("it did not answer within {} s", PATIENCE.as_secs()),
        false => anyhow!("it cannot be reached: {}", anyhow::Error::from(error.without_url()).root_cause()),
    })?;
    ensure!(answer.status().is_success(), "it answered {}", answer.status());
    Ok(())
}
