//! Logs, metrics and traces.

use std::sync::{Arc, Mutex};

use playpen_https::Credentials;
use playpen_tests::{LocalServer, Served, Shell, request};
use rustix::process::Signal;
use serde_json::Value;
use tokio::net::TcpListener;

/// Stands in for a collector: it keeps the bodies that are posted to the path for traces.
async fn collector(credentials: Option<Credentials>) -> (Served, Arc<Mutex<Vec<u8>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let received = Arc::<Mutex<Vec<u8>>>::default();
    let keep = {
        let received = received.clone();
        async move |body: axum::body::Bytes| received.lock().unwrap().extend(body)
    };
    let router = axum::Router::new().route("/v1/traces", axum::routing::post(keep));
    (Served::new(listener, router, credentials), received)
}

#[tokio::test]
async fn traces_go_to_an_https_collector_unless_they_are_turned_off_and_never_stop_the_start() {
    let credentials = Credentials::self_signed("collector", &["127.0.0.1".into()]).unwrap();
    for (name, value, is_sent, is_warned) in [
        ("OTEL_SDK_DISABLED", "false", true, false),
        ("OTEL_SDK_DISABLED", "True", false, false),
        ("OTEL_TRACES_EXPORTER", "none", false, false),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", false, true),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "collector:4317", false, true),
    ] {
        let (collector, traces) = collector(Some(credentials.clone())).await;
        let mut shell = Shell::default();
        std::fs::write(shell.path("collector.crt"), credentials.certificate_pem()).unwrap();
        shell.set("OTEL_EXPORTER_OTLP_ENDPOINT", format!("HTTPS://127.0.0.1:{}", collector.port));
        shell.set("OTEL_EXPORTER_OTLP_CERTIFICATE", "collector.crt");
        shell.set(name, value);
        let mut server = LocalServer::start_in(shell, &["--runner-amd64-count=0"]).await;
        server.caller.release("nothing").await;
        let log = server.stop(Signal::TERM).await.stderr;
        let seen = (!traces.lock().unwrap().is_empty(), log.contains(&format!("no traces are sent: {name}")));
        assert_eq!(seen, (is_sent, is_warned), "{name}={value}: {log}");
    }
}

#[tokio::test]
async fn logs_metrics_and_traces_tell_of_a_claim_and_keep_its_secrets() {
    let (collector, traces) = collector(None).await;
    let mut shell = Shell::default();
    shell.set("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{}", collector.port));
    // As in an image that has no authorities.
    shell.set("SSL_CERT_FILE", "/dev/null");
    let mut server = LocalServer::start_in(shell, &["--log-format=json", "--log-level=trace"]).await;
    server.caller.pool_at_rest().await;
    let answer = server.caller.claim(&request("the-raw-key")).await;
    server.caller.post("allocs", &request("the-raw-key")).await.refused(409, &[]);
    let metrics = server.caller.get("/metrics").await.ok().as_str().unwrap().to_owned();
    for line in [
        r#"playpen_request_duration_seconds_count{operation="alloc",result="Success"} 1"#,
        r#"playpen_request_duration_seconds_count{operation="alloc",result="Conflict"} 1"#,
        r#"playpen_pods{pool="runner-amd64",state="claimed"} 1"#,
        r#"playpen_queue_depth{pool="runner-amd64"} 0"#,
        "playpen_leader 1",
    ] {
        assert!(metrics.contains(line), "{line} is not in:\n{metrics}");
    }

    let log = server.stop(Signal::TERM).await.stderr;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let claim = answer["claim"]["name"].as_str().unwrap();
    assert!(lines.iter().any(|line| line["message"] == "claim Bound" && line["claim"] == claim), "{log}");
    let traces = String::from_utf8_lossy(&traces.lock().unwrap()).into_owned();
    assert!(traces.contains("alloc") && traces.contains(claim), "{traces:?}");

    let token = std::fs::read_to_string(server.shell.path("state/token")).unwrap();
    for secret in ["the-raw-key", answer["redfish"]["password"].as_str().unwrap(), &token] {
        assert!(![&log, &metrics, &traces].iter().any(|text| text.contains(secret)), "{secret}");
    }
}

#[tokio::test]
async fn the_most_verbose_client_log_holds_no_credentials() {
    let script = r#"printf '%s' "admin:$PLAYPEN_REDFISH_PASSWORD" | base64 | cut -c 9-40
        echo "$PLAYPEN_REDFISH_PASSWORD"; playpen power on; playpen console --timeout 1s >/dev/null"#;
    let mut shell = Shell::default();
    shell.set("PLAYPEN_LOG_LEVEL", "trace");
    let exit = shell.run(&["playpen", "run", "--local", "--", "sh", "-ec", script]).await;
    let log = exit.stderr.clone();
    assert!(log.contains("DEBUG"), "{log}");
    assert_eq!(exit.success().lines().filter(|secret| !log.contains(secret)).count(), 2, "{log}");
}
