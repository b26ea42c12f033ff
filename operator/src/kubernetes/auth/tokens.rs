//! Notices that a token has been revoked, which deletes its ServiceAccount. What it has open ends, and its claims go.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, Client, runtime::watcher};
use playpen_api::administration::TOKEN_ACCOUNT_PREFIX;

use crate::{
    kubernetes::{
        calls::{describe, in_time},
        watches,
    },
    model::{Change, Claim, Meta, after},
    service::Service,
};

const ACCOUNT_USER_PREFIX: &str = "system:serviceaccount:";

/// How often claims are gone through, for those that a crash or a change of leader has left.
const PERIOD: Duration = Duration::from_secs(5);

/// How much younger than a claim an account must be, to be another token of the same name. API servers' clocks differ.
const CLOCK_SKEW: Duration = Duration::from_secs(5);

/// The name of the token that a user is, if it is one.
pub(super) fn name_of(user: &str) -> Option<&str> {
    user.strip_prefix(ACCOUNT_USER_PREFIX)?.split_once(':')?.1.strip_prefix(TOKEN_ACCOUNT_PREFIX)
}

fn owns(account: &Meta, claim: &Claim) -> bool {
    account.created_at <= after(claim.meta.created_at, CLOCK_SKEW)
}

pub(super) struct Revocations {
    api: Api<ServiceAccount>,
    /// What comes before an account's name in its user.
    user_prefix: String,
    /// By name. `None` before the first list.
    accounts: Option<BTreeMap<String, Meta>>,
}

impl Revocations {
    /// `namespace` is the one that tokens are made in.
    pub fn new(client: Client, namespace: &str) -> Self {
        let user_prefix = format!("{ACCOUNT_USER_PREFIX}{namespace}:");
        Self { api: Api::namespaced(client, namespace), user_prefix, accounts: None }
    }

    /// Runs until it is dropped.
    pub async fn follow(mut self, service: &Service) {
        let of_token = |account: ServiceAccount| {
            Meta::from_stored(&account.metadata).filter(|meta| meta.name.starts_with(TOKEN_ACCOUNT_PREFIX))
        };
        let mut changes = pin!(watches::changes(self.api.clone(), watcher::Config::default(), of_token));
        loop {
            if let Ok(Some(change)) = tokio::time::timeout(PERIOD, changes.next()).await {
                for name in self.record(change) {
                    service.open_requests.end(&format!("{}{name}", self.user_prefix));
                }
            }
            if !service.store.indexes.is_leading() {
                continue;
            }
            for claim in service.store.indexes.inventory.all_claims() {
                if self.is_orphan(&claim).await
                    && let Err(refusal) = service.release_revoked(&claim).await
                {
                    tracing::warn!(claim = claim.meta.name, cause = refusal.message, "cannot release it yet");
                }
            }
        }
    }

    /// Returns the names of the accounts that have gone.
    fn record(&mut self, change: Change<Meta>) -> Vec<String> {
        let accounts = self.accounts.get_or_insert_default();
        let earlier = accounts.clone();
        change.apply_to(accounts, |meta| (meta.name.clone(), meta));
        let has_gone = |old: &Meta| accounts.get(&old.name).is_none_or(|now| now.uid != old.uid);
        earlier.into_values().filter(has_gone).map(|old| old.name).collect()
    }

    async fn is_orphan(&self, claim: &Claim) -> bool {
        let name = claim.spec.caller.strip_prefix(&self.user_prefix);
        let name = name.filter(|name| name.starts_with(TOKEN_ACCOUNT_PREFIX));
        let Some((name, accounts)) = name.zip(self.accounts.as_ref()) else { return false };
        if accounts.get(name).is_some_and(|account| owns(account, claim)) {
            return false;
        }
        // The watch may be behind, and a machine must not go for that.
        match in_time(self.api.get_opt(name)).await.map_err(describe) {
            Ok(None) => true,
            Ok(Some(account)) => Meta::from_stored(&account.metadata).is_some_and(|meta| !owns(&meta, claim)),
            Err(cause) => {
                tracing::warn!(account = name, cause, "cannot tell whether a token has been revoked");
                false
            }
        }
    }
}
