//! The device plugin, with the real kubelet and the real runtime.

use std::{path::Path, process::Command};

use playpen_api::{Architecture, host::Device};
use playpen_tests::{
    Claimed, Cluster, Program, contract::Site, eventually, pool, repository, request_in, when,
};
use serde_json::{Value, json};

/// Those of the plugin's devices that open in the pod.
async fn openable(cluster: &Cluster, pod: &str) -> String {
    let script =
        "for file in /dev/net/tun /dev/kvm; do (test -c $file && : <>$file) && echo $file; done; true";
    cluster.try_kubectl(&["exec", pod, "--", "sh", "-c", script]).await.success().trim().replace('\n', " ")
}

fn on_this_host() -> &'static str {
    if Path::new("/dev/kvm").exists() { "/dev/net/tun /dev/kvm" } else { "/dev/net/tun" }
}

/// What opens in the pod of a machine from this pool.
async fn openable_in_pool(cluster: &Cluster, name: &str) -> String {
    let answer = cluster.alice.claim(&request_in(name, "k")).await;
    let files = openable(cluster, answer["pod"]["name"].as_str().unwrap()).await;
    cluster.alice.release("k").await;
    files
}

async fn is_short(cluster: &Cluster, name: &str, words: &[&str]) {
    let says = |reason: &str| words.iter().all(|word| reason.contains(word));
    cluster.alice.pool_named(name, |pool| pool["reason"].as_str().is_some_and(says)).await;
}

/// The line of one of the doctor's checks. There is no such pool, so it borrows nothing.
async fn doctor_on_devices(cluster: &Cluster) -> String {
    let report =
        cluster.admin.script("PLAYPEN_FIRMWARE_DIR=/nowhere playpen doctor --pool none").await.stdout;
    report.lines().find(|line| line[9..].starts_with("devices")).unwrap_or(&report).into()
}

#[tokio::test]
async fn an_install_with_no_value_set_network_boots_a_machine_and_no_pod_is_privileged() {
    let cluster = Cluster::open().await;
    cluster.helm(&repository("manifests/chart"), &["--reset-values"]).await;
    cluster.kubectl("rollout status deployment/playpen-operator").await;
    eventually("the earlier replicas are gone", async || {
        when(cluster.operators().await.len(), |count| *count == 2)
    })
    .await;
    cluster.kubectl("delete pods --selector=app.kubernetes.io/name=playpen-runner").await;
    let admin = Cluster::user("admin").await;
    let answer = admin.claim(&request_in("runner-amd64", "k")).await;
    let name = answer["pod"]["name"].as_str().unwrap();

    let pods = cluster.get("pods").await["items"].take();
    for pod in pods.as_array().unwrap() {
        let security = &pod["spec"]["containers"][0]["securityContext"];
        assert!(
            security["privileged"].is_null() && security["capabilities"]["drop"] == json!(["ALL"]),
            "{pod}"
        );
    }
    let runner = cluster.get(&format!("pod {name}")).await;
    assert_eq!(openable(&cluster, name).await, on_this_host());
    admin.release("k").await;
    assert!(runner["spec"]["volumes"].as_array().unwrap().iter().all(|volume| volume["hostPath"].is_null()));
    // A node with 2 cores, 8 GiB and a disk of 20 GiB has this much left beside its own pods.
    let requests = &runner["spec"]["containers"][0]["resources"]["requests"];
    assert_eq!(
        [&requests["cpu"], &requests["memory"], &requests["ephemeral-storage"]],
        ["500m", "4352Mi", "5Gi"]
    );
    // The only port but 443 that a private GKE cluster's API server may reach.
    let slices = cluster.get("endpointslices --selector=kubernetes.io/service-name=playpen-operator").await;
    assert_eq!(slices["items"][0]["ports"][0]["port"], 10250);

    let guest = Program::start(Command::new(repository("hack/guest"))).wait().await;
    let script = repository("examples/netboot.sh");
    let boot = ["playpen", "run", "--", script.to_str().unwrap(), guest.stdout.trim()];
    let console = cluster.admin.start(&boot).wait_long().await.success();
    assert!(console.contains("playpen-guest: reached the gateway"), "{console}");
    cluster.install("").await;
    cluster.close().await;
}

