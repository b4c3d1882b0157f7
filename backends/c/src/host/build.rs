//! Builds a folder's sources into a shared library, which is kept in the user's cache.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, fs, thread};

use sha2::{Digest, Sha256};
use tosac_cache::Cache;
use tosac_manifest::{Error, Manifest, Result};

use crate::folder::{COMMON_FLAGS, POOL_HEADER, POOL_SOURCE};
use crate::{Cpu, Name};

const LIBRARY_FLAGS: &[&str] = &["-std=c99", "-fPIC", "-pthread", "-pipe"];
const SHOWN_LINES: usize = 12;

pub(super) fn shared_library(folder: &Path, manifest: &Manifest) -> Result<PathBuf> {
    let Some(build) = &manifest.build else {
        return Err(Error(format!("{} was compiled for {}, not for c", folder.display(), manifest.target)));
    };
    if !Cpu::from_name(&build.cpu).is_ok_and(|cpu| cpu.runs_here()) {
        return Err(Error(format!(
            "{} was compiled for {}, which this processor is not: compile the model here, or with --cpu portable",
            folder.display(),
            build.cpu
        )));
    }
    let name = Name::new(&manifest.name).map_err(|cause| Error(format!("the folder is damaged: {cause}")))?;
    let compiler = Compiler::from_environment();
    let flags: Vec<&str> =
        [COMMON_FLAGS, LIBRARY_FLAGS].concat().into_iter().chain(build.flags.iter().map(String::as_str)).collect();
    let mut files = read_code(folder, manifest)?;
    files.push((HOST_FILE.into(), host_source(&name).into_bytes()));

    let version = compiler.run(Path::new("."), &["--version"])?;
    let mut key = Sha256::new();
    let settings = format!("{:?} {flags:?} {:?} {}", compiler.words, build.sources, env::consts::ARCH);
    let contents = files.iter().flat_map(|(file, text)| [file.as_bytes(), text]);
    for part in [settings.as_bytes(), &version].into_iter().chain(contents) {
        key.update(part.len().to_le_bytes());
        key.update(part);
    }
    let (cache, key) = (Cache::open("builds")?, format!("{:x}.so", key.finalize()));
    if let Some(library) = cache.get(&key) {
        return Ok(library);
    }
    let scratch = cache.scratch()?;
    (files.iter().try_for_each(|(file, text)| fs::write(scratch.path().join(file), text)))
        .map_err(|cause| Error(format!("cannot write to {}: {cause}", scratch.path().display())))?;
    let sources: Vec<String> =
        build.sources.iter().rev().chain([&HOST_FILE.into()]).map(|file| format!("./{file}")).collect();
    compiler.build(scratch.path(), &sources, &flags)?;
    cache.adopt(&key, &scratch.path().join(BUILT_FILE))
}

/// No [`Name`] has a hyphen, so these are no files of a folder.
const HOST_FILE: &str = "tosac-host.c";
const BUILT_FILE: &str = "tosac-built.so";

/// The glue, after this release's own pool.
fn host_source(name: &Name) -> String {
    let pool = POOL_SOURCE.replace("#include \"model_pool.h\"", POOL_HEADER);
    name.apply(&(pool + include_str!("../../templates/host.c")))
}

/// The sources and headers at the top of the folder.
fn read_code(folder: &Path, manifest: &Manifest) -> Result<Vec<(String, Vec<u8>)>> {
    let code =
        manifest.files.iter().filter(|file| !file.contains('/') && (file.ends_with(".c") || file.ends_with(".h")));
    code.map(|file| Ok((file.clone(), manifest.read_file(folder, file)?))).collect()
}

struct Compiler {
    /// The program, and any options that `CC` gives it.
    words: Vec<String>,
}

impl Compiler {
    fn from_environment() -> Self {
        let words: Vec<String> = env::var("CC").unwrap_or_default().split_whitespace().map(Into::into).collect();
        Self { words: if words.is_empty() { vec!["cc".into()] } else { words } }
    }

    fn run(&self, folder: &Path, arguments: &[&str]) -> Result<Vec<u8>> {
        let name = &self.words[0];
        let no_compiler = |cause| {
            Error(format!("cannot run the C compiler {name:?}: {cause}; install gcc or clang, or name one in CC"))
        };
        // A relative path is the user's, not the scratch folder's.
        let program = if name.contains('/') { std::path::absolute(name).map_err(no_compiler)? } else { name.into() };
        let mut command = Command::new(program);
        command.args(&self.words[1..]).args(arguments).current_dir(folder).stdin(Stdio::null());
        let output = command.output().map_err(no_compiler)?;
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr);
            let lines: String = complaint.lines().take(SHOWN_LINES).map(|line| format!("\n{line}")).collect();
            return Err(Error(format!("the C compiler {name:?} failed ({}){lines}", output.status)));
        }
        Ok(output.stdout)
    }

    fn build(&self, folder: &Path, sources: &[String], flags: &[&str]) -> Result<()> {
        let objects: Vec<String> = (0..sources.len()).map(|position| format!("{position}.o")).collect();
        let queue = Mutex::new(sources.iter().zip(&objects));
        let work = || {
            while let Some((source, object)) = queue.lock().ok().and_then(|mut queue| queue.next()) {
                self.run(folder, &[flags, &["-c", source, "-o", object]].concat())?;
            }
            Ok(())
        };
        let jobs = thread::available_parallelism().map_or(1, usize::from).min(sources.len());
        thread::scope(|scope| {
            let workers: Vec<_> = (0..jobs).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .try_for_each(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })?;
        let objects: Vec<&str> = objects.iter().map(String::as_str).collect();
        // Binding to the library's own symbols keeps a name such as `aio_init` from meaning the system's.
        let binding: &[&str] = if cfg!(target_os = "linux") { &["-Wl,-Bsymbolic"] } else { &[] };
        self.run(folder, &[&["-shared", "-pthread", "-o", BUILT_FILE], binding, &objects, &["-lm"]].concat())?;
        Ok(())
    }
}
