//! The variable stores that a host's firmware comes with. We edit stores in place, so they must be raw.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use crate::host::{Format, Image};
use crate::process::Process;
use crate::qemu::environment::Environment;
use crate::qemu::error::QemuError;

/// Bounds the conversion of a file that is mostly holes.
const CONVERSION_TIMEOUT: Duration = Duration::from_secs(60);

/// Replaces each that is in another format with a raw copy in the work folder.
pub(in crate::qemu) async fn unpack_templates(environment: &mut Environment) -> Result<(), QemuError> {
    let Environment { host, work_dir, .. } = environment;
    let builds = [Some(&mut host.firmware.plain), host.firmware.secure.as_mut()].into_iter().flatten();
    for (build, name) in builds.zip(["factory-variables.fd", "factory-keys.fd"]) {
        if let (Format::Qcow2, Some(qemu_img)) = (build.variables.format, &host.qemu_img) {
            let converted = convert(qemu_img, &build.variables, work_dir, name).await;
            converted
                .map_err(|problem| QemuError::Variables { path: build.variables.path.clone(), problem })?;
            build.variables = Image::raw(work_dir.join(name));
        }
    }
    Ok(())
}

async fn convert(qemu_img: &Path, image: &Image, work_dir: &Path, name: &str) -> Result<(), String> {
    let mut command = Command::new(qemu_img);
    command.args(["convert", "-f", image.format.name(), "-O", "raw"]).arg(&image.path).arg(name);
    command.stdin(Stdio::null()).stdout(Stdio::null());
    let mut process =
        Process::start(command, work_dir, |_| {}).map_err(|cause| format!("cannot run qemu-img: {cause}"))?;
    let exit = tokio::time::timeout(CONVERSION_TIMEOUT, process.wait()).await;
    let stderr = process.kill().await;
    match exit {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(_) => Err(format!("qemu-img cannot convert it: {stderr}")),
        Err(_) => Err(format!("qemu-img did not convert it within {CONVERSION_TIMEOUT:?}")),
    }
}
