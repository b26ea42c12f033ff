//! The calls that a replica makes, and what can become of each.

use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Call {
    GetClaim,
    CreateClaim,
    UpdateClaim,
    DeleteClaim,
    GetPod,
    CreatePod,
    PinPod,
    AssignPod,
    DeletePod,
    Identify,
    BindRunner,
    UpdatePool,
    GetNote,
    PutNote,
}

/// What becomes of a call.
#[derive(Debug, Clone, Copy)]
pub enum Fate {
    /// It takes this long to arrive, and its answer that long to come back.
    Answered(Duration, Duration),
    Fails(Landing, Failure),
}

/// When a call that fails takes effect.
#[derive(Debug, Clone, Copy)]
pub enum Landing {
    Never,
    AtOnce,
    After(Duration),
}

/// What the maker of a call that fails sees.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    Error,
    Silence,
    /// Nothing: the client hangs up, and its request is dropped.
    HangUp,
    /// Nothing: the replica is killed.
    Crash,
}
