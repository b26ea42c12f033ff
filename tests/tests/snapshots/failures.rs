//! What a save that goes wrong leaves.

use std::time::Duration;

use playpen_api::Architecture;
use playpen_tests::{Claimed, LocalServer, Program, contract::Site, eventually, when};
use rustix::process::Signal;

use crate::{boot, marks, saved_files, snapshot, work_folder};

/// Starts a save, and returns while it is writing memory.
async fn in_mid_save(server: &LocalServer, claimed: &Claimed) -> Program {
    let folder = work_folder(server, claimed, 0);
    let save = claimed.start(&["playpen", "snapshot", "save", "1"]);
    let has_begun = async {
        while saved_files(&folder, "memory").len() < 2 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), has_begun).await.unwrap();
    save
}

#[tokio::test]
async fn a_client_or_a_qemu_that_is_killed_in_mid_save_leaves_the_earlier_snapshot_whole() {
    // So much memory that a save takes seconds.
    let (server, claimed) = LocalServer::lend(Architecture::Amd64, &["--runner-memory=4Gi"]).await;
    let mut terminal = boot(&claimed, "0").await;
    marks::begin(&mut terminal).await;
    snapshot(&claimed, "save 1; playpen snapshot restore 1").await;
    marks::advance(&mut terminal, 2).await;

    in_mid_save(&server, &claimed).await.signal(Signal::KILL);
    claimed.bmc().screenshot().await.unwrap();
    assert_eq!(marks::read(&mut terminal).await, [2; 4], "the guest goes on");
    let folder = work_folder(&server, &claimed, 0);
    eventually("it has tidied up", async || when(saved_files(&folder, "memory"), |files| files.len() == 1))
        .await;

    let mut save = in_mid_save(&server, &claimed).await;
    server.kill_program(&claimed.lab.allocation().pod.name, "qemu-system-x86_64").await;
    save.wait().await.failure(1, &["QEMU exited"]);
    eventually("it is off", async || when(claimed.bmc().is_on().await.unwrap(), |is_on| !is_on)).await;
    assert_eq!(saved_files(&folder, "memory").len(), 1);
    snapshot(&claimed, "restore 1").await;
    assert_eq!(marks::read(&mut terminal).await, [1; 4]);
}

#[tokio::test]
async fn a_full_disk_fails_the_save_and_harms_nothing() {
    let mount = r#"mkdir -p state/machines && mount -t tmpfs -o size=900m none state/machines && exec "$@""#;
    let wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "-"];
    let (_server, claimed) =
        LocalServer::lend_under(&wrapper, Architecture::Amd64, &["--runner-memory=512Mi"]).await;
    let mut terminal = boot(&claimed, "0").await;
    marks::begin(&mut terminal).await;
    snapshot(&claimed, "save 1").await;
    marks::advance(&mut terminal, 2).await;
    claimed.script("playpen snapshot save 2").await.failure(1, &["disk is full"]);
    assert_eq!(marks::read(&mut terminal).await, [2; 4]);
    snapshot(&claimed, "restore 1").await;
    assert_eq!(marks::read(&mut terminal).await, [1; 4]);

    // As ever, a guest that fills the host's disk is stopped. Its snapshot brings it back.
    terminal.enter("while cat /dev/sr0; do :; done >/dev/vda").await;
    let log = async || claimed.script("playpen log").await.success();
    eventually("it has failed", async || when(log().await, |log| log.contains("the host's disk is full")))
        .await;
    snapshot(&claimed, "restore 1").await;
    assert_eq!(marks::read(&mut terminal).await, [1; 4]);
}

#[tokio::test]
async fn memory_counts_against_the_limit() {
    let flags = ["--runner-memory=512Mi", "--runner-disk-size=1Mi"];
    let (_server, claimed) = LocalServer::lend(Architecture::Amd64, &flags).await;
    let mut terminal = boot(&claimed, "0").await;
    let saves = claimed.script("for name in 1 2 3 4 5 6 7 8; do playpen snapshot save $name; done").await;
    saves.failure(1, &["more than the 513Mi that they may; delete one"]);
    snapshot(&claimed, "delete 1; playpen snapshot save more").await;
    assert_eq!(terminal.run("echo alive").await, "alive");
}
