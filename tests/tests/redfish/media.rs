//! Virtual media, from servers that behave and from those that do not.

use std::{fs, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::Path,
    response::{IntoResponse, Redirect},
    routing::get,
};
use futures::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use playpen_api::Architecture;
use playpen_client::Reset;
use playpen_https::Authority;
use playpen_tests::{Claimed, GATEWAY, LocalServer, eventually, refusal, when};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower_http::services::ServeDir;

const DRIVE: &str = "/VirtualMedia/Cd";
const INSERT: &str = "/VirtualMedia/Cd/Actions/VirtualMedia.InsertMedia";

/// With no length, so that only counting can find it too large.
fn endless() -> Body {
    Body::from_stream(stream::repeat(Ok::<_, std::convert::Infallible>(&[0; 1 << 16][..])))
}

fn images() -> Router {
    let private = async |headers: HeaderMap| match headers.get("authorization") {
        Some(login) if login == "Basic bWU6c2VjcmV0" => "an image".into_response(),
        _ => StatusCode::UNAUTHORIZED.into_response(),
    };
    Router::new()
        .route("/good.iso", get("an image"))
        .route("/moved.iso", get(Redirect::temporary("good.iso")))
        .route("/private.iso", get(private))
        .route("/empty.iso", get(""))
        .route("/loop.iso", get(Redirect::temporary("loop.iso")))
        .route("/local.iso", get(Redirect::temporary("http://127.0.0.1:8443/redfish")))
        .route("/broken.iso", get(StatusCode::BAD_GATEWAY))
        .route("/large.iso", get(async || vec![0; 40 << 20]))
        .route("/just-fits.iso", get(async || Body::from_stream(endless().into_data_stream().take(12 << 4))))
        .route("/endless.iso", get(async || endless()))
}

async fn assert_holds(claimed: &Claimed, image: Option<&str>) {
    let drive = claimed.get(DRIVE).await;
    assert_eq!(json!([drive["Image"], drive["Inserted"]]), json!([image, image.is_some()]));
    assert_eq!(drive["ImageName"].is_null(), image.is_none());
}

/// Checks that an insert is refused with this status and these words, and leaves the drive empty.
async fn assert_refused(claimed: &Claimed, url: &str, code: u16, words: &str) {
    let refused = refusal(claimed.bmc().cd().insert(url, |_| {}).await.unwrap_err());
    assert!(refused.code == code && refused.message.contains(words), "{url}: {refused}");
    assert_holds(claimed, None).await;
}

#[tokio::test]
async fn an_image_is_fetched_by_address_or_by_name_through_redirects_and_with_a_password() {
    let (server, claimed) = LocalServer::lend(Architecture::Amd64, &[]).await;
    let web = claimed.serve(images(), None);
    let _dnsmasq = claimed.dnsmasq(&server.shell.path("tmp"), &[]).await;
    let at = |host: &str, path: &str| format!("http://{host}:{}{path}", web.port);
    for url in [at("10.88.0.2", "/good.iso"), at(GATEWAY, "/moved.iso"), at("images.test", "/good.iso?a=b")] {
        claimed.send(Method::POST, INSERT, json!({"Image": url})).await.unwrap();
        assert_holds(&claimed, Some(&url)).await;
    }

    let url = web.url("/private.iso");
    let every_field = json!({
        "Image": url, "Inserted": true, "WriteProtected": true, "UserName": "me", "Password": "secret",
        "TransferMethod": "Stream", "TransferProtocolType": "HTTP",
    });
    for body in [json!({"Image": url.replace("//", "//me:secret@")}), every_field] {
        claimed.send(Method::POST, INSERT, body.clone()).await.unwrap();
        claimed.send(Method::PATCH, DRIVE, claimed.get(DRIVE).await).await.expect("an echo fetches nothing");
        assert_holds(&claimed, body["Image"].as_str()).await;
    }
    let shown =
        format!("{} {:?} {}", claimed.get(DRIVE).await, claimed.bmc().log().await, server.program.output());
    assert!(!shown.contains("secret"), "{shown}");

    let system = claimed.get("").await;
    assert_eq!(
        json!([system["PowerState"], system["Boot"]["BootSourceOverrideTarget"]]),
        json!(["Off", "None"])
    );
    let again = claimed.send(Method::PATCH, DRIVE, json!({"Image": url})).await;
    assert!(again.expect_err("the image alone is fetched again").message.contains("401"));
    claimed.send(Method::PATCH, DRIVE, json!({"Image": null, "Inserted": false})).await.unwrap();
    assert_holds(&claimed, None).await;
}

