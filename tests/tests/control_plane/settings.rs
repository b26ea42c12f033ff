//! A lab file's settings for its control plane.

use std::fs;

use playpen_tests::{
    LocalServer, Shell,
    contract::{Job, Site},
};
use serde_json::{Value, json};

fn node(name: &str, spec: Value, status: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": spec, "status": status})
}

#[tokio::test]
async fn every_setting_shows_in_the_cluster() {
    let server = LocalServer::open_with_control_planes().await;
    let lab = "
        networks: [{name: provision}, {name: data, subnet: 172.30.0.0/24}]
        controlPlane:
          version: 1.33
          network: data
          address: 172.30.0.5
          podSubnet: 10.5.0.0/16
          serviceSubnet: 10.6.0.0/24
          featureGates: {InPlacePodVerticalScaling: false}
          certificateNames: [api.example.com]
          addons: true
          imageRegistry: mirror.example:5000/k8s";
    fs::write(server.shell.path("lab.yaml"), lab).unwrap();
    let job = Job::up(&server.shell, "--lab lab.yaml").await;
    job.apply(node("a", json!({}), json!({}))).await;
    for (script, expected) in [
        ("kubectl version", "Server Version: v1.33"),
        ("playpen join-command", "kubeadm join 172.30.0.5:6443 --token"),
        ("kubectl get endpoints kubernetes", "172.30.0.5:6443"),
        ("kubectl get services -A", "10.6.0.10"),
        ("kubectl get --raw /metrics | grep InPlacePodVerticalScaling.,", "} 0"),
        ("kubectl --tls-server-name api.example.com get --raw /readyz", "ok"),
        ("kubectl get daemonsets -A -o wide", "mirror.example:5000/k8s/kube-proxy:v1.33"),
        ("kubectl wait node a --for jsonpath={.spec.podCIDR} -o yaml", "10.5.0.0/24"),
    ] {
        let said = job.run(script).await.success();
        assert!(said.contains(expected), "{script}: {said}");
    }
    job.down("").await;

    let unknown = "playpen run --lab <(echo 'controlPlane: {featureGates: {NoSuchGate: true}}') -- true";
    server.shell.script(unknown).await.failure(125, &["NoSuchGate"]);
    server.close().await;
}

#[tokio::test]
async fn it_is_a_host_on_a_bridge() {
    let shell = Shell::isolated().await;
    shell.script("ip link add br0 up type bridge; ip address add 172.22.0.1/24 dev br0").await.success();
    let job =
        Job::up(&shell, "--local --lab <(echo '{networks: [{bridge: br0}], controlPlane: true}')").await;
    assert!(job.run("playpen join-command").await.success().starts_with("kubeadm join 172.22.0.100:6443 "));
    job.run(r#"cp "$KUBECONFIG" admin"#).await.success();
    assert_eq!(shell.script("kubectl --kubeconfig admin get --raw /readyz").await.success(), "ok");

    let mut web = shell.start(&["python3", "-um", "http.server", "--bind", "172.22.0.1", "8080"]);
    web.printed("Serving").await;
    job.apply(node(
        "host",
        json!({}),
        json!({"addresses": [{"type": "InternalIP", "address": "172.22.0.1"}]}),
    ))
    .await;
    job.run("kubectl get --raw /api/v1/nodes/host:8080/proxy/").await.success();
    web.printed("172.22.0.100 - - ").await;

    let mut own = job.start("exec python3 -um http.server 8081");
    own.printed("Serving").await;
    shell.script("curl -sS 172.22.0.100:8081").await.failure(7, &["connect"]);
    job.down("").await;
}

#[tokio::test]
async fn late_settings_wipe_nothing_and_wrong_ones_leave_no_claim() {
    let server = LocalServer::open_with_control_planes().await;
    let shell = &server.shell;
    let alloc = |settings: &str| {
        format!("playpen alloc --key k -o kubeconfig --lab <(echo 'controlPlane: {settings}')")
    };
    shell.script(&alloc("{featureGates: {NoSuchGate: true}}")).await.failure(1, &["NoSuchGate"]);
    server.caller.claims(0).await;
    shell
        .script(&format!("{} >own; kubectl --kubeconfig own create configmap kept", alloc("true")))
        .await
        .success();
    shell.script(&alloc("{podSubnet: 10.5.0.0/16}")).await.failure(1, &["may hold data"]);
    let release = "kubectl --kubeconfig own get configmap kept; playpen dealloc --key k; playpen dealloc --key k/control-plane";
    shell.script(release).await.success();
    server.close().await;
}

#[tokio::test]
async fn a_snapshot_is_saved_only_if_it_can_be_restored_and_a_file_gets_a_new_cluster() {
    let server = LocalServer::open_with_control_planes().await;
    let job = Job::up(&server.shell, "--control-plane").await;
    let edit =
        "kubectl config set-credentials alice --token none; playpen join-command >join; stat -c %a join >&2";
    assert_eq!(job.run(edit).await.stderr, "600\n");
    job.apply(node("odd", json!({"podCIDR": "10.1.0.0/24"}), json!({}))).await;
    job.run("playpen snapshot save one").await.failure(1, &["odd", "podCIDR outside"]);
    job.run("kubectl delete node odd; playpen snapshot save one; playpen snapshot export one lab.snapshot")
        .await
        .success();
    job.down("").await;

    let job = Job::up(&server.shell, "--control-plane --from lab.snapshot").await;
    let rewind = "kubectl create configmap later; playpen snapshot restore one; kubectl get configmap later";
    job.run(rewind).await.failure(1, &["not found"]);
    job.down("").await;
    server.close().await;
}
