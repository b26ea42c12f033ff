//! Control planes, on one host and on a real Kubernetes.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

mod cluster;
mod host;
mod settings;

mod contract {
    playpen_tests::control_plane_tests!(playpen_tests::LocalServer);
}
