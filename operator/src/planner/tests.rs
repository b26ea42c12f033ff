//! The planner's choices for one snapshot. `simulation/tests/` shows them over time.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::*;
use crate::{Config, index::Snapshot, model::*};

const NOW: Timestamp = Timestamp::constant(1_000_000, 0);

struct Scene {
    pool: Pool,
    snapshot: Snapshot,
    creating: Vec<NewPod>,
    backoff: BTreeMap<TemplateKey, Timestamp>,
    config: Config,
}

impl Scene {
    fn new(target: usize) -> Self {
        let pool = Pool { name: "pool".into(), target, template: "new".into(), ..Pool::default() };
        let (snapshot, creating, backoff) = Default::default();
        Self {
            pool,
            snapshot,
            creating,
            backoff,
            config: Config { host_ports: Some(1..=3), ..Config::default() },
        }
    }

    /// Adds a pod, named by the order in which it was added.
    fn pod(&mut self, port: u16, availability: Availability) -> &mut Pod {
        let is_ready = matches!(availability, Availability::Available | Availability::Claimed);
        let public_key = playpen_api::PrivateKey::generate().public_key();
        let pod = Pod {
            meta: Meta { name: self.snapshot.pods.len().to_string(), created_at: NOW, ..Meta::default() },
            pool: self.pool.name.clone(),
            kind: self.pool.kind,
            image: None,
            template: self.pool.template.clone(),
            host_port: Some(port),
            node: (!matches!(availability, Availability::Unschedulable(_))).then(|| "node".into()),
            control_address: None,
            state: if is_ready { PodState::Ready } else { PodState::Starting(None) },
            pinned: is_ready.then(|| Pinned {
                identity: PublicIdentity::Machine(public_key),
                certificate: String::new(),
            }),
            owner: None,
        };
        self.snapshot.pods.push((pod.into(), availability));
        Arc::make_mut(&mut self.snapshot.pods.last_mut().unwrap().0)
    }

    fn plan(&self) -> Plan {
        plan(&Inputs {
            pools: std::slice::from_ref(&self.pool),
            snapshot: &self.snapshot,
            creating: &self.creating,
            backoff: &self.backoff,
            starting_since: &BTreeMap::new(),
            config: &self.config,
            now: NOW,
        })
    }

    fn new_ports(&self) -> Vec<u16> {
        let port = |action| match action {
            Action::CreatePod { host_port, .. } => host_port,
            _ => None,
        };
        self.plan().actions.into_iter().filter_map(port).collect()
    }

    fn retired(&self) -> Vec<String> {
        let name = |action| match action {
            Action::RetirePod(pod, _) => Some(pod.meta.name.clone()),
            _ => None,
        };
        self.plan().actions.into_iter().filter_map(name).collect()
    }
}

#[test]
fn a_pool_at_its_target_needs_nothing_now_or_later() {
    let mut scene = Scene::new(1);
    scene.pod(1, Availability::Available);
    scene.pod(2, Availability::Claimed);
    assert_eq!(scene.plan(), Plan::default());
}

#[test]
fn a_create_in_flight_counts_once_whether_or_not_the_snapshot_shows_its_pod() {
    let mut scene = Scene::new(3);
    scene.pod(1, Availability::Starting(None));
    for (name, port) in [("0", 1), ("unseen", 2)] {
        scene.creating.push(NewPod { name: name.into(), pool: scene.pool.clone(), host_port: Some(port) });
    }
    assert_eq!(scene.new_ports(), [3]);
}

#[test]
fn a_pool_that_backs_off_tries_one_pod_when_its_time_comes() {
    let mut scene = Scene::new(3);
    let later = after(NOW, Duration::from_secs(8));
    scene.backoff.insert(scene.pool.template_key(), later);
    assert_eq!(scene.plan(), Plan { actions: Vec::new(), wake_at: Some(later) });
    scene.backoff.insert(scene.pool.template_key(), NOW);
    assert_eq!(scene.new_ports().len(), 1);
}

