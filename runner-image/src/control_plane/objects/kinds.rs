//! The kinds of object that several modules make.

use serde_json::{Value, json};

pub(super) const SYSTEM: &str = "kube-system";

pub(super) const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// `fields` are those beside its kind and its metadata.
pub(super) fn object(
    version: &str,
    kind: &str,
    namespace: Option<&str>,
    name: &str,
    mut fields: Value,
) -> Value {
    fields["apiVersion"] = version.into();
    fields["kind"] = kind.into();
    fields["metadata"]["name"] = name.into();
    if let Some(namespace) = namespace {
        fields["metadata"]["namespace"] = namespace.into();
    }
    fields
}

pub(super) fn config_map(namespace: &str, name: &str, data: Value) -> Value {
    object("v1", "ConfigMap", Some(namespace), name, json!({"data": data}))
}

pub(super) fn groups(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"kind": "Group", "name": name})).collect()
}

/// Gives one of the cluster's roles.
pub(super) fn binding(name: &str, subjects: Value, role: &str) -> Value {
    let fields = json!({"subjects": subjects, "roleRef": {"kind": "ClusterRole", "name": role}});
    object(RBAC, "ClusterRoleBinding", None, &format!("playpen:{name}"), fields)
}

/// A role, in a namespace or of the cluster, and its binding.
pub(super) fn grant(namespace: Option<&str>, name: &str, subjects: Value, rules: Value) -> [Value; 2] {
    let name = format!("playpen:{name}");
    let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
    let binding = json!({"subjects": subjects, "roleRef": {"kind": kind, "name": name}});
    [
        object(RBAC, kind, namespace, &name, json!({"rules": rules})),
        object(RBAC, &format!("{kind}Binding"), namespace, &name, binding),
    ]
}

pub(super) fn rule_to_read(config_maps: &[&str]) -> Value {
    json!([{"apiGroups": [""], "resources": ["configmaps"], "resourceNames": config_maps, "verbs": ["get"]}])
}
