//! Control planes, as kubectl sees them.

use std::{
    fs,
    io::ErrorKind,
    net::{SocketAddr, TcpListener, UdpSocket},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::Kubeconfig;
use serde_json::{Value, json};

use super::Site;
use crate::{Caller, Exit, Shell, eventually, when};

/// Two minor versions of Kubernetes, the older first, as `hack/test` has fetched them.
pub fn versions() -> Vec<String> {
    let list = std::env::var("PLAYPEN_TEST_VERSIONS");
    let list = list.unwrap_or_else(|_| panic!("this needs Kubernetes's programs: run it through hack/test"));
    list.split(',').map(|version| format!("v{version}")).collect()
}

/// A control plane that a test holds.
pub struct Plane<'a> {
    pub answer: Value,
    key: &'a str,
    shell: &'a Shell,
}

impl<'a> Plane<'a> {
    /// Its kubeconfig is the file `key`.
    pub async fn claim(site: &'a impl Site, key: &'a str, version: Option<&str>) -> Self {
        let asked = json!({"idempotencyKey": key, "resourceType": "controlPlane", "kubernetesVersion": version, "waitSeconds": 30});
        let answer = site.caller().claim(&asked).await;
        let shell = site.shell();
        assert_eq!(site.caller().post("allocs", &asked).await.ok(), answer);
        fs::write(shell.path(key), answer["controlPlane"]["kubeconfig"].as_str().unwrap()).unwrap();
        Self { answer, key, shell }
    }

    pub fn pod(&self) -> &str {
        self.answer["pod"]["name"].as_str().unwrap()
    }

    pub async fn kubectl(&self, words: &str) -> Exit {
        self.shell.script(&format!("kubectl --kubeconfig={} {words}", self.key)).await
    }

    pub async fn create(&self, object: Value) {
        fs::write(self.shell.path("object.json"), object.to_string()).unwrap();
        self.kubectl("create --filename=object.json").await.success();
    }

    /// Listens on an address of the test's that the control plane's host has a route to.
    pub fn listen_nearby(&self) -> TcpListener {
        let probe = UdpSocket::bind("0.0.0.0:0").unwrap();
        probe.connect((self.answer["endpoint"]["host"].as_str().unwrap(), 1)).unwrap();
        let listener = TcpListener::bind((probe.local_addr().unwrap().ip(), 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        listener
    }
}

pub async fn each_version_runs_workloads_and_the_next_claim_has_no_trace_of_them(site: &impl Site) {
    for version in versions() {
        let minor = version.rsplit_once('.').unwrap().0.trim_start_matches('v');
        let first = Plane::claim(site, "first", Some(minor)).await;
        assert_eq!(
            first.kubectl("version --output=json").await.json()["serverVersion"]["gitVersion"],
            version
        );
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        first
            .create(json!({
                "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
                "metadata": {"name": "widgets.example.com"},
                "spec": {
                    "group": "example.com", "scope": "Cluster", "names": {"kind": "Widget", "plural": "widgets"},
                    "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
                },
            }))
            .await;
        let established = async || when(first.kubectl("get widgets").await, |exit| exit.code == 0);
        eventually("the definition is served", established).await;
        first
            .create(json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "one"}}))
            .await;
        first.kubectl("create deployment web --image=web --replicas=2").await.success();
        // The controller manager makes the pods, and the scheduler finds that there is no node.
        let reasons = "get pods --output=jsonpath='{.items[*].status.conditions[0].reason}'";
        let are_there = |seen: &String| seen == "Unschedulable Unschedulable";
        eventually("there are pods", async || when(first.kubectl(reasons).await.success(), are_there)).await;
        site.caller().release("first").await;

        let next = Plane::claim(site, "next", Some(&version)).await;
        assert_eq!(
            next.kubectl("get crds,deployments,pods,events,csr,secrets,nodes -A -o name").await.success(),
            ""
        );
        // At the new address, and even if its holder trusts whatever answers there.
        let mut old = Caller::of(&site.shell().path("first")).await.config;
        old.cluster_url = next.answer["controlPlane"]["apiServerURL"].as_str().unwrap().parse().unwrap();
        let distrusted = Caller::new(old.clone()).get("/api").await;
        assert!(
            distrusted.code == 0 && distrusted.json.to_string().contains("Certificate"),
            "{distrusted:?}"
        );
        old.accept_invalid_certs = true;
        assert_eq!(Caller::new(old).get("/api").await.code, 401);
        site.caller().release("next").await;
    }
}

