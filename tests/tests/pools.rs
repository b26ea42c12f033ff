//! Declared pools, on a real Kubernetes.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

use std::cell::Cell;

use playpen_api::host::Device;
use playpen_api::labels;
use playpen_tests::{
    Cluster,
    contract::{Site, sharing},
    eventually, pool, repository, request_in, when,
};
use serde_json::{Value, json};

const IMAGE: &str = concat!("localhost/playpen-runner:", env!("CARGO_PKG_VERSION"));
const NEXT_IMAGE: &str = "localhost/playpen-runner:next";

/// Waits until the pool's condition, for its present spec, has this reason and these words.
async fn condition(cluster: &Cluster, pool: &str, (name, reason): (&str, &str), words: &str) {
    let holds = |pool: &Value| {
        pool["status"]["conditions"].as_array().into_iter().flatten().any(|one| {
            (&one["type"], &one["reason"], &one["observedGeneration"])
                == (&json!(name), &json!(reason), &pool["metadata"]["generation"])
                && one["message"].as_str().unwrap().contains(words)
        })
    };
    eventually(reason, async || when(cluster.get(&format!("pool {pool}")).await, holds)).await;
}

async fn pods(cluster: &Cluster, pool: &str) -> Vec<Value> {
    let mut pods = cluster.runners().await;
    pods.retain(|pod| {
        pod["metadata"]["labels"][labels::POOL] == pool && pod["metadata"]["deletionTimestamp"].is_null()
    });
    pods
}

async fn image_of(cluster: &Cluster, answer: &Value) -> Value {
    cluster.get(&format!("pod {}", answer["pod"]["name"].as_str().unwrap())).await["spec"]["containers"][0]["image"].take()
}

async fn close(cluster: Cluster) {
    cluster.kubectl("delete pools --all").await;
    cluster.close().await;
}

#[tokio::test]
async fn a_new_pool_serves_claims_scales_and_lets_them_finish_when_it_is_deleted() {
    let cluster = Cluster::open().await;
    cluster
        .try_kubectl(&["apply", "--filename", repository("examples/pools.yaml").to_str().unwrap()])
        .await
        .success();
    cluster.kubectl("wait --for=condition=Ready --timeout=3m pool/storage").await;
    cluster.kubectl("delete pool small").await;
    let held = cluster.shell.script("playpen alloc --pool storage --key held").await.json();
    let pod = cluster.get(&format!("pod {}", held["pod"]["name"].as_str().unwrap())).await;
    let requests = json!({"cpu": "250m", "memory": "1280Mi", "ephemeral-storage": "1Gi", Device::Tun.resource(): "1", Device::KvmIfPresent.resource(): "1"});
    assert_eq!(pod["spec"]["containers"][0]["resources"]["requests"], requests);

    cluster.kubectl("scale pool storage --replicas=2").await;
    cluster.kubectl("wait --for=jsonpath={.status.ready}=2 --timeout=3m pool/storage").await;
    assert_eq!(cluster.get("pool storage").await["status"]["claimed"], 1);

    cluster.kubectl("delete pool storage").await;
    eventually("only the claimed pod is left", async || {
        when(pods(&cluster, "storage").await, |pods| pods.len() == 1)
    })
    .await;
    cluster
        .alice
        .post("allocs", &request_in("storage", "late"))
        .await
        .refused(400, &["storage", "not configured"]);
    assert_eq!(cluster.shell.script("playpen alloc --pool storage --key held").await.json(), held);
    let work = "playpen renew --key held >&2; playpen connect --key held -- playpen power; playpen dealloc --key held";
    assert_eq!(cluster.shell.script(work).await.success(), "off\n");
    close(cluster).await;
}

#[tokio::test]
async fn an_image_rolls_under_steady_allocation_and_a_broken_one_leaves_the_old_pods_serving() {
    let cluster = Cluster::open().await;
    let kept = request_in("rolling", "kept");
    Cluster::inside("node1", &["ctr", "--namespace=k8s.io", "images", "tag", "--force", IMAGE, NEXT_IMAGE])
        .await;
    let declare = async |image: &str| {
        cluster.apply(&pool("rolling", json!({"warm": 2, "maximum": 4, "image": image}))).await
    };
    // Each request waits, and is sent once.
    let use_one = async || {
        let answer = cluster.alice.post("allocs", &request_in("rolling", "steady")).await.ok();
        let image = image_of(&cluster, &answer).await;
        cluster.alice.release("steady").await;
        image
    };
    declare(IMAGE).await;
    condition(&cluster, "rolling", ("Ready", "AtTarget"), "").await;
    let held = cluster.alice.claim(&kept).await;
    let rolled = Cell::new(false);
    let roll = async {
        declare(NEXT_IMAGE).await;
        condition(&cluster, "rolling", ("UpToDate", "RolledOut"), "").await;
        rolled.set(true);
    };
    let work = async {
        while !rolled.get() {
            use_one().await;
        }
    };
    tokio::join!(roll, work);
    assert_eq!(use_one().await, NEXT_IMAGE);

    for (image, why) in
        [("localhost/missing:1", "ImagePull"), ("localhost/busybox:test", "executable file not found")]
    {
        declare(image).await;
        condition(&cluster, "rolling", ("UpToDate", "Stalled"), why).await;
        // More than the pool had when it broke.
        for _ in 0..4 {
            assert_eq!(use_one().await, NEXT_IMAGE);
        }
    }
    assert_eq!(cluster.alice.post("allocs", &kept).await.ok(), held);
    assert_eq!(image_of(&cluster, &held).await, IMAGE);
    cluster.alice.release("kept").await;
    close(cluster).await;
}

