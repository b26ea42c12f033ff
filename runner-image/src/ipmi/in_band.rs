//! Commands from the guest. As on hardware it needs no password, and may do all that an administrator may.

use std::sync::Arc;
use std::time::Duration;

use playpen_ipmi::{Code, Privilege, Request, channel};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::commands;
use super::service::{SYSTEM_CHANNEL, Service};
use crate::machine::InBandCall;

/// The pause after a command that has left an event. It bounds how fast a guest can fill the runner's log.
const EVENT_PAUSE: Duration = Duration::from_millis(100);

/// Runs until the machine is gone.
pub(crate) async fn serve_in_band(service: Arc<Service>, mut calls: mpsc::Receiver<InBandCall>) {
    while let Some((message, mut reply)) = calls.recv().await {
        let [function, command, ref data @ ..] = message[..] else { continue };
        let request = Request { netfn: function >> 2, command, data: data.into() };
        let last_event = service.machine.events.last_id();
        let answer = match channel::answer(&request) {
            _ if service.machine.controller.is_away() => Err(Code::IN_FIRMWARE_UPDATE),
            Some(answer) => answer,
            None => tokio::select! {
                // What a guest has asked must not be done to the one that a restore has put in its place.
                biased;
                () = reply.closed() => continue,
                answer = commands::run(&service, SYSTEM_CHANNEL, Privilege::Administrator, &request) => answer,
            },
        };
        let (code, data) = answer.map_or_else(|Code(code)| (code, Vec::new()), |data| (0, data));
        // The guest may have had itself reset.
        let _ = reply.send([&[function | 1 << 2, command, code], &data[..]].concat());
        if service.machine.events.last_id() != last_event {
            sleep(EVENT_PAUSE).await;
        }
    }
    // The runner is stopping, and must not take this for a failure.
    std::future::pending().await
}
