//! The cached objects of one kind.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::model::{Change, Claim, Meta, Pod};

pub(crate) trait Object {
    fn meta(&self) -> &Meta;
}

impl Object for Pod {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Object for Claim {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// What one name held before a change, and what it holds now.
pub(super) type Edit<T> = (Option<Arc<T>>, Option<Arc<T>>);

/// Merges a lagging watch with the answers to our own calls, so that it never forgets a write of ours
/// and never steps back in time.
pub(super) struct Table<T> {
    objects: BTreeMap<String, Arc<T>>,
    /// Names of objects that we know of and the watch has not shown yet.
    unconfirmed: BTreeSet<String>,
    /// UIDs of objects that we know to be gone and the watch has not buried yet.
    gone: BTreeSet<String>,
    /// The watch has delivered everything up to this version. `None` before its first list.
    seen: Option<u64>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), unconfirmed: BTreeSet::new(), gone: BTreeSet::new(), seen: None }
    }
}

impl<T: Object> Table<T> {
    pub fn get(&self, name: &str) -> Option<&Arc<T>> {
        self.objects.get(name)
    }

    pub fn values(&self) -> impl Iterator<Item = &Arc<T>> {
        self.objects.values()
    }

    pub fn is_listed(&self) -> bool {
        self.seen.is_some()
    }

    /// A gap in the watch can hide the whole life of such an object, so they need checking on.
    pub fn unconfirmed(&self) -> Vec<String> {
        self.unconfirmed.iter().cloned().collect()
    }

    /// Records an object that a call returned.
    pub fn learn(&mut self, object: Arc<T>) -> Option<Edit<T>> {
        let meta = object.meta().clone();
        // Otherwise the watch has shown this state already, and perhaps its deletion.
        if self.seen.is_some_and(|seen| meta.version <= seen) {
            return None;
        }
        let edit = self.put(object)?;
        if edit.0.as_ref().is_none_or(|old| old.meta().uid != meta.uid) {
            self.unconfirmed.insert(meta.name);
        }
        Some(edit)
    }

    /// Records that a call deleted an object, or found it gone.
    pub fn forget(&mut self, meta: &Meta) -> Option<Edit<T>> {
        let edit = self.remove(meta)?;
        self.gone.insert(meta.uid.clone());
        Some(edit)
    }

    /// Records what the watch reports.
    pub fn apply(&mut self, change: Change<T>) -> Vec<Edit<T>> {
        match change {
            Change::Applied(object) => Vec::from_iter(self.confirm(object)),
            Change::Deleted(object) => {
                self.seen = self.seen.max(Some(object.meta().version));
                self.gone.remove(&object.meta().uid);
                Vec::from_iter(self.remove(object.meta()))
            }
            Change::Listed(objects) => {
                let listed: BTreeSet<_> = objects.iter().map(|object| object.meta().uid.clone()).collect();
                self.gone.retain(|uid| listed.contains(uid));
                self.seen.get_or_insert(0);
                let vanished =
                    |meta: &Meta| !listed.contains(&meta.uid) && !self.unconfirmed.contains(&meta.name);
                let vanished: Vec<_> =
                    self.values().filter(|object| vanished(object.meta())).cloned().collect();
                let mut edits: Vec<_> =
                    vanished.iter().filter_map(|object| self.remove(object.meta())).collect();
                edits.extend(objects.into_iter().filter_map(|object| self.confirm(object)));
                edits
            }
        }
    }

    fn confirm(&mut self, object: T) -> Option<Edit<T>> {
        let meta = object.meta().clone();
        self.seen = self.seen.max(Some(meta.version));
        let edit = self.put(Arc::new(object));
        if self.get(&meta.name).is_some_and(|held| held.meta().uid == meta.uid) {
            self.unconfirmed.remove(&meta.name);
        }
        edit
    }

    fn put(&mut self, object: Arc<T>) -> Option<Edit<T>> {
        let meta = object.meta();
        let outdated = self.get(&meta.name).is_some_and(|held| held.meta().version >= meta.version);
        if outdated || self.gone.contains(&meta.uid) {
            return None;
        }
        Some((self.objects.insert(meta.name.clone(), object.clone()), Some(object)))
    }

    fn remove(&mut self, meta: &Meta) -> Option<Edit<T>> {
        self.get(&meta.name).filter(|held| held.meta().uid == meta.uid)?;
        self.unconfirmed.remove(&meta.name);
        Some((self.objects.remove(&meta.name), None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Object for Meta {
        fn meta(&self) -> &Meta {
            self
        }
    }

    fn object(uid: &str, version: u64) -> Meta {
        Meta { name: "name".into(), uid: uid.into(), version, ..Meta::default() }
    }

    fn held(table: &Table<Meta>) -> Option<(&str, u64)> {
        table.get("name").map(|meta| (meta.uid.as_str(), meta.version))
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_write() {
        let mut table = Table::default();
        table.learn(object("a", 5).into());
        table.apply(Change::Applied(object("a", 3)));
        assert_eq!(held(&table), Some(("a", 5)));
    }

    #[test]
    fn a_late_answer_does_not_revive_what_the_watch_has_buried() {
        let mut table = Table::default();
        table.apply(Change::Deleted(object("a", 6)));
        table.learn(object("a", 5).into());
        assert_eq!(held(&table), None);
    }

    #[test]
    fn a_lagging_watch_does_not_revive_what_we_deleted_or_bury_its_successor() {
        let mut table = Table::default();
        table.apply(Change::Applied(object("a", 1)));
        table.forget(&object("a", 2));
        table.apply(Change::Applied(object("a", 2)));
        assert_eq!(held(&table), None);
        table.learn(object("b", 4).into());
        table.apply(Change::Deleted(object("a", 3)));
        assert_eq!(held(&table), Some(("b", 4)));
        assert!(table.gone.is_empty());
    }

    #[test]
    fn a_list_drops_what_the_watch_had_shown_and_keeps_what_it_may_have_missed() {
        let mut table = Table::default();
        table.learn(object("a", 5).into());
        table.apply(Change::Listed(vec![]));
        assert_eq!(table.unconfirmed(), ["name"]);
        table.apply(Change::Applied(object("a", 5)));
        table.apply(Change::Listed(vec![]));
        assert_eq!(held(&table), None);
    }
}
