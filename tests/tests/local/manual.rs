//! Holds the manual's reference tables, the alert rules and the dashboard to a running server.

use std::{collections::BTreeSet, fs};

use kube::CustomResourceExt;
use playpen_api::{BASE_PATH, pool::Pool};
use playpen_tests::{LocalServer, contract::Site, repository, request};
use serde_json::{Value, json};

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

/// What is in backticks in the first column of the page's table that has this heading.
fn listed(page: &str, heading: &str) -> BTreeSet<String> {
    let page = read(&format!("docs/{page}.md"));
    let table = page.split("\n\n").find(|block| block.starts_with(&format!("| {heading} |"))).unwrap();
    let cells = table.lines().skip(2).map(|row| row.split('|').nth(1).unwrap());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(Into::into).collect()
}

fn keys(object: &Value) -> impl Iterator<Item = String> {
    object.as_object().into_iter().flatten().map(|(key, _)| key.clone())
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

#[tokio::test]
async fn the_tables_of_routes_fields_and_variables_are_those_of_the_server() {
    let server = LocalServer::open().await;
    let document = server.caller.get(&format!("/openapi/v3{BASE_PATH}")).await.ok();
    let paths = document["paths"].as_object().unwrap().iter();
    let routes = paths.flat_map(|(path, methods)| {
        keys(methods).map(|method| format!("{} {}", method.to_uppercase(), &path[BASE_PATH.len()..]))
    });
    assert_eq!(listed("api", "Request"), routes.collect());
    let schemas = document["components"]["schemas"].as_object().unwrap();
    let requests = schemas.iter().filter(|(name, _)| name.ends_with("Request"));
    assert_eq!(
        listed("api", "Field"),
        requests.flat_map(|(_, schema)| keys(&schema["properties"])).collect()
    );

    let inside =
        server.shell.script("playpen run --egress -- env | grep -o '^PLAYPEN_[A-Z_]*'").await.success();
    let outside = server.shell.script("env").await.success();
    let set = inside.lines().filter(|name| !outside.contains(&format!("{name}=")));
    // A control plane's tests check the last.
    assert_eq!(
        listed("command-line", "Variable"),
        set.chain(["PLAYPEN_KUBECONFIG"]).map(Into::into).collect()
    );
    server.close().await;
}

#[test]
fn the_table_of_the_actions_inputs_is_its_definition() {
    let action: Value = serde_saphyr::from_str(&read("action.yml")).unwrap();
    assert_eq!(listed("ci", "Input"), keys(&action["inputs"]).collect());
}

#[test]
fn the_table_of_a_pools_fields_is_its_schema() {
    let spec =
        json!(Pool::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].take();
    let fields = spec["properties"].as_object().unwrap().iter().flat_map(|(name, schema)| {
        let inner: Vec<_> = keys(&schema["properties"]).map(|part| format!("{name}.{part}")).collect();
        if inner.is_empty() { vec![name.clone()] } else { inner }
    });
    assert_eq!(listed("pools", "Field of `spec`"), fields.collect());
}

#[tokio::test]
async fn every_metric_label_and_value_that_the_alerts_the_dashboard_and_the_manual_name_exists() {
    let server = LocalServer::open().await;
    server.caller.claim(&request("k")).await;
    server.caller.release("k").await;
    let metrics = server.caller.get("/metrics").await.ok().as_str().unwrap().to_owned();
    let declared = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let families =
        declared.map(|(name, kind)| if kind == "counter" { format!("{name}_total") } else { name.into() });
    assert_eq!(listed("operations", "Metric"), families.collect());

    let alerts: Value = serde_saphyr::from_str(&read("manifests/chart/files/alerts.yaml")).unwrap();
    let dashboard: Value = serde_json::from_str(&read("manifests/chart/files/dashboard.json")).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries = targets.chain(alerts["groups"][0]["rules"].as_array().unwrap()).map(|item| &item["expr"]);
    let language = [
        "absent",
        "and",
        "by",
        "histogram_quantile",
        "label_values",
        "max",
        "rate",
        "sum",
        "__rate_interval",
    ];
    for query in
        queries.chain([&dashboard["templating"]["list"][1]["query"]]).map(|query| query.as_str().unwrap())
    {
        let samples = metrics
            .lines()
            .filter(|line| words(query).any(|word| words(line).next() == Some(word) && !word.is_empty()));
        let known: BTreeSet<_> = samples.flat_map(words).chain(language).collect();
        let unknown: Vec<_> = words(query)
            .filter(|word| word.contains(char::is_alphabetic) && !known.contains(word) && *word != "5m")
            .collect();
        assert!(unknown.is_empty(), "{unknown:?} in {query}");
    }
    server.close().await;
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_and_the_readme_lists_every_page() {
    let pages = fs::read_dir(repository("docs"))
        .unwrap()
        .map(|entry| format!("docs/{}", entry.unwrap().file_name().display()))
        .filter(|name| name.ends_with(".md"));
    for page in pages.chain(["README.md".into(), "CONTRIBUTING.md".into()]) {
        assert!(
            page == "README.md" || read("README.md").contains(&format!("({page})")),
            "the README does not list {page}"
        );
        for link in read(&page)
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|link| !link.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { repository(&page) } else { repository(&page).with_file_name(file) };
            let slug = |line: &str| {
                line.trim_start_matches('#')
                    .trim()
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(['`', ',', '\''], "")
            };
            let has_anchor = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(target.exists() && (anchor.is_empty() || has_anchor()), "{page}: {link}");
        }
    }
}
