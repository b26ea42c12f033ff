//! The invariants that must hold at every write and every answer.
//!
//! 1. A key has at most one live claim, and a claim no more pods than it asked for. It holds none while it waits.
//! 2. A runner serves at most one claim in its life.
//! 3. A 200 from alloc means that the runner has acknowledged the client's key.
//! 4. Only the end of its claim deletes a claimed pod, and a claim ends only for cause. No pod name recurs.
//! 5. A crash leaks nothing. Beyond what a dealloc promises, `settling.rs` checks that.
//! 6. Unless there is a quota, a request touches only its own claim, and pods that this has named.
//! 7. A replica counts the pods that it has ordered, however stale its cache is.
//!
//! And the Bound claims never hold more machines than the quota.
//!
//! The audit keeps its own records and never looks into a replica.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use playpen_api::{
    AllocRequest, Allocation, MachineInfo, PublicKey,
    claim::{ClaimStatus, Member, Phase},
};
use playpen_protocol::Bind;

use super::{
    calls::Call,
    cluster::{Cluster, PUBLIC_KEYS},
    trace::short,
};
use crate::model::{Claim, ClaimSpec, Contents, NODE_GRACE, NewPod, Node, Pod, PodState, after};

/// No pod is given up for its age while it is younger than this.
const YOUTH: Duration = Duration::from_secs(10);

pub type Verdict = Result<(), String>;

macro_rules! require {
    ($holds:expr, $($complaint:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($complaint)+));
        }
    };
}
pub(super) use require;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Author {
    Alloc,
    Renew,
    Dealloc,
    Reconciler,
}

/// Orders events that happen at the same time.
pub type Moment = u64;

#[derive(Default)]
struct Life {
    name: String,
    created: Moment,
    bound: bool,
    /// When it stopped being live, and as what. An undone claim ends as Pending.
    ended: Option<(Moment, Phase)>,
    deleted: Option<Moment>,
}

struct Order {
    replica: usize,
    pod: NewPod,
    at: Timestamp,
}

#[derive(Default)]
pub struct Audit {
    /// That of the one caller.
    pub quota: Option<usize>,
    clock: Moment,
    /// By the claim's UID.
    lives: BTreeMap<String, Life>,
    /// The UID of the claim that each pod names, or named.
    owners: BTreeMap<String, String>,
    /// What each pod's runner last acknowledged, and when.
    acknowledged: BTreeMap<String, (Bind, Moment)>,
    /// For each claim name, the pods that any write has proposed for it.
    proposed: BTreeMap<String, BTreeSet<String>>,
    /// For each pool, the names of the claims that have ever asked to wait, and the most that each needed.
    waiters: BTreeMap<String, BTreeMap<String, usize>>,
    /// How many pods each claim asked for, by its UID.
    sizes: BTreeMap<String, usize>,
    /// The host port of every pod there has been.
    ports: BTreeMap<String, Option<u16>>,
    /// Pods that a running replica has ordered, and has no reason to leave out of its count.
    orders: Vec<Order>,
    first_down: BTreeMap<String, Timestamp>,
    was_cordoned: BTreeSet<String>,
}

impl Audit {
    pub fn tick(&mut self) -> Moment {
        self.clock += 1;
        self.clock
    }

    pub fn replica_started(&mut self, replica: usize) {
        self.orders.retain(|order| order.replica != replica);
    }

    pub fn node_changed(&mut self, node: &Node) {
        if node.is_cordoned {
            self.was_cordoned.insert(node.name.clone());
        }
        if let Some(since) = node.down_since {
            self.first_down.entry(node.name.clone()).or_insert(since);
        }
    }

    /// Records that a replica may have a reason to replace this pod.
    pub fn excuse(&mut self, pod: &str) {
        self.orders.retain(|order| order.pod.name != pod);
    }

    pub fn claim_proposed(&mut self, name: &str, spec: &ClaimSpec, status: &ClaimStatus) {
        for need in spec.needs().into_iter().filter(|_| status.is_waiting()) {
            let most = self.waiters.entry(need.pool).or_default().entry(name.to_owned()).or_default();
            *most = need.count.max(*most);
        }
        for member in &status.members {
            self.excuse(&member.pod_name);
            self.proposed.entry(name.to_owned()).or_default().insert(member.pod_name.clone());
        }
    }

