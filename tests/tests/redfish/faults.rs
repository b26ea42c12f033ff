//! The BMC's own faults on demand.

use std::time::{Duration, Instant};

use playpen_api::Architecture;
use playpen_client::Fault;
use playpen_tests::LocalServer;

use crate::curl;

#[tokio::test]
async fn a_busy_bmc_refuses_exactly_that_many_calls_and_does_nothing_for_them() {
    let (_server, claimed) = LocalServer::lend(Architecture::Amd64, &[]).await;
    claimed.script("playpen fault bmc-busy 3").await.success();
    let power_on = r#"-i -d '{"ResetType": "On"}' "$path/Actions/ComputerSystem.Reset""#;
    let answer = curl(&claimed, power_on).await;
    assert!(answer.contains("retry-after: 2") && answer.ends_with("503"), "{answer}");
    assert_eq!(claimed.script("playpen fault").await.success(), "the BMC answers 2 more calls with 503\n");
    let read = r#"-o /dev/null "$path""#;
    assert_eq!(curl(&claimed, &[read; 3].join(" ")).await, "503503200");

    claimed.script("playpen fault bmc-busy 1").await.success();
    assert_eq!(claimed.script("playpen power").await.success(), "off\n");
}

#[tokio::test]
async fn a_slow_bmc_delays_its_calls_but_never_the_one_that_mends_it() {
    let (_server, claimed) = LocalServer::lend(Architecture::Amd64, &[]).await;
    let bmc = claimed.bmc();
    let delay = Duration::from_millis(300);
    bmc.set_fault(Fault::BmcSlow { delay, calls: Some(2) }).await.unwrap();
    let start = Instant::now();
    bmc.is_on().await.unwrap();
    assert!(start.elapsed() >= delay);
    assert_eq!(bmc.faults().await.unwrap().bmc_delayed_calls, Some(1));

    // Far longer than the test may take.
    claimed.script("playpen fault bmc-slow 10m").await.success();
    assert_eq!(claimed.script("playpen fault -o json").await.json()["BmcDelayMilliseconds"], 600_000);
    assert_eq!(
        claimed.script("playpen fault clear; playpen fault; playpen power").await.success(),
        "none\noff\n"
    );
    claimed.script("playpen fault bmc-slow 11m").await.failure(1, &["BmcDelayMilliseconds", "600000"]);
}
