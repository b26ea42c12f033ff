//! The checks that the API server makes too, so that `kubectl apply` fails at once.

use serde_json::{Value, json};

pub(super) const FIXED: &str = "cannot change; make another pool";

pub(super) fn rules() -> Value {
    let rule = |field: &str, rule: String, message| json!({"rule": rule, "message": message, "fieldPath": format!(".{field}")});
    let fixed = |field| {
        rule(
            field,
            format!(
                "has(self.{field}) == has(oldSelf.{field}) && (!has(self.{field}) || self.{field} == oldSelf.{field})"
            ),
            FIXED,
        )
    };
    json!([
        fixed("resourceType"),
        fixed("architecture"),
        fixed("kubernetesVersion"),
        rule("warm", "!has(self.maximum) || self.warm <= self.maximum".into(), "cannot be more than maximum"),
        rule(
            "kubernetesVersion",
            "has(self.kubernetesVersion) == (self.resourceType == 'controlPlane')".into(),
            "is for resourceType controlPlane, which needs it",
        ),
    ])
}
