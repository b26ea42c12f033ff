//! `helm upgrade`, under a machine that is in use.

use playpen_api::{host::Device, labels};
use playpen_tests::{
    Caller, Cluster, contract::Site, eventually, pool, repository, request, request_in, when,
};
use serde_json::{Value, json};

use crate::{add_release, released};

/// What the administrator has set, before and after. The release cannot run here without the first.
const VALUES: &str = "runner.requireKVM=false,runner.amd64Count=1,quotas={user:alice=2}";

/// It fails if the BMC is silent for long, or the machine goes off.
const JOB: &str = "released power on; echo started
    until [ -e finish ]; do released power | grep -qi on; sleep 1; done";

fn is_from_release(pod: &Value) -> bool {
    pod["spec"]["containers"][0]["image"].as_str().unwrap().starts_with("localhost/released/")
}

#[tokio::test]
async fn claims_pools_tokens_and_quotas_of_the_release_go_on_and_its_idle_runners_are_replaced() {
    let cluster = Cluster::take_turn().await;
    let alice = &cluster.alice;
    let shell = &cluster.shell;
    add_release(shell).await;
    add_release(&cluster.admin).await;
    let chart = released("source/manifests/chart");
    cluster.install_from(&chart, &format!("{VALUES},image.registry=localhost/released")).await;
    cluster
        .apply(&pool("kept", json!({"machine": {"memory": "256Mi"}, "kvm": {"source": "optional"}})))
        .await;
    let stuck = json!({"kvm": {"source": "hostDevice"}, "placement": {"nodeSelector": {"no": "node"}}});
    cluster.apply(&pool("privileged", stuck)).await;
    cluster.kubectl("wait --for=condition=Ready --timeout=3m pool/kept").await;
    cluster.admin.script("released tokens create nightly --pool kept >nightly").await.success();

    // One machine is in use throughout, under a lease that has to be renewed. The other waits for today's client.
    let mut job = shell.start(&["released", "run", "--lease=1m", "--", "sh", "-ec", JOB]);
    job.printed("started").await;
    let answer = shell.script("released alloc --key held").await.json();
    shell.script("released connect --key held -- released power on").await.success();
    alice.post("allocs", &request("third")).await.refused(403, &["quota"]);
    let uids = |claims: Value| [0, 1].map(|index| claims[index]["metadata"]["uid"].clone());
    let before = uids(alice.claims(2).await);

    cluster.install(VALUES).await;
    assert!(!cluster.operators().await.iter().any(is_from_release));
    let has_rolled = |pods: &Vec<Value>| {
        let is_claimed = |pod: &Value| pod["metadata"]["labels"][labels::ALLOCATED] == "true";
        pods.iter().all(|pod| is_claimed(pod) == is_from_release(pod) || pod["spec"]["nodeName"].is_null())
    };
    eventually("only claimed pods are old", async || when(cluster.runners().await, has_rolled)).await;
    let lease = async || alice.claims(2).await.to_string();
    let upgraded = lease().await;
    eventually("the job has renewed its lease", async || when(lease().await, |now| *now != upgraded)).await;
    assert_eq!(uids(alice.claims(2).await), before);

    let replayed = shell.script("playpen alloc --key held").await.json();
    assert_eq!([&replayed["pod"], &replayed["redfish"]], [&answer["pod"], &answer["redfish"]]);
    let console = "playpen power | grep -qi on; playpen console --history --until 'Start PXE' --timeout 3m
        playpen power reboot; playpen console --until 'Start PXE' --timeout 3m";
    shell
        .start(&["playpen", "connect", "--key=held", "--", "sh", "-ec", console])
        .wait_long()
        .await
        .success();
    shell.script("playpen renew --key held").await.success();

    // The account still counts both, and a release makes room.
    alice.post("allocs", &request("third")).await.refused(403, &["quota"]);
    shell.script("playpen dealloc --key held").await.success();
    let new = alice.claim(&request("third")).await;
    let pod = cluster.get(&format!("pod {}", new["pod"]["name"].as_str().unwrap())).await;
    assert_eq!(pod["spec"]["containers"][0]["resources"]["limits"][Device::Tun.resource()], "1");
    alice.release("third").await;

    let token = Caller::of(&cluster.admin.path("nightly")).await;
    token.claim(&request_in("kept", "k")).await;
    token.post("allocs", &request("other")).await.refused(403, &["not for pool runner-amd64"]);
    token.release("k").await;
    assert!(cluster.admin.script("playpen tokens list").await.success().contains("nightly"));
    cluster.admin.script("playpen tokens revoke nightly").await.success();
    cluster.kubectl("wait --for=condition=Valid pool/kept pool/privileged").await;
    let pods = cluster.get(&format!("pods --selector={}=privileged", labels::POOL)).await["items"].take();
    assert_eq!(pods[0]["spec"]["containers"][0]["securityContext"]["privileged"], true);

    std::fs::write(shell.path("finish"), "").unwrap();
    job.wait().await.success();
    cluster.kubectl("delete pools --all").await;
    cluster.at_rest(1).await;
    cluster.install("").await;
    cluster.close().await;
}

/// `--reuse-values` gives today's templates the release's defaults, in which today's sections are missing.
#[tokio::test]
async fn the_chart_works_with_only_the_values_that_the_release_had() {
    let shell = playpen_tests::Shell::default();
    let today = repository("manifests/chart");
    let values = released("source/manifests/chart/values.yaml");
    shell.run(&["cp", "--recursive", today.to_str().unwrap(), "chart"]).await.success();
    std::fs::copy(values, shell.path("chart/values.yaml")).unwrap();
    let manifest = shell.run(&["helm", "template", "chart"]).await.success();
    assert!(
        manifest.contains("kind: DaemonSet") && !manifest.contains("--runner-device-plugin"),
        "{manifest}"
    );
}
