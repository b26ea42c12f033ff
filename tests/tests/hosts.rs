//! Hosts that come and go, on a real Kubernetes. node2 is a spare, which has not joined.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

use playpen_tests::{
    Cluster, Exit,
    contract::{
        Site,
        control_planes::{Plane, versions},
    },
    eventually, request, request_in, when,
};
use serde_json::{Value, json};

async fn hosts(cluster: &Cluster, words: &str) -> Exit {
    cluster.admin.script(&format!("playpen hosts {words}")).await
}

/// Waits until `playpen hosts list` shows these fields for the host.
async fn listed(cluster: &Cluster, name: &str, fields: Value) {
    let matches = |host: &Value| {
        host["name"] == name && fields.as_object().unwrap().iter().all(|(key, value)| host[key] == *value)
    };
    let probe = async || {
        when(hosts(cluster, "list -o json").await.json(), |all| all.as_array().unwrap().iter().any(matches))
    };
    eventually(&format!("{name} is listed with {fields}"), probe).await;
}

/// Runs an invite's command on the spare. Its checks of the kernel would load modules into the host's.
async fn join(invite: &Value, seconds: u32) -> Exit {
    let command =
        format!("timeout {seconds} {} --skip-phases=preflight --v=1", invite["command"].as_str().unwrap());
    Cluster::start_inside("node2", &["sh", "-c", &command]).wait().await
}

async fn only_a_live_invite_joins_a_host(cluster: &Cluster) {
    hosts(cluster, "invite --ttl 8d").await.failure(1, &["7 days"]);
    cluster.shell.script("playpen hosts invite").await.failure(1, &["alice", "403"]);
    let revoked = hosts(cluster, "invite -o json").await.json();
    let live = hosts(cluster, "invite --ttl 7d -o json").await.json();
    let end: jiff::Timestamp = revoked["expiresAt"].as_str().unwrap().parse().unwrap();
    assert!((50..=60).contains(&end.duration_since(jiff::Timestamp::now()).as_mins()));
    let id = revoked["id"].as_str().unwrap();
    hosts(cluster, &format!("invite revoke {id}")).await.success();
    hosts(cluster, &format!("invite revoke {id}")).await.failure(1, &["no invite"]);
    assert_eq!(
        hosts(cluster, "invite list -o json").await.json(),
        json!([{"id": live["id"], "expiresAt": live["expiresAt"]}])
    );

    join(&revoked, 12).await.failure(124, &["could not find a JWS signature"]);
    assert_eq!(cluster.kubectl("get nodes --output=name").await, "node/node1\n");
    join(&live, 200).await.success();
    let architecture = playpen_api::Architecture::host().unwrap();
    listed(cluster, "node2", json!({"ready": true, "address": "10.77.0.12", "architecture": architecture}))
        .await;
}

async fn a_drain_waits_for_a_live_claim(cluster: &Cluster) {
    let work = "playpen run -- sh -c 'echo up; until [ -e go ]; do sleep 0.2; done; playpen power'";
    let mut job = cluster.shell.start(&["sh", "-c", work]);
    job.printed("up\n").await;
    listed(cluster, "node2", json!({"idle": 2, "claimed": 1})).await;
    hosts(cluster, "remove node2").await.failure(1, &["1 live claim", "drain node2"]);
    listed(cluster, "node2", json!({"cordoned": false})).await;

    let impatient = hosts(cluster, "drain node2 --timeout 1s").await;
    impatient.failure(1, &["waiting: 1 claim(s) on node2", "--force"]);
    assert_eq!(impatient.stdout, "2 idle machine(s) moved; claims: 0 finished, 0 forced, 1 left\n");
    hosts(cluster, "uncordon node1").await.success();
    listed(cluster, "node1", json!({"idle": 2})).await;

    let mut drain = cluster.admin.start(&["playpen", "hosts", "drain", "node2", "-o", "json"]);
    drain.printed("waiting").await;
    std::fs::write(cluster.shell.path("go"), "").unwrap();
    assert_eq!(job.wait().await.success(), "up\noff\n");
    assert_eq!(drain.wait().await.json(), json!({"moved": 0, "finished": 1, "forced": 0, "remaining": 0}));
}

