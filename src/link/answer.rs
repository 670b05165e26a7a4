//! Reading what another server answers.

/// One that never ends must not take the head's memory.
pub async fn read_answer(mut response: reqwest::Response, most_mib: usize) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        anyhow::ensure!(body.len() <= most_mib << 20, "the answer of {} is larger than {most_mib} MiB", response.url());
    }
    Ok(body)
}
