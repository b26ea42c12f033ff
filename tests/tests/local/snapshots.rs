//! Snapshots of machines that are off, and their files.

use std::fs;

use http::Method;
use playpen_api::Architecture;
use playpen_tests::{Claimed, LocalServer, Shell, contract::Site, repository};
use serde_json::json;

/// Changes something of each kind that a BMC keeps.
const CHANGE: &str = r#"
    redfish() { curl -fsS --cacert "$PLAYPEN_REDFISH_CA" -u "$PLAYPEN_REDFISH_USERNAME:$PLAYPEN_REDFISH_PASSWORD" \
        -X "$1" "$PLAYPEN_REDFISH_URL/redfish/v1/$2" -H content-type:application/json -d "$3" >/dev/null; }
    redfish POST AccountService/Accounts '{"UserName": "bob", "Password": "builder-1", "RoleId": "Operator"}'
    redfish POST Systems/1/Storage/1/Volumes '{"RAIDType": "RAID1"}'
    redfish PATCH Systems/1/Bios/Settings '{"Attributes": {"ActiveCores": 1}}'
    redfish PATCH Managers/1 '{"DateTimeLocalOffset": "+02:00"}'
    cd "$(mktemp -d)"; trap 'rm -r "$PWD"' EXIT
    printf data >disk.raw; playpen disk import disk.raw; playpen media insert disk.raw
    playpen boot pxe --continuous; playpen fault loss 5%; playpen fault fan"#;

/// Prints all of that.
const SHOW: &str = r#"
    redfish() { curl -fsS --cacert "$PLAYPEN_REDFISH_CA" -u "${3:-$PLAYPEN_REDFISH_USERNAME:$PLAYPEN_REDFISH_PASSWORD}" \
        "$PLAYPEN_REDFISH_URL/redfish/v1/$1" | jq -c "$2" || true; }
    redfish Systems/1 .Id bob:builder-1
    redfish Systems/1/Storage/1/Volumes '.Members | length'
    redfish Systems/1/Bios/Settings .Attributes.ActiveCores
    redfish Managers/1 .DateTimeLocalOffset
    redfish Systems/1 .Boot.BootSourceOverrideTarget
    redfish Systems/1/VirtualMedia/Cd .Inserted
    redfish Systems/1/Oem/Unbounded/Faults '[.FrameLossPercent, .FansFailed[0]]'
    cd "$(mktemp -d)"; trap 'rm -r "$PWD"' EXIT
    playpen disk export disk.raw; head -c 4 disk.raw | tr -d '\0'"#;

const CHANGED: &str = "\"1\"\n1\n1\n\"+02:00\"\n\"Pxe\"\ntrue\n[5,true]\ndata";

const LAB: &str =
    "machines: [{cpus: 2, memory: 512Mi, disks: [{size: 8Mi, bus: scsi}, {size: 8Mi, bus: nvme}]}]";

