//! What a control plane must not do to the host that it runs on.

use std::fs;

use playpen_tests::{
    LocalServer, Shell,
    contract::{
        Site,
        control_planes::{Plane, versions},
    },
    eventually, when,
};
use rustix::process::Signal;
use serde_json::json;

#[tokio::test]
async fn a_released_host_path_volume_does_not_delete_the_hosts_files() {
    let server = LocalServer::open_with_control_planes().await;
    let plane = Plane::claim(&server, "volume", None).await;
    let folder = server.shell.path("tmp/kept");
    fs::create_dir(&folder).unwrap();
    plane
        .create(json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "kept"},
            "spec": {
                "hostPath": {"path": folder}, "capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"],
                "claimRef": {"namespace": "default", "name": "gone", "uid": "gone"},
                "persistentVolumeReclaimPolicy": "Delete",
            },
        }))
        .await;
    let events =
        async || when(plane.kubectl("get events").await.success(), |seen| seen.contains("read-only"));
    eventually("the controller has tried to delete it", events).await;
    assert!(folder.exists());
    server.caller.release("volume").await;
    server.close().await;
}

#[tokio::test]
async fn its_programs_and_files_end_with_a_server_that_is_killed() {
    let mut server = LocalServer::open_with_control_planes().await;
    let folder = server.shell.path("state/machines").join(Plane::claim(&server, "job", None).await.pod());
    assert!(folder.join("etcd").exists());
    server.stop(Signal::KILL).await;
    assert!(!folder.exists());
}

#[tokio::test]
async fn a_version_that_the_host_lacks_or_cannot_run_is_named_at_once() {
    let shell = Shell::default();
    for command in ["serve --control-plane-versions 1.2.3", "run --local --control-plane=1.2 -- true"] {
        let exit = shell.script(&format!("playpen {command}")).await;
        exit.failure(
            if command.starts_with("run") { 125 } else { 1 },
            &["no folder on PATH", "1.2", "it has v1."],
        );
    }
    shell.script("playpen serve --control-plane-versions 1.34").await.failure(2, &["full version"]);
    shell.script("playpen serve --control-plane-count 1").await.failure(1, &["--control-plane-versions"]);
    shell.shadow("etcd", "echo 'the disk is on fire' >&2; exit 3").await;
    shell
        .script("playpen run --local --control-plane -- true")
        .await
        .failure(125, &["etcd ended", "on fire"]);
    shell.assert_tidy();
}

#[tokio::test]
async fn it_runs_without_any_capability_of_the_hosts() {
    let drop_all = "setpriv --bounding-set=-all,+setfcap --inh-caps=-all";
    let drop_all = if rustix::process::geteuid().is_root() { drop_all } else { "" };
    let inside = r#"sh -c 'kubectl --kubeconfig "$PLAYPEN_KUBECONFIG" get namespace default'"#;
    Shell::default()
        .script(&format!("{drop_all} playpen run --local --count 2 --control-plane -- {inside}"))
        .await
        .success();
}

#[tokio::test]
async fn run_takes_its_control_plane_from_a_declared_pool_and_none_if_its_machines_are_over_quota() {
    let shell = Shell::default();
    let version = versions().remove(0);
    let access = json!({"users": ["local"]});
    let spec =
        json!({"resourceType": "controlPlane", "kubernetesVersion": version, "warm": 0, "access": access});
    std::fs::write(shell.path("pools.yaml"), playpen_tests::pool("old", spec).to_string()).unwrap();
    let server = LocalServer::start_in(shell, &["--pools=pools.yaml", "--quotas=user:local=1"]).await;
    let run = "playpen run --control-plane --control-plane-pool old";
    server.shell.script(&format!("{run} --count 2 -- true")).await.failure(125, &["over quota"]);
    assert!(!server.program.output().contains("playpen-old-"));
    let ask = r#"sh -c 'kubectl --kubeconfig "$PLAYPEN_KUBECONFIG" version --output=json'"#;
    assert_eq!(
        server.shell.script(&format!("{run} -- {ask}")).await.json()["serverVersion"]["gitVersion"],
        version
    );
    server.close().await;
}
