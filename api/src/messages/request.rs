//! The bodies of `POST /allocs`, `/deallocs` and `/renewals`.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Architecture, IdempotencyKey, Invalid, PublicKey, ResourceType,
    lab::{self, LabSpec, MachineSpec, NetworkSpec},
    messages::body::Body,
};

pub(crate) const KEY_FIELD: &str = "idempotencyKey";
pub(crate) const UID_FIELD: &str = "claimUID";

/// Asks for machines, or for a control plane.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AllocRequest {
    /// Names the claim, so that the request is safe to repeat.
    pub idempotency_key: IdempotencyKey,
    /// What to borrow.
    pub resource_type: ResourceType,
    /// Defaults to that of `pool`, else to amd64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub architecture: Option<Architecture>,
    /// The only key that the machine's tunnel will answer. A runner needs one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wire_guard_public_key: Option<PublicKey>,
    /// The version of a control plane: `1.34.3`, or `1.34` for its newest patch. Defaults to the server's newest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes_version: Option<String>,
    /// How long the claim lasts. Defaults to the server's `--playpen-ttl`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<u32>,
    /// Joins the queue if no machine is ready, and lets the server hold the request this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_seconds: Option<u32>,
    /// The pool to borrow from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// How many machines, up to 16: all of them or none. Defaults to one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    /// The networks between the machines, as in a lab file. Defaults to one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub networks: Vec<NetworkSpec>,
    /// What the machines are made of, as in a lab file, in place of count. architecture and pool are their defaults.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<MachineSpec>,
}

impl AllocRequest {
    const FIELDS: [&str; 11] = [
        KEY_FIELD,
        "resourceType",
        "architecture",
        "wireGuardPublicKey",
        "kubernetesVersion",
        "ttlSeconds",
        "waitSeconds",
        "pool",
        "count",
        "networks",
        "machines",
    ];

    /// Asks for one machine, with every default.
    pub fn runner(idempotency_key: IdempotencyKey, public_key: PublicKey) -> Self {
        let resource_type = ResourceType::Runner;
        let wire_guard_public_key = Some(public_key);
        Self { resource_type, wire_guard_public_key, ..Self::control_plane(idempotency_key, None) }
    }

    /// Asks for a control plane, with every other default.
    pub fn control_plane(idempotency_key: IdempotencyKey, kubernetes_version: Option<String>) -> Self {
        Self {
            idempotency_key,
            resource_type: ResourceType::ControlPlane,
            architecture: None,
            wire_guard_public_key: None,
            kubernetes_version,
            ttl_seconds: None,
            wait_seconds: None,
            pool: None,
            count: None,
            networks: Vec::new(),
            machines: Vec::new(),
        }
    }

    /// Reads a request from its `Idempotency-Key` header, if any, and its body.
    pub fn parse(key_header: Option<&[u8]>, body: &[u8]) -> Result<Self, Invalid> {
        let body = Body::parse(body, &Self::FIELDS)?;
        Ok(Self {
            idempotency_key: idempotency_key(key_header, &body)?,
            resource_type: body.text("resourceType")?.unwrap_or_default(),
            architecture: body.text("architecture")?,
            wire_guard_public_key: body.text("wireGuardPublicKey")?,
            kubernetes_version: body.text("kubernetesVersion")?,
            ttl_seconds: body.number("ttlSeconds", 1, None)?,
            wait_seconds: body.number("waitSeconds", 0, None)?,
            pool: body.text::<String>("pool")?.map(|name| name.to_ascii_lowercase()),
            count: body.number("count", 1, Some(crate::runner::MAX_MEMBERS.into()))?,
            networks: body.nested("networks", lab::read_networks)?,
            machines: body.nested("machines", lab::read_machines)?,
        })
    }

