//! Whether the node has a device that a runner can open.

use std::{
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::Path,
};

use playpen_api::host::Device;

/// The error says why not. `folder` is the node's `/dev`.
pub fn check(folder: &Path, device: Device) -> Result<(), String> {
    let path = device.path();
    let file = folder.join(path.trim_start_matches("/dev/")).metadata();
    let file = file.map_err(|cause| format!("the node has no {path}: {cause}"))?;
    if !file.file_type().is_char_device() {
        return Err(format!("the node's {path} is not a device"));
    }
    if !opens_for_runner(file.uid(), file.gid(), file.mode()) {
        return Err(format!("a runner cannot open the node's {path}; make root its owner, with a udev rule"));
    }
    Ok(())
}

/// The runtime copies the file's owner, group and mode. A runner is root, but lacks the capability to override them.
fn opens_for_runner(owner: u32, group: u32, mode: u32) -> bool {
    let read_and_write = match (owner, group) {
        (0, _) => 0o600,
        (_, 0) => 0o060,
        _ => 0o006,
    };
    mode & read_and_write == read_and_write
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runner_opens_what_root_may_without_its_capabilities() {
        assert!(opens_for_runner(0, 0, 0o600));
        assert!(opens_for_runner(0, 104, 0o660));
        assert!(opens_for_runner(1000, 0, 0o660));
        assert!(opens_for_runner(1000, 104, 0o666));
        assert!(!opens_for_runner(1000, 104, 0o660));
        assert!(!opens_for_runner(0, 0, 0o466));
    }
}
