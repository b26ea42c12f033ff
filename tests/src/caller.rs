//! Sends the API exactly the bytes that a test gives it, once.

use std::path::Path;

use http::{HeaderMap, Method, Request};
use kube::config::{KubeConfigOptions, Kubeconfig};
use playpen_api::{BASE_PATH, FLEET_GROUP, PrivateKey, VERSION};
use serde_json::{Value, json};

use crate::{DEADLINE, eventually, when};

/// One identity at one server.
#[derive(Clone)]
pub struct Caller {
    /// How it connects.
    pub config: kube::Config,
    client: kube::Client,
}

/// What came back.
#[derive(Debug)]
pub struct Answer {
    /// The HTTP status, or 0 if there was no answer.
    pub code: u16,
    /// The headers.
    pub headers: HeaderMap,
    /// The body, or its text if it is not JSON.
    pub json: Value,
}

/// The least that an alloc request must say, with a new WireGuard key.
pub fn request(key: &str) -> Value {
    json!({"idempotencyKey": key, "wireGuardPublicKey": PrivateKey::generate().public_key()})
}

/// The same for one pool, and willing to wait.
pub fn request_in(pool: &str, key: &str) -> Value {
    let mut request = request(key);
    request["pool"] = pool.into();
    request["waitSeconds"] = 40.into();
    request
}

/// A Pool resource.
pub fn pool(name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": "playpen"});
    json!({"apiVersion": format!("{FLEET_GROUP}/{VERSION}"), "kind": "Pool", "metadata": metadata, "spec": spec})
}

impl Caller {
    /// The user of a kubeconfig.
    pub async fn of(kubeconfig: &Path) -> Self {
        let file = Kubeconfig::read_from(kubeconfig).unwrap();
        Self::new(kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap())
    }

    /// A caller that connects in this way.
    pub fn new(mut config: kube::Config) -> Self {
        config.default_retry = false;
        config.proxy_url = None;
        Self { client: config.clone().try_into().unwrap(), config }
    }

    /// Starts any request. A path without a leading slash is under the API's base.
    pub async fn open(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: impl Into<Vec<u8>>,
    ) -> kube::Result<http::Response<kube::client::Body>> {
        let path = if path.starts_with('/') { path.into() } else { format!("{BASE_PATH}/{path}") };
        let request = Request::builder().method(method).uri(path);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let sent = self.client.send(request.body(body.into().into()).unwrap());
        tokio::time::timeout(DEADLINE, sent).await.unwrap()
    }

    /// Sends any request, and reads the whole answer.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: impl Into<Vec<u8>>,
    ) -> Answer {
        let exchange = async {
            let (head, body) = self.open(method, path, headers, body).await?.into_parts();
            let body = tokio::time::timeout(DEADLINE, body.collect_bytes()).await.unwrap()?;
            let json =
                serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into());
            kube::Result::<_>::Ok(Answer { code: head.status.as_u16(), headers: head.headers, json })
        };
        let silence =
            |error| Answer { code: 0, headers: HeaderMap::new(), json: format!("{error:?}").into() };
        exchange.await.unwrap_or_else(silence)
    }

    /// A GET.
    pub async fn get(&self, path: &str) -> Answer {
        self.send(Method::GET, path, &[], "").await
    }

    /// A POST of JSON.
    pub async fn post(&self, path: &str, body: &Value) -> Answer {
        self.send(Method::POST, path, &[("content-type", "application/json")], body.to_string()).await
    }

    /// Repeats an alloc until a machine is ready, and returns the answer.
    pub async fn claim(&self, request: &Value) -> Value {
        let probe = async || when(self.post("allocs", request).await, |answer| answer.code != 503);
        eventually("a machine is ready", probe).await.ok()
    }

    /// Gives back what the key holds.
    pub async fn release(&self, key: &str) {
        let answer = self.post("deallocs", &json!({"idempotencyKey": key})).await;
        assert_eq!((answer.code, &answer.json), (204, &json!("")));
    }

    /// Waits until the list of this caller's claims has `count` items, and returns them.
    pub async fn claims(&self, count: usize) -> Value {
        let has_count = |list: &Value| list["items"].as_array().is_some_and(|items| items.len() == count);
        eventually("the claims are listed", async || when(self.get("allocs").await.json, has_count)).await["items"].take()
    }

    /// Waits until the amd64 pool's capacity passes `test`, and returns it.
    pub async fn pool(&self, test: impl Fn(&Value) -> bool) -> Value {
        self.pool_named("runner-amd64", test).await
    }

    /// The same, for any pool.
    pub async fn pool_named(&self, name: &str, test: impl Fn(&Value) -> bool) -> Value {
        let probe = async || {
            let all = self.get("capacity").await.json;
            let mut pools = all["pools"].as_array().into_iter().flatten();
            pools.find(|pool| pool["name"] == name && test(pool)).cloned().ok_or(all.clone())
        };
        eventually("the pool is as expected", probe).await
    }

    /// Waits until the amd64 pool has its target of ready machines, and no other.
    pub async fn pool_at_rest(&self) {
        let others = ["starting", "unschedulable", "claimed", "failed", "terminating", "waiting"];
        self.pool(|pool| pool["ready"] == pool["target"] && others.iter().all(|state| pool[state] == 0))
            .await;
    }
}

impl Answer {
    /// The body of a 200.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.code, 200, "{}", self.json);
        self.json
    }

    /// Checks that this is a Kubernetes `Status` with this code, whose message has each of `words`.
    #[track_caller]
    pub fn refused(&self, code: u16, words: &[&str]) {
        let status = &self.json;
        assert_eq!(self.code, code, "{status}");
        let shape = json!([status["apiVersion"], status["kind"], status["status"], status["code"]]);
        assert_eq!(shape, json!(["v1", "Status", "Failure", code]), "{status}");
        let message = status["message"].as_str().unwrap();
        assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
        if matches!(code, 429 | 503) {
            assert!(self.headers["retry-after"].to_str().unwrap().parse::<u32>().unwrap() > 0);
        }
    }
}
