//! The life of a claim, over HTTP.

use http::Method;
use http_body_util::BodyExt;
use jiff::{SignedDuration, Timestamp};
use playpen_api::{MacAddress, PrivateKey, PublicKey};
use serde_json::{Value, json};

use super::{MAX_WAITING, Site};
use crate::{DEADLINE, eventually, request, when};

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

pub async fn the_answer_has_every_field_of_the_protocol(site: &impl Site) {
    let answer = site.caller().claim(&request("fields")).await;
    let text =
        |path: &str| answer.pointer(path).and_then(Value::as_str).filter(|text| !text.is_empty()).unwrap();
    let number = |path: &str| answer.pointer(path).and_then(Value::as_u64).unwrap();
    let mut expected = json!({
        "resourceType": "runner",
        "pod": {
            "namespace": "playpen", "name": text("/pod/name"), "nodeName": text("/pod/nodeName"),
            "nodePublicIP": text("/endpoint/host"), "resourceType": "runner", "architecture": "amd64",
        },
        "endpoint": {
            "host": text("/endpoint/host"), "wireGuardUDPPort": number("/endpoint/wireGuardUDPPort"),
            "externalTrafficPolicy": "HostPort",
        },
        "wireGuard": {
            "interface": "wg0", "serverPublicKey": text("/wireGuard/serverPublicKey").parse::<PublicKey>().unwrap(),
            "serverAddress": "10.88.0.1/24", "clientAddress": "10.88.0.2/32", "listenPort": 51820,
            "mtu": number("/wireGuard/mtu"),
        },
        "vxlan": {
            "interface": "vxlan0", "vni": 12001, "udpPort": 4789,
            "serverAddress": "10.88.0.1", "clientAddress": "10.88.0.2",
        },
        "network": {
            "guestMAC": text("/network/guestMAC").parse::<MacAddress>().unwrap(), "guestIPv4": "192.168.200.10",
            "subnetMask": "255.255.255.0", "gatewayIPv4": "192.168.200.1", "dns": ["8.8.8.8"],
        },
        "redfish": {
            "url": "https://10.88.0.1:8443", "username": text("/redfish/username"),
            "password": text("/redfish/password"), "certPEM": text("/redfish/certPEM"), "deviceID": "1",
            "systemURL": "https://10.88.0.1:8443/redfish/v1/Systems/1",
            "serialConsoleStreamURI": "/redfish/v1/Systems/1/Oem/Unbounded/SerialConsole/Stream",
        },
        "claim": {"name": text("/claim/name"), "uid": text("/claim/uid"), "expiresAt": text("/claim/expiresAt")},
    });
    if let Some(internal) = answer["endpoint"].get("internal") {
        expected["endpoint"]["internal"] = internal.clone();
    }
    let sections = ["pod", "endpoint", "wireGuard", "vxlan", "network", "redfish"];
    expected["machines"] = json!([Value::from_iter(sections.map(|name| (name, expected[name].clone())))]);
    expected["networks"] = json!([{"name": "vxlan0", "gateways": ["192.168.200.1/24"], "mtu": 1500}]);
    let hardware = json!({
        "name": "machine0", "cpus": 1, "memoryBytes": 512 << 20, "firmware": "uefi",
        "ipmi": {"address": "10.88.0.1", "port": 623, "cipherSuites": [3, 17]},
        "nics": [{
            "network": "vxlan0", "model": "virtio", "mac": text("/network/guestMAC"), "vni": 12001,
            "address": "192.168.200.10", "addresses": ["192.168.200.10"],
        }],
        "disks": [{
            "sizeBytes": number("/machines/0/disks/0/sizeBytes"), "bus": "virtio",
            "serial": text("/machines/0/disks/0/serial"), "sectorSize": 512, "rotational": true,
        }],
    });
    expected["machines"][0].as_object_mut().unwrap().extend(hardware.as_object().unwrap().clone());
    assert_eq!(answer, expected);
    assert!(text("/network/guestMAC").starts_with("52:54:00:"));
    assert!(text("/redfish/certPEM").starts_with("-----BEGIN CERTIFICATE-----"));
    let left = time(&answer["claim"]["expiresAt"]).duration_since(Timestamp::now());
    assert!((SignedDuration::from_mins(55)..SignedDuration::from_mins(61)).contains(&left), "{left}");
    site.caller().release("fields").await;
}

