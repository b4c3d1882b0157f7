//! Builds a folder's sources into a shared library: for the user's cache, or for the folder itself.

use std::path::{Path, PathBuf};
use std::{env, io};

use sha2::{Digest, Sha256};
use tosac_cache::{Cache, Scratch};
use tosac_manifest::{Build, Library, Manifest, Name, Result, WEBASSEMBLY, bail, error, processor};

use crate::toolchain::{Progress, Toolchain, Unit};

pub const POOL_HEADER: &str = include_str!("../templates/model_pool.h");
pub const POOL_SOURCE: &str =
    concat!(include_str!("../templates/pool_system.c"), include_str!("../templates/model_pool.c"));
/// The interface that is the same for every model. Only a folder's own library has it.
pub const NET_SOURCE_FILE: &str = "shared/tosac_net.c";
/// The same with what a folder's ES module needs.
pub const WEB_SOURCE_FILE: &str = "shared/web.c";

/// No [`Name`] has a hyphen, so this is no file of a folder.
const HOST_FILE: &str = "tosac-host.c";

pub(crate) fn build_of<'a>(folder: &Path, manifest: &'a Manifest) -> Result<&'a Build> {
    match &manifest.build {
        Some(build) => Ok(build),
        None => bail!(Folder: "{} was compiled for {}, not for c", folder.display(), manifest.target),
    }
}

pub(crate) fn cached_library(folder: &Path, manifest: &Manifest, progress: Progress) -> Result<PathBuf> {
    let sources = Sources::read(folder, manifest, env::consts::ARCH, false)?;
    let toolchain = Toolchain::find(Library::Native)?;
    let mut key = Sha256::new();
    let settings = format!("{} {:?} {}", toolchain.identity(), sources.units, env::consts::ARCH);
    let contents = sources.files.iter().flat_map(|(file, text)| [file.as_bytes(), text]);
    for part in [settings.as_bytes()].into_iter().chain(contents) {
        key.update(part.len().to_le_bytes());
        key.update(part);
    }
    let (cache, key) = (Cache::open("builds")?, format!("{:x}.so", key.finalize()));
    // The system's loader maps a library as its header says, so one that is cut off would crash the process.
    if let Some((library, _)) = cache.get_checked(&key) {
        return Ok(library);
    }
    cache.put_checked(&key, &sources.build(&toolchain, &cache.scratch()?, &key, progress)?)
}

/// Builds a shared library into a folder, and lists it in `manifest`, which is then to be written again.
pub fn add_library(folder: &Path, manifest: &mut Manifest, library: Library, progress: Progress) -> Result<()> {
    let triple = library.triple()?;
    let sources = Sources::read(folder, manifest, triple.architecture.name(), true)?;
    let file = triple.library_file(&name_of(manifest)?);
    let scratch = Scratch::new(".tosac-", folder).map_err(unwritable(folder))?;
    let file_name = file.rsplit('/').next().unwrap_or_default();
    let built = sources.build(&Toolchain::find(library)?, &scratch, file_name, progress)?;
    write(folder, &file, &built)?;
    manifest.build.iter_mut().for_each(|build| drop(build.libraries.insert(triple.to_string(), file.clone())));
    Ok(())
}

/// Builds the two modules of a folder for WebAssembly, whose manifest is then to be written again.
pub fn add_webassembly(folder: &Path, manifest: &Manifest, progress: Progress) -> Result<()> {
    let (build, name, toolchain) = (build_of(folder, manifest)?, name_of(manifest)?, Toolchain::for_webassembly()?);
    let files = Sources::read(folder, manifest, WEBASSEMBLY, true)?.files;
    let mut sources = Sources { files, units: Vec::new() };
    for (position, (ending, flags)) in toolchain.webassembly_variants().into_iter().enumerate() {
        let all = build.sources.iter().rev().map(String::as_str).chain([WEB_SOURCE_FILE]);
        sources.units = all.map(|source| (source.into(), flags.clone())).collect();
        let (scratch, file) =
            (Scratch::new(".tosac-", folder).map_err(unwritable(folder))?, format!("{name}{ending}.wasm"));
        let built =
            sources.build(&toolchain, &scratch, &file, &|done, all| progress(position * all + done, 2 * all))?;
        write(folder, &file, &built)?;
    }
    Ok(())
}

pub(crate) fn name_of(manifest: &Manifest) -> Result<Name> {
    Name::new(&manifest.name).map_err(|cause| error!(Folder: "the folder is damaged: {cause}"))
}

struct Sources {
    files: Vec<(String, Vec<u8>)>,
    units: Vec<Unit>,
}

impl Sources {
    /// A variant for another architecture is built as plain C.
    fn read(folder: &Path, manifest: &Manifest, architecture: &str, with_net: bool) -> Result<Self> {
        let build = build_of(folder, manifest)?;
        let is_wanted = |file: &&String| !file.contains('/') || (with_net && file.starts_with("shared/"));
        let code = manifest.files.iter().filter(is_wanted).filter(|file| file.ends_with(".c") || file.ends_with(".h"));
        let mut files: Vec<_> =
            code.map(|file| Ok((file.clone(), manifest.read_file(folder, file)?))).collect::<Result<_>>()?;
        // The glue, after this release's own pool.
        let pool = POOL_SOURCE.replace("#include \"model_pool.h\"", POOL_HEADER);
        files.push((HOST_FILE.into(), name_of(manifest)?.apply(&(pool + include_str!("../templates/host.c"))).into()));
        let unit = |source: &String| {
            let own = build.flags_for(source).iter().filter(|flag| processor::architecture_of(flag) == architecture);
            (source.clone(), own.cloned().collect())
        };
        let added = files.iter().map(|(file, _)| file).filter(|&file| file == HOST_FILE || file == NET_SOURCE_FILE);
        Ok(Self { units: build.sources.iter().rev().chain(added).map(unit).collect(), files })
    }

    fn build(&self, toolchain: &Toolchain, scratch: &Scratch, file_name: &str, progress: Progress) -> Result<Vec<u8>> {
        self.files.iter().try_for_each(|(file, text)| write(scratch.path(), file, text))?;
        toolchain.build(scratch.path(), &self.units, file_name, progress)
    }
}

fn write(folder: &Path, file: &str, bytes: &[u8]) -> Result<()> {
    tosac_cache::write_inside(folder, file.as_ref(), bytes).map_err(unwritable(folder))
}

fn unwritable(folder: &Path) -> impl Fn(io::Error) -> tosac_manifest::Error {
    move |cause| error!(System: "{cause}").within(format_args!("cannot write to {}", folder.display()))
}
