//! Power and boot order, judged by the guest's console and its cable.

use std::os::unix::fs::MetadataExt;

use rustix::process::{Signal, kill_process};

use super::*;
use crate::machine::{Disc, Slot};

const PXE: &str = "Start PXE over IPv4";

/// A UEFI variable of our own, as the shell names it.
const VARIABLE: &str = "Kept -guid 5f0c9c1e-7b0a-4d53-9d0e-3a1f6c2b8e47";

/// Whether the cable has carried a DHCP request from the machine since the last call.
fn asked_for_an_address(machine: &Fixture) -> bool {
    let mut frame = [0; 2048];
    let mut asked = false;
    while machine.cable.read(&mut frame).is_ok() {
        let source = &frame[6..12];
        let ether_type = &frame[12..14];
        let ports = &frame[34..38];
        asked |=
            source == machine.model.hardware.nics[0].mac.0 && ether_type == [8, 0] && ports == [0, 68, 0, 67];
    }
    asked
}

async fn a_machine_follows_its_bmc_through_reboots_and_power_cycles(architecture: Architecture) {
    let machine = Fixture::new(architecture).await;
    let mut terminal = machine.terminal(admin()).await.unwrap();
    assert_eq!(machine.power().await, "Off");

    // From a blank disk there is nothing to boot, and the network is not tried.
    machine.set_boot("Hdd", "Continuous").await;
    machine.reset("On").await;
    assert_eq!(machine.power().await, "On");
    assert!(!terminal.shell().await.contains(PXE));
    assert!(!asked_for_an_address(&machine));
    assert_eq!(machine.boot().await, ["Hdd", "Continuous"]);

    terminal.enter("smbiosview -t 1").await;
    let system = machine.get(SYSTEM).await.body;
    for property in ["Manufacturer", "Model", "SerialNumber"] {
        terminal.expect(system[property].as_str().unwrap()).await;
    }
    terminal.expect("Shell>").await;
    terminal.enter(&format!("setvar {VARIABLE} -nv -bs =0x5a5a")).await;
    terminal.expect("Shell>").await;

    // The guest's own reboot takes the override, and spends it.
    machine.set_boot("Pxe", "Once").await;
    terminal.enter("reset").await;
    assert!(!terminal.expect(PXE).await.contains("failed to load"), "the disk was tried first");
    wait_for("a DHCP request", async || asked_for_an_address(&machine)).await;
    assert_eq!(machine.boot().await, ["None", "Disabled"]);

    machine.reset("ForceOff").await;
    assert_eq!((machine.power().await, machine.processes("")), ("Off".into(), vec![]));
    machine.set_boot("Hdd", "Once").await;
    machine.reset("PowerCycle").await;
    assert!(!terminal.shell().await.contains(PXE));
    terminal.enter(&format!("setvar {VARIABLE}")).await;
    terminal.expect("5A 5A").await;
    terminal.expect("Shell>").await;

    terminal.enter("reset -s").await;
    wait_for("the guest to power off", async || machine.power().await == "Off").await;

    let mut latecomer = machine.terminal(admin()).await.unwrap();
    latecomer.expect("5A 5A").await;
    assert!(latecomer.seen[..latecomer.matched] == terminal.seen[..latecomer.matched]);
    machine.end().await;
}

#[tokio::test]
async fn an_amd64_machine_follows_its_bmc() {
    a_machine_follows_its_bmc_through_reboots_and_power_cycles(Architecture::Amd64).await;
}

#[tokio::test]
async fn an_arm64_machine_follows_its_bmc() {
    a_machine_follows_its_bmc_through_reboots_and_power_cycles(Architecture::Arm64).await;
}

#[tokio::test]
async fn a_new_machine_is_untouched_by_its_trial_runs_and_boots_from_the_network() {
    let machine = Fixture::new(Architecture::Amd64).await;
    let file = |name| machine.file(name);
    // Firmware that has run leaves this behind.
    let variables = std::fs::read(file("uefi-variables.fd")).unwrap();
    assert!(!variables.windows(12).any(|name| name == b"C\0o\0n\0O\0u\0t\0"));
    assert_eq!(std::fs::read_dir(file("tpm")).unwrap().count(), 0);
    assert_eq!(machine.work_dir.path().join("blocks").metadata().unwrap().blocks(), 0);
    assert!(!asked_for_an_address(&machine));

    machine.reset("On").await;
    machine.terminal(admin()).await.unwrap().expect(PXE).await;
    assert_ne!(std::fs::read_dir(file("tpm")).unwrap().count(), 0, "the TPM has kept no state");
    machine.end().await;
}

#[tokio::test]
async fn only_a_restart_replaces_a_running_qemu() {
    let machine = Fixture::new(Architecture::Amd64).await;
    machine.reset("GracefulShutdown").await;
    machine.reset("On").await;
    let first = machine.processes("qemu");
    machine.reset("On").await;
    assert_eq!(machine.processes("qemu"), first);
    machine.reset("ForceRestart").await;
    assert_ne!(machine.processes("qemu"), first);
    assert_eq!(machine.processes("").len(), 2);
    machine.reset("GracefulShutdown").await;
    machine.end().await;
}

