//! `completions`.

use anyhow::Result;
use clap::{Args, Command};
use clap_complete::Shell;

use crate::process::output;

/// Print a shell's completion script
#[derive(Args)]
#[command(after_help = "Examples:
  source <(playpen completions bash)
  playpen completions zsh >~/.zfunc/_playpen
  playpen completions fish >~/.config/fish/completions/playpen.fish")]
pub struct Completions {
    /// Whose
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut definition: Command) -> Result<()> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut definition, "playpen", &mut script);
        output::result(String::from_utf8_lossy(&script).trim_end())
    }
}
