//! Reads refs and objects through one `git cat-file`, which stays running.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use super::{command_in, process};
use crate::environment::Environment;
use crate::platform::awake::AwakeTimer;
use crate::protocol::team::Oid;
use crate::runtime::locked;
use crate::{Error, Result};

/// Beyond this many commits, one run of git finds an ancestor sooner than a walk does.
const MAX_WALKED_COMMITS: usize = 200;

/// A repository's refs and objects. The process starts with the first question.
pub struct Objects {
    program: PathBuf,
    checkout: PathBuf,
    env: Environment,
    timeout: Duration,
    reader: Mutex<Option<CatFile>>,
}

pub struct Commit {
    pub parents: Vec<Oid>,
    pub message: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ObjectPart {
    Header,
    Content,
}

struct GitObject {
    id: Oid,
    size: u64,
    /// This is empty if only the header was asked for.
    content: Vec<u8>,
}

impl Objects {
    pub(super) fn new(
        program: &Path,
        checkout: &Path,
        env: &Environment,
        timeout: Duration,
    ) -> Self {
        Self {
            program: program.into(),
            checkout: checkout.into(),
            env: env.clone(),
            timeout,
            reader: Mutex::default(),
        }
    }

    /// `name` must have no newline.
    fn find(&self, name: &str, part: ObjectPart) -> Result<Option<GitObject>> {
        let mut slot = locked(&self.reader);
        let mut reader = match slot.take() {
            Some(reader) => reader,
            None => self.start()?,
        };
        // After a failure the reader is dropped, and the next question starts another.
        let object = reader.ask(name, part).map_err(|cause| {
            let checkout = self.checkout.display();
            Error::failed(format!("git cannot read {name} in {checkout}: {cause}"))
        })?;
        *slot = Some(reader);
        Ok(object)
    }

    fn require(&self, name: &str, part: ObjectPart) -> Result<GitObject> {
        let object = self.find(name, part)?;
        object.ok_or_else(|| Error::failed(format!("the repository no longer has {name}")))
    }

    fn start(&self) -> Result<CatFile> {
        let mut command = command_in(&self.program, &self.checkout, &self.env)?;
        command
            .args(["cat-file", "--batch-command"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = process::spawn(&mut command)?;
        let no_pipe = || Error::failed("internal error: git has no pipes");
        let input = child.stdin.take().ok_or_else(no_pipe)?;
        let pipe = child.stdout.take().ok_or_else(no_pipe)?;
        let timeout = self.timeout;
        Ok(CatFile {
            child,
            input,
            output: BufReader::new(TimedPipe { pipe, timeout }),
        })
    }

    pub fn resolve(&self, name: &str) -> Result<Option<Oid>> {
        let object = self.find(name, ObjectPart::Header)?;
        Ok(object.map(|object| object.id))
    }

    pub fn has(&self, id: &Oid) -> Result<bool> {
        Ok(self.resolve(id.as_str())?.is_some())
    }

    pub fn size(&self, id: &Oid) -> Result<u64> {
        Ok(self.require(id.as_str(), ObjectPart::Header)?.size)
    }

    /// Reads an object whole, so ask for the [`Self::size`] of a file first.
    pub fn content(&self, id: &Oid) -> Result<Vec<u8>> {
        Ok(self.require(id.as_str(), ObjectPart::Content)?.content)
    }

    /// A tree is its own tree.
    pub fn tree_of(&self, commit: &Oid) -> Result<Oid> {
        let name = format!("{commit}^{{tree}}");
        Ok(self.require(&name, ObjectPart::Header)?.id)
    }

    /// Returns `None` if the object is missing, or is no commit.
    pub fn find_commit(&self, id: &Oid) -> Result<Option<Commit>> {
        let Some(object) = self.find(id.as_str(), ObjectPart::Content)? else {
            return Ok(None);
        };
        let text = String::from_utf8_lossy(&object.content);
        if !text.starts_with("tree ") {
            return Ok(None);
        }

        let (headers, message) = text.split_once("\n\n").unwrap_or((&text, ""));
        let mut parents = Vec::new();
        for header in headers.lines() {
            if let Some(parent) = header.strip_prefix("parent ") {
                parents.push(parent.parse()?);
            }
        }
        let message = message.to_owned();
        Ok(Some(Commit { parents, message }))
    }

    pub fn commit(&self, id: &Oid) -> Result<Commit> {
        let commit = self.find_commit(id)?;
        commit.ok_or_else(|| Error::failed(format!("the repository no longer has {id}")))
    }

    /// Whether `earlier` is `later`, or is a short way down its first parents.
    pub(super) fn is_recent_ancestor(&self, earlier: &Oid, later: &Oid) -> Result<bool> {
        let mut id = later.clone();
        for _ in 0..MAX_WALKED_COMMITS {
            if id == *earlier {
                return Ok(true);
            }
            let parents = self.find_commit(&id)?.map(|commit| commit.parents);
            let Some(parent) = parents.unwrap_or_default().into_iter().next() else {
                break;
            };
            id = parent;
        }
        Ok(false)
    }
}

struct CatFile {
    child: Child,
    input: ChildStdin,
    output: BufReader<TimedPipe>,
}

impl CatFile {
    fn ask(&mut self, name: &str, part: ObjectPart) -> io::Result<Option<GitObject>> {
        let verb = match part {
            ObjectPart::Header => "info",
            ObjectPart::Content => "contents",
        };
        self.input
            .write_all(format!("{verb} {name}\n").as_bytes())?;

        let mut header = String::new();
        self.output.read_line(&mut header)?;
        if header.ends_with(" missing\n") {
            return Ok(None);
        }
        let words: Vec<&str> = header.split_whitespace().collect();
        let [id, _kind, size] = words[..] else {
            return Err(io::Error::other("git cat-file has given no answer"));
        };
        let mut object = GitObject {
            id: id.parse().map_err(io::Error::other)?,
            size: size.parse().map_err(io::Error::other)?,
            content: Vec::new(),
        };

        if part == ObjectPart::Content {
            // A newline follows the content.
            object.content = vec![0; object.size as usize + 1];
            self.output.read_exact(&mut object.content)?;
            object.content.pop();
        }
        Ok(Some(object))
    }
}

impl Drop for CatFile {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A pipe whose reads fail if nothing comes in time.
struct TimedPipe {
    pipe: ChildStdout,
    timeout: Duration,
}

impl Read for TimedPipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut timer = AwakeTimer::start();
        while process::readable(&[&self.pipe])? != [true] {
            if timer.elapsed() > self.timeout {
                return Err(process::timed_out(self.timeout));
            }
        }
        self.pipe.read(buffer)
    }
}
