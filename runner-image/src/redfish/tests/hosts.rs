//! Hosts that are not like this one: firmware in other distributions' layouts, and KVM of several kinds.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::*;
use crate::host::{Firmware, Image, descriptors};

const ENROLLED: &str = "enrolled-keys requires-smm secure-boot";

/// The three folders of descriptors, and firmware files that are made from this host's own.
struct Tree {
    root: TempDir,
    host: Host,
}

impl Tree {
    fn new() -> Self {
        let tree = Self { root: TempDir::new().unwrap(), host: Host::find(Architecture::Amd64).unwrap() };
        tree.folders().iter().for_each(|folder| fs::create_dir(folder).unwrap());
        tree
    }

    fn folders(&self) -> [PathBuf; 3] {
        ["share", "etc", "home"].map(|name| self.root.path().join(name))
    }

    /// Writes a descriptor, and the two files that it names: those of the real build that has these features.
    fn describe(&self, file: &str, code: &str, variables: &str, features: &str) {
        let Firmware { plain, secure } = &self.host.firmware;
        let secure = secure.as_ref().unwrap();
        let build_with = |feature| if features.contains(feature) { secure } else { plain };
        let descriptor = json!({
            "interface-types": ["uefi"],
            "mapping": {
                "device": "flash",
                "executable": self.install(&build_with("requires-smm").code, code),
                "nvram-template": self.install(&build_with("enrolled-keys").variables, variables),
            },
            "targets": [{"architecture": "x86_64", "machines": ["pc-i440fx-*", "pc-q35-*"]}],
            "features": Vec::from_iter(features.split_whitespace()),
        });
        self.write(file, descriptor);
    }

    fn install(&self, real: &Image, name: &str) -> Value {
        let format = if name.ends_with(".qcow2") { "qcow2" } else { "raw" };
        let path = self.root.path().join(name);
        let mut convert = Command::new("qemu-img");
        convert.args(["convert", "-f", real.format.name(), "-O", format]).arg(&real.path).arg(&path);
        assert!(convert.status().unwrap().success());
        json!({"filename": path, "format": format})
    }

    fn write(&self, file: &str, text: impl ToString) {
        fs::write(self.root.path().join(file), text.to_string()).unwrap();
    }

    fn find(&self, has_qemu_img: bool) -> Option<Firmware> {
        descriptors::find(Architecture::Amd64, &self.folders(), has_qemu_img)
    }

    /// The names of the code that is chosen: the plain build's, and then any secure one's.
    fn choice(&self, has_qemu_img: bool) -> Vec<String> {
        let builds = self.find(has_qemu_img).into_iter().flat_map(|found| [Some(found.plain), found.secure]);
        builds.flatten().map(|build| build.code.path.file_name().unwrap().display().to_string()).collect()
    }

    /// Boots the chosen firmware to its shell, and then sees Secure Boot refuse that shell.
    async fn boots(&self) {
        let host = Host { firmware: self.find(true).unwrap(), ..self.host.clone() };
        let machine = Fixture::on(host, Architecture::Amd64, Accelerator::Auto).await.unwrap();
        let mut terminal = machine.terminal(admin()).await.unwrap();
        machine.set_boot("Hdd", "Continuous").await;
        machine.reset("On").await;
        terminal.expect("startup.nsh").await;
        assert_eq!(enable_secure_boot(&machine).await.status, 204);
        machine.reset("ForceRestart").await;
        terminal.expect("Security Violation").await;
        machine.end().await;
    }
}

async fn enable_secure_boot(machine: &Fixture) -> Answer {
    machine
        .send("PATCH", &format!("{SYSTEM}/SecureBoot"), &[admin()], json!({"SecureBootEnable": true}))
        .await
}

#[tokio::test]
async fn fedoras_qcow2_firmware_boots_and_its_raw_one_stands_in_without_qemu_img() {
    let tree = Tree::new();
    tree.describe("share/30-4m-qcow2-sb-enrolled.json", "CODE.secboot.qcow2", "VARS.secboot.qcow2", ENROLLED);
    tree.describe("share/31-raw-sb-enrolled.json", "CODE.secboot.fd", "VARS.secboot.fd", ENROLLED);
    tree.describe(
        "share/40-4m-qcow2-sb.json",
        "CODE.secboot.qcow2",
        "VARS.qcow2",
        "requires-smm secure-boot",
    );
    tree.describe("share/50-4m-qcow2-nosb.json", "CODE.qcow2", "VARS.qcow2", "");
    tree.describe("share/51-raw-nosb.json", "CODE.fd", "VARS.fd", "");
    let in_memory = json!({"device": "memory", "filename": tree.host.firmware.plain.code.path});
    let targets = json!([{"architecture": "x86_64", "machines": ["pc-q35-*"]}]);
    let confidential =
        json!({"interface-types": ["uefi"], "mapping": in_memory, "targets": targets, "features": []});
    tree.write("share/10-inteltdx.json", confidential);
    assert_eq!(tree.choice(true), ["CODE.qcow2", "CODE.secboot.qcow2"]);
    assert_eq!(tree.choice(false), ["CODE.fd", "CODE.secboot.fd"]);
    tree.boots().await;
}

