//! Who may claim machines, and who is believed.

use std::net::SocketAddr;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Method, Request};
use playpen_api::{BASE_PATH, PrivateKey, runner};
use playpen_https::{Authority, Connector};
use playpen_tests::{Cluster, built, contract::Site, eventually, request, when};
use serde_json::{Value, json};
use tokio::net::TcpStream;

const AS_ADMIN: [(&str, &str); 2] = [("X-Remote-User", "admin"), ("X-Remote-Group", "system:masters")];

fn address(pod: &Value, port: u16) -> SocketAddr {
    SocketAddr::new(pod["status"]["podIP"].as_str().unwrap().parse().unwrap(), port)
}

#[tokio::test]
async fn a_user_without_the_role_gets_403() {
    let cluster = Cluster::open().await;
    let mallory = Cluster::user("mallory").await;
    for resource in ["allocs", "deallocs", "renewals"] {
        mallory.post(resource, &request("k")).await.refused(403, &["mallory", resource]);
    }
    mallory.get("capacity").await.refused(403, &["mallory"]);
    let kubeconfig = Cluster::file("mallory.kubeconfig");
    let run = ["playpen", "run", "--kubeconfig", kubeconfig.to_str().unwrap(), "--", "true"];
    cluster.shell.run(&run).await.failure(125, &["403", "playpen-user"]);
    let report =
        cluster.shell.run(&["playpen", "doctor", "--kubeconfig", kubeconfig.to_str().unwrap()]).await;
    assert!(
        report
            .stdout
            .lines()
            .any(|line| line.starts_with("FAILED   permissions") && line.contains("playpen-user"))
    );

    // The operator asks too, so it does not rest on the API server having checked.
    let proxy = &cluster.replicas(Some("front-proxy-client")).await[0];
    let answer =
        proxy.send(Method::POST, "allocs", &[("X-Remote-User", "mallory")], request("k").to_string()).await;
    answer.refused(403, &["mallory", "playpen-user"]);
    cluster.close().await;
}

#[tokio::test]
async fn forged_identity_headers_are_refused() {
    let cluster = Cluster::open().await;
    let body = request("k").to_string();
    Cluster::user("mallory")
        .await
        .send(Method::POST, "allocs", &AS_ADMIN, body.clone())
        .await
        .refused(403, &["mallory"]);
    // The cluster's own CA signed the second, which is not the front proxy's.
    for certificate in [None, Some("admin")] {
        for replica in cluster.replicas(certificate).await {
            replica
                .send(Method::POST, "allocs", &AS_ADMIN, body.clone())
                .await
                .refused(401, &["front proxy"]);
        }
    }
    for replica in cluster.replicas(Some("front-proxy-client")).await {
        replica.send(Method::POST, "allocs?dryRun=All", &AS_ADMIN, body.clone()).await.ok();
    }
    cluster.close().await;
}

#[tokio::test]
async fn a_new_authority_of_the_front_proxy_is_trusted_without_a_restart_and_only_for_its_name() {
    let cluster = Cluster::open().await;
    let replicas = cluster.operators().await;
    let authority = Authority::generate("next").unwrap();
    let ask = async |pod: &Value, name: &str| {
        let credentials = authority.issue_client(name, std::time::Duration::from_secs(3600)).unwrap();
        let request = Request::get(format!("{BASE_PATH}/capacity")).header("X-Remote-User", "alice");
        let stream = TcpStream::connect(address(pod, 10250)).await.unwrap();
        let connector = Connector::first_contact(Some(&credentials)).unwrap();
        connector.send(stream, request.body(Default::default()).unwrap()).await.unwrap().status().as_u16()
    };
    assert_eq!(ask(&replicas[0], "front-proxy-client").await, 401);

    let map = "--namespace=kube-system configmap extension-apiserver-authentication";
    let key = "requestheader-client-ca-file";
    let before = cluster.get(map).await["data"][key].as_str().unwrap().to_owned();
    for (authorities, code) in [(format!("{before}{}", authority.certificate_pem()), 200), (before, 401)] {
        let patch = format!("--patch={}", json!({"data": {key: authorities}}));
        cluster.try_kubectl(&[vec!["patch", &patch], map.split(' ').collect()].concat()).await.success();
        for pod in &replicas {
            eventually("trust has changed", async || {
                when(ask(pod, "front-proxy-client").await, |now| *now == code)
            })
            .await;
            assert_eq!(ask(pod, "somebody-else").await, 401);
        }
    }
    cluster.close().await;
}

