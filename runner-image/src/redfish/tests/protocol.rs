//! What Redfish clients rely on, with the machine off.

use std::collections::BTreeSet;

use super::*;
use crate::machine::MAX_VIEWERS;

const SESSIONS: &str = "/redfish/v1/SessionService/Sessions";

fn links(value: &Value) -> Vec<String> {
    match value {
        Value::Object(object) => {
            let own = object.get("@odata.id").and_then(Value::as_str);
            let own = own.and_then(|link| link.split('#').next()).map(str::to_owned);
            own.into_iter().chain(object.values().flat_map(links)).collect()
        }
        Value::Array(items) => items.iter().flat_map(links).collect(),
        _ => Vec::new(),
    }
}

async fn log_in(machine: &Fixture, password: &str) -> Answer {
    machine.send("POST", SESSIONS, &[], json!({"UserName": "admin", "Password": password})).await
}

#[tokio::test]
async fn every_link_leads_to_a_resource_and_only_the_root_is_public() {
    let machine = Fixture::new(Architecture::Arm64).await;
    log_in(&machine, PASSWORD).await;
    let root = machine.send("GET", "/redfish", &[], "").await.body["v1"].as_str().unwrap().to_owned();
    let metadata =
        machine.send("GET", "/redfish/v1/$metadata", &[], "").await.body.as_str().unwrap().to_owned();
    let mut queue = vec![root.clone()];
    let mut seen = BTreeSet::new();
    while let Some(path) = queue.pop() {
        if !seen.insert(path.clone()) {
            continue;
        }
        let bare = path.trim_end_matches('/');
        for spelling in [bare.to_owned(), format!("{bare}/")] {
            let answer = machine.get(&spelling).await;
            assert_eq!(answer.body["@odata.id"], path, "{answer:?}");
            assert_eq!(answer.body["@odata.etag"], answer.header("etag"));
            assert_eq!(answer.header("odata-version"), "4.0");
            let kind = answer.body["@odata.type"].as_str().unwrap().trim_start_matches('#');
            assert!(
                metadata.contains(&format!("Namespace=\"{}\"", kind.rsplit_once('.').unwrap().0)),
                "{kind}"
            );
            queue.extend(links(&answer.body));
            let anonymous = machine.send("GET", &spelling, &[], "").await;
            assert_eq!(anonymous.status, if path == root { 200 } else { 401 }, "{spelling}");
        }
    }
    assert_eq!(seen.len(), 98, "{seen:?}");
    let nic = machine.get(&format!("{SYSTEM}/EthernetInterfaces/1")).await.body;
    assert_eq!(nic["MACAddress"], machine.model.hardware.nics[0].mac.to_string());
    machine.end().await;
}

#[tokio::test]
async fn wrong_credentials_change_nothing_and_see_nothing() {
    let machine = Fixture::new(Architecture::Arm64).await;
    for credentials in [
        basic("admin", "wrong"),
        basic("admin", ""),
        basic("root", PASSWORD),
        ("authorization", "Basic !".into()),
        ("x-auth-token", PASSWORD.into()),
    ] {
        let headers = [credentials.clone()];
        let answer = machine.send("POST", RESET, &headers, json!({"ResetType": "On"})).await;
        assert_eq!(answer.refusal(), (401, "NoValidSession"), "{credentials:?}");
        assert!(answer.header("www-authenticate").starts_with("Basic "));
        assert_eq!(machine.terminal(credentials).await.err(), Some(StatusCode::UNAUTHORIZED));
    }
    assert_eq!(log_in(&machine, "wrong").await.refusal(), (401, "NoValidSession"));
    assert_eq!(machine.power().await, "Off");
    machine.end().await;
}

#[tokio::test]
async fn a_session_works_everywhere_until_it_is_deleted() {
    let machine = Fixture::new(Architecture::Arm64).await;
    let session = log_in(&machine, PASSWORD).await;
    assert_eq!(session.status, 201);
    let location = session.header("location");
    let token = [("x-auth-token", session.header("x-auth-token"))];

    assert_eq!(machine.send("GET", &location, &token, "").await.body, session.body);
    assert!(machine.terminal(token[0].clone()).await.is_ok());
    assert_eq!(machine.send("DELETE", &location, &token, "").await.status, 204);
    assert_eq!(machine.send("GET", SYSTEM, &token, "").await.status, 401);
    assert_eq!(machine.get(&location).await.status, 404);
    machine.end().await;
}

