//! What can go wrong, and what to do about it.

use std::io;

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed operation. Each message is whole: it has the cause and, where one is known, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The caller has no privilege, and the system forbids the user namespace that would stand in for it.
    #[error(
        "cannot create a network namespace without privilege: {step} failed: {cause}. Run as root, or {}",
        namespace_remedy(step, cause)
    )]
    UserNamespacesForbidden {
        /// The step that the kernel refused.
        step: &'static str,
        /// What the kernel said.
        cause: io::Error,
    },

    /// [`isolate_process`](crate::isolate_process) was called too late.
    #[error(
        "cannot move a process of {0} threads into a network namespace: do it before starting any thread"
    )]
    Threaded(usize),

    /// `/dev/net/tun` is missing, or closed to this user.
    #[error("cannot open /dev/net/tun: {cause}: {}", tun_remedy(cause))]
    TunUnavailable {
        /// What the kernel said.
        cause: io::Error,
    },

    /// The kernel has no filter to put between a guest and the runner's own IP stack.
    #[error(
        "cannot keep the guest from the runner's network, as the kernel has no ingress filter: run `sudo modprobe -a \
         sch_ingress cls_bpf` on the host"
    )]
    CannotSeal,

    /// The kernel would not accept this as the name of an interface.
    #[error("{0:?} cannot name an interface: use 1 to 15 letters, digits, '-', '_', '.' or '+'")]
    InvalidName(String),

    /// Any other system call or netlink request failed.
    #[error("cannot {operation}: {cause}{}", remedy(cause))]
    Failed {
        /// What was being done, and to what: `set the MTU of wg0 to 1420`.
        operation: String,
        /// What the kernel said.
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn failed(operation: impl Into<String>, cause: impl Into<io::Error>) -> Self {
        Self::Failed { operation: operation.into(), cause: cause.into() }
    }

    /// Whether the kernel refused with one of these error numbers.
    pub fn is_any_of(&self, numbers: &[i32]) -> bool {
        let Self::Failed { cause, .. } = self else { return false };
        cause.raw_os_error().is_some_and(|number| numbers.contains(&number))
    }
}

/// Each way of forbidding user namespaces shows at another step, or by another error.
fn namespace_remedy(step: &str, cause: &io::Error) -> &'static str {
    match (step, cause.raw_os_error()) {
        ("unshare", Some(libc::ENOSPC)) => "raise the limit: `sudo sysctl user.max_user_namespaces=15000`",
        (_, Some(libc::ENOSPC)) => "raise the limit: `sudo sysctl user.max_net_namespaces=15000`",
        ("unshare", Some(libc::EINVAL)) => "use a kernel that was built with CONFIG_USER_NS",
        ("unshare", Some(libc::EPERM)) => {
            "allow user namespaces: start a container with `--security-opt seccomp=unconfined`, give a pod the \
             seccomp profile Unconfined, or on a host run `sudo sysctl kernel.unprivileged_userns_clone=1`"
        }
        // AppArmor refuses the namespace with EACCES, or lets it be made and denies every capability in it.
        _ => {
            "lift AppArmor's restriction, which is Ubuntu's default: give this program a profile with \
             `flags=(unconfined) { userns, }`, or lift it for all with `sudo sysctl \
             kernel.apparmor_restrict_unprivileged_userns=0`. A container's root needs CAP_SETFCAP instead"
        }
    }
}

fn tun_remedy(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        // File permissions give EACCES, and a container's device rules EPERM.
        Some(libc::EACCES) => "run `chmod 0666 /dev/net/tun`, the mode that most systems give it",
        Some(libc::EPERM) => "start the container with `--device /dev/net/tun`",
        _ => "run `modprobe tun`, or start the container with `--device /dev/net/tun`",
    }
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EPERM) => ": this needs CAP_NET_ADMIN (in a pod, add NET_ADMIN to its capabilities)",
        Some(libc::EOPNOTSUPP) => ": load the kernel module for it on the host",
        Some(libc::EEXIST | libc::EBUSY) => ": it is already in use",
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_forbidding_user_namespaces_names_its_own_fix() {
        for (step, number, fix) in [
            ("unshare", libc::EPERM, "seccomp=unconfined"),
            ("unshare", libc::ENOSPC, "max_user_namespaces"),
            ("unshare in a user namespace", libc::ENOSPC, "max_net_namespaces"),
            ("unshare", libc::EACCES, "{ userns, }"),
            ("unshare in a user namespace", libc::EPERM, "{ userns, }"),
            ("writing /proc/self/setgroups", libc::EACCES, "apparmor_restrict_unprivileged_userns=0"),
            ("writing /proc/self/uid_map", libc::EPERM, "apparmor_restrict_unprivileged_userns=0"),
        ] {
            let message =
                Error::UserNamespacesForbidden { step, cause: io::Error::from_raw_os_error(number) };
            assert!(message.to_string().contains(fix), "{message}");
        }
    }

    #[test]
    fn each_way_of_lacking_the_tun_device_names_its_own_fix() {
        for (number, fix) in [
            (libc::ENOENT, "modprobe tun"),
            (libc::EACCES, "chmod 0666"),
            (libc::EPERM, "--device /dev/net/tun"),
        ] {
            let message = Error::TunUnavailable { cause: io::Error::from_raw_os_error(number) }.to_string();
            assert!(message.contains(fix), "{message}");
        }
    }
}