#[tokio::test]
async fn a_crash_shows_as_off_and_the_next_power_on_works() {
    let machine = Fixture::new(Architecture::Amd64).await;
    machine.reset("On").await;
    kill_process(machine.processes("qemu")[0], Signal::KILL).unwrap();
    wait_for("the crash to show", async || machine.power().await == "Off").await;
    assert_eq!(machine.processes(""), []);
    let entry = machine.last_log_entry().await;
    assert!(entry["Severity"] == "Critical" && entry["Message"].to_string().contains("SIGKILL"), "{entry}");
    assert!(!entry["Message"].to_string().contains("fw_cfg"), "{entry}");
    machine.reset("On").await;
    assert_eq!(machine.power().await, "On");
    machine.end().await;
}

#[tokio::test]
async fn a_failed_power_on_says_why_asks_for_no_repeat_and_keeps_the_override() {
    let machine = Fixture::new(Architecture::Amd64).await;
    machine.model.force_disc(Slot::Usb, Disc::Present).await.unwrap();
    machine.set_boot("Pxe", "Once").await;

    let answer = machine.send("POST", RESET, &[admin()], json!({"ResetType": "On"})).await;
    assert_eq!(answer.refusal(), (503, "OperationFailed"));
    assert!(!answer.headers.contains_key("retry-after"));
    let message = answer.body["error"]["message"].to_string();
    assert!(message.contains("exit status: 1") && message.contains("stick.img"), "{message}");
    assert_eq!((machine.power().await, machine.processes("")), ("Off".into(), vec![]));
    assert_eq!(machine.boot().await, ["Pxe", "Once"]);

    std::fs::write(machine.file("stick.img"), [0; 2048]).unwrap();
    machine.reset("On").await;
    machine.end().await;
}

#[tokio::test]
async fn a_guest_that_ruins_the_variable_store_gets_a_new_one_and_the_override_still_applies() {
    let machine = Fixture::new(Architecture::Amd64).await;
    std::fs::write(machine.file("uefi-variables.fd"), vec![7; 540_672]).unwrap();
    machine.set_boot("BiosSetup", "Once").await;
    machine.reset("On").await;
    assert!(machine.message_before_power_on().await.contains("reset to the factory's"));
    machine.terminal(admin()).await.unwrap().expect("Boot Maintenance Manager").await;
    machine.end().await;
}

#[tokio::test]
async fn a_variable_store_with_no_room_for_the_override_is_replaced() {
    let machine = Fixture::new(Architecture::Amd64).await;
    let path = machine.file("uefi-variables.fd");
    let mut flash = std::fs::read(&path).unwrap();
    // The store follows the volume's header. It is cut down to what it holds, so that it has no erased space.
    let store_at = 72;
    let size_at = 88;
    let used = flash[store_at..]
        .chunks(4)
        .collect::<Vec<_>>()
        .windows(16)
        .position(|words| words == [[0xff; 4]; 16]);
    flash[size_at..][..4].copy_from_slice(&(4 * used.unwrap() as u32).to_le_bytes());
    std::fs::write(&path, flash).unwrap();

    machine.set_boot("Pxe", "Once").await;
    machine.reset("On").await;
    let message = machine.message_before_power_on().await;
    assert!(message.contains("reset to the factory's") && message.contains("it is full"), "{message}");
    machine.terminal(admin()).await.unwrap().expect(PXE).await;
    machine.end().await;
}

#[tokio::test]
async fn a_shutdown_answers_a_graceful_restart_only_if_it_comes_soon() {
    let machine = Fixture::new(Architecture::Amd64).await;
    machine.set_boot("Hdd", "Continuous").await;
    machine.reset("On").await;
    let mut terminal = machine.terminal(admin()).await.unwrap();
    terminal.shell().await;

    // The shell ignores the power button.
    machine.reset("GracefulRestart").await;
    terminal.enter("reset -s").await;
    terminal.shell().await;

    machine.reset("GracefulRestart").await;
    let running = machine.processes("qemu");
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(6 * 60)).await;
    tokio::time::resume();
    let mut terminal = machine.terminal(admin()).await.unwrap();
    terminal.enter("reset -s").await;
    wait_for("the guest to power off", async || {
        assert!(machine.processes("qemu").iter().all(|pid| running.contains(pid)), "it was restarted");
        machine.power().await == "Off"
    })
    .await;
    machine.end().await;
}

#[tokio::test]
async fn no_boot_waits_for_an_image_whose_insert_failed_to_empty_the_drive() {
    let machine = Fixture::new(Architecture::Amd64).await;
    std::fs::write(machine.file("disc.iso"), [0; 2048]).unwrap();
    machine.model.force_disc(Slot::Cd, Disc::Present).await.unwrap();
    machine.reset("On").await;

    let qemu = machine.processes("qemu")[0];
    kill_process(qemu, Signal::STOP).unwrap();
    // So that the waits for its answers take no time.
    tokio::time::pause();
    let insert = format!("{SYSTEM}/VirtualMedia/Cd/Actions/VirtualMedia.InsertMedia");
    let answer =
        machine.send("POST", &insert, &[admin()], json!({"Image": "http://images.test/a.iso"})).await;
    tokio::time::resume();
    assert!(answer.status.is_server_error(), "{answer:?}");
    let message = machine.last_log_entry().await["Message"].to_string();
    assert!(message.contains("did not answer `eject`"), "{message}");

    kill_process(qemu, Signal::KILL).unwrap();
    wait_for("the crash to show", async || machine.power().await == "Off").await;
    machine.set_boot("Cd", "Once").await;
    machine.reset("On").await;
    assert_eq!(machine.processes("qemu").len(), 1);
    machine.end().await;
}
