//! Real Redfish clients.

use axum::{Router, routing::get};
use playpen_api::Architecture;
use playpen_tests::{LocalServer, repository};

use crate::{curl, python_tool};

#[tokio::test]
async fn sushy_drives_power_override_media_and_inventory() {
    let (_server, claimed) = LocalServer::lend(Architecture::Amd64, &["--runner-memory=1Gi"]).await;
    let web = claimed.serve(Router::new().route("/a.iso", get(vec![0; 1 << 20])), None);
    let script = repository("tests/tests/redfish/drive_with_sushy.py");
    let mut sushy = claimed.start(&[&python_tool("python"), script.to_str().unwrap(), &web.url("/a.iso")]);
    assert_eq!(sushy.wait().await.success(), "sushy is done\n");
}

#[tokio::test]
async fn a_client_that_cannot_set_a_port_finds_the_same_bmc_on_443() {
    let (_server, claimed) = LocalServer::lend(Architecture::Amd64, &[]).await;
    let light = r#"-X PATCH -d '{"IndicatorLED": "Lit"}' https://10.88.0.1/redfish/v1/Systems/1"#;
    assert_eq!(curl(&claimed, light).await, "204");
    assert_eq!(claimed.get("").await["IndicatorLED"], "Lit");
}
