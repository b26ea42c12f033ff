//! The setting `--quotas`.

use std::{fmt, str::FromStr};

use playpen_api::{Invalid, names};

use super::{Caller, LOCAL_USER, TOKEN_USER_PREFIX};

/// Keeps an account within the size of a ConfigMap.
const MAX_MACHINES: usize = 5000;

/// The most machines that a user, or all the members of a group together, may hold at once. They may hold as many
/// control planes besides.
///
/// It is written `user:NAME=N` or `group:NAME=N`. `user:*=N` is for each user who has none of their own. A token goes
/// by its user, by `token:NAME` or by its bare name.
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
                ("token", name) => Subject::User(format!("{TOKEN_USER_PREFIX}{name}")),
                ("group", name) => Subject::Group(name.into()),
                _ => return None,
            };
            Some(Self {
                subject,
                machines: machines.trim().parse().ok().filter(|most| *most <= MAX_MACHINES)?,
            })
        };
        let quoted = Invalid::quote(text);
        // A name may hold `=` and spaces, so two terms with an unknown separator would pass for one.
        if end_of_term(text).is_some_and(|end| text[end..].contains('=') && !text[end..].starts_with('=')) {
            return Err(Invalid::new(format!(
                "{quoted} looks like several quotas; put a comma between them"
            )));
        }
        parse().ok_or_else(|| {
            Invalid::new(format!(
                "{quoted} is not user:NAME=N or group:NAME=N, with N from 0 to {MAX_MACHINES}"
            ))
        })
    }
}

/// Where the first `=N` ends.
fn end_of_term(text: &str) -> Option<usize> {
    text.match_indices('=').find_map(|(sign, _)| {
        let number = text[sign + 1..].trim_start();
        let rest = number.trim_start_matches(|c: char| c.is_ascii_digit());
        (rest.len() < number.len()).then(|| text.len() - rest.len())
    })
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
    /// Reads terms that have commas, semicolons or white space between them.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, Invalid> {
        let mut quotas = Vec::new();
        for mut rest in text.split([',', ';', '\n', '\r']).map(str::trim) {
            while !rest.is_empty() {
                let end = end_of_term(rest).filter(|end| rest[*end..].starts_with(char::is_whitespace));
                let (term, others) = rest.split_at(end.unwrap_or(rest.len()));
                quotas.push(term.parse()?);
                rest = others.trim_start();
            }
        }
        Ok(quotas)
    }

    /// Refuses a quota that no caller of `playpen serve` could ever fall under.
    pub(crate) fn check_on_one_host(&self) -> Result<(), Invalid> {
        let can_exist = match &self.subject {
            Subject::Group(_) => false,
            Subject::User(name) => {
                names::check_short(name.strip_prefix(TOKEN_USER_PREFIX).unwrap_or(name)).is_ok()
            }
            Subject::EachUser => true,
        };
        let remedy = format!(
            "{} would limit nobody, as one host has no groups and only these users: user:{LOCAL_USER} for the \
             administrator, token:NAME for a token, and user:* for each",
            self.subject
        );
        Invalid::unless(can_exist, "--quotas", &remedy)
    }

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
        let token = caller.token.iter();
        let aliases = token.flat_map(|name| [format!("{TOKEN_USER_PREFIX}{name}"), name.clone()]);
        let own = of(&user)
            .or_else(|| aliases.filter(|name| name != LOCAL_USER).find_map(|name| of(&Subject::User(name))))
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
        Quota::parse_list(text).unwrap()
    }

    #[test]
    fn a_caller_is_bound_by_each_of_its_groups_and_by_its_own_quota_or_else_the_default() {
        let all = quotas("user:*=1, User: system:serviceaccount:ci:job = 5,group:a=b=7,group:other=2");
        let job = Caller { groups: vec!["a=b".into()], ..Caller::named("system:serviceaccount:ci:job") };
        assert_eq!(Quota::binding(&all, &job), quotas("group:a=b=7,user:system:serviceaccount:ci:job=5"));
        assert_eq!(Quota::binding(&all, &Caller::named("other")), quotas("user:other=1"));
    }

    #[test]
    fn terms_mean_the_same_whatever_is_between_them_or_are_refused() {
        let terms = ["user:uid=1000=1", "group:Domain Users = 2", "token:ci=3"];
        let expected = Vec::from_iter(terms.iter().map(|term| term.parse::<Quota>().unwrap()));
        for separator in [",", ", ", ";", " ; ", "\n", "\r\n", ",\n"] {
            assert_eq!(quotas(&(terms.join(separator) + separator)), expected, "{separator:?}");
        }
        for separator in [" ", "\t", "  ", "\u{a0}"] {
            assert_eq!(quotas(&terms[1..].join(separator)), expected[1..], "{separator:?}");
        }
        for separator in ["", "|", "/", "&", ":", " and "] {
            assert!(Quota::parse_list(&terms[1..].join(separator)).is_err(), "{separator:?}");
        }
        assert!(Quota::parse_list("user:a=1 b=2").is_err() && "user:a=1 user:b=2".parse::<Quota>().is_err());
    }

    #[test]
    fn a_token_is_bound_by_each_way_of_naming_it_but_not_by_the_administrators_quota() {
        let limit = |user: &str, token: &str, text: &str| {
            let caller = Caller { token: Some(token.into()), ..Caller::named(user) };
            Quota::binding(&quotas(&format!("user:*=9,{text}")), &caller)[0].machines
        };
        for user in ["token:ci", "system:serviceaccount:playpen:playpen-token-ci"] {
            for text in ["user:ci=1", "token:ci=1", "user:token:ci=1", &format!("user:{user}=1")] {
                assert_eq!(limit(user, "ci", text), 1, "{user}: {text}");
            }
        }
        assert_eq!(limit("token:local", "local", "user:local=1"), 9);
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
