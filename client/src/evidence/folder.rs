//! Writes artifacts into a folder that may hold a user's files too.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Component, Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Error, Result};

pub(super) const DIAGNOSIS_FILE: &str = "why.txt";

const MANIFEST_FILE: &str = ".playpen-artifacts.json";

/// Bounds the names that are tried for one file.
const MAX_NAMES: u32 = 100;

/// What was written last time. A file is ours only while it is listed here, and is still as it was.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    sha256: BTreeMap<PathBuf, String>,
}

/// The files that tell what happened in a lab, not yet written.
#[derive(Debug)]
pub struct Artifacts {
    pub(super) files: Vec<(PathBuf, Vec<u8>)>,
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Whether it is what `kind` asks, and no link.
fn is(path: &Path, kind: fn(&fs::Metadata) -> bool) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| kind(&found))
}

/// What it holds, if it is a plain file that is reached by no link.
fn read_plain(folder: &Path, name: &Path) -> Option<Vec<u8>> {
    let is_inside = name.components().all(|part| matches!(part, Component::Normal(_)));
    let mut parents = name.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty());
    let is_plain = parents.all(|parent| is(&folder.join(parent), fs::Metadata::is_dir));
    (is_inside && is_plain && is(&folder.join(name), fs::Metadata::is_file))
        .then(|| fs::read(folder.join(name)).ok())?
}

/// `report.html`, and then `report-2.html` and so on.
fn names(name: &Path) -> impl Iterator<Item = PathBuf> {
    let numbered = move |number| {
        let stem = name.file_stem().unwrap_or_default().to_string_lossy();
        name.with_file_name(format!("{stem}-{number}"))
            .with_added_extension(name.extension().unwrap_or_default())
    };
    [name.to_owned()].into_iter().chain((2..=MAX_NAMES).map(numbered))
}

/// Has `make` make the first of those names that it does not find taken.
fn first_free(folder: &Path, name: &Path, make: impl Fn(&Path) -> io::Result<()>) -> Result<PathBuf> {
    for name in names(name) {
        match make(&folder.join(&name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            outcome => return outcome.map_err(Error::file(folder.join(&name))).map(|()| name),
        }
    }
    Err(Error::file(folder.join(name))("it is taken, and so is every name like it"))
}

fn create(folder: &Path, name: &Path, bytes: &[u8]) -> Result<PathBuf> {
    let mut place = PathBuf::new();
    if let Some(parent) = name.parent().filter(|parent| !parent.as_os_str().is_empty()) {
        place = first_free(folder, parent, |path| {
            if is(path, fs::Metadata::is_dir) { Ok(()) } else { fs::create_dir(path) }
        })?;
    }
    let name = place.join(name.file_name().unwrap_or_default());
    first_free(folder, &name, |path| File::create_new(path)?.write_all(bytes))
}

impl Artifacts {
    /// Makes the folder, and fails now if nothing could be written there later.
    pub fn prepare(folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)
            .and_then(|()| tempfile::tempfile_in(folder))
            .map(drop)
            .map_err(Error::file(folder))
    }

    /// Those that were written to a folder, and are still as they were. `None` if there are none.
    pub fn read(folder: &Path) -> Option<Self> {
        let (_, manifest) = find_manifest(folder)?;
        let unchanged = |(name, sha256): (PathBuf, String)| {
            read_plain(folder, &name).filter(|bytes| digest(bytes) == sha256).map(|bytes| (name, bytes))
        };
        Some(Self { files: manifest.sha256.into_iter().filter_map(unchanged).collect() })
    }

    /// What they say of each machine whose last boot shows a fault.
    pub fn diagnoses(&self) -> Vec<String> {
        let file = self.files.iter().filter(|(name, _)| name == Path::new(DIAGNOSIS_FILE));
        file.flat_map(|(_, bytes)| Vec::from_iter(String::from_utf8_lossy(bytes).lines().map(Into::into)))
            .collect()
    }

    /// Writes them in place of the artifacts that the folder has. It changes no other file: where one has a name of
    /// ours, ours gets a number, as in `report-2.html`. Returns the paths of those that did.
    pub fn write(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        Self::prepare(folder)?;
        let earlier = Self::read(folder).into_iter().flat_map(|earlier| earlier.files).map(|(name, _)| name);
        for name in earlier.chain(find_manifest(folder).map(|(name, _)| name)) {
            fs::remove_file(folder.join(&name)).map_err(Error::file(folder.join(&name)))?;
            // It stays if it holds anything else.
            let _ = name
                .parent()
                .filter(|it| !it.as_os_str().is_empty())
                .map(|it| fs::remove_dir(folder.join(it)));
        }

        let mut manifest = Manifest::default();
        let mut renamed = Vec::new();
        let written = self.files.iter().try_for_each(|(wanted, bytes)| {
            let name = create(folder, wanted, bytes)?;
            renamed.extend((name != *wanted).then(|| folder.join(&name)));
            manifest.sha256.insert(name, digest(bytes));
            Ok(())
        });
        let listing = serde_json::to_vec_pretty(&manifest).map_err(Error::file(folder))?;
        let listed = create(folder, MANIFEST_FILE.as_ref(), &listing);
        written.and(listed).map(|_| renamed)
    }
}

fn find_manifest(folder: &Path) -> Option<(PathBuf, Manifest)> {
    names(MANIFEST_FILE.as_ref()).find_map(|name| {
        let manifest = serde_json::from_slice(&read_plain(folder, &name)?).ok()?;
        Some((name, manifest))
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn artifacts(names: &[&str], text: &str) -> Artifacts {
        Artifacts { files: names.iter().map(|name| (name.into(), text.into())).collect() }
    }

    #[test]
    fn its_own_files_are_replaced_and_no_other_is_touched() {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join("out");
        let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap();
        artifacts(&["a.html", "b.txt", "old/c.log"], "first").write(&folder).unwrap();
        fs::write(folder.join("b.txt"), "edited").unwrap();
        fs::write(folder.join("c.txt"), "theirs").unwrap();
        symlink(home.path(), folder.join("node")).unwrap();
        symlink("../target", folder.join("d.txt")).unwrap();

        let second = artifacts(&["a.html", "b.txt", "c.txt", "d.txt", "node/e.log"], "second");
        for _ in 0..2 {
            let renamed = ["b-2.txt", "c-2.txt", "d-2.txt", "node-2/e.log"].map(|name| folder.join(name));
            assert_eq!(second.write(&folder).unwrap(), renamed);
        }
        assert_eq!(
            ["a.html", "b.txt", "c.txt", "node-2/e.log"].map(read),
            ["second", "edited", "theirs", "second"]
        );
        assert!(!folder.join("old").exists());
        assert_eq!(fs::read_dir(home.path()).unwrap().count(), 1, "a link was followed");
    }

    #[test]
    fn a_manifest_cannot_have_a_file_outside_its_folder_removed() {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join("out");
        let outside = home.path().join("kept");
        fs::create_dir(&folder).unwrap();
        fs::write(&outside, "").unwrap();
        symlink(home.path(), folder.join("link")).unwrap();
        let names = ["../kept".into(), "link/kept".into(), outside.clone()];
        let manifest = Manifest { sha256: names.map(|name| (name, digest(b""))).into() };
        fs::write(folder.join(MANIFEST_FILE), serde_json::to_vec(&manifest).unwrap()).unwrap();
        artifacts(&["a"], "").write(&folder).unwrap();
        assert!(outside.exists());
    }
}
