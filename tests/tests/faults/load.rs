//! Work that goes on while something fails.

use std::{cell::RefCell, collections::BTreeSet};

use futures::future::join_all;
use playpen_api::{AllocRequest, IdempotencyKey, PrivateKey};
use playpen_client::Client;
use playpen_tests::{Cluster, Program, eventually, when};

const CLIENTS: usize = 3;

/// Runs `fault` while clients claim, replay and release. None may fail, and no pod may be given twice.
pub async fn under_load(cluster: &Cluster, fault: impl Future<Output = ()>) {
    let client = Client::from_config(cluster.alice.config.clone()).unwrap();
    let pods = RefCell::new(BTreeSet::new());
    let done = RefCell::new(false);
    let jobs = (0..CLIENTS).map(async |_| {
        while !*done.borrow() {
            let mut request =
                AllocRequest::runner(IdempotencyKey::random(), PrivateKey::generate().public_key());
            request.wait_seconds = Some(200);
            let granted = client.alloc(&request).await.unwrap();
            assert!(
                pods.borrow_mut().insert(granted.pod.name.clone()),
                "{} was given twice",
                granted.pod.name
            );
            assert_eq!(client.alloc(&request).await.unwrap(), granted);
            client.dealloc(&request.idempotency_key).await.unwrap();
        }
    });
    // More than were warm, so the pool has been refilled in between.
    let more_are_served = async || {
        let goal = pods.borrow().len() + 2 * CLIENTS;
        eventually("more machines are claimed", async || when(pods.borrow().len(), |count| *count >= goal))
            .await;
    };
    let disturb = async {
        more_are_served().await;
        fault.await;
        more_are_served().await;
        done.replace(true);
    };
    tokio::join!(join_all(jobs), disturb);
}

/// A `playpen run` that pings its BMC ten times a second.
pub struct Pinger(Program);

impl Pinger {
    pub async fn start(cluster: &Cluster, lease: &str) -> Self {
        let mut run = cluster.shell.start(&[
            "playpen",
            "run",
            "--lease",
            lease,
            "--",
            "ping",
            "-i",
            "0.1",
            "10.88.0.1",
        ]);
        run.printed("icmp_seq=1 ").await;
        Self(run)
    }

    fn answered(&self) -> Vec<usize> {
        let number = |rest: &str| rest.split_once(' ')?.0.parse().ok();
        self.0.output().split("icmp_seq=").skip(1).filter_map(number).collect()
    }

    /// Waits for another second's worth of answers.
    pub async fn goes_on(&mut self) {
        self.0.printed(&format!("icmp_seq={} ", self.answered().len() + 10)).await;
    }

    /// Checks that no ping was lost, and ends the run.
    pub async fn finish(mut self) {
        self.goes_on().await;
        let answered = self.answered();
        assert_eq!(answered, Vec::from_iter(1..=answered.len()));
        self.0.signal(rustix::process::Signal::TERM);
        self.0.wait().await.failure(143, &["released"]);
    }

    pub fn run(&mut self) -> &mut Program {
        &mut self.0
    }
}