#[tokio::test]
async fn an_image_is_streamed_only_if_that_is_asked_for_and_its_server_sends_plain_ranges() {
    let (server, claimed) = LocalServer::lend(Architecture::Amd64, &["--runner-media-limit=1Mi"]).await;
    for (name, length) in [("small", 5), ("odd", 300_001), ("large", 2 << 20), ("empty", 0)] {
        fs::write(server.shell.path(name), vec![1; length]).unwrap();
    }
    let wrongly = |range: &'static str, encoding: &'static str, validator: &'static str| {
        get(async move |headers: HeaderMap| match headers.contains_key("range") {
            true => (
                StatusCode::PARTIAL_CONTENT,
                [(validator, "1"), ("content-range", range), ("content-encoding", encoding)],
                "a",
            )
                .into_response(),
            false => "an image".into_response(),
        })
    };
    let router = images()
        .route("/elsewhere", wrongly("bytes 1-1/8", "identity", "etag"))
        .route("/unknown", wrongly("bytes 0-0/*", "identity", "etag"))
        .route("/packed", wrongly("bytes 0-0/1", "gzip", "etag"))
        .route("/undated", wrongly("bytes 0-0/1", "identity", "age"))
        .route("/moved", get(Redirect::temporary("odd")))
        .fallback_service(ServeDir::new(server.shell.path("")));
    let web = claimed.serve(router, None);
    let bmc = claimed.bmc();
    let is_blamed = async || claimed.script("playpen why -o json").await.stdout.contains("image-failed");
    bmc.cd().stream(&web.url("/none"), |_| {}).await.unwrap_err();
    assert!(is_blamed().await);
    bmc.cd().stream(&web.url("/small"), |_| {}).await.unwrap();
    assert!(!is_blamed().await);
    for (paths, method) in [
        (&["/small", "/odd", "/moved"][..], "Stream"),
        (&["/good.iso", "/elsewhere", "/unknown", "/packed", "/undated"], "Upload"),
    ] {
        for path in paths {
            bmc.cd().stream(&web.url(path), |_| {}).await.unwrap();
            claimed.send(Method::PATCH, DRIVE, claimed.get(DRIVE).await).await.unwrap();
            assert_eq!(claimed.get(DRIVE).await["TransferMethod"], method, "{path}");
        }
    }
    claimed.send(Method::POST, INSERT, json!({"Image": web.url("/odd")})).await.unwrap();
    assert_eq!(claimed.get(DRIVE).await["TransferMethod"], "Upload");
    let alone = claimed.send(Method::PATCH, DRIVE, json!({"TransferMethod": "Stream"})).await;
    assert!(alone.unwrap_err().message.contains("Image"));
    let mut echo = claimed.get(DRIVE).await;
    echo["TransferMethod"] = json!("Stream");
    claimed.send(Method::PATCH, DRIVE, echo).await.unwrap();
    assert_eq!(claimed.get(DRIVE).await["TransferMethod"], "Stream");

    for (path, words) in [("/large", "larger than the limit"), ("/empty", "it is empty"), ("/none", "404")] {
        let refused = refusal(bmc.cd().stream(&web.url(path), |_| {}).await.unwrap_err());
        assert!(refused.code == 400 && refused.message.contains(words), "{path}: {refused}");
        assert_holds(&claimed, None).await;
    }
    claimed.script("playpen media insert --stream /etc/hostname").await.failure(1, &["--stream takes a URL"]);
}

