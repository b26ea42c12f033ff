//! DMTF's validators. They run in the machine's namespace, which has no way out: one sends multicast.

use std::path::{Path, PathBuf};

use http::Method;
use playpen_client::Reset;
use playpen_tests::{Claimed, LocalServer, SYSTEM, example_lab, repository};
use serde_json::json;

use crate::python_tool;

/// `hack/test` leaves out the tests that need this, and says so, if it is not set.
fn published_data(name: &str) -> PathBuf {
    let folder =
        std::env::var_os("PLAYPEN_REDFISH_DATA").expect("see PLAYPEN_REDFISH_DATA in `hack/test --help`");
    Path::new(&folder).join(name)
}

/// Runs a validator against a new machine, one whose every collection has members, and one with many parts.
async fn validate(name: &str, arguments: &str, check: fn(&str)) {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        r#"cd '{}'; '{}' --rhost "$PLAYPEN_REDFISH_URL" --user "$PLAYPEN_REDFISH_USERNAME" \
            --password="$PLAYPEN_REDFISH_PASSWORD" {arguments} 2>&1 || grep -rh FAIL --include '*.log' --include '*.tsv' || exit
        grep -rhw WARN --include '*.tsv' || true"#,
        folder.path().display(),
        python_tool(name)
    );
    let many_parts = example_lab("storage-server");
    for (lab, is_used) in [("", true), ("machines: [{architecture: arm64}]", false), (&many_parts, true)] {
        let (_server, claimed) = LocalServer::lend_lab(lab).await;
        if is_used {
            use_everything(&claimed).await;
        }
        check(&claimed.script(&script).await.success());
    }
}

async fn use_everything(claimed: &Claimed) {
    let bmc = claimed.bmc();
    bmc.cd().insert("http://10.88.0.2:1/refused.iso", |_| {}).await.unwrap_err();
    bmc.cd().insert_file(&repository("LICENSE"), |_| {}).await.unwrap();
    bmc.usb().insert_file(&repository("LICENSE"), |_| {}).await.unwrap();
    let address =
        json!({"IPv4StaticAddresses": [{"Address": "192.168.200.9", "SubnetMask": "255.255.255.0"}]});
    claimed.send(Method::PATCH, "/EthernetInterfaces/1", address).await.unwrap();
    let make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout /dev/null -subj /CN=images";
    let certificate = json!({"CertificateString": claimed.script(make).await.success()});
    for collection in ["/Boot/Certificates", "/VirtualMedia/Cd/Certificates"] {
        claimed.send(Method::POST, collection, certificate.clone()).await.unwrap();
    }
    claimed
        .send(
            Method::POST,
            "/Storage/1/Volumes",
            json!({"RAIDType": "RAID0", "Links": {"Drives": [format!("{SYSTEM}/Storage/1/Drives/1")]}}),
        )
        .await
        .unwrap();
    let subscription = json!({"Destination": "http://10.88.0.2:1/events", "Context": "validators"});
    claimed.call(Method::POST, "/EventService/Subscriptions", Some(subscription)).await.unwrap();
    let update = json!({"ImageURI": "http://10.88.0.2:1/refused.bin"});
    claimed
        .call(Method::POST, "/UpdateService/Actions/UpdateService.SimpleUpdate", Some(update))
        .await
        .unwrap();
    bmc.set_http_boot_uri(Some("http://192.168.200.1/boot.efi")).await.unwrap();
    bmc.reset(Reset::On).await.unwrap();
}

/// Reads the table that two of the validators end with: passes, warnings, failures and checks not made.
fn assert_no_failure(report: &str, least_passes: u32) {
    let counts =
        |line: &str| line.trim_matches('|').split('|').map(|cell| cell.trim().parse().ok()).collect();
    let row: Option<Vec<u32>> = report.lines().find_map(counts);
    assert!(matches!(row.as_deref(), Some(&[passes, _, 0, _]) if passes >= least_passes), "{report}");
}

#[tokio::test]
async fn the_protocol_validator_finds_no_failure() {
    validate("rf_protocol_validator", r#"--ca-bundle "$PLAYPEN_REDFISH_CA" --report-type tsv"#, |report| {
        // Its two tests of a token's randomness each reject one random token in a hundred.
        let unlucky = report.matches("may not be sufficiently random").count();
        let others = format!(", WARN: {unlucky}, FAIL: 0,");
        let passes = report.split_once("PASS: ").and_then(|(_, rest)| rest.split_once(&others));
        assert!(passes.is_some_and(|(passes, _)| passes.parse::<u32>().unwrap() >= 300), "{report}");
    })
    .await;
}

#[tokio::test]
async fn with_published_data_the_service_validator_finds_no_failure() {
    let schemas = tempfile::tempdir().unwrap();
    let mut unpack = std::process::Command::new("tar");
    unpack.arg("-xf").arg(published_data("csdl.tar.gz")).current_dir(&schemas);
    assert!(unpack.status().unwrap().success());
    let arguments = format!("--skipschema --schema_directory '{}/csdl'", schemas.path().display());
    validate("rf_service_validator", &arguments, |report| assert_no_failure(report, 600)).await;
}

#[tokio::test]
async fn with_published_data_ironics_profile_is_met() {
    let profile = format!("'{}'", published_data("OpenStackIronicProfile.v1_2_0.json").display());
    validate("rf_interop_validator", &profile, |report| assert_no_failure(report, 80)).await;
}
