//! Playpen on one host.

mod embedded;
mod observing;
mod serve;

mod contract {
    playpen_tests::contract_tests!(playpen_tests::LocalServer);
}
