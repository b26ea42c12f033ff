//! Follows a machine from fact to fact, and says where its last boot has stopped.
//!
//! A good boot is full of failures: a blank disk comes before the network, and loaders look for files that are not there.
//! So a failure counts only while nothing has come of the boot since. Each sign of progress begins a new [`Stage`], and
//! forgets the last.

mod stage;
#[cfg(test)]
mod tests;

use std::time::Instant;

use self::stage::{PATIENCE, Stage};
use crate::fact::{Asker, Fact, Login, LoginOutcome, Plan};
use crate::finding::Finding;

/// Bounds the clients whose failed logins are remembered. The oldest makes room.
const MAX_CLIENTS: usize = 8;

/// Keeps a bounded amount, however long the machine lives.
#[derive(Debug, Default)]
pub struct Diagnoser {
    was_ever_on: bool,
    is_off_since_restore: bool,
    boot: Option<Boot>,
    crash: Option<String>,
    image_failure: Option<String>,
    /// Of each client, the last that failed, and how many have since it last succeeded or a boot began.
    failed_logins: Vec<(Login, u32)>,
    /// That of the boot before, if the guest then rebooted itself, until this one has come further.
    earlier: Option<Finding>,
}

#[derive(Debug)]
struct Boot {
    plan: Plan,
    stage: Stage,
    /// The one to go back to if the drive that a legacy BIOS is trying fails.
    before_drive: Option<Stage>,
    panic: Option<Finding>,
    /// Nothing that comes later is a fault of the boot, but a panic.
    has_prompted: bool,
    has_rebooted: bool,
    /// No more is waited for after this.
    ended: Option<Instant>,
}

impl Diagnoser {
    /// Takes the next fact.
    pub fn note(&mut self, fact: Fact, now: Instant) {
        match fact {
            Fact::Booted(plan) => {
                // A loader may reboot the moment that a file is refused.
                let earlier = match self.boot.take() {
                    Some(last) => last.finding(now + PATIENCE).filter(|_| last.has_rebooted),
                    None => self
                        .earlier
                        .take()
                        .filter(|it| matches!(it, Finding::Panicked { has_rebooted: true, .. })),
                };
                let image_failure = self.image_failure.take();
                *self = Self {
                    was_ever_on: true,
                    boot: Some(Boot::new(plan)),
                    image_failure,
                    earlier,
                    ..Self::default()
                };
            }
            Fact::Restored { is_on } => {
                *self = Self { was_ever_on: true, is_off_since_restore: !is_on, ..Self::default() }
            }
            Fact::Crashed(cause) => self.crash = Some(cause),
            Fact::ImageFetched(outcome) => self.image_failure = outcome.err(),
            Fact::Login(login) => self.note_login(login),
            // A restored system can panic too.
            Fact::Panicked(reason) if self.boot.is_none() => {
                self.earlier = Some(Finding::Panicked { reason, missing: None, has_rebooted: false });
            }
            Fact::Rebooted if self.boot.is_none() => {
                if let Some(Finding::Panicked { has_rebooted, .. }) = &mut self.earlier {
                    *has_rebooted = true;
                }
            }
            fact => {
                let Some(boot) = &mut self.boot else { return };
                boot.note(&fact, now);
                let runs = boot.has_prompted
                    || boot.stage.is_of_system() && matches!(fact, Fact::SystemSpoke | Fact::TlsBegan);
                let loads = boot.stage.is_of_system()
                    || matches!(fact, Fact::Started | Fact::DriveTried | Fact::FileServed(..));
                self.earlier.take_if(|earlier| runs || loads && !matches!(earlier, Finding::Panicked { .. }));
            }
        }
    }

    fn note_login(&mut self, login: Login) {
        let is_same =
            |(last, _): &mut (Login, u32)| (last.protocol, &last.client) == (login.protocol, &login.client);
        let earlier = self.failed_logins.extract_if(.., is_same).next();
        let count = match (earlier, login.outcome) {
            (_, LoginOutcome::Accepted) => return,
            (Some((Login { outcome: LoginOutcome::Challenged, .. }, count)), LoginOutcome::Refused) => count,
            (Some((last, count)), _) if last.user == login.user => count.saturating_add(1),
            _ => 1,
        };
        self.failed_logins.truncate(MAX_CLIENTS - 1);
        self.failed_logins.insert(0, (login, count));
    }

    /// `None` if the boot has gone well, or may yet.
    pub fn finding(&self, now: Instant) -> Option<Finding> {
        let image = || self.image_failure.clone().map(Finding::ImageFailed);
        let of_boot = self.boot.as_ref().and_then(|boot| match boot.finding(now)? {
            empty @ Finding::EmptyDrive(..) => image().or(Some(empty)),
            other => Some(other),
        });
        let logins = |(last, count)| Finding::LoginsFailed { last, count, was_ever_on: self.was_ever_on };
        (self.crash.clone().map(Finding::Crashed))
            .or(of_boot)
            .or_else(|| self.earlier.clone())
            .or_else(|| self.failed_logins.first().cloned().map(logins))
            .or_else(|| self.is_off_since_restore.then_some(Finding::OffSinceRestore))
            .or_else(|| (!self.was_ever_on).then(|| image().unwrap_or(Finding::NeverPoweredOn)))
    }
}

impl Boot {
    fn new(plan: Plan) -> Self {
        Self {
            plan,
            stage: Stage::default(),
            before_drive: None,
            panic: None,
            has_prompted: false,
            has_rebooted: false,
            ended: None,
        }
    }

    fn note(&mut self, fact: &Fact, now: Instant) {
        match fact {
            Fact::Rebooted => {
                self.has_rebooted = true;
                if let Some(Finding::Panicked { has_rebooted, .. }) = &mut self.panic {
                    *has_rebooted = true;
                }
            }
            Fact::PoweredOff => self.ended = self.ended.or(Some(now)),
            Fact::Panicked(reason) => {
                let missing = self.stage.last_missing();
                self.panic.get_or_insert(Finding::Panicked {
                    reason: reason.clone(),
                    missing,
                    has_rebooted: false,
                });
            }
            Fact::LoginPrompted => self.has_prompted = true,
            Fact::Started => self.stage = Stage::of_loader(),
            Fact::DriveTried => {
                self.before_drive = Some(std::mem::replace(&mut self.stage, Stage::of_loader()))
            }
            Fact::Failed { is_network: false, .. } => {
                self.before_drive.take().into_iter().for_each(|stage| self.stage = stage);
                self.stage.note(fact, &self.plan, now);
            }
            Fact::KernelStarted => {
                self.before_drive = None;
                self.stage = self.stage.followed_by_system();
            }
            Fact::SystemSpoke | Fact::AddressAsked { asker: Asker::System, .. } => {
                if !self.stage.is_of_system() {
                    self.stage = self.stage.followed_by_system();
                }
                self.stage.note(fact, &self.plan, now);
            }
            // What was taken for a system was a loader, or the firmware.
            Fact::AddressAsked { .. } if self.stage.is_of_system() => {
                self.stage = Stage::of_loader();
                self.stage.note(fact, &self.plan, now);
            }
            _ => self.stage.note(fact, &self.plan, now),
        }
    }

    fn finding(&self, now: Instant) -> Option<Finding> {
        let of_stage =
            || self.stage.finding(&self.plan, self.ended.unwrap_or(now)).filter(|_| !self.has_prompted);
        self.panic.clone().or_else(of_stage)
    }
}
