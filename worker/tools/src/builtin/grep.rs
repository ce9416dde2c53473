//! `grep`: matching lines in path order, however many threads found them.
//!
//! Lines are matched after masking, so no series of patterns can spell out a secret.

use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch, sinks};
use orch_base::text::plural;
use parking_lot::Mutex;
use regex::Regex;
use serde::Deserialize;

use super::Answer;
use super::anchor::{Gutter, Lines};
use super::error::{ToolError, shown};
use super::files::{Bounds, Files};
use super::text::{Head, MAX_WHOLE_BYTES, MaskedText};
use super::walk::{Entry, Omissions, PathFilter, Walk};

const MAX_SHOWN: usize = 200;
/// The search ends with the file that brings it to this many matching lines.
const MAX_COUNTED: usize = 2_000;
/// How many files are named among those with matches that are not shown.
const MAX_NAMED: usize = 10;
const LINE_BYTES: usize = 300;
const MAX_CONTEXT_LINES: usize = 30;

/// Files are handed to threads in batches. Each file in one holds its folder open.
const BATCH_FILES: usize = 16;
/// A search that ends within this many batches starts no thread.
const BATCHES_ALONE: usize = 32;
const MAX_THREADS: usize = 8;

#[derive(Deserialize)]
pub(super) struct Grep {
    pattern: String,
    #[serde(default)]
    path: String,
    glob: Option<String>,
    #[serde(default)]
    context: usize,
}

pub(super) fn grep(
    files: &Files,
    args: Grep,
    bounds: &Bounds,
    gutter: Gutter,
) -> Result<Answer, ToolError> {
    let pattern = Pattern::new(&args.pattern)?;
    let filter = args.glob.as_deref().map(PathFilter::new).transpose()?;
    let (start, kind) = files.readable(&args.path)?;
    let (context, counted) = (args.context.min(MAX_CONTEXT_LINES), AtomicUsize::new(0));
    let search = Search { files, bounds, gutter, pattern: &pattern, context, counted };
    let unreachable = |error| files.unreachable(&start, error);

    let text = if kind.is_dir() {
        let mut walk = Walk::new(files, &start).map_err(unreachable)?;
        let outcomes = search.all(walk.by_ref().filter(|entry| {
            entry.kind.is_file() && filter.as_ref().is_none_or(|f| f.keeps(&entry.path, &start))
        }));
        report(outcomes, walk.omissions, bounds.room())
    } else {
        let head = Head::read(files.open(&start, kind)?).map_err(unreachable)?;
        if head.encoding.is_none() {
            let path = shown(&start.named);
            return Err(ToolError::Failed(format!("`{path}` is binary, so it is not searched.")));
        }
        let hits =
            search.file(head, &pattern.matcher, &mut search.searcher()).map_err(unreachable)?;
        let outcomes = Outcomes { has_searched: true, files: vec![(start.real.clone(), Ok(hits))] };
        report(outcomes, Omissions::default(), bounds.room())
    };
    bounds.check()?;
    let note =
        if pattern.is_plain { "\n[Not a valid regex, so searched as plain text.]" } else { "" };
    Ok(Answer::about(start.real, text + note))
}

struct Pattern {
    source: String,
    is_plain: bool,
    matcher: RegexMatcher,
    /// Finds the place within a long line. Few searches need it.
    locator: OnceLock<Option<Regex>>,
}

impl Pattern {
    fn new(text: &str) -> Result<Self, ToolError> {
        let build = |source: String, is_plain| {
            let mut builder = RegexMatcherBuilder::new();
            builder.multi_line(true).crlf(true).line_terminator(Some(b'\n'));
            let matcher = builder.build(&source)?;
            Ok(Self { source, is_plain, matcher, locator: OnceLock::new() })
        };
        // An invalid regex such as `parse(` is searched literally, unless it looks like a regex.
        let is_meant_as_regex = ["\\", "|", "(?", ".*"].iter().any(|sign| text.contains(sign));
        build(text.to_owned(), false)
            .or_else(
                |error| {
                    if is_meant_as_regex { Err(error) } else { build(regex::escape(text), true) }
                },
            )
            .map_err(|error: grep_regex::Error| {
                ToolError::Failed(format!(
                    "Bad pattern: {error}\nA match lies within one line, there is no look-around, \
                     and a literal ( [ or {{ needs a backslash."
                ))
            })
    }

