//! Each way for a boot to stop.

use std::{fs, os::unix::fs::symlink};

use playpen_api::Architecture::{self, Amd64, Arm64};
use playpen_tests::{LocalServer, guest_media};
use serde_json::json;
use tempfile::TempDir;

use crate::Rig;

impl Rig {
    /// Boots from the network, with this file of `root` on offer, and checks the diagnosis.
    async fn offered(&self, root: &TempDir, file: &str, boot: &str, cause: &str, words: &[&str]) {
        let _dnsmasq = self.claimed.dnsmasq(root.path(), &[&format!("--dhcp-boot={file}")]).await;
        self.boot(boot).await;
        self.says(cause, words).await;
    }

    /// The guest's files but for some, and as `foreign.efi` the other architecture's loader.
    async fn root(&self, other: Architecture, without: &[&str]) -> TempDir {
        let root = tempfile::tempdir().unwrap();
        for name in fs::read_dir(&self.media).unwrap().map(|entry| entry.unwrap().file_name()) {
            if !without.iter().any(|left_out| name == *left_out) {
                symlink(self.media.join(&name), root.path().join(name)).unwrap();
            }
        }
        symlink(guest_media(other).await.join("boot.efi"), root.path().join("foreign.efi")).unwrap();
        root
    }

    /// Asks all along the way to the guest's shell.
    async fn boots_well(&self, boot: &str) {
        self.boot(boot).await;
        let mut wait = self.claimed.start(&["playpen", "console", "--until", "playpen-guest: ready"]);
        while !wait.output().contains("playpen-guest: ready") {
            assert_eq!(self.claimed.bmc().diagnosis().await.unwrap(), None, "{boot}: {}", wait.output());
            tokio::time::sleep(std::time::Duration::from_millis(250)).await;
        }
        wait.wait().await.success();
        // Longer than any failure needs to count.
        let exit = self.claimed.script("playpen console --until never --timeout 4s >/dev/null").await;
        assert_eq!(exit.stderr, "playpen: the machine did not print \"never\" within 4s\n");
        assert_eq!(self.run("playpen why").await, "");
    }
}

#[tokio::test]
async fn a_good_boot_has_no_diagnosis_at_any_moment() {
    let rig = Rig::new(Amd64).await;
    // Each of these loaders asks for files that are not there, and the first boot begins with a blank disk.
    for (file, boot) in
        [("shim.efi", "none --secure-boot on"), ("pxelinux.0", "pxe --secure-boot off --mode legacy")]
    {
        let _dnsmasq = rig.claimed.dnsmasq(&rig.media, &[&format!("--dhcp-boot={file}")]).await;
        rig.boots_well(boot).await;
    }
    let _dnsmasq = rig.claimed.dnsmasq(&rig.media, &[]).await;
    let _server = rig.claimed.serve_to_firmware(&rig.media, &["80"]).await;
    rig.boots_well("http --uri http://192.168.200.1/boot.efi --mode uefi").await;
}

