//! Faults, and where they show.

use rustix::process::{Signal, kill_process};

use super::*;

/// The parts whose health is not `OK`, each with its health.
async fn unhealthy(machine: &Fixture) -> Vec<String> {
    let below = |part| format!("{SYSTEM}{part}");
    let mut found = Vec::new();
    for (name, path, pointer) in [
        ("drive", below("/Storage/1/Drives/1"), "/Status/Health"),
        ("controller", below("/Storage/1/Controllers/1"), "/Status/HealthRollup"),
        ("storage", below("/Storage/1"), "/Status/Health"),
        ("device", below("/SimpleStorage/1"), "/Devices/0/Status/Health"),
        ("simple", below("/SimpleStorage/1"), "/Status/Health"),
        ("nic", below("/EthernetInterfaces/1"), "/Status/Health"),
        ("tpm", below(""), "/TrustedModules/0/Status/Health"),
        ("system", below(""), "/Status/Health"),
        ("manager", "/redfish/v1/Managers/1".into(), "/Status/Health"),
        ("chassis", "/redfish/v1/Chassis/1".into(), "/Status/Health"),
    ] {
        let resource = machine.get(&path).await.body;
        let health = resource.pointer(pointer).unwrap().as_str().unwrap();
        if ["storage", "simple", "system", "chassis"].contains(&name) {
            assert_eq!(resource["Status"]["HealthRollup"], health, "{name}");
        }
        found.extend((health != "OK").then(|| format!("{name} {health}")));
    }
    found
}

fn all(parts: &str, health: &str) -> Vec<String> {
    parts.split_whitespace().map(|part| format!("{part} {health}")).collect()
}

#[tokio::test]
async fn each_fault_shows_in_its_part_and_in_all_that_holds_it_until_it_is_cleared() {
    let machine = Fixture::new(Architecture::Amd64).await;
    let act = async |action: &str, body: Value| {
        let answer = machine.send("POST", &format!("{SYSTEM}{action}"), &[admin()], body).await;
        assert_eq!(answer.status, 204, "{answer:?}");
    };
    for (fault, parts, health) in [
        (json!({"DiskFailed": true}), "drive controller storage device simple system chassis", "Critical"),
        (json!({"CablePulled": true}), "nic system chassis", "Critical"),
        (json!({"FrameLossPercent": 1}), "nic system chassis", "Warning"),
        (json!({"BmcDelayMilliseconds": 1}), "manager chassis", "Warning"),
    ] {
        act(playpen_api::oem::SET_FAULTS, fault).await;
        assert_eq!(unhealthy(&machine).await, all(parts, health));
        act(playpen_api::oem::CLEAR_FAULTS, json!({})).await;
        assert_eq!(unhealthy(&machine).await, [""; 0]);
    }
    machine.end().await;
}

#[tokio::test]
async fn a_program_that_dies_is_named_and_shows_until_the_machine_has_started_again() {
    let machine = Fixture::new(Architecture::Amd64).await;
    for (program, signal, words, parts) in [
        ("swtpm", Signal::KILL, "its TPM failed: swtpm exited (signal: 9", "tpm system chassis"),
        ("swtpm", Signal::TERM, "its TPM failed: swtpm exited", "tpm system chassis"),
        ("qemu", Signal::KILL, "QEMU exited (signal: 9", "system chassis"),
        // It takes swtpm down first.
        ("qemu", Signal::TERM, "QEMU exited", "system chassis"),
    ] {
        machine.reset("On").await;
        assert_eq!(unhealthy(&machine).await, [""; 0]);
        kill_process(machine.processes(program)[0], signal).unwrap();
        wait_for("the failure to show", async || machine.power().await == "Off").await;
        assert_eq!(machine.processes(""), []);
        let entry = machine.last_log_entry().await;
        assert!(entry["Severity"] == "Critical" && entry["Message"].to_string().contains(words), "{entry}");
        assert_eq!(unhealthy(&machine).await, all(parts, "Critical"));
    }
    machine.end().await;
}

#[tokio::test]
async fn qemu_goes_before_the_runner_when_memory_runs_out() {
    let machine = Fixture::new(Architecture::Amd64).await;
    machine.reset("On").await;
    let score = format!("/proc/{}/oom_score_adj", machine.processes("qemu")[0].as_raw_nonzero());
    assert_eq!(std::fs::read_to_string(score).unwrap(), "1000\n");
    machine.end().await;
}
