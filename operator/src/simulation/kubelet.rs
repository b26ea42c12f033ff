//! Places, starts and stops pods, as the scheduler and the kubelets would.

use std::time::Duration;

use super::{
    cluster::{NODES, Start},
    world::{Milestone, State, World},
};
use crate::model::{Change, NewPod, Pod, PodState};

const START_TIME: Duration = Duration::from_millis(50);

impl State {
    pub fn create_pod(&mut self, new: &NewPod) -> Pod {
        let uid = self.cluster.new_uid();
        let now = self.now();
        let node = self.node_for(new.host_port);
        let pod = self.cluster.objects.create_pod(new, uid, node.unwrap_or_default(), now);
        if node.is_some() {
            return pod;
        }
        self.reach(Milestone::Other("a pod was unschedulable"));
        let port_conflict = NODES.iter().any(|node| self.cluster.takes_pods(node));
        let state = PodState::Unschedulable { reason: "no node fits".into(), port_conflict };
        // Nobody may see the pod on a node that it never had.
        self.cluster.objects.events.pop();
        self.cluster.objects.edit_pod(&new.name, |pod| (pod.node, pod.state) = (None, state)).unwrap()
    }

    fn node_for(&mut self, port: Option<u16>) -> Option<&'static str> {
        let first = self.dice.below(NODES.len());
        let cluster = &self.cluster;
        let fits = |node: &&str| {
            let clashes = |pod: &Pod| pod.host_port == port && pod.node.as_deref() == Some(node);
            cluster.takes_pods(node) && !cluster.objects.pods.values().any(clashes)
        };
        let held = port.is_some_and(|port| cluster.held_ports.contains(&port));
        NODES.into_iter().cycle().skip(first).take(NODES.len()).find(fits).filter(|_| !held)
    }

    pub fn place_waiting_pods(&mut self) {
        let pods = self.cluster.objects.pods.values();
        let waiting = pods.filter(|pod| matches!(pod.state, PodState::Unschedulable { .. }));
        for pod in waiting.cloned().collect::<Vec<_>>() {
            if let Some(node) = self.node_for(pod.host_port) {
                let place =
                    |pod: &mut Pod| (pod.node, pod.state) = (Some(node.into()), PodState::Starting(None));
                self.cluster.objects.edit_pod(&pod.meta.name, place).unwrap();
            }
        }
    }

    /// Does what a change to a pod asks of its kubelet.
    pub fn tend(&mut self, change: &Change<Pod>, world: &World) {
        let Change::Applied(pod) = change else { return self.place_waiting_pods() };
        let name = pod.meta.name.clone();
        match pod.state {
            PodState::Starting(None) if pod.pinned.is_none() => {
                let state = self.state_after_start(pod);
                self.scheduler.spawn(world.change_after(START_TIME, move |world| {
                    if world
                        .cluster
                        .objects
                        .pods
                        .get(&name)
                        .is_some_and(|pod| pod.state == PodState::Starting(None))
                    {
                        world.set_pod_state(&name, state);
                    }
                }));
            }
            PodState::Terminating if self.cluster.stopping.insert(name.clone()) => {
                let mut delay = Duration::ZERO;
                if self.dice.percent(self.odds.bad_pod) {
                    self.reach(Milestone::Other("a pod was stuck terminating"));
                    delay = Duration::from_secs(45);
                }
                self.scheduler
                    .spawn(world.change_after(delay, move |world| world.cluster.objects.remove_pod(&name)));
            }
            _ => {}
        }
    }

    fn state_after_start(&mut self, pod: &Pod) -> PodState {
        let start = match self.start.clone() {
            _ if pod.template == "missing" => Start::Hangs("ErrImagePull"),
            _ if pod.template == "crashing" => Start::Ends("exec format error"),
            Some(start) => start,
            None if self.dice.percent(self.odds.bad_pod) => {
                self.reach(Milestone::Other("a pod did not start"));
                self.dice.pick(&[Start::Ends("no KVM"), Start::Hangs("ErrImagePull")])
            }
            None => Start::Ready,
        };
        match start {
            Start::Ready => PodState::Ready,
            Start::Ends(reason) => PodState::Failed(reason.into()),
            Start::Hangs(reason) => PodState::Starting(Some(reason.into())),
        }
    }

    /// Does nothing to a pod that is gone.
    pub fn set_pod_state(&mut self, name: &str, state: PodState) {
        if state != PodState::Ready {
            self.audit.excuse(name);
        }
        let _ = self.cluster.objects.edit_pod(name, |pod| pod.state = state);
    }
}
