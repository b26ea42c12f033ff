//! The images and the chart, on a real Kubernetes with one node.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

mod access;
mod chart;
mod devices;
mod isolation;
mod networks;
mod pods;
mod watches;

mod contract {
    playpen_tests::contract_tests!(playpen_tests::Cluster);
}