#[tokio::test]
async fn one_key_of_two_callers_is_two_claims() {
    let cluster = Cluster::open().await;
    let bob = Cluster::user("bob").await;
    let asked = request("shared");
    let hers = cluster.alice.claim(&asked).await;
    let his = bob.claim(&asked).await;
    assert_ne!(hers["pod"]["name"], his["pod"]["name"]);
    assert_eq!(bob.claims(1).await[0]["metadata"]["name"], his["claim"]["name"]);
    bob.release("shared").await;
    assert_eq!(cluster.alice.post("allocs", &asked).await.ok(), hers);
    cluster.alice.release("shared").await;
    cluster.close().await;
}

#[tokio::test]
async fn a_service_account_allocates_from_inside_a_pod() {
    let cluster = Cluster::open().await;
    cluster.kubectl("create serviceaccount job --namespace=default").await;
    cluster
        .kubectl("create clusterrolebinding job --clusterrole=playpen-user --serviceaccount=default:job")
        .await;
    let container = json!({
        "name": "job",
        "image": cluster.operators().await[0]["spec"]["containers"][0]["image"],
        "command": ["sh", "-ec", "playpen alloc -q --key job -o text; playpen status -o json; playpen dealloc --key job"],
        "env": [{"name": "HOME", "value": "/tmp"}],
    });
    let spec = json!({"serviceAccountName": "job", "restartPolicy": "Never", "containers": [container]});
    cluster
        .apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "job"}, "spec": spec}))
        .await;
    let phase = async || cluster.get("--namespace=default pod job").await["status"]["phase"].take();
    let phase =
        eventually("it ends", async || when(phase().await, |now| now == "Succeeded" || now == "Failed"))
            .await;
    let log = cluster.kubectl("logs job --namespace=default").await;
    assert!(phase == "Succeeded" && log.contains("amd64 machine playpen-runner-amd64-"), "{log}");
    cluster.kubectl("delete --namespace=default pod/job serviceaccount/job clusterrolebinding/job").await;
    cluster.close().await;
}

#[tokio::test]
async fn the_example_controller_claims_by_uid_and_releases_in_its_finalizer() {
    let cluster = Cluster::open().await;
    let program = built("examples/controller");
    let start = async || {
        let mut controller = cluster.admin.start(&[program.to_str().unwrap()]);
        controller.printed("watching").await;
        controller
    };
    let first = start().await;
    let machine = json!({
        "apiVersion": "examples.playpen.unbounded-cloud.io/v1",
        "kind": "TestMachine",
        "metadata": {"name": "one"},
        "spec": {"wireGuardPublicKey": PrivateKey::generate().public_key()},
    });
    cluster.apply(&machine).await;
    cluster.kubectl("wait --for=create --timeout=3m --namespace=default secret/one").await;
    let stored = cluster.get("--namespace=default secret one").await["data"]["alloc.json"].take();
    let answer: Value =
        serde_json::from_slice(&BASE64_STANDARD.decode(stored.as_str().unwrap()).unwrap()).unwrap();
    let uid = cluster.get("--namespace=default testmachine one").await["metadata"]["uid"].take();
    let replay = json!({"idempotencyKey": uid, "wireGuardPublicKey": machine["spec"]["wireGuardPublicKey"]});
    assert_eq!(Cluster::user("admin").await.claim(&replay).await["redfish"], answer["redfish"]);

    drop(first);
    cluster.kubectl("delete --wait=false --namespace=default testmachine one").await;
    assert_eq!(cluster.get("claims").await["items"][0]["status"]["phase"], "Bound");
    let _second = start().await;
    cluster.kubectl("wait --for=delete --timeout=3m --namespace=default testmachine/one").await;
    cluster.kubectl("delete crd testmachines.examples.playpen.unbounded-cloud.io").await;
    cluster.close().await;
}

#[tokio::test]
async fn a_runner_shows_its_neighbours_neither_its_bmc_nor_its_control_api() {
    let cluster = Cluster::open().await;
    let name = cluster.alice.claim(&request("k")).await["pod"]["name"].take();
    let pod = cluster.get(&format!("pod {}", name.as_str().unwrap())).await;
    let refused = TcpStream::connect(address(&pod, runner::REDFISH_PORT)).await.unwrap_err();
    assert_eq!(refused.kind(), std::io::ErrorKind::ConnectionRefused);

    let stream = TcpStream::connect(address(&pod, playpen_protocol::CONTROL_PORT)).await.unwrap();
    let identity = Request::get(playpen_protocol::IDENTITY_PATH).body(Default::default()).unwrap();
    assert!(Connector::first_contact(None).unwrap().send(stream, identity).await.is_err());
    cluster.alice.release("k").await;
    cluster.close().await;
}
