//! Ironic itself, from enrolment to cleaning.

use playpen_api::Architecture;
use playpen_tests::{Program, Shell, eventually, guest_media, repository, when};

use crate::{down, host};

const WWN: &str = "0x5000c50015ea71ac";

/// Runs a script about one node. Each that boots the agent takes an emulated machine minutes.
async fn step(shell: &Shell, node: &str, script: &str) -> String {
    let script = format!(
        "export PLAYPEN_MACHINE={node}; node={node}
        trap '[ $? = 0 ] || {{ baremetal node show $node -c last_error; timeout 2 playpen console --history | tail -n 60; }}' EXIT
        {script}"
    );
    shell.start(&["bash", "-euo", "pipefail", "-c", &script]).wait_long().await.success()
}

/// Writes the guest's image to the disk with this WWN, and checks that it boots and that no other has been written.
async fn deploy(shell: &Shell, node: &str, wwn: &str) {
    let script = format!(
        r#"baremetal node provide $node --wait
        baremetal node set $node --property 'root_device={{"wwn": "{wwn}"}}' --instance-info image_disk_format=raw \
          --instance-info image_source=http://172.22.0.1:8080/disk.img \
          --instance-info image_checksum="$(sha256sum <http/disk.img | cut -d' ' -f1)"
        baremetal node deploy $node --wait"#
    );
    step(shell, node, &script).await;
    let look = r#"playpen console --until 'playpen-guest: ready' --timeout 4m; playpen console --until '# ' --timeout 1m
        printf 'cat /sys/block/*/sd?1/../device/wwid; echo E""ND\r' | timeout 5 playpen console >/dev/null || true
        playpen console --until END --timeout 1m"#;
    let booted = step(shell, node, look).await;
    assert!(booted.contains("booted from disk") && booted.contains(&wwn.replace("0x", "naa.")), "{booted}");
    assert_eq!(booted.matches("naa.").count(), 1, "another disk has been written:\n{booted}");
}

/// One node's life.
async fn provision(shell: &Shell, node: &str) {
    let step = async |script: &str| step(shell, node, script).await;
    let found = step(
        "baremetal node manage $node --wait >&2; baremetal node inspect $node --wait >&2
        baremetal node inventory save $node | jq -c '[.inventory.disks[].wwn] | [length, index(\"0x5000c50015ea71ac\") != null]'",
    );
    assert_eq!(found.await, "[2,true]\n");

    deploy(shell, node, WWN).await;

    let cleaned = step(
        "baremetal node undeploy $node --wait; playpen boot hdd; playpen power off; playpen power on
        playpen console --until 'no disk booted' --timeout 2m >/dev/null; baremetal node show $node -f value -c provision_state",
    );
    assert!(cleaned.await.ends_with("available\n"));
}

/// A host on which Ironic runs, and has the guest's image.
async fn start_ironic() -> (Shell, Program) {
    let mut shell = host(&std::fs::read_to_string(repository("examples/ironic/lab.yaml")).unwrap()).await;
    shell.set("OS_AUTH_TYPE", "none");
    shell.set("OS_ENDPOINT", "http://172.22.0.1:6385");
    let agent = Program::start(std::process::Command::new(repository("hack/agent"))).wait().await.success();
    let ironic = shell.start(&[repository("examples/ironic/serve.sh").to_str().unwrap(), agent.trim()]);
    let drivers = async || shell.script("curl -fsS $OS_ENDPOINT/v1/drivers").await.stdout;
    eventually("Ironic is up", async || when(drivers().await, |listed| listed.contains("redfish"))).await;
    std::fs::copy(guest_media(Architecture::Amd64).await.join("disk.img"), shell.path("http/disk.img"))
        .unwrap();
    (shell, ironic)
}

