//! A provisioner in a pod, on a cluster whose nodes are on a bridge, as those of kind are.

use playpen_api::Architecture;
use playpen_tests::{Cluster, Shell, built, guest_media, repository};
use serde_json::json;

#[tokio::test]
async fn a_pod_on_a_nodes_network_boots_a_machine() {
    let cluster = Cluster::take_turn().await;
    let shell = Shell::default();
    let home = shell.path("").display().to_string();
    let lab =
        "{networks: [{name: nodes, bridge: switch}], machines: [{memory: 512Mi, bmc: {network: nodes}}]}";
    std::fs::write(shell.path("lab.yaml"), lab).unwrap();
    let beside_the_bridge = async |script: &str| {
        let path = format!(
            "PATH={}:{}",
            built("playpen").parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        let words = [
            "env",
            "--chdir",
            &home,
            &format!("HOME={home}"),
            &path,
            "PLAYPEN_KEY=rig",
            "bash",
            "-euc",
            script,
        ];
        Cluster::start_inside("lab", &words).wait().await.success()
    };
    let up = r#"playpen up --local --lab lab.yaml
        playpen inventory >inventory.json; cp "$(jq -r '.machines[0].bmc.caFile' inventory.json)" ca.pem"#;
    beside_the_bridge(up).await;

    // The pod has this host's programs.
    let guest = guest_media(Architecture::Amd64).await;
    let container = json!({
        "name": "provisioner",
        "image": "localhost/busybox:test",
        "command": ["chroot", "/host", repository("tests/tests/rigs/provision.sh"), "eth0", guest, home],
        "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}},
        "volumeMounts": [{"name": "host", "mountPath": "/host", "readOnly": true}],
    });
    let spec = json!({
        "hostNetwork": true,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "containers": [container],
        "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
    });
    let metadata = json!({"name": "provisioner", "namespace": "default"});
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await;

    let said = beside_the_bridge(
        "playpen console --until 'playpen-guest: ready' --timeout 4m || kubectl logs provisioner",
    )
    .await;
    assert!(said.contains("booted from pxe") && said.contains("reached the gateway"), "{said}");
    cluster.kubectl("delete pod --namespace=default provisioner").await;
    assert_eq!(beside_the_bridge("playpen down; ip -brief link | grep -c playpen || true").await, "0\n");
    shell.has_no_lab().await;
}
