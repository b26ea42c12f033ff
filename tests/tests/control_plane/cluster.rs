//! Control planes of two versions, on a real Kubernetes.

use std::fs;

use kube::config::Kubeconfig;
use playpen_api::labels;
use playpen_tests::{
    Cluster,
    contract::{
        Site,
        control_planes::{Plane, versions},
    },
    eventually, guest_node, when,
};
use serde_json::{Value, json};

mod contract {
    playpen_tests::control_plane_tests!(playpen_tests::Cluster);
}

#[tokio::test]
async fn a_warm_pod_is_unprivileged_and_the_parent_cluster_never_sees_its_credentials() {
    let cluster = Cluster::open_with_control_planes().await;
    let newest = versions().pop().unwrap();
    cluster.install(&format!("controlPlane.versions={{{newest}}},controlPlane.count=1")).await;
    let is_warm =
        |all: &Value| all["pools"][2]["ready"] == 1 && all["pools"][2]["kubernetesVersion"] == newest;
    eventually("one is warm", async || when(cluster.alice.get("capacity").await.json, is_warm)).await;
    let at_once = json!({"idempotencyKey": "warm", "resourceType": "controlPlane"});
    cluster.alice.claim(&at_once).await;
    let plane = Plane::claim(&cluster, "warm", None).await;

    let pod = cluster.get(&format!("pod {}", plane.pod())).await;
    let metadata = &pod["metadata"];
    let port = plane.answer["endpoint"]["apiServerTCPPort"].as_u64().unwrap();
    let shown = [labels::RESOURCE_TYPE, labels::KUBERNETES_VERSION, labels::ALLOCATED, labels::HOST_PORT];
    assert_eq!(
        shown.map(|key| &metadata["labels"][key]),
        ["controlPlane", &newest, "true", &port.to_string()]
    );
    assert!((16443..=16499).contains(&port) && pod["spec"]["serviceAccountName"] == "playpen-control-plane");
    let note = |key| metadata["annotations"][key].as_str().unwrap();
    assert_eq!(note(labels::CONTROL_PLANE_GUEST_SERVER), "https://192.168.200.1:6443");
    fs::write(cluster.shell.path("public"), note(labels::CONTROL_PLANE_KUBECONFIG)).unwrap();
    cluster
        .shell
        .script("kubectl --kubeconfig=public --token=none get --raw /api")
        .await
        .failure(1, &["logged in"]);

    let exec =
        async |script: &str| cluster.try_kubectl(&["exec", plane.pod(), "--", "bash", "-c", script]).await;
    let rights = exec("grep -hE '^(Uid|CapEff)' /proc/[0-9]*/status | sort -u; ls /var/run/secrets").await;
    assert_eq!(rights.stdout, "CapEff:\t0000000000000000\nUid:\t65532\t65532\t65532\t65532\n");
    // Each of the four programs has one filter more than the pod gives: the one that keeps it on loopback.
    let filters = exec(
        "grep -h Seccomp_filters /proc/self/status $(grep -lE '^Name:.(etcd|kube-)' /proc/[0-9]*/status)",
    )
    .await;
    let filters = Vec::from_iter(filters.success().split_whitespace().flat_map(str::parse::<u32>));
    assert_eq!(filters[1..], [filters[0] + 1; 4]);
    // The pod itself does reach the test, so only Playpen stands in a webhook's way.
    let server = plane.listen_nearby();
    let address = server.local_addr().unwrap();
    exec(&format!("exec 3<>/dev/tcp/{}/{}", address.ip(), address.port())).await.success();
    server.accept().unwrap();

    let user = Kubeconfig::read_from(cluster.shell.path("warm")).unwrap().auth_infos.remove(0).auth_info;
    let key = json!(user)["client-key-data"].take();
    let mut stored = cluster.kubectl("get pods,claims,secrets,configmaps,events,leases -A -o json").await;
    stored += &cluster.kubectl(&format!("logs {}", plane.pod())).await;
    stored += &cluster.kubectl("logs --tail=-1 --selector=app.kubernetes.io/name=playpen-operator").await;
    stored += &exec("cat /var/lib/playpen/*.conf; base64 -w0 /var/lib/playpen/*.key").await.stdout;
    assert!(!stored.contains(key.as_str().unwrap()));

    // An operator that no longer lends this version leaves the claim running, and still answers for it.
    cluster.install("").await;
    plane.kubectl("get namespace default").await.success();
    assert_eq!(cluster.alice.claim(&at_once).await, plane.answer);
    cluster.alice.release("warm").await;
    cluster.close().await;
}

#[tokio::test]
async fn the_example_test_builds_its_lab() {
    let mut cluster = Cluster::open_with_control_planes().await;
    cluster.shell.set("PLAYPEN_GUEST_DIR", guest_node().await);
    let example = std::env::var("PLAYPEN_TEST_EXAMPLE").unwrap();
    let report = cluster.shell.start(&[&example, "--nocapture"]).wait_long().await.success();
    assert!(report.contains(" 1 passed"), "{report}");
    cluster.close().await;
}
