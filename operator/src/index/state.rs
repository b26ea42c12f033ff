//! What the inventory keeps under its lock, and how pods are drawn from that.

use std::sync::Arc;

use jiff::Timestamp;
use playpen_api::claim::Member;
use rand::{rngs::SmallRng, seq::index::sample};

use super::{
    claims::ClaimIndex,
    nodes::NodeIndex,
    pods::PodIndex,
    ports::PortHistory,
    table::Edit,
    waiters::{Place, WaiterIndex},
};
use crate::model::{Claim, ClaimSpec, Contents, Need, Pod, Pool, PoolFailures};

pub(super) struct State {
    pub pods: PodIndex,
    pub claims: ClaimIndex,
    pub nodes: NodeIndex,
    pub waiters: WaiterIndex,
    pub ports: Arc<PortHistory>,
    pub failures: PoolFailures,
    pub random: SmallRng,
}

impl State {
    pub fn pod_edited(&mut self, edit: Edit<Pod>) {
        Arc::make_mut(&mut self.ports).record(&edit);
        if let Some(pod) = edit.1.or(edit.0) {
            self.pods.sort(&pod.meta.name, &self.nodes);
        }
    }

    pub fn claim_edited(&mut self, (old, new): Edit<Claim>) {
        if let Some(claim) = old {
            self.claims.remove(&claim);
            self.waiters.remove(&claim);
            claim.held_members().iter().for_each(|member| self.pods.unchoose(&member.pod_name, &self.nodes));
        }
        if let Some(claim) = new {
            self.claims.add(&claim);
            self.waiters.add(&claim);
            claim.held_members().iter().for_each(|member| self.pods.choose(&member.pod_name, &self.nodes));
        }
    }

    /// One pool that cannot grow to a request's size spares all its pools from keeping pods for it. So do nodes that have
    /// never had room for all its parts together.
    pub fn is_in_reach(&self, needs: &[Need]) -> bool {
        let total: usize = needs.iter().map(|need| need.count).sum();
        needs.iter().all(|Need { pool, count, .. }| {
            self.pods.of_pool(pool).is_none_or(|pods| {
                *count <= pods.largest_request(self.failures.contains_key(pool))
                    && (total <= self.pods.most_placed || !pods.is_full())
            })
        })
    }

    pub fn wake_next_in_line(&self) {
        for (pool, queue) in &self.waiters.queues {
            let Some(pods) = self.pods.of_pool(pool) else { continue };
            queue
                .next_in_line(pods.available.len(), &|needs| self.is_in_reach(needs))
                .for_each(|claim| self.waiters.signals.wake(claim));
        }
    }

    pub fn draw(
        &mut self,
        pool: &Pool,
        spec: &ClaimSpec,
        place: Option<&Place>,
        now: Timestamp,
    ) -> Option<Vec<Member>> {
        let size = spec.need_of(&pool.name);
        let pods = self.pods.of_pool(&pool.name)?;
        let spare = pods.available.len().checked_sub(size)?;
        // A pool that is rolling has a pod more than its maximum.
        let fits = pool.maximum.is_none_or(|most| pods.claimed() + size <= most);
        let queue = self.waiters.queues.get(&pool.name);
        if !fits
            || queue
                .is_some_and(|queue| !queue.is_covered(spare, &|needs| self.is_in_reach(needs), place, now))
        {
            return None;
        }
        // A lab has been measured against these templates. A pod of an earlier one may be smaller.
        let is_measured = |name: &&String| {
            let mut templates = pool.templates().map(|pool| &pool.template);
            self.pods.table.get(name).is_some_and(|pod| templates.any(|template| *template == pod.template))
        };
        let is_lab = matches!(spec.contents, Contents::Machines { lab_digest: Some(_), .. });
        // Replicas that went by any fixed order would all reach for the same pod.
        let mut drawn = Vec::from_iter(
            sample(&mut self.random, pods.available.len(), size).iter().map(|at| &pods.available[at]),
        );
        // Only during a rollout does this have to look at every pod.
        if is_lab && !drawn.iter().all(is_measured) {
            let measured = Some(Vec::from_iter(pods.available.iter().filter(is_measured)))
                .filter(|all| all.len() >= size)?;
            drawn = sample(&mut self.random, measured.len(), size).iter().map(|at| measured[at]).collect();
        }
        let mut members: Vec<_> = drawn.iter().map(|name| self.member(name, pool)).collect::<Option<_>>()?;
        members.sort_by(|a, b| a.pod_name.cmp(&b.pod_name));
        Some(members)
    }

    /// `None` too for a pod of an earlier pool of the same name, which is about to be retired.
    fn member(&self, pod: &str, pool: &Pool) -> Option<Member> {
        let pod = self.pods.table.get(pod).filter(|pod| pool.has(pod))?;
        let node = self.nodes.get(pod.node.as_ref()?)?;
        let mut member = Member::default();
        member.pod_name.clone_from(&pod.meta.name);
        member.pod_uid.clone_from(&pod.meta.uid);
        member.node_name.clone_from(&node.name);
        member.host = node.address.clone()?;
        member.port = pod.host_port?;
        Some(member)
    }
}
