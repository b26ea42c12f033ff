//! `why`.

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::{
    flags::values::variable,
    lab::Outside,
    process::output::{Output, progress},
};

/// Say where each machine's last boot stopped, and the likely cause. Use it inside a lab, or with --key
///
/// It goes by what the BMC, the console and the cables have shown. For a boot that went well, it prints nothing.
#[derive(Args)]
#[command(after_help = "Example:\n  playpen why --key job-42")]
pub struct Why {
    /// Only this machine: its name, or its number, counting from 0
    #[arg(long, short, env = variable("PLAYPEN_MACHINE"), value_name = "NAME")]
    machine: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    lab: Outside,
}

impl Why {
    pub async fn run(self) -> Result<()> {
        let lab = self.lab.handle().await?;
        let answers = match &self.machine {
            Some(machine) => {
                let bmc = lab.bmc(machine)?;
                vec![(bmc.hardware().name.clone(), bmc.diagnosis().await)]
            }
            None => lab.diagnoses().await,
        };
        let found = Vec::from_iter(
            answers.iter().filter_map(|(name, answer)| Some((name, answer.as_ref().ok()?.as_ref()?))),
        );
        let data =
            found.iter().map(|(name, it)| json!({"machine": name, "cause": it.cause, "message": it.message}));
        self.output
            .print(data.collect(), Vec::from_iter(found.iter().map(|(_, it)| &*it.message)).join("\n"))?;
        let is_clear = found.is_empty();
        // One that cannot be asked hides nothing of the others.
        answers.into_iter().try_for_each(|(name, answer)| {
            answer.map(drop).map_err(|error| anyhow::anyhow!("{name}: {error}"))
        })?;
        if is_clear {
            progress("no fault shows in the last boot");
        }
        Ok(())
    }
}
