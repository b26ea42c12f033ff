//! Whatever one caller or guest uses up, others can still renew and release.

use std::fs;

use http::Method;
use playpen_api::Architecture;
use playpen_tests::{
    Caller, LocalServer,
    contract::{Site, sharing},
    eventually, request, request_in, when,
};
use serde_json::json;

#[tokio::test]
async fn with_a_full_disk_allocs_and_readiness_fail_and_all_that_frees_room_works() {
    let mount = "mkdir state && mount -t tmpfs -o size=32m none state && exec \"$@\"";
    let small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"];
    let server = LocalServer::start_under(&small_disk, &["--runner-amd64-count=0"]).await;
    let caller = &server.caller;
    let token = sharing::token(&server.shell, "ci", "--pool runner-amd64").await;
    let asked = ["kept", "brief"].map(|key| request_in("runner-amd64", key));
    let (kept, _) = tokio::join!(caller.claim(&asked[0]), caller.claim(&asked[1]));
    token.claim(&request_in("runner-amd64", "revoked")).await;

    // Whatever a release frees is taken again at once.
    let filler = server.state("filler");
    let mut hog = server.shell.start(&[
        "sh",
        "-c",
        r#"while :; do cat /dev/zero >>"$0"; sleep 0.05; done"#,
        filler.to_str().unwrap(),
    ]);
    hog.printed("No space left").await;
    caller.get("/readyz").await.refused(503, &["is full"]);
    caller.post("allocs", &request_in("runner-amd64", "new")).await.refused(503, &["is full"]);
    assert!(server.shell.script("playpen status").await.success().contains("is full"));
    assert_eq!(caller.post("allocs", &asked[0]).await.ok(), kept);
    caller.post("renewals", &json!({"idempotencyKey": "kept"})).await.ok();
    caller.post("renewals", &json!({"idempotencyKey": "brief", "ttlSeconds": 1})).await.ok();
    caller.pool(|pool| pool["claimed"] == 2).await;
    caller.post("allocs", &asked[1]).await.refused(410, &["expired"]);
    server.shell.script("playpen tokens revoke ci").await.success();
    caller.release("kept").await;
    caller.release("brief").await;
    caller.pool_at_rest().await;

    drop(hog);
    fs::remove_file(filler).unwrap();
    assert_eq!(caller.get("/readyz").await.code, 200);
    caller.claim(&asked[0]).await;
    caller.release("kept").await;
    assert_eq!(fs::read_dir(server.state("claims")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_disk_that_hangs_holds_up_no_renewal_and_no_release() {
    let server = LocalServer::open().await;
    server.caller.claim(&request("k")).await;
    // Whoever reads this waits for ever, as on a dead disk, and a revocation reads it.
    sharing::token(&server.shell, "ci", "--pool runner-amd64").await;
    server.shell.script("mv state/tokens.json saved; mkfifo state/tokens.json").await.success();
    let mut revocation = server.shell.start(&["playpen", "tokens", "revoke", "ci"]);
    let pipe =
        tokio::fs::File::options().write(true).open(server.shell.path("state/tokens.json")).await.unwrap();
    Caller::of(&server.shell.path("ci")).await.get("capacity").await.ok();
    server.caller.post("renewals", &json!({"idempotencyKey": "k"})).await.ok();
    server.caller.release("k").await;
    drop(pipe);
    revocation.wait().await.success();
    server.close().await;
}

#[tokio::test]
async fn one_tokens_watches_leave_connections_for_everybody_and_for_its_own_claims() {
    let server = LocalServer::open().await;
    let greedy = sharing::token(&server.shell, "greedy", "--pool runner-amd64,runner-arm64").await;
    greedy.claim(&request("own")).await;
    let mut watches = Vec::new();
    for _ in 0..700 {
        let watch = greedy.open(Method::GET, "allocs?watch=true", &[], "").await.unwrap();
        if watch.status() != 200 {
            break;
        }
        watches.push(watch);
    }
    assert_eq!(watches.len(), 256);
    greedy.get("allocs?watch=true").await.refused(429, &["256 watches"]);
    // It keeps its place, and is not held.
    let mut waiting = request_in("runner-arm64", "waiting");
    waiting["waitSeconds"] = 3600.into();
    greedy.post("allocs", &waiting).await.refused(503, &["number 1 in the queue"]);
    greedy.release("waiting").await;
    greedy.post("renewals", &json!({"idempotencyKey": "own"})).await.ok();
    greedy.release("own").await;
    let other = Caller::new(server.caller.config.clone());
    assert_eq!(other.open(Method::GET, "allocs?watch=true", &[], "").await.unwrap().status(), 200);

    drop(watches);
    let watch =
        async || when(greedy.get("allocs?watch=true&timeoutSeconds=1").await.code, |code| *code == 200);
    eventually("its share is free again", watch).await;
    server.close().await;
}

#[tokio::test]
async fn when_memory_runs_out_qemu_goes_first_and_the_server_last() {
    let (server, claimed) = LocalServer::lend(Architecture::Amd64, &[]).await;
    claimed.script("playpen power on").await.success();
    let read = |pid: u32, file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let pids = server.program.footprint().pids;
    let scores = ["playpen\0serve", "playpen\0runner", "qemu-system"].map(|words| {
        let pid = pids.iter().find(|pid| read(**pid, "cmdline").contains(words)).unwrap();
        read(*pid, "oom_score_adj").trim().parse::<i32>().unwrap()
    });
    assert!(scores.is_sorted_by(|a, b| a < b), "{scores:?}");
}
