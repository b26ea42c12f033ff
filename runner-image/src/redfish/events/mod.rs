//! The `EventService`, which is in [`resources`]. Each subscriber is only a position in the machine's stream of events,
//! so none waits for another, and the machine waits for none. An event's [`payload`] goes out by [`push`] or in a
//! [`stream`].

mod payload;
mod push;
mod resources;
mod stream;

pub(super) use self::resources::routes;
