//! Several machines, at one instant.

use playpen_tests::{Claimed, LocalServer, Terminal};

use crate::{boot, saved_files, snapshot, work_folder};

pub const LAB: &str = "machines: [{name: node, count: 3, cpus: 1, memory: 512Mi}]";

/// Boots the lab. The second and the third each count to the first, over one TCP connection.
async fn start_counting(claimed: &Claimed) -> [Terminal; 3] {
    let mut terminals = Vec::new();
    for index in 0..3 {
        let mut terminal = boot(claimed, &index.to_string()).await;
        terminal.run(&format!("ip address add 192.168.200.1{index}/24 dev eth0")).await;
        let script = match index {
            0 => "for n in 1 2; do (sleep 99999 | nc -l -p 500$n >/tmp/from$n &); done; sleep 1".into(),
            _ => format!(
                "(n=0; while echo $((n += 1)); do usleep 20000; done | nc 192.168.200.10 500{index} &)"
            ),
        };
        terminal.run(&script).await;
        terminals.push(terminal);
    }
    terminals.try_into().ok().unwrap()
}

/// Waits for ten numbers more from each, and checks that none is missing or twice.
async fn counted(first: &mut Terminal) {
    let wait = "for n in 1 2; do had=$(wc -l </tmp/from$n); until [ $(wc -l </tmp/from$n) -gt $((had + 10)) ]; do usleep 50000; done; done";
    let check =
        "for n in 1 2; do sed '$d' /tmp/from$n | awk '$1 != NR { print \"wrong\", NR, $1; exit }'; done";
    assert_eq!(first.run(&format!("{wait}; {check}")).await, "");
}

pub async fn connections_survive_a_rewind(claimed: &Claimed) -> [Terminal; 3] {
    let mut terminals = start_counting(claimed).await;
    counted(&mut terminals[0]).await;
    snapshot(claimed, "save talking").await;
    for _ in 0..3 {
        for terminal in &mut terminals {
            assert_eq!(terminal.run("ls /tmp/later 2>/dev/null; touch /tmp/later").await, "");
        }
        counted(&mut terminals[0]).await;
        snapshot(claimed, "restore talking").await;
    }
    counted(&mut terminals[0]).await;
    assert!(snapshot(claimed, "list").await.contains("node-0 (on), node-1 (on), node-2 (on)"));
    terminals
}

#[tokio::test]
async fn three_guests_keep_their_connections_through_rewinds_and_through_one_that_fails() {
    let (server, claimed) = LocalServer::lend_lab(LAB).await;
    let mut terminals = connections_survive_a_rewind(&claimed).await;

    for terminal in &mut terminals {
        terminal.run("touch /tmp/later").await;
    }
    let devices = saved_files(&work_folder(&server, &claimed, 2), "devices").pop().unwrap();
    let whole = std::fs::read(&devices).unwrap();
    std::fs::write(&devices, &whole[..whole.len() / 2]).unwrap();
    claimed.script("playpen snapshot restore talking").await.failure(1, &["node-2: QEMU"]);
    snapshot(&claimed, "save alone --machine node-1").await;
    claimed
        .script("playpen snapshot restore alone")
        .await
        .failure(1, &["has no snapshot alone; it has talking"]);
    counted(&mut terminals[0]).await;
    for terminal in &mut terminals {
        assert_ne!(terminal.run("ls /tmp/later 2>/dev/null").await, "");
    }

    snapshot(&claimed, "restore talking --machine node-1").await;
    assert_eq!(terminals[1].run("ls /tmp/later 2>/dev/null").await, "");
    assert_ne!(terminals[0].run("ls /tmp/later 2>/dev/null").await, "");
}
