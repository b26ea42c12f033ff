//! Reads all that the API server has stored, and puts it back, through etcd's JSON gateway.
//!
//! Putting back is a set of ordinary writes, so revisions only go up. A client that has seen the time after the snapshot is
//! then told that its version is too old, and lists again. With etcd's own files it would wait for ever.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Request, header::HOST};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::api::{each, text};

/// Bounds what is read.
pub(super) const MAX_BYTES: usize = 128 << 20;

const PAGE_KEYS: u32 = 200;

/// Only events have a lease, and theirs lasts this long.
const LEASE_SECONDS: u32 = 3600;

/// By key. Keys and values are in base64, as the gateway has them.
#[derive(Default)]
pub(super) struct Contents(BTreeMap<String, Stored>);

struct Stored {
    /// That of its last write.
    revision: String,
    value: String,
    has_lease: bool,
}

impl Contents {
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(key, stored)| key.len() + stored.value.len()).sum()
    }
}

struct Gateway {
    sender: SendRequest<Body>,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

fn failed(cause: impl std::fmt::Display) -> String {
    format!("etcd: {cause}")
}

impl Gateway {
    async fn open(etcd: SocketAddrV4) -> Result<Self, String> {
        let stream = TcpStream::connect(etcd).await.map_err(failed)?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await.map_err(failed)?;
        Ok(Self { sender, _connection: AbortOnDropHandle::new(tokio::spawn(connection)) })
    }

    async fn call(&mut self, path: &str, body: Value) -> Result<Value, String> {
        let request =
            Request::post(format!("/v3/{path}")).header(HOST, "localhost").body(body.to_string().into());
        self.sender.ready().await.map_err(failed)?;
        let (head, body) =
            self.sender.send_request(request.map_err(failed)?).await.map_err(failed)?.into_parts();
        let answer: Value =
            serde_json::from_slice(&to_bytes(Body::new(body), MAX_BYTES).await.map_err(failed)?)
                .map_err(failed)?;
        if head.status.is_success() { Ok(answer) } else { Err(failed(text(&answer["message"]))) }
    }

    /// As of one revision.
    async fn read(&mut self, has_values: bool) -> Result<Contents, String> {
        let mut contents = Contents::default();
        let mut page = json!({"key": BASE64_STANDARD.encode("/registry/"), "range_end": BASE64_STANDARD.encode("/registry0"), "limit": PAGE_KEYS, "keys_only": !has_values});
        let mut bytes = 0;
        loop {
            let answer = self.call("kv/range", page.clone()).await?;
            for entry in each(&answer["kvs"]) {
                let stored = Stored {
                    revision: text(&entry["mod_revision"]),
                    value: text(&entry["value"]),
                    has_lease: entry["lease"].is_string(),
                };
                bytes += stored.value.len();
                // Each page begins with the last key of the one before.
                page["key"] = entry["key"].clone();
                contents.0.insert(text(&entry["key"]), stored);
            }
            if bytes > MAX_BYTES {
                return Err(format!("its cluster holds more than {} MiB", MAX_BYTES >> 20));
            }
            if answer["more"] != true {
                return Ok(contents);
            }
            if page["revision"].is_null() {
                page["revision"] = answer["header"]["revision"].clone();
            }
        }
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    const TIMEOUT: Duration = Duration::from_secs(60);
    timeout(TIMEOUT, work).await.map_err(|_| failed(format!("not done within {TIMEOUT:?}")))?
}

pub(super) async fn read(etcd: SocketAddrV4) -> Result<Contents, String> {
    in_time(async { Gateway::open(etcd).await?.read(true).await }).await
}

/// Nothing else may write meanwhile.
pub(super) async fn put_back(etcd: SocketAddrV4, saved: &Contents) -> Result<(), String> {
    in_time(async { write(Gateway::open(etcd).await?, saved).await }).await
}

async fn write(mut etcd: Gateway, saved: &Contents) -> Result<(), String> {
    let Contents(now) = etcd.read(false).await?;
    for key in now.keys().filter(|key| !saved.0.contains_key(*key)) {
        etcd.call("kv/deleterange", json!({"key": key})).await?;
    }
    let lease = etcd.call("lease/grant", json!({"TTL": LEASE_SECONDS})).await?["ID"].take();
    for (key, stored) in
        saved.0.iter().filter(|(key, stored)| now.get(*key).is_none_or(|now| now.revision != stored.revision))
    {
        etcd.call(
            "kv/put",
            json!({"key": key, "value": stored.value, "lease": stored.has_lease.then_some(&lease)}),
        )
        .await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silent_etcd_holds_up_neither_a_save_nor_a_restore() {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let etcd = SocketAddrV4::new(Ipv4Addr::LOCALHOST, silent.local_addr().unwrap().port());
        let expected = Some("etcd: not done within 60s".to_owned());
        assert_eq!(read(etcd).await.err(), expected);
        assert_eq!(put_back(etcd, &Contents::default()).await.err(), expected);
    }
}
