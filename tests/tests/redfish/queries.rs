//! `$expand`, `$select`, and the clock.

use http::Method;
use playpen_tests::{LocalServer, eventually, when};
use serde_json::json;

use crate::curl;

#[tokio::test]
async fn a_query_shows_only_what_its_caller_may_read_and_counts_as_one_call() {
    let (_server, claimed) = LocalServer::lend_lab("").await;
    let selected = claimed.read("/Systems?$expand=.&$select=Members/PowerState").await;
    assert_eq!(
        (&selected["Members"][0]["PowerState"], selected["Members"][0].get("Boot")),
        (&json!("Off"), None)
    );
    assert!(claimed.read("?$expand=*($levels=2)").await["Systems"]["Members"][0]["UUID"].is_string());
    let anonymous =
        r#"curl -fsS --cacert "$PLAYPEN_REDFISH_CA" "$PLAYPEN_REDFISH_URL"'/redfish/v1?$expand=*'"#;
    assert_eq!(
        claimed.script(anonymous).await.json()["Systems"],
        json!({"@odata.id": "/redfish/v1/Systems"})
    );

    claimed.script("playpen fault bmc-slow 1ms --calls 3").await.success();
    claimed.get("?$expand=.").await;
    assert_eq!(claimed.bmc().faults().await.unwrap().bmc_delayed_calls, Some(2));
    for (request, status) in [
        (r#""$path"'?$filter=a'"#, "501"),
        (r#""$path"'?$expand=all'"#, "400"),
        (r#"-X PATCH -d '{"IndicatorLED": "Lit"}' "$path"'?$select=Id'"#, "400"),
    ] {
        assert_eq!(curl(&claimed, &format!("-o /dev/null {request}")).await, status, "{request}");
    }
}

#[tokio::test]
async fn the_clock_can_be_set_and_dates_the_log() {
    let (_server, claimed) = LocalServer::lend_lab("").await;
    let set = async |body| claimed.call(Method::PATCH, "/Managers/1", Some(body)).await;
    let shown = async || claimed.read("/Managers/1").await;
    set(json!({"DateTime": "2031-05-06T07:00:00+02:00"})).await.unwrap();
    let before = shown().await;
    assert!(
        before["DateTime"].as_str().unwrap().starts_with("2031-05-06T07:0")
            && before["DateTimeLocalOffset"] == "+02:00"
    );
    assert!(
        claimed
            .script("playpen power on; playpen log | tail -n 1")
            .await
            .success()
            .starts_with("2031-05-06T05:0")
    );

    let later =
        eventually("it ticks", async || when(shown().await, |now| now["DateTime"] != before["DateTime"]))
            .await;
    assert_eq!(later["@odata.etag"], before["@odata.etag"]);
    set(json!({"DateTime": "2040-01-01T00:00:00+02:00"})).await.unwrap();
    assert_ne!(shown().await["@odata.etag"], before["@odata.etag"]);
    set(json!({"DateTimeLocalOffset": "-05:30"})).await.unwrap();
    assert!(shown().await["DateTime"].as_str().unwrap().starts_with("2039-12-31T16:3"));
    for bad in ["2031-05-06T07:00:00", "1969-01-01T00:00:00Z", "9999-01-01T00:00:00Z", "noon"] {
        assert_eq!(set(json!({"DateTime": bad})).await.unwrap_err().code, 400, "{bad}");
    }
}
