//! Neither the BMC nor its holder reaches the pod's network, and that network does not reach the BMC.

use playpen_api::Architecture;
use playpen_tests::{Claimed, Cluster, contract::Site, refusal};
use serde_json::json;

/// Starts a pod that serves `/image.iso` on port 8000 and logs every request. Returns its address.
async fn start_neighbour(cluster: &Cluster) -> String {
    let serve = "mkdir /www; echo image >/www/image.iso; exec httpd -f -vv -p 8000 -h /www";
    let container = json!({
        "name": "web",
        "image": "localhost/busybox:test",
        "command": ["sh", "-c", serve],
        "readinessProbe": {"exec": {"command": ["sh", "-c", "netstat -ltn | grep -q 8000"]}, "periodSeconds": 1},
    });
    let spec = json!({"containers": [container], "terminationGracePeriodSeconds": 0});
    let metadata = json!({"name": "neighbour", "namespace": "playpen"});
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await;
    cluster.kubectl("wait --for=condition=Ready --timeout=3m pod/neighbour").await;
    cluster.get("pod neighbour").await["status"]["podIP"].as_str().unwrap().into()
}

/// Runs bash, which can open TCP connections, in a pod.
async fn connects(cluster: &Cluster, pod: &str, address: &str, port: u16) -> bool {
    let script = format!(
        "exec 3<>/dev/tcp/{address}/{port} && printf 'GET /from-the-pod HTTP/1.0\\r\\n\\r\\n' >&3 && cat <&3"
    );
    cluster.try_kubectl(&["exec", pod, "--", "timeout", "5", "bash", "-c", &script]).await.code == 0
}

#[tokio::test]
async fn a_media_url_on_the_pods_network_is_not_reached_and_the_bmc_does_not_answer_there() {
    let cluster = Cluster::open().await;
    let neighbour = start_neighbour(&cluster).await;
    let claimed = Claimed::new(&cluster.alice, Architecture::Amd64).await;
    let pod = claimed.lab.allocation().pod.name.clone();
    let pod_address =
        cluster.get(&format!("pod {pod}")).await["status"]["podIP"].as_str().unwrap().to_owned();

    // The pod itself does reach it, so only the BMC's own care stands in the way.
    assert!(connects(&cluster, &pod, &neighbour, 8000).await);
    for url in [format!("http://{neighbour}:8000/image.iso"), format!("http://{pod_address}:8080/healthz")] {
        let refused = refusal(claimed.bmc().cd().insert(&url, |_| {}).await.unwrap_err());
        assert!(refused.message.contains("cannot connect"), "{refused}");
    }

    // A holder who takes the neighbour's address gets the BMC's requests and answers itself.
    let images = claimed.serve(axum::Router::new().fallback("ours"), None);
    let pose = format!("ip address add {neighbour}/32 dev lo; ping -c 1 -W 30 -I {neighbour} 10.88.0.1");
    claimed.script(&pose).await.success();
    claimed
        .bmc()
        .cd()
        .insert(&format!("http://{neighbour}:{}/image.iso", images.port), |_| {})
        .await
        .unwrap();
    let log = cluster.kubectl("logs neighbour").await;
    assert!(log.contains("from-the-pod") && !log.contains("image.iso"), "{log}");

    // From next door, by the pod's address, and by the BMC's own as the node would route it there.
    Cluster::inside("node1", &["ip", "route", "add", "10.88.0.1", "via", &pod_address]).await;
    let knock = async |address: &str, port: &str| {
        cluster
            .try_kubectl(&["exec", "neighbour", "--", "nc", "-w", "2", address, port, "-e", "true"])
            .await
            .code
            == 0
    };
    assert!(knock(&pod_address, "8080").await);
    for (address, port) in
        [(&*pod_address, "8443"), (&pod_address, "443"), ("10.88.0.1", "8443"), ("10.88.0.1", "443")]
    {
        assert!(!knock(address, port).await, "the BMC answers at {address}:{port}");
    }
    let ping = |address: &str| {
        format!(
            r"exec 3<>/dev/udp/{address}/623; printf '\6\0\377\6\0\0\21\276\200\0\0\0' >&3; timeout 2 head -c 28 <&3 | wc -c"
        )
    };
    assert_eq!(claimed.script(&ping("10.88.0.1")).await.success(), "28\n");
    for address in [&*pod_address, "10.88.0.1"] {
        Cluster::inside("node1", &["bash", "-c", &format!("[ $({}) = 0 ]", ping(address))]).await;
    }
    Cluster::inside("node1", &["ip", "route", "delete", "10.88.0.1"]).await;

    claimed.script("curl -ksS https://10.88.0.1/redfish").await.success();
    claimed.release().await;
    cluster.kubectl("delete pod neighbour").await;
    cluster.close().await;
}
