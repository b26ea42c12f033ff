//! An alloc request that has been admitted.

use playpen_api::{AllocRequest, claim::Phase, lab::Layout};

use super::refusals::gone;
use crate::{
    Refusal, RefusalKind,
    model::{Claim, ClaimSpec, Contents, Pool},
    tenants::Caller,
};

pub(crate) struct AdmittedAlloc<'a> {
    pub caller: &'a Caller,
    pub request: &'a AllocRequest,
    /// The name of the claim that its key stands for.
    pub name: String,
    /// The networks and the machines that it describes, if it does.
    pub lab: Option<AdmittedLab>,
    /// What it gets if there is no such claim yet.
    pub new_claim: Result<NewClaim, Refusal>,
}

pub(crate) struct AdmittedLab {
    pub layout: Layout,
    pub digest: String,
}

pub(crate) struct NewClaim {
    /// Each once.
    pub pools: Vec<Pool>,
    pub spec: ClaimSpec,
}

impl AdmittedAlloc<'_> {
    pub(super) fn layout(&self) -> Option<&Layout> {
        self.lab.as_ref().map(|lab| &lab.layout)
    }

    /// Refuses the request if it cannot have the claim that its key names.
    pub(super) fn check_repeat(&self, claim: &Claim) -> Result<(), Refusal> {
        let differences = match claim.status.phase {
            Phase::Released => return Ok(()),
            Phase::Expired | Phase::Lost => return Err(gone(claim)),
            Phase::Pending | Phase::Bound => differences(self.request, self.lab.as_ref(), &claim.spec),
        };
        match &self.new_claim {
            _ if differences.is_empty() => Ok(()),
            // Another key would not help such a request.
            Err(refusal) if refusal.kind == RefusalKind::BadRequest => Err(refusal.clone()),
            _ => Err(RefusalKind::Conflict.because(format!(
                "this key is in use with a different {}; repeat that request, dealloc the key, or use another",
                differences.join(" and ")
            ))),
        }
    }
}

/// The fields in which a request differs from a claim. What it leaves to the server stays as it was first chosen, so
/// that a repeat works after the pools have changed.
fn differences(request: &AllocRequest, lab: Option<&AdmittedLab>, held: &ClaimSpec) -> Vec<&'static str> {
    let kind = held.kind();
    if request.resource_type != kind.resource_type() {
        return vec!["resourceType"];
    }
    let (client_key, architecture, pool) = match held.contents {
        // The digest covers the fields that are the lab's defaults.
        Contents::Machines { client_key, ref lab_digest, .. } if lab.is_some() || lab_digest.is_some() => {
            return differing([
                ("lab", lab.map(|lab| &lab.digest) == lab_digest.as_ref()),
                ("wireGuardPublicKey", request.wire_guard_public_key == Some(client_key)),
                ("ttlSeconds", request.ttl_seconds == held.ttl_seconds),
            ]);
        }
        // Unless it names a pool, a request for machines means the built-in one of its architecture, or of the default.
        Contents::Machines { client_key, .. } if request.pool.is_none() => {
            (Some(client_key), Some(request.architecture.unwrap_or_default()), Some(kind.built_in_pool()))
        }
        Contents::Machines { client_key, .. } => {
            (Some(client_key), request.architecture, request.pool.clone())
        }
        Contents::ControlPlane { .. } => (None, request.architecture, request.pool.clone()),
    };
    let same_architecture = architecture.is_none_or(|asked| asked == kind.architecture());
    let same_version = kind.has_version(request.kubernetes_version.as_deref());
    differing([
        ("architecture", same_architecture),
        ("kubernetesVersion", same_version),
        // Another of those implies another pool, which the caller need not have named.
        ("pool", pool.is_none_or(|asked| asked == held.pool) || !same_architecture || !same_version),
        ("count", request.count.unwrap_or(1) as usize == held.size()),
        ("wireGuardPublicKey", request.wire_guard_public_key == client_key),
        ("ttlSeconds", request.ttl_seconds == held.ttl_seconds),
    ])
}

fn differing(fields: impl IntoIterator<Item = (&'static str, bool)>) -> Vec<&'static str> {
    fields.into_iter().filter_map(|(name, is_same)| (!is_same).then_some(name)).collect()
}
