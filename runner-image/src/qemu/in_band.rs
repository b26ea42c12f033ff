//! The line between QEMU's KCS interface and the BMC. It is the protocol that OpenIPMI calls "VM".
//!
//! A message is an id, the IPMI message and a checksum, and then [`END_OF_MESSAGE`]. QEMU also tells what it can do and
//! when it resets, each followed by [`END_OF_NOTICE`], which the model has no need of.

use std::io;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, SocketAddr, UnixListener};

use playpen_ipmi::checksum;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};

use crate::machine::InBandCall;

const END_OF_MESSAGE: u8 = 0xa0;
const END_OF_NOTICE: u8 = 0xa1;
/// The byte after it has [`ESCAPED`] set.
const ESCAPE: u8 = 0xaa;
const ESCAPED: u8 = 0x10;

/// Above QEMU's own limit.
const MAX_MESSAGE_BYTES: usize = 512;

/// Our end, and a listener at which that waits for QEMU. Given a connected socket, QEMU 7.2 would greet it before it has
/// made the interface, and crash.
pub(super) fn line() -> io::Result<(UnixStream, OwnedFd)> {
    let address = SocketAddr::from_abstract_name(uuid::Uuid::new_v4().to_string())?;
    let listener = UnixListener::bind_addr(&address)?;
    let ours = net::UnixStream::connect_addr(&address)?;
    ours.set_nonblocking(true)?;
    Ok((ours.try_into()?, listener.into()))
}

/// Carries messages until either end has gone.
pub(super) async fn carry(line: UnixStream, bmc: mpsc::Sender<InBandCall>) -> Option<()> {
    let mut line = BufReader::new(line);
    let mut frame = Vec::new();
    loop {
        match line.read_u8().await.ok()? {
            END_OF_NOTICE => frame.clear(),
            END_OF_MESSAGE => {
                let whole = std::mem::take(&mut frame);
                if let ([id, request @ .., _], 0) = (&whole[..], checksum(&whole)) {
                    let (reply, answer) = oneshot::channel();
                    bmc.send((request.into(), reply)).await.ok()?;
                    line.write_all(&encode(*id, &answer.await.ok()?)).await.ok()?;
                }
            }
            ESCAPE => frame.push(line.read_u8().await.ok()? & !ESCAPED),
            byte => frame.push(byte),
        }
        frame.truncate(MAX_MESSAGE_BYTES);
    }
}

fn encode(id: u8, message: &[u8]) -> Vec<u8> {
    let mut plain = [&[id], message].concat();
    plain.push(checksum(&plain));
    let escape = |byte| match byte {
        END_OF_MESSAGE | END_OF_NOTICE | ESCAPE => vec![ESCAPE, byte | ESCAPED],
        _ => vec![byte],
    };
    plain.into_iter().flat_map(escape).chain([END_OF_MESSAGE]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_message_of_any_bytes_passes_both_ways_among_notices_and_noise() {
        let (ours, mut qemu) = UnixStream::pair().unwrap();
        let (bmc, mut calls) = mpsc::channel(1);
        tokio::spawn(carry(ours, bmc));
        let message = Vec::from_iter(0..=u8::MAX);
        let frame = encode(0xa0, &message);
        let noise = [0xff, 1, END_OF_NOTICE, END_OF_MESSAGE, 1, 2, 3, END_OF_MESSAGE];
        qemu.write_all(&[&noise, &frame[..]].concat()).await.unwrap();

        let (request, reply) = calls.recv().await.unwrap();
        assert_eq!(request, message);
        reply.send(request).unwrap();
        let mut answer = vec![0; frame.len()];
        qemu.read_exact(&mut answer).await.unwrap();
        assert_eq!(answer, frame);
    }
}
