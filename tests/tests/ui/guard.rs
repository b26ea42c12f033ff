//! Who is refused.

use playpen_tests::Shell;
use rustix::process::Signal;

use crate::{browser::Browser, serve};

#[tokio::test]
async fn the_page_answers_only_its_own_origin_with_its_token_and_ends_with_its_job() {
    let shell = Shell::default();
    let (mut run, url) = serve(&shell, &["run", "--local", "--ui", "--quiet", "--", "sleep", "600"]).await;
    let (origin, token) = url.split_once("/?token=").unwrap();
    assert!(origin.starts_with("http://127.0.0.1:"), "{url}");

    let socket = format!(
        "{origin}/{token}/socket -H 'Connection: upgrade' -H 'Upgrade: websocket' -H 'Sec-WebSocket-Version: 13' \
         -H 'Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=='"
    );
    for (request, status) in [
        (url.clone(), 200),
        (format!("{url} -H 'Host: localhost:8080'"), 200),
        (format!("{origin}/{token}/lab.js"), 200),
        (format!("{socket} -H 'Origin: {origin}'"), 101),
        (format!("{origin}/"), 403),
        (format!("{origin}/?token="), 403),
        (format!("{url}0"), 403),
        (format!("{origin}/lab.js"), 403),
        (format!("{url} -H 'Host: rebound.example'"), 403),
        (format!("{url} -H 'Host: localhost.example'"), 403),
        (format!("{url} -H 'Origin: http://other.example'"), 403),
        (socket.clone(), 403),
        (format!("{socket} -H 'Origin: http://127.0.0.1:1'"), 403),
        (format!("{} -H 'Origin: {origin}'", socket.replace(token, "none")), 403),
        (format!("{origin}/{token}/media -X PUT -H 'Origin: null'"), 403),
    ] {
        let head = shell
            .script(&format!("curl -s --noproxy '*' -m 2 -o /dev/null -D - {request} || true"))
            .await
            .success();
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")), "{request}: {head}");
        assert!(head.contains("content-security-policy: default-src 'none'; script-src 'self';"), "{head}");
    }
    shell.run(&["playpen", "ui", "--listen", "0.0.0.0:0"]).await.failure(2, &["only on loopback"]);

    let browser = Browser::open(origin).await;
    browser.sees("body", "This page needs its token.").await;
    browser.client.goto(&url).await.unwrap();
    browser.sees("#cover", "The machine is off.").await;
    browser.picture("off").await;
    run.signal(Signal::TERM);
    browser.sees("#banner", "The job ended with exit code 143.").await;
    assert_eq!(run.wait().await.code, 143);
    browser.close().await;
}
