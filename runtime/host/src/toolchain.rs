//! The C compiler, and how it turns sources into a shared library.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, io, thread};

use tosac_manifest::{Error, Library, Result, System, Triple, bail, error};

/// Every build takes these, whatever the processor.
pub const COMMON_FLAGS: &[&str] = &["-O2", "-fno-fast-math", "-ffp-contract=off", "-fno-math-errno"];

const LIBRARY_FLAGS: &[&str] = &["-std=c99", "-fPIC", "-pthread", "-pipe"];
/// A memory can be shared only by code that says it knows of threads.
const WEBASSEMBLY_FLAGS: &[&str] =
    &["-msimd128", "-matomics", "-mbulk-memory", "-mmutable-globals", "-msign-ext", "-mnontrapping-fptoint"];
/// The C library is not built for threads, but they call only functions of it that keep no state.
const WEBASSEMBLY_LINKING: &[&str] = &[
    "-mexec-model=reactor",
    "-s",
    "-Wl,--import-memory,--shared-memory,--max-memory=4294901760,--export=__stack_pointer",
    "-Wl,-z,stack-size=1048576",
];
const CLANG_WEBASSEMBLY_LINKING: &[&str] = &["-Wl,--no-check-features,--stack-first"];
/// Older ones lack relaxed SIMD.
const MODERN_CLANGS: std::ops::Range<u32> = 17..40;
const SHOWN_LINES: usize = 12;
const BUILT_FILE: &str = "tosac-built";
const POLL: Duration = Duration::from_millis(1);
const OLDEST_GLIBC: &str = "2.17";
const GET_ZIG: &str = "pip install 'tosac[toolchain]'";

static ZIG: OnceLock<PathBuf> = OnceLock::new();

/// Names the program `zig`, which builds for other systems, and for this one if it has no `cc`. The first call counts.
/// Without one, it is looked for on `PATH`.
pub fn set_zig(program: PathBuf) {
    ZIG.get_or_init(|| program);
}

fn zig_program() -> PathBuf {
    ZIG.get().cloned().unwrap_or("zig".into())
}

/// Is told again and again how many of a build's steps are done, and of how many. An error stops the build.
pub type Progress<'a> = &'a dyn Fn(usize, usize) -> Result<()>;

/// A source, and the options that turn on its processor's instructions.
pub(crate) type Unit = (String, Vec<String>);

pub struct Toolchain {
    program: PathBuf,
    /// Those that `CC` gives it.
    options: Vec<String>,
    /// Zig is always told its target, or it would use all that this processor has.
    zig_target: Option<Triple>,
    version: Vec<u8>,
    /// If it builds WebAssembly, what its linker needs besides [`WEBASSEMBLY_LINKING`].
    webassembly_linking: Option<&'static [&'static str]>,
}

impl Toolchain {
    /// For this machine: `CC`, or else `cc`, or else Zig. For a triple: Zig, or else this machine's if it is of that kind.
    pub fn find(library: Library) -> Result<Self> {
        let words: Vec<String> = env::var("CC").unwrap_or_default().split_whitespace().map(Into::into).collect();
        let missing = |program: &str, cause: io::Error| error!(System: "cannot run the C compiler {program:?}: {cause}; install gcc or clang, name one in CC, or leave that unset and {GET_ZIG}");
        match (library, words.split_first()) {
            (Library::Native, Some((program, options))) => {
                Self::probe(program.into(), options.into(), None).map_err(|cause| missing(program, cause))
            }
            (Library::Native, None) => Self::probe("cc".into(), Vec::new(), None).or_else(|cause| {
                Triple::native().ok().and_then(|triple| Self::zig(triple).ok()).ok_or_else(|| missing("cc", cause))
            }),
            (Library::For(triple), _) => Self::zig(triple).or_else(|cause| match Triple::native() {
                Ok(own) if own == triple => Self::find(Library::Native),
                _ => bail!(System: "a library for {triple} is built with Zig, which cannot be run: {cause}; {GET_ZIG}, or put zig on PATH"),
            }),
        }
    }

