//! Approves a kubelet's request for a serving certificate, if it names only its own node.
//!
//! A kubelet writes its node's addresses itself. So a name must also be nobody else's, or one node could pass for
//! another, or for the API server.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use playpen_api::control_plane::SERVER_NAME;
use serde_json::{Value, json};
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509CertificationRequest, parse_x509_pem};

use crate::control_plane::api::{Api, each, items};
use crate::error::RunnerError;

pub(super) const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

/// Bounds the requests that are decided at a time.
const BATCH: usize = 16;

/// `reserved` are the API server's names.
pub(in crate::control_plane) async fn decide_all(api: &Api, reserved: &[String]) -> Result<(), RunnerError> {
    let list =
        api.get(&format!("{REQUESTS}?fieldSelector=spec.signerName=kubernetes.io/kubelet-serving")).await?;
    let open =
        Vec::from_iter(items(&list).iter().filter(|request| request["status"]["conditions"].is_null()));
    if open.is_empty() {
        return Ok(());
    }
    let nodes = api.get("/api/v1/nodes").await?;
    let verdicts =
        open.into_iter().filter_map(|request| Some((request, judge(request, items(&nodes), reserved)?)));
    for (request, verdict) in Vec::from_iter(verdicts.take(BATCH)) {
        let (kind, message) = verdict
            .map_or_else(|why| ("Denied", why), |()| ("Approved", "it names only its own node".into()));
        let mut decided = request.clone();
        decided["status"] = json!({"conditions": [{"type": kind, "status": "True", "reason": "Playpen", "message": message}]});
        let name = request["metadata"]["name"].as_str().unwrap_or_default();
        let name = percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC);
        api.write(Method::PUT, &format!("{REQUESTS}/{name}/approval"), Some(&decided)).await?;
    }
    Ok(())
}

/// So that two spellings of one name are equal.
fn plain(name: &str) -> String {
    name.parse::<IpAddr>()
        .map_or_else(|_| name.trim_end_matches('.').to_lowercase(), |ip| ip.to_canonical().to_string())
}

fn names_of(node: &Value) -> Vec<String> {
    let addresses = each(&node["status"]["addresses"]).map(|entry| &entry["address"]);
    addresses.chain([&node["metadata"]["name"]]).filter_map(Value::as_str).map(plain).collect()
}

/// `None` leaves it to the holder, if no node has asked, or for later, if that has not registered.
fn judge(request: &Value, nodes: &[Value], reserved: &[String]) -> Option<Result<(), String>> {
    let user = request["spec"]["username"].as_str()?;
    let name = user.strip_prefix("system:node:")?;
    each(&request["spec"]["groups"]).find(|group| *group == "system:nodes")?;
    let (own, others): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node["metadata"]["name"] == name);
    let own = names_of(own.first()?);
    let Some(wanted) = request["spec"]["request"].as_str().and_then(|request| wanted_names(request, user))
    else {
        return Some(Err(format!("it is not a request of {user} for DNS names and IP addresses")));
    };
    let taken = reserved.iter().map(|name| plain(name)).chain([SERVER_NAME.into()]);
    let taken = Vec::from_iter(taken.chain(others.into_iter().flat_map(names_of)));
    // A webhook's Service is known by such a name.
    let is_a_service = |name: &str| name.ends_with(".svc") || name.contains(".svc.");
    let foreign = wanted
        .iter()
        .find(|it| !own.contains(it) || taken.contains(it) || it.contains('*') || is_a_service(it));
    Some(foreign.map_or(Ok(()), |foreign| Err(format!("{foreign:?} is not a name of the node {name} alone"))))
}

/// `None` unless its subject is `user`, and it has only such names.
fn wanted_names(request: &str, user: &str) -> Option<Vec<String>> {
    let (_, pem) = parse_x509_pem(&BASE64_STANDARD.decode(request).ok()?).ok()?;
    let (_, request) = X509CertificationRequest::from_der(&pem.contents).ok()?;
    let subject = &request.certification_request_info.subject;
    subject.iter_common_name().map(|name| name.as_str().ok()).eq([Some(user)]).then_some(())?;
    // Kubernetes's signer would merge several lists of extensions, and this parser shows only the first.
    (request.certification_request_info.attributes().len() == 1).then_some(())?;
    let lists = request.requested_extensions()?.filter_map(|extension| match extension {
        ParsedExtension::SubjectAlternativeName(list) => Some(&list.general_names),
        _ => None,
    });
    let spell = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(name) => Some(plain(name)),
        GeneralName::IPAddress(&[a, b, c, d]) => Some(IpAddr::from([a, b, c, d]).to_string()),
        GeneralName::IPAddress(bytes) => {
            Some(IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical().to_string())
        }
        _ => None,
    };
    lists.flatten().map(spell).collect::<Option<Vec<_>>>().filter(|names| !names.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelet_gets_only_names_that_are_its_nodes_and_nobody_elses() {
        let node = |name: &str, addresses: &[&str]| {
            let addresses = Vec::from_iter(addresses.iter().map(|address| json!({"address": address})));
            json!({"metadata": {"name": name}, "status": {"addresses": addresses}})
        };
        let claimed = [
            "10.0.0.1",
            "fd00:0::1",
            "10.0.0.2",
            "B",
            "Kubernetes",
            "*.example",
            "hook.default.svc",
            SERVER_NAME,
        ];
        let nodes = [node("a", &claimed), node("b", &["10.0.0.2"])];
        let verdict = |user: &str, subject: &str, names: &[&str]| {
            let names = Vec::from_iter(names.iter().map(ToString::to_string));
            let request = playpen_https::signing_request(subject, "system:nodes", &names).unwrap();
            let spec = json!({"username": user, "groups": ["system:nodes"], "request": BASE64_STANDARD.encode(request)});
            judge(&json!({"spec": spec}), &nodes, &["kubernetes".into()]).map(|verdict| verdict.is_ok())
        };
        let own = "system:node:a";
        assert_eq!(verdict(own, own, &["a", "10.0.0.1", "fd00::1"]), Some(true));
        for foreign in claimed[2..].iter().chain(&["10.0.0.9"]) {
            assert_eq!(verdict(own, own, &["a", foreign]), Some(false), "{foreign}");
        }
        assert_eq!(verdict(own, "system:node:b", &["a"]), Some(false));
        assert_eq!(verdict(own, own, &[]), Some(false));
        assert_eq!(verdict("system:node:new", "system:node:new", &["new"]), None);
        assert_eq!(verdict("somebody", own, &["a"]), None);
    }
}
