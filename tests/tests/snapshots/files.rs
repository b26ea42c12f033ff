//! From one claim to another.

use std::path::Path;

use playpen_client::{Client, LabOptions, Progress};
use playpen_tests::{Caller, Claimed, LocalServer, Shell, guest_media};

use crate::{boot, marks, snapshot};

async fn start_from(caller: &Caller, file: &Path, is_cold: bool) -> playpen_client::Result<Claimed> {
    let options = LabOptions::from_snapshot(file, is_cold)?;
    Ok(Claimed { lab: Client::from_config(caller.config.clone())?.claim_lab(&options).await? })
}

/// Leaves `lab.snapshot` in the shell's home.
pub async fn another_runner_goes_on_from_a_file(caller: &Caller, shell: &Shell) {
    let claimed = Claimed::of_lab(caller, "machines: [{memory: 512Mi}]").await;
    let mut terminal = boot(&claimed, "0").await;
    marks::begin(&mut terminal).await;
    terminal.run("ip address add 192.168.200.10/24 dev eth0").await;
    claimed.script("playpen boot cd --continuous; playpen snapshot save installed").await.success();
    marks::advance(&mut terminal, 2).await;
    let file = shell.path("lab.snapshot");
    claimed
        .lab
        .connection()
        .snapshots()
        .unwrap()
        .export("installed", &file, &Progress::default())
        .await
        .unwrap();
    let earlier = claimed.lab.allocation().clone();
    claimed.release().await;

    let claimed = start_from(caller, &file, false).await.unwrap();
    let later = claimed.lab.allocation();
    assert_ne!(later.pod.name, earlier.pod.name);
    assert_eq!(
        (later.all_hardware(), later.all_networks()),
        (earlier.all_hardware(), earlier.all_networks())
    );
    let mut terminal = claimed.terminal().await;
    assert_eq!(marks::read(&mut terminal).await, [1; 4]);
    assert!(terminal.run("ping -c 1 -W 30 192.168.200.1").await.contains("1 packets received"));
    marks::advance(&mut terminal, 2).await;
    snapshot(&claimed, "restore installed").await;
    assert_eq!(marks::read(&mut terminal).await, [1; 4]);
    claimed.release().await;
}

#[tokio::test]
async fn a_file_resumes_on_its_own_server_and_on_a_private_one_and_boots_cold_on_any() {
    let flags = ["--runner-amd64-count=0", "--runner-arm64-count=0"];
    let server = LocalServer::start(&flags).await;
    another_runner_goes_on_from_a_file(&server.caller, &server.shell).await;
    let file = server.shell.path("lab.snapshot");
    assert_eq!(
        server.shell.script("playpen run --local --from lab.snapshot -- playpen power").await.success(),
        "on\n"
    );

    let other = LocalServer::start(&flags).await;
    let refused = other.shell.script(&format!("playpen run --from '{}' -- echo ran", file.display())).await;
    refused.failure(125, &["another server saved it", "--cold"]);
    other.caller.claims(0).await;
    let claimed = start_from(&other.caller, &file, true).await.unwrap();
    let mut terminal = claimed.terminal().await;
    terminal.booted_from("cd").await;
    assert_eq!(marks::read(&mut terminal).await, [0, 1, 1, 1]);

    let newer = r#"[ "$1" != --version ] || exec echo QEMU emulator version 99.0.0; PATH=${PATH#*:}; exec qemu-system-x86_64 "$@""#;
    server.shell.shadow("qemu-system-x86_64", newer).await;
    let refused = server.shell.script("playpen run --local --from lab.snapshot -- echo ran").await;
    refused.failure(125, &["this runner has QEMU 99.0.0", "--cold"]);
}

pub async fn a_machine_boots_its_image_and_its_export_has_what_it_wrote(caller: &Caller, shell: &Shell) {
    let raw = guest_media(playpen_api::Architecture::Amd64).await.join("disk.img");
    shell.script(&format!("qemu-img convert -c -O qcow2 '{}' cloud.img", raw.display())).await.success();
    let lab = format!(
        "machines: [{{memory: 512Mi, disks: [{{size: 1Gi, image: '{}'}}]}}]",
        shell.path("cloud.img").display()
    );
    let claimed = Claimed::of_lab(caller, &lab).await;
    claimed.script("playpen power on").await.success();
    let mut terminal = claimed.terminal().await;
    terminal.booted_from("disk").await;
    terminal.run("printf written | dd of=/dev/vda bs=1M seek=900 conv=fsync").await;
    claimed.script(&format!("playpen disk export '{}'", shell.path("out.qcow2").display())).await.success();
    let expected = format!(
        "cp '{}' expected; printf written | dd of=expected bs=1M seek=900; truncate -s 1G expected",
        raw.display()
    );
    shell
        .script(&format!("{expected}; qemu-img check out.qcow2; qemu-img compare -F raw out.qcow2 expected"))
        .await
        .success();
    claimed.release().await;
}

#[tokio::test]
async fn a_machine_boots_a_compressed_image_and_a_running_ones_export_passes_qemu_img() {
    let server = LocalServer::start(&["--runner-amd64-count=0", "--runner-arm64-count=0"]).await;
    a_machine_boots_its_image_and_its_export_has_what_it_wrote(&server.caller, &server.shell).await;
}
