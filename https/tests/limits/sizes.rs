//! How much one connection may carry at once.

use futures::future::try_join_all;
use http::{Request, StatusCode};

use crate::rig::{Outcome, PROTOCOLS, Protocol, Server, head, text};

#[tokio::test]
async fn a_head_over_32_kib_is_refused() -> Outcome {
    let server = Server::start(4).await?;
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
    let server = Server::start(2).await?;
    let (mut proxy, mut held) = (server.kept_alive(Protocol::Http2).await?, Vec::new());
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