    /// The lab that it asks for, with its `count`, `architecture` and `pool` worked in. `None` if it describes none.
    pub fn lab(&self) -> Option<LabSpec> {
        if self.networks.is_empty() && self.machines.is_empty() {
            return None;
        }
        let mut lab =
            LabSpec { networks: self.networks.clone(), machines: self.machines.clone(), control_plane: None };
        if lab.machines.is_empty() {
            let count =
                self.count.filter(|count| *count != 1).map(|count| count.try_into().unwrap_or(u8::MAX));
            lab.machines.push(MachineSpec { count, ..MachineSpec::default() });
        }
        for machine in &mut lab.machines {
            // A machine that names its pool or its architecture has chosen. Whether our pool suits that is for a server to say.
            if machine.pool.is_none() && machine.architecture.is_none() {
                machine.pool.clone_from(&self.pool);
                machine.architecture = self.architecture;
            }
        }
        Some(lab)
    }
}

/// Gives a machine back.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DeallocRequest {
    /// The key that the machine was claimed with.
    pub idempotency_key: IdempotencyKey,
    /// If given, a claim of the key that has another UID counts as none.
    #[serde(rename = "claimUID", skip_serializing_if = "Option::is_none")]
    pub claim_uid: Option<String>,
}

impl DeallocRequest {
    /// Gives back whatever this key holds.
    pub fn new(idempotency_key: IdempotencyKey) -> Self {
        Self { idempotency_key, claim_uid: None }
    }

    /// Reads a request from its `Idempotency-Key` header, if any, and its body, which may be empty.
    pub fn parse(key_header: Option<&[u8]>, body: &[u8]) -> Result<Self, Invalid> {
        let body = Body::parse(body, &[KEY_FIELD, UID_FIELD])?;
        Ok(Self { idempotency_key: idempotency_key(key_header, &body)?, claim_uid: body.text(UID_FIELD)? })
    }
}

/// Moves the end of a claim.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RenewRequest {
    /// The key that the machine was claimed with.
    pub idempotency_key: IdempotencyKey,
    /// How long from now the claim should last. Defaults to the lifetime that it was claimed with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<u32>,
    /// If given, a claim of the key that has another UID counts as none.
    #[serde(rename = "claimUID", skip_serializing_if = "Option::is_none")]
    pub claim_uid: Option<String>,
    /// Leaves the claim's end where it is, if that is later.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub extend_only: bool,
}

impl RenewRequest {
    /// Renews whatever this key holds.
    pub fn new(idempotency_key: IdempotencyKey, ttl_seconds: Option<u32>) -> Self {
        Self { idempotency_key, ttl_seconds, claim_uid: None, extend_only: false }
    }

    /// Reads a request from its `Idempotency-Key` header, if any, and its body, which may be empty.
    pub fn parse(key_header: Option<&[u8]>, body: &[u8]) -> Result<Self, Invalid> {
        let body = Body::parse(body, &[KEY_FIELD, "ttlSeconds", UID_FIELD, "extendOnly"])?;
        Ok(Self {
            idempotency_key: idempotency_key(key_header, &body)?,
            ttl_seconds: body.number("ttlSeconds", 1, None)?,
            claim_uid: body.text(UID_FIELD)?,
            extend_only: body.flag("extendOnly")?,
        })
    }
}

/// The answer to a renewal. Both fields are absent if the claim never expires.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Renewal {
    /// When the machine is taken back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// How far off that is, for a caller whose clock differs from the server's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<u32>,
}

impl Renewal {
    /// An answer from its parts.
    pub fn new(expires_at: Option<Timestamp>, ttl_seconds: Option<u32>) -> Self {
        Self { expires_at, ttl_seconds }
    }
}

