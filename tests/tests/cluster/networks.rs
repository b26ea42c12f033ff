//! Clusters whose networks do not let everything reach everything.

use playpen_api::{host::Device, labels};
use playpen_tests::{Cluster, contract::Site, eventually, repository, request, when};
use serde_json::{Value, json};

const INTERNAL_IP: &str = "10.77.0.11";

#[tokio::test]
async fn a_caller_in_a_pod_is_sent_to_the_nodes_internal_address_whatever_its_credentials() {
    let cluster = Cluster::open().await;
    let kubeconfig = format!("--from-file=alice={}", Cluster::file("alice.kubeconfig").display());
    cluster.try_kubectl(&["create", "configmap", "job", &kubeconfig]).await.success();
    cluster
        .kubectl("create clusterrolebinding job --clusterrole=playpen-user --serviceaccount=playpen:default")
        .await;
    let container = json!({
        "name": "job",
        "image": cluster.operators().await[0]["spec"]["containers"][0]["image"],
        "command": ["sleep", "infinity"],
        "securityContext": {"runAsUser": 0, "capabilities": {"add": ["NET_ADMIN", "SYS_ADMIN"]}},
        "resources": {"limits": {Device::Tun.resource(): "1"}},
        "volumeMounts": [{"name": "job", "mountPath": "/job"}],
    });
    let volume = json!({"name": "job", "configMap": {"name": "job"}});
    let spec = json!({"containers": [container], "volumes": [volume], "terminationGracePeriodSeconds": 1});
    let metadata = json!({"name": "job", "namespace": "playpen"});
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await;
    cluster.kubectl("wait --for=condition=Ready --timeout=3m pod/job").await;
    let playpen = async |words: &str| cluster.kubectl(&format!("exec job -- playpen {words}")).await;

    // The server can tell from the pod's own token, so this holds for curl too.
    let answer: Value = serde_json::from_str(&playpen("alloc --key own").await).unwrap();
    assert_eq!([&answer["endpoint"]["host"], &answer["machines"][0]["endpoint"]["host"]], [INTERNAL_IP; 2]);
    playpen("dealloc --key own").await;

    let report = playpen("doctor --kubeconfig /job/alice").await;
    assert!(
        report.lines().any(|line| line.starts_with("ok       tunnel") && line.ends_with(INTERNAL_IP)),
        "{report}"
    );
    let named = playpen("alloc --kubeconfig /job/alice --key named --endpoint 192.0.2.9 -o wg-quick").await;
    assert!(named.contains("Endpoint = 192.0.2.9:"));
    playpen("dealloc --kubeconfig /job/alice --key named").await;
    let outside = cluster.shell.script("playpen alloc --key outside -o wg-quick").await.success();
    assert!(outside.contains("Endpoint = 198.51.100.11:"));
    cluster.alice.release("outside").await;

    cluster.kubectl("delete pod/job configmap/job clusterrolebinding/job").await;
    cluster.close().await;
}

#[tokio::test]
async fn the_operator_serves_from_its_nodes_network_and_can_be_upgraded_there() {
    let cluster = Cluster::open().await;
    for ttl in ["2h", "3h"] {
        let values = format!("--set=operator.hostNetwork=true,operator.replicas=1,ttl={ttl}");
        cluster.helm(&repository("manifests/chart"), &["--reuse-values", &values]).await;
        cluster.kubectl("rollout status --timeout=3m deployment/playpen-operator").await;
    }
    let is_on_node = |pods: &Vec<Value>| pods.len() == 1 && pods[0]["status"]["podIP"] == INTERNAL_IP;
    eventually("the one replica is on the node's network", async || {
        when(cluster.operators().await, is_on_node)
    })
    .await;
    cluster.alice.claim(&request("k")).await;
    cluster.alice.release("k").await;
    let control = cluster.get("networkpolicy playpen-runners").await["spec"]["ingress"][1].take();
    assert_eq!(control, json!({"ports": [{"protocol": "TCP", "port": 9443}]}));
    cluster.install("").await;
    cluster.close().await;
}

/// Cilium does not run here. Its settings do, and an address at which no host port answers.
#[tokio::test]
async fn the_doctor_points_at_cilium_when_no_host_port_answers() {
    let cluster = Cluster::open().await;
    let settings = "--namespace=kube-system configmap cilium-config";
    cluster.kubectl(&format!("create {settings} --from-literal=kube-proxy-replacement=false")).await;
    cluster.kubectl(&format!("annotate node node1 {}=198.51.100.1", labels::ENDPOINT_ADDRESS)).await;
    let doctor = "PLAYPEN_FIRMWARE_DIR=/nowhere playpen doctor";
    let (admin, user) = tokio::join!(cluster.admin.script(doctor), cluster.shell.script(doctor));
    cluster.kubectl(&format!("annotate node node1 {}-", labels::ENDPOINT_ADDRESS)).await;
    cluster.kubectl(&format!("delete {settings}")).await;
    for (report, check) in [(admin.stdout, "FAILED   host ports"), (user.stdout, "FAILED   tunnel")] {
        let tells = |line: &str| line.starts_with(check) && line.contains("cni.chainingMode=portmap");
        assert!(report.lines().any(tells), "{report}");
    }
    cluster.close().await;
}