pub async fn a_key_keeps_its_machine_until_dealloc(site: &impl Site) {
    let caller = site.caller();
    let asked = request("replay");
    let first = caller.claim(&asked).await;
    assert_eq!(caller.post("allocs", &asked).await.ok(), first);
    let other_key = json!(PrivateKey::generate().public_key());
    for (field, value) in
        [("wireGuardPublicKey", other_key), ("architecture", json!("arm64")), ("ttlSeconds", json!(9))]
    {
        let mut changed = asked.clone();
        changed[field] = value;
        caller.post("allocs", &changed).await.refused(409, &[field]);
    }
    let of_key =
        async |key| caller.send(Method::GET, "allocs?onlyKey=true", &[("Idempotency-Key", key)], "").await;
    let own = of_key("replay").await.ok();
    assert_eq!(own["items"][0]["metadata"]["uid"], first["claim"]["uid"]);
    assert_eq!(own["items"][0]["spec"]["caller"], own["caller"]);
    assert_eq!(of_key("another").await.ok()["items"], json!([]));
    caller.get("allocs?onlyKey=true").await.refused(400, &["Idempotency-Key"]);
    caller.release("a key that was never used").await;
    assert_eq!(caller.post("allocs", &asked).await.ok(), first);

    let by_header = caller.send(Method::POST, "deallocs", &[("Idempotency-Key", "replay")], "").await;
    assert_eq!(by_header.code, 204);
    let second = caller.claim(&request("replay")).await;
    for path in ["/pod/name", "/redfish/password", "/wireGuard/serverPublicKey", "/network/guestMAC"] {
        assert_ne!(first.pointer(path), second.pointer(path), "{path}");
    }
    caller.release("replay").await;
    caller.release("replay").await;
}

pub async fn an_empty_pool_says_why_and_queues_in_order_up_to_a_bound(site: &impl Site) {
    let caller = site.caller();
    let mut waiters: Vec<_> = (0..=MAX_WAITING).map(|index| request(&format!("waiter {index}"))).collect();
    waiters.iter_mut().for_each(|waiter| waiter["architecture"] = "arm64".into());
    caller.post("allocs", &waiters[0]).await.refused(503, &["no arm64 machine is ready", "waitSeconds"]);
    caller.claims(0).await;

    waiters.iter_mut().for_each(|waiter| waiter["waitSeconds"] = 1.into());
    for index in (0..MAX_WAITING).chain([1, 0, 2]) {
        let answer = caller.post("allocs", &waiters[index]).await;
        answer.refused(503, &[&format!("number {} in the queue", index + 1)]);
        assert_eq!(
            answer.json["details"]["causes"],
            json!([{"reason": "Queued", "message": (index + 1).to_string()}])
        );
    }
    caller.post("allocs", &waiters[MAX_WAITING]).await.refused(429, &["queue", "full"]);
    let pool = &caller.get("capacity").await.ok()["pools"][1];
    assert_eq!((&pool["name"], &pool["waiting"]), (&json!("runner-arm64"), &json!(MAX_WAITING)));
    assert!(pool["reason"].is_string(), "{pool}");

    caller.release("waiter 0").await;
    caller.post("allocs", &waiters[1]).await.refused(503, &["number 1 in the queue"]);
    for index in 1..MAX_WAITING {
        caller.release(&format!("waiter {index}")).await;
    }
}

