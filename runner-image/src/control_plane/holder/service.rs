//! What every handler shares.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::control_plane::cluster::{Order, Reply};
use crate::control_plane::egress::Dials;
use crate::control_plane::etcd::Contents;

pub(super) struct Service {
    pub orders: mpsc::Sender<Order>,
    pub dials: Arc<Dials>,
    pub snapshots: Mutex<BTreeMap<String, Arc<Contents>>>,
}

pub(super) type Shared = State<Arc<Service>>;
pub(super) type Routes = Router<Arc<Service>>;

impl Service {
    /// One that has been queued is carried out, even if this is dropped.
    pub async fn order<T>(&self, order: impl FnOnce(Reply<T>) -> Order) -> Result<T, String> {
        let (reply, answer) = oneshot::channel();
        let _ = self.orders.send(order(reply)).await;
        answer.await.unwrap_or(Err("its runner is stopping".into()))
    }
}
