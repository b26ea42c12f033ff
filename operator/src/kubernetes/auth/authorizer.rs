//! Asks the API server whether a caller may do something.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use playpen_api::{FLEET_GROUP, GROUP, VERSION, administration::USE_VERB};
use tokio::time::Instant;

use crate::{
    Refusal, RefusalKind,
    kubernetes::calls::{describe, in_time},
    tenants::Caller,
};

/// How long a yes is remembered. The API server checks each request itself before passing it on, so a
/// right that is taken away stops working at once all the same. Only `use` of a pool and `?all=true`, which it does
/// not check, outlast that by this long.
const ALLOWED_FOR: Duration = Duration::from_secs(10);

/// Bounds the remembered answers.
const MAX_REMEMBERED: usize = 1024;

#[derive(PartialEq, Eq, Hash)]
struct Question {
    caller: Caller,
    verb: &'static str,
    group: &'static str,
    resource: &'static str,
    name: Option<String>,
}

pub(super) struct Authorizer {
    reviews: Api<SubjectAccessReview>,
    allowed: Mutex<HashMap<Question, Instant>>,
}

impl Authorizer {
    pub fn new(client: Client) -> Self {
        Self { reviews: Api::all(client), allowed: Mutex::default() }
    }

    pub async fn authorize(
        &self,
        caller: &Caller,
        verb: &'static str,
        resource: &'static str,
    ) -> Result<(), Refusal> {
        if self.allows(Question { caller: caller.clone(), verb, group: GROUP, resource, name: None }).await? {
            return Ok(());
        }
        let role = if resource == "revocations" { "playpen-admin" } else { "playpen-user" };
        Err(RefusalKind::Forbidden.because(format!(
            "user {:?} may not {verb} {resource} in API group {GROUP}; bind the ClusterRole {role} to them",
            caller.name
        )))
    }

    /// It asks about the whole cluster, so that nobody can grant this within a namespace of their own.
    pub async fn may_use(&self, caller: &Caller, pool: &str) -> Result<bool, Refusal> {
        let caller = caller.clone();
        let name = Some(pool.to_owned());
        self.allows(Question { caller, verb: USE_VERB, group: FLEET_GROUP, resource: "pools", name }).await
    }

    async fn allows(&self, question: Question) -> Result<bool, Refusal> {
        if self.allowed.lock().get(&question).is_some_and(|asked| asked.elapsed() < ALLOWED_FOR) {
            return Ok(true);
        }
        let answer =
            in_time(self.reviews.create(&PostParams::default(), &review(&question))).await.map_err(describe);
        let unknown = |cause| format!("cannot check the caller's rights: {cause}; repeat the request");
        let answer = answer.map_err(|cause| RefusalKind::ServiceUnavailable.because(unknown(cause)))?;
        if !answer.status.is_some_and(|status| status.allowed) {
            return Ok(false);
        }
        let mut allowed = self.allowed.lock();
        if allowed.len() >= MAX_REMEMBERED {
            allowed.clear();
        }
        allowed.insert(question, Instant::now());
        Ok(true)
    }
}

fn review(Question { caller, verb, group, resource, name }: &Question) -> SubjectAccessReview {
    let attributes = ResourceAttributes {
        group: Some((*group).into()),
        name: name.clone(),
        version: Some(VERSION.into()),
        resource: Some((*resource).into()),
        verb: Some((*verb).into()),
        ..ResourceAttributes::default()
    };
    let spec = SubjectAccessReviewSpec {
        user: Some(caller.name.clone()),
        uid: caller.uid.clone(),
        groups: Some(caller.groups.clone()),
        extra: Some(caller.extra.clone()),
        resource_attributes: Some(attributes),
        ..SubjectAccessReviewSpec::default()
    };
    SubjectAccessReview { spec, ..SubjectAccessReview::default() }
}
