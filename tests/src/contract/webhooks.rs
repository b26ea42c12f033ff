//! What an API server calls.

use std::{fs, io::ErrorKind, net::TcpListener};

use base64::{Engine, prelude::BASE64_STANDARD};
use playpen_https::Credentials;
use serde_json::{Value, json};

use super::{Job, Site, control_planes::Plane};
use crate::{GATEWAY, eventually, repository, when};

/// Has one judge each new ConfigMap of this name, and gives what kubectl says to one.
async fn refusal(job: &Job<'_>, name: &str, client: Value) -> String {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]});
    job.apply(json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": name},
        "webhooks": [{
            "name": "hook.example.com", "clientConfig": client, "rules": [rule],
            "matchConditions": [{"name": "name", "expression": format!("object.metadata.name == '{name}'")}],
            "sideEffects": "None", "admissionReviewVersions": ["v1"],
        }],
    }))
    .await;
    let create = format!("kubectl create configmap {name} --dry-run=server");
    eventually("the webhook is in force", async || when(job.run(&create).await, |exit| exit.code != 0))
        .await
        .stderr
}

pub async fn the_api_server_calls_the_job_and_never_its_own_network(site: &impl Site) {
    let shell = site.shell();
    let nearby = {
        let plane = Plane::claim(site, "near", None).await;
        [plane.listen_nearby(), TcpListener::bind("127.0.0.1:0").unwrap()]
    };
    site.caller().release("near").await;
    let job = Job::up(shell, "--control-plane").await;
    let names = ["127.0.0.1", "localhost", "hook.default.svc", "alias.default.svc"].map(String::from);
    let authority = playpen_https::Authority::generate("job").unwrap();
    let own: Credentials = authority.issue_server("job", &names, crate::DEADLINE * 10).unwrap();
    fs::write(shell.path("own.pem"), [own.certificate_pem(), own.private_key_pem()].concat()).unwrap();
    let mut server = job
        .start(&format!("exec python3 {} own.pem", repository("tests/src/extend_kubernetes.py").display()));
    server.printed("serving").await;

    let object =
        |kind: &str, name: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}});
    let with = |mut object: Value, key: &str, value: Value| {
        object[key] = value;
        object
    };
    let subset = json!({"addresses": [{"ip": GATEWAY}], "ports": [{"port": 9443}]});
    job.apply(with(object("Endpoints", "hook"), "subsets", json!([subset]))).await;
    job.apply(with(object("Service", "hook"), "spec", json!({"ports": [{"port": 443, "targetPort": 9443}]})))
        .await;
    job.apply(with(
        object("Service", "alias"),
        "spec",
        json!({"type": "ExternalName", "externalName": "localhost"}),
    ))
    .await;
    let bundle = BASE64_STANDARD.encode(authority.certificate_pem());
    let at = |url: String| json!({"url": url, "caBundle": bundle});
    let behind = |name: &str, port: u16| json!({"service": {"namespace": "default", "name": name, "port": port}, "caBundle": bundle});
    for (name, client) in [
        ("address", at("https://127.0.0.1:9443/".into())),
        ("name", at("https://localhost:9443/".into())),
        ("service", behind("hook", 443)),
        ("alias", behind("alias", 9443)),
    ] {
        let said = refusal(&job, name, client).await;
        assert!(said.contains("the job refuses this"), "{name}: {said}");
    }

    let said = refusal(
        &job,
        "empty",
        json!({"service": {"namespace": "kube-system", "name": "kube-dns", "port": 53}}),
    )
    .await;
    assert!(said.contains("has no ready endpoint"), "{said}");

    // The last two are etcd and the runner, on the API server's own loopback.
    let places = nearby.iter().map(|listener| listener.local_addr().unwrap().to_string());
    for (index, place) in places.chain(["127.0.0.1:2379".into(), "127.0.0.1:6444".into()]).enumerate() {
        let said = refusal(&job, &format!("near-{index}"), at(format!("https://{place}/"))).await;
        assert!(said.contains("from the job's namespace"), "{place}: {said}");
    }
    for listener in nearby {
        listener.set_nonblocking(true).unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        |name: &str| json!({"name": name, "served": true, "storage": name == "v1", "schema": schema});
    let webhook = json!({"clientConfig": behind("hook", 443), "conversionReviewVersions": ["v1"]});
    job.apply(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.example.com"},
        "spec": {
            "group": "example.com", "scope": "Cluster", "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [version("v1"), version("v2")], "conversion": {"strategy": "Webhook", "webhook": webhook},
        },
    }))
    .await;
    job.until("kubectl get widgets").await;
    job.apply(with(object("Widget", "one"), "apiVersion", json!("example.com/v1"))).await;
    assert_eq!(
        job.run("kubectl get widgets.v2.example.com one -o jsonpath={.convertedBy}").await.success(),
        "the job"
    );

    let mut spec = behind("hook", 443);
    spec.as_object_mut().unwrap().extend(
        json!({"group": "job.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1})
            .as_object()
            .unwrap()
            .clone(),
    );
    let service =
        with(object("APIService", "v1.job.example.com"), "apiVersion", json!("apiregistration.k8s.io/v1"));
    job.apply(with(service, "spec", spec)).await;
    assert_eq!(job.until("kubectl get --raw /apis/job.example.com/v1/whoami").await, "\"playpen-admin\"");
    job.down("").await;
}
