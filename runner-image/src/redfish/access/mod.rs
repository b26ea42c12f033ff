//! Who may use the service: [`login`] admits each request, and [`accounts`] shows the users.

pub(super) mod accounts;
pub(super) mod login;
