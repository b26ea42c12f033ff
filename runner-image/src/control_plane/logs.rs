//! What the programs have lately written.

use std::collections::VecDeque;

use parking_lot::Mutex;
use playpen_api::{Secret, control_plane};

/// Bounds it, for all of them. The oldest makes room.
const MAX_BYTES: usize = 2 << 20;

/// Bounds the bootstrap tokens that are remembered, in the same way.
const MAX_SECRETS: usize = 256;

#[derive(Default)]
pub(super) struct Logs(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    /// Each with its position, counted in the bytes of all.
    pieces: VecDeque<(u64, &'static str, String)>,
    end: u64,
    secrets: VecDeque<Secret>,
}

impl Logs {
    pub fn add(&self, program: &'static str, output: &[u8]) {
        let Kept { pieces, end, .. } = &mut *self.0.lock();
        pieces.push_back((*end, program, String::from_utf8_lossy(output).into()));
        *end += output.len() as u64;
        while pieces.pop_front_if(|(position, ..)| *end - *position > MAX_BYTES as u64).is_some() {}
    }

    pub fn hide(&self, secret: Secret) {
        let secrets = &mut self.0.lock().secrets;
        secrets.truncate(MAX_SECRETS - 1);
        secrets.push_front(secret);
    }

    pub fn from(&self, start: u64) -> control_plane::Logs {
        let kept = self.0.lock();
        let pieces = kept.pieces.iter().filter(|(position, ..)| *position >= start);
        control_plane::Logs {
            next: kept.end,
            missed: pieces.clone().next().map_or(0, |(first, ..)| first - start),
            pieces: pieces.map(|(_, program, text)| ((*program).into(), text.clone())).collect(),
            secrets: kept.secrets.iter().cloned().collect(),
        }
    }
}