#[tokio::test]
async fn the_log_has_each_insert_and_eject_without_the_urls_secrets() {
    let (_server, claimed) = LocalServer::lend(Architecture::Amd64, &[]).await;
    let web = claimed.serve(images(), None);
    let url = web.url("/good.iso");
    let signed = url.replace("//", "//me:secret@") + "?signature=1";
    claimed.send(Method::POST, INSERT, json!({"Image": signed})).await.unwrap();
    for is_inserted in [false, true] {
        claimed.send(Method::PATCH, DRIVE, json!({"Inserted": is_inserted})).await.unwrap();
    }
    // The second finds nothing to eject.
    for _ in 0..2 {
        claimed
            .send(Method::POST, &format!("{DRIVE}/Actions/VirtualMedia.EjectMedia"), json!({}))
            .await
            .unwrap();
    }

    let log = claimed.bmc().log().await.unwrap();
    assert_eq!(
        Vec::from_iter(log.into_iter().map(|entry| entry.message)),
        [
            format!("The BMC was asked to fetch the image {url}."),
            format!("The image {url} has arrived."),
            format!("The image {url} was ejected."),
            format!("The image {url} was inserted."),
            format!("The image {url} was ejected."),
        ]
    );
}

#[tokio::test]
async fn a_url_of_any_ordinary_form_is_fetched_and_reads_back_as_it_was_sent() {
    let (server, claimed) = LocalServer::lend(Architecture::Amd64, &[]).await;
    let relocated = [("location", HeaderValue::from_bytes("/é.iso".as_bytes()).unwrap())];
    let token =
        async |headers: HeaderMap| if headers["authorization"] == "Basic OnRva2Vu" { "an image" } else { "" };
    let router = Router::new()
        .route("/relocated.iso", get((StatusCode::FOUND, relocated)))
        .route("/token.iso", get(token))
        .fallback(get("an image"));
    let web = claimed.serve(router, None);
    let _dnsmasq = claimed.dnsmasq(&server.shell.path("tmp"), &[]).await;
    for form in [
        "HTTP://Images.Test:PORT/A.ISO",
        "http://images.test.:PORT/a.iso",
        "http://my_store.images.test:PORT/a.iso",
        "http://images.test:PORT",
        "http://images.test:PORT//a/../b c/é+[1]|{x}^`.iso#part",
        "http://images.test:PORT/a%2Fb%zz.iso?X-Sig=a%2Bb/c==&list=[1]|{2} \"<3>\"&from=http://other/",
        "http://images.test:PORT/relocated.iso",
        "http://:token@images.test:PORT/token.iso",
        "http://me:p@ss%2F@images.test:PORT/a.iso",
    ] {
        let url = form.replace("PORT", &web.port.to_string());
        claimed.bmc().cd().insert(&url, |_| {}).await.unwrap_or_else(|error| panic!("{url}: {error}"));
        assert_holds(&claimed, Some(&url)).await;
    }

    let accounts = "/redfish/v1/AccountService/Accounts";
    let viewer = json!({"UserName": "viewer", "Password": "only-looking", "RoleId": "ReadOnly"});
    claimed.bmc().request(Method::POST, accounts, Some(viewer)).await.unwrap();
    let look = r#"playpen media; playpen media -o json; playpen log
        curl -fsS --cacert "$PLAYPEN_REDFISH_CA" -u viewer:only-looking "$PLAYPEN_REDFISH_URL/redfish/v1/Systems/1/VirtualMedia/Cd""#;
    let shown = claimed.script(look).await.success() + &server.program.output();
    assert!(shown.matches("me:***@images.test").count() == 3 && !shown.contains("ss%2F"), "{shown}");
}

