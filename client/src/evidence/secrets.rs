//! Keeps secrets out of the artifacts.

use aho_corasick::AhoCorasick;
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::{AuthInfo, Kubeconfig};
use playpen_api::{
    Allocation, Secret,
    feed::{MASK, MIN_SECRET_BYTES},
};
use secrecy::ExposeSecret;

use crate::{Error, Result};

/// How much of a console is searched at a time.
const WINDOW_BYTES: usize = 256 << 10;

/// Those of a kubeconfig's user. A key is there both as the file spells it and as a program would print it.
fn of_user(user: &AuthInfo) -> Vec<Secret> {
    let mut texts = Vec::from_iter(
        [&user.token, &user.password, &user.client_key_data]
            .into_iter()
            .flatten()
            .map(|it| it.expose_secret().to_owned()),
    );
    let of_oidc = user.auth_provider.iter().flat_map(|provider| &provider.config);
    let of_oidc = of_oidc.filter(|(name, _)| name.ends_with("-token") || *name == "client-secret");
    texts.extend(of_oidc.map(|(_, text)| text.clone()));
    let key = user.client_key_data.as_ref().and_then(|key| BASE64_STANDARD.decode(key.expose_secret()).ok());
    let key = String::from_utf8_lossy(key.as_deref().unwrap_or_default());
    texts.extend(key.lines().filter(|line| !line.starts_with("-----")).map(Into::into));
    texts.into_iter().map(Into::into).collect()
}

/// The same of our own kubeconfig, which alone may have a file read. That is how a pod has its token.
pub(crate) fn of_own_user(user: &AuthInfo) -> Vec<Secret> {
    let in_file = user.token_file.as_ref().and_then(|path| std::fs::read_to_string(path).ok());
    of_user(user).into_iter().chain(in_file.map(|token| token.trim().to_owned().into())).collect()
}

/// The BMCs' passwords, also as HTTP sends them, and a control plane's credentials.
pub(crate) fn of_answer(answer: &Allocation) -> Vec<Secret> {
    let logins = answer.all_machines().into_iter().map(|machine| machine.access.redfish).flat_map(|bmc| {
        [BASE64_STANDARD.encode(format!("{}:{}", bmc.username, bmc.password.expose())).into(), bmc.password]
    });
    let kubeconfig =
        answer.control_plane.as_ref().and_then(|plane| Kubeconfig::from_yaml(plane.kubeconfig.expose()).ok());
    let users = kubeconfig.into_iter().flat_map(|file| file.auth_infos).filter_map(|user| user.auth_info);
    logins.chain(users.flat_map(|user| of_user(&user))).collect()
}

/// Writes over each byte of a secret.
pub(super) struct Mask(AhoCorasick);

impl Mask {
    pub fn new(secrets: &[Secret]) -> Result<Self> {
        let secrets = secrets.iter().map(Secret::expose).filter(|secret| secret.len() >= MIN_SECRET_BYTES);
        AhoCorasick::new(secrets)
            .map(Self)
            .map_err(|error| Error::Option(format!("cannot mask the secrets: {error}")))
    }

    pub fn text(&self, text: &str) -> String {
        let mut bytes = Vec::from(text);
        self.0.find_overlapping_iter(text).for_each(|found| bytes[found.range()].fill(MASK));
        String::from_utf8_lossy(&bytes).into()
    }

    /// Also where a terminal has wrapped the line inside a secret, or coloured a part of it.
    pub fn console(&self, output: &mut [u8]) {
        let whole = &*output;
        let start_of = |piece: &[u8]| piece.as_ptr().addr() - whole.as_ptr().addr();
        let shown = anstream::adapter::strip_bytes(whole)
            .flat_map(|piece| start_of(piece)..start_of(piece) + piece.len());
        let mut shown = shown.filter(|place| !whole[*place].is_ascii_control());

        let mut is_secret = vec![false; whole.len()];
        self.0.find_overlapping_iter(whole).for_each(|found| is_secret[found.range()].fill(true));
        let mut places = Vec::new();
        loop {
            places.drain(..places.len().saturating_sub(self.0.max_pattern_len()));
            let carried = places.len();
            places.extend(shown.by_ref().take(WINDOW_BYTES));
            if places.len() == carried {
                break;
            }
            let window = Vec::from_iter(places.iter().map(|place| whole[*place]));
            let found = self.0.find_overlapping_iter(&window).flat_map(|found| &places[found.range()]);
            found.for_each(|place| is_secret[*place] = true);
        }
        drop(shown);
        output
            .iter_mut()
            .zip(is_secret)
            .filter(|(_, is_secret)| *is_secret)
            .for_each(|(byte, _)| *byte = MASK);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_found_in_a_providers_settings_and_in_a_file_that_only_our_own_user_names() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "in-a-file\n").unwrap();
        let provider =
            serde_json::json!({"name": "oidc", "config": {"id-token": "signed", "client-id": "public"}});
        let user = serde_json::json!({"tokenFile": file.path(), "auth-provider": provider});
        let user = serde_json::from_value(user).unwrap();
        let texts = |secrets: Vec<Secret>| Vec::from_iter(secrets.iter().map(Secret::expose)).join(" ");
        assert_eq!([of_user(&user), of_own_user(&user)].map(texts), ["signed", "signed in-a-file"]);
    }

    #[test]
    fn a_secret_is_masked_wherever_it_stands_and_however_it_is_shown() {
        let mask = Mask::new(&["hunter22", "ter22x", "abc"].map(|text| text.to_owned().into())).unwrap();
        assert_eq!(mask.text("abc hunter22x!"), "abc *********!");
        for lead in [0, WINDOW_BYTES - 4] {
            let mut output = (".".repeat(lead) + "hun\r\nt\x1b[1mer22 \x1b]0;hunter22\x07é").into_bytes();
            mask.console(&mut output);
            assert_eq!(&output[lead..], "***\r\n*\x1b[1m**** \x1b]0;********\x07é".as_bytes());
        }
    }

    #[test]
    fn a_kubeconfigs_key_is_known_in_both_its_forms() {
        let key = BASE64_STANDARD.encode("-----BEGIN KEY-----\nfirst\nsecond\n-----END KEY-----\n");
        let user =
            serde_json::from_value(serde_json::json!({"token": "bearer", "client-key-data": key})).unwrap();
        assert_eq!(
            Vec::from_iter(of_user(&user).iter().map(Secret::expose)),
            ["bearer", &key, "first", "second"]
        );
    }
}
