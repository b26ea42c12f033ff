//! The page with no lab.

use playpen_tests::Shell;
use playpen_tests::{LocalServer, pool};
use rustix::process::Signal;
use serde_json::json;

use crate::{browser::Browser, serve};

#[tokio::test]
async fn it_shows_pools_queue_and_claims_and_says_when_the_server_or_its_own_is_gone() {
    let shell = Shell::default();
    std::fs::write(shell.path("pools.yaml"), pool("scarce", json!({"warm": 1, "maximum": 1})).to_string())
        .unwrap();
    let mut server = LocalServer::start_in(shell, &["--pools=pools.yaml", "--runner-amd64-count=0"]).await;
    let (mut ui, url) = serve(&server.shell, &["ui"]).await;
    let browser = Browser::open(&url).await;
    browser.sees("#pools", "scarce").await;
    browser.sees("#claims", "Nothing is claimed.").await;

    server.shell.script("playpen alloc --key first --pool scarce").await.success();
    let waiter = server.shell.start(&["playpen", "alloc", "--key=second", "--pool=scarce"]);
    browser.sees("#claims", "Bound").await;
    browser.sees("#queue", "scarce").await;
    browser.picture("server").await;
    browser.has_no_complaint().await;

    drop(waiter);
    server.stop(Signal::TERM).await;
    browser.sees("#banner", "No contact with the server").await;
    ui.signal(Signal::KILL);
    assert_eq!(ui.wait().await.stdout.lines().next(), Some(&*url));
    browser.sees("#banner", "The connection has dropped.").await;
    browser.close().await;
}

#[tokio::test]
async fn a_server_on_the_command_line_is_never_passed_over_for_a_lab() {
    let shell = Shell::default();
    shell.script("PLAYPEN_KEY=job playpen ui --kubeconfig absent.yaml").await.failure(1, &["absent.yaml"]);
    shell.script("playpen ui --key job --context other").await.failure(2, &["--key", "--context"]);
}
