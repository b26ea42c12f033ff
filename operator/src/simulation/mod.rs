//! Runs the real allocator, reconciler, store, indexes and planner against a cluster that misbehaves.
//!
//! ```text
//! clients ─▶ two replicas ─▶ faulty backend ─▶ cluster ◀─ kubelets, accidents
//!    │            ▲                               │
//!    │            └────── lagging watches ────────┤
//!    └─────────── answers ──▶ audit ◀── writes ───┘
//! ```
//!
//! Time is paused, and one seed decides every fault and the order in which tasks run. `history.rs` makes
//! a history from a seed, `audit.rs` and `settling.rs` hold the invariants, and `tests/` runs both seeded
//! and scripted histories. To see one seed's history:
//!
//! ```text
//! PLAYPEN_SIMULATION_SEED=17 cargo test --workspace --lib every_history -- --nocapture
//! ```

mod accidents;
mod audit;
mod backend;
mod calls;
mod clients;
mod cluster;
mod dice;
mod history;
mod kubelet;
mod replica;
mod scheduler;
mod settling;
mod tests;
mod trace;
mod watches;
mod world;