pub async fn it_is_ready_for_nodes_and_tells_strangers_nothing_secret(site: &impl Site) {
    let plane = Plane::claim(site, "ready", None).await;
    let newest = versions().pop().unwrap();
    let Plane { answer, .. } = &plane;
    let host = answer["endpoint"]["host"].as_str().unwrap();
    let port = &answer["endpoint"]["apiServerTCPPort"];
    let mut expected = json!({
        "resourceType": "controlPlane",
        "pod": {
            "namespace": "playpen", "name": plane.pod(), "nodeName": answer["pod"]["nodeName"], "nodePublicIP": host,
            "resourceType": "controlPlane", "architecture": "amd64", "kubernetesVersion": newest,
        },
        "endpoint": {"host": host, "apiServerTCPPort": port, "externalTrafficPolicy": "HostPort"},
        "controlPlane": {
            "kubernetesVersion": newest, "kubeconfig": answer["controlPlane"]["kubeconfig"],
            "apiServerURL": format!("https://{host}:{port}"), "guestAPIServerURL": "https://192.168.200.1:6443",
        },
        "claim": answer["claim"],
    });
    if let Some(internal) = answer["endpoint"].get("internal") {
        expected["endpoint"]["internal"] = internal.clone();
    }
    assert_eq!(*answer, expected);

    // None of this waits: it was all there before the answer.
    plane.kubectl("get serviceaccount default").await.success();
    let dns = plane.kubectl("get service kube-dns --namespace=kube-system --output=json").await.json();
    assert_eq!(dns["spec"]["clusterIP"], "10.96.0.10");
    let mut stranger = Caller::of(&site.shell().path("ready")).await.config;
    assert!(stranger.tls_server_name.is_some() && !stranger.accept_invalid_certs);
    stranger.auth_info = Default::default();
    let stranger = Caller::new(stranger);
    assert_eq!(stranger.get("/api/v1/namespaces/kube-system/secrets").await.code, 403);
    let info =
        stranger.get("/api/v1/namespaces/kube-public/configmaps/cluster-info").await.ok()["data"].take();
    let public = Kubeconfig::from_yaml(info["kubeconfig"].as_str().unwrap()).unwrap();
    let cluster = public.clusters[0].cluster.clone().unwrap();
    assert_eq!((public.auth_infos.len(), info.as_object().unwrap().len()), (0, 1), "{info}");
    assert_eq!(cluster.server.unwrap(), "https://192.168.200.1:6443");
    let authority = BASE64_STANDARD.decode(cluster.certificate_authority_data.unwrap()).unwrap();
    assert!(authority.starts_with(b"-----BEGIN CERTIFICATE-----"));
    assert!(!site.caller().claims(1).await.to_string().contains("kubeconfig"));
    site.caller().release("ready").await;
}

pub async fn its_administrator_cannot_make_it_dial_out(site: &impl Site) {
    let plane = Plane::claim(site, "dial", None).await;
    let server = plane.listen_nearby();
    let SocketAddr::V4(address) = server.local_addr().unwrap() else { panic!("it listens on IPv4") };
    let ip = address.ip().to_string();
    let port = address.port();
    let refused = ["a Playpen control plane makes no outbound connections"];

    let service = json!({"type": "ExternalName", "externalName": ip});
    plane
        .create(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "hook"}, "spec": service}))
        .await;
    for (resource, client) in [
        ("configmap", json!({"url": format!("https://{address}/")})),
        ("serviceaccount", json!({"service": {"namespace": "default", "name": "hook", "port": port}})),
    ] {
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [format!("{resource}s")]});
        plane
            .create(json!({
                "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
                "metadata": {"name": resource},
                "webhooks": [{
                    "name": "hook.example.com", "clientConfig": client, "rules": [rule],
                    "sideEffects": "None", "admissionReviewVersions": ["v1"],
                }],
            }))
            .await;
        let create = format!("create {resource} one --dry-run=server");
        let called = async || when(plane.kubectl(&create).await, |exit| exit.code != 0);
        eventually("the webhook is in force", called).await.failure(1, &refused);
    }

    // The API server itself refuses to proxy to loopback, which is all that one host has to offer.
    if !address.ip().is_loopback() {
        let status = json!({"addresses": [{"type": "InternalIP", "address": ip}]});
        plane
            .create(
                json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "near"}, "status": status}),
            )
            .await;
        plane.kubectl(&format!("get --raw /api/v1/nodes/near:{port}/proxy/")).await.failure(1, &refused);
    }
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    site.caller().release("dial").await;
}

