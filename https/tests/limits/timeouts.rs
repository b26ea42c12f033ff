//! How long a connection may stay without getting anywhere.

use std::time::Duration;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::client::TlsStream;

use crate::rig::{Outcome, PROTOCOLS, TestServer, body, closed, head, let_pass, soon, text};

const HTTP1_REQUEST: &[u8] = b"GET / HTTP/1.1\r\nhost: server\r\n\r\n";

/// The preface, empty settings, and `GET https:/` on stream 1.
const HTTP2_REQUEST: &[u8] =
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\0\0\x03\x01\x05\0\0\0\x01\x82\x87\x84";

/// The start of a head of 4 KiB on stream 3.
const HTTP2_HEAD_START: &[u8] = b"\0\x10\0\x01\x05\0\0\0\x03";

const HTTP2_PING: &[u8] = b"\0\0\x08\x06\0\0\0\0\0pingpong";

/// Sends `request` and reads up to `end`.
async fn exchange(stream: &mut TlsStream<TcpStream>, request: &[u8], end: &[u8]) -> Outcome {
    stream.write_all(request).await?;
    let mut answer = Vec::new();
    while !answer.ends_with(end) {
        answer.push(soon("an answer", stream.read_u8()).await??);
    }
    Ok(())
}

/// After the answer to `request`, if any, sends a head that never ends, until the server closes.
async fn trickle(server: &TestServer, request: Option<&[u8]>, start: &[u8]) -> Outcome {
    let mut stream = server.tls().await?;
    if let Some(request) = request {
        exchange(&mut stream, request, b"ok").await?;
    }
    stream.write_all(start).await?;
    soon("the server to close", async {
        while stream.write_all(b"a").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
    .await
}

#[tokio::test]
async fn a_connection_that_sends_no_head_or_trickles_one_is_closed() -> Outcome {
    let server = TestServer::start(16).await?;
    let http2_start = [&HTTP2_REQUEST[..33], HTTP2_HEAD_START].concat();
    tokio::try_join!(
        closed(server.tcp().await?),
        closed(server.tls().await?),
        trickle(&server, None, b"GET /"),
        trickle(&server, None, &http2_start),
        trickle(&server, Some(HTTP1_REQUEST), b"GET /"),
        trickle(&server, Some(HTTP2_REQUEST), HTTP2_HEAD_START),
    )
    .map(drop)
}

#[tokio::test]
async fn a_kept_connection_outlasts_90_seconds_and_is_closed_later() -> Outcome {
    for protocol in PROTOCOLS {
        let server = TestServer::start(1).await?;
        let mut client = server.kept_alive(protocol).await?;
        for _ in 0..2 {
            let_pass(91).await;
            assert_eq!(text(client.get("/").await?).await?, "ok");
        }
        let_pass(120).await;
        client.closed().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_ping_is_neither_a_head_nor_a_request() -> Outcome {
    let server = TestServer::start(1).await?;
    let mut stream = server.tls().await?;
    exchange(&mut stream, HTTP2_REQUEST, b"ok").await?;
    for _ in 0..3 {
        let_pass(30).await;
        exchange(&mut stream, HTTP2_PING, b"pingpong").await?;
    }
    let_pass(30).await;
    closed(stream).await
}

#[tokio::test]
async fn a_quiet_stream_outlasts_every_timeout() -> Outcome {
    for protocol in PROTOCOLS {
        let server = TestServer::start(1).await?;
        let mut client = server.client(protocol).await?;
        let streamed = head(client.get("/stream").await?).await?;
        server.holds(1).await?;
        let_pass(600).await;
        assert!(server.is_refusing().await?);
        server.release();
        assert_eq!(body(streamed).await?, "done");
    }
    Ok(())
}

#[tokio::test]
async fn a_client_that_does_not_read_its_answer_loses_its_slot() -> Outcome {
    for protocol in PROTOCOLS {
        let server = TestServer::start(1).await?;
        let mut client = server.client(protocol).await?;
        let unread = head(client.get("/large").await?).await?;
        // The buffers on the way may still be filling, which counts as progress.
        let mut rounds = 0..20;
        while server.is_refusing().await? {
            rounds.next().ok_or("the slot is still taken")?;
            let_pass(31).await;
        }
        assert!(body(unread).await.is_err());
    }
    Ok(())
}

#[tokio::test]
async fn a_server_that_stops_finishes_its_requests_and_closes_the_rest() -> Outcome {
    for protocol in PROTOCOLS {
        let server = TestServer::start(2).await?;
        let idle = server.kept_alive(protocol).await?;
        let mut waiter = server.client(protocol).await?;
        let held = waiter.get("/hold").await?;
        server.holds(1).await?;
        server.stop.cancel();
        idle.closed().await?;
        server.release();
        assert_eq!(text(held).await?, "done");
    }
    Ok(())
}