#[tokio::test]
async fn all_that_a_bmc_keeps_is_rewound_and_exported_and_its_sessions_stay() {
    let server = LocalServer::start(&["--runner-cpus=2"]).await;
    let claimed = Claimed::of_lab(&server.caller, LAB).await;
    let show = async || claimed.script(SHOW).await.success();
    let new = show().await;
    claimed
        .script(&format!("playpen snapshot save new; {CHANGE}; playpen snapshot save changed"))
        .await
        .success();
    assert_eq!(show().await, CHANGED);

    let login = json!({"UserName": "admin", "Password": claimed.lab.allocation().access.clone().unwrap().redfish.password});
    let session = claimed.call(Method::POST, "/SessionService/Sessions", Some(login)).await.unwrap();
    claimed.send(Method::POST, "/Oem/Unbounded/Snapshots/new/Restore", json!({})).await.unwrap();
    assert_eq!(show().await, new);
    claimed.read(session["@odata.id"].as_str().unwrap()).await;
    claimed.script("playpen snapshot restore changed").await.success();
    assert_eq!(show().await, CHANGED);

    let as_bob = r#"curl -sS --cacert "$PLAYPEN_REDFISH_CA" -u bob:builder-1 -o /dev/null -w '%{http_code}' \
        "$PLAYPEN_REDFISH_URL"/redfish/v1/Systems/1/Oem/Unbounded/{Snapshots,Snapshots/new,Disks/0} -o /dev/null -o /dev/null"#;
    assert_eq!(claimed.script(as_bob).await.success(), "403403403");
    claimed.script("playpen snapshot save ../x").await.failure(1, &["not a snapshot's name"]);
    claimed.script("playpen snapshot delete old").await.failure(1, &["no snapshot old; it has new, changed"]);

    let file = server.shell.path("lab.snapshot");
    claimed.script(&format!("playpen snapshot export changed '{}'", file.display())).await.success();
    claimed.release().await;
    let from = server.shell.run(&["playpen", "run", "--from=lab.snapshot", "--", "bash", "-c", SHOW]).await;
    assert_eq!(from.success(), CHANGED);
    assert_eq!(
        server.shell.script("stat -c %a lab.snapshot; ls -A | grep -c playpen- || true").await.success(),
        "600\n0\n"
    );
    server.close().await;
}

/// It is of [`LAB`] after [`CHANGE`].
const FIRST_VERSION: &str = "tests/tests/local/version-1.snapshot";

#[tokio::test]
async fn a_file_of_the_first_version_opens_whole() {
    let file = repository(FIRST_VERSION);
    let words = ["playpen", "run", "--local", "--from", file.to_str().unwrap(), "--", "bash", "-c", SHOW];
    assert_eq!(Shell::default().run(&words).await.success(), CHANGED);
}

#[tokio::test]
async fn a_cut_or_damaged_file_is_refused_before_anything_is_claimed() {
    let server = LocalServer::open().await;
    let whole = fs::read(repository(FIRST_VERSION)).unwrap();
    let with_byte = |index: usize| [&whole[..index], &[whole[index] ^ 2], &whole[index + 1..]].concat();
    for (bytes, problem) in [
        (whole[..5].to_vec(), "it is cut short"),
        (whole[..whole.len() / 2].to_vec(), "it is cut short"),
        (whole[..whole.len() - 1].to_vec(), "it is cut short"),
        (with_byte(0), "not a snapshot"),
        (with_byte(11), "version 3, which needs a later playpen"),
        (with_byte(whole.len() / 2), "it is damaged"),
        (with_byte(whole.len() - 1), "it is damaged"),
        (whole.repeat(2), "it is damaged"),
    ] {
        fs::write(server.shell.path("bad"), bytes).unwrap();
        // The server would refuse that pool, if it were asked.
        server
            .shell
            .script("playpen run --from bad --pool none -- true")
            .await
            .failure(125, &["bad", problem]);
    }
    server.close().await;
}

#[tokio::test]
async fn snapshots_share_what_has_not_changed_and_give_back_what_only_they_had() {
    let flags = ["--runner-disk-size=100Mi", "--runner-memory=128Mi"];
    let (server, claimed) = LocalServer::lend(Architecture::Amd64, &flags).await;
    // In tens of MiB. Each snapshot has its own UEFI variables.
    let used =
        async || claimed.get("/Oem/Unbounded/Snapshots").await["UsedBytes"].as_u64().unwrap() / (10 << 20);
    let image = server.shell.path("image.raw");
    let fill = format!("head -c 100M /dev/urandom >'{0}'; playpen disk import '{0}'", image.display());
    claimed
        .script(&format!("{fill}; for name in a b c; do playpen snapshot save $name; done"))
        .await
        .success();
    assert_eq!(used().await, 10);
    claimed.script(&format!("{fill}; playpen snapshot save d; {fill}")).await.success();
    claimed.script("playpen snapshot save e").await.failure(1, &["more than the 228Mi that they may"]);
    claimed
        .script("playpen snapshot delete d; playpen snapshot save e; playpen snapshot delete a")
        .await
        .success();
    assert_eq!(used().await, 20);
}