    /// A request for the claim named `claim` makes a call.
    pub fn asked(&self, claim: &str, call: Call, object: &str) -> Verdict {
        let own = object == claim || self.proposed.get(claim).is_some_and(|pods| pods.contains(object));
        require!(
            own || self.quota.is_some(),
            "invariant 6: a request for {} calls {call:?} on {}",
            short(claim),
            short(object)
        );
        Ok(())
    }

    pub fn within_quota(&self, cluster: &Cluster) -> Verdict {
        let bound = cluster.objects.claims.values().filter(|claim| claim.status.phase == Phase::Bound);
        let held: usize = bound
            .filter(|claim| matches!(claim.spec.contents, Contents::Machines { .. }))
            .map(|claim| claim.spec.size())
            .sum();
        require!(self.quota.is_none_or(|quota| held <= quota), "the quota: {held} machines are held");
        Ok(())
    }

    /// `answered` says that the replica will learn the outcome.
    pub fn pod_ordered(
        &mut self,
        cluster: &Cluster,
        replica: usize,
        pod: &NewPod,
        answered: bool,
        now: Timestamp,
    ) -> Verdict {
        let is_new = self.ports.insert(pod.name.clone(), pod.host_port).is_none();
        require!(is_new, "invariant 4: the name {} is used again", pod.name);
        let counts = |order: &&Order| {
            let node = cluster.objects.pods.get(&order.pod.name).and_then(|pod| pod.node.as_ref());
            (order.replica, order.pod.pool.template_key()) == (replica, pod.pool.template_key())
                && now < after(order.at, YOUTH)
                && node.is_none_or(|node| {
                    !self.first_down.contains_key(node) && !self.was_cordoned.contains(node)
                })
        };
        let ordered = self.orders.iter().filter(counts).count();
        let wanted =
            pod.pool.target + self.waiters.get(&pod.pool.name).map_or(0, |sizes| sizes.values().sum());
        // The size of a declared pool is for its scripts to check, and a trial pod comes on top.
        require!(
            ordered < wanted + usize::from(pod.pool.proven.is_some()) || !pod.pool.is_built_in(),
            "invariant 7: replica {replica} has {ordered} of {wanted} and orders more"
        );
        if answered {
            self.orders.push(Order { replica, pod: pod.clone(), at: now });
        }
        Ok(())
    }

    pub fn pod_assigned(&mut self, cluster: &Cluster, before: &Pod, after: &Pod) -> Verdict {
        let name = short(&after.meta.name);
        let uid = &after.owner.as_ref().unwrap().uid;
        let is_free = before.owner.is_none() || before.owner == after.owner;
        require!(is_free, "invariant 2: pod {name} passes from one claim to another");
        require!(before.state == PodState::Ready, "invariant 3: pod {name} is claimed as {:?}", before.state);
        let pods = cluster.objects.pods.values().filter(|pod| pod.owner == after.owner).count();
        require!(pods <= self.sizes[uid], "invariant 1: claim {uid} gets a pod too many, {name}");
        let claim = cluster.objects.claims.values().find(|claim| claim.meta.uid == *uid);
        let place = claim.and_then(|claim| {
            Some(claim.spec.places()[claim.status.members.iter().position(|member| after.is(member))?])
        });
        let is_of_its_pool = place.is_none_or(|place| place == (&after.pool, after.kind));
        require!(
            is_of_its_pool,
            "invariant 1: claim {uid} gets pod {name} of another pool than it asked for"
        );
        let waits = claim.is_some_and(|claim| claim.status.is_waiting());
        require!(!waits, "invariant 1: claim {uid} holds pod {name} while it waits");
        self.owners.insert(after.meta.name.clone(), uid.clone());
        Ok(())
    }

    pub fn pod_deleted(&self, cluster: &Cluster, pod: &Pod) -> Verdict {
        let name = short(&pod.meta.name);
        require!(cluster.holder(pod).is_none(), "invariant 4: pod {name} is deleted while its claim is live");
        Ok(())
    }

