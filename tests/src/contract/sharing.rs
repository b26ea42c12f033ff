//! One server for many callers. Each backend's suite sets the scene, since they are configured so differently.

use std::fs;

use futures::future::join_all;
use http::Method;
use ring::hmac;
use serde_json::{Value, json};

use super::Site;
use crate::{Caller, Shell, eventually, python_tool, repository, request, request_in, when};

/// What a site's webhook must be given.
pub const WEBHOOK_SECRET: &str = "It's a secret";

/// What its issuer must be called.
pub const ISSUER: &str = "https://ci.example/playpen";

/// The spec of the pool that [`a_signed_webhook_warms_a_machine_and_an_unsigned_one_is_refused`] needs, as `jobs`.
pub fn pool_for_jobs() -> Value {
    json!({"warm": 0, "autoscaling": {"scaleDownDelay": "1s", "github": {"labels": ["playpen"]}}})
}

/// `callers` take turns, and share a quota of 3.
pub async fn racing_requests_get_exactly_the_quota(callers: &[Caller]) {
    let jobs: Vec<_> =
        (0..32).zip(callers.iter().cycle()).map(|(job, caller)| (format!("race-{job}"), caller)).collect();
    let asked: Vec<_> = jobs.iter().map(|(key, _)| request_in("runner-amd64", key)).collect();
    let answers =
        join_all(jobs.iter().zip(&asked).map(|((_, caller), asked)| caller.post("allocs", asked))).await;
    let (granted, refused): (Vec<_>, Vec<_>) = (0..32).partition(|job| answers[*job].code == 200);
    refused
        .iter()
        .for_each(|job| answers[*job].refused(403, &["over quota", "may hold 3", "release some first"]));
    assert_eq!(granted.len(), 3);

    // A repeat is no new claim, and a release makes room at once.
    let winner = granted[0];
    let loser = refused[0];
    assert_eq!(jobs[winner].1.post("allocs", &asked[winner]).await.ok(), answers[winner].json);
    jobs[loser].1.post("allocs?dryRun=All", &asked[loser]).await.refused(403, &["over quota"]);
    jobs[winner].1.release(&jobs[winner].0).await;
    jobs[loser].1.claim(&asked[loser]).await;
    join_all(jobs.iter().map(|(key, caller)| caller.release(key))).await;

    let mut lab = request_in("runner-amd64", "lab");
    lab["count"] = 4.into();
    callers[0].post("allocs", &lab).await.refused(403, &["asks for 4", "--quotas"]);
}

pub async fn a_tenant_cannot_touch_anothers_claim_and_an_administrator_can(
    owner: &Caller,
    other: &Caller,
    admin: &Shell,
) {
    let asked = request_in("runner-amd64", "same");
    let key = json!({"idempotencyKey": "same"});
    let held = owner.claim(&asked).await;
    let name = held["claim"]["name"].as_str().unwrap();
    owner.claims(1).await;
    assert_eq!(other.get("allocs").await.ok()["items"], json!([]));
    other.get("allocs?all=true").await.refused(403, &["revocations"]);
    other.post("revocations", &json!({"claim": name})).await.refused(403, &["revocations"]);
    other.post("renewals", &key).await.refused(404, &[]);
    other.release("same").await;
    let own = other.claim(&asked).await;
    assert!(
        own["pod"]["name"] != held["pod"]["name"]
            && own["redfish"]["password"] != held["redfish"]["password"]
    );
    other.release("same").await;
    assert_eq!(owner.post("allocs", &asked).await.ok(), held);

    assert!(admin.script("playpen claims list").await.success().contains(&name[..12]));
    admin.script("playpen claims release nothing").await.failure(1, &["no claim", "claims list"]);
    admin
        .script(&format!("playpen claims release {} --reason 'held all weekend'", &name[..12]))
        .await
        .success();
    owner.post("renewals", &key).await.refused(410, &["administrator", "held all weekend"]);
    owner.pool_at_rest().await;
    owner.release("same").await;

    // One that only waits must not just queue again.
    let mut asked = request_in("runner-arm64", "waiter");
    asked["waitSeconds"] = 1.into();
    owner.post("allocs", &asked).await.refused(503, &["queue"]);
    admin
        .script("playpen claims release $(playpen claims list | awk '/Waiting/ {print $1}')")
        .await
        .success();
    owner.post("allocs", &asked).await.refused(410, &["administrator"]);
    owner.release("waiter").await;
}

