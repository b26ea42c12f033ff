//! Which output a wait for text may match.

use std::time::Duration;

use playpen_api::Architecture;
use playpen_client::Reset;
use playpen_tests::{Claimed, LocalServer, eventually, when};

use crate::curl;

/// What the firmware's shell prints once in each boot, in this order.
const BANNER: &str = "UEFI Interactive Shell";
const MAPPINGS: &str = "Mapping table";
const PROMPT: &str = "Shell>";

/// A machine that boots to the firmware's shell. It is on.
async fn booting() -> (LocalServer, Claimed) {
    let (server, claimed) = LocalServer::lend(Architecture::Amd64, &[]).await;
    claimed.script("playpen boot hdd --continuous; playpen power on").await.success();
    (server, claimed)
}

async fn passes(claimed: &Claimed, text: &str) -> String {
    claimed.start(&["playpen", "console", "--until", text]).wait().await.success()
}

/// The text has been printed, so a wait that could match it would at once, or after its pause of a second.
async fn times_out(claimed: &Claimed, text: &str) {
    let mut wait = claimed.start(&["playpen", "console", "--until", text, "--timeout", "2s"]);
    wait.wait().await.failure(1, &["did not print"]);
}

/// Waits for text without matching it.
async fn is_printed(claimed: &Claimed, text: &str) {
    let mut viewer = claimed.start(&["playpen", "console"]);
    viewer.printed(text).await;
}

#[tokio::test]
async fn a_power_action_by_any_client_closes_what_came_before_and_nothing_else_does() {
    let (server, claimed) = booting().await;
    is_printed(&claimed, PROMPT).await;
    let mut open_before = claimed.bmc().console().await.unwrap();
    let image = server.shell.path("state/ca.crt");
    let others =
        format!("playpen power on; playpen media insert {image:?}; playpen boot hdd; playpen fault clear");
    claimed.script(&others).await.success();
    passes(&claimed, BANNER).await;

    // The shell ignores the power button, so the boot that was asked for never happens.
    let reboot = r#"-d '{"ResetType": "GracefulRestart"}' "$path/Actions/ComputerSystem.Reset""#;
    assert_eq!(curl(&claimed, reboot).await, "204");
    times_out(&claimed, MAPPINGS).await;
    let stale = tokio::time::timeout(Duration::from_secs(2), open_before.read_until(MAPPINGS, |_| Ok(())));
    assert!(stale.await.is_err(), "a console that was open before the action has matched");

    let mut keyboard = claimed.terminal().await;
    keyboard.enter("echo one^ more").await;
    is_printed(&claimed, "one more").await;
    claimed.bmc().reset(Reset::ForceOff).await.unwrap();
    times_out(&claimed, "one more").await;
    for text in ["one more", BANNER, BANNER] {
        claimed.start(&["playpen", "console", "--history", "--until", text]).wait().await.success();
    }
}

#[tokio::test]
async fn each_occurrence_matches_once_in_any_order_and_the_guests_last_words_are_not_missed() {
    let (_server, claimed) = booting().await;
    let mut together = [claimed.terminal().await, claimed.terminal().await];
    let [first, second] = &mut together;
    tokio::join!(first.expect(PROMPT), second.expect(PROMPT));
    passes(&claimed, MAPPINGS).await;
    times_out(&claimed, PROMPT).await;

    first.enter("echo last^ words\rreset").await;
    let logged = async |words: &str| {
        let log = async || when(claimed.script("playpen log").await.success(), |log| log.contains(words));
        eventually(words, log).await
    };
    logged("The guest rebooted.").await;
    passes(&claimed, "last").await;
    passes(&claimed, "words").await;
    // No wait has matched the first boot's banner. The firmware names its choice before each.
    let shown = passes(&claimed, BANNER).await;
    assert!(shown.split_once("reset").is_some_and(|(_, rest)| rest.contains("BdsDxe")), "{shown}");

    passes(&claimed, PROMPT).await;
    first.enter("echo good^ night\rreset -s").await;
    logged("The guest powered off.").await;
    passes(&claimed, "good night").await;
    times_out(&claimed, "good night").await;
    times_out(&claimed, MAPPINGS).await;
}

#[tokio::test]
async fn a_late_wait_reaches_far_back_and_says_when_that_is_not_enough() {
    // No emulated guest prints this much in a test's time, so QEMU's launcher does, to the same serial line.
    let server = LocalServer::start(&["--runner-amd64-count=0"]).await;
    let qemu = server.shell.script("command -v qemu-system-x86_64").await.success();
    let size = server.shell.path("size");
    let chatty = format!(
        "[ ! -e {size:?} ] || {{ echo early; head -c $(cat {size:?}) /dev/zero; echo late; }}; exec {} \"$@\"",
        qemu.trim()
    );
    server.shell.shadow("qemu-system-x86_64", &chatty).await;
    let claimed = Claimed::new(&server.caller, Architecture::Amd64).await;

    std::fs::write(&size, "2M").unwrap();
    claimed.bmc().reset(Reset::On).await.unwrap();
    passes(&claimed, "early").await;

    std::fs::write(&size, "17M").unwrap();
    claimed.bmc().reset(Reset::PowerCycle).await.unwrap();
    claimed.script("playpen console --until early").await.failure(1, &["more than the BMC keeps"]);
    claimed.bmc().reset(Reset::ForceOff).await.unwrap();
}
