//! Where QEMU reads a drive's image. It is taken as it is, whatever its first bytes say.

use serde_json::{Value, json};

use crate::machine::Slot;

pub(super) enum Medium {
    /// That drive's file in the machine's folder.
    File(Slot),
    /// A socket of [`nbd`](super::nbd), by its number or by the name that QMP knows it by.
    Served(String),
}

impl Medium {
    fn options(&self) -> Value {
        match self {
            Self::File(slot) => json!({"driver": "file", "filename": slot.file()}),
            Self::Served(socket) => json!({"driver": "nbd", "server": {"type": "fd", "str": socket}}),
        }
    }

    /// For where QEMU takes only the name of a file.
    pub fn file_name(&self) -> String {
        match self {
            Self::File(slot) => slot.file().into(),
            Self::Served(_) => format!("json:{}", json!({"file": self.options()})),
        }
    }

    /// As a block node with this name.
    pub fn node(&self, name: &str) -> Value {
        let mut node = self.options();
        node["node-name"] = name.into();
        node["read-only"] = true.into();
        node
    }
}
