//! The BMC as its clients see it, through the tunnel.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail as the tests that call them do")]

mod clients;
mod console;
mod events;
mod faults;
mod health;
mod media;
mod queries;
mod quirks;
mod updates;
mod validators;
mod volumes;
mod waits;

use playpen_tests::{Claimed, eventually, python_tool, when};
use serde_json::Value;

/// Runs curl as the holder. `$path` in the arguments is the System's URL, and stdout ends with the status.
async fn curl(claimed: &Claimed, arguments: &str) -> String {
    let script = format!(
        r#"path=$PLAYPEN_REDFISH_URL/redfish/v1/Systems/1
        curl -sS --cacert "$PLAYPEN_REDFISH_CA" -u "$PLAYPEN_REDFISH_USERNAME:$PLAYPEN_REDFISH_PASSWORD" \
            -w '%{{http_code}}' {arguments}"#
    );
    claimed.script(&script).await.success()
}

/// The status of a request as the holder, to a path below the System's.
async fn status(claimed: &Claimed, method: &str, part: &str, body: Value) -> u16 {
    curl(claimed, &format!(r#"-o /dev/null -X {method} -d '{body}' "$path{part}""#)).await.parse().unwrap()
}

/// Waits for the end of the task that an answer is.
async fn finished(claimed: &Claimed, task: &Value) -> Value {
    let read = async || claimed.read(task["@odata.id"].as_str().unwrap()).await;
    eventually("the task has ended", async || when(read().await, |task| task["EndTime"].is_string())).await
}
