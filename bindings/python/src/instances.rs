//! The instances behind one model, among which calls from several threads are spread.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use tosac_host::{Loaded, Progress};
use tosac_manifest::{Instance, Manifest, Output, Result, Target, TensorView};

type Boxed = Box<dyn Instance + Send>;

pub struct Instances {
    /// It has the threads, and any state.
    first: Mutex<Boxed>,
    /// Only for a folder of C.
    loaded: Option<Arc<Loaded>>,
    /// For calls that find the first one busy. Their callers keep the other cores busy, so these have no threads.
    spare: Mutex<Vec<Boxed>>,
    threads: NonZeroUsize,
}

impl Instances {
    pub fn load(folder: &Path, threads: NonZeroUsize, device: Option<String>, progress: Progress) -> Result<Self> {
        if Manifest::read(folder)?.target == Target::C {
            return Self::of_loaded(Arc::new(Loaded::open(folder, progress)?), threads);
        }
        let options = tosac_vulkan::Options { device, cache: tosac_cache::Cache::root().ok(), entry: None };
        let first = Mutex::new(Box::new(tosac_vulkan::Model::load_with(folder, &options)?) as _);
        Ok(Self { first, loaded: None, spare: Mutex::default(), threads })
    }

    fn of_loaded(loaded: Arc<Loaded>, threads: NonZeroUsize) -> Result<Self> {
        let first = Mutex::new(Box::new(tosac_host::Model::new(loaded.clone(), threads)?) as _);
        Ok(Self { first, loaded: Some(loaded), spare: Mutex::default(), threads })
    }

    /// With a fresh state and the same weights, if the target can share them.
    pub fn sibling(&self) -> Option<Result<Self>> {
        self.loaded.clone().map(|loaded| Self::of_loaded(loaded, self.threads))
    }

    /// Vulkan's folders do not say, so they count as having one.
    pub fn has_state(&self) -> bool {
        self.loaded.as_ref().is_none_or(|loaded| loaded.has_state())
    }

    /// Waits for its turn.
    pub fn with_first<T>(&self, work: impl FnOnce(&mut dyn Instance) -> T) -> T {
        work(&mut **self.first.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn run(&self, inputs: &[TensorView]) -> Result<Vec<Output>> {
        if let Ok(mut first) = self.first.try_lock() {
            return first.run_owned(inputs);
        }
        let Some(loaded) = self.loaded.as_ref().filter(|_| !self.has_state()) else {
            return self.with_first(|first| first.run_owned(inputs));
        };
        let spare = || self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let idle = spare().pop();
        let mut instance = match idle {
            Some(idle) => idle,
            None => Box::new(tosac_host::Model::new(loaded.clone(), NonZeroUsize::MIN)?),
        };
        let outputs = instance.run_owned(inputs);
        spare().push(instance);
        outputs
    }
}