    /// The line, or the part of it around its first match.
    fn excerpt(&self, line: &str) -> String {
        let line = line.trim_end_matches(['\r', '\n']);
        if line.len() <= LINE_BYTES {
            return line.to_owned();
        }
        let locator = self.locator.get_or_init(|| Regex::new(&self.source).ok());
        let at = locator.as_ref().and_then(|regex| regex.find(line)).map_or(0, |hit| hit.start());
        let start = line.floor_char_boundary(at.saturating_sub(LINE_BYTES / 3));
        let end = line.floor_char_boundary(start + LINE_BYTES);
        let dots = |is_cut| if is_cut { "…" } else { "" };
        [dots(start > 0), &line[start..end], dots(end < line.len())].concat()
    }
}

struct Hit {
    number: u64,
    anchor: Option<String>,
    text: String,
    is_context: bool,
}

#[derive(Default)]
struct Hits {
    lines: Vec<Hit>,
    /// Of the lines that match.
    count: usize,
}

struct Collector<'a> {
    hits: &'a mut Hits,
    pattern: &'a Pattern,
}

impl Collector<'_> {
    fn add(&mut self, number: Option<u64>, line: &[u8], is_context: bool) -> io::Result<bool> {
        if let Some(number) = number.filter(|_| self.hits.count < MAX_SHOWN) {
            let text = self.pattern.excerpt(&String::from_utf8_lossy(line));
            self.hits.lines.push(Hit { number, anchor: None, text, is_context });
        }
        self.hits.count += usize::from(!is_context);
        Ok(self.hits.count < MAX_COUNTED)
    }
}

impl Sink for Collector<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        self.add(line.line_number(), line.bytes(), false)
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        self.add(line.line_number(), line.bytes(), true)
    }
}

#[derive(Default)]
struct Outcomes {
    has_searched: bool,
    /// Those that had a match, or could not be read.
    files: Vec<(PathBuf, io::Result<Hits>)>,
}

struct Search<'a> {
    files: &'a Files,
    bounds: &'a Bounds,
    gutter: Gutter,
    pattern: &'a Pattern,
    context: usize,
    counted: AtomicUsize,
}

impl Search<'_> {
    /// Every batch that is begun is finished, so what was searched is a prefix of `entries`.
    fn all(&self, entries: impl Iterator<Item = Entry> + Send) -> Outcomes {
        let entries = Mutex::new(entries.fuse());
        let outcomes = Mutex::default();
        let work = |batches| self.work(&entries, &outcomes, batches);
        if work(BATCHES_ALONE) {
            let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
            thread::scope(|scope| {
                for _ in 1..threads {
                    if let Err(error) =
                        thread::Builder::new().spawn_scoped(scope, || work(usize::MAX))
                    {
                        tracing::debug!("searching with fewer threads: {error}");
                    }
                }
                work(usize::MAX);
            });
        }
        std::mem::take(&mut outcomes.lock())
    }

    fn searcher(&self) -> Searcher {
        let mut builder = SearcherBuilder::new();
        builder.before_context(self.context).after_context(self.context);
        builder.bom_sniffing(false).heap_limit(Some(4 * MAX_WHOLE_BYTES)).build()
    }

    /// Whether files may be left after these `batches`.
    fn work(
        &self,
        entries: &Mutex<impl Iterator<Item = Entry>>,
        outcomes: &Mutex<Outcomes>,
        batches: usize,
    ) -> bool {
        // Each thread clones the matcher, to avoid contention on its cache.
        let (matcher, mut searcher) = (self.pattern.matcher.clone(), self.searcher());
        for _ in 0..batches {
            if self.counted.load(Ordering::Relaxed) >= MAX_COUNTED || self.bounds.check().is_err() {
                return false;
            }
            let batch: Vec<_> = entries.lock().by_ref().take(BATCH_FILES).collect();
            if batch.is_empty() {
                return false;
            }
            outcomes.lock().has_searched = true;
            for entry in batch {
                let head = entry.open().and_then(Head::read);
                let hits = head.and_then(|head| self.file(head, &matcher, &mut searcher));
                match &hits {
                    Ok(Hits { count: 0, .. }) => continue,
                    Ok(hits) => drop(self.counted.fetch_add(hits.count, Ordering::Relaxed)),
                    Err(_) => {}
                }
                outcomes.lock().files.push((entry.path, hits));
            }
        }
        true
    }

    fn file(
        &self,
        mut head: Head,
        matcher: &RegexMatcher,
        searcher: &mut Searcher,
    ) -> io::Result<Hits> {
        let mut hits = Hits::default();
        let Some(encoding) = head.encoding else { return Ok(hits) };
        let collect = Collector { hits: &mut hits, pattern: self.pattern };
        // Masking costs more than searching, so it is spent only on files that may match.
        let mut may_match = false;
        let notice = sinks::Bytes(|_, _| {
            may_match = true;
            Ok(false)
        });
        if let Some(rest) = &mut head.rest {
            if encoding.is_utf8() {
                let reader = Cancellable(head.bytes.as_slice().chain(&mut *rest), self.bounds);
                // On an error, fall through: the search below reports it or handles it.
                if searcher.search_reader(matcher, reader, notice).is_ok() && !may_match {
                    return Ok(hits);
                }
                rest.seek(SeekFrom::Start(head.bytes.len() as u64))?;
            }
            let text = head.into_text(encoding, &self.files.masker);
            let reader = PieceReader { text, piece: Cursor::default(), bounds: self.bounds };
            searcher.search_reader(matcher, reader, collect)?;
            return Ok(hits);
        }
        let text = encoding.decode(&head.bytes).text;
        searcher.search_slice(matcher, text.as_bytes(), notice)?;
        if may_match {
            searcher.search_slice(matcher, self.files.masker.mask(&text).as_bytes(), collect)?;
            if let Some(document) = self.gutter.document(&head, &self.files.masker) {
                let lines = Lines::new(document.view());
                for hit in &mut hits.lines {
                    hit.anchor = Some(lines.anchor(hit.number as usize - 1));
                }
            }
        }
        Ok(hits)
    }
}

