//! RAID volumes, as the BMC has them. The suite `hardware` looks from inside a guest.

use http::Method;
use playpen_tests::{LocalServer, SYSTEM};
use serde_json::{Value, json};

use crate::{finished, status};

const VOLUMES: &str = "/Storage/1/Volumes";

fn volume(level: &str, drives: &[u8]) -> Value {
    let drives = Vec::from_iter(
        drives.iter().map(|id| json!({"@odata.id": format!("{SYSTEM}/Storage/1/Drives/{id}")})),
    );
    json!({"RAIDType": level, "Links": {"Drives": drives}})
}

#[tokio::test]
async fn a_volume_comes_at_once_while_the_machine_is_off_and_otherwise_at_the_next_reset() {
    let (_server, claimed) =
        LocalServer::lend_lab("machines: [{disks: [{size: 1Gi}, {size: 1Gi}, {size: 1Gi}, {size: 1Gi}]}]")
            .await;
    let listed = async || claimed.get(&format!("{VOLUMES}?$expand=.")).await["Members"].take();
    assert_eq!(status(&claimed, "POST", VOLUMES, volume("RAID5", &[1, 2, 3])).await, 201);
    assert_eq!(listed().await[0]["CapacityBytes"], 2u64 << 30);
    for (body, expected) in
        [(volume("RAID1", &[3, 4]), 409), (volume("RAID1", &[4]), 400), (volume("RAID0", &[5]), 400)]
    {
        assert_eq!(status(&claimed, "POST", VOLUMES, body.clone()).await, expected, "{body}");
    }
    assert_eq!(
        status(&claimed, "POST", "/Storage/1/Drives/1/Actions/Drive.SecureErase", json!({})).await,
        409
    );
    for (script, health) in [
        ("playpen fault disk --disk 2", "Warning"),
        ("playpen fault disk", "Critical"),
        ("playpen fault clear", "OK"),
    ] {
        claimed.script(script).await.success();
        assert_eq!(listed().await[0]["Status"]["Health"], health);
    }

    claimed.script("playpen power on").await.success();
    let first = format!("{VOLUMES}/1");
    assert_eq!(
        status(&claimed, "DELETE", &first, json!({"@Redfish.OperationApplyTime": "Immediate"})).await,
        409
    );
    assert_eq!(status(&claimed, "DELETE", &first, json!({})).await, 202);
    let task =
        claimed.send(Method::POST, VOLUMES, json!({"RAIDType": "RAID10", "Name": "root"})).await.unwrap();
    assert!(task["TaskState"] == "Pending" && listed().await[0]["RAIDType"] == "RAID5");
    claimed.script("playpen power restart").await.success();
    assert_eq!(finished(&claimed, &task).await["TaskState"], "Completed");
    let made = listed().await;
    assert_eq!(
        json!([made[0]["Name"], made[0]["Links"], made[1]]),
        json!(["root", volume("", &[1, 2, 3, 4])["Links"], null])
    );
}