#[tokio::test]
async fn a_pool_scales_from_zero_and_back_for_requests_and_for_signed_webhooks() {
    let cluster = Cluster::open().await;
    let secret = json!({"name": "github", "namespace": "playpen"});
    let data = json!({"secret": sharing::WEBHOOK_SECRET});
    cluster
        .apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": secret, "stringData": data}))
        .await;
    cluster.apply(&pool("jobs", sharing::pool_for_jobs())).await;
    condition(&cluster, "jobs", ("Valid", "Invalid"), "--github-webhook-secret-file").await;
    cluster.install("githubWebhookSecret=github").await;
    condition(&cluster, "jobs", ("Ready", "AtTarget"), "").await;

    assert!(pods(&cluster, "jobs").await.is_empty());
    assert_eq!(cluster.shell.script("playpen run --pool jobs -- playpen power").await.success(), "off\n");
    cluster.at_rest(2).await;
    sharing::a_signed_webhook_warms_a_machine_and_an_unsigned_one_is_refused(
        &cluster,
        &cluster.public_url().await,
    )
    .await;
    close(cluster).await;
}

#[tokio::test]
async fn a_mistake_is_named_by_its_field_and_the_pool_stays_as_it_was() {
    let cluster = Cluster::open().await;
    cluster.apply(&pool("steady", json!({}))).await;
    condition(&cluster, "steady", ("Ready", "AtTarget"), "").await;
    let name = async || {
        pods(&cluster, "steady")
            .await
            .into_iter()
            .map(|pod| pod["metadata"]["name"].clone())
            .collect::<Vec<_>>()
    };
    let before = name().await;
    for (spec, words) in [
        (json!({"wram": 2}), ["spec.wram", "unknown field"]),
        (json!({"warm": 3, "maximum": 2}), ["spec.warm", "more than maximum"]),
        (json!({"architecture": "arm64"}), ["spec.architecture", "cannot change"]),
        (json!({"machine": {"nicModel": "ne2k"}}), ["spec.machine.nicModel", "e1000"]),
    ] {
        cluster.try_apply(&pool("steady", spec)).await.failure(1, &words);
    }
    for (spec, words) in [
        (json!({"warm": 3, "machine": {"memory": "4gigs"}}), r#"spec.machine.memory: "4gigs" is not a size"#),
        (
            json!({"placement": {"tolerations": [{"key": "a", "efect": "b"}]}}),
            "spec.placement.tolerations[0].efect: ",
        ),
    ] {
        cluster.apply(&pool("steady", spec)).await;
        condition(&cluster, "steady", ("Valid", "Invalid"), words).await;
    }
    assert!(cluster.kubectl("get pools").await.contains("the last valid spec stays in use"));
    cluster.kubectl("rollout restart deployment/playpen-operator").await;
    cluster.kubectl("rollout status deployment/playpen-operator").await;
    cluster.serving().await;
    assert_eq!(name().await, before);
    assert_eq!(cluster.alice.claim(&request_in("steady", "k")).await["pod"]["name"], before[0]);
    cluster.alice.release("k").await;
    close(cluster).await;
}

#[tokio::test]
async fn placement_volumes_pull_secrets_and_the_way_to_kvm_reach_the_pod() {
    let cluster = Cluster::open().await;
    let fast = json!({"matchExpressions": [{"key": "speed", "operator": "In", "values": ["fast"]}]});
    let spec = json!({
        "imagePullSecrets": [{"name": "registry"}],
        "placement": {
            "nodeSelector": {"rack": "7"},
            "tolerations": [{"key": "metal", "operator": "Exists"}],
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [fast]}}},
        },
        "volumes": [{"name": "ram", "emptyDir": {"medium": "Memory"}}],
        "volumeMounts": [{"name": "ram", "mountPath": "/var/lib/playpen"}],
    });
    cluster.apply(&pool("placed", spec)).await;
    condition(&cluster, "placed", ("Ready", "Short"), "didn't match Pod's node affinity/selector").await;
    cluster.kubectl("taint node node1 metal:NoSchedule").await;
    cluster.kubectl("label node node1 rack=7 speed=fast").await;
    condition(&cluster, "placed", ("Ready", "AtTarget"), "").await;
    cluster.kubectl("taint node node1 metal-").await;
    cluster.kubectl("label node node1 rack- speed-").await;
    let pod = pods(&cluster, "placed").await.remove(0);
    assert_eq!(pod["spec"]["imagePullSecrets"], json!([{"name": "registry"}]));
    let name = pod["metadata"]["name"].as_str().unwrap();
    assert_eq!(
        cluster.kubectl(&format!("exec {name} -- stat --file-system --format=%T /var/lib/playpen")).await,
        "tmpfs\n"
    );

    // That plugin does not run here, so such a pod waits for a node that has it.
    cluster
        .apply(&pool("plugin", json!({"kvm": {"source": "devicePlugin", "resource": "example.com/kvm"}})))
        .await;
    cluster
        .apply(&pool(
            "device",
            json!({"kvm": {"source": "hostDevice"}, "placement": {"nodeSelector": {"no": "node"}}}),
        ))
        .await;
    for (name, why, privileged) in
        [("plugin", "Insufficient example.com/kvm", Value::Null), ("device", "unschedulable", true.into())]
    {
        condition(&cluster, name, ("Ready", "Short"), why).await;
        let container = &pods(&cluster, name).await[0]["spec"]["containers"][0];
        assert_eq!(container["securityContext"]["privileged"], privileged);
        assert!(container["env"][0]["value"].as_str().unwrap().contains(r#""requireKvm":true"#));
    }
    close(cluster).await;
}
