//! Reads pools strictly: a field that is misspelt must not be passed over.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{PoolSpec, validation};
use crate::{
    FLEET_GROUP, Invalid, VERSION, names,
    text::{one_line, read_yaml},
};

/// Bounds a message, in which serde repeats the wrong value.
const MAX_CAUSE_CHARS: usize = 300;

impl PoolSpec {
    /// Reads and checks a spec. An error begins with the field, as in `spec.machine.memory: `.
    pub fn read(mut spec: Value) -> Result<Self, Invalid> {
        if spec.is_null() {
            return Ok(Self::default());
        }
        drop_nulls(&mut spec);
        let mut unknown = None;
        let mut note = |path: serde_ignored::Path<'_>| {
            unknown.get_or_insert(field(&path));
        };
        let read: Result<Self, _> =
            serde_path_to_error::deserialize(serde_ignored::Deserializer::new(spec, &mut note));
        // A misspelt field is also a missing one, and the spelling is what helps.
        if let Some(field) = unknown {
            return Err(Invalid::new("is not a field of a Pool").at(&excerpt(&field)));
        }
        let spec = read.map_err(|error| {
            let field = format!("spec.{}", error.path());
            // serde would give the bounds of the Rust type.
            let bounds = field
                .rsplit('.')
                .next()
                .and_then(validation::bounds)
                .filter(|_| !field.contains(".placement."));
            let cause =
                bounds.map_or_else(|| error.inner().to_string(), |bounds| validation::describe(&bounds));
            Invalid::new(excerpt(&cause)).at(&excerpt(field.trim_end_matches('.')))
        })?;
        spec.validate().map(|()| spec)
    }
}

fn excerpt(text: &str) -> String {
    one_line(text, MAX_CAUSE_CHARS)
}

fn field(path: &serde_ignored::Path<'_>) -> String {
    use serde_ignored::Path::*;
    match path {
        Root => "spec".into(),
        Seq { parent, index } => format!("{}[{index}]", field(parent)),
        Map { parent, key } => format!("{}.{key}", field(parent)),
        Some { parent } | NewtypeStruct { parent } | NewtypeVariant { parent } => field(parent),
    }
}

/// To Kubernetes, a field with no value is absent.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Reads the YAML or JSON that `kubectl apply` would take: any number of Pools, or lists of them.
pub fn read_file(bytes: &[u8]) -> Result<BTreeMap<String, PoolSpec>, Invalid> {
    read_yaml(bytes, parse)
}

fn parse(text: &str) -> Result<BTreeMap<String, PoolSpec>, Invalid> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(text).map_err(|error| {
        Invalid::new(format!("it is not YAML: {}", excerpt(&error.without_snippet().to_string())))
    })?;
    let unpack = |mut document: Value| match document["kind"].as_str() {
        Some("List" | "PoolList") if document["items"].is_array() => {
            document["items"].as_array_mut().map(std::mem::take).unwrap_or_default()
        }
        _ => vec![document],
    };
    let mut pools = BTreeMap::new();
    for (index, object) in
        documents.into_iter().filter(|document| !document.is_null()).flat_map(unpack).enumerate()
    {
        let name = name_of(&object).map_err(|error| error.at(&format!("document {}", index + 1)))?;
        let at = |error: Invalid| error.at(&format!("pool {name}"));
        let spec = PoolSpec::read(object["spec"].clone()).map_err(at)?;
        if pools.insert(name.to_owned(), spec).is_some() {
            return Err(at(Invalid::new("is given twice").at("metadata.name")));
        }
    }
    Ok(pools)
}

/// Checks all but the spec.
fn name_of(object: &Value) -> Result<&str, Invalid> {
    let fields = object
        .as_object()
        .ok_or_else(|| Invalid::new("must be a Pool, with apiVersion, kind, metadata and spec"))?;
    let known = ["apiVersion", "kind", "metadata", "spec", "status"];
    if let Some(unknown) = fields.keys().find(|name| !known.contains(&name.as_str())) {
        return Err(Invalid::new("is not a field of a Pool").at(&excerpt(unknown)));
    }
    let api_version = format!("{FLEET_GROUP}/{VERSION}");
    Invalid::unless(object["apiVersion"] == api_version, "apiVersion", &format!("must be {api_version}"))?;
    Invalid::unless(object["kind"] == "Pool", "kind", "must be Pool")?;
    let name =
        object["metadata"]["name"].as_str().ok_or_else(|| Invalid::new("is missing, or is not a string"));
    name.and_then(|name| names::check_short(name).map(|()| name)).map_err(|error| error.at("metadata.name"))
}
