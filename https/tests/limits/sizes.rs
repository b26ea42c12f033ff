//! How much one connection may carry at once.

use futures::future::try_join_all;
use http::{Request, StatusCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::{Outcome, PROTOCOLS, Protocol, TestServer, head, soon, text};

#[tokio::test]
async fn a_head_over_32_kib_is_refused() -> Outcome {
    let server = TestServer::start(4).await?;
    for protocol in PROTOCOLS {
        let mut client = server.client(protocol).await?;
        for (kib, status) in [(31, StatusCode::OK), (33, StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE)] {
            let request = Request::get("https://server/").header("padding", "a".repeat(kib << 10));
            assert_eq!(head(client.send(request).await?).await?.status(), status, "{protocol:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn one_http2_connection_carries_1024_requests_and_the_next_waits() -> Outcome {
    let server = TestServer::start(2).await?;
    let mut proxy = server.kept_alive(Protocol::Http2).await?;
    let mut held = Vec::new();
    for _ in 0..1023 {
        held.push(proxy.get("/hold").await?);
    }
    server.holds(1023).await?;
    assert_eq!(text(proxy.get("/").await?).await?, "ok");

    held.push(proxy.get("/hold").await?);
    server.holds(1024).await?;
    let next = proxy.get("/").await?;
    server.kept_alive(Protocol::Http2).await?;
    assert!(!next.is_finished());

    server.release();
    try_join_all(held.into_iter().chain([next]).map(text)).await.map(drop)
}

#[tokio::test]
async fn a_body_that_is_refused_unread_costs_the_connection_only_if_the_answer_says_so() -> Outcome {
    let server = TestServer::start(4).await?;
    // More than hyper reads with the head, and so has at hand when the refusal is ready.
    for (declared, sent, stays_open) in [(60_000, 60_000, true), (60_000, 10, false)] {
        let mut stream = server.tls().await?;
        let mut answers = String::new();
        let refused =
            format!("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: {declared}\r\n\r\n{}", "a".repeat(sent));
        stream
            .write_all(format!("{refused}GET / HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n").as_bytes())
            .await?;
        soon("the answers", stream.read_to_string(&mut answers)).await??;
        let (refusal, rest) = answers.split_once("\r\n\r\n").ok_or("no answer")?;
        assert!(refusal.starts_with("HTTP/1.1 405"), "{answers}");
        assert_eq!(
            (rest.ends_with("ok"), refusal.contains("connection: close")),
            (stays_open, !stays_open),
            "{answers}"
        );
    }
    Ok(())
}
