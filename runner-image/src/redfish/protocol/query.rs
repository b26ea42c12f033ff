//! `$expand` and `$select`. They work on the JSON that a resource has answered, so no handler knows of them.

use serde_json::Value;

use super::error::RedfishError;

pub(crate) const MAX_LEVELS: u8 = 4;

/// Bounds the links that one request follows.
const MAX_EXPANDED: usize = 512;

/// Bounds the properties that are selected.
const MAX_SELECTED: usize = 64;

/// Which links are followed, by whether they are in `Links`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Reach {
    All,
    Outside,
    Inside,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Query {
    expand: Option<(Reach, u8)>,
    /// Each is a path of names.
    select: Option<Vec<Vec<String>>>,
}

impl Query {
    /// `None` if it has no parameter that begins with `$`. Others are ignored, as Redfish demands.
    pub fn parse(text: &str) -> Result<Option<Self>, RedfishError> {
        let mut query = Self::default();
        for (name, value) in url::form_urlencoded::parse(text.as_bytes()) {
            let bad = |name, must: String| RedfishError::BadQuery { name, value: value.to_string(), must };
            match &*name {
                "$expand" if query.expand.is_none() => {
                    let must = || {
                        bad(
                            "$expand",
                            format!("*, . or ~, perhaps followed by ($levels=1) up to {MAX_LEVELS}"),
                        )
                    };
                    query.expand = Some(parse_expand(value.trim()).ok_or_else(must)?);
                }
                "$select" if query.select.is_none() => {
                    let must = || {
                        bad("$select", format!("up to {MAX_SELECTED} properties, such as Name,Status/Health"))
                    };
                    query.select = Some(parse_select(&value).ok_or_else(must)?);
                }
                "$expand" => return Err(bad("$expand", "given once".into())),
                "$select" => return Err(bad("$select", "given once".into())),
                _ if name.starts_with('$') => return Err(RedfishError::Query(name.into())),
                _ => {}
            }
        }
        Ok((query != Self::default()).then_some(query))
    }

    /// `read` gets a resource by its path. A link that it cannot get stays a link.
    pub async fn apply<F: Future<Output = Option<Value>>>(
        &self,
        resource: &mut Value,
        read: impl Fn(String) -> F,
    ) -> Result<(), RedfishError> {
        if let Some((reach, levels)) = self.expand {
            let mut followed = 0;
            let mut level = vec![&mut *resource];
            for _ in 0..levels {
                let mut links = Vec::new();
                level.into_iter().for_each(|resource| find_links(resource, reach, false, &mut links));
                followed += links.len();
                if followed > MAX_EXPANDED {
                    let must = format!("one that follows at most {MAX_EXPANDED} links; ask for fewer levels");
                    return Err(RedfishError::BadQuery {
                        name: "$expand",
                        value: format!("$levels={levels}"),
                        must,
                    });
                }
                level = Vec::new();
                for link in links {
                    if let Some(found) = read(link["@odata.id"].as_str().unwrap_or_default().into()).await {
                        *link = found;
                        level.push(link);
                    }
                }
            }
        }
        if let Some(paths) = &self.select {
            select(resource, &Vec::from_iter(paths.iter().map(Vec::as_slice)));
        }
        Ok(())
    }
}

fn parse_expand(text: &str) -> Option<(Reach, u8)> {
    let (reach, options) = match text.split_at_checked(1)? {
        ("*", options) => (Reach::All, options),
        (".", options) => (Reach::Outside, options),
        ("~", options) => (Reach::Inside, options),
        _ => return None,
    };
    let levels = if options.is_empty() {
        1
    } else {
        options.strip_prefix("($levels=")?.strip_suffix(')')?.parse().ok()?
    };
    (1..=MAX_LEVELS).contains(&levels).then_some((reach, levels))
}

fn parse_select(text: &str) -> Option<Vec<Vec<String>>> {
    let paths =
        Vec::from_iter(text.split(',').map(|path| Vec::from_iter(path.trim().split('/').map(String::from))));
    (paths.len() <= MAX_SELECTED && paths.iter().flatten().all(|name| !name.is_empty())).then_some(paths)
}

fn find_links<'a>(value: &'a mut Value, reach: Reach, is_inside: bool, found: &mut Vec<&'a mut Value>) {
    // One with a fragment is to a part of a resource.
    let is_link = value.as_object().is_some_and(|members| members.len() == 1)
        && value["@odata.id"].as_str().is_some_and(|path| !path.contains('#'));
    if is_link {
        let is_reached = reach == Reach::All || is_inside == (reach == Reach::Inside);
        return found.extend(is_reached.then_some(value));
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| find_links(item, reach, is_inside, found)),
        Value::Object(members) => {
            members
                .iter_mut()
                .for_each(|(name, member)| find_links(member, reach, is_inside || name == "Links", found));
        }
        _ => {}
    }
}

/// A property keeps its annotations, and an object what identifies it.
fn select(value: &mut Value, paths: &[&[String]]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| select(item, paths)),
        Value::Object(members) => members.retain(|name, member| {
            let property = name.split('@').next().filter(|property| !property.is_empty()).unwrap_or(name);
            let named = paths.iter().filter_map(|path| path.split_first());
            let below = Vec::from_iter(
                named.filter(|(first, _)| *first == property || *first == "*").map(|(_, rest)| rest),
            );
            if !below.is_empty() && below.iter().all(|rest| !rest.is_empty()) {
                select(member, &below);
            }
            !below.is_empty() || name.starts_with("@odata.")
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::json;

    use super::*;

    fn applied(query: &str) -> Result<Value, RedfishError> {
        let link = |path: &str| json!({"@odata.id": path});
        let mut resource =
            json!({"Part": link("/a"), "Hidden": link("/none"), "Links": {"Peers": [link("/b")]}});
        let read = async |path: String| (path != "/none").then(|| json!({"Id": path, "Part": link("/c")}));
        Query::parse(query)?.unwrap().apply(&mut resource, read).now_or_never().unwrap().map(|()| resource)
    }

    #[test]
    fn each_kind_of_expansion_follows_its_own_links_as_far_as_it_is_told() {
        for (query, expected) in [
            ("$expand=.", [true, false, false]),
            ("%24expand=.(%24levels%3D2)", [true, true, false]),
            ("$expand=~", [false, false, true]),
            ("other=1&$expand=*", [true, false, true]),
        ] {
            let resource = applied(query).unwrap();
            let found = ["/Part/Id", "/Part/Part/Id", "/Links/Peers/0/Id"]
                .map(|path| resource.pointer(path).is_some());
            assert_eq!((found, &resource["Hidden"]), (expected, &json!({"@odata.id": "/none"})), "{query}");
        }
        for bad in [
            "$expand=",
            "$expand=é",
            "$expand=.($levels=5)",
            "$expand=.&$expand=~",
            "$select=",
            "$select=a//b",
        ] {
            assert!(matches!(applied(bad), Err(RedfishError::BadQuery { .. })), "{bad}");
        }
    }

    #[test]
    fn a_selection_reaches_into_objects_arrays_and_what_was_expanded() {
        let expected = json!({"Hidden": {"@odata.id": "/none"}, "Links": {"Peers": [{"Id": "/b"}]}});
        assert_eq!(applied("$expand=*&$select=Hidden, Links/Peers/Id,Unknown"), Ok(expected));
    }
}
