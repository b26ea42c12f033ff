//! Asks the API server whether a caller may do something.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use playpen_api::{GROUP, VERSION};
use tokio::time::{Instant, timeout};

use super::describe;
use crate::{Refusal, RefusalKind, http::Caller};

/// How long a yes is remembered. The API server checks each request itself before passing it on, so a
/// right that is taken away stops working at once all the same.
const ALLOWED_FOR: Duration = Duration::from_secs(10);

/// Bounds the remembered answers.
const MAX_REMEMBERED: usize = 1024;

const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);

type Question = (Caller, &'static str, &'static str);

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
        let question = (caller.clone(), verb, resource);
        if self.allowed.lock().get(&question).is_some_and(|asked| asked.elapsed() < ALLOWED_FOR) {
            return Ok(());
        }
        let answer =
            timeout(REVIEW_TIMEOUT, self.reviews.create(&PostParams::default(), &review(&question))).await;
        let answer = answer.map_err(|_| "no answer".to_owned()).and_then(|answer| answer.map_err(describe));
        let unknown = |cause| format!("cannot check the caller's rights: {cause}; repeat the request");
        let answer = answer.map_err(|cause| RefusalKind::ServiceUnavailable.because(unknown(cause)))?;
        if !answer.status.is_some_and(|status| status.allowed) {
            return Err(RefusalKind::Forbidden.because(format!(
                "user {:?} may not {verb} {resource} in API group {GROUP}; bind the ClusterRole playpen-user to them",
                caller.name
            )));
        }
        let mut allowed = self.allowed.lock();
        if allowed.len() >= MAX_REMEMBERED {
            allowed.clear();
        }
        allowed.insert(question, Instant::now());
        Ok(())
    }
}

fn review((caller, verb, resource): &Question) -> SubjectAccessReview {
    let attributes = ResourceAttributes {
        group: Some(GROUP.into()),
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
