//! The passwords and tokens that the BMC has known.

use playpen_api::Secret;
use playpen_api::feed::{MASK, MIN_SECRET_BYTES};

/// Bounds them. The oldest makes room, and is learnt again if it is still in use.
const MAX_SECRETS: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Secrets {
    known: Vec<Secret>,
    forgotten: u64,
}

impl Secrets {
    pub fn learn(&mut self, secret: &str) {
        if secret.len() < MIN_SECRET_BYTES || self.known.iter().any(|known| known.expose() == secret) {
            return;
        }
        if self.known.len() == MAX_SECRETS {
            self.known.remove(0);
            self.forgotten += 1;
        }
        self.known.push(secret.to_owned().into());
    }

    pub fn mask(&self, text: String) -> String {
        let mut found = Vec::from_iter(self.known.iter().map(Secret::expose).filter(|it| text.contains(it)));
        // One may be a part of another.
        found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        found.into_iter().fold(text, |text, secret| {
            text.replace(secret, &char::from(MASK).to_string().repeat(secret.len()))
        })
    }

    pub fn after(&self, count: &mut u64) -> Vec<Secret> {
        let seen = std::mem::replace(count, self.forgotten + self.known.len() as u64);
        self.known.iter().skip(seen.saturating_sub(self.forgotten) as usize).cloned().collect()
    }
}
