//! Each thing that an override can name.

use http::Method;
use playpen_api::Architecture;
use playpen_client::{BootMode, BootSource, Reset};
use playpen_https::Authority;
use playpen_tests::GATEWAY;
use serde_json::json;

use crate::{Rig, on_both};

const GLOBAL_VARIABLES: &str = "8be4df61-93ca-11d2-aa0d-00e098032b8c";

/// What firmware says when it tries something that is not there.
#[track_caller]
fn assert_direct(seen: &str) {
    let attempts = seen.matches(">>Start ").count();
    assert!(
        attempts <= 1 && !seen.contains("BdsDxe: failed to load"),
        "it tried something else first:\n{seen}"
    );
}

async fn a_network_boot_once_installs_a_disk_that_boots_until_the_next_override(architecture: Architecture) {
    let rig = Rig::new(architecture, &[]).await;
    let claimed = &rig.claimed;
    let bmc = rig.claimed.bmc();
    let _dnsmasq = claimed.dnsmasq(&rig.media, &["--dhcp-boot=boot.efi"]).await;
    let web = claimed.serve(rig.files(), None);
    let mut terminal = rig.boot(BootSource::Pxe).await;
    let seen = terminal.booted_from("pxe").await;
    assert_direct(&seen);
    assert!(seen.contains("reached the gateway"), "{seen}");
    assert_eq!(claimed.get("").await["Boot"]["BootSourceOverrideEnabled"], "Disabled");

    assert_eq!(terminal.run(&format!("wget -qO /dev/vda {} && sync", web.url("/disk.img"))).await, "");
    terminal.enter("reboot -f").await;
    terminal.booted_from("disk").await;

    // As an installer does, the guest makes an entry of its own for the disk, first in the order and next too.
    let file = |name: &str| format!("/sys/firmware/efi/efivars/{name}-{GLOBAL_VARIABLES}");
    let current = file("BootCurrent");
    let own = file("Boot0100");
    let copy = format!("cat {} >/tmp/entry; cat /tmp/entry >{own}", file("Boot$n"));
    assert_eq!(
        terminal.run(&format!("n=$(cat {current} | tail -c 2 | hexdump -e '\"%04X\"'); {copy}")).await,
        ""
    );
    for name in ["BootOrder", "BootNext"] {
        assert_eq!(terminal.run(&format!(r"printf '\7\0\0\0\0\1' >{}", file(name))).await, "");
    }
    bmc.boot_once(BootSource::Pxe).await.unwrap();
    terminal.enter("reboot -f").await;
    assert_direct(&terminal.booted_from("pxe").await);

    bmc.reset(Reset::ForceOff).await.unwrap();
    bmc.reset(Reset::On).await.unwrap();
    let seen = claimed.terminal().await.booted_from("disk").await;
    assert!(seen.contains("starting Boot0100"), "the guest's own entry was lost:\n{seen}");
}

async fn an_iso_boots_only_when_asked_and_can_be_changed_under_the_guest(architecture: Architecture) {
    let rig = Rig::new(architecture, &[]).await;
    let claimed = &rig.claimed;
    let insert =
        format!("playpen media insert '{}/boot.iso'; playpen power; playpen media", rig.media.display());
    let said = claimed.script(&insert).await.success();
    assert!(said.starts_with("off\nhttp://10.88.0.2:") && said.ends_with("/boot.iso\n"), "{said}");
    claimed.script("playpen power on; playpen console --until 'Start PXE' --timeout 3m").await.success();

    claimed.script("playpen boot cd --continuous; playpen power restart").await.success();
    let mut terminal = claimed.terminal().await;
    assert_direct(&terminal.booted_from("cd").await);

    let folder = tempfile::tempdir().unwrap();
    let other = folder.path().join("a b%,é.iso");
    // QEMU must not take it for what its first bytes say.
    std::fs::write(&other, [&b"QFI\xfb\0\0\0\x03another disc"[..], &[0; 1 << 20]].concat()).unwrap();
    claimed.bmc().cd().insert_file(&other, |_| {}).await.unwrap();
    assert_eq!(claimed.get("/VirtualMedia/Cd").await["ImageName"], "a b%,é.iso");
    assert_eq!(terminal.run("head -c 20 /dev/sr0 | tail -c 12").await, "another disc");

    assert_eq!(claimed.script("playpen media eject; playpen media").await.success(), "empty\n");
    assert!(terminal.run("head -c 1 /dev/sr0").await.contains("No medium"));
}

async fn http_boot_takes_the_uri_from_the_bmc_or_else_from_dhcp(architecture: Architecture) {
    let rig = Rig::new(architecture, &[]).await;
    let claimed = &rig.claimed;
    let _web = claimed.serve_to_firmware(&rig.media, &["80"]).await;
    let dnsmasq = claimed.dnsmasq(&rig.media, &[]).await;
    claimed
        .script(&format!("playpen boot http --uri http://{GATEWAY}/boot.efi; playpen power on"))
        .await
        .success();
    assert_direct(&claimed.terminal().await.booted_from("http").await);

    drop(dnsmasq);
    let offer = format!("--dhcp-boot=http://{GATEWAY}/unsigned.efi");
    let _dnsmasq = claimed.dnsmasq(&rig.media, &[&offer, "--dhcp-option-force=60,HTTPClient"]).await;
    claimed.script("playpen boot http; playpen power restart").await.success();
    let seen = claimed.terminal().await.expect("Loading Linux").await;
    assert_direct(&seen);
    assert!(seen.contains("/unsigned.efi"), "{seen}");
}

