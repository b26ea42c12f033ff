//! The images and the chart, on a real Kubernetes with one node.

mod access;
mod pods;

mod contract {
    playpen_tests::contract_tests!(playpen_tests::Cluster);
}
