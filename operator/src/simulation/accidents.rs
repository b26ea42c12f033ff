//! Things that happen to a cluster while its operator works.

use std::time::Duration;

use super::{
    cluster::NODES,
    watches::Kind,
    world::{Milestone, State, World},
};
use crate::model::PodState;

type Accident = fn(&World);

const ACCIDENTS: [(&str, Accident); 12] = [
    ("two replicas lead", |world| world.lock().set_leaders([true, true])),
    ("the lead changes hands", |world| {
        let mut state = world.lock();
        let leaders = state.dice.pick(&[[false, true], [true, false], [false, false]]);
        state.set_leaders(leaders);
    }),
    ("a replica restarts", restart_one),
    ("a replica restarts with another target", |world| {
        world.with(|state| state.config.amd64_count = state.dice.within(0..=2));
        restart_one(world);
    }),
    ("a replica restarts with another template", |world| {
        world.lock().template = "second".into();
        restart_one(world);
    }),
    ("a watch stalls", |world| {
        let (replica, kind, delay) = world.with(|State { dice, .. }| {
            (dice.below(2), dice.pick(&[Kind::Pods, Kind::Claims, Kind::Nodes]), dice.delay())
        });
        world.stall(replica, kind, delay);
    }),
    ("a pod is evicted", |world| strike_pod(world, PodState::Failed("Evicted".into()))),
    ("somebody deletes a pod", |world| strike_pod(world, PodState::Terminating)),
    ("a pod stops being ready", |world| strike_pod(world, PodState::Starting(Some("probe failed".into())))),
    ("a node goes down", node_outage),
    ("a node is cordoned for a while", |world| {
        let (node, time) = world.with(|State { dice, .. }| (dice.pick(&NODES), dice.delay()));
        world.change(|state| state.set_cordoned(node, true));
        let end = world.change_after(time, |state| state.set_cordoned(node, false));
        world.lock().scheduler.spawn(end);
    }),
    ("a node changes its address", |world| {
        world.change(|state| {
            let node = state.dice.pick(&NODES);
            let address = state.cluster.new_uid();
            state.edit_node(node, |node| node.address = Some(address));
        });
    }),
];

pub fn names() -> [&'static str; ACCIDENTS.len()] {
    ACCIDENTS.map(|(name, _)| name)
}

pub fn cause_one(world: &World) {
    let (name, accident) = world.lock().dice.pick(&ACCIDENTS);
    world.with(|state| {
        state.note(format_args!("{name}"));
        state.reach(Milestone::Other(name));
    });
    accident(world);
}

fn restart_one(world: &World) {
    let replica = world.lock().dice.below(2);
    world.restart(replica);
}

fn strike_pod(world: &World, fate: PodState) {
    world.change(|state| {
        let running = state.cluster.objects.pods.values().filter(|pod| pod.state == PodState::Ready);
        let names: Vec<_> = running.map(|pod| pod.meta.name.clone()).collect();
        if !names.is_empty() {
            let name = state.dice.pick(&names);
            state.set_pod_state(&name, fate);
        }
    });
}

/// A node that is cut off is reported as down only later. One that merely misses heartbeats still answers.
fn node_outage(world: &World) {
    let mut state = world.lock();
    let node = state.dice.pick(&NODES);
    let noticed_after = state.dice.gap();
    let outage = Duration::from_secs(state.dice.pick(&[3, 30, 75]));
    if state.dice.percent(70) {
        state.cluster.cut_off.insert(node.into());
    }
    state.scheduler.spawn(world.change_after(noticed_after, |state| state.report_down(node)));
    state.scheduler.spawn(world.change_after(outage, |state| state.bring_up(node)));
}

impl State {
    pub fn report_down(&mut self, node: &str) {
        let now = self.now();
        self.edit_node(node, |node| node.down_since = node.down_since.or(Some(now)));
    }

    pub fn set_cordoned(&mut self, node: &str, is_cordoned: bool) {
        self.edit_node(node, |node| node.is_cordoned = is_cordoned);
    }

    pub fn bring_up(&mut self, node: &str) {
        self.cluster.cut_off.remove(node);
        self.edit_node(node, |node| node.down_since = None);
    }
}
