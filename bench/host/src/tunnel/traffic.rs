//! Pings and transfers between the hosts' guest addresses.

use std::fmt;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::watching::Watching;
use crate::hosts::{Hosts, eventually};
use crate::statistics::median;

const PINGS: usize = 50;
/// Bounds how much longer than planned a transfer may take, in seconds.
const OVERTIME: u32 = 30;

/// One round of one stack.
#[derive(Clone, Copy)]
pub struct Sample {
    /// In Gbit/s: to the server, and from it.
    pub rates: [f64; 2],
    pub rtt_ms: f64,
    /// The share of a transfer's time that went into watching, in the direction where it was larger.
    pub watching_percent: f64,
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rates: [up, down], rtt_ms, .. } = self;
        write!(f, "{up:.2} Gbit/s up, {down:.2} down, ping {rtt_ms:.3} ms")
    }
}

pub fn measure(hosts: &Hosts, seconds: u8, watching: &Watching) -> Result<Sample> {
    let address = hosts.server.guest_address();
    eventually(|| hosts.client.run(&format!("ping -n -c 1 -W 1 {address}")))?;
    // Far enough apart for every thread to be asleep when the next one comes.
    let replies = hosts.client.run(&format!("ping -n -c {PINGS} -i 0.02 -W 1 {address}"))?;
    let times = ping_times(&replies);
    ensure!(times.len() == PINGS, "an idle link lost pings: {replies}");
    let up = (transfer(hosts, seconds, "")?, watching.take());
    let down = (transfer(hosts, seconds, "--reverse")?, watching.take());
    let watching_percent = 100.0 * up.1.max(down.1).as_secs_f64() / f64::from(seconds);
    Ok(Sample { rates: [up.0, down.0], rtt_ms: median(times), watching_percent })
}

fn ping_times(replies: &str) -> Vec<f64> {
    replies.split_whitespace().filter_map(|word| word.strip_prefix("time=")?.parse().ok()).collect()
}

/// The rate at the receiver.
fn transfer(hosts: &Hosts, seconds: u8, direction: &str) -> Result<f64> {
    let address = hosts.server.guest_address();
    let _server = hosts.server.start(&format!("iperf3 --server --bind {address}"))?;
    eventually(|| {
        ensure!(!hosts.server.run("ss --listening --tcp --no-header")?.is_empty(), "iperf3 does not listen");
        Ok(())
    })?;
    let limit = u32::from(seconds) + OVERTIME;
    let line = format!("timeout {limit} iperf3 --client {address} --time {seconds} --json {direction}");
    let result: Value = serde_json::from_str(&hosts.client.run(&line)?)?;
    let rate = result.pointer("/end/sum_received/bits_per_second").and_then(Value::as_f64);
    Ok(rate.with_context(|| format!("iperf3 gave no rate: {}", result["error"]))? / 1e9)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_replies_count_as_ping_times() {
        let replies = "64 bytes from ::1: icmp_seq=1 ttl=64 time=0.125 ms\n1 received, time 20ms\n";
        assert_eq!(ping_times(replies), [0.125]);
    }
}
