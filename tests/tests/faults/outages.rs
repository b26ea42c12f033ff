//! A replica, the API server, a node or a runner fails.

use playpen_tests::{Cluster, contract::Site, eventually, request, when};

use crate::load::{Pinger, under_load};

async fn leader(cluster: &Cluster) -> String {
    cluster.kubectl("get lease playpen-operator --output=jsonpath={.spec.holderIdentity}").await
}

fn pod_of(identity: &str) -> &str {
    identity.split('_').next().unwrap()
}

#[tokio::test]
async fn the_leader_is_killed_under_load() {
    let cluster = Cluster::open().await;
    let pinger = Pinger::start(&cluster, "3m").await;
    let first = leader(&cluster).await;
    under_load(&cluster, cluster.kill(pod_of(&first))).await;
    assert_ne!(leader(&cluster).await, first);
    pinger.finish().await;
    cluster.serving().await;
    cluster.close().await;
}

#[tokio::test]
async fn a_leader_that_is_told_to_stop_gives_up_the_lease_and_answers_its_waiters() {
    let cluster = Cluster::open().await;
    let first = leader(&cluster).await;
    let pods = cluster.operators().await;
    let index = pods.iter().position(|pod| pod["metadata"]["name"] == pod_of(&first)).unwrap();
    let replica = cluster.replicas(Some("front-proxy-client")).await.remove(index);
    let template = r#"--output=jsonpath=holder={.spec.holderIdentity}{"\n"}"#;
    let mut holders = cluster.admin.start(&[
        "kubectl",
        "get",
        "-n",
        "playpen",
        "lease",
        "playpen-operator",
        "-w",
        template,
    ]);
    holders.printed(&first).await;

    let mut waiter = request("waiter");
    waiter["architecture"] = "arm64".into();
    waiter["waitSeconds"] = 40.into();
    let held = replica.send(http::Method::POST, "allocs", &[("X-Remote-User", "alice")], waiter.to_string());
    let stop = async {
        cluster.alice.claims(1).await;
        cluster.kubectl(&format!("delete pod {}", pod_of(&first))).await;
    };
    tokio::join!(held, stop).0.refused(503, &["number 1 in the queue"]);
    // A Lease that merely ran out would go from one holder straight to the next.
    holders.printed("holder=\nholder=playpen-operator").await;
    cluster.serving().await;
    cluster.alice.release("waiter").await;
    cluster.close().await;
}

#[tokio::test]
async fn the_api_server_restarts_under_load() {
    let cluster = Cluster::open().await;
    let pinger = Pinger::start(&cluster, "3m").await;
    // The lab has process ids of its own, so this finds only the cluster's.
    under_load(&cluster, Cluster::inside("lab", &["sh", "-c", "kill -KILL $(pidof kube-apiserver)"])).await;
    pinger.finish().await;
    cluster.close().await;
}

#[tokio::test]
async fn tunnels_and_leases_outlast_an_operator_that_is_down_but_a_shorter_lease_ends_loudly() {
    let cluster = Cluster::open().await;
    let mut long = Pinger::start(&cluster, "3m").await;
    let mut short = Pinger::start(&cluster, "15s").await;
    cluster.kubectl("scale deployment playpen-operator --replicas=0").await;
    eventually("no replica is left", async || when(cluster.operators().await, Vec::is_empty)).await;
    long.run().printed("waiting").await;
    short.run().wait().await.failure(125, &["the lease ran out"]);
    long.goes_on().await;

    cluster.kubectl("scale deployment playpen-operator --replicas=2").await;
    cluster.serving().await;
    long.finish().await;
    // What is left of the short one is the record that it expired.
    cluster.alice.pool_at_rest().await;
    assert_eq!(cluster.alice.claims(1).await[0]["status"]["phase"], "Expired");
    cluster.kubectl("delete claims --all").await;
    cluster.close().await;
}

#[tokio::test]
async fn a_node_that_is_cut_off_loses_its_claims_and_none_of_its_pods_is_handed_out() {
    let cluster = Cluster::open().await;
    let asked = request("stranded");
    cluster.kubectl("cordon node1").await;
    cluster.kubectl("delete pods --selector=app.kubernetes.io/name=playpen-runner").await;
    cluster.at_rest(2).await;
    assert_eq!(cluster.alice.claim(&asked).await["pod"]["nodeName"], "node2");
    cluster.alice.pool(|pool| pool["ready"] == 2).await;
    cluster.kubectl("uncordon node1").await;
    assert!(cluster.operators().await.iter().any(|pod| pod["spec"]["nodeName"] == "node1"));

    Cluster::inside("lab", &["ip", "link", "set", "node2", "down"]).await;
    // This asks at once, while Kubernetes still takes the node and its two idle pods for healthy.
    let next =
        cluster.shell.script("playpen run --wait 3m -- sh -c 'playpen power; cat $PLAYPEN_ALLOC'").await;
    let probe = async || when(cluster.alice.post("allocs", &asked).await, |answer| answer.code == 410);
    let lost = eventually("the claim is lost", probe).await;
    let pool = cluster.alice.pool(|pool| pool["ready"] == 2).await;
    Cluster::inside("lab", &["ip", "link", "set", "node2", "up"]).await;

    assert!(next.success().contains(r#""nodeName": "node1""#));
    lost.refused(410, &["node2 is not ready"]);
    assert!(pool["terminating"].as_u64() >= Some(2), "{pool}");
    cluster.kubectl("wait --for=condition=Ready --timeout=3m node/node2").await;
    cluster.serving().await;
    cluster.alice.release("stranded").await;
    cluster.close().await;
}

#[tokio::test]
async fn a_killed_runner_answers_410_with_the_reason() {
    let cluster = Cluster::open().await;
    playpen_tests::contract::claims::a_killed_runner_makes_its_claim_answer_410_with_the_reason(&cluster)
        .await;
    cluster.close().await;
}

#[tokio::test]
async fn callers_get_a_nodes_new_address_and_never_its_old_one() {
    let cluster = Cluster::open().await;
    let asked = request("k");
    cluster.alice.claim(&asked).await;
    cluster.kubectl("annotate nodes --all playpen.unbounded-cloud.io/endpoint-address=nat.example").await;
    for replica in cluster.replicas(Some("front-proxy-client")).await {
        let replay = async || {
            replica
                .send(http::Method::POST, "allocs", &[("X-Remote-User", "alice")], asked.to_string())
                .await
                .ok()
        };
        eventually("it has the address", async || {
            when(replay().await, |now| now["endpoint"]["host"] == "nat.example")
        })
        .await;
    }
    let fresh = cluster.alice.claim(&request("fresh")).await;
    cluster.kubectl("annotate nodes --all playpen.unbounded-cloud.io/endpoint-address-").await;
    assert_eq!(fresh["endpoint"]["host"], "nat.example");
    tokio::join!(cluster.alice.release("k"), cluster.alice.release("fresh"));
    cluster.close().await;
}
