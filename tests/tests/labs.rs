//! Real guests that meet on a wire.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

use std::collections::BTreeSet;

use playpen_client::{BootSource, Client, Lab, LabOptions, Reset};
use playpen_tests::{LocalServer, contract::Site, eventually, when};

/// Lets the lab's firmware ask for an address, again and again.
async fn make_noise(lab: &Lab) {
    for machine in 0..lab.allocation().machines.len() {
        let bmc = lab.connection().bmc_of(machine).unwrap();
        bmc.boot_always(BootSource::Pxe).await.unwrap();
        bmc.reset(Reset::On).await.unwrap();
    }
}

#[tokio::test]
async fn each_machine_hears_the_frames_of_its_own_claim_and_of_no_other() {
    let server = LocalServer::open().await;
    let client = Client::from_config(server.caller.config.clone()).unwrap();
    let mut labs = Vec::new();
    for name in ["a", "b"] {
        let mut options = LabOptions::default();
        options.count = 2;
        options.connect.pcap = Some(server.shell.path(name));
        labs.push((client.claim_lab(&options).await.unwrap(), [name.to_owned(), format!("{name}.1")]));
    }
    let macs = |lab: &Lab| {
        BTreeSet::from_iter(
            lab.allocation().machines.iter().map(|one| one.access.network.guest_mac.to_string()),
        )
    };
    // The guests that have sent a frame along one cable. tcpdump may not open files of ours.
    let heard = async |file: &str| {
        let frames = server.shell.script(&format!("tcpdump -enqtr - <{file}")).await.stdout;
        BTreeSet::from_iter(
            frames.lines().filter(|line| line.starts_with("52:54:00")).map(|line| line[..17].to_owned()),
        )
    };
    for (lab, _) in &labs {
        make_noise(lab).await;
    }
    for _ in ["until all four have spoken", "and then once more"] {
        for (lab, files) in &labs {
            for file in files {
                let all = eventually("both are heard", async || {
                    when(heard(file).await, |seen| seen.is_superset(&macs(lab)))
                });
                assert_eq!(all.await, macs(lab));
            }
        }
    }
    for (lab, _) in labs {
        lab.release().await.unwrap();
    }
    server.close().await;
}