    pub fn runner_told(&mut self, pod: &str, bind: &Bind, acknowledged: bool) -> Verdict {
        let name = short(pod);
        let uid = &bind.claim_uid;
        let named = self.owners.get(pod) == Some(uid);
        require!(named, "invariant 2: runner {name} is told of claim {uid}, which its pod does not name");
        let reserved = self.owners.values().filter(|owner| *owner == uid).count();
        require!(
            reserved >= self.sizes[uid],
            "invariant 2: runner {name} is told before claim {uid} has all its pods"
        );
        let same = self.acknowledged.get(pod).is_none_or(|(earlier, _)| earlier == bind);
        require!(same, "invariant 2: runner {name} is told two different things");
        if acknowledged {
            let now = self.tick();
            self.acknowledged.insert(pod.to_owned(), (bind.clone(), now));
        }
        Ok(())
    }

    /// The claim of this name is about to become `next`, or with `None` to be deleted.
    pub fn claim_written(
        &mut self,
        cluster: &Cluster,
        name: &str,
        next: Option<&Claim>,
        author: Author,
        now: Timestamp,
    ) -> Verdict {
        let moment = self.tick();
        let Some(before) = cluster.objects.claims.get(name) else {
            let life = Life { name: name.to_owned(), created: moment, ..Life::default() };
            self.sizes.insert(next.unwrap().meta.uid.clone(), next.unwrap().spec.size());
            self.lives.insert(next.unwrap().meta.uid.clone(), life);
            return Ok(());
        };
        let life = self.lives.get_mut(&before.meta.uid).unwrap();
        let phase = next.unwrap_or(before).status.phase;
        life.bound |= phase == Phase::Bound;
        life.deleted = next.is_none().then_some(moment);
        if next.is_none() || phase.has_ended() {
            life.ended.get_or_insert((moment, phase));
        }
        match next {
            Some(next) => self.check_update(cluster, before, next, author, now),
            None => check_deletion(before, author, now),
        }
    }

    fn check_update(
        &self,
        cluster: &Cluster,
        before: &Claim,
        next: &Claim,
        author: Author,
        now: Timestamp,
    ) -> Verdict {
        let uid = &before.meta.uid;
        let from = before.status.phase;
        let to = next.status.phase;
        let members = &before.status.members;
        let pod_of = |member: &Member| cluster.objects.pods.get(&member.pod_name);
        if *members != next.status.members {
            let taken = |pod: &Pod| pod.owner.is_some() && !before.owns(pod);
            let may_move = to == Phase::Pending && members.iter().filter_map(pod_of).all(taken);
            require!(may_move, "invariant 1: claim {uid} leaves a pod that may be its own");
        }
        let is_told = |member: &Member| {
            self.acknowledged.get(&member.pod_name).is_some_and(|(bind, _)| bind.claim_uid == *uid)
        };
        let is_lost = |member: &Member| {
            pod_of(member).is_none_or(|pod| matches!(pod.state, PodState::Failed(_) | PodState::Terminating))
                || self
                    .first_down
                    .get(&member.node_name)
                    .is_some_and(|since| after(*since, NODE_GRACE) <= now)
        };
        let (invariant, has_cause) = match (from, to) {
            (Phase::Pending, Phase::Pending) | (Phase::Bound, Phase::Bound) => (1, true),
            (Phase::Pending, Phase::Bound) => {
                (3, members.len() == before.spec.size() && members.iter().all(is_told))
            }
            (Phase::Bound, Phase::Expired) => (4, before.has_expired(now)),
            (Phase::Bound, Phase::Lost) => (4, members.iter().any(is_lost)),
            (_, Phase::Released) => (4, author == Author::Dealloc),
            _ => (1, false),
        };
        require!(has_cause, "invariant {invariant}: claim {uid} goes from {from:?} to {to:?} without cause");
        Ok(())
    }

