//! `playpen serve --pools`.

use std::fs;

use playpen_tests::{
    LocalServer, Shell,
    contract::{Site, sharing},
    pool, request_in,
};
use serde_json::{Value, json};

fn declare(shell: &Shell, name: &str, spec: Value) {
    fs::write(shell.path("pools.yaml"), serde_saphyr::to_string(&pool(name, spec)).unwrap()).unwrap();
}

#[tokio::test]
async fn the_file_is_followed_and_a_mistake_in_it_changes_nothing() {
    let shell = Shell::default();
    let held = request_in("own", "held");
    declare(&shell, "own", json!({"machine": {"memory": "256Mi"}}));
    let mut server = LocalServer::start_in(shell, &["--pools=pools.yaml", "--runner-amd64-count=0"]).await;
    let first = server.caller.claim(&held).await;
    let memory = r#"playpen run --pool own -- sh -c 'curl -fsS --cacert $PLAYPEN_REDFISH_CA \
        -u admin:$PLAYPEN_REDFISH_PASSWORD $PLAYPEN_REDFISH_URL/redfish/v1/Systems/1/Memory/1'"#;

    for (spec, words) in [
        (
            json!({"warm": 3, "machine": {"memory": "lots"}}),
            r#"pool own: spec.machine.memory: "lots" is not a size"#,
        ),
        (json!({"architecture": "arm64"}), "pool own: spec.architecture: cannot change"),
        (json!({"image": "mine"}), "pool own: spec.image: needs Kubernetes"),
    ] {
        declare(&server.shell, "own", spec);
        server.program.printed(words).await;
    }
    assert_eq!(server.shell.script(memory).await.json()["CapacityMiB"], 256);

    declare(
        &server.shell,
        "own",
        json!({"warm": 2, "machine": {"memory": "384Mi"}, "autoscaling": {"scaleDownDelay": "0s"}}),
    );
    let probe = async || {
        playpen_tests::when(server.shell.script(memory).await.json(), |module| module["CapacityMiB"] == 384)
    };
    playpen_tests::eventually("the pool has rolled", probe).await;

    declare(&server.shell, "other", json!({"warm": 0}));
    server.caller.pool_named("other", |_| true).await;
    server.caller.post("allocs", &request_in("own", "late")).await.refused(400, &["own", "not configured"]);
    assert!(!server.caller.get("/metrics").await.ok().as_str().unwrap().contains(r#"pool="own""#));
    assert_eq!(server.caller.post("allocs", &held).await.ok(), first);
    server.caller.release("held").await;
    server.close().await;
}

#[tokio::test]
async fn a_wrong_file_or_setting_stops_the_start() {
    let shell = Shell::default();
    declare(&shell, "runner-amd64", json!({}));
    fs::write(shell.path("blank.yaml"), "\n").unwrap();
    for (flags, words) in [
        ("--pools blank.yaml", ["blank.yaml", "it is empty"]),
        ("--pools pools.yaml", ["pools.yaml", "metadata.name: is that of a built-in pool"]),
        ("--pools missing.yaml", ["missing.yaml", "No such file"]),
        ("--identity-issuer https://a.example", ["--identity-issuer", "needs --public-listen-addr"]),
        ("--public-listen-addr 127.0.0.1:0", ["--public-listen-addr", "nothing to serve"]),
        ("--public-listen-addr 127.0.0.1:0 --github-webhook-secret-file /dev/null", ["/dev/null", "empty"]),
        ("--quotas user:a=1,user:a=2", ["--quotas", "has two"]),
    ] {
        shell.script(&format!("playpen serve --listen-addr 127.0.0.1:0 {flags}")).await.failure(1, &words);
    }
}

#[tokio::test]
async fn a_signed_webhook_warms_a_machine_and_an_unsigned_one_is_refused() {
    let shell = Shell::default();
    declare(&shell, "jobs", sharing::pool_for_jobs());
    fs::write(shell.path("secret"), format!("{}\n", sharing::WEBHOOK_SECRET)).unwrap();
    let flags =
        ["--pools=pools.yaml", "--public-listen-addr=127.0.0.1:0", "--github-webhook-secret-file=secret"];
    let server = LocalServer::start_in(shell, &flags).await;
    sharing::a_signed_webhook_warms_a_machine_and_an_unsigned_one_is_refused(&server, &server.public_url())
        .await;
    server.close().await;
}
