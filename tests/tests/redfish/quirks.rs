//! Each quirk, beside a BMC without it.

use playpen_tests::{LocalServer, eventually, repository, when};
use serde_json::{Value, json};

use crate::{curl, status};

const RESET: &str = "/Actions/ComputerSystem.Reset";
const INSERT: &str = "/VirtualMedia/Cd/Actions/VirtualMedia.InsertMedia";

fn boot(enabled: &str) -> Value {
    json!({"Boot": {"BootSourceOverrideTarget": "Pxe", "BootSourceOverrideEnabled": enabled}})
}

#[tokio::test]
async fn each_changes_the_answer_to_one_request_until_it_is_taken_away() {
    let (_server, claimed) = LocalServer::lend_lab("").await;
    // Nothing listens there, so a BMC that goes as far as to fetch it answers 503.
    let image = json!({"Image": "http://10.88.0.2:1/a.iso"});
    let insert = format!("playpen media insert '{}'", repository("LICENSE").display());
    for (quirk, before, method, part, body, statuses) in [
        ("strict-power", "", "POST", RESET, json!({"ResetType": "ForceOff"}), [409, 204]),
        ("etag-required", "playpen boot cd", "PATCH", "", boot("Once"), [428, 204]),
        ("no-continuous", "", "PATCH", "", boot("Continuous"), [409, 204]),
        ("media-needs-protocol", &insert, "POST", INSERT, image.clone(), [400, 503]),
        (
            "media-needs-eject",
            "",
            "POST",
            "/VirtualMedia/Cd/Actions/VirtualMedia.EjectMedia",
            json!({}),
            [409, 204],
        ),
        ("media-needs-eject", &insert, "POST", INSERT, image, [409, 503]),
        ("lenient", "", "PATCH", "", boot("Enabled"), [204, 400]),
        ("lenient", "", "PATCH", "", json!({"IndicatorLED": "On"}), [204, 400]),
        (
            "lenient",
            "",
            "POST",
            "/../../Managers/1/Actions/Manager.Reset",
            json!({"ResetType": "Reset"}),
            [204, 400],
        ),
        ("busy-during-post", "playpen power on", "PATCH", "", boot("Once"), [409, 204]),
        ("strict-power", "", "POST", RESET, json!({"ResetType": "On"}), [409, 204]),
    ] {
        claimed.script(&format!("playpen fault quirk {quirk}\n{before}")).await.success();
        let with = status(&claimed, method, part, body.clone()).await;
        claimed.script(&format!("playpen fault quirk {quirk} off")).await.success();
        assert_eq!([with, status(&claimed, method, part, body).await], statuses, "{quirk}");
    }
    claimed.script("playpen fault quirk slowpower").await.failure(2, &["slow-power"]);
}

#[tokio::test]
async fn those_of_a_lab_are_there_from_the_start_and_outlast_a_clear() {
    let (_server, claimed) =
        LocalServer::lend_lab("machines: [{bmc: {quirks: [slow-power, forgets-once, few-sessions]}}]").await;
    let listed = claimed
        .script("playpen fault quirk lenient; playpen fault clear; playpen fault -o json")
        .await
        .json();
    assert_eq!(listed["Quirks"], json!(["slow-power", "few-sessions", "forgets-once"]));

    claimed.script("playpen boot pxe").await.success();
    let both = r#"-d '{"ResetType": "On"}' "$path/Actions/ComputerSystem.Reset" --next \
        --cacert "$PLAYPEN_REDFISH_CA" -u "$PLAYPEN_REDFISH_USERNAME:$PLAYPEN_REDFISH_PASSWORD" "$path""#;
    assert!(curl(&claimed, both).await.contains(r#""PowerState":"Off""#));
    let ask_again = async || claimed.script("playpen power on; playpen power").await.success();
    eventually("it reads on", async || when(ask_again().await, |power| power == "on\n")).await;
    assert!(claimed.script("playpen log").await.success().contains("no boot override"));

    let log_in = r#"-o /dev/null -d "{\"UserName\": \"admin\", \"Password\": \"$PLAYPEN_REDFISH_PASSWORD\"}" \
        "$PLAYPEN_REDFISH_URL/redfish/v1/SessionService/Sessions""#;
    for expected in ["201", "201", "201", "201", "503"] {
        assert_eq!(curl(&claimed, log_in).await, expected);
    }
}
