//! What happens when the host or the pod runs out of memory: a child goes, and the runner stays to say so.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::Signal;

/// The highest there is. In a pod the runner's own is only just below.
const MAX_OOM_SCORE: i32 = 1000;

/// Puts a child ahead of the runner for the kernel's OOM killer. Raising a score needs no capability.
pub(crate) fn raise_oom_score(pid: u32) {
    if let Err(error) = std::fs::write(format!("/proc/{pid}/oom_score_adj"), MAX_OOM_SCORE.to_string()) {
        // It may have exited already, which is reported as such.
        tracing::debug!(pid, %error, "cannot raise a child's oom_score_adj");
    }
}

/// Puts a child of `playpen serve` between its own children and the server, which everybody's claims depend on.
pub(crate) fn raise_own_oom_score() {
    const PATH: &str = "/proc/self/oom_score_adj";
    let inherited = std::fs::read_to_string(PATH).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0);
    if let Err(error) = std::fs::write(PATH, i32::midpoint(inherited, MAX_OOM_SCORE).to_string()) {
        tracing::debug!(%error, "cannot raise oom_score_adj");
    }
}

/// How many processes the kernel has killed for lack of memory, in any cgroup.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct OomKills(Option<u64>);

impl OomKills {
    pub fn now() -> Self {
        let counters = std::fs::read_to_string("/proc/vmstat").unwrap_or_default();
        Self(counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()))
    }
}

/// Says how a child ended, given the counts at its start and now.
pub(crate) fn describe_exit(status: ExitStatus, before: OomKills, after: OomKills) -> String {
    if status.signal() == Some(Signal::KILL.as_raw()) && after > before {
        // The kernel does not say whom it chose.
        format!("{status}, most likely from the kernel, as the host or the pod ran out of memory")
    } else {
        status.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_blamed_only_for_a_sigkill_while_the_kernel_was_killing() {
        let before = OomKills::now();
        let after = OomKills(Some(before.0.unwrap() + 1));
        let blames = |signal: Signal, after| {
            describe_exit(ExitStatus::from_raw(signal.as_raw()), before, after).contains("out of memory")
        };
        assert!(blames(Signal::KILL, after));
        assert!(!blames(Signal::KILL, before) && !blames(Signal::SEGV, after));
    }
}
