//! `up`, `exec` and `down`.

use futures::future::join_all;
use playpen_tests::{LocalServer, Shell, contract::Site, eventually, when};
use rustix::process::Signal;
use serde_json::json;

async fn mac(shell: &Shell) -> String {
    shell.script("playpen exec --key k -- sh -c 'echo $PLAYPEN_GUEST_MAC'").await.success()
}

async fn lab_state(shell: &Shell) -> serde_json::Value {
    shell.script("playpen status -o json").await.json()["labs"][0]["state"].take()
}

/// With `flags`, the lab is of a private server.
async fn a_lab_outlives_its_command_and_its_holder(shell: &Shell, flags: &str) {
    // A step of a CI job ends only when all that write to its pipes have closed them.
    let up = format!("playpen up --key k --count 2 --pcap lab.pcap {flags} 2>&1 3>&1 | cat");
    for said in join_all([(); 4].map(|()| shell.script(&up))).await {
        said.success();
    }
    assert_eq!(shell.daemons(false).len(), 1);
    assert_eq!(shell.script(&up).await.success(), "");
    let first = mac(shell).await;
    let listed = shell.script("playpen status -o json").await.json()["labs"][0].take();
    assert_eq!(
        json!([listed["key"], listed["state"], listed["machines"]]),
        json!(["k", "up", ["machine0", "machine1"]])
    );
    shell
        .script(&format!("playpen up --key k {flags}"))
        .await
        .failure(1, &["other machines", "playpen down"]);

    let steps = "playpen power on --key k -m machine1; cd /
        PLAYPEN_KEY=k playpen power -m 1; playpen exec --key k -- sh -c 'playpen power; playpen power --key k -m 1'
        playpen exec --key k -- sh -c 'nohup sleep 600 >/dev/null 2>&1 & echo $! >~/pid'; kill -0 $(cat ~/pid)
        playpen exec --key k -- sh -c 'exit 7' || echo $?";
    assert_eq!(shell.script(steps).await.success(), "on\noff\non\n7\n");

    for (signal, reason) in [(Signal::KILL, "holder was killed"), (Signal::TERM, "told to stop")] {
        let mut inside =
            shell.start(&["playpen", "exec", "--key=k", "--", "sh", "-c", "echo inside; sleep 600"]);
        inside.printed("inside").await;
        shell.kill_daemon(false, signal).await;
        inside.wait().await.failure(125, &[reason]);
        assert_eq!(lab_state(shell).await, "disconnected");
        assert_eq!(join_all([mac(shell), mac(shell)]).await, [&*first; 2]);
        assert_eq!(shell.script("playpen power --key k -m 1").await.success(), "on\n");
    }
    assert_eq!(
        shell.script("ls lab*.1.pcap | LC_ALL=C sort | xargs").await.success(),
        "lab-2.1.pcap lab-3.1.pcap lab.1.pcap\n"
    );

    let mut inside = shell.start(&["playpen", "exec", "--key=k", "--", "sh", "-c", "echo inside; sleep 600"]);
    inside.printed("inside").await;
    shell.script("playpen down --key k; playpen down --key k").await.success();
    inside.wait().await.failure(125, &["taken down"]);
    shell.script("playpen exec --key k -- true").await.failure(125, &["no lab is up"]);
    shell.has_no_lab().await;
}

#[tokio::test]
async fn a_lab_of_a_private_server_outlives_its_command_and_its_holder() {
    a_lab_outlives_its_command_and_its_holder(&Shell::default(), "--local").await;
}

#[tokio::test]
async fn a_lab_of_a_shared_server_outlives_its_command_and_its_holder() {
    let server = LocalServer::open().await;
    a_lab_outlives_its_command_and_its_holder(&server.shell, "").await;
    server.close().await;
}

