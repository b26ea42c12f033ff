//! Credentials for CI outside the cluster.
//!
//! On Kubernetes a token is a ServiceAccount, a ClusterRole that names its pools, and a binding. The role is the
//! record of the token and owns the other two. `playpen serve` keeps its own.

use std::{fmt::Debug, time::Duration};

use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::{
    authentication::v1 as authentication,
    core::v1::ServiceAccount,
    rbac::v1::{ClusterRole, ClusterRoleBinding},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
};
use playpen_api::{
    FLEET_GROUP, Invalid, Secret,
    administration::{NewToken, TOKEN_ACCOUNT_PREFIX, Token, TokenRequest, USE_VERB},
    labels, names,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::kubernetes::unless_missing;
use crate::{Client, Error, Result, client::parse};

const USER_ROLE: &str = "playpen-user";
const ACCOUNT_USER_PREFIX: &str = "system:serviceaccount:";

/// The tokens of a server.
pub struct Tokens {
    client: Client,
    is_kubernetes: bool,
}

impl Client {
    /// The server's tokens.
    pub async fn tokens(&self) -> Result<Tokens> {
        Ok(Tokens { client: self.clone(), is_kubernetes: self.is_kubernetes().await? })
    }
}

fn record(role: &ClusterRole) -> Option<Token> {
    serde_json::from_str(role.annotations().get(labels::TOKEN_RECORD)?).ok()
}

impl Tokens {
    /// Makes a token. On Kubernetes its account goes in the namespace of the operator.
    pub async fn create(&self, request: &TokenRequest) -> Result<NewToken> {
        let known = self.client.capacity().await?.pools.into_iter().map(|pool| pool.name).collect::<Vec<_>>();
        if let Some(unknown) = request.pools.iter().find(|pool| !known.contains(pool)) {
            return Err(Error::Administration(format!(
                "there is no pool {unknown}; use {}",
                known.join(" or ")
            )));
        }
        if !self.is_kubernetes {
            return parse(
                &self.client.try_once(Method::POST, "tokens", Some(&json!(request)), Duration::ZERO).await?,
            );
        }
        let (role, namespace) = self.create_role(request).await?;
        let made = self.create_account(request, &role, &namespace).await;
        if made.is_err() {
            // The first error is the one to tell, and what is left shows in the list.
            let _ = self.delete_all(&role).await;
        }
        made
    }

    /// A kubeconfig that holds the token, for this client's server or for the same one at another URL.
    pub fn kubeconfig(&self, token: &NewToken, url: Option<&str>) -> Secret {
        let name = &token.token.name;
        let mut cluster = (*self.client.cluster).clone();
        url.inspect(|url| cluster["server"] = (*url).into());
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": "playpen", "user": name}}],
            "clusters": [{"name": "playpen", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token.secret}}],
        });
        format!("{kubeconfig:#}").into()
    }

    /// Every token that has not been revoked, expired ones included.
    pub async fn list(&self) -> Result<Vec<Token>> {
        if !self.is_kubernetes {
            return parse(&self.client.try_once(Method::GET, "tokens", None, Duration::ZERO).await?);
        }
        let ours = ListParams::default().labels(labels::TOKEN);
        Ok(self
            .client
            .ask("list the tokens", self.roles().list(&ours))
            .await?
            .iter()
            .filter_map(record)
            .collect())
    }

    /// Makes a token stop working at once. The server ends the requests that it has open, and releases its claims.
    pub async fn revoke(&self, name: &str) -> Result<()> {
        let missing = || {
            Error::Administration(format!(
                "there is no token {}; `playpen tokens list` shows them",
                Invalid::quote(name)
            ))
        };
        names::check_short(name).map_err(|_| missing())?;
        if !self.is_kubernetes {
            let deleted =
                self.client.try_once(Method::DELETE, &format!("tokens/{name}"), None, Duration::ZERO).await;
            return unless_missing(deleted)?.map(drop).ok_or_else(missing);
        }
        let role = self
            .client
            .ask("read the token", self.roles().get_opt(&format!("{TOKEN_ACCOUNT_PREFIX}{name}")))
            .await?;
        self.delete_all(&role.filter(|role| record(role).is_some()).ok_or_else(missing)?).await
    }

    fn roles(&self) -> Api<ClusterRole> {
        Api::all(self.client.kubernetes())
    }

    async fn make<K>(&self, api: Api<K>, object: Value) -> Result<K>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
    {
        let object =
            serde_json::from_value(object).map_err(|error| Error::Administration(error.to_string()))?;
        self.client
            .ask(&format!("make the token's {}", K::kind(&())), api.create(&PostParams::default(), &object))
            .await
    }

    /// Returns the role, and the namespace for its account.
    async fn create_role(&self, request: &TokenRequest) -> Result<(ClusterRole, String)> {
        let user_role = self
            .client
            .ask(&format!("read the ClusterRole {USER_ROLE}"), self.roles().get(USER_ROLE))
            .await?;
        let namespace = user_role.annotations().get(labels::TOKEN_NAMESPACE).cloned().ok_or_else(|| {
            Error::Administration(format!(
                "the ClusterRole {USER_ROLE} names no namespace for tokens; upgrade Playpen's chart"
            ))
        })?;
        let name = format!("{TOKEN_ACCOUNT_PREFIX}{}", request.name);
        let unborn =
            Token::new(request, format!("{ACCOUNT_USER_PREFIX}{namespace}:{name}"), Timestamp::now());
        let mut rules: Vec<_> = user_role.rules.iter().flatten().map(|rule| json!(rule)).collect();
        rules.push(json!({"apiGroups": [FLEET_GROUP], "resources": ["pools"], "resourceNames": request.pools, "verbs": [USE_VERB]}));
        let metadata = json!({
            "name": name,
            "labels": {labels::TOKEN: request.name},
            "annotations": {labels::TOKEN_RECORD: json!(unborn).to_string()},
            // So that an uninstall revokes it.
            "ownerReferences": [user_role.owner_ref(&())],
        });
        match self.make(self.roles(), json!({"metadata": metadata, "rules": rules})).await {
            Err(error) if error.code() == Some(409) => Err(Error::Administration(format!(
                "there is a token called {}; revoke it first",
                request.name
            ))),
            role => Ok((role?, namespace)),
        }
    }

    async fn create_account(
        &self,
        request: &TokenRequest,
        role: &ClusterRole,
        namespace: &str,
    ) -> Result<NewToken> {
        let kube = self.client.kubernetes();
        let name = role.name_any();
        let metadata =
            json!({"name": name, "labels": role.labels(), "ownerReferences": [role.owner_ref(&())]});
        let accounts = Api::<ServiceAccount>::namespaced(kube.clone(), namespace);
        self.make(accounts.clone(), json!({"metadata": metadata, "automountServiceAccountToken": false}))
            .await?;
        let binding = json!({
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
        });
        self.make(Api::<ClusterRoleBinding>::all(kube), binding).await?;

        let asked = serde_json::from_value::<authentication::TokenRequest>(
            json!({"spec": {"expirationSeconds": request.ttl_seconds}}),
        );
        let asked = asked.map_err(|error| Error::Administration(error.to_string()))?;
        let parameters = PostParams::default();
        let issued = json!(
            self.client
                .ask("get a token", accounts.create_token_request(&name, &parameters, &asked))
                .await?
                .status
        );
        // The API server may give less time than was asked for.
        let end = issued["expirationTimestamp"].as_str().and_then(|time| time.parse().ok());
        let (secret, end) =
            issued["token"].as_str().zip(end).ok_or_else(|| Error::Answer("it holds no token".into()))?;
        let token = Token::new(request, format!("{ACCOUNT_USER_PREFIX}{namespace}:{name}"), end);
        let patch = Patch::Merge(
            json!({"metadata": {"annotations": {labels::TOKEN_RECORD: json!(token).to_string()}}}),
        );
        self.client
            .ask("record the token", self.roles().patch(&name, &PatchParams::default(), &patch))
            .await?;
        Ok(NewToken::new(token, secret.to_owned().into()))
    }

    /// The binding goes first: an API server believes a deleted account's token for some seconds more. The role goes
    /// last, so that a revocation that is cut short can be repeated.
    async fn delete_all(&self, role: &ClusterRole) -> Result<()> {
        let kube = self.client.kubernetes();
        let name = role.name_any();
        let now = DeleteParams::default();
        let bindings = Api::<ClusterRoleBinding>::all(kube.clone());
        unless_missing(self.client.ask("delete the token's binding", bindings.delete(&name, &now)).await)?;
        let user = record(role).map(|token| token.user).unwrap_or_default();
        if let Some((namespace, _)) =
            user.strip_prefix(ACCOUNT_USER_PREFIX).and_then(|rest| rest.split_once(':'))
        {
            let accounts = Api::<ServiceAccount>::namespaced(kube, namespace);
            unless_missing(
                self.client.ask("delete the token's account", accounts.delete(&name, &now)).await,
            )?;
        }
        unless_missing(self.client.ask("delete the token's role", self.roles().delete(&name, &now)).await)
            .map(drop)
    }
}