/// Makes a token, whose kubeconfig is the file of its name.
pub async fn token(admin: &Shell, name: &str, flags: &str) -> Caller {
    admin.script(&format!("playpen tokens create {name} {flags} >{name}")).await.success();
    let caller = Caller::of(&admin.path(name)).await;
    caller.claims(0).await;
    caller
}

pub async fn a_token_reaches_only_its_pools_until_it_is_revoked(admin: &Shell) {
    admin.script("playpen tokens create ci --pool none").await.failure(1, &["no pool none", "runner-amd64"]);
    admin
        .script("playpen tokens create 'C I' --pool runner-amd64")
        .await
        .failure(1, &["name:", "lower-case"]);
    let ci = token(admin, "ci", "--pool runner-amd64 --ttl 2h").await;
    admin.script("playpen tokens create ci --pool runner-amd64").await.failure(1, &["revoke it first"]);
    let listed = admin.script("playpen tokens list -o json").await.json();
    assert_eq!(json!([listed[0]["name"], listed[0]["pools"]]), json!(["ci", ["runner-amd64"]]));
    let end: jiff::Timestamp = listed[0]["expiresAt"].as_str().unwrap().parse().unwrap();
    assert!((110..=120).contains(&end.duration_since(jiff::Timestamp::now()).as_mins()));
    assert!(
        admin.script("playpen tokens list").await.success().contains(listed[0]["user"].as_str().unwrap())
    );

    assert_eq!(admin.script("playpen run --kubeconfig ci -- playpen power").await.success(), "off\n");
    ci.post("allocs", &request_in("runner-arm64", "k")).await.refused(403, &["not for pool runner-arm64"]);
    assert_eq!(admin.script("playpen tokens create more --pool runner-arm64 --kubeconfig ci").await.code, 1);

    admin.script("playpen tokens revoke ci").await.success();
    let probe = async || when(ci.post("allocs?dryRun=All", &request("k")).await, |answer| answer.code == 401);
    eventually("the token is unknown", probe).await;
    assert_eq!(admin.script("playpen tokens list -o json").await.json(), json!([]));
    admin.script("playpen tokens revoke ci").await.failure(1, &["no token"]);
}

pub async fn revoking_a_token_ends_what_it_has_open_and_releases_its_claims(admin: &Shell) {
    let doomed = token(admin, "doomed", "--pool runner-amd64,runner-arm64").await;
    let spared = token(admin, "spared", "--pool runner-amd64").await;
    let asked = request_in("runner-amd64", "k");
    let kept = spared.claim(&asked).await;
    let mut run = admin.start(&[
        "playpen",
        "run",
        "--kubeconfig=doomed",
        "--lease=10s",
        "--",
        "sh",
        "-c",
        "echo up; sleep 600",
    ]);
    run.printed("up\n").await;
    let watch =
        doomed.open(Method::GET, "allocs?watch=true", &[], "").await.unwrap().into_body().collect_bytes();
    let waiting = request_in("runner-arm64", "waiting");
    let revoke = async {
        doomed.claims(2).await;
        admin.script("playpen tokens revoke doomed").await.success();
    };
    let (waited, ()) = tokio::join!(doomed.post("allocs", &waiting), revoke);
    // On Kubernetes the claim may go first, at the other replica.
    assert!(waited.code == 401 || waited.json.to_string().contains("withdrawn"), "{waited:?}");
    tokio::time::timeout(crate::DEADLINE, watch).await.unwrap().unwrap();
    let listed =
        async || when(admin.script("playpen claims list").await.success(), |list| !list.contains("doomed"));
    eventually("its claims are gone", listed).await;
    spared.pool(|pool| pool["claimed"] == 1).await;
    assert_eq!(run.wait().await.code, 125);

    assert_eq!(spared.post("allocs", &asked).await.ok(), kept);
    admin.script("playpen tokens revoke spared").await.success();
}

