//! The nodes, by name.

use std::collections::BTreeMap;

use crate::model::{Change, Node};

/// `None` before the first list.
#[derive(Default)]
pub(super) struct NodeIndex(Option<BTreeMap<String, Node>>);

impl NodeIndex {
    pub fn apply(&mut self, change: Change<Node>) {
        change.apply_to(self.0.get_or_insert_default(), |node| (node.name.clone(), node));
    }

    pub fn is_listed(&self) -> bool {
        self.0.is_some()
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        self.0.as_ref()?.get(name)
    }

    pub fn all(&self) -> BTreeMap<String, Node> {
        self.0.clone().unwrap_or_default()
    }

    pub fn count(&self) -> usize {
        self.0.as_ref().map_or(0, BTreeMap::len)
    }

    pub fn count_open(&self) -> usize {
        self.0.iter().flatten().filter(|(_, node)| node.is_open()).count()
    }
}