#[tokio::test]
async fn a_lab_that_nobody_returns_to_ends_with_its_lease_and_is_not_replaced_in_silence() {
    let server = LocalServer::open().await;
    let shell = &server.shell;
    shell.script("playpen up --key k --lease 2s").await.success();
    shell.kill_daemon(false, Signal::KILL).await;
    let phase = async || server.caller.claims(1).await[0]["status"]["phase"].take();
    eventually("it has expired", async || when(phase().await, |phase| phase == "Expired")).await;
    shell.script("playpen up --key k --lease 2s").await.failure(1, &["claim has ended", "playpen down"]);

    shell.script("playpen down --key k; playpen up --key k").await.success();
    shell.kill_daemon(false, Signal::KILL).await;
    server.caller.release("k").await;
    shell.script("playpen exec --key k -- true").await.failure(125, &["it was released"]);
    // Another job has the key by now.
    server.caller.pool_at_rest().await;
    server.caller.claim(&playpen_tests::request("k")).await;
    shell.script("playpen down --key k").await.success();
    server.caller.claims(1).await;
    server.caller.release("k").await;

    shell.script("playpen up --local --key k --lease 2s").await.success();
    shell.kill_daemon(false, Signal::KILL).await;
    eventually("the private server has ended", async || when(shell.daemons(true), Vec::is_empty)).await;
    shell.script("playpen exec --key k -- true").await.failure(125, &["machines have gone"]);
    shell.script("playpen down --key k").await.success();
    shell.has_no_lab().await;
    server.close().await;
}

#[tokio::test]
async fn an_up_that_fails_or_is_cancelled_leaves_nothing() {
    let server = LocalServer::open().await;
    let shell = &server.shell;
    shell.script("playpen up --key k --memory 1Ti").await.failure(1, &["needs 1Ti of memory", "not up"]);
    shell.has_no_lab().await;
    shell
        .script("playpen up --key k --local --arch arm64 --runner-accelerator kvm")
        .await
        .failure(1, &["did not start"]);
    shell.has_no_lab().await;
    // Without a trial, it is the first power-on that finds this QEMU broken.
    let untried =
        "trap 'playpen down --key k' EXIT; playpen up --key k --local --arch arm64; playpen power on --key k";
    shell.script(untried).await.failure(1, &["connected to", "QEMU exited"]);
    shell.has_no_lab().await;

    let mut up = shell.start(&["playpen", "up", "--key=k", "--arch=arm64"]);
    server.caller.claims(1).await;
    assert_eq!(lab_state(shell).await, "starting");
    up.signal(Signal::INT);
    up.wait().await.failure(130, &[]);
    shell.has_no_lab().await;
    server.close().await;
}

#[tokio::test]
async fn a_lab_stays_up_while_its_server_does_not_answer() {
    let server = LocalServer::open().await;
    let shell = &server.shell;
    shell.script("playpen up --key k --lease 30s").await.success();
    server.program.signal(Signal::STOP);
    let during =
        shell.script("playpen power on --key k; playpen up --key k --lease 30s; playpen power --key k").await;
    server.program.signal(Signal::CONT);
    assert_eq!(during.success(), "on\n");
    shell.script("playpen down --key k").await.success();
    server.close().await;
}

#[tokio::test]
async fn a_lab_finds_its_server_whatever_has_become_the_current_context() {
    let server = LocalServer::open().await;
    let shell = &server.shell;
    let up = "unset KUBECONFIG; mkdir .kube; cp state/kubeconfig .kube/config; playpen up --key k
        sed -Ei 's/(current-context\"?: \"?)/\\1kind-/' .kube/config; grep -q kind- .kube/config";
    shell.script(up).await.success();
    shell.kill_daemon(false, Signal::KILL).await;
    shell.script("export KUBECONFIG=/dev/null; playpen power --key k; playpen down --key k").await.success();
    server.close().await;
}

#[tokio::test]
async fn a_down_that_cannot_finish_says_so_and_can_be_repeated() {
    let server = LocalServer::open().await;
    let shell = &server.shell;
    shell.script("cp $KUBECONFIG own; playpen up --key k --kubeconfig own").await.success();
    shell
        .script("playpen exec --key k -- playpen down --key k")
        .await
        .failure(1, &["outside `playpen exec`"]);
    shell.script("mv own away; playpen down --key k").await.failure(1, &["run this again"]);
    server.caller.claims(1).await;
    shell.script("mv away own; playpen down --key k").await.success();
    server.caller.claims(0).await;

    // Once the lease has run out, there is nothing to give back.
    shell.script("playpen up --key k --kubeconfig own --lease 2s; rm own").await.success();
    eventually("it gives up", async || {
        when(shell.script("playpen down --key k").await.code, |code| *code == 0)
    })
    .await;
    shell.has_no_lab().await;
}
