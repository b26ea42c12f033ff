//! Faults on demand, as the guest feels them.

use playpen_api::Architecture;
use playpen_client::{BootSource, Fault};
use playpen_tests::{GATEWAY, Terminal, eventually, when};

use crate::{Rig, on_both};

/// How many of a hundred pings come back.
async fn answers(terminal: &mut Terminal) -> u32 {
    let count = format!("ping -c 100 -i 0.01 -W 2 {GATEWAY} 2>&1 | grep -c 'bytes from'");
    terminal.run(&count).await.parse().unwrap()
}

async fn the_cable_and_the_disk_break_and_mend(architecture: Architecture) {
    let rig = Rig::new(architecture, &[]).await;
    let claimed = &rig.claimed;
    let mut terminal = rig.boot_iso().await;
    let playpen = async |words: &str| claimed.script(&format!("playpen {words}")).await.success();
    terminal.run("ip address add 192.168.200.10/24 dev eth0; echo kept >/dev/vda; sync").await;
    assert_eq!(answers(&mut terminal).await, 100);

    // Half come back on average, as each ping crosses twice. These bounds are six deviations from that.
    playpen("fault loss 29.3%").await;
    assert!((20..=80).contains(&answers(&mut terminal).await));
    assert_eq!(playpen("fault").await, "the cable loses 29.3% of frames\n");
    playpen("fault loss 0").await;

    let read = "dd if=/dev/vda bs=512 count=1 iflag=direct 2>&1 | head -n 1";
    playpen("fault disk").await;
    assert!(terminal.run("blkdiscard /dev/vda 2>&1").await.contains("rror"));
    playpen("fault cable").await;
    assert_eq!(answers(&mut terminal).await, 0);
    assert!(terminal.run(read).await.contains("rror"));
    assert!(terminal.run("dd if=/dev/zero of=/dev/vda bs=512 count=1 oflag=direct").await.contains("rror"));
    assert_eq!(claimed.get("/EthernetInterfaces/1").await["LinkStatus"], "LinkDown");
    assert_eq!(claimed.get("/Storage/1/Drives/1").await["Status"]["Health"], "Critical");

    let mut terminal = rig.boot(BootSource::Cd).await;
    terminal.booted_from("cd").await;
    assert_eq!(terminal.run("cat /sys/class/net/eth0/carrier").await, "0");
    assert!(terminal.run(read).await.contains("rror"));

    claimed.bmc().set_fault(Fault::DiskFailed(false)).await.unwrap();
    assert_eq!(terminal.run(read).await, "kept");
    assert_eq!(playpen("fault").await, "the cable is pulled\n");
    playpen("fault clear").await;
    terminal.run("ip address add 192.168.200.10/24 dev eth0").await;
    eventually("the link is back", async || when(answers(&mut terminal).await, |count| *count == 100)).await;
}

on_both!(the_cable_and_the_disk_break_and_mend);
