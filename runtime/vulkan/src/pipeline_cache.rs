//! Keeps what the driver made of a plan's shaders on disk. A cache that cannot be used costs only time.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use ash::vk;
use tosac_cache::Cache;

use crate::context::{Context, Owned};

/// Old entries are removed, so they have a folder in which an application keeps nothing else.
const FOLDER: &str = "tosac-pipelines";

pub(crate) struct PipelineCache {
    pub cache: Owned<vk::PipelineCache>,
    files: Cache,
    key: String,
    loaded_bytes: usize,
}

impl PipelineCache {
    pub fn open(context: &Arc<Context>, root: &Path, shaders: &impl Hash) -> Option<Self> {
        let (files, mut hasher) = (Cache::under(root, FOLDER).ok()?, DefaultHasher::new());
        shaders.hash(&mut hasher);
        let key = format!("{}-{:016x}", context.physical.info.identity, hasher.finish());
        // Drivers trust the data.
        let (_, data) = files.get_checked(&key).unwrap_or_default();
        let info = vk::PipelineCacheCreateInfo::default().initial_data(&data);
        // SAFETY: the data is empty, or is what this driver gave for this device.
        let made = unsafe { context.device.create_pipeline_cache(&info, None) };
        let cache = context.own(made, ash::Device::destroy_pipeline_cache).ok()?;
        Some(Self { cache, files, key, loaded_bytes: data.len() })
    }

    /// Writes the entry, if the driver has added to it.
    pub fn save(&self) {
        // SAFETY: the cache is this device's.
        let data = unsafe { self.cache.context.device.get_pipeline_cache_data(self.cache.handle) };
        if let Some(entry) = data.ok().filter(|data| data.len() > self.loaded_bytes) {
            let _ = self.files.put_checked(&self.key, &entry);
        }
    }
}