#[tokio::test]
async fn ironic_inspects_deploys_and_cleans_one_machine_over_ipxe_and_one_over_virtual_media() {
    let (shell, ironic) = start_ironic().await;
    let enrol = "playpen up --local --lab lab.yaml
        playpen inventory -o ironic >nodes.json; baremetal create nodes.json
        baremetal node set node-1 --boot-interface \"$(playpen inventory -o ironic --virtual-media | jq -r '.nodes[1].boot_interface')\"";
    shell.script(enrol).await.success();
    tokio::join!(provision(&shell, "node-0"), provision(&shell, "node-1"));

    let log = shell.script("playpen log -m node-0; echo SECOND; playpen log -m node-1").await.success();
    let (first, second) = log.split_once("SECOND").unwrap();
    assert!(
        first.contains("Pxe")
            && !first.contains(".iso")
            && second.contains(".iso")
            && !second.contains("Pxe"),
        "{log}"
    );
    drop(ironic);
    down(&shell).await;
}

async fn deploy_with_ipmi(shell: &Shell) {
    assert_eq!(
        step(
            shell,
            "node-0",
            "baremetal node manage $node --wait >&2; baremetal node show $node -f value -c driver"
        )
        .await,
        "ipmi\n"
    );
    deploy(shell, "node-0", WWN).await;
}

/// The firmware, a BIOS setting and a RAID 1, each by one of Ironic's own steps. Then a deployment to that volume.
async fn service_with_redfish(shell: &Shell) {
    let step = async |script: &str| step(shell, "node-1", script).await;
    let clean = r#"baremetal node manage $node --wait >&2
        echo 'bmc 3.2' >http/bmc.bin; echo anything >http/bios.bin
        baremetal node set $node --target-raid-config '{"logical_disks": [{"size_gb": "MAX", "raid_level": "1", "controller": "1", "physical_disks": ["1", "2"]}]}'
        baremetal node clean $node --wait --clean-steps '[
          {"interface": "raid", "step": "create_configuration"},
          {"interface": "bios", "step": "apply_configuration", "args": {"settings": [{"name": "TpmState", "value": "Disabled"}]}}
        ]' >&2"#;
    step(clean).await;
    let update = r#"baremetal node clean $node --wait --clean-steps '[{"interface": "firmware", "step": "update", "args": {"settings": [
          {"component": "bmc", "url": "http://172.22.0.1:8080/bmc.bin", "wait": 10},
          {"component": "bios", "url": "http://172.22.0.1:8080/bios.bin"}
        ]}}]' >&2
        curl -fsS -H 'X-OpenStack-Ironic-API-Version: latest' $OS_ENDPOINT/v1/nodes/$node/firmware |
          jq -c '.firmware | map(.current_version) | sort'
        baremetal node bios setting show $node TpmState -f value -c value
        baremetal node show $node -f json | jq -c '.raid_config.logical_disks | map([.raid_level, .size_gb])'"#;
    assert_eq!(step(update).await, "[\"0.2.0\",\"3.2.0\"]\nDisabled\n[[\"1\",5]]\n");

    let identify = r#"curl -fsSk -u "$(playpen inventory | jq -r '.machines[1].bmc | "\(.username):\(.password)"')" \
        https://172.22.0.102/redfish/v1/Systems/1/Storage/1/Volumes/1 | jq -j '.Identifiers[0].DurableName | ascii_downcase'"#;
    deploy(shell, "node-1", &format!("0x{}", step(identify).await)).await;
}

#[tokio::test]
async fn ironic_deploys_with_ipmi_and_with_redfish_reads_sensors_builds_a_raid_sets_the_bios_and_updates_firmware()
 {
    let (shell, ironic) = start_ironic().await;
    let enrol = "playpen up --local --lab lab.yaml
        jq -s '{nodes: [.[0].nodes[0], .[1].nodes[1]]}' <(playpen inventory -o ironic --ipmi) <(playpen inventory -o ironic) >nodes.json
        baremetal create nodes.json";
    shell.script(enrol).await.success();
    tokio::join!(deploy_with_ipmi(&shell), service_with_redfish(&shell));

    let log = ironic.output();
    for (protocol, readings) in [
        ("ipmi", ["CPU Temp", "Fan 4", "PSU 2 Status"]),
        ("redfish", ["reading_celsius", "RPM", "line_input_voltage"]),
    ] {
        let sent = log
            .lines()
            .rfind(|line| line.contains(&format!("hardware.{protocol}.metrics")))
            .unwrap_or_default();
        assert!(readings.iter().all(|reading| sent.contains(reading)), "{protocol}: {sent}");
    }
    drop(ironic);
    down(&shell).await;
}
