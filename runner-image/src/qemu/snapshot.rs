//! Saves a paused QEMU into a folder, and starts another from there. [`migration`] says how.

use std::io::{self, BufReader, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use playpen_api::lab::DiskBus;
use playpen_sparse::MAX_DATA_BYTES;
use sha2::{Digest, Sha256};

use super::arguments::{Accelerator, memory_name};
use super::environment::Environment;
use super::migration;
use super::qmp::{Qmp, QmpError};
use crate::host::Build;
use crate::machine::{Hardware, MachineError};
use crate::store::{Room, files, in_background};

/// How long QEMU may send or take nothing of its state.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Fails if QEMU has a device that it cannot save.
pub(super) async fn check(qmp: &mut Qmp, hardware: &Hardware) -> Result<(), MachineError> {
    let obstacles = qmp.obstacles_to_migration().await?.join(", ");
    let nvme = hardware.disks.iter().position(|disk| disk.bus == DiskBus::Nvme);
    let problem = match nvme.filter(|_| obstacles.contains("nvme")) {
        _ if obstacles.is_empty() => return Ok(()),
        Some(index) => format!("an NVMe controller that is on, as that of disk {index} is; use another bus"),
        None => format!("this machine while it is on ({obstacles}); change that"),
    };
    Err(MachineError::Snapshot(format!("QEMU cannot save {problem}, or power the machine off first")))
}

/// The guest stays paused, and can be resumed however this ends.
pub(super) async fn save(
    qmp: &mut Qmp,
    hardware: &Hardware,
    folder: &Path,
    room: Room,
) -> Result<(), MachineError> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(STALL_TIMEOUT))?;
    qmp.send_state(theirs.as_fd()).await?;
    drop(theirs);
    let memory = memory_name(hardware.board.architecture);
    let folder = folder.to_owned();
    let split =
        move || migration::split(BufReader::with_capacity(MAX_DATA_BYTES, ours), memory, &folder, room);
    match (in_background(split).await, qmp.migrated().await) {
        // Whichever side gives up makes the other fail too.
        (Err(ours), Err(theirs)) if ours.kind() == ErrorKind::UnexpectedEof => Err(theirs.into()),
        (ours, theirs) => Ok(ours.map(|()| theirs)??),
    }
}

/// QEMU must have been started for this. The guest stays paused.
pub(super) async fn load(qmp: &mut Qmp, folder: &Path) -> io::Result<Result<(), QmpError>> {
    let mut state = std::fs::File::open(folder.join(files::DEVICES))?;
    let (mut ours, theirs) = UnixStream::pair()?;
    ours.set_write_timeout(Some(STALL_TIMEOUT))?;
    if let Err(error) = qmp.receive_state(theirs.as_fd()).await {
        return Ok(Err(error));
    }
    drop(theirs);
    // QEMU says why, if it has not taken all.
    let _ = in_background(move || io::copy(&mut state, &mut ours)).await;
    Ok(qmp.migrated().await)
}

/// In words, all of a host that must be the same for saved memory to be resumed there.
pub(super) async fn platform(
    environment: &Environment,
    accelerator: Accelerator,
    firmware: Option<&Build>,
) -> io::Result<String> {
    let version = environment.qemu_version().await;
    let processor = match accelerator {
        Accelerator::Emulation => "an emulated processor".into(),
        Accelerator::Kvm => {
            format!("KVM on {}", processor(&tokio::fs::read_to_string("/proc/cpuinfo").await?))
        }
    };
    let firmware = match firmware {
        Some(build) => format!("UEFI of {} bytes", tokio::fs::metadata(&build.code.path).await?.len()),
        None => "a legacy BIOS".into(),
    };
    Ok(format!("QEMU {version} with {processor} and {firmware}"))
}

/// The first one's model, and a digest of its features.
fn processor(cpuinfo: &str) -> String {
    let values = |names: &[&str]| {
        let fields =
            cpuinfo.lines().take_while(|line| !line.is_empty()).filter_map(|line| line.split_once(':'));
        Vec::from_iter(fields.filter(|(name, _)| names.contains(&name.trim())).map(|(_, value)| value.trim()))
            .join(" ")
    };
    let features = hex::encode(&Sha256::digest(values(&["flags", "Features"]))[..4]);
    format!("{} (features {features})", values(&["model name", "CPU implementer", "CPU part"]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processors_differ_by_model_and_features_and_not_by_speed_or_number() {
        let one = "processor\t: 0\nmodel name\t: Chip 9\ncpu MHz\t: 2000\nflags\t\t: fpu avx\n\n";
        assert!(processor(one).starts_with("Chip 9 (features "));
        assert_eq!(processor(one), processor(&one.replace("2000", "3100").repeat(4)));
        assert_ne!(processor(one), processor(&one.replace(" avx", "")));
    }
}
