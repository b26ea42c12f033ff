//! The labels and annotations that the operator writes and reads.

macro_rules! keys {
    ($($(#[$doc:meta])* $name:ident = $suffix:literal;)*) => {
        $($(#[$doc])* pub const $name: &str = concat!("playpen.unbounded-cloud.io/", $suffix);)*
    };
}

keys! {
    /// Label: `true` once the pod belongs to a claim, `false` before.
    ALLOCATED = "allocated";
    /// Label: the machine's architecture.
    ARCHITECTURE = "architecture";
    /// Label: what the pod holds.
    RESOURCE_TYPE = "resource-type";
    /// Label: the version of the pod's control plane.
    KUBERNETES_VERSION = "kubernetes-version";
    /// Label: the node's port that reaches the pod's tunnel, or its API server.
    HOST_PORT = "host-port";
    /// Label: the pool that the pod was made for.
    POOL = "pool";
    /// Label: a hash of the settings that the pod was made with.
    TEMPLATE_HASH = "template-hash";

    /// Annotation: the image that the operator asked for.
    IMAGE = "image";
    /// Annotation: the runner's WireGuard key, pinned when it turned Ready.
    SERVER_WIREGUARD_PUBLIC_KEY = "server-wireguard-public-key";
    /// Annotation: the certificate of the runner's BMC and control API, pinned with its key.
    REDFISH_CERT_PEM = "redfish-cert-pem";
    /// Annotation: the certificate of a control plane's control API, pinned when it turned Ready.
    CONTROL_CERT_PEM = "control-cert-pem";
    /// Annotation: a control plane's server and CA, as a kubeconfig without credentials.
    CONTROL_PLANE_KUBECONFIG = "control-plane-kubeconfig";
    /// Annotation: the URL at which guests know a control plane.
    CONTROL_PLANE_GUEST_SERVER = "control-plane-guest-server";
    /// Annotation: the WireGuard key of the claim's holder.
    CLIENT_WIREGUARD_PUBLIC_KEY = "client-wireguard-public-key";
    /// Annotation: the hash of the holder's name and key, which is also the name of the claim.
    IDEMPOTENCY_KEY_HASH = "idempotency-key-hash";
    /// Annotation: the UID of the claim. Names recur; this does not.
    CLAIM_UID = "claim-uid";
    /// Annotation: the hash of the normalised request.
    REQUEST_HASH = "request-hash";
    /// Annotation: when the pod was claimed, in RFC 3339.
    CLAIMED_AT = "claimed-at";

    /// Lease annotation: what keeps each pool from filling, as JSON. The leader writes it.
    POOL_FAILURES = "pool-failures";

    /// Node annotation: the address to give callers in place of the node's own, for NAT.
    ENDPOINT_ADDRESS = "endpoint-address";
    /// Node label: no machine is placed or handed out there. Other pods are not affected.
    CORDONED = "cordoned";

    /// Label of a token's ServiceAccount, ClusterRole and binding: the token's name.
    TOKEN = "token";
    /// Annotation of a token's ClusterRole: the token as it is listed, in JSON.
    TOKEN_RECORD = "token-record";
    /// Annotation of the ClusterRole `playpen-user`: the namespace for tokens' accounts.
    TOKEN_NAMESPACE = "token-namespace";
    /// Label of a bootstrap token that `playpen hosts invite` made.
    INVITE = "invite";
}
