//! Nodes that join a control plane.

use std::fs;

use super::{Job, Site, control_planes::versions};
use crate::{guest_node, repository};

/// This phase only reads: the CA by its hash, and then the configuration with the token.
pub async fn kubeadm_finds_its_configuration_in_each_version(site: &impl Site) {
    for version in versions() {
        let job = Job::up(site.shell(), &format!("--control-plane={version}")).await;
        let command = job.run("playpen join-command").await.success();
        let check = "join phase preflight --ignore-preflight-errors=all --cri-socket=unix://$HOME/none --v=1";
        let command = command.trim().replace("join", check);
        let said = job.run(&format!("{command} 2>&1")).await.success();
        assert!(
            said.contains("Reading configuration from the") && !said.contains("could not download"),
            "{said}"
        );
        let other = format!("{}{}", &command[..command.len() - 64], "0".repeat(64));
        job.run(&other).await.failure(1, &["none of the public keys", "are pinned"]);
        job.down("").await;
    }
}

pub async fn two_guests_join_by_kubeadm_run_pods_and_are_rewound(site: &impl Site) {
    let shell = site.shell();
    let guest = guest_node().await;
    let job = Job::up(shell, "--count 2 --control-plane-addons=localhost").await;
    let example = format!("{} {}", repository("examples/lab.sh").display(), guest.display());
    let report = job.start(&example).wait_long().await.success();
    assert!(report.contains("hello from a pod on guest-1"), "{report}");

    // The example's pod serves its greeting. This one is on the other node.
    let other = r#"kubectl expose pod hello --port 80
        node=$(kubectl get pod hello -o jsonpath={.spec.nodeName} | tr 01 10 | sed 's/-0/-1/')
        kubectl run other --image localhost/e2e-test-images/busybox:1.36.1-1 \
          --overrides "{\"spec\": {\"nodeName\": \"$node\"}}" -- sleep inf
        kubectl wait pod other --for condition=Ready --timeout 200s
        kubectl get pods -o jsonpath='{.items[*].spec.nodeName}' >nodes"#;
    job.run(other).await.success();
    let nodes = fs::read_to_string(shell.path("nodes")).unwrap();
    assert!(nodes.contains("guest-10") && nodes.contains("guest-11"), "{nodes}");
    let by_service = "kubectl exec other -- timeout 10 wget -q -O - http://hello.default.svc.cluster.local";
    let greeting = job.until(by_service).await;
    assert!(greeting.starts_with("hello from a pod on guest-1"), "{greeting}");
    for script in [
        "kubectl logs hello",
        "kubectl cp hello:tmp/index.html copy >&2; cat copy",
        "kubectl port-forward pod/hello 8080:80 >&2 & trap 'kill $!' EXIT
        curl -sS --retry 30 --retry-delay 1 --retry-connrefused localhost:8080",
        // The API server dials the pod itself, as it would a webhook there.
        "kubectl get --raw /api/v1/namespaces/default/services/hello/proxy/",
    ] {
        assert_eq!(job.run(script).await.success(), greeting, "{script}");
    }

    let change = "kubectl create configmap before; playpen snapshot save joined
        kubectl delete configmap before; kubectl delete service hello; kubectl create configmap after
        playpen snapshot restore joined";
    job.run(change).await.success();
    assert_eq!(
        job.run("kubectl get configmaps -o name").await.success(),
        "configmap/before\nconfigmap/kube-root-ca.crt\n"
    );
    assert_eq!(job.until(by_service).await, greeting);
    // A node that had lost its API server would seem Ready for a while too, but it would start nothing.
    let fresh = r#"for node in guest-10 guest-11; do
          kubectl run on-$node --image localhost/e2e-test-images/busybox:1.36.1-1 \
            --overrides "{\"spec\": {\"nodeName\": \"$node\"}}" -- sleep inf
        done
        kubectl wait --for condition=Ready --timeout 200s pod/on-guest-1{0,1} node/guest-1{0,1}"#;
    job.run(fresh).await.success();

    let token = job.run("playpen join-command -o json | jq -r .token").await.success();
    job.run(&format!("playpen console --send '# {}' --until '{0}'", token.trim())).await.success();
    job.down("--artifacts out").await;
    for program in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        assert!(
            fs::metadata(shell.path(&format!("out/control-plane/{program}.log"))).unwrap().len() > 0,
            "{program}"
        );
    }
    let (id, secret) = token.trim().split_once('.').unwrap();
    let console =
        String::from_utf8_lossy(&fs::read(shell.path("out/machine0/console.log")).unwrap()).into_owned();
    assert!(console.contains(id) && !console.contains(secret));
}