#[tokio::test]
async fn a_stale_etag_stops_a_patch_but_not_a_reset() {
    let machine = Fixture::new(Architecture::Arm64).await;
    let read = machine.get(SYSTEM).await;
    let headers = [admin(), ("if-match", read.header("etag"))];
    let mut boot = read.body["Boot"].clone();
    boot["BootSourceOverrideTarget"] = "Pxe".into();
    let patch = async || machine.send("PATCH", SYSTEM, &headers, json!({"Boot": boot})).await;

    // Both pass the handler's check before either is carried out.
    let (first, second) = tokio::join!(patch(), patch());
    assert_eq!((first.status.as_u16(), second.refusal()), (204, (412, "PreconditionFailed")));
    assert_eq!(patch().await.status, 412);
    assert_eq!(machine.boot().await, ["Pxe", "Disabled"]);
    assert_eq!(machine.send("POST", RESET, &headers, json!({"ResetType": "ForceOff"})).await.status, 204);
    machine.end().await;
}

#[tokio::test]
async fn a_request_that_cannot_be_done_in_full_is_refused_in_redfishs_format() {
    let machine = Fixture::new(Architecture::Arm64).await;
    let console = settings().console_path();
    let huge = " ".repeat(100_000);
    for (method, path, body, refusal) in [
        ("GET", "/redfish/v1/Systems/1", "", (404, "ResourceMissingAtURI")),
        ("GET", &console, "", (400, "HeaderMissing")),
        ("GET", RESET, "", (405, "OperationNotAllowed")),
        ("DELETE", SESSIONS, "", (405, "OperationNotAllowed")),
        ("POST", SESSIONS, r#"{"UserName": "admin"}"#, (400, "PropertyMissing")),
        ("POST", RESET, "{", (400, "MalformedJSON")),
        ("GET", "/redfish/v1/Systems?$filter=Id", "", (501, "QueryNotSupported")),
        ("POST", RESET, r#"{"ResetType": "Nmi"}"#, (400, "ActionParameterValueNotInList")),
        ("POST", RESET, "[]", (400, "MalformedJSON")),
        ("POST", RESET, &huge, (413, "PayloadTooLarge")),
        ("POST", RESET, "{}", (400, "ActionParameterMissing")),
        ("POST", RESET, r#"{"ResetType": "Suspend"}"#, (400, "ActionParameterValueNotInList")),
        ("POST", RESET, r#"{"ResetType": "On", "Delay": 5}"#, (400, "ActionParameterUnknown")),
        ("PATCH", SYSTEM, "{}", (400, "NoOperation")),
        ("PATCH", SYSTEM, r#"{"PowerState": "On"}"#, (400, "PropertyNotWritable")),
        (
            "PATCH",
            SYSTEM,
            r#"{"Boot": {"BootSourceOverrideTarget": "Pxe"}, "X": 1}"#,
            (400, "PropertyUnknown"),
        ),
        (
            "PATCH",
            SYSTEM,
            r#"{"Boot": {"BootSourceOverrideMode": "Legacy"}}"#,
            (400, "PropertyValueNotInList"),
        ),
    ] {
        assert_eq!(machine.send(method, path, &[admin()], body).await.refusal(), refusal, "{method} {path}");
    }
    assert_eq!(machine.get(RESET).await.header("allow"), "POST");
    assert_eq!(machine.power().await, "Off");
    assert_eq!(machine.boot().await, ["None", "Disabled"]);
    machine.end().await;
}

#[tokio::test]
async fn a_full_console_takes_another_viewer_once_one_has_left() {
    let machine = Fixture::new(Architecture::Arm64).await;
    let mut viewers = Vec::new();
    for _ in 0..MAX_VIEWERS {
        viewers.push(machine.terminal(admin()).await.unwrap());
    }
    assert_eq!(machine.terminal(admin()).await.err(), Some(StatusCode::SERVICE_UNAVAILABLE));
    viewers.pop();
    wait_for("a free place", async || machine.terminal(admin()).await.is_ok()).await;
    machine.end().await;
}