#[tokio::test]
async fn rhels_firmware_boots_though_every_build_of_it_needs_smm() {
    let tree = Tree::new();
    tree.describe("share/40-edk2-ovmf-sb.json", "CODE.secboot.fd", "VARS.secboot.fd", ENROLLED);
    tree.describe("share/50-edk2-ovmf.json", "CODE.secboot.fd", "VARS.fd", "requires-smm secure-boot");
    assert!(tree.find(true).unwrap().plain.variables.path.ends_with("VARS.fd"));
    tree.boots().await;
}

#[test]
fn opensuses_build_with_keys_is_chosen_unless_it_is_overridden_masked_or_missing() {
    let tree = Tree::new();
    tree.describe("share/50-ovmf-x86_64-secure-ms.json", "smm-ms-code.bin", "smm-ms-vars.bin", ENROLLED);
    tree.describe("share/60-ovmf-x86_64-2m.json", "2m-code.bin", "2m-vars.bin", "");
    tree.describe("share/60-ovmf-x86_64.json", "4m-code.bin", "4m-vars.bin", "");
    tree.write("2m-vars.bin", "a smaller store");
    tree.write("share/00-broken.json", "{");
    assert_eq!(tree.choice(true), ["4m-code.bin", "smm-ms-code.bin"]);
    assert_eq!(descriptors::find(Architecture::Arm64, &tree.folders(), true), None);

    tree.describe("etc/10-own.json", "own-code.bin", "own-vars.bin", "");
    tree.write("own-vars.bin", "a store of another size");
    assert_eq!(tree.choice(true), ["own-code.bin"]);
    tree.describe("home/10-own.json", "my-code.bin", "my-vars.bin", "");
    assert_eq!(tree.choice(true), ["my-code.bin", "smm-ms-code.bin"]);
    tree.write("etc/50-ovmf-x86_64-secure-ms.json", "");
    assert_eq!(tree.choice(true), ["my-code.bin"]);
    fs::remove_file(tree.root.path().join("my-code.bin")).unwrap();
    assert_eq!(tree.choice(true), ["2m-code.bin"]);
}

/// A host whose KVM is emulation in disguise, and fails as nested ones do unless SMM is turned off. Its QEMU
/// writes which accelerator it was asked for into `folder/runs`.
fn nested_host(folder: &Path) -> Host {
    let real = Host::find(Architecture::Amd64).unwrap();
    let script = format!(
        r#"#!/bin/bash
        [[ $1 != --version ]] || exec {qemu:?} "$@"
        [[ $* == *'-accel kvm'* ]] || {{ echo emulated >>{runs:?}; exec {qemu:?} "$@"; }}
        echo kvm >>{runs:?}
        [[ $* == *smm=off* ]] || {{ echo 'KVM: entry failed, hardware error 0x80000021' >&2; exit 1; }}
        echo 'as quick as KVM'
        set -- "${{@/#kvm/tcg}}"
        exec {qemu:?} "${{@/#host,/max,}}""#,
        runs = folder.join("runs"),
        qemu = real.qemu,
    );
    // Written by a child: a descriptor of ours that another test's fork held would make it unrunnable.
    let qemu = folder.join("qemu");
    let mut write = Command::new("sh");
    write.args(["-c", r#"printf '%s\n' "$0" >"$1" && chmod +x "$1""#, &script]).arg(&qemu);
    assert!(write.status().unwrap().success());
    Host { qemu, kvm: "/dev/null".into(), ..real }
}

#[cfg(target_arch = "x86_64")]
#[tokio::test]
async fn a_kvm_without_smm_runs_every_boot_but_those_with_secure_boot() {
    let folder = TempDir::new().unwrap();
    let runs = || fs::read_to_string(folder.path().join("runs")).unwrap();
    let machine =
        async |accelerator| Fixture::on(nested_host(folder.path()), Architecture::Amd64, accelerator).await;

    let emulated = machine(Accelerator::Emulated).await.unwrap();
    emulated.reset("On").await;
    assert_eq!(runs(), "emulated\nemulated\n");
    emulated.end().await;

    let auto = machine(Accelerator::Auto).await.unwrap();
    for mode in ["Legacy", "UEFI"] {
        auto.send("PATCH", SYSTEM, &[admin()], json!({"Boot": {"BootSourceOverrideMode": mode}})).await;
        auto.reset("PowerCycle").await;
        assert_eq!(runs().lines().last(), Some("kvm"), "{mode}");
    }
    assert_eq!(enable_secure_boot(&auto).await.status, 204);
    auto.reset("PowerCycle").await;
    assert_eq!(runs().lines().last(), Some("emulated"));
    auto.end().await;

    let strict = machine(Accelerator::Kvm).await.unwrap();
    let refusal = enable_secure_boot(&strict).await;
    assert!(
        refusal.status == 409 && refusal.body.to_string().contains("--runner-accelerator"),
        "{refusal:?}"
    );
    strict.end().await;

    let mut host = nested_host(folder.path());
    host.firmware.plain = host.firmware.secure.clone().unwrap();
    let refusal = Fixture::on(host, Architecture::Amd64, Accelerator::Kvm).await.err().unwrap().to_string();
    assert!(refusal.contains("entry failed") && refusal.contains("--runner-accelerator=auto"), "{refusal}");
}
