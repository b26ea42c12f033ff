//! `type` and `key`.

use anyhow::Result;
use clap::Args;
use playpen_api::keyboard::Chord;

use super::target::Target;
use crate::flags::values;

/// Type on the machine's keyboard, as in a firmware's menu or a graphical installer. Use it inside a lab, or with --key
///
/// The keyboard has the US layout. For the serial console, use `playpen console --send`.
#[derive(Args)]
#[command(after_help = "Example:\n  playpen type 'root\\n'")]
pub struct Type {
    /// In it, \n is Enter, \t is Tab, \e is Escape and \\ is a backslash
    #[arg(allow_hyphen_values = true)]
    text: String,
    #[command(flatten)]
    target: Target,
}

impl Type {
    pub async fn run(self) -> Result<()> {
        let chords = Chord::of_text(&values::keys(&self.text))?;
        Ok(self.target.bmc().await?.press(&chords).await?)
    }
}

/// Press keys on the machine's keyboard. Use it inside a lab, or with --key
#[derive(Args)]
#[command(after_help = "Examples:\n  playpen key ctrl-alt-delete\n  playpen key down down enter")]
pub struct Key {
    /// Such as esc, f2, up, enter, tab, space, backspace or y. Join with `-` those that are down together
    #[arg(required = true, value_name = "KEYS")]
    chords: Vec<Chord>,
    #[command(flatten)]
    target: Target,
}

impl Key {
    pub async fn run(self) -> Result<()> {
        Ok(self.target.bmc().await?.press(&self.chords).await?)
    }
}