#[tokio::test]
async fn a_host_joins_with_an_invite_receives_machines_is_drained_and_leaves() {
    let cluster = Cluster::open().await;
    only_a_live_invite_joins_a_host(&cluster).await;
    hosts(&cluster, "cordon node1").await.success();
    listed(&cluster, "node1", json!({"cordoned": true, "unschedulable": false, "idle": 0})).await;
    a_drain_waits_for_a_live_claim(&cluster).await;
    cluster.at_rest(2).await;
    hosts(&cluster, "remove node2").await.success();
    assert_eq!(cluster.kubectl("get nodes --output=name").await, "node/node1\n");
    hosts(&cluster, "cordon node2").await.failure(1, &["node2", "not found"]);
    cluster.close().await;
}

#[tokio::test]
async fn either_cordon_stops_the_handing_out_and_a_forced_drain_says_why() {
    let cluster = Cluster::open().await;
    let asked = request_in("runner-amd64", "forced");
    cluster.shell.script("playpen hosts cordon node1").await.failure(1, &["alice", "403"]);
    cluster.kubectl("cordon node1").await;
    cluster.alice.pool(|pool| pool["cordoned"] == 2).await;
    assert!(hosts(&cluster, "uncordon node1").await.stderr.contains("kubectl uncordon node1"));
    assert!(hosts(&cluster, "list").await.success().contains("Ready,SchedulingDisabled"));
    cluster.alice.post("allocs", &request("refused")).await.refused(503, &["on a cordoned node"]);
    cluster.kubectl("uncordon node1").await;

    cluster.alice.claim(&asked).await;
    assert_eq!(hosts(&cluster, "drain node1 --force -o json").await.json()["forced"], 1);
    cluster.alice.post("allocs", &asked).await.refused(410, &["host node1 was drained", "admin"]);
    listed(&cluster, "node1", json!({"idle": 0, "claimed": 0})).await;
    let mut stray = cluster.get("claims").await["items"][0].take();
    stray["metadata"] = json!({"name": "0".repeat(64), "namespace": "default"});
    stray["status"]["phase"] = "Bound".into();
    cluster.apply(&stray).await;
    hosts(&cluster, "drain node1 --force").await.failure(1, &["does not know claim", "namespace default"]);
    cluster.kubectl("delete claims --all --namespace=default").await;
    hosts(&cluster, "uncordon node1").await.success();
    cluster.alice.release("forced").await;
    cluster.close().await;
}

async fn renumber(cluster: &Cluster, old: &str, new: &str) {
    let change = format!("ip address del {old}/24 dev eth0 && ip address add {new}/24 dev eth0");
    Cluster::inside("node1", &["sh", "-c", &change]).await;
    let patch = json!({"status": {"addresses": [{"type": "ExternalIP", "address": new}]}});
    cluster.kubectl(&format!("patch node node1 --subresource=status --patch={patch}")).await;
    listed(cluster, "node1", json!({"address": new})).await;
}

#[tokio::test]
async fn when_a_nodes_address_changes_new_claims_get_the_new_one_and_their_certificates_verify() {
    let old = "198.51.100.11";
    let new = "198.51.100.61";
    let version = versions().pop().unwrap();
    let cluster = Cluster::open().await;
    cluster.install(&format!("controlPlane.versions={{{version}}},controlPlane.count=1")).await;
    // Both are warm, and have their certificates, before the change.
    cluster
        .alice
        .pool_named(&format!("control-plane-{version}").replace('.', "-"), |pool| pool["ready"] == 1)
        .await;
    cluster.alice.pool_at_rest().await;
    renumber(&cluster, old, new).await;

    let ask = r#"curl -fsS -o /dev/null --cacert "$PLAYPEN_REDFISH_CA" "$PLAYPEN_REDFISH_URL/redfish/v1"; cat "$PLAYPEN_ALLOC""#;
    let machine = cluster.shell.run(&["playpen", "run", "--", "sh", "-ec", ask]).await;
    let plane = Plane::claim(&cluster, "plane", None).await;
    let reached = plane.kubectl("get namespace default").await;
    renumber(&cluster, new, old).await;
    assert_eq!([&machine.json()["endpoint"]["host"], &plane.answer["endpoint"]["host"]], [new; 2]);
    reached.success();
    cluster.alice.release("plane").await;
    cluster.install("").await;
    cluster.close().await;
}
