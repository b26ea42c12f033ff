//! The BMC as its clients see it, through the tunnel.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail as the tests that call them do")]

mod clients;
mod console;
mod faults;
mod media;
mod validators;
mod waits;

use playpen_tests::{Claimed, python_tool};

/// Runs curl as the holder. `$path` in the arguments is the System's URL, and stdout ends with the status.
async fn curl(claimed: &Claimed, arguments: &str) -> String {
    let script = format!(
        r#"path=$PLAYPEN_REDFISH_URL/redfish/v1/Systems/1
        curl -sS --cacert "$PLAYPEN_REDFISH_CA" -u "$PLAYPEN_REDFISH_USERNAME:$PLAYPEN_REDFISH_PASSWORD" \
            -w '%{{http_code}}' {arguments}"#
    );
    claimed.script(&script).await.success()
}
