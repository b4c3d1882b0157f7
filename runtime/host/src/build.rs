//! Builds a folder's sources into a shared library, which is kept in the user's cache.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, fs, thread};

use sha2::{Digest, Sha256};
use tosac_cache::Cache;
use tosac_manifest::{Build, Manifest, Name, Result, bail, error, processor};

/// Every build takes these, whatever the processor.
pub const COMMON_FLAGS: &[&str] = &["-O2", "-fno-fast-math", "-ffp-contract=off", "-fno-math-errno"];

pub const POOL_HEADER: &str = include_str!("../templates/model_pool.h");
pub const POOL_SOURCE: &str =
    concat!(include_str!("../templates/pool_system.c"), include_str!("../templates/model_pool.c"));

const LIBRARY_FLAGS: &[&str] = &["-std=c99", "-fPIC", "-pthread", "-pipe"];
const SHOWN_LINES: usize = 12;

pub(super) fn shared_library(folder: &Path, manifest: &Manifest) -> Result<PathBuf> {
    let Some(build) = &manifest.build else {
        bail!(Folder: "{} was compiled for {}, not for c", folder.display(), manifest.target);
    };
    if !build.variants.iter().any(processor::runs) {
        bail!(Device: "{} was compiled for {}, which this processor is not: compile the model here, or with --cpu portable",
            folder.display(),
            build.cpu);
    }
    let name = Name::new(&manifest.name).map_err(|cause| error!(Folder: "the folder is damaged: {cause}"))?;
    let compiler = Compiler::from_environment();
    let units = units(build);
    let mut files = read_code(folder, manifest)?;
    files.push((HOST_FILE.into(), host_source(&name).into_bytes()));

    let version = compiler.run(Path::new("."), &["--version"])?;
    let mut key = Sha256::new();
    let settings = format!("{:?} {units:?} {}", compiler.words, env::consts::ARCH);
    let contents = files.iter().flat_map(|(file, text)| [file.as_bytes(), text]);
    for part in [settings.as_bytes(), &version].into_iter().chain(contents) {
        key.update(part.len().to_le_bytes());
        key.update(part);
    }
    let (cache, key) = (Cache::open("builds")?, format!("{:x}.so", key.finalize()));
    // The system's loader maps a library as its header says, so one that is cut off would crash the process.
    if let Some((library, _)) = cache.get_checked(&key) {
        return Ok(library);
    }
    let scratch = cache.scratch()?;
    (files.iter().try_for_each(|(file, text)| fs::write(scratch.path().join(file), text)))
        .map_err(|cause| error!(System: "cannot write to {}: {cause}", scratch.path().display()))?;
    compiler.build(scratch.path(), &units)?;
    let library = fs::read(scratch.path().join(BUILT_FILE))
        .map_err(|cause| error!(System: "the C compiler {:?} left no library: {cause}", compiler.words[0]))?;
    cache.put_checked(&key, &library)
}

/// The compiler's arguments for each source. A variant for another architecture is built as plain C.
fn units(build: &Build) -> Vec<Vec<String>> {
    let unit = |source: &String| {
        let common = COMMON_FLAGS.iter().chain(LIBRARY_FLAGS).map(|&flag| flag.to_owned());
        let own = build.flags_for(source).iter().filter(|flag| processor::is_of_this_architecture(flag));
        common.chain(own.cloned()).chain(["-c".into(), format!("./{source}")]).collect()
    };
    build.sources.iter().rev().chain([&HOST_FILE.into()]).map(unit).collect()
}

/// No [`Name`] has a hyphen, so these are no files of a folder.
const HOST_FILE: &str = "tosac-host.c";
const BUILT_FILE: &str = "tosac-built.so";

/// The glue, after this release's own pool.
fn host_source(name: &Name) -> String {
    let pool = POOL_SOURCE.replace("#include \"model_pool.h\"", POOL_HEADER);
    name.apply(&(pool + include_str!("../templates/host.c")))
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
        let no_compiler = |cause| error!(System: "cannot run the C compiler {name:?}: {cause}; install gcc or clang, or name one in CC");
        // A relative path is the user's, not the scratch folder's.
        let program = if name.contains('/') { std::path::absolute(name).map_err(no_compiler)? } else { name.into() };
        let mut command = Command::new(program);
        command.args(&self.words[1..]).args(arguments).current_dir(folder).stdin(Stdio::null());
        let output = command.output().map_err(no_compiler)?;
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr);
            let lines: String = complaint.lines().take(SHOWN_LINES).map(|line| format!("\n{line}")).collect();
            bail!(System: "the C compiler {name:?} failed ({}){lines}", output.status);
        }
        Ok(output.stdout)
    }

    fn build(&self, folder: &Path, units: &[Vec<String>]) -> Result<()> {
        let objects: Vec<String> = (0..units.len()).map(|position| format!("{position}.o")).collect();
        let queue = Mutex::new(units.iter().zip(&objects));
        let work = || {
            while let Some((unit, object)) = queue.lock().ok().and_then(|mut queue| queue.next()) {
                self.run(folder, &unit.iter().map(String::as_str).chain(["-o", object]).collect::<Vec<_>>())?;
            }
            Ok(())
        };
        let jobs = thread::available_parallelism().map_or(1, usize::from).min(units.len());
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
