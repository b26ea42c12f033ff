//! A machine's keyboard, which has the US layout, and its pointer.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Invalid, serde_as_text, text};

/// Bounds the keys of one request, which are pressed one after the other.
pub const MAX_CHORDS: usize = 256;

/// Bounds the keys that are down together.
const MAX_CHORD_KEYS: usize = 4;

/// The keys as browsers name them, in the order of a PC's scan codes from 1.
const MAIN_KEYS: &str = "\
    Escape Digit1 Digit2 Digit3 Digit4 Digit5 Digit6 Digit7 Digit8 Digit9 Digit0 Minus Equal Backspace \
    Tab KeyQ KeyW KeyE KeyR KeyT KeyY KeyU KeyI KeyO KeyP BracketLeft BracketRight Enter ControlLeft KeyA \
    KeyS KeyD KeyF KeyG KeyH KeyJ KeyK KeyL Semicolon Quote Backquote ShiftLeft Backslash KeyZ KeyX KeyC \
    KeyV KeyB KeyN KeyM Comma Period Slash ShiftRight NumpadMultiply AltLeft Space CapsLock F1 F2 F3 F4 \
    F5 F6 F7 F8 F9 F10 NumLock ScrollLock Numpad7 Numpad8 Numpad9 NumpadSubtract Numpad4 Numpad5 Numpad6 \
    NumpadAdd Numpad1 Numpad2 Numpad3 Numpad0 NumpadDecimal";

/// The rest, with their codes. The high bit stands for the prefix `E0`.
const OTHER_KEYS: [(&str, u8); 21] = [
    ("IntlBackslash", 0x56),
    ("F11", 0x57),
    ("F12", 0x58),
    ("NumpadEnter", 0x9c),
    ("ControlRight", 0x9d),
    ("NumpadDivide", 0xb5),
    ("PrintScreen", 0xb7),
    ("AltRight", 0xb8),
    ("Pause", 0xc6),
    ("Home", 0xc7),
    ("ArrowUp", 0xc8),
    ("PageUp", 0xc9),
    ("ArrowLeft", 0xcb),
    ("ArrowRight", 0xcd),
    ("End", 0xcf),
    ("ArrowDown", 0xd0),
    ("PageDown", 0xd1),
    ("Insert", 0xd2),
    ("Delete", 0xd3),
    ("MetaLeft", 0xdb),
    ("ContextMenu", 0xdd),
];

/// What people call some of them.
const SHORT_NAMES: [(&str, u8); 18] = [
    ("esc", 1),
    ("return", 0x1c),
    ("ctrl", 0x1d),
    ("control", 0x1d),
    ("shift", 0x2a),
    ("alt", 0x38),
    ("altgr", 0xb8),
    ("sysrq", 0xb7),
    ("up", 0xc8),
    ("left", 0xcb),
    ("right", 0xcd),
    ("down", 0xd0),
    ("pgup", 0xc9),
    ("pgdn", 0xd1),
    ("del", 0xd3),
    ("meta", 0xdb),
    ("super", 0xdb),
    ("win", 0xdb),
];

/// Each row's first code, and its characters without and with Shift.
const ROWS: [(u8, &str, &str); 7] = [
    (0x02, "1234567890-=", "!@#$%^&*()_+"),
    (0x0f, "\t", ""),
    (0x10, "qwertyuiop[]\n", "QWERTYUIOP{}"),
    (0x1e, "asdfghjkl;'`", "ASDFGHJKL:\"~"),
    (0x2b, "\\zxcvbnm,./", "|ZXCVBNM<>?"),
    (0x39, " ", ""),
    (0x01, "\x1b", ""),
];

const SHIFT: Key = Key(0x2a);

/// One key. Its text is a browser's `KeyboardEvent.code`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(u8);

fn names() -> impl Iterator<Item = (&'static str, u8)> {
    MAIN_KEYS.split(' ').zip(1..).chain(OTHER_KEYS).chain(SHORT_NAMES)
}

impl Key {
    /// In a PC's first set, with the high bit for the prefix `E0`.
    pub fn scan_code(self) -> u8 {
        self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(names().find(|(_, code)| *code == self.0).map_or("", |(name, _)| name))
    }
}

impl FromStr for Key {
    type Err = Invalid;

    fn from_str(name: &str) -> Result<Self, Invalid> {
        let found = names().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, code)| Self(code)).ok_or_else(|| {
            let nearest = text::nearest(name, names().map(|(name, _)| name)).to_lowercase();
            Invalid::new(format!("there is no key {}; the nearest is {nearest:?}", Invalid::quote(name)))
        })
    }
}

