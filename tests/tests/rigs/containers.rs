//! A provisioner in a Podman container.

use playpen_api::Architecture;
use playpen_tests::{guest_media, repository};

use crate::{down, host};

/// Podman's own network has the addresses of the first BMC's tunnel.
#[tokio::test]
async fn a_container_on_podmans_network_boots_a_machine() {
    let shell = host("{networks: [{name: lan, bridge: podman0}], machines: [{bmc: {network: lan}}]}").await;
    // Podman keeps files in all of these, which become the test's own. The container has this host's programs.
    let script = r#"for folder in /run /var/lib /var/cache /dev/shm /etc/containers; do mount -t tmpfs none $folder; done
        # crun refuses a host that has both versions of cgroups, even though it is to use neither.
        umount --quiet /sys/fs/cgroup/unified || true
        podman() { command podman --storage-driver=vfs --network-backend=netavark --runtime=crun --cgroup-manager=cgroupfs --events-backend=none "$@"; }
        mkdir -p root/{usr,etc} shared; cp /etc/{passwd,group} root/etc
        for link in bin sbin lib lib64; do ln -s usr/$link root/$link; done
        podman run --detach --name provisioner --cgroups=disabled --ulimit=nofile=1024 --ulimit=nproc=1024 --cap-add=NET_ADMIN,NET_RAW \
          -v /usr:/usr:ro -v "$0":/guest:ro -v "$1":/provision.sh:ro -v "$PWD/shared":/shared --rootfs "$PWD/root" sleep 600
        trap 'podman rm --force --time=0 provisioner' EXIT

        playpen up --local --lab lab.yaml
        playpen inventory >shared/inventory.json; cp "$(jq -r '.machines[0].bmc.caFile' shared/inventory.json)" shared/ca.pem
        podman exec provisioner /provision.sh eth0 /guest /shared || playpen down &
        playpen console --until 'playpen-guest: ready' --timeout 4m
        playpen down"#;
    let paths = [guest_media(Architecture::Amd64).await, repository("tests/tests/rigs/provision.sh")];
    let paths = paths.each_ref().map(|path| path.to_str().unwrap());
    let said = shell
        .run(
            &[
                &["unshare", "--mount-proc", "--pid", "--fork", "--kill-child", "bash", "-euc", script],
                &paths[..],
            ]
            .concat(),
        )
        .await
        .success();
    for wanted in ["powered on from 10.88.0.2", "address 10.88.0.10", "reached the gateway 10.88.0.2"] {
        assert!(said.contains(wanted), "no {wanted} in {said}");
    }
    down(&shell).await;
}
