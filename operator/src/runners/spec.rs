//! What a runner is started with.

use std::sync::Arc;

use playpen_api::runner::{Accelerator, RunnerSettings};
use playpen_protocol::{RunnerSpec, SPEC_VARIABLE, control_plane};
use serde_json::json;

use crate::{
    model::{Kind, Pool},
    pki::Pki,
};

pub(crate) struct RunnerSpecs {
    pub pki: Arc<Pki>,
    /// Those of the flags.
    pub settings: RunnerSettings,
}

impl RunnerSpecs {
    pub fn settings_of(&self, pool: &Pool) -> RunnerSettings {
        pool.spec.runner_settings(self.settings.clone())
    }

    /// The name and the value of the variable that a runner of this pool is started with.
    pub fn variable(&self, pool: &Pool, is_meant_to_emulate: bool) -> (&'static str, String) {
        let authority = self.pki.authority().certificate_pem().to_owned();
        match pool.kind {
            Kind::Machine { architecture } => {
                let mut settings = self.settings_of(pool);
                if is_meant_to_emulate {
                    settings.set_accelerator(Accelerator::Emulated);
                }
                (SPEC_VARIABLE, json!(RunnerSpec::new(architecture, authority, settings)).to_string())
            }
            Kind::ControlPlane { version, .. } => {
                let spec = control_plane::Spec::new(version, authority, self.settings.guest_gateway);
                (control_plane::SPEC_VARIABLE, json!(spec).to_string())
            }
        }
    }
}
