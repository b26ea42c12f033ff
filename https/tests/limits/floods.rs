//! Who gives way at the limit of connections.

use futures::future::try_join_all;
use http::Request;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::{
    LARGE_BYTES, Outcome, PROTOCOLS, Protocol, TestServer, body, closed, head, let_pass, soon, text,
};

const SLOTS: usize = 8;
const FLOOD: usize = 5 * SLOTS;

#[tokio::test]
async fn a_flood_of_bare_connections_closes_its_own_and_spares_callers() -> Outcome {
    let server = TestServer::start(SLOTS).await?;
    let mut regular = server.kept_alive(Protocol::Http2).await?;
    let mut flood = Vec::new();
    for _ in 0..FLOOD {
        flood.push(server.tcp().await?);
    }
    server.kept_alive(Protocol::Http1).await?;
    assert_eq!(text(regular.get("/").await?).await?, "ok");

    // These were closed before the caller got in, so there is nothing to wait for.
    for stream in flood.drain(..FLOOD - SLOTS) {
        assert_eq!(std::io::Read::read(&mut stream.into_std()?, &mut [0])?, 0);
    }
    Ok(())
}

#[tokio::test]
async fn a_flood_of_handshakes_without_requests_closes_its_own_and_spares_callers() -> Outcome {
    let server = TestServer::start(SLOTS).await?;
    let mut regular = server.kept_alive(Protocol::Http1).await?;
    let mut flood = Vec::new();
    for _ in 0..FLOOD / 2 {
        flood.push(server.tls().await?);
        let mut http2 = server.tls().await?;
        http2.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await?;
        flood.push(http2);
    }
    server.kept_alive(Protocol::Http2).await?;
    assert_eq!(text(regular.get("/").await?).await?, "ok");
    try_join_all(flood.drain(..FLOOD - SLOTS).map(closed)).await.map(drop)
}

#[tokio::test]
async fn a_flood_of_kept_connections_loses_those_idle_longest() -> Outcome {
    for protocol in PROTOCOLS {
        let server = TestServer::start(SLOTS).await?;
        let mut regular = server.kept_alive(protocol).await?;
        let mut flood = Vec::new();
        for _ in 0..FLOOD {
            flood.push(server.kept_alive(protocol).await?);
            assert_eq!(text(regular.get("/").await?).await?, "ok");
        }
        for mut recent in flood.split_off(FLOOD - SLOTS + 1) {
            assert_eq!(text(recent.get("/").await?).await?, "ok");
        }
        try_join_all(flood.into_iter().map(|client| client.closed())).await?;
    }
    Ok(())
}

#[tokio::test]
async fn callers_that_arrive_together_at_a_full_server_do_not_close_each_other() -> Outcome {
    let server = TestServer::start(SLOTS).await?;
    let _flood = try_join_all((0..SLOTS).map(|_| server.kept_alive(Protocol::Http1))).await?;
    try_join_all((0..SLOTS / 2).map(|_| server.kept_alive(Protocol::Http1))).await.map(drop)
}

#[tokio::test]
async fn a_silent_connection_goes_before_one_that_has_been_idle_longer() -> Outcome {
    let server = TestServer::start(2).await?;
    let mut regular = server.kept_alive(Protocol::Http1).await?;
    let silent = server.tls().await?;
    let_pass(2).await;
    server.kept_alive(Protocol::Http1).await?;
    assert_eq!(text(regular.get("/").await?).await?, "ok");
    closed(silent).await
}

#[tokio::test]
async fn requests_and_streams_in_progress_are_kept_and_the_newcomer_is_closed() -> Outcome {
    for protocol in PROTOCOLS {
        let server = TestServer::start(2).await?;
        let mut waiter = server.client(protocol).await?;
        let mut watcher = server.client(protocol).await?;
        let held = waiter.get("/hold").await?;
        let streamed = head(watcher.get("/stream").await?).await?;
        server.holds(2).await?;
        assert!(server.is_refusing().await?);

        server.release();
        assert_eq!(text(held).await?, "done");
        assert_eq!(body(streamed).await?, "done");
        server.kept_alive(protocol).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_large_answer_is_kept_until_it_has_been_sent() -> Outcome {
    for protocol in PROTOCOLS {
        let server = TestServer::start(1).await?;
        let mut reader = server.client(protocol).await?;
        let unread = head(reader.get("/large").await?).await?;
        assert!(server.is_refusing().await?, "{protocol:?}");
        assert_eq!(body(unread).await?.len(), LARGE_BYTES);
    }
    Ok(())
}

#[tokio::test]
async fn an_upgraded_connection_keeps_its_slot_until_it_ends() -> Outcome {
    let server = TestServer::start(1).await?;
    let mut client = server.client(Protocol::Http1).await?;
    let request = Request::get("/echo").header("connection", "upgrade").header("upgrade", "echo");
    let mut echo = TokioIo::new(hyper::upgrade::on(head(client.send(request).await?).await?).await?);
    let_pass(600).await;
    assert!(server.is_refusing().await?);

    echo.write_u8(7).await?;
    assert_eq!(soon("the echo", echo.read_u8()).await??, 7);
    echo.shutdown().await?;
    closed(echo).await?;
    server.kept_alive(Protocol::Http1).await.map(drop)
}
