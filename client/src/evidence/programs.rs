//! The logs of a control plane's programs.

use std::{collections::BTreeMap, time::Duration};

use playpen_api::{Secret, control_plane::Logs};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{bounded::Bounded, record::cut_mark, secrets::Mask};
use crate::ControlPlaneApi;

const PROGRAMS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// This much is kept of each log's beginning, and as much of its end.
const LOG_BYTES: usize = 4 << 20;

/// Bounds the bootstrap tokens.
const MAX_SECRETS: usize = 4096;

/// How old the logs of a control plane that is lost may be.
const PERIOD: Duration = Duration::from_secs(2);

/// How long it may take to answer at the end.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct ProgramLogs {
    position: u64,
    logs: BTreeMap<&'static str, Bounded<u8, LOG_BYTES>>,
    pub secrets: Vec<Secret>,
}

impl ProgramLogs {
    pub async fn record(plane: ControlPlaneApi<'static>, end: CancellationToken) -> Self {
        let mut kept =
            Self { logs: PROGRAMS.map(|name| (name, Bounded::default())).into(), ..Self::default() };
        while let Some(answer) = end.run_until_cancelled(plane.logs(kept.position)).await {
            answer.into_iter().for_each(|logs| kept.add(logs));
            end.run_until_cancelled(sleep(PERIOD)).await;
        }
        match timeout(PATIENCE, plane.logs(kept.position)).await {
            Ok(Ok(logs)) => kept.add(logs),
            _ => kept
                .logs
                .values_mut()
                .for_each(|log| log.extend(b"[playpen: its last lines may be missing]\n")),
        }
        kept
    }

    fn add(&mut self, Logs { next, missed, pieces, secrets }: Logs) {
        self.position = next;
        if missed > 0 {
            self.logs.values_mut().for_each(|log| log.extend(&cut_mark(missed)));
        }
        for (program, text) in pieces {
            self.logs.get_mut(&*program).into_iter().for_each(|log| log.extend(text.as_bytes()));
        }
        let new = Vec::from_iter(secrets.into_iter().filter(|secret| !self.secrets.contains(secret)));
        self.secrets.extend(new.into_iter().take(MAX_SECRETS - self.secrets.len()));
    }

    /// Each with its program's name.
    pub fn finish(self, mask: &Mask) -> Vec<(&'static str, Vec<u8>)> {
        let finish = |(name, log): (_, Bounded<u8, LOG_BYTES>)| {
            let mut text = log.into_vec(|bytes, _| cut_mark(bytes));
            mask.console(&mut text);
            (name, text)
        };
        self.logs.into_iter().map(finish).collect()
    }
}