pub async fn a_claim_lasts_as_long_as_it_is_renewed_and_then_answers_410(site: &impl Site) {
    let caller = site.caller();
    let mut asked = request("lease");
    let renew = async |seconds| {
        caller.post("renewals", &json!({"idempotencyKey": "lease", "ttlSeconds": seconds})).await
    };
    renew(60).await.refused(404, &["holds no machine"]);
    asked["ttlSeconds"] = 300.into();
    let granted = caller.claim(&asked).await;

    renew(3601).await.refused(400, &["ttlSeconds", "3600"]);
    let renewed = renew(3600).await.ok();
    assert!(
        time(&renewed["expiresAt"]) > time(&granted["claim"]["expiresAt"]) + SignedDuration::from_mins(50)
    );
    assert_eq!(caller.post("allocs", &asked).await.ok()["claim"]["expiresAt"], renewed["expiresAt"]);

    // Nobody asks about it, so only the reconciler can be what takes the machine back.
    renew(1).await.ok();
    caller.pool(|pool| pool["claimed"] == 0).await;
    caller.post("allocs", &asked).await.refused(410, &["expired"]);
    renew(60).await.refused(410, &["expired"]);
    caller.release("lease").await;
    assert_ne!(caller.claim(&asked).await["pod"]["name"], granted["pod"]["name"]);
    caller.release("lease").await;
}

pub async fn a_killed_runner_makes_its_claim_answer_410_with_the_reason(site: &impl Site) {
    let caller = site.caller();
    let asked = request("lost");
    let pod = caller.claim(&asked).await["pod"]["name"].take();
    site.kill_runner(pod.as_str().unwrap()).await;
    let probe =
        async || when(caller.post("allocs", &asked).await, |answer| !matches!(answer.code, 200 | 503));
    eventually("the loss is noticed", probe)
        .await
        .refused(410, &["lost", pod.as_str().unwrap(), "the runner ended"]);
    caller.pool_at_rest().await;
    caller.post("allocs", &asked).await.refused(410, &["lost"]);
    caller.release("lost").await;
}

pub async fn claims_are_listed_and_watched_without_secrets(site: &impl Site) {
    let caller = site.caller();
    let mut watch = caller.open(Method::GET, "allocs?watch", &[], "").await.unwrap().into_body();
    let answer = caller.claim(&request("a secret key")).await;
    let listed = eventually("it is listed as Bound", async || {
        when(caller.claims(1).await, |items| items[0]["status"]["phase"] == "Bound")
    })
    .await;
    assert_eq!(listed[0]["metadata"]["name"], answer["claim"]["name"]);
    assert_eq!(listed[0]["status"]["members"][0]["podName"], answer["pod"]["name"]);
    assert!(
        site.shell()
            .run(&["kubectl", "get", "allocs", "--sort-by=.metadata.creationTimestamp"])
            .await
            .success()
            .contains(answer["claim"]["name"].as_str().unwrap())
    );
    caller.pool(|pool| pool["claimed"] == 1).await;
    assert!(
        site.shell().script("kubectl get capacity -o yaml").await.success().contains("name: runner-amd64")
    );
    caller.release("a secret key").await;

    let mut lines = String::new();
    while !(lines.contains("DELETED") && lines.ends_with('\n')) {
        let frame = tokio::time::timeout(DEADLINE, watch.frame()).await.unwrap().unwrap().unwrap();
        lines += str::from_utf8(frame.data_ref().unwrap()).unwrap();
    }
    let events = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let steps: Vec<_> =
        events.map(|event| json!([event["type"], event["object"]["status"]["phase"]])).collect();
    let expected =
        [["ADDED", "Pending"], ["MODIFIED", "Bound"], ["MODIFIED", "Released"], ["DELETED", "Released"]];
    assert_eq!(json!(steps), json!(expected));
    for secret in ["a secret key", answer["redfish"]["password"].as_str().unwrap()] {
        assert!(!lines.contains(secret) && !listed.to_string().contains(secret));
    }
}
