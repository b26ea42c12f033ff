//! What one client can make a server hold, and for how long. `docs/limits.md` lists these too.

use std::time::Duration;

/// Connections to one TLS port. It has room for two pools' full queues on HTTP/1.1, and leaves a process
/// over 300 of the usual 1024 descriptors.
pub const MAX_CONNECTIONS: usize = 640;

/// Connections to one plain port, which is for probes, the public listener, or an image for a BMC.
pub(super) const MAX_PLAIN_CONNECTIONS: usize = 64;

/// Connections that the kernel queues for the accept loop. A burst overflows the default of 128, and a
/// caller whose first packet is dropped loses a second.
pub(super) const BACKLOG: i32 = 4096;

/// How long a new connection counts as a caller on its way, and not as a silent one.
pub(super) const ARRIVAL: Duration = Duration::from_secs(1);

/// How long a request's head may take from its first byte. For a connection's first, that includes the
/// TLS handshake.
pub(super) const HEAD_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a connection is kept between requests. It outlasts the 90 s for which Go's clients keep an
/// idle one, so that they close it first and never lose a request to the race.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// How long a client may leave its answers unread. It could otherwise stay busy for ever.
pub(super) const SEND_TIMEOUT: Duration = Duration::from_secs(30);

/// How long requests in progress may take once the server is told to stop.
pub(super) const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// Bounds a request's head, and an HTTP/1.1 connection's buffers. The API server's proxy adds a header
/// for each of the caller's groups, and some callers have hundreds.
pub(super) const MAX_HEAD_BYTES: u32 = 32 << 10;

/// Requests at once on one HTTP/2 connection. The API server's proxy puts every caller's on the same one,
/// held waiters and watches too.
pub(super) const MAX_STREAMS: u32 = 1024;

/// Bounds what one HTTP/2 stream has in memory, in each direction.
pub(super) const STREAM_BUFFER_BYTES: u32 = 64 << 10;

/// Bounds the unread bodies of one HTTP/2 connection. A few of those must not hold up its other streams.
pub(super) const CONNECTION_BUFFER_BYTES: u32 = 16 * STREAM_BUFFER_BYTES;

/// Bounds what is discarded of a body that its handler did not read, to keep the connection open.
pub(super) const LEFTOVER_BYTES: usize = 64 << 10;

/// Bounds the wait for that, which delays the answer.
pub(super) const LEFTOVER_TIMEOUT: Duration = Duration::from_secs(1);
