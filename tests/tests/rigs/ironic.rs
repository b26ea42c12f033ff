//! Ironic itself, from enrolment to cleaning.

use playpen_api::Architecture;
use playpen_tests::{Shell, eventually, guest_media, repository, when};

use crate::{down, host};

const WWN: &str = "0x5000c50015ea71ac";

/// One node's life. Each step that boots the agent takes an emulated machine minutes.
async fn provision(shell: &Shell, node: &str) {
    let step = async |script: &str| {
        let script = format!(
            "export PLAYPEN_MACHINE={node}; node={node}
            trap '[ $? = 0 ] || {{ baremetal node show $node -c last_error; timeout 2 playpen console --history | tail -n 60; }}' EXIT
            {script}"
        );
        shell.start(&["bash", "-euo", "pipefail", "-c", &script]).wait_long().await.success()
    };
    let found = step(
        "baremetal node manage $node --wait >&2; baremetal node inspect $node --wait >&2
        baremetal node inventory save $node | jq -c '[.inventory.disks[].wwn] | [length, index(\"0x5000c50015ea71ac\") != null]'",
    );
    assert_eq!(found.await, "[2,true]\n");

    step(&format!(
        r#"baremetal node provide $node --wait
        baremetal node set $node --property 'root_device={{"wwn": "{WWN}"}}' --instance-info image_disk_format=raw \
          --instance-info image_source=http://172.22.0.1:8080/disk.img \
          --instance-info image_checksum="$(sha256sum <http/disk.img | cut -d' ' -f1)"
        baremetal node deploy $node --wait"#
    ))
    .await;
    let booted = step(
        r#"playpen console --until 'playpen-guest: ready' --timeout 4m; playpen console --until '# ' --timeout 1m
        printf 'cat /sys/block/*/sd?1/../device/wwid; echo E""ND\r' | timeout 5 playpen console >/dev/null || true
        playpen console --until END --timeout 1m"#,
    );
    let booted = booted.await;
    assert!(booted.contains("booted from disk") && booted.contains(&WWN.replace("0x", "naa.")), "{booted}");
    assert_eq!(booted.matches("naa.").count(), 1, "another disk has been written:\n{booted}");

    let cleaned = step(
        "baremetal node undeploy $node --wait; playpen boot hdd; playpen power off; playpen power on
        playpen console --until 'no disk booted' --timeout 2m >/dev/null; baremetal node show $node -f value -c provision_state",
    );
    assert!(cleaned.await.ends_with("available\n"));
}

#[tokio::test]
async fn ironic_inspects_deploys_and_cleans_one_machine_over_ipxe_and_one_over_virtual_media() {
    let mut shell = host(&std::fs::read_to_string(repository("examples/ironic/lab.yaml")).unwrap()).await;
    shell.set("OS_AUTH_TYPE", "none");
    shell.set("OS_ENDPOINT", "http://172.22.0.1:6385");
    let agent = playpen_tests::Program::start(std::process::Command::new(repository("hack/agent")))
        .wait()
        .await
        .success();
    let ironic = shell.start(&[repository("examples/ironic/serve.sh").to_str().unwrap(), agent.trim()]);
    let drivers = async || shell.script("curl -fsS $OS_ENDPOINT/v1/drivers").await.stdout;
    eventually("Ironic is up", async || when(drivers().await, |listed| listed.contains("redfish"))).await;
    std::fs::copy(guest_media(Architecture::Amd64).await.join("disk.img"), shell.path("http/disk.img"))
        .unwrap();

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
