//! Control planes on one host, and guests that meet on a wire and join them.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

mod guests;
mod host;

mod contract {
    playpen_tests::control_plane_tests!(playpen_tests::LocalServer);
}
