//! The setting `--quotas`.

use std::{fmt, str::FromStr};

use playpen_api::Invalid;

use super::Caller;

/// Keeps an account within the size of a ConfigMap.
const MAX_MACHINES: usize = 5000;

/// The most machines that a user, or all the members of a group together, may hold at once. They may hold as many
/// control planes besides.
///
/// It is written `user:NAME=N` or `group:NAME=N`. `user:*=N` is for each user who has none of their own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Quota {
    pub(super) subject: Subject,
    pub(super) machines: usize,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Group(String),
    User(String),
    EachUser,
}

impl FromStr for Quota {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = || {
            let (subject, machines) = text.rsplit_once('=')?;
            let (kind, name) = subject.split_once(':')?;
            let subject = match (kind.trim().to_ascii_lowercase().as_str(), name.trim()) {
                ("user", "*") => Subject::EachUser,
                (_, "" | "*") => return None,
                ("user", name) => Subject::User(name.into()),
                ("group", name) => Subject::Group(name.into()),
                _ => return None,
            };
            Some(Self {
                subject,
                machines: machines.trim().parse().ok().filter(|most| *most <= MAX_MACHINES)?,
            })
        };
        let text = Invalid::quote(text);
        parse().ok_or_else(|| {
            Invalid::new(format!(
                "{text} is not user:NAME=N or group:NAME=N, with N from 0 to {MAX_MACHINES}"
            ))
        })
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group(name) => write!(f, "group {name:?}"),
            Self::User(name) => write!(f, "user {name:?}"),
            Self::EachUser => f.write_str("user:*"),
        }
    }
}

impl Quota {
    pub(crate) fn check_distinct(quotas: &[Self]) -> Result<(), Invalid> {
        let is_repeat =
            |index: &usize| quotas[..*index].iter().any(|other| other.subject == quotas[*index].subject);
        let repeat = (0..quotas.len()).find(is_repeat);
        repeat.map_or(Ok(()), |index| Err(Invalid::new(format!("{} has two", quotas[index].subject))))
    }

    /// Those that bind the caller, groups first.
    pub(super) fn binding(quotas: &[Self], caller: &Caller) -> Vec<Self> {
        let user = Subject::User(caller.name.clone());
        let of = |subject: &Subject| quotas.iter().find(|quota| quota.subject == *subject);
        let own = of(&user)
            .or(of(&Subject::EachUser))
            .map(|quota| Self { subject: user, machines: quota.machines });
        let is_member =
            |quota: &&Self| matches!(&quota.subject, Subject::Group(name) if caller.groups.contains(name));
        quotas.iter().filter(is_member).cloned().chain(own).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quotas(text: &str) -> Vec<Quota> {
        text.split(',').map(|term| term.parse().unwrap()).collect()
    }

    #[test]
    fn a_caller_is_bound_by_each_of_its_groups_and_by_its_own_quota_or_else_the_default() {
        let all = quotas("user:*=1, User: system:serviceaccount:ci:job = 5,group:a=b=7,group:other=2");
        let job = Caller { groups: vec!["a=b".into()], ..Caller::named("system:serviceaccount:ci:job") };
        assert_eq!(Quota::binding(&all, &job), quotas("group:a=b=7,user:system:serviceaccount:ci:job=5"));
        assert_eq!(Quota::binding(&all, &Caller::named("other")), quotas("user:other=1"));
    }

    #[test]
    fn what_is_not_a_quota_is_refused() {
        for text in
            ["", "alice=3", "user:=3", "user:alice", "user:alice=-1", "user:a=5001", "group:*=1", "team:a=1"]
        {
            assert!(text.parse::<Quota>().is_err(), "{text}");
        }
        assert!(Quota::check_distinct(&quotas("user:a=1,group:a=1,user:a=2")).is_err());
    }
}
