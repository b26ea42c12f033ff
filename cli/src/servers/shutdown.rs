//! How a server stops.

use anyhow::Result;
use playpen_operator::{CancellationToken, Server};

use crate::process::signals::Signals;

/// Serves until a signal, and then finishes its requests unless there is another.
pub async fn serve_until_signal(server: Server, signals: &mut Signals) -> Result<()> {
    let stop = CancellationToken::new();
    let mut serving = std::pin::pin!(server.run(stop.clone()));
    if let Ok(outcome) = signals.race(&mut serving).await {
        return Ok(outcome?);
    }
    tracing::info!("stopping");
    stop.cancel();
    Ok(signals.finish(serving).await.unwrap_or(Ok(()))?)
}