serde_as_text!(Key);

/// Keys that go down in their order, and then up again. Its text is such as `f2` or `ctrl-alt-delete`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Chord(Vec<Key>);

impl Chord {
    /// Those that type a text. The end of a line, of any kind, is Enter.
    pub fn of_text(text: &str) -> Result<Vec<Self>, Invalid> {
        text.replace("\r\n", "\n").replace('\r', "\n").chars().map(Self::of_character).collect()
    }

    fn of_character(character: char) -> Result<Self, Invalid> {
        let in_row = |(first, plain, shifted): (u8, &str, &str)| {
            let key = |row: &str| row.find(character).map(|index| Key(first + index as u8));
            key(plain).map(|key| vec![key]).or_else(|| key(shifted).map(|key| vec![SHIFT, key]))
        };
        let lack = || Invalid::new(format!("the machine has a US keyboard, with no key for {character:?}"));
        ROWS.into_iter().find_map(in_row).map(Self).ok_or_else(lack)
    }

    /// What the keyboard does.
    pub fn inputs(&self) -> Vec<Input> {
        let down = self.0.iter().map(|key| Input::KeyDown(*key));
        down.chain(self.0.iter().rev().map(|key| Input::KeyUp(*key))).collect()
    }
}

impl FromStr for Chord {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut keys = Vec::new();
        let mut rest = text.trim();
        while let Some(first) = rest.chars().next() {
            // A name may itself be `-` or `+`.
            let end =
                rest[first.len_utf8()..].find(['-', '+']).map_or(rest.len(), |end| end + first.len_utf8());
            let name = rest[..end].trim_end();
            if name.len() == first.len_utf8() {
                // `ctrl-C` is no more shifted than the key's cap is.
                keys.extend(
                    Self::of_character(if keys.is_empty() && end == rest.len() {
                        first
                    } else {
                        first.to_ascii_lowercase()
                    })?
                    .0,
                );
            } else {
                keys.push(name.parse()?);
            }
            rest = match &rest[end..] {
                "-" | "+" => {
                    return Err(Invalid::new(format!("{} lacks its last key", Invalid::quote(text))));
                }
                tail => tail.get(1..).unwrap_or_default().trim_start(),
            };
        }
        match keys.len() {
            1..=MAX_CHORD_KEYS => Ok(Self(keys)),
            _ => Err(Invalid::new(format!(
                "name from 1 to {MAX_CHORD_KEYS} keys, such as f2 or ctrl-alt-delete"
            ))),
        }
    }
}

impl fmt::Display for Chord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(Key::to_string)).join("-"))
    }
}

/// One change of the keyboard or the pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Input {
    /// It goes down, or repeats.
    KeyDown(Key),
    /// It comes up.
    KeyUp(Key),
    /// The pointer goes this far right and down. Each is from 0 to 65,535 for the whole screen.
    Move(u16, u16),
    /// It goes down.
    ButtonDown(Button),
    /// It comes up.
    ButtonUp(Button),
}

/// One of the pointer's. A notch of the wheel is a click.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs, reason = "each is its name")]
pub enum Button {
    Left,
    Middle,
    Right,
    WheelUp,
    WheelDown,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_named_as_people_type_them() {
        for (typed, meant) in [
            ("ctrl-alt-delete", "ControlLeft-AltLeft-Delete"),
            (" Ctrl + Alt + DEL\n", "ControlLeft-AltLeft-Delete"),
            ("ctrl-C", "ControlLeft-KeyC"),
            ("Y", "ShiftLeft-KeyY"),
            ("ctrl--", "ControlLeft-Minus"),
            ("+", "ShiftLeft-Equal"),
            ("f10", "F10"),
        ] {
            let chord: Chord = typed.parse().unwrap();
            assert_eq!((chord.to_string(), meant.parse().unwrap()), (meant.into(), chord));
        }
        for (typed, words) in
            [("entre", "\"enter\""), ("ctrl-", "last key"), ("", "name from"), ("é", "US keyboard")]
        {
            let error = typed.parse::<Chord>().unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }

    #[test]
    fn all_of_ascii_that_prints_can_be_typed_each_by_keys_of_its_own() {
        let chords = Chord::of_text(&String::from_iter(' '..='~')).unwrap();
        assert_eq!(std::collections::BTreeSet::from_iter(chords.iter().map(Chord::to_string)).len(), 95);
        let names = Chord::of_text("a?\r\n\\").unwrap().iter().map(Chord::to_string).collect::<Vec<_>>();
        assert_eq!(names, ["KeyA", "ShiftLeft-Slash", "Enter", "Backslash"]);
    }
}
