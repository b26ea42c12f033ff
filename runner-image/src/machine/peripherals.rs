//! The machine's screen, keyboard and pointer.

use std::sync::Arc;
use std::time::Duration;

use playpen_api::keyboard::{Chord, Input};

use super::console::Screen;
use super::error::MachineError;
use super::server::Machine;

/// A keyboard holds only a few keys, and firmware looks at it some tens of times a second.
const KEY_PAUSE: Duration = Duration::from_millis(60);

impl Machine {
    /// The screen, as a PNG.
    pub async fn screenshot(&self) -> Result<Vec<u8>, MachineError> {
        Arc::new(self.supervisor.capture_screen().await?).into_png().await.map_err(MachineError::Screen)
    }

    /// What it shows or, if it is off, last showed.
    pub async fn latest_screen(&self) -> Option<Arc<Screen>> {
        self.supervisor.latest_screen().await.ok()
    }

    /// One after the other. No key stays down if this is dropped.
    pub async fn press(&self, chords: &[Chord]) -> Result<(), MachineError> {
        let _turn = self.typist.lock().await;
        for chord in chords {
            self.supervisor.send_inputs(chord.inputs()).await?;
            tokio::time::sleep(KEY_PAUSE).await;
        }
        Ok(())
    }

    pub async fn send_input(&self, input: Input) -> Result<(), MachineError> {
        self.supervisor.send_inputs(vec![input]).await
    }
}
