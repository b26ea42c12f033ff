//! The parts of the chart that the other tests do not lean on.

use std::collections::BTreeSet;

use playpen_protocol::control_plane::API_SERVER_PORT;
use playpen_tests::{Cluster, Shell, contract::Site, eventually, repository, when};
use serde_json::{Value, json};

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

#[tokio::test]
async fn a_misspelt_or_impossible_value_is_refused_by_name() {
    let shell = Shell::default();
    let chart = repository("manifests/chart");
    for (value, name) in [
        ("runner.amd64count=2", "amd64count"),
        ("runner.memory=4gigs", "memory"),
        ("ttl=30", "ttl"),
        ("operator.probePort=null", "probePort"),
        ("runner.accelerator=fast", "accelerator"),
        ("runner.diskOvercommit=0", "diskOvercommit"),
        ("users[0].name=a", "kind"),
    ] {
        shell
            .run(&["helm", "template", chart.to_str().unwrap(), "--set", value])
            .await
            .failure(1, &["schema", name]);
    }
}

#[tokio::test]
async fn a_urls_scheme_may_be_in_any_case() {
    let chart = repository("manifests/chart");
    let render = ["helm", "template", chart.to_str().unwrap(), "--set=identityIssuer=HTTPS://issuer.test"];
    assert!(Shell::default().run(&render).await.success().contains("--identity-issuer=HTTPS://issuer.test"));
}

/// No plugin enforces policies in this cluster.
#[tokio::test]
async fn the_network_policy_selects_the_runners_and_opens_exactly_their_ports() {
    let cluster = Cluster::open().await;
    let policy = cluster.get("networkpolicy playpen-runners").await["spec"].take();
    let runners = cluster.runners().await;
    let selected = cluster
        .get(&format!(
            "pods --selector={}",
            policy["podSelector"]["matchExpressions"][0]["key"].as_str().unwrap()
        ))
        .await;
    assert_eq!(list(&selected["items"]).count(), runners.len());
    let open = list(&policy["ingress"])
        .flat_map(|rule| list(&rule["ports"]))
        .map(|port| format!("{} {}", port["protocol"], port["port"]));
    let used = list(&runners[0]["spec"]["containers"][0]["ports"])
        .map(|port| format!("{} {}", port["protocol"], port["containerPort"]));
    assert_eq!(BTreeSet::from_iter(open), used.chain([format!(r#""TCP" {API_SERVER_PORT}"#)]).collect());
    let (name, value) = policy["ingress"][1]["from"][0]["podSelector"]["matchLabels"]
        .as_object()
        .unwrap()
        .iter()
        .next()
        .unwrap();
    assert!(cluster.operators().await.iter().all(|pod| pod["metadata"]["labels"][name] == *value));
    cluster.close().await;
}

#[tokio::test]
async fn the_service_monitor_leads_to_each_replicas_metrics() {
    let cluster = Cluster::open().await;
    // Stand-ins for the Prometheus Operator's two definitions.
    for (kind, plural) in [("ServiceMonitor", "servicemonitors"), ("PrometheusRule", "prometheusrules")] {
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
        let name = format!("{plural}.monitoring.coreos.com");
        let spec = json!({"group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
        cluster.apply(&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name}, "spec": spec})).await;
        cluster.kubectl(&format!("wait --for=condition=Established crd/{name}")).await;
    }
    cluster.install("monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true,monitoring.labels.team=ci").await;
    let found =
        cluster.get("servicemonitors,prometheusrules,configmaps --selector=team=ci").await["items"].take();
    assert_eq!(found[1]["spec"]["groups"][0]["rules"][0]["alert"], "PlaypenNoLeader");
    assert_eq!(
        serde_json::from_str::<Value>(found[2]["data"]["playpen.json"].as_str().unwrap()).unwrap()["title"],
        "Playpen"
    );

    let terms = found[0]["spec"]["selector"]["matchLabels"].as_object().unwrap().iter();
    let selector =
        Vec::from_iter(terms.map(|(key, value)| format!("{key}={}", value.as_str().unwrap()))).join(",");
    let probe = async || {
        when(
            cluster.get(&format!("endpointslices --selector={selector}")).await["items"][0].clone(),
            |slice| slice["endpoints"][1].is_object(),
        )
    };
    let slice = eventually("both replicas are endpoints", probe).await;
    assert_eq!(slice["ports"][0]["name"], found[0]["spec"]["endpoints"][0]["port"]);
    for endpoint in list(&slice["endpoints"]) {
        let url =
            format!("{}:{}/metrics", endpoint["addresses"][0].as_str().unwrap(), slice["ports"][0]["port"]);
        assert!(cluster.shell.run(&["curl", "-fsS", &url]).await.success().contains("playpen_leader"));
    }
    cluster.install("").await;
    cluster.close().await;
}
