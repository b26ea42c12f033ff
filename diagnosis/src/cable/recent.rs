//! Questions that wait for their answers.

use std::collections::VecDeque;

/// Bounds them. The oldest makes room.
const MAX_OPEN: usize = 32;

#[derive(Debug)]
pub(super) struct Recent<K, V>(VecDeque<(K, V)>);

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<K: PartialEq, V> Recent<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        self.remove(&key);
        self.0.truncate(MAX_OPEN - 1);
        self.0.push_front((key, value));
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.0.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let index = self.0.iter().position(|(known, _)| known == key)?;
        self.0.remove(index).map(|(_, value)| value)
    }
}
