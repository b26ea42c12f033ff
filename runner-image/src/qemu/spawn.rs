//! Starts QEMU's process, with all the descriptors that join it to the runner.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use playpen_api::Architecture;
use tokio::net::unix::pipe;

use super::arguments::{CommandLine, Run};
use super::devices::Descriptors;
use super::environment::Environment;
use super::hotplug::serve_stream;
use super::nbd::Export;
use super::taps::Taps;
use super::{in_band, nbd};
use crate::machine::media::Streams;
use crate::machine::{Disc, Slot};
use crate::process::{Process, Spawn};

/// Our ends of what connects QEMU to us.
pub(super) struct Channels {
    pub(super) qmp: tokio::net::UnixStream,
    pub(super) in_band: tokio::net::UnixStream,
    pub(super) serial_output: pipe::Receiver,
    pub(super) serial_input: pipe::Sender,
}

/// Where a QEMU works, and what it starts from.
pub(super) struct Place<'a> {
    pub(super) folder: &'a Path,
    pub(super) taps: Taps,
    pub(super) resumes: bool,
}

pub(super) fn spawn_qemu(
    environment: &Environment,
    run: Run<'_>,
    place: &Place<'_>,
    tpm: Option<OwnedFd>,
    streams: &Streams,
) -> io::Result<(Process, Channels)> {
    let (qmp, monitor) = tokio::net::UnixStream::pair()?;
    let (in_band, interface) = in_band::line()?;
    let interface = (environment.architecture == Architecture::Amd64).then_some(interface);
    let (stdout, serial_output) = pipe::pipe()?;
    let (serial_input, stdin) = pipe::pipe()?;
    let taps =
        place.taps.iter().map(|tap| tap.as_fd().try_clone_to_owned()).collect::<io::Result<Vec<_>>>()?;
    let disks = run
        .startup
        .bays
        .iter()
        .map(|bay| nbd::serve(Export::Disk(Arc::clone(&bay.disk))))
        .collect::<io::Result<Vec<_>>>()?;
    // A snapshot has the whole of its images.
    let is_shown = |slot| run.startup.devices.disc(slot) == Disc::Present && !place.resumes;
    let [cd, usb] =
        Slot::ALL.map(|slot| is_shown(slot).then(|| serve_stream(streams, slot)).flatten().transpose());
    let streams = [cd?, usb?];
    let numbers = |descriptors: &[OwnedFd]| descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let qemu = CommandLine {
        firmware: &environment.host.firmware,
        run,
        resumes: place.resumes,
        descriptors: Descriptors {
            taps: numbers(&taps),
            disks: numbers(&disks),
            streams: streams.each_ref().map(|socket| socket.as_ref().map(AsRawFd::as_raw_fd)),
        },
        qmp: monitor.as_raw_fd(),
        tpm: tpm.as_ref().map(AsRawFd::as_raw_fd),
        in_band: interface.as_ref().map(AsRawFd::as_raw_fd),
    };
    let spawn = Spawn {
        program: &environment.host.qemu,
        arguments: qemu.arguments(),
        sockets: [monitor.into_std()?.into()]
            .into_iter()
            .chain(tpm)
            .chain(interface)
            .chain(taps)
            .chain(disks)
            .chain(streams.into_iter().flatten())
            .collect(),
        stdin: stdin.into_blocking_fd()?.into(),
        stdout: stdout.into_blocking_fd()?.into(),
    };
    let process = Process::spawn(spawn, &environment.namespace, place.folder)?;
    process.raise_oom_score();
    Ok((process, Channels { qmp, in_band, serial_output, serial_input }))
}