#[tokio::test]
async fn an_encoded_image_is_decoded_within_the_limit_or_refused() {
    let (server, claimed) = LocalServer::lend(Architecture::Amd64, &["--runner-media-limit=8Mi"]).await;
    let make = "seq 500000 >plain; (head -c 9999 plain | gzip; tail -c +10000 plain | gzip) >gzip; head -c -9 gzip >short
        head -c 9M /dev/zero | gzip >bomb; python3 -c 'import zlib; open(\"zlib\", \"wb\").write(zlib.compress(open(\"plain\", \"rb\").read()))'";
    server.shell.script(make).await.success();
    let home = server.shell.path("");
    let send = async move |Path((encoding, file)): Path<(String, String)>| {
        ([("content-encoding", encoding)], fs::read(home.join(file)).unwrap())
    };
    let web = claimed.serve(Router::new().route("/{encoding}/{file}", get(send)), None);
    for path in ["/gzip/gzip", "/X-GZIP/gzip", "/deflate/zlib", "/identity/plain"] {
        claimed.bmc().cd().insert(&web.url(path), |_| {}).await.unwrap();
        server.shell.script("cmp plain state/machines/*/machine/*.iso").await.success();
    }
    for (path, words) in [
        ("/br/plain", "encoding \"br\""),
        ("/gzip,gzip/gzip", "encoding \"gzip, gzip\""),
        ("/gzip/plain", "does not decode"),
        ("/gzip/short", "does not decode"),
        ("/gzip/bomb", "limit of 8Mi"),
    ] {
        assert_refused(&claimed, &web.url(path), 400, words).await;
    }
}

#[tokio::test]
async fn an_image_that_cannot_be_had_is_refused_with_the_reason_and_leaves_the_drive_empty() {
    let (_server, claimed) = LocalServer::lend(Architecture::Amd64, &["--runner-media-limit=32Mi"]).await;
    let web = claimed.serve(images(), None);
    for (url, words) in
        [("a.iso", "http:// or https://"), ("nfs://host/a.iso", "http:// or https://"), ("", "required")]
    {
        assert_refused(&claimed, url, 400, words).await;
    }

    let cutter = claimed.listen();
    let cut = format!("http://{GATEWAY}:{}/cut.iso", cutter.local_addr().unwrap().port());
    let cutter = tokio::spawn(async move {
        let (mut stream, _) = cutter.accept().await.unwrap();
        assert_ne!(stream.read(&mut [0; 4096]).await.unwrap(), 0);
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 1000\r\n\r\nonly this").await.unwrap();
    });
    for (url, code, words) in [
        (web.url("/missing.iso"), 400, "404 Not Found"),
        (web.url("/private.iso"), 400, "401 Unauthorized"),
        (web.url("/empty.iso"), 400, "it is empty"),
        (web.url("/loop.iso"), 400, "redirects more than 5 times"),
        (web.url("/local.iso"), 400, "is the BMC itself"),
        (web.url("/large.iso"), 400, "limit of 32Mi"),
        (web.url("/endless.iso"), 400, "limit of 32Mi"),
        ("http://localhost/a.iso".into(), 400, "you are 10.88.0.2"),
        (web.url("/broken.iso"), 503, "502 Bad Gateway"),
        (cut, 503, "cut after 9 bytes"),
        (format!("http://{GATEWAY}:1/a.iso"), 503, "Connection refused"),
        ("http://images.test/a.iso".into(), 503, "cannot look up images.test"),
    ] {
        claimed.bmc().cd().insert(&web.url("/good.iso"), |_| {}).await.unwrap();
        assert_refused(&claimed, &url, code, words).await;
        assert!(claimed.bmc().log().await.unwrap().last().unwrap().message.contains(words));
    }
    cutter.await.unwrap();
}

#[tokio::test]
async fn a_full_disk_is_named_and_gets_its_room_back() {
    let mount = "mkdir -p state/machines && mount -t tmpfs -o size=16m none state/machines && exec \"$@\"";
    let small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"];
    let (_server, claimed) = LocalServer::lend_under(&small_disk, Architecture::Amd64, &[]).await;
    let web = claimed.serve(images(), None);
    for path in ["/large.iso", "/endless.iso", "/just-fits.iso"] {
        assert_refused(&claimed, &web.url(path), 503, "disk is full").await;
    }
    claimed.bmc().cd().insert(&web.url("/good.iso"), |_| {}).await.unwrap();
    claimed.bmc().reset(Reset::On).await.unwrap();
}

