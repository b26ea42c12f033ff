//! A lab of several pools, on a real Kubernetes.

use playpen_api::Architecture;
use playpen_tests::{Claimed, Cluster, contract::Site, example_lab, guest_media};

use crate::will_reach;

#[tokio::test]
async fn guests_of_two_architectures_meet_on_one_network() {
    let cluster = Cluster::open_with("runner.arm64NodeArchitecture=amd64").await;
    let claimed = Claimed::of_lab(&cluster.alice, &example_lab("two-architectures")).await;
    let boot = async |name, architecture| claimed.boot_iso(name, &guest_media(architecture).await).await;
    let (mut x86, mut arm) = tokio::join!(boot("x86", Architecture::Amd64), boot("arm", Architecture::Arm64));
    assert_eq!(x86.run("ip address add 192.168.200.10/24 dev eth0; uname -m").await, "x86_64");
    assert_eq!(arm.run("ip address add 192.168.200.11/24 dev eth0; uname -m").await, "aarch64");
    will_reach(&mut x86, "-s 1472 192.168.200.11").await;
    claimed.release().await;
    cluster.close().await;
}
