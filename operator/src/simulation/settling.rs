//! What must come true once nothing goes wrong any more: invariant 5, and the rest of invariant 7.

use std::{sync::Arc, time::Duration};

use playpen_api::claim::Phase;
use tokio::time::sleep;

use super::{
    audit::{Verdict, require},
    backend::with_template,
    cluster::NODES,
    trace::short,
    world::{Odds, State, World},
};
use crate::model::{Pod, PodState, Pool, after};

/// Longer than any call takes to land and any watch lags.
const LOOK_INTERVAL: Duration = Duration::from_secs(32);

/// Enough for an outage, the back-off that follows it and a lease to run out, one after the other.
const MAX_LOOKS: usize = 8;

impl World {
    /// Stops the faults, and leaves one leader and two replicas that agree on the settings.
    pub fn heal(&self) {
        let outdated = self.with(|state| {
            state.note(format_args!("the faults stop"));
            state.odds = Odds::default();
            let leader = state.replicas[1].leads;
            state.set_leaders([!leader, leader]);
            let pools = state.pools();
            [0, 1].map(|index| state.replicas[index].pools != pools)
        });
        (0..2).filter(|index| outdated[*index]).for_each(|index| self.restart(index));
    }

    /// Waits until all is as it should be, and then for long enough to see that the operator rests.
    pub async fn settle(&self) {
        let mut verdict = Ok(());
        let mut calls_when_settled = None;
        for _ in 0..=MAX_LOOKS {
            sleep(LOOK_INTERVAL).await;
            let state = self.lock();
            verdict = state.check_settled();
            if verdict.is_ok() && calls_when_settled == Some(state.calls.len()) {
                return;
            }
            calls_when_settled = verdict.is_ok().then_some(state.calls.len());
        }
        let complaint = verdict.err().unwrap_or("the operator keeps making calls".into());
        self.lock().judge(Err(format!("invariant 5: the history does not settle: {complaint}")));
    }
}

impl State {
    pub fn pools(&self) -> Arc<[Pool]> {
        crate::fleet::built_in_pools(&self.config).map(|pool| with_template(pool, &self.template)).collect()
    }

    fn check_settled(&self) -> Verdict {
        let cluster = &self.cluster;
        let horizon = after(self.now(), LOOK_INTERVAL * 2);
        require!(NODES.iter().all(|node| cluster.takes_pods(node)), "a node is still down or cordoned");
        for claim in cluster.objects.claims.values() {
            let name = short(&claim.meta.name);
            let phase = claim.status.phase;
            require!(!matches!(phase, Phase::Pending | Phase::Released), "claim {name} is still {phase:?}");
            let runs =
                |pod: &Pod| claim.holds(pod) && matches!(pod.state, PodState::Ready | PodState::Starting(_));
            let is_sound = !claim.has_expired(horizon)
                && cluster.objects.pods.values().filter(|pod| runs(pod)).count() == claim.spec.size();
            require!(phase != Phase::Bound || is_sound, "claim {name} is Bound past its time or its pod");
        }
        for pod in cluster.objects.pods.values() {
            let name = short(&pod.meta.name);
            let is_warm =
                pod.state == PodState::Ready && pod.pinned.is_some() && pod.template == self.template;
            require!(pod.owner.is_none() || cluster.holder(pod).is_some(), "pod {name} is an orphan");
            require!(pod.owner.is_some() || is_warm, "idle pod {name} cannot be handed out");
        }
        self.pools().iter().try_for_each(|pool| self.check_pool(pool))
    }

    fn check_pool(&self, pool: &Pool) -> Verdict {
        let pods = self.cluster.objects.pods.values().filter(|pod| pod.pool == pool.name);
        let all = pods.clone().count();
        let idle = pods.filter(|pod| pod.owner.is_none()).count();
        let wanted =
            pool.maximum.map_or(pool.target, |most| pool.target.min(most.saturating_sub(all - idle)));
        require!(idle == wanted, "pool {} has {idle} idle pods, not {wanted}", pool.name);
        for (index, replica) in self.replicas.iter().enumerate() {
            let inventory = &replica.indexes().unwrap().inventory;
            let seen = inventory.capacity(pool, self.now());
            let others = seen.starting + seen.unschedulable + seen.failed + seen.terminating + seen.waiting;
            require!(
                (seen.ready, seen.claimed, others) == (idle, all - idle, 0),
                "replica {index} sees {seen:?}"
            );
            let claims = inventory.snapshot().claims;
            let agrees = claims.iter().map(|claim| &**claim).eq(self.cluster.objects.claims.values());
            require!(agrees, "replica {index} sees claims that are not so");
        }
        Ok(())
    }
}