#[tokio::test]
async fn a_machine_that_stays_off_and_logins_that_fail() {
    let rig = Rig::new(Amd64).await;
    rig.says("never-powered-on", &["machine0 was never powered on."]).await;
    let curl = r#"curl -s --cacert "$PLAYPEN_REDFISH_CA" "$PLAYPEN_REDFISH_URL/redfish/v1/Systems/1" -u"#;
    rig.run(&format!("{curl} root:wrong; {curl} root:wrong; playpen power")).await;
    rig.says("login-failed", &["never powered on", "2 Redfish logins as \"root\""]).await;
    rig.run(&format!(r#"{curl} "$PLAYPEN_REDFISH_USERNAME:$PLAYPEN_REDFISH_PASSWORD""#)).await;
    rig.says("never-powered-on", &[]).await;

    let ipmi = r#"ipmitool -I lanplus -H "$PLAYPEN_BMC_ADDRESS" -U "$PLAYPEN_REDFISH_USERNAME""#;
    rig.run(&format!("! {ipmi} -P wrong power on")).await;
    rig.says("login-failed", &["1 IPMI login as", "wrong password"]).await;
    rig.run(&format!(r#"{ipmi} -P "$PLAYPEN_REDFISH_PASSWORD" power status"#)).await;
    rig.says("never-powered-on", &[]).await;
    rig.run("! playpen media insert http://192.168.200.1:9/a.iso").await;
    rig.says("image-failed", &["http://192.168.200.1:9/a.iso"]).await;
}

#[tokio::test]
async fn no_boot_device() {
    let rig = Rig::new(Amd64).await;
    rig.boot("hdd").await;
    rig.says("no-boot-device", &["it tried Disk 1.", "amd64 UEFI"]).await;
    rig.boot("cd").await;
    rig.says("no-boot-device", &["told to boot from its CD"]).await;
    rig.boot("hdd --mode legacy").await;
    rig.says("no-boot-device", &["it tried Hard Disk.", "a legacy BIOS"]).await;
    rig.boot("cd").await;
    rig.says("no-boot-device", &["told to boot from its CD"]).await;
}

#[tokio::test]
async fn no_offer_names_the_machine_and_its_network_also_when_a_wait_times_out() {
    let lab = "networks: [{name: provision}, {name: six, subnet: 'fd00:6::/64'}]
machines: [{name: node-0}, {name: node-1, nics: [{network: six}]}]";
    let (server, claimed) = LocalServer::lend_lab(lab).await;
    let rig = Rig { claimed, media: Default::default(), _server: server };
    rig.run("playpen power on -m 0; playpen power on -m 1; playpen console -m 1 --until 'PXE over IPv6'")
        .await;
    let exit = rig.claimed.script("playpen console --until 'Start PXE' --until login: --timeout 15s").await;
    let question = " on provision and got no offer. Is your DHCP server listening on that interface?";
    exit.failure(1, &["did not print \"login:\" within 15s. node-0 sent ", question]);
    let second = rig.run("playpen why --machine node-1").await;
    assert!(second.starts_with("node-1 sent ") && second.contains("DHCPv6 requests on six"), "{second}");
    assert_eq!(rig.run("playpen why").await.lines().count(), 2);
}

#[tokio::test]
async fn an_offer_with_no_boot_file_and_a_file_server_that_is_not_there() {
    let rig = Rig::new(Amd64).await;
    let dnsmasq = rig.claimed.dnsmasq(&rig.media, &[]).await;
    for boot in ["pxe --mode legacy", "pxe --mode uefi"] {
        rig.boot(boot).await;
        rig.says("no-boot-file", &["got a DHCP offer on vxlan0, but it named no boot file"]).await;
    }
    rig.boot("http --uri http://192.168.200.1:81/boot.efi").await;
    rig.says("no-file-server", &["192.168.200.1:81, which refused the connection"]).await;
    drop(dnsmasq);
    // The tunnel's own end has an address too, and no TFTP server.
    let _dnsmasq = rig.claimed.dnsmasq(&rig.media, &["--dhcp-boot=boot.efi,,10.88.0.2"]).await;
    rig.boot("pxe").await;
    rig.says("no-file-server", &["boot.efi by TFTP from 10.88.0.2 and got no answer"]).await;
}

#[tokio::test]
async fn a_missing_file_by_tftp_or_http_whoever_asks_for_it() {
    let rig = Rig::new(Amd64).await;
    let root = rig.root(Arm64, &["linux"]).await;
    rig.offered(&root, "absent.efi", "pxe", "file-missing", &["absent.efi by TFTP from 192.168.200.1"]).await;
    rig.offered(&root, "boot.efi", "pxe", "file-missing", &["linux by TFTP"]).await;
    let _server = rig.claimed.serve_to_firmware(root.path(), &["80"]).await;
    let boot = "http --uri 'http://192.168.200.1/absent.efi?signature=1'";
    rig.offered(&root, "", boot, "file-missing", &["http://192.168.200.1/absent.efi, and", "404"]).await;
}

#[tokio::test]
async fn a_loader_of_the_wrong_architecture_or_boot_mode() {
    let rig = Rig::new(Amd64).await;
    let root = rig.root(Arm64, &[]).await;
    let for_arm =
        ["foreign.efi", "a UEFI program for arm64, but it boots as amd64 UEFI", "wrong architecture"];
    rig.offered(&root, "foreign.efi", "pxe", "wrong-loader", &for_arm).await;
    let _server = rig.claimed.serve_to_firmware(root.path(), &["80"]).await;
    rig.offered(&root, "", "http --uri http://192.168.200.1/foreign.efi", "wrong-loader", &for_arm).await;
    rig.offered(&root, "pxelinux.0", "pxe", "wrong-loader", &["no UEFI program", "wrong boot mode"]).await;
    rig.offered(
        &root,
        "boot.efi",
        "pxe --mode legacy",
        "wrong-loader",
        &["a legacy BIOS", "wrong boot mode"],
    )
    .await;
}

#[tokio::test]
async fn an_arm64_machine_is_diagnosed_too() {
    let rig = Rig::new(Arm64).await;
    let root = rig.root(Amd64, &[]).await;
    rig.offered(&root, "foreign.efi", "pxe", "wrong-loader", &["for amd64, but it boots as arm64 UEFI"])
        .await;
    rig.offered(&root, "unsigned.efi", "pxe --secure-boot on", "secure-boot", &["refused unsigned.efi"])
        .await;
}

#[tokio::test]
async fn secure_boot_refuses_the_first_loader_or_the_second() {
    let rig = Rig::new(Amd64).await;
    let root = rig.root(Arm64, &["grubx64.efi"]).await;
    rig.offered(&root, "unsigned.efi", "pxe --secure-boot on", "secure-boot", &["refused unsigned.efi"])
        .await;
    symlink(rig.media.join("unsigned.efi"), root.path().join("grubx64.efi")).unwrap();
    rig.offered(&root, "shim.efi", "pxe", "secure-boot", &["refused grubx64.efi"]).await;
}

#[tokio::test]
async fn a_kernel_panic_names_the_file_that_it_lacked() {
    let rig = Rig::new(Amd64).await;
    let root = rig.root(Arm64, &["initrd.gz"]).await;
    let _dnsmasq = rig.claimed.dnsmasq(root.path(), &["--dhcp-boot=boot.efi"]).await;
    rig.boot("pxe").await;
    rig.run("playpen console --until 'end Kernel panic'").await;
    rig.says("kernel-panic", &["kernel panic (VFS: Unable to mount root fs", "could not get /initrd.gz"])
        .await;
    rig.run("playpen power off").await;
    assert_eq!(rig.why().await[0]["cause"], json!("kernel-panic"));
}
