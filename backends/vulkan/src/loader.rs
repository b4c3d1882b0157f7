//! The Vulkan instance, and Vulkan's failures as messages.

use std::ffi::{CStr, c_void};
use std::sync::{Mutex, OnceLock, PoisonError};

use ash::ext::debug_utils;
use ash::vk;
use tosac_manifest::{Error, Result};

pub(crate) fn failure(result: vk::Result) -> Error {
    Error(match result {
        vk::Result::ERROR_OUT_OF_DEVICE_MEMORY => "the Vulkan device is out of memory".into(),
        vk::Result::ERROR_OUT_OF_HOST_MEMORY => "the Vulkan driver is out of host memory".into(),
        vk::Result::ERROR_DEVICE_LOST => {
            "the Vulkan device was lost: its driver crashed, or stopped work that ran too long".into()
        }
        vk::Result::ERROR_INCOMPATIBLE_DRIVER => "no driver for Vulkan 1.1 or later is installed".into(),
        other => format!("Vulkan failed with {other:?}"),
    })
}

pub(crate) fn lists(extensions: &[vk::ExtensionProperties], name: &CStr) -> bool {
    extensions.iter().any(|extension| extension.extension_name_as_c_str() == Ok(name))
}

/// The loader stays open for good, since drivers leave threads and exit handlers behind.
pub(crate) fn entry() -> Result<&'static ash::Entry> {
    static ENTRY: OnceLock<Result<ash::Entry>> = OnceLock::new();
    let open = || {
        // SAFETY: this is the system's Vulkan loader, whose initialisers ask nothing of the caller.
        let entry = unsafe { ash::Entry::load() };
        entry.map_err(|cause| Error(format!("Vulkan is not installed: cannot open its loader: {cause}")))
    };
    ENTRY.get_or_init(open).as_ref().map_err(Clone::clone)
}

/// The first error that a validation layer found and nobody has collected.
type Finding = Mutex<Option<String>>;

pub(crate) struct Loader {
    pub instance: ash::Instance,
    messenger: Option<(debug_utils::Instance, vk::DebugUtilsMessengerEXT)>,
    /// Boxed, because the messenger holds its address.
    finding: Box<Finding>,
}

impl Loader {
    pub fn new() -> Result<Self> {
        let entry = entry()?;
        // SAFETY: the call takes no handle.
        let available = unsafe { entry.enumerate_instance_extension_properties(None) }.map_err(failure)?;
        let can_listen = lists(&available, debug_utils::NAME);
        let extensions = Vec::from_iter(can_listen.then_some(debug_utils::NAME.as_ptr()));
        let application = vk::ApplicationInfo::default().engine_name(c"tosac").api_version(vk::API_VERSION_1_1);
        let info =
            vk::InstanceCreateInfo::default().application_info(&application).enabled_extension_names(&extensions);
        // SAFETY: `info` borrows all that it points at, and names only extensions that are listed.
        let instance = unsafe { entry.create_instance(&info, None) }.map_err(failure)?;
        let mut loader = Self { instance, messenger: None, finding: Box::default() };
        if can_listen {
            loader.listen(entry)?;
        }
        Ok(loader)
    }

    fn listen(&mut self, entry: &ash::Entry) -> Result<()> {
        let info = vk::DebugUtilsMessengerCreateInfoEXT::default()
            .message_severity(vk::DebugUtilsMessageSeverityFlagsEXT::ERROR)
            .message_type(vk::DebugUtilsMessageTypeFlagsEXT::VALIDATION)
            .pfn_user_callback(Some(keep_finding))
            .user_data(std::ptr::from_ref::<Finding>(&self.finding).cast_mut().cast());
        let functions = debug_utils::Instance::new(entry, &self.instance);
        // SAFETY: the extension is enabled, and `finding` outlives the messenger.
        let messenger = unsafe { functions.create_debug_utils_messenger(&info, None) }.map_err(failure)?;
        self.messenger = Some((functions, messenger));
        Ok(())
    }

    /// Fails if the user turned a validation layer on, and it found an error since the last call.
    pub fn check_validation(&self) -> Result<()> {
        let finding = self.finding.lock().unwrap_or_else(PoisonError::into_inner).take();
        finding.map_or(Ok(()), |finding| Err(Error(format!("Vulkan Validation Error: {finding}"))))
    }
}

unsafe extern "system" fn keep_finding(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT,
    finding: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: Vulkan passes valid data, and the address that `listen` gave it.
    let (name, message, finding) =
        unsafe { ((*data).message_id_name_as_c_str(), (*data).message_as_c_str(), &*finding.cast::<Finding>()) };
    let [name, message] = [name, message].map(|text| text.unwrap_or_default().to_string_lossy());
    finding.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(|| format!("{name}: {message}"));
    vk::FALSE
}

impl Drop for Loader {
    fn drop(&mut self) {
        // SAFETY: a device owns its loader, so nothing that was made from the instance is left.
        unsafe {
            if let Some((functions, messenger)) = &self.messenger {
                functions.destroy_debug_utils_messenger(*messenger, None);
            }
            self.instance.destroy_instance(None);
        }
    }
}
