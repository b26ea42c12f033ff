//! The same in unprivileged pods, on a real Kubernetes.

use playpen_api::Architecture;
use playpen_tests::{Claimed, Cluster, contract::Site};

use crate::{files, labs, rewinding};

#[tokio::test]
async fn a_machine_is_rewound() {
    let cluster = Cluster::open().await;
    let claimed = Claimed::new(&cluster.alice, Architecture::Amd64).await;
    rewinding::everything_is_as_it_was(&claimed).await;
    claimed.release().await;
    cluster.close().await;
}

#[tokio::test]
async fn a_lab_is_rewound() {
    let cluster = Cluster::open().await;
    let claimed = Claimed::of_lab(&cluster.alice, labs::LAB).await;
    labs::connections_survive_a_rewind(&claimed).await;
    claimed.release().await;
    cluster.close().await;
}

#[tokio::test]
async fn files_go_in_and_out_of_pods() {
    let cluster = Cluster::open().await;
    files::another_runner_goes_on_from_a_file(&cluster.alice, &cluster.shell).await;
    files::a_machine_boots_its_image_and_its_export_has_what_it_wrote(&cluster.alice, &cluster.shell).await;
    cluster.close().await;
}