    /// The newest Clang, or else Zig.
    pub fn for_webassembly() -> Result<Self> {
        let names = MODERN_CLANGS.rev().map(|version| format!("clang-{version}")).chain(["clang".into()]);
        let probe = |program: PathBuf, command: Option<&str>, linking| {
            let options = command.into_iter().chain(["--target=wasm32-wasi"]).map(Into::into).collect();
            Some(Self { webassembly_linking: Some(linking), ..Self::probe(program, options, None).ok()? })
        };
        let mut clangs = names.filter_map(|name| probe(name.into(), None, CLANG_WEBASSEMBLY_LINKING));
        let zig = || probe(zig_program(), Some("cc"), WEBASSEMBLY_FLAGS);
        clangs.find(Self::has_wasi_library).or_else(zig).ok_or_else(|| {
            error!(System: "WebAssembly is built with Zig or Clang, and there is neither: {GET_ZIG}, or install clang, lld, wasi-libc and Clang's runtime for wasm32")
        })
    }

    fn has_wasi_library(&self) -> bool {
        let answer = Command::new(&self.program).args(&self.options).arg("-print-libgcc-file-name").output();
        answer.is_ok_and(|answer| Path::new(String::from_utf8_lossy(&answer.stdout).trim()).exists())
    }

    /// What each module's name ends with, and its options. A Clang that lacks relaxed SIMD builds both without it.
    pub(crate) fn webassembly_variants(&self) -> [(&'static str, Vec<String>); 2] {
        let text = String::from_utf8_lossy(&self.version);
        let major = text.split_once("version ").and_then(|(_, rest)| rest.split('.').next()?.parse().ok());
        let relaxed = major.is_some_and(|major: u32| major >= MODERN_CLANGS.start).then_some("-mrelaxed-simd");
        [("", None), ("_relaxed", relaxed)]
            .map(|(ending, more)| (ending, WEBASSEMBLY_FLAGS.iter().copied().chain(more).map(Into::into).collect()))
    }

    fn zig(target: Triple) -> io::Result<Self> {
        Self::probe(zig_program(), Vec::new(), Some(target))
    }

    fn probe(program: PathBuf, options: Vec<String>, zig_target: Option<Triple>) -> io::Result<Self> {
        // A relative path is the user's, not the scratch folder's.
        let program = if program.components().count() > 1 { std::path::absolute(program)? } else { program };
        let question = if zig_target.is_some() { "version" } else { "--version" };
        let answer = Command::new(&program).args(&options).arg(question).stdin(Stdio::null()).output()?;
        Ok(Self { program, options, zig_target, version: answer.stdout, webassembly_linking: None })
    }

    /// All that decides what it makes of a source.
    pub(crate) fn identity(&self) -> String {
        let Self { program, options, zig_target, version, .. } = self;
        format!("{program:?} {options:?} {zig_target:?} {version:?} {COMMON_FLAGS:?} {LIBRARY_FLAGS:?}")
    }

    /// Builds the units in `folder`, and gives the library, which is to be stored as `file_name`.
    pub(crate) fn build(&self, folder: &Path, units: &[Unit], file_name: &str, progress: Progress) -> Result<Vec<u8>> {
        let objects: Vec<String> = (0..units.len()).map(|position| format!("{position}.o")).collect();
        let compile = |((source, flags), object): (&Unit, &String)| {
            let mut command = self.command(folder, flags);
            let own_flags = if self.webassembly_linking.is_some() { &["-std=c99"] } else { LIBRARY_FLAGS };
            command.args(COMMON_FLAGS).args(own_flags).args(["-c", &format!("./{source}"), "-o", object]);
            command
        };
        let steps = units.len() + 1;
        self.run_all(folder, units.iter().zip(&objects).map(compile), &|done| progress(done, steps))?;
        let mut link = self.command(folder, &[]);
        link.args(if self.webassembly_linking.is_some() { WEBASSEMBLY_LINKING } else { &["-shared", "-pthread"] });
        link.args(["-o", BUILT_FILE]).args(&objects).arg("-lm");
        match self.zig_target.or(Triple::native().ok()).map(|triple| triple.system) {
            _ if let Some(own) = self.webassembly_linking => link.args(own),
            // Binding to the library's own symbols keeps a name such as `aio_init` from meaning the system's.
            Some(System::Linux | System::Musl) => link.arg("-Wl,-Bsymbolic").arg(format!("-Wl,-soname,{file_name}")),
            Some(System::Macos) => link.arg(format!("-Wl,-install_name,@rpath/{file_name}")),
            Some(System::Windows) | None => &mut link,
        };
        self.run_all(folder, [link].into_iter(), &|_| progress(units.len(), steps))?;
        fs::read(folder.join(BUILT_FILE))
            .map_err(|cause| error!(System: "the C compiler {:?} left no library: {cause}", self.program))
    }

    fn command(&self, folder: &Path, flags: &[String]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.options).current_dir(folder).stdin(Stdio::null()).stdout(Stdio::null());
        // Zig would keep every object for good.
        command.env("ZIG_LOCAL_CACHE_DIR", folder.join("zig-cache"));
        let Some(triple) = self.zig_target else {
            command.args(flags);
            return command;
        };
        let glibc = if triple.system == System::Linux { format!(".{OLDEST_GLIBC}") } else { String::new() };
        command.args(["cc", "-target", &format!("{triple}{glibc}"), &zig_processor(flags), "-s"]);
        command
    }

