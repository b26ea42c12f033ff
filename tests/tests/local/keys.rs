//! A client releases, or forgets the key of, only a claim that it made or was told to release.

use std::fs;

use playpen_tests::{LocalServer, Program, contract::Site, eventually, when};
use rustix::process::Signal;
use serde_json::Value;

use crate::kubeconfigs::set_proxy;

const KEYS: &str = ".local/state/playpen/keys";

/// Starts a job with the key `job`, and waits until its machine is on.
async fn first_job(server: &LocalServer) -> Program {
    let script = "playpen power on; echo up; exec sleep 600";
    let mut job = server.shell.start(&["playpen", "run", "--key=job", "--", "sh", "-ec", script]);
    job.printed("up\n").await;
    job
}

async fn only_claim(server: &LocalServer) -> Value {
    let claim = server.caller.claims(1).await[0].take();
    assert_eq!(claim["status"]["phase"], "Bound");
    claim["metadata"]["uid"].clone()
}

#[tokio::test]
async fn a_run_that_is_cancelled_or_refused_leaves_another_job_s_machine_alone() {
    let server = LocalServer::open().await;
    let mut first = first_job(&server).await;
    let claim = only_claim(&server).await;

    let state = format!("XDG_STATE_HOME={}", server.shell.path("elsewhere").display());
    let elsewhere = ["env", &state, "playpen", "run", "--key=job"];
    // It opens its recording before it asks for a machine, and a pipe makes it wait there.
    server.shell.script("mkfifo pipe").await.success();
    let mut second = server.shell.start(&[&elsewhere[..], &["--pcap=pipe", "--", "true"]].concat());
    let keys = server.shell.path("elsewhere/playpen/keys");
    eventually("it has made its key", async || when(keys.exists(), |exists| *exists)).await;
    second.signal(Signal::TERM);
    second.wait().await.failure(143, &[]);
    server.shell.run(&[&elsewhere[..], &["--", "true"]].concat()).await.failure(125, &["409"]);

    assert_eq!(only_claim(&server).await, claim);
    assert_eq!(fs::read_dir(keys).unwrap().count(), 0);
    first.signal(Signal::TERM);
    first.wait().await.failure(143, &["released"]);
    server.close().await;
}

#[tokio::test]
async fn a_run_that_is_cancelled_or_fails_gives_back_what_it_claimed_itself() {
    let server = LocalServer::open().await;
    let mut waiter = server.shell.start(&["playpen", "run", "--key=job", "--arch=arm64", "--", "true"]);
    server.caller.claims(1).await;
    waiter.signal(Signal::TERM);
    waiter.wait().await.failure(143, &[]);
    assert_eq!(server.caller.get("allocs").await.ok()["items"], Value::Array(vec![]));

    fs::write(server.shell.path("plain"), "").unwrap();
    for (words, code) in [("--forward 192.0.2.1:80:80 -- true", 125), ("-- ./plain", 126)] {
        server.shell.script(&format!("playpen run --key job {words}")).await.failure(code, &[]);
        assert_eq!(server.caller.get("allocs").await.ok()["items"], Value::Array(vec![]));
    }
    assert_eq!(fs::read_dir(server.shell.path(KEYS)).unwrap().count(), 0);
    server.close().await;
}

#[tokio::test]
async fn a_run_that_cannot_reconnect_keeps_the_machine_that_it_came_back_for() {
    let server = LocalServer::open().await;
    let mut first = first_job(&server).await;
    first.signal(Signal::KILL);
    first.wait().await;

    let kept = "this key keeps its machine";
    fs::write(server.shell.path("plain"), "").unwrap();
    for (words, code) in [("--forward 192.0.2.1:80:80 -- true", 125), ("-- ./plain", 126)] {
        server.shell.script(&format!("playpen run --key job {words}")).await.failure(code, &[kept]);
    }
    let mut unheard =
        server.shell.start(&["playpen", "run", "--key=job", "--endpoint=:9", "--pcap=sent", "--", "true"]);
    let size = || fs::metadata(server.shell.path("sent")).map_or(0, |file| file.len());
    eventually("its tunnel has started", async || when(size(), |size| *size > 0)).await;
    unheard.signal(Signal::TERM);
    unheard.wait().await.failure(143, &[kept]);

    assert_eq!(server.shell.script("playpen run --key job -- playpen power").await.success(), "on\n");
    server.close().await;
}

#[tokio::test]
async fn two_callers_of_one_account_keep_their_own_keys_also_while_the_server_is_down() {
    let mut server = LocalServer::start(&["--runner-amd64-count=2"]).await;
    server.shell.set("PLAYPEN_KEY", "é \"1\"\n\u{7f}");
    let script = async |script: &str| server.shell.script(script).await;
    let connect = async |caller: &str| {
        script(&format!(
            "playpen connect --kubeconfig {caller}.kc -- sh -ec 'playpen power; echo $PLAYPEN_GUEST_MAC'"
        ))
        .await
    };
    script("for t in a b c; do playpen tokens create $t --pool runner-amd64 >$t.kc; done").await.success();
    let mut seen = Vec::new();
    for caller in ["a", "b"] {
        let answer = script(&format!("playpen alloc --kubeconfig {caller}.kc")).await.json();
        seen.push(format!("off\n{}\n", answer["network"]["guestMAC"].as_str().unwrap()));
    }
    connect("c").await.failure(125, &["playpen alloc"]);

    // Nothing listens there, and the machines run on.
    ["a.kc", "c.kc"].iter().for_each(|file| set_proxy(&server.shell.path(file), "http://127.0.0.1:9"));
    let (own, strangers) = tokio::join!(connect("a"), connect("c"));
    assert_eq!(own.success(), seen[0]);
    strangers.failure(125, &["cannot reach"]);
    ["a.kc", "c.kc"].iter().for_each(|file| set_proxy(&server.shell.path(file), ""));

    script("for t in a c; do playpen dealloc --kubeconfig $t.kc; done").await.success();
    assert_eq!(connect("b").await.success(), seen[1]);
    script("playpen dealloc --kubeconfig b.kc").await.success();
    assert_eq!(fs::read_dir(server.shell.path(KEYS)).unwrap().count(), 0);
    server.close().await;
}