pub(crate) fn idempotency_key(header: Option<&[u8]>, body: &Body) -> Result<IdempotencyKey, Invalid> {
    let from_header = IdempotencyKey::from_header(header.unwrap_or_default());
    match from_header.map_err(|error| error.at("Idempotency-Key"))? {
        Some(key) => Ok(key),
        None => body.text(KEY_FIELD)?.ok_or_else(|| {
            Invalid::new(
                "no idempotency key: set idempotencyKey, or the Idempotency-Key header, to text that is \
                 unique to the job",
            )
        }),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::PrivateKey;

    fn parse(body: &str) -> Result<AllocRequest, String> {
        AllocRequest::parse(None, body.as_bytes()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_request_reads_back_as_it_was_written() {
        let mut request = AllocRequest::runner(IdempotencyKey::random(), PrivateKey::generate().public_key());
        request.architecture = Some(Architecture::Arm64);
        request.kubernetes_version = Some("1.34".into());
        request.pool = Some("big".into());
        request.ttl_seconds = Some(60);
        request.wait_seconds = Some(0);
        request.count = Some(2);
        assert_eq!(parse(&serde_json::to_string(&request).unwrap()), Ok(request));
    }

    #[test]
    fn typed_variants_equal_the_clean_request() {
        let clean = parse(r#"{"idempotencyKey":"k","architecture":"arm64","ttlSeconds":60}"#).unwrap();
        for body in [
            r#"{"IDEMPOTENCYKEY":" k\n","Architecture":"AArch64","ttlseconds":"60","pool":null}"#,
            "\u{feff}{\r\n\"idempotencyKey\":\"k\",\"architecture\":\"arm64\",\"ttlSeconds\":60.0}\r\n",
            r#"{"kind":"Alloc","apiVersion":"v1","idempotencyKey":"k","idempotencykey":"k",
                "resourceType":"","architecture":"arm64","ttlSeconds":60}"#,
        ] {
            assert_eq!(parse(body).as_ref(), Ok(&clean), "{body}");
        }
        let json = format!("\u{feff}{}", serde_json::to_string(&clean).unwrap());
        let utf16: Vec<u8> = json.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(AllocRequest::parse(None, &utf16), Ok(clean));
    }

    #[test]
    fn each_mistake_is_named() {
        for (body, expected) in [
            ("", "no idempotency key"),
            ("{", "not a JSON object: EOF"),
            ("[1]", "not a JSON object"),
            (r#"{"idempotencyKey":7}"#, "idempotencyKey: must be a string"),
            (r#"{"idempotencyKey":"a","idempotencyKey":"b"}"#, "idempotencyKey: is given twice"),
            (r#"{"idempotencyKey":"k","architecture":"mips"}"#, r#"architecture: "mips" is unknown"#),
            (r#"{"idempotencyKey":"k","ttlSeconds":0}"#, "ttlSeconds: must be a whole number, at least 1"),
            (r#"{"idempotencyKey":"k","count":1.5}"#, "count: must be a whole number from 1 to 16"),
            (r#"{"idempotencyKey":"k","waitSeconds":"NaN"}"#, "waitSeconds: must be a whole number"),
            (r#"{"arch":"arm64"}"#, r#""arch"; the nearest known one is "architecture""#),
            (r#"{"publicKey":""}"#, r#"nearest known one is "wireGuardPublicKey""#),
            (r#"{"idempotency_key":"k"}"#, r#"nearest known one is "idempotencyKey""#),
        ] {
            let error = parse(body).unwrap_err();
            assert!(error.contains(expected), "{body}: {error}");
        }
    }

    #[test]
    fn an_error_never_repeats_the_key() {
        assert!(!parse(r#""my-key""#).unwrap_err().contains("my-key"));
    }

    #[test]
    fn the_header_wins_and_needs_no_body() {
        let expected = Ok(DeallocRequest::new("header".parse().unwrap()));
        assert_eq!(DeallocRequest::parse(Some(b"header"), b""), expected);
        assert_eq!(DeallocRequest::parse(Some(b"header"), br#"{"idempotencyKey":"body"}"#), expected);
        assert_eq!(DeallocRequest::parse(Some(b""), br#"{"idempotencyKey":"header"}"#), expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_value_in_any_field_is_accepted_or_refused_in_one_short_line(
            name in prop_oneof![prop::sample::select(&AllocRequest::FIELDS[..]).prop_map(String::from), ".*"],
            value in "(?s).{0,400}",
        ) {
            let body = serde_json::json!({ name: value }).to_string();
            if let Err(error) = AllocRequest::parse(Some(b"k"), body.as_bytes()) {
                prop_assert!(!error.to_string().contains('\n') && error.to_string().len() < 1000);
            }
        }
    }
}
