//! What makes the API an aggregated one: the API server vouches for callers and decides their rights.

use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use http::request::Parts;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use parking_lot::RwLock;
use playpen_api::Allocation;
use playpen_https::{ClientAuth, PeerCertificates};

use super::{
    api_service,
    authorizer::Authorizer,
    front_proxy::FrontProxy,
    internal_callers::InternalCallers,
    secrets::Secrets,
    tokens::{self, Revocations},
};
use crate::{
    Error, Refusal, RefusalKind,
    admission::TokenScopes,
    http::Auth,
    kubernetes::{nodes::Nodes, watches},
    pki::Pki,
    service::Service,
    tenants::Caller,
};

const PROXY_CONFIG: &str = "extension-apiserver-authentication";

pub(in crate::kubernetes) struct ClusterAuth {
    client: Client,
    /// The operator's own.
    namespace: String,
    secrets: Secrets,
    pki: Arc<Pki>,
    proxy: RwLock<Option<FrontProxy>>,
    authorizer: Authorizer,
    internal_callers: InternalCallers,
}

impl ClusterAuth {
    pub fn new(
        client: Client,
        namespace: String,
        secrets: Secrets,
        pki: Arc<Pki>,
        nodes: Arc<Nodes>,
    ) -> Self {
        Self {
            authorizer: Authorizer::new(client.clone()),
            internal_callers: InternalCallers::new(nodes),
            client,
            namespace,
            secrets,
            pki,
            proxy: RwLock::new(None),
        }
    }

    /// Keeps the last good value: a ConfigMap that is broken for a moment must not lock everybody out.
    async fn follow_proxy_config(&self) -> Error {
        let mut versions =
            watches::object(Api::<ConfigMap>::namespaced(self.client.clone(), "kube-system"), PROXY_CONFIG);
        while let Some(config) = versions.next().await {
            match FrontProxy::from_config(&config.and_then(|config| config.data).unwrap_or_default()) {
                Ok(proxy) => *self.proxy.write() = Some(proxy),
                Err(cause) => tracing::warn!(cause, "cannot use the ConfigMap kube-system/{PROXY_CONFIG}"),
            }
        }
        Error::Cluster(format!("the watch of the ConfigMap {PROXY_CONFIG} ended"))
    }
}

#[async_trait]
impl Auth for ClusterAuth {
    fn client_auth(&self) -> ClientAuth {
        ClientAuth::Deferred
    }

    fn authenticate(&self, request: &Parts) -> Result<Caller, Refusal> {
        let proxy = self.proxy.read();
        let peer = request.extensions.get::<PeerCertificates>().cloned().unwrap_or_default();
        let caller =
            proxy.as_ref().ok_or_else(Refusal::starting)?.authenticate(&peer, &request.headers).map_err(
                |cause| {
                    RefusalKind::Unauthorized
                        .because(format!("{cause}; send the request to the Kubernetes API server"))
                },
            )?;
        Ok(Caller { token: tokens::name_of(&caller.name).map(Into::into), ..caller })
    }

    async fn authorize(
        &self,
        caller: &Caller,
        verb: &'static str,
        resource: &'static str,
    ) -> Result<(), Refusal> {
        self.authorizer.authorize(caller, verb, resource).await
    }

    fn adjust_addresses(&self, caller: &Caller, allocation: &mut Allocation) {
        self.internal_callers.adjust_addresses(caller, allocation);
    }

    fn is_ready(&self) -> bool {
        self.proxy.read().is_some()
    }

    async fn maintain(&self, service: &Service) -> Error {
        let revocations = Revocations::new(self.client.clone(), &self.namespace);
        tokio::select! {
            () = revocations.follow(service) => Error::Cluster("the watch of tokens ended".into()),
            error = self.follow_proxy_config() => error,
            error = api_service::maintain(self.client.clone(), &self.secrets, self.pki.authority()) => error,
        }
    }
}

#[async_trait]
impl TokenScopes for ClusterAuth {
    async fn includes(&self, token: &Caller, pool: &str) -> Result<bool, Refusal> {
        self.authorizer.may_use(token, pool).await
    }
}
