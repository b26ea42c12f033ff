//! What an administrator sees and does with kubectl.

use http::Method;
use playpen_api::Architecture;
use playpen_tests::{Claimed, Cluster, contract::Site, eventually, request, when};
use serde_json::json;

#[tokio::test]
async fn a_claim_shows_in_its_pod_in_kubectl_and_in_events_but_its_secrets_nowhere() {
    let cluster = Cluster::open().await;
    let asked = request("the-raw-key");
    let answer = cluster.alice.claim(&asked).await;
    let text = |path: &str| answer.pointer(path).unwrap().as_str().unwrap();
    assert_eq!((text("/endpoint/host"), &answer["wireGuard"]["mtu"]), ("198.51.100.11", &json!(1450 - 80)));

    let pod = cluster.get(&format!("pod {}", text("/pod/name"))).await;
    let ours = |kind: &str, name: &str| {
        pod["metadata"][kind][format!("playpen.unbounded-cloud.io/{name}")].as_str().unwrap()
    };
    let labels = ["allocated", "architecture", "resource-type", "host-port"].map(|name| ours("labels", name));
    assert_eq!(labels, ["true", "amd64", "runner", &answer["endpoint"]["wireGuardUDPPort"].to_string()]);
    assert_eq!(ours("annotations", "client-wireguard-public-key"), asked["wireGuardPublicKey"]);
    assert_eq!(ours("annotations", "server-wireguard-public-key"), text("/wireGuard/serverPublicKey"));
    assert_eq!(ours("annotations", "redfish-cert-pem"), text("/redfish/certPEM"));
    assert_eq!(ours("annotations", "idempotency-key-hash"), text("/claim/name"));
    assert_eq!(ours("annotations", "request-hash").len(), 64);
    ours("annotations", "claimed-at").parse::<jiff::Timestamp>().unwrap();
    assert_eq!(pod["spec"]["automountServiceAccountToken"], false);
    let security = &pod["spec"]["containers"][0]["securityContext"];
    assert!(security["privileged"].is_null());
    assert_eq!(security["capabilities"]["add"], json!(["NET_ADMIN", "NET_BIND_SERVICE"]));

    let table = cluster.kubectl("get claims").await;
    assert!(
        ["alice", "Bound", text("/pod/name"), text("/claim/expiresAt")]
            .iter()
            .all(|cell| table.contains(cell)),
        "{table}"
    );
    let events = format!("events --for=claim/{}", text("/claim/name"));
    eventually("there is an Event", async || {
        when(cluster.kubectl(&events).await, |all| all.contains("bound to pod"))
    })
    .await;

    // A pod has no log until it has started, and the claimed one's replacement is new.
    cluster.alice.pool(|pool| pool["ready"] == 2).await;
    let everything = cluster.kubectl("get claims,pods,events,leases,configmaps --output=json").await
        + &cluster.kubectl("logs --tail=-1 --selector=app.kubernetes.io/name").await;
    assert!(everything.contains("claim Bound"));
    assert!(!everything.contains("the-raw-key") && !everything.contains(text("/redfish/password")));

    cluster.alice.release("the-raw-key").await;
    cluster.kubectl(&format!("wait --for=delete --timeout=3m pod/{}", text("/pod/name"))).await;
    cluster.close().await;
}

#[tokio::test]
async fn a_claimed_pod_cannot_be_evicted_and_an_idle_one_is_replaced() {
    let cluster = Cluster::open().await;
    let admin = Cluster::user("admin").await;
    let pods = cluster.runners().await;
    let claimed = cluster.alice.claim(&request("k")).await["pod"]["name"].take();
    for name in pods.iter().map(|pod| pod["metadata"]["name"].as_str().unwrap()) {
        let (code, safe) = if claimed == name { (429, "false") } else { (201, "true") };
        let annotations = &cluster.get(&format!("pod {name}")).await["metadata"]["annotations"];
        assert_eq!(annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"], safe);
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let path = format!("/api/v1/namespaces/playpen/pods/{name}/eviction");
        let answer = admin
            .send(Method::POST, &path, &[("content-type", "application/json")], eviction.to_string())
            .await;
        assert_eq!(answer.code, code, "{}", answer.json);
    }
    cluster.alice.release("k").await;
    cluster.close().await;
}

#[tokio::test]
async fn an_arm64_request_on_amd64_nodes_says_that_no_node_fits() {
    let cluster = Cluster::open().await;
    let mut asked = request("k");
    asked["architecture"] = "arm64".into();
    asked["waitSeconds"] = 1.into();
    let probe = async || {
        when(cluster.alice.post("allocs", &asked).await, |now| now.json.to_string().contains("unschedulable"))
    };
    eventually("the scheduler has spoken", probe)
        .await
        .refused(503, &["no arm64 machine is ready", "node affinity/selector"]);
    cluster.alice.release("k").await;
    cluster.close().await;
}

#[tokio::test]
async fn an_arm64_pool_runs_emulated_on_amd64_nodes_if_told_to_even_where_kvm_is_required() {
    let cluster = Cluster::open().await;
    cluster.install("runner.arm64NodeArchitecture=amd64,runner.requireKVM=true,runner.amd64Count=0").await;
    let claimed = Claimed::new(&cluster.alice, Architecture::Arm64).await;
    claimed.script("playpen power on; playpen console --until 'Start PXE' --timeout 3m").await.success();
    assert_eq!(claimed.get("/Processors/1").await["InstructionSet"], "ARM-A64");
    let pod = cluster.get(&format!("pod {}", claimed.lab.allocation().pod.name)).await;
    assert!(pod["spec"]["containers"][0]["securityContext"]["privileged"].is_null());
    claimed.release().await;
    cluster.install("").await;
    cluster.close().await;
}