async fn https_boot_trusts_only_the_certificates_that_the_bmc_was_given(architecture: Architecture) {
    let rig = Rig::new(architecture, &[]).await;
    let authority = Authority::generate("images").unwrap();
    let claimed = &rig.claimed;
    let bmc = rig.claimed.bmc();
    let _dnsmasq = claimed.dnsmasq(&rig.media, &[]).await;
    // The firmware has no elliptic curves, and our own certificates have nothing else.
    let folder = tempfile::tempdir().unwrap();
    let [stranger, own, key] =
        ["stranger", "own", "key"].map(|name| format!("{}/{name}", folder.path().display()));
    for (certificate, subject) in [(&stranger, "stranger"), (&own, "own")] {
        let make = format!("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={subject}");
        let name = "-addext subjectAltName=DNS:images.test";
        claimed.script(&format!("{make} {name} -keyout '{key}' -out '{certificate}'")).await.success();
    }
    let _web = claimed.serve_to_firmware(&rig.media, &["8443", &own, &key]).await;
    bmc.set_http_boot_uri(Some("https://images.test:8443/boot.efi")).await.unwrap();

    let trust = async |certificate: &str| {
        let body = json!({"CertificateType": "PEM", "CertificateString": certificate});
        claimed.send(Method::POST, "/Boot/Certificates", body).await
    };
    assert!(trust(authority.certificate_pem()).await.unwrap_err().message.contains("RSA"));
    for (certificate, outcome) in [(stranger, "failed to load"), (own, "BdsDxe: starting")] {
        trust(&std::fs::read_to_string(certificate).unwrap()).await.unwrap();
        rig.boot(BootSource::UefiHttp).await.expect(&format!("{outcome} BootFFF0")).await;
    }
}

async fn the_setup_menu_opens_once(architecture: Architecture) {
    let rig = Rig::new(architecture, &[]).await;
    rig.boot(BootSource::BiosSetup).await.expect("Boot Maintenance Manager").await;
    rig.claimed.bmc().reset(Reset::ForceRestart).await.unwrap();
    rig.claimed.terminal().await.expect("Start PXE over IPv4").await;
}

on_both!(
    a_network_boot_once_installs_a_disk_that_boots_until_the_next_override,
    an_iso_boots_only_when_asked_and_can_be_changed_under_the_guest,
    http_boot_takes_the_uri_from_the_bmc_or_else_from_dhcp,
    https_boot_trusts_only_the_certificates_that_the_bmc_was_given,
    the_setup_menu_opens_once
);

#[tokio::test]
async fn a_legacy_bios_boots_from_the_network_and_from_an_iso() {
    let rig = Rig::new(Architecture::Amd64, &[]).await;
    let _dnsmasq = rig.claimed.dnsmasq(&rig.media, &["--dhcp-boot=pxelinux.0"]).await;
    rig.claimed.script("playpen boot pxe --mode legacy; playpen power on").await.success();
    let mut terminal = rig.claimed.terminal().await;
    assert!(terminal.booted_from("legacy-pxe").await.contains("SeaBIOS"));
    assert_eq!(terminal.run("ls /sys/firmware | grep -c efi").await, "0");

    rig.insert_iso().await;
    rig.boot(BootSource::Cd).await.booted_from("legacy-cd").await;
    rig.claimed.bmc().set_boot_mode(BootMode::Uefi).await.unwrap();
    rig.boot(BootSource::Cd).await.expect("BdsDxe: starting").await;
}

#[tokio::test]
async fn a_boot_from_an_iso_that_is_still_arriving_waits_for_it() {
    let rig = Rig::new(Architecture::Amd64, &[]).await;
    let claimed = &rig.claimed;
    let gate = tokio_util::sync::CancellationToken::new();
    let hold = gate.clone();
    let slow = rig.files().layer(axum::middleware::map_request(move |request: axum::extract::Request| {
        let hold = hold.clone();
        async move {
            hold.cancelled().await;
            request
        }
    }));
    let web = claimed.serve(slow, None);
    let insert = "/VirtualMedia/Cd/Actions/VirtualMedia.InsertMedia";
    let task = claimed.send(Method::POST, insert, json!({"Image": web.url("/boot.iso")})).await.unwrap();
    assert_eq!(task["TaskState"], "Running");

    let mut terminal = rig.boot(BootSource::Cd).await;
    let system = claimed.get("").await;
    assert_eq!(
        json!([system["PowerState"], system["Boot"]["BootSourceOverrideEnabled"]]),
        json!(["On", "Disabled"])
    );
    claimed.bmc().boot_once(BootSource::Hdd).await.unwrap();
    gate.cancel();
    assert_direct(&terminal.booted_from("cd").await);
}
