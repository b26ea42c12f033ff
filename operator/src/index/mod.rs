//! What this replica believes about pods, claims, nodes and pools. Each index is fed by watches, and knows nothing of
//! its readers.
//!
//! They may lag, so safety never rests on them: they only suggest what a compare-and-swap then tries.
//!
//! | Index | Knows |
//! |---|---|
//! | `pods`, `claims`, `nodes`, `waiters`, `ports` | What their names say. `inventory` keeps these in step, under one lock |
//! | `journal` | The recent history of claims, for callers who watch |
//! | `declarations` | What pools are made from |
//! | `pools` | What they come to |

mod claims;
mod declarations;
mod indexes;
mod inventory;
mod journal;
mod nodes;
mod pods;
mod pools;
mod ports;
mod signals;
mod state;
mod table;
#[cfg(test)]
mod tests;
mod views;
mod waiters;

pub(crate) use self::{
    declarations::{GoodImages, PoolInputs},
    indexes::Indexes,
    inventory::Reservation,
    journal::Entry,
    views::Snapshot,
    waiters::Place,
};
