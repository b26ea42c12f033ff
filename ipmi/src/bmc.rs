//! What the core asks of the BMC around it.

/// Each may do all that those before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Privilege {
    /// May only keep a session.
    Callback = 1,
    /// May read.
    User,
    /// May change the machine.
    Operator,
    /// May change the BMC.
    Administrator,
}

impl Privilege {
    /// The level in the low four bits.
    pub fn of(byte: u8) -> Option<Self> {
        [Self::Callback, Self::User, Self::Operator, Self::Administrator]
            .into_iter()
            .find(|level| *level as u8 == byte & 0x0f)
    }
}

/// What a user may do at this moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rights {
    /// The number by which IPMI's commands name the user.
    pub slot: u8,
    /// The most that a session may be raised to.
    pub privilege: Privilege,
    /// Whether serial over LAN is allowed, to an operator.
    pub may_use_console: bool,
}

/// How far a login has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LoginStep {
    /// The BMC has sent its proof. A client with another password finds that wrong, and most then say no more.
    Challenged,
    /// The name or the client's proof was wrong.
    Refused,
    /// There is a session.
    Accepted,
}

/// The users, the serial port and a source of randomness.
pub trait Bmc {
    /// The system's, in the order in which it is sent.
    fn guid(&self) -> [u8; 16];

    /// The password of a user who may log in, and an id that no other user will ever have.
    fn find_user(&self, name: &[u8]) -> Option<(u64, Vec<u8>)>;

    /// Hears of each step of a login under this name.
    fn note_login(&self, name: &[u8], step: LoginStep);

    /// It is asked at every packet. `None` ends that user's sessions.
    fn rights(&self, user: u64) -> Option<Rights>;

    /// How many sessions there may be before a login is refused. Without a limit, the one that has been idle longest
    /// makes room.
    fn session_limit(&self) -> Option<usize>;

    /// Begins to give [`Lan::send_console`](crate::Lan::send_console) what the machine prints from now on. Returns whether it can.
    fn open_console(&mut self) -> bool;

    /// Ends that.
    fn close_console(&mut self);

    /// Sends a break if `breaks`, and then the keys. Returns whether there was room.
    fn type_keys(&mut self, breaks: bool, keys: &[u8]) -> bool;

    /// Bytes that nobody can foresee.
    fn random<const N: usize>(&mut self) -> [u8; N];
}