pub async fn a_signed_webhook_warms_a_machine_and_an_unsigned_one_is_refused(site: &impl Site, url: &str) {
    let shell = site.shell();
    let caller = site.caller();
    let event = |action, id: u64| {
        let job =
            json!({"id": id, "labels": ["self-hosted", "Playpen"], "created_at": jiff::Timestamp::now()});
        json!({"action": action, "workflow_job": job}).to_string()
    };
    let deliver = async |body: &str, secret: Option<&str>| {
        fs::write(shell.path("event"), body).unwrap();
        let sign =
            |secret: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body.as_bytes());
        let signature =
            secret.map(|secret| format!("sha256={}", hex::encode(sign(secret)))).unwrap_or_default();
        let headers = format!("-H 'X-GitHub-Event: workflow_job' -H 'X-Hub-Signature-256: {signature}'");
        shell
            .script(&format!("curl -sS -w '%{{http_code}}' {headers} --data-binary @event {url}/github"))
            .await
            .success()
    };
    let signed = async |body: &str| deliver(body, Some(WEBHOOK_SECRET)).await;
    caller.pool_named("jobs", |pool| pool["target"] == 0).await;
    for secret in [None, Some("a guess")] {
        assert!(deliver(&event("queued", 1), secret).await.ends_with("403"));
    }
    assert!(signed("{}").await.ends_with("400"));
    // The second job's events cross.
    for (action, id) in [("completed", 2), ("queued", 2)] {
        assert_eq!(signed(&event(action, id)).await, "the job is done\n200");
    }
    let form: String = event("queued", 3).bytes().map(|byte| format!("%{byte:02X}")).collect();
    for body in [event("queued", 3), format!("payload={form}"), event("in_progress", 3)] {
        assert_eq!(signed(&body).await, "warming pool jobs\n200");
    }
    assert_eq!(caller.pool_named("jobs", |pool| pool["ready"] == 1).await["target"], 1);
    signed(&event("completed", 3)).await;
    caller.pool_named("jobs", |pool| pool["ready"] == 0 && pool["target"] == 0).await;
    let api = format!("curl -sS -o /dev/null -w '%{{http_code}}' {url}{}/capacity", playpen_api::BASE_PATH);
    assert_eq!(shell.script(&api).await.success(), "404");
}

pub async fn a_jwt_library_verifies_an_identity_and_none_is_issued_after_release(
    site: &impl Site,
    url: &str,
    owner: &str,
) {
    let shell = site.shell();
    let claim = shell.script("playpen alloc --key id --ttl 10m").await.json()["claim"].take();
    let verify = async |flags: &str, audience: &str| {
        let python = python_tool("python");
        let script = repository("tests/tests/tenants/verify_token.py");
        let verify = format!("'{python}' '{}' {ISSUER} {url} {audience}", script.display());
        shell.script(&format!("playpen identity --key id --audience vault {flags} | {verify}")).await
    };
    let token = verify("", "vault").await.json();
    assert_eq!(
        json!([token["claim"], token["claim_uid"], token["owner"], token["pool"], token["sub"]]),
        json!([
            claim["name"],
            claim["uid"],
            owner,
            "runner-amd64",
            format!("pool:runner-amd64:owner:{owner}")
        ])
    );
    assert_eq!(token["exp"].as_i64().unwrap() - token["iat"].as_i64().unwrap(), 300);
    let end: jiff::Timestamp = claim["expiresAt"].as_str().unwrap().parse().unwrap();
    assert_eq!(verify("--ttl 1h", "vault").await.json()["exp"], end.as_second());
    verify("", "another").await.failure(1, &["InvalidAudienceError"]);
    verify("--ttl 2h", "vault").await.failure(1, &["ttlSeconds", "400"]);

    shell.script("playpen dealloc --key id").await.success();
    shell.script("playpen identity --key id --audience vault").await.failure(1, &["holds no machine", "404"]);
}