#[tokio::test]
async fn https_is_checked_only_on_request_and_then_against_the_drives_certificates() {
    let (_server, claimed) = LocalServer::lend(Architecture::Amd64, &[]).await;
    let authority = Authority::generate("images").unwrap();
    let credentials = authority.issue_server("images", &[GATEWAY.into()], Duration::from_secs(3600)).unwrap();
    let web = claimed.serve(images(), Some(credentials));
    let url = web.url("/good.iso").replace("http:", "https:");
    claimed.bmc().cd().insert(&url, |_| {}).await.unwrap();

    claimed.send(Method::PATCH, DRIVE, json!({"VerifyCertificate": true})).await.unwrap();
    assert_holds(&claimed, Some(&url)).await;
    assert_refused(&claimed, &url, 400, "UnknownIssuer").await;

    let certificate = json!({"CertificateType": "PEM", "CertificateString": authority.certificate_pem()});
    claimed.send(Method::POST, &format!("{DRIVE}/Certificates"), certificate).await.unwrap();
    claimed.bmc().cd().insert(&url, |_| {}).await.unwrap();
    assert_refused(&claimed, &url.replace(GATEWAY, "10.88.0.2"), 400, "not valid for name").await;

    claimed.send(Method::DELETE, &format!("{DRIVE}/Certificates/1"), Value::Null).await.unwrap();
    assert_refused(&claimed, &url, 400, "UnknownIssuer").await;

    let hangs_up = claimed.listen();
    let url = format!("https://{GATEWAY}:{}/good.iso", hangs_up.local_addr().unwrap().port());
    tokio::join!(assert_refused(&claimed, &url, 503, "handshake"), async { drop(hangs_up.accept().await) });
}

#[tokio::test]
async fn a_slow_download_becomes_a_task_that_holds_up_nothing_and_reports_its_end() {
    let (_server, claimed) = LocalServer::lend(Architecture::Amd64, &[]).await;
    let bmc = claimed.bmc();
    let server = claimed.listen();
    let url = format!("http://{GATEWAY}:{}/slow.iso", server.local_addr().unwrap().port());
    let begin = async || {
        let serve_half = async {
            let (mut stream, _) = server.accept().await.unwrap();
            assert_ne!(stream.read(&mut [0; 4096]).await.unwrap(), 0);
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 8\r\n\r\nhalf").await.unwrap();
            // While the insert itself still waits.
            bmc.reset(Reset::PowerCycle).await.unwrap();
            stream
        };
        let (task, stream) =
            tokio::join!(claimed.send(Method::POST, INSERT, json!({"Image": url})), serve_half);
        let task = task.unwrap();
        assert_eq!(
            json!([task["TaskState"], task["PercentComplete"], task["TaskStatus"]]),
            json!(["Running", 50, null])
        );
        assert_holds(&claimed, Some(&url)).await;
        (task, stream)
    };
    let read =
        async |task: &Value, link: &str| bmc.request(Method::GET, task[link].as_str().unwrap(), None).await;
    let ends_as = async |task: &Value, state: &str| {
        eventually(state, async || {
            when(read(task, "@odata.id").await.unwrap(), |now| now["TaskState"] == state)
        })
        .await
    };

    let (task, mut stream) = begin().await;
    stream.write_all(b"rest").await.unwrap();
    ends_as(&task, "Completed").await;
    assert_eq!(read(&task, "TaskMonitor").await.unwrap(), Value::Null);

    let (task, stream) = begin().await;
    drop(stream);
    assert!(ends_as(&task, "Exception").await["Messages"].to_string().contains("cut after 4 bytes"));
    assert_eq!(refusal(read(&task, "TaskMonitor").await.unwrap_err()).code, 503);
    assert_holds(&claimed, None).await;

    let (task, mut stream) = begin().await;
    bmc.cd().eject().await.unwrap();
    ends_as(&task, "Cancelled").await;
    assert_eq!(stream.read(&mut [0]).await.unwrap_or_default(), 0, "the download went on");
    assert_holds(&claimed, None).await;
}