    /// One for each core at a time.
    fn run_all(
        &self,
        folder: &Path,
        mut commands: impl Iterator<Item = Command>,
        progress: &dyn Fn(usize) -> Result<()>,
    ) -> Result<()> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let (mut running, mut done) = (Vec::<Job>::new(), 0);
        loop {
            for mut command in commands.by_ref().take(cores - running.len()) {
                let log = folder.join(format!("{}.log", done + running.len()));
                let child = File::create(&log).and_then(|log| command.stderr(log).spawn());
                running.push(Job { child: child.map_err(|cause| self.cannot_run(cause))?, log });
            }
            if running.is_empty() {
                return Ok(());
            }
            thread::sleep(POLL);
            progress(done)?;
            for mut job in std::mem::take(&mut running) {
                match job.child.try_wait().map_err(|cause| self.cannot_run(cause))? {
                    None => running.push(job),
                    Some(status) if status.success() => done += 1,
                    Some(status) => {
                        let complaint = fs::read(&job.log).unwrap_or_default();
                        let complaint = String::from_utf8_lossy(&complaint);
                        let lines: String =
                            complaint.lines().take(SHOWN_LINES).map(|line| format!("\n{line}")).collect();
                        bail!(System: "the C compiler {:?} failed ({status}){lines}", self.program)
                    }
                }
            }
        }
    }

    fn cannot_run(&self, cause: io::Error) -> Error {
        error!(System: "cannot run the C compiler {:?}: {cause}", self.program)
    }
}

/// Zig's spelling of GCC's options, such as `-mavx2` or `-march=armv8.2-a+dotprod`.
fn zig_processor(flags: &[String]) -> String {
    let features = flags.iter().map(|flag| match flag.strip_prefix("-march=arm") {
        Some(architecture) => architecture.replace('.', "_").replace('-', "").replace("+fp16", "+fullfp16"),
        None => flag.trim_start_matches("-m").into(),
    });
    features.fold("-mcpu=baseline".into(), |all, feature| all + "+" + &feature)
}

/// A run of the compiler, which does not outlive a build that fails.
struct Job {
    child: Child,
    log: PathBuf,
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