pub async fn the_claim_is_lost_with_any_of_its_programs(site: &impl Site) {
    let renew = async || site.caller().post("renewals", &json!({"idempotencyKey": "lost"})).await;
    for program in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        site.kill_program(Plane::claim(site, "lost", None).await.pod(), program).await;
        let refusal =
            eventually("the claim is lost", async || when(renew().await, |answer| answer.code != 200)).await;
        refusal.refused(410, &["the control plane was lost", &format!("{program} ended")]);
        site.caller().release("lost").await;
    }
}

pub async fn a_wrong_request_is_refused_with_what_there_is(site: &impl Site) {
    let all = versions().join(" or ");
    for (field, value, words) in [
        ("kubernetesVersion", json!("1.2"), ["\"1.2\" is not configured", &all]),
        ("kubernetesVersion", json!("newest"), ["kubernetesVersion", &all]),
        ("kubernetesVersion", json!(1.30), ["kubernetesVersion", "double quotes"]),
        ("count", json!(2), ["count", "one control plane"]),
        ("pool", json!("runner-amd64"), ["resourceType", "holds amd64 machines"]),
    ] {
        let asked = json!({"idempotencyKey": "wrong", "resourceType": "Control-Plane", field: value});
        site.caller().post("allocs", &asked).await.refused(400, &words);
    }
    let asked = json!({"idempotencyKey": "wrong", "resourceType": "controlPlane"});
    site.caller().post("allocs", &asked).await.refused(503, &["control plane is ready", "keeps none warm"]);
    site.shell().script("playpen run --control-plane=1.2 -- true").await.failure(125, &[&all]);
}

pub async fn run_and_connect_bring_it_to_the_guests_link(site: &impl Site) {
    let shell = site.shell();
    let caller = site.caller();
    let oldest = versions().remove(0);
    let inside = r#"sh -ec 'export KUBECONFIG="$PLAYPEN_KUBECONFIG"
        kubectl config view --output=jsonpath={.clusters[0].cluster.server}
        kubectl version | grep Server'"#;
    let expected = format!("https://192.168.200.1:6443Server Version: {oldest}\n");
    assert_eq!(
        shell.script(&format!("playpen run --control-plane={oldest} -- {inside}")).await.success(),
        expected
    );
    caller.claims(0).await;

    shell.script("playpen alloc --key job --ttl 3m").await.success();
    let connect = format!("playpen connect --key job --control-plane -- {inside}");
    shell.script(&connect).await.failure(125, &["playpen alloc --control-plane"]);
    let alloc = format!("playpen alloc --key job/control-plane --control-plane {oldest} -o kubeconfig");
    shell
        .script(&format!("{alloc} >kubeconfig; kubectl --kubeconfig=kubeconfig get namespace default"))
        .await
        .success();
    assert_eq!(shell.script(&connect).await.success(), expected);

    // The key is another job's, and so is its control plane.
    shell
        .script("playpen run --key job --control-plane -- true")
        .await
        .failure(125, &["/control-plane", "409"]);
    caller.claims(2).await;
    shell.script("playpen dealloc --key job; playpen dealloc --key job/control-plane").await.success();

    // A control plane is not kept for machines that do not come.
    shell
        .script("playpen run --control-plane --arch arm64 --wait 30s -- true")
        .await
        .failure(125, &["no arm64 machine"]);
    caller.claims(0).await;
}

pub async fn a_lab_file_gets_its_control_plane_from_alloc_and_from_up(site: &impl Site) {
    let script = r#"echo '{controlPlane: true, networks: [{subnet: 172.22.0.0/24}]}' >lab.yaml
        ready='kubectl --kubeconfig "$PLAYPEN_KUBECONFIG" get --raw /readyz; echo'
        playpen alloc --key k --lab lab.yaml -o kubeconfig >own; PLAYPEN_KUBECONFIG=own sh -c "$ready"
        playpen connect --key k --control-plane -- sh -c "$ready"
        playpen dealloc --key k; playpen dealloc --key k/control-plane
        playpen up --key k --lab lab.yaml --lease 2h
        https_proxy=http://127.0.0.1:1 playpen exec --key k -- sh -c "$ready"
        playpen down --key k"#;
    assert_eq!(site.shell().script(script).await.success(), "ok\nok\nok\n");
    site.caller().claims(0).await;
}
