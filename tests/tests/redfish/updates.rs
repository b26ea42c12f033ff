//! Firmware updates.

use axum::{Router, routing::get};
use http::Method;
use playpen_tests::{Claimed, LocalServer, eventually, when};
use serde_json::{Value, json};

use crate::{curl, finished};

const PULL: &str = "/UpdateService/Actions/UpdateService.SimpleUpdate";

/// That of the BIOS and that of the BMC. The inventory must agree.
async fn versions(claimed: &Claimed) -> Value {
    let inventory = claimed.read("/UpdateService/FirmwareInventory?$expand=.").await["Members"].take();
    let versions =
        json!([claimed.get("").await["BiosVersion"], claimed.read("/Managers/1").await["FirmwareVersion"]]);
    assert_eq!(json!([inventory[0]["Version"], inventory[1]["Version"]]), versions);
    versions
}

#[tokio::test]
async fn any_file_updates_the_bios_at_the_next_reset_unless_updates_are_to_fail() {
    let (_server, claimed) = LocalServer::lend_lab("").await;
    let web = claimed.serve(Router::new().route("/a.bin", get("anything")), None);
    let update = async |path: &str| {
        let task = claimed.call(Method::POST, PULL, Some(json!({"ImageURI": web.url(path)}))).await.unwrap();
        finished(&claimed, &task).await
    };
    let before = versions(&claimed).await;
    claimed.script("playpen fault update").await.success();
    for (path, cause) in [("/a.bin", "told to fail"), ("/missing", "404")] {
        let task = update(path).await;
        assert!(task["TaskState"] == "Exception" && task["Messages"].to_string().contains(cause), "{task}");
    }
    claimed.script("playpen fault update mend; playpen power on").await.success();
    assert_eq!(update("/a.bin").await["TaskState"], "Completed");
    assert_eq!(versions(&claimed).await, before);
    claimed.script("playpen power restart").await.success();
    let after = versions(&claimed).await;
    assert!(after[0] != before[0] && after[1] == before[1], "{after}");
}

#[tokio::test]
async fn a_pushed_image_takes_the_bmc_away_for_a_moment_and_ends_its_sessions() {
    let (server, claimed) = LocalServer::lend_lab("").await;
    let image = server.shell.path("image");
    std::fs::write(&image, [b"bmc 2.14.3\n".to_vec(), vec![0; 20 << 20]].concat()).unwrap();
    let push = async |parts: &str| {
        curl(&claimed, &format!(r#"{parts} "$PLAYPEN_REDFISH_URL/redfish/v1/UpdateService/Upload""#)).await
    };
    let file = format!("-F 'UpdateFile=@{}'", image.display());
    for bad in [
        "-d '{}'",
        "-F 'UpdateParameters={}'",
        "-F UpdateFile=",
        &format!(r#"-F 'UpdateParameters={{"A": 1}}' {file}"#),
    ] {
        assert!(push(bad).await.ends_with("400"), "{bad}");
    }

    let unbounded =
        format!("-H 'Content-Type: multipart/form-data; boundary=none' --data-binary '@{}'", image.display());
    assert!(push(&unbounded).await.contains("lack their boundary"));

    let login = json!({"UserName": "admin", "Password": claimed.script("printf %s $PLAYPEN_REDFISH_PASSWORD").await.success()});
    claimed.call(Method::POST, "/SessionService/Sessions", Some(login)).await.unwrap();
    claimed.script("playpen power on").await.success();
    let answer = push(&format!(
        r#"-F 'UpdateParameters={{"Targets": ["/redfish/v1/Managers/1"]}};type=application/json' {file}"#
    ))
    .await;
    let task: Value = serde_json::from_str(answer.strip_suffix("202").unwrap()).unwrap();
    eventually("it is away", async || {
        when(curl(&claimed, r#"-o /dev/null "$path""#).await, |status| status == "503")
    })
    .await;
    assert_eq!(finished(&claimed, &task).await["TaskState"], "Completed");
    assert_eq!(versions(&claimed).await[1], "2.14.3");
    assert_eq!(claimed.read("/SessionService/Sessions").await["Members"], json!([]));
    assert!(claimed.bmc().is_on().await.unwrap());
}

#[tokio::test]
async fn a_reset_of_the_bmc_ends_a_download_that_hangs_and_starts_an_image_that_has_waited() {
    let (_server, claimed) = LocalServer::lend_lab("").await;
    let router =
        Router::new().route("/hangs", get(std::future::pending::<()>)).route("/image", get("bmc 5.0"));
    let web = claimed.serve(router, None);
    let update = async |path| {
        let body = json!({"ImageURI": web.url(path), "@Redfish.OperationApplyTime": "OnReset"});
        claimed.call(Method::POST, PULL, Some(body)).await.unwrap()
    };
    let reset = async || {
        claimed.call(Method::POST, "/Managers/1/Actions/Manager.Reset", Some(json!({}))).await.unwrap()
    };
    let hanging = update("/hangs").await;
    reset().await;
    assert_eq!(finished(&claimed, &hanging).await["TaskState"], "Exception");
    assert_eq!(finished(&claimed, &update("/image").await).await["TaskState"], "Completed");
    assert_ne!(versions(&claimed).await[1], "5.0.0");
    reset().await;
    assert_eq!(versions(&claimed).await[1], "5.0.0");
}
