//! One machine, back and forth.

use std::{collections::BTreeSet, fs};

use playpen_api::Architecture;
use playpen_client::{BootSource, Reset};
use playpen_tests::{Claimed, LocalServer, eventually, when};

use crate::{boot, marks, snapshot, work_folder};

pub async fn everything_is_as_it_was(claimed: &Claimed) {
    snapshot(claimed, "save new").await;
    let mut terminal = boot(claimed, "0").await;
    marks::begin(&mut terminal).await;
    snapshot(claimed, "save 1").await;
    marks::advance(&mut terminal, 2).await;
    assert_eq!(marks::read(&mut terminal).await, [2; 4]);
    snapshot(claimed, "restore 1").await;
    assert_eq!(marks::read(&mut terminal).await, [1; 4]);

    // A restored machine can be saved in its turn, and no snapshot needs the one that it came from.
    marks::advance(&mut terminal, 2).await;
    snapshot(claimed, "save 2").await;
    marks::advance(&mut terminal, 3).await;
    snapshot(claimed, "save 3").await;
    for (words, expected) in
        [("restore 1", 1), ("restore 3", 3), ("restore 2", 2), ("delete 2", 2), ("restore 3", 3)]
    {
        snapshot(claimed, words).await;
        assert_eq!(marks::read(&mut terminal).await, [expected; 4], "after {words}");
    }

    let bmc = claimed.bmc();
    snapshot(claimed, "restore new").await;
    assert!(!bmc.is_on().await.unwrap() && bmc.cd().image().await.unwrap().is_none());
    snapshot(claimed, "restore 1").await;
    assert!(bmc.is_on().await.unwrap() && bmc.screenshot().await.is_ok());
    assert_eq!(
        terminal
            .run("dd if=/dev/sr0 bs=2048 skip=16 count=1 iflag=direct status=none | head -c 6 | tail -c 5")
            .await,
        "CD001"
    );
    // What is restored is what the next boot finds, too.
    bmc.boot_once(BootSource::Cd).await.unwrap();
    bmc.reset(Reset::PowerCycle).await.unwrap();
    terminal.booted_from("cd").await;
    assert_eq!(marks::read(&mut terminal).await, [0, 1, 1, 1]);
}

#[tokio::test]
async fn memory_disk_variables_and_tpm_are_as_they_were_on_amd64() {
    let (_server, claimed) = LocalServer::lend(Architecture::Amd64, &["--runner-memory=1Gi"]).await;
    everything_is_as_it_was(&claimed).await;
}

#[tokio::test]
async fn memory_disk_variables_and_tpm_are_as_they_were_on_arm64() {
    let (_server, claimed) = LocalServer::lend(Architecture::Arm64, &["--runner-memory=1Gi"]).await;
    everything_is_as_it_was(&claimed).await;
}

#[tokio::test]
async fn a_wait_sees_only_what_follows_a_restore_and_a_hundred_restores_leave_nothing_behind() {
    let (server, claimed) = LocalServer::lend_lab("machines: [{memory: 512Mi}]").await;
    let mut terminal = boot(&claimed, "0").await;
    snapshot(&claimed, "save a").await;
    terminal.enter("echo of the fu''ture; echo then''ce").await;
    terminal.expect("thence").await;
    snapshot(&claimed, "restore a").await;
    claimed.script("playpen console --until future --timeout 1s").await.failure(1, &["did not print"]);
    claimed.script("playpen console --history --until future").await.success();
    assert!(claimed.script("playpen log").await.success().contains("The snapshot a was restored."));

    let folder = work_folder(&server, &claimed, 0);
    let held = || {
        let pids = server.program.footprint().pids;
        let count = |part: &str| {
            pids.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/{part}"))).flatten().count()
        };
        let files =
            BTreeSet::from_iter(fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name()));
        let blocks = std::os::unix::fs::MetadataExt::blocks(&folder.join("blocks").metadata().unwrap());
        [pids.len(), count("fd"), count("task"), files.len(), blocks as usize]
    };
    let runner_kib = || {
        let is_runner = |pid: &u32| {
            fs::read(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|line| line.windows(8).any(|word| word == b"\0runner\0"))
        };
        let pid = server.program.footprint().pids.into_iter().find(is_runner).unwrap();
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        status
            .lines()
            .find_map(|line| {
                line.strip_prefix("RssAnon:")?.trim_end_matches("kB").trim().parse::<usize>().ok()
            })
            .unwrap()
    };
    let snapshots = claimed.lab.connection().snapshots().unwrap();
    let mut rewind = async |times| {
        for _ in 0..times {
            let dirty = "ls /tmp/used 2>/dev/null; touch /tmp/used; dd if=/bin/busybox of=/dev/vda bs=1M conv=fsync status=none";
            assert_eq!(terminal.run(dirty).await, "");
            snapshots.restore("a").await.unwrap();
        }
    };
    rewind(10).await;
    let before = held();
    let kib_before = runner_kib();
    rewind(100).await;
    let has_not_grown = |now: &[usize; 5]| now.iter().zip(before).all(|(now, before)| *now <= before);
    eventually(&format!("it has at most {before:?}"), async || when(held(), has_not_grown)).await;
    assert!(runner_kib() < kib_before + 2048, "from {kib_before} KiB to {}", runner_kib());
}
