//! Updates a few entries of an index in place, where git would write all of them again.
//!
//! An entry holds its file's times and inode. If those are stale, commands such as `git diff-index`
//! and `git apply --index` take a restored file for a changed one. The format is version 2 of
//! `gitformat-index`, which orch has git write.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use sha1::{Digest, Sha1};
use sha2::Sha256;

use super::disk;
use super::watch::Paths;
use crate::{At, Result};

const SIGNATURE: &[u8] = b"DIRC\0\0\0\x02";
const HEADER_BYTES: usize = 12;
const STAT_BYTES: usize = 40;
const FLAG_BYTES: usize = 2;
const SHA1_BYTES: usize = 20;

/// Records the files now at `paths`, whose content must be that of their entries, in `index` and in
/// its exact `copy`. `id_bytes` is the length of an object id.
pub(super) fn refresh(
    index: &Path,
    copy: &Path,
    id_bytes: usize,
    tree: &Path,
    paths: &Paths,
) -> Result<()> {
    let mut content = fs::read(index).at("read", index)?;
    let mut names: Vec<_> = paths.iter().map(|path| path.as_os_str().as_bytes()).collect();
    names.sort_unstable();
    let entries = find(&content, id_bytes, &names).ok_or(io::ErrorKind::InvalidData.into());
    let mut changed = Vec::new();
    for (offset, name) in entries.at("read", index)? {
        let file = tree.join(std::ffi::OsStr::from_bytes(name));
        if let Some(found) = disk::metadata(&file)?.filter(|found| !found.is_dir()) {
            write_stat(&mut content[offset..offset + STAT_BYTES], &found);
            changed.push(offset..offset + STAT_BYTES);
        }
    }
    // Git skips the checksum, but libgit2 and JGit do not.
    let (length, end) = (content.len(), content.len() - id_bytes);
    let (body, checksum) = content.split_at_mut(end);
    match id_bytes {
        SHA1_BYTES => checksum.copy_from_slice(&Sha1::digest(body)),
        _ => checksum.copy_from_slice(&Sha256::digest(body)),
    }
    changed.push(end..length);
    for path in [index, copy] {
        let file = File::options().write(true).open(path).at("write", path)?;
        for part in &changed {
            file.write_all_at(&content[part.clone()], part.start as u64).at("write", path)?;
        }
    }
    Ok(())
}

/// The offsets of the entries with these `names`, which are sorted. `None` if it is no such index.
fn find<'a>(index: &[u8], id_bytes: usize, names: &[&'a [u8]]) -> Option<Vec<(usize, &'a [u8])>> {
    let count = u32::from_be_bytes(*index.strip_prefix(SIGNATURE)?.first_chunk()?);
    let (fixed, mut offset, mut found) =
        (STAT_BYTES + id_bytes + FLAG_BYTES, HEADER_BYTES, Vec::new());
    for _ in 0..count {
        let rest = index.get(offset + fixed..)?;
        let name = &rest[..memchr::memchr(0, rest)?];
        found.extend(names.binary_search(&name).map(|position| (offset, names[position])));
        offset += (fixed + name.len() + 1).next_multiple_of(8);
    }
    (offset + id_bytes <= index.len()).then_some(found)
}

/// Each number is cut to 32 bits. The mode, which comes seventh, is git's own and stays.
fn write_stat(entry: &mut [u8], file: &Metadata) {
    let times = [file.ctime(), file.ctime_nsec(), file.mtime(), file.mtime_nsec()]
        .map(|it| Some(it as u32));
    let (place, size) = ([file.dev(), file.ino()].map(|it| Some(it as u32)), file.size() as u32);
    let numbers = times.into_iter().chain(place).chain([
        None,
        Some(file.uid()),
        Some(file.gid()),
        Some(size),
    ]);
    for (field, number) in entry.as_chunks_mut::<4>().0.iter_mut().zip(numbers) {
        *field = number.map_or(*field, u32::to_be_bytes);
    }
}
