//! Bootstrap tokens with which `kubeadm join` adds a host.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, PostParams},
    config::Kubeconfig,
};
use playpen_api::{Invalid, labels, names};
use rand::Rng;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{hosts::Hosts, kubernetes::unless_missing};
use crate::{Error, Result};

/// The group that a cluster made by kubeadm lets join.
const JOINING_GROUP: &str = "system:bootstrappers:kubeadm:default-node-token";

/// A bootstrap token, without its secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Invite {
    /// The part of the token before its dot.
    pub id: String,
    /// When it stops working. Hosts that have joined by then stay.
    pub expires_at: Option<Timestamp>,
}

impl Invite {
    /// The longest that one may last.
    pub const MAX_LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);

    fn from_secret(secret: &Secret) -> Option<Self> {
        let text = |key| String::from_utf8(secret.data.as_ref()?.get(key)?.0.clone()).ok();
        let expires_at = text("expiration").and_then(|time| time.parse().ok());
        secret.labels().get(labels::INVITE).and(text("token-id")).map(|id| Self { id, expires_at })
    }
}

fn random_word(length: usize) -> String {
    (0..length).filter_map(|_| char::from_digit(rand::rng().random_range(0..36), 36)).collect()
}

/// What follows `kubeadm join`, but for the token: the API server, and the hash of each of its authorities' keys.
fn destination(cluster_info: &ConfigMap) -> Option<(String, String)> {
    let kubeconfig = Kubeconfig::from_yaml(cluster_info.data.as_ref()?.get("kubeconfig")?).ok()?;
    let cluster = kubeconfig.clusters.into_iter().next()?.cluster?;
    let server: http::Uri = cluster.server?.parse().ok()?;
    // The line is pasted into a root shell.
    let host = server.host().filter(|host| names::is_host(host.trim_matches(['[', ']'])))?;
    let pem = String::from_utf8(BASE64_STANDARD.decode(cluster.certificate_authority_data?).ok()?).ok()?;
    let pin = |der: &playpen_https::CertificateDer<'_>| {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        Some(format!(
            " --discovery-token-ca-cert-hash sha256:{}",
            hex::encode(Sha256::digest(certificate.public_key().raw))
        ))
    };
    let pins = playpen_https::parse_certificates(&pem).ok()?.iter().map(pin).collect::<Option<_>>()?;
    Some((format!("{host}:{}", server.port_u16().unwrap_or(443)), pins))
}

impl Hosts {
    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.kubernetes(), "kube-system")
    }

    /// Makes a bootstrap token, and returns it with the command that joins a host. The command holds the secret.
    pub async fn invite(&self, lifetime: Duration) -> Result<(Invite, playpen_api::Secret)> {
        let end = Timestamp::now()
            .checked_add(lifetime)
            .ok()
            .filter(|_| !lifetime.is_zero() && lifetime <= Invite::MAX_LIFETIME);
        let end =
            end.ok_or_else(|| Error::Administration("an invite lasts from a second to 7 days".into()))?;
        let public = Api::<ConfigMap>::namespaced(self.client.kubernetes(), "kube-public");
        let info = self.client.ask("read cluster-info", public.get_opt("cluster-info")).await?;
        let (server, pins) = info.as_ref().and_then(destination).ok_or_else(|| {
            Error::Administration(
                "this cluster has no usable ConfigMap kube-public/cluster-info, so kubeadm cannot join it; \
                 add the host with the tool that made the cluster"
                    .into(),
            )
        })?;

        let id = random_word(6);
        let word = random_word(16);
        let expiration = format!("{end:.0}");
        let entries = [
            ("description", "made by `playpen hosts invite`"),
            ("token-id", &id),
            ("token-secret", &word),
            ("expiration", &expiration),
            ("usage-bootstrap-authentication", "true"),
            ("usage-bootstrap-signing", "true"),
            ("auth-extra-groups", JOINING_GROUP),
        ];
        let secret = Secret {
            metadata: ObjectMeta {
                name: Some(format!("bootstrap-token-{id}")),
                labels: Some([(labels::INVITE.into(), "true".into())].into()),
                ..ObjectMeta::default()
            },
            type_: Some("bootstrap.kubernetes.io/token".into()),
            string_data: Some(entries.map(|(key, text)| (key.into(), text.into())).into()),
            ..Secret::default()
        };
        self.client
            .ask("make a bootstrap token", self.secrets().create(&PostParams::default(), &secret))
            .await?;
        let command = format!("kubeadm join {server} --token {id}.{word}{pins}");
        Ok((Invite { id, expires_at: expiration.parse().ok() }, command.into()))
    }

    /// The invites that have not been revoked. Kubernetes deletes each once it has expired.
    pub async fn invites(&self) -> Result<Vec<Invite>> {
        let ours = ListParams::default().labels(labels::INVITE);
        Ok(self
            .client
            .ask("list the invites", self.secrets().list(&ours))
            .await?
            .iter()
            .filter_map(Invite::from_secret)
            .collect())
    }

    /// Deletes an invite, given its id or its whole token. Hosts that have joined with it stay.
    pub async fn revoke_invite(&self, token: &str) -> Result<()> {
        let id = token.trim().split('.').next().unwrap_or_default();
        if !self.invites().await?.iter().any(|invite| invite.id == id) {
            let id = Invalid::quote(id);
            return Err(Error::Administration(format!(
                "there is no invite {id}; `playpen hosts invite list` shows them"
            )));
        }
        let name = format!("bootstrap-token-{id}");
        unless_missing(
            self.client
                .ask("delete the invite", self.secrets().delete(&name, &DeleteParams::default()))
                .await,
        )
        .map(drop)
    }
}
