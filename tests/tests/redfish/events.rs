//! Subscriptions and server-sent events.

use axum::{Json, Router, routing::post};
use http::{HeaderMap, Method, StatusCode};
use playpen_tests::{Claimed, LocalServer, eventually, when};
use serde_json::{Value, json};
use tokio::sync::mpsc;

const SUBSCRIPTIONS: &str = "/EventService/Subscriptions";

async fn subscribe(claimed: &Claimed, body: Value) -> String {
    claimed.call(Method::POST, SUBSCRIPTIONS, Some(body)).await.unwrap()["@odata.id"].as_str().unwrap().into()
}

async fn count(claimed: &Claimed, wanted: u64) {
    let read = async || claimed.read(SUBSCRIPTIONS).await["Members@odata.count"].take();
    eventually("that many are left", async || when(read().await, |count| *count == wanted)).await;
}

#[tokio::test]
async fn a_subscriber_gets_what_it_asked_for_in_order_whatever_the_others_do() {
    let (_server, claimed) = LocalServer::lend_lab("").await;
    let (sender, mut received) = mpsc::unbounded_channel();
    let has_refused = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    let take = move |headers: HeaderMap, Json(event): Json<Value>| async move {
        if !has_refused.swap(true, std::sync::atomic::Ordering::Relaxed) {
            return StatusCode::SERVICE_UNAVAILABLE;
        }
        sender.send((headers, event)).unwrap();
        StatusCode::NO_CONTENT
    };
    let router = Router::new().route("/good", post(take)).route("/mute", post(std::future::pending::<()>));
    let web = claimed.serve(router, None);
    subscribe(&claimed, json!({"Destination": web.url("/mute")})).await;
    subscribe(
        &claimed,
        json!({"Destination": web.url("/none"), "DeliveryRetryPolicy": "TerminateAfterRetries"}),
    )
    .await;
    // The BMC must not reach itself or its pod.
    let own = subscribe(&claimed, json!({"Destination": "http://127.0.0.1:8443/"})).await;
    let wanted = ["ResourceEvent.ResourcePoweredOn", "ResourceEvent.1.0.ResourceStatusChangedCritical"];
    let good = json!({
        "Destination": web.url("/good"), "Protocol": "Redfish", "Context": "job 7", "EventTypes": ["Alert"],
        "MessageIds": wanted, "HttpHeaders": [{"X-Token": "a-secret"}],
    });
    let good = subscribe(&claimed, good).await;
    claimed.script("playpen power on; playpen fault fan --fan 2").await.success();

    for (id, origin) in [("ResourcePoweredOn", "/Systems/1"), ("ResourceStatusChangedCritical", "/Fans/3")] {
        let (headers, event) = eventually("it has come", async || received.try_recv()).await;
        let record = &event["Events"][0];
        assert_eq!(record["MessageId"], format!("ResourceEvent.1.3.{id}"));
        assert!(record["OriginOfCondition"]["@odata.id"].as_str().unwrap().ends_with(origin));
        assert!(event["Context"] == "job 7" && headers["x-token"] == "a-secret");
    }
    assert!(!claimed.read(&good).await.to_string().contains("a-secret"));
    count(&claimed, 3).await;
    assert_eq!(claimed.read(&own).await["Status"]["Health"], "Warning");
    let framing = json!({"Destination": web.url("/good"), "HttpHeaders": {"Content-Length": "0"}});
    assert_eq!(claimed.call(Method::POST, SUBSCRIPTIONS, Some(framing)).await.unwrap_err().code, 400);
}

#[tokio::test]
async fn a_stream_can_be_resumed_and_is_a_subscription_while_it_lasts() {
    let (_server, claimed) = LocalServer::lend_lab("").await;
    let open = |flags: &str| {
        let script = format!(
            r#"exec curl -sSN {flags} --cacert "$PLAYPEN_REDFISH_CA" -u "admin:$PLAYPEN_REDFISH_PASSWORD" \
              "$PLAYPEN_REDFISH_URL/redfish/v1/EventService/SSE""#
        );
        claimed.start(&["sh", "-c", &script])
    };
    claimed.script("playpen boot pxe; playpen boot cd").await.success();
    let mut live = open("");
    live.printed("connected").await;
    let test = json!({"MessageId": "Base.1.0.Success", "Message": "from a test", "EventId": "7", "OriginOfCondition": "/a"});
    claimed
        .call(Method::POST, "/EventService/Actions/EventService.SubmitTestEvent", Some(test))
        .await
        .unwrap();
    live.printed("from a test").await;
    assert!(live.output().contains("id: 3") && !live.output().contains("override"), "{}", live.output());

    let mut resumed = open("-H 'Last-Event-ID: 1'");
    resumed.printed("from a test").await;
    assert!(resumed.output().contains("set to Cd") && !resumed.output().contains("set to Pxe"));
    drop(resumed);
    count(&claimed, 1).await;
    claimed.call(Method::DELETE, &format!("{SUBSCRIPTIONS}/1"), None).await.unwrap();
    live.wait().await.success();
}
