//! The entry points of a built folder: those of its header, and those of `templates/host.c`.

use std::ffi::{CStr, c_char, c_int, c_ulonglong, c_void};
use std::path::Path;

use tosac_manifest::{Manifest, Result, ensure, error};

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Bytes {
    pub start: *const u8,
    pub length: usize,
}

impl Bytes {
    pub const NONE: Self = Self { start: std::ptr::null(), length: 0 };
}

// SAFETY: it is only followed during the call that it was made for.
unsafe impl Send for Bytes {}

type Host = *mut c_void;
/// Takes its context, the instance, and the bytes that the arena needs.
type Grow = unsafe extern "C" fn(*mut c_void, Host, usize);

pub(super) struct Library {
    pub host_bytes: usize,
    pub state_bytes: usize,
    pub init: unsafe extern "C" fn(Host, *const c_void, *mut c_void, usize) -> c_int,
    pub reset: unsafe extern "C" fn(Host),
    /// A folder that draws no random numbers may lack it.
    pub set_seed: Option<unsafe extern "C" fn(Host, c_ulonglong)>,
    pub move_arena: unsafe extern "C" fn(Host, *mut c_void, usize) -> c_int,
    pub start_threads: unsafe extern "C" fn(Host, c_int) -> c_int,
    pub stop_threads: unsafe extern "C" fn(Host),
    pub forget_threads: unsafe extern "C" fn(Host),
    pub watch: unsafe extern "C" fn(Host, Option<unsafe extern "C" fn(*mut c_void, usize)>, *mut c_void),
    pub run: unsafe extern "C" fn(Host, *mut isize, *const Bytes, *const Bytes, *mut usize, Grow, *mut c_void) -> c_int,
    error_message: unsafe extern "C" fn(c_int) -> *const c_char,
    /// Keeps the functions above loaded.
    _code: libloading::Library,
}

impl Library {
    pub fn open(path: &Path, manifest: &Manifest) -> Result<Self> {
        let (library, counts) = Self::find_entry_points(path, &manifest.name)
            .map_err(|cause| error!(System: "cannot load the built model: {cause}"))?;
        let Manifest { inputs, outputs, dimensions, weights_bytes, .. } = manifest;
        ensure!(counts == [inputs.len(), outputs.len(), dimensions.len(), *weights_bytes as usize],
            Folder: "the folder is damaged: its manifest does not describe its code");
        Ok(library)
    }

    fn find_entry_points(path: &Path, name: &str) -> Result<(Self, [usize; 4]), libloading::Error> {
        let own = |function: &str| format!("{name}_{function}").into_bytes();
        // SAFETY: the library has no initialisers, and each type is that of the symbol's declaration in C.
        unsafe {
            let code = libloading::Library::new(path)?;
            let [host_bytes, counts @ .., state_bytes] = **code.get::<*const [usize; 6]>(b"tosac_facts")?;
            let library = Self {
                host_bytes,
                state_bytes,
                init: *code.get(&own("init"))?,
                reset: *code.get(&own("reset"))?,
                set_seed: code.get(&own("set_seed")).ok().map(|function| *function),
                move_arena: *code.get(&own("move_arena"))?,
                error_message: *code.get(&own("error_message"))?,
                start_threads: *code.get(b"tosac_start_threads")?,
                stop_threads: *code.get(b"tosac_stop_threads")?,
                forget_threads: *code.get(b"tosac_forget_threads")?,
                watch: *code.get(b"tosac_watch")?,
                run: *code.get(b"tosac_call")?,
                _code: code,
            };
            Ok((library, counts))
        }
    }

    /// Turns an error code into its message.
    pub fn check(&self, code: c_int) -> Result<()> {
        // SAFETY: for any code, the function returns a string in the library's static storage.
        let message = || unsafe { CStr::from_ptr((self.error_message)(code)) };
        ensure!(code >= 0, Folder: "the folder is damaged: its manifest does not describe its outputs");
        ensure!(code == 0, Input: "{}", message().to_string_lossy());
        Ok(())
    }
}