#[tokio::test]
async fn a_claim_outlasts_a_restart_of_the_kubelet_and_of_the_plugin_and_new_pods_get_their_devices() {
    let cluster = Cluster::open().await;
    let claimed = Claimed::new(&cluster.alice, Architecture::Amd64).await;
    claimed.script("playpen power on").await.success();
    let plugin = "--selector=app.kubernetes.io/name=playpen-device-plugin";
    let registrations = async || {
        let log = cluster.try_kubectl(&["logs", "--tail=-1", plugin]).await.stdout;
        log.matches("registered with the kubelet").count()
    };
    let new_pods_get_their_devices = async || {
        cluster.kubectl("delete pods --selector=playpen.unbounded-cloud.io/allocated=false").await;
        assert_eq!(openable_in_pool(&cluster, "runner-amd64").await, on_this_host());
    };

    let before = registrations().await;
    Cluster::inside("node1", &["sh", "-c", "kill -KILL $(pidof kubelet)"]).await;
    let all_again = |count: &usize| *count >= before + Device::ALL.len();
    eventually("the same plugin has registered again", async || when(registrations().await, all_again)).await;
    new_pods_get_their_devices().await;

    cluster.restart_device_plugin().await;
    new_pods_get_their_devices().await;
    assert!(claimed.bmc().is_on().await.unwrap());
    assert_eq!(cluster.alice.claims(1).await[0]["status"]["phase"], "Bound");
    claimed.release().await;
    cluster.close().await;
}

#[tokio::test]
async fn on_a_node_without_kvm_auto_emulates_and_a_pool_that_needs_it_says_so() {
    let cluster = Cluster::open().await;
    cluster.apply(&pool("plain", json!({"warm": 0, "machine": {"accelerator": "emulated"}}))).await;
    cluster.alice.pool_named("plain", |_| true).await;
    assert_eq!(openable_in_pool(&cluster, "plain").await, "/dev/net/tun");

    cluster.set_kvm("node1", false).await;
    cluster.apply(&pool("fast", json!({"machine": {"accelerator": "kvm"}}))).await;
    cluster.apply(&pool("any", json!({"warm": 0}))).await;
    is_short(&cluster, "fast", &["offers no /dev/kvm", "--runner-accelerator=auto"]).await;
    cluster.alice.pool_named("any", |_| true).await;
    assert_eq!(openable_in_pool(&cluster, "any").await, "/dev/net/tun");
    let line = doctor_on_devices(&cluster).await;
    assert!(line.starts_with("warning") && line.contains("no node offers /dev/kvm"), "{line}");

    cluster.set_kvm("node1", true).await;
    let is_placed = |pods: &Value| pods["items"][0]["spec"]["nodeName"] == "node1";
    let pods = async || cluster.get("pods --selector=playpen.unbounded-cloud.io/pool=fast").await;
    eventually("the pod that needs KVM is placed", async || when(pods().await, is_placed)).await;
    assert!(doctor_on_devices(&cluster).await.starts_with("ok"));
    cluster.kubectl("delete pools --all").await;
    cluster.reset_kvm("node1").await;
    cluster.close().await;
}

#[tokio::test]
async fn where_the_plugin_does_not_run_the_pool_and_the_doctor_say_so_and_it_can_be_done_without() {
    let cluster = Cluster::open().await;
    cluster.install("devicePlugin.nodeSelector.no=node").await;
    cluster.offers("node1", Device::Tun, false).await;
    cluster.kubectl("delete pods --selector=app.kubernetes.io/name=playpen-runner").await;
    is_short(&cluster, "runner-amd64", &["offers no /dev/net/tun", "playpen-device-plugin"]).await;
    let line = doctor_on_devices(&cluster).await;
    assert!(line.starts_with("warning") && line.contains("daemonset playpen-device-plugin"), "{line}");

    cluster.install("devicePlugin.enabled=false").await;
    assert_eq!(cluster.kubectl("get daemonsets --output=name").await, "");
    assert_eq!(openable_in_pool(&cluster, "runner-amd64").await, "/dev/net/tun");
    cluster.install("").await;
    cluster.close().await;
}

#[tokio::test]
async fn the_plugin_follows_pools_onto_tainted_nodes_and_holds_no_capability_token_or_kvm() {
    let cluster = Cluster::open().await;
    cluster.kubectl("taint node node1 metal:NoSchedule").await;
    cluster.restart_device_plugin().await;
    cluster.kubectl("taint node node1 metal-").await;
    let in_plugin = async |script| {
        cluster.try_kubectl(&["exec", "daemonset/playpen-device-plugin", "--", "sh", "-c", script]).await
    };
    let seen =
        "grep CapEff /proc/1/status; find /host/dev/pts /host/dev/shm -mindepth 1; ls /run/secrets || true";
    assert_eq!(in_plugin(seen).await.success(), "CapEff:\t0000000000000000\n");
    assert_ne!(in_plugin(": </host/dev/kvm").await.code, 0);
    cluster.close().await;
}

#[tokio::test]
async fn a_pool_that_fits_no_node_says_what_it_asks_for_and_what_to_change() {
    let cluster = Cluster::open().await;
    let machine = json!({"cpus": 255, "memory": "1Ti", "disks": [{"size": "8Ti"}, {"size": "8Ti"}]});
    cluster.apply(&pool("huge", json!({"machine": machine}))).await;
    let words = ["63750m of cpu", "machine.memory", "4Ti of ephemeral-storage", "--runner-disk-overcommit"];
    is_short(&cluster, "huge", &words).await;
    cluster.kubectl("delete pool huge").await;
    cluster.close().await;
}