    /// An alloc that began at `began` is answered with 200.
    pub fn granted(
        &self,
        claim: &str,
        asked: &AllocRequest,
        allocation: &Allocation,
        began: Moment,
    ) -> Verdict {
        if allocation.control_plane.is_some() {
            let place = (allocation.endpoint.api_server_tcp_port, 0);
            return self.handed_out(claim, PUBLIC_KEYS[0], &allocation.pod.name, place, began);
        }
        let count = allocation.machines.len();
        let key = asked.wire_guard_public_key.unwrap();
        require!(
            count == asked.count.unwrap_or(1) as usize,
            "invariant 3: {} gets {count} machines",
            short(claim)
        );
        require!(
            allocation.all_machines() == allocation.machines,
            "invariant 3: the top level is not the first machine"
        );
        allocation.machines.iter().zip(0..).try_for_each(
            |(MachineInfo { pod, endpoint, access, .. }, index)| {
                let name = short(&pod.name);
                require!(
                    access.redfish.username == pod.name,
                    "invariant 3: pod {name} is handed out with another's credentials"
                );
                self.handed_out(claim, key, &pod.name, (endpoint.wire_guard_udp_port, index), began)
            },
        )
    }

    fn handed_out(
        &self,
        claim: &str,
        key: PublicKey,
        pod: &str,
        (port, index): (u16, u8),
        began: Moment,
    ) -> Verdict {
        let name = short(pod);
        let fresh =
            self.acknowledged.get(pod).filter(|(bind, at)| *at > began && bind.client_public_key == key);
        let Some((bind, _)) = fresh else {
            return Err(format!("invariant 3: runner {name} has not just acknowledged the client's key"));
        };
        let life = &self.lives[&bind.claim_uid];
        require!(life.name == claim, "invariant 2: pod {name} is handed to another key");
        require!(
            life.was_bound_since(began),
            "invariant 3: pod {name} is handed out, and its claim is not Bound"
        );
        let is_its_own = (self.ports[pod], bind.member_index) == (Some(port), index);
        require!(is_its_own, "invariant 3: pod {name} is handed out with another's port or place");
        Ok(())
    }

    pub fn renewed(&self, claim: &str, began: Moment) -> Verdict {
        let was_bound = self.lives_of(claim).any(|life| life.was_bound_since(began));
        require!(was_bound, "invariant 3: {} is renewed, and is not Bound", short(claim));
        Ok(())
    }

    pub fn released(&self, claim: &str, began: Moment) -> Verdict {
        let remains = self.lives_of(claim).any(|life| life.created < began && life.deleted.is_none());
        require!(!remains, "invariant 5: {} outlives the answer to its dealloc", short(claim));
        Ok(())
    }

    /// A request is answered with 410.
    pub fn refused_as_gone(&self, claim: &str, began: Moment) -> Verdict {
        let is_gone = self.lives_of(claim).any(|life| {
            matches!(life.ended, Some((_, Phase::Expired | Phase::Lost)))
                && life.deleted.is_none_or(|deleted| deleted > began)
        });
        require!(
            is_gone,
            "invariant 4: {} is called gone, and has neither expired nor been lost",
            short(claim)
        );
        Ok(())
    }

    /// How each claim that is over came to its end.
    pub fn endings(&self) -> impl Iterator<Item = Phase> {
        self.lives.values().filter_map(|life| Some(life.ended?.1))
    }

    fn lives_of(&self, claim: &str) -> impl Iterator<Item = &Life> {
        self.lives.values().filter(move |life| life.name == claim)
    }
}

impl Life {
    fn was_bound_since(&self, moment: Moment) -> bool {
        self.bound && self.ended.is_none_or(|(ended, _)| ended > moment)
    }
}

fn check_deletion(claim: &Claim, author: Author, now: Timestamp) -> Verdict {
    let uid = &claim.meta.uid;
    let phase = claim.status.phase;
    let has_cause = match phase {
        Phase::Pending => author == Author::Alloc || claim.status.pending_until.is_some_and(|end| end <= now),
        Phase::Bound => false,
        Phase::Released => true,
        Phase::Expired | Phase::Lost => author == Author::Reconciler,
    };
    require!(has_cause, "invariant 4: claim {uid} is deleted without cause while it is {phase:?}");
    Ok(())
}