#[test]
fn scale_down_takes_pods_that_are_not_ready_first_and_never_a_claimed_one() {
    let mut scene = Scene::new(1);
    scene.pod(1, Availability::Starting(None));
    scene.pod(2, Availability::Available);
    scene.pod(3, Availability::Claimed);
    assert_eq!(scene.retired(), ["0"]);
    scene.pool.target = 0;
    assert_eq!(scene.retired(), ["1", "0"]);
}

#[test]
fn an_outdated_pod_stays_until_its_successor_is_available() {
    let mut scene = Scene::new(1);
    scene.pod(1, Availability::Available).template = "old".into();
    assert_eq!((scene.new_ports().len(), scene.retired().len()), (1, 0));
    scene.pod(2, Availability::Available);
    assert_eq!(scene.retired(), ["0"]);
}

#[test]
fn a_full_pool_rolls_one_pod_at_a_time() {
    let mut scene = Scene::new(3);
    scene.pool.maximum = Some(3);
    (1..=3).for_each(|port| scene.pod(port, Availability::Available).template = "old".into());
    assert_eq!((scene.new_ports().len(), scene.retired().len()), (1, 0));
}

#[test]
fn a_pod_on_a_cordoned_node_is_replaced_and_then_retired() {
    let mut scene = Scene::new(1);
    scene.pod(1, Availability::Parked);
    assert_eq!((scene.new_ports().len(), scene.retired().len()), (1, 0));
    scene.pod(2, Availability::Available);
    assert_eq!(scene.retired(), ["0"]);
}

#[test]
fn a_pod_of_an_earlier_pool_of_the_same_name_never_stands_in() {
    let mut scene = Scene::new(1);
    scene.pod(1, Availability::Available).kind =
        crate::model::Kind::Machine { architecture: playpen_api::Architecture::Arm64 };
    assert_eq!((scene.new_ports().len(), scene.retired().len()), (1, 1));
}

#[test]
fn the_port_that_has_been_free_longest_is_taken_first() {
    let mut scene = Scene::new(3);
    Arc::make_mut(&mut scene.snapshot.ports).freed = [(1, 9), (2, 4)].into();
    assert_eq!(scene.new_ports(), [3, 2, 1]);
}

#[test]
fn a_terminating_pod_keeps_its_port_but_not_its_place_in_the_pool() {
    let mut scene = Scene::new(1);
    scene.pod(1, Availability::Terminating).state = PodState::Terminating;
    assert_eq!(scene.new_ports(), [2]);
}

#[test]
fn the_least_used_port_is_taken_when_all_are_in_use() {
    let mut scene = Scene::new(3);
    for port in [1, 1, 1, 2, 3, 3] {
        scene.pod(port, Availability::Claimed);
    }
    assert_eq!(scene.new_ports(), [2, 2, 3]);
}

#[test]
fn a_pod_whose_port_is_taken_is_given_up_only_for_a_less_crowded_port() {
    let mut scene = Scene::new(1);
    let pod = scene.pod(1, Availability::Unschedulable(String::new()));
    pod.state = PodState::Unschedulable { reason: String::new(), port_conflict: true };
    pod.meta.created_at = Timestamp::UNIX_EPOCH;
    for port in [1, 1, 2, 2, 3] {
        scene.pod(port, Availability::Claimed);
    }
    assert_eq!(scene.retired(), ["0"]);
    // Every node is full, and the pod that waits is what makes an autoscaler add one.
    scene.pod(3, Availability::Claimed);
    assert_eq!(scene.plan(), Plan::default());
}

#[test]
fn claimed_pods_count_towards_the_maximum() {
    let mut scene = Scene::new(2);
    scene.pool.maximum = Some(2);
    scene.pod(1, Availability::Claimed);
    assert_eq!(scene.new_ports(), [2]);
    scene.pod(2, Availability::Claimed);
    assert_eq!(scene.plan(), Plan::default());
}

#[test]
fn control_planes_have_a_range_of_their_own_in_which_machines_take_no_room() {
    let mut scene = Scene::new(2);
    scene.pool.kind =
        Kind::ControlPlane { architecture: Default::default(), version: "1.34.3".parse().unwrap() };
    scene.config.control_planes.host_ports = Some(3..=5);
    scene.pod(3, Availability::Claimed).kind = Kind::default();
    scene.pod(4, Availability::Claimed);
    assert_eq!(scene.new_ports(), [3, 5]);
}
