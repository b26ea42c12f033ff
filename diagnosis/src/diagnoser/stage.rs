//! What has gone wrong since a boot last made progress.

use std::time::{Duration, Instant};

use crate::fact::{Asker, Content, Fact, File, Plan};
use crate::finding::Finding;

/// How long an answer, or a loader's next request, may take before its lack is a finding.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);

/// A system asks for DHCP on the off chance, so it must have insisted.
const SYSTEM_REQUESTS: u32 = 3;

/// Bounds each list.
const MAX_LISTED: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Stage {
    actor: Actor,
    /// The first failure that the firmware or a loader has confirmed. What it tries next is seldom what was meant.
    verdict: Option<Finding>,
    failed_options: Vec<String>,
    has_halted: bool,
    unanswered: Vec<Requests>,
    has_network: bool,
    /// Whether the last to ask for an address needs DHCP to name a file too.
    needs_file: bool,
    /// How far the try that is under way has come, and since when.
    progress: Option<(Progress, Instant)>,
    /// The last connection, unless it was accepted. It may be a quiet system's, so it counts only once the try has failed.
    connection: Option<Finding>,
    /// The last file that a loader asked for before the system began, if it was refused.
    missing_before: Option<File>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Actor {
    #[default]
    Firmware,
    Loader,
    System,
}

#[derive(Debug)]
struct Requests {
    network: String,
    is_ipv6: bool,
    count: u32,
    first: Instant,
}

#[derive(Debug)]
enum Progress {
    /// It has what it needs, as far as can be seen.
    Sound,
    Served(File, Option<Content>),
    /// This is the finding, unless more comes.
    Stuck(Finding),
}

impl Stage {
    pub fn of_loader() -> Self {
        Self { actor: Actor::Loader, ..Self::default() }
    }

    pub fn followed_by_system(&self) -> Self {
        Self { actor: Actor::System, missing_before: self.last_missing(), ..Self::default() }
    }

    pub fn is_of_system(&self) -> bool {
        self.actor == Actor::System
    }

    pub fn last_missing(&self) -> Option<File> {
        match &self.progress {
            Some((Progress::Stuck(Finding::FileRefused { file, .. }), _)) => Some(file.clone()),
            _ => self.missing_before.clone(),
        }
    }

    pub fn note(&mut self, fact: &Fact, plan: &Plan, now: Instant) {
        match fact {
            Fact::AddressAsked { network, is_ipv6, asker } => {
                // A legacy BIOS does not say when it starts a loader, and this is that loader's first word.
                if self.served().is_some() {
                    *self = Self::of_loader();
                }
                self.needs_file = *asker == Asker::Pxe || *asker == Asker::HttpBoot && !plan.has_uri;
                self.count_request(network, *is_ipv6, now);
            }
            Fact::AddressOffered { .. } | Fact::SystemSpoke | Fact::TlsBegan => self.has_network = true,
            Fact::Ipv6Leased => self.has_network |= self.is_of_system(),
            // Firmware that prints this again has only been quoted.
            _ if self.is_of_system() => {}
            Fact::Failed { option, is_network, status } => {
                self.note_failure(option, *is_network, status, plan)
            }
            Fact::Dialled(address) | Fact::ConnectionRefused(address) => {
                let has_refused = matches!(fact, Fact::ConnectionRefused(_));
                self.connection = Some(Finding::NoServer { address: *address, has_refused });
            }
            Fact::Connected | Fact::FileAsked(_) => self.connection = None,
            Fact::Halted => self.has_halted = true,
            Fact::NotVerified if plan.has_secure_boot => {
                let what = self.served().map_or("the next file of its loader".into(), ToString::to_string);
                self.verdict.get_or_insert(Finding::NotSigned(what));
            }
            Fact::BadFormat => self.verdict = self.verdict.take().or_else(|| self.wrong_loader(plan)),
            _ => {}
        }
        // That try was on a network which is not for booting.
        if matches!(fact, Fact::AddressOffered { leads_to_file: true, .. } | Fact::FileAsked(_)) {
            self.verdict.take_if(|verdict| matches!(verdict, Finding::NoBootFile { .. }));
        }
        if let Some(progress) = self.progress_after(fact).filter(|_| !self.is_of_system()) {
            self.progress = Some((progress, now));
        }
    }

    fn count_request(&mut self, network: &str, is_ipv6: bool, now: Instant) {
        let has_room = self.unanswered.len() < MAX_LISTED;
        match self.unanswered.iter_mut().find(|it| it.network == network && it.is_ipv6 == is_ipv6) {
            Some(requests) => requests.count = requests.count.saturating_add(1),
            None if has_room => {
                self.unanswered.push(Requests { network: network.into(), is_ipv6, count: 1, first: now })
            }
            None => {}
        }
    }

    fn progress_after(&self, fact: &Fact) -> Option<Progress> {
        Some(match fact {
            Fact::AddressOffered { leads_to_file: true, .. } | Fact::TlsBegan => Progress::Sound,
            Fact::AddressOffered { .. } if !self.needs_file => Progress::Sound,
            // Another server may have named one.
            Fact::AddressOffered { network, .. } if self.progress.is_none() => {
                Progress::Stuck(Finding::NoBootFile { network: network.clone() })
            }
            Fact::FileAsked(file) | Fact::FileServed(file, _) | Fact::FileRefused { file, .. }
                if file.is_optional() =>
            {
                return None;
            }
            // A loop that tries again and again is as stuck as it was.
            Fact::FileAsked(file) if self.stuck_at() == Some(file) => return None,
            Fact::FileRefused { file, .. } if self.last_missing().as_ref() == Some(file) => return None,
            Fact::FileAsked(file) => Progress::Stuck(Finding::NoAnswer(file.clone())),
            Fact::FileServed(file, content) => Progress::Served(file.clone(), *content),
            Fact::FileRefused { file, is_missing, reason } => Progress::Stuck(Finding::FileRefused {
                file: file.clone(),
                is_missing: *is_missing,
                reason: reason.clone(),
            }),
            _ => return None,
        })
    }

    fn stuck_at(&self) -> Option<&File> {
        match &self.progress {
            Some((Progress::Stuck(Finding::NoAnswer(file) | Finding::FileRefused { file, .. }), _)) => {
                Some(file)
            }
            _ => None,
        }
    }

    fn served(&self) -> Option<&File> {
        if let Some((Progress::Served(file, _), _)) = &self.progress { Some(file) } else { None }
    }

    fn wrong_loader(&self, plan: &Plan) -> Option<Finding> {
        let Some((Progress::Served(file, Some(content)), _)) = &self.progress else { return None };
        let is_wrong = match content {
            Content::Uefi(processor) => !plan.is_uefi || *processor != plan.processor,
            // The firmware also boots images of disks, and a loader other kinds of file.
            _ => {
                plan.is_uefi
                    && self.actor == Actor::Firmware
                    && ![".iso", ".img"].iter().any(|it| file.name.ends_with(it))
            }
        };
        is_wrong.then(|| Finding::WrongLoader { file: file.clone(), content: *content, plan: *plan })
    }

    fn note_failure(&mut self, option: &str, is_network: bool, status: &str, plan: &Plan) {
        let what = self.served().map_or(option.into(), ToString::to_string);
        // iPXE says so if a file is of the wrong kind, and Linux is a UEFI program too.
        let wrong_loader = self.wrong_loader(plan).filter(|_| plan.is_uefi);
        let connection = self.connection.take();
        let is_unsigned = ["Access Denied", "Security Violation"].iter().any(|it| status.starts_with(it));
        let is_first = self.actor == Actor::Firmware && self.failed_options.is_empty();
        let finding = match self.progress.take() {
            _ if connection.is_some() => connection,
            Some((Progress::Stuck(finding), _)) => Some(finding),
            _ if wrong_loader.is_some() => wrong_loader,
            _ if is_unsigned && plan.has_secure_boot => Some(Finding::NotSigned(what)),
            Some(_) if is_network => Some(Finding::NotLoaded { what, status: status.into() }),
            _ => plan
                .device
                .filter(|_| is_first && !is_network)
                .map(|device| Finding::EmptyDrive(device, *plan)),
        };
        self.verdict = self.verdict.take().or(finding);
        if self.failed_options.len() < MAX_LISTED {
            self.failed_options.push(option.into());
        }
    }

    pub fn finding(&self, plan: &Plan, now: Instant) -> Option<Finding> {
        let is_overdue = |since: Instant| now.saturating_duration_since(since) >= PATIENCE;
        let stuck = match &self.progress {
            Some((Progress::Stuck(finding), since)) if is_overdue(*since) => Some(finding.clone()),
            _ => None,
        };
        let has_insisted = |it: &Requests| !self.is_of_system() || !it.is_ipv6 && it.count >= SYSTEM_REQUESTS;
        let unanswered =
            self.unanswered.iter().find(|it| !self.has_network && is_overdue(it.first) && has_insisted(it));
        let no_offer = unanswered.map(|it| Finding::NoOffer {
            network: it.network.clone(),
            is_ipv6: it.is_ipv6,
            requests: it.count,
        });
        // UEFI's shell may also be where somebody has asked to go.
        let has_nothing = self.has_halted && (!self.failed_options.is_empty() || !plan.is_uefi);
        let no_device =
            has_nothing.then(|| Finding::NoBootDevice { tried: self.failed_options.clone(), plan: *plan });
        self.verdict.clone().or(stuck).or(no_offer).or(no_device)
    }
}