struct Cancellable<'a, R>(R, &'a Bounds);

impl<R: Read> Read for Cancellable<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.check().map_err(io::Error::other)?;
        self.0.read(buffer)
    }
}

struct PieceReader<'a> {
    text: MaskedText,
    piece: Cursor<String>,
    bounds: &'a Bounds,
}

impl Read for PieceReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.position() == self.piece.get_ref().len() as u64 {
            self.bounds.check().map_err(io::Error::other)?;
            let Some(piece) = self.text.next_piece()? else { return Ok(0) };
            self.piece = Cursor::new(piece);
        }
        self.piece.read(buffer)
    }
}

fn report(mut outcomes: Outcomes, walked: Omissions, mut room: usize) -> String {
    outcomes.files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let (mut lines, mut unshown, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
    let (mut total, mut listed) = (0, 0);
    for (path, hits) in outcomes.files {
        let Ok(hits) = hits else {
            unreadable.push(path);
            continue;
        };
        let (path, before) = (shown(&path), listed);
        for Hit { number, anchor, text, is_context } in hits.lines {
            let mark = if is_context { '-' } else { ':' };
            let line = match anchor {
                Some(anchor) => format!("{path}{mark}{anchor}\t{text}"),
                None => format!("{path}{mark}{number}{mark}{text}"),
            };
            if !unshown.is_empty() || listed == MAX_SHOWN || line.len() >= room {
                break;
            }
            room -= line.len() + 1;
            lines.push(line);
            listed += usize::from(!is_context);
        }
        if let left @ 1.. = hits.count - (listed - before) {
            unshown.push(format!("{path} ({left})"));
        }
        total += hits.count;
        if total >= MAX_COUNTED {
            break;
        }
    }

    let is_complete = total < MAX_COUNTED;
    if total == 0 {
        // No count of files: any new file would change it, and so invalidate a cached result.
        let why = if outcomes.has_searched { "" } else { ": `path` and `glob` leave no file" };
        lines.push(format!("No matches{why}. Ignored and binary files are not searched."));
    } else if !unshown.is_empty() {
        let total = if is_complete { total.to_string() } else { format!("at least {total}") };
        let mut named = unshown[..unshown.len().min(MAX_NAMED)].join(", ");
        if unshown.len() > MAX_NAMED {
            named += &format!(" and {}", plural(unshown.len() - MAX_NAMED, "other file"));
        }
        lines.push(format!(
            "[{listed} of {total} matching lines shown. More in {named}. Narrow `pattern`, `path` \
             or `glob`.]"
        ));
    }
    // How far the walk of a search that ended early had got depends on the threads.
    let mut omissions = if is_complete { walked } else { Omissions::default() };
    omissions.unreadable.extend(unreadable);
    lines.join("\n") + &omissions.notes()
}
