//! The Vulkan instance, and Vulkan's failures as messages.

use std::ffi::{CStr, c_void};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use ash::ext::debug_utils;
use ash::khr::portability_enumeration;
use ash::vk;
use tosac_manifest::{Error, Result, ensure, error};

pub(crate) fn failure(result: vk::Result) -> Error {
    match result {
        vk::Result::ERROR_OUT_OF_DEVICE_MEMORY => error!(Device: "the Vulkan device is out of memory"),
        vk::Result::ERROR_OUT_OF_HOST_MEMORY => error!(System: "the Vulkan driver is out of host memory"),
        vk::Result::ERROR_DEVICE_LOST => {
            error!(DeviceLost: "the Vulkan device was lost: its driver crashed, or stopped work that ran too long")
        }
        vk::Result::ERROR_INCOMPATIBLE_DRIVER => error!(Device: "no driver for Vulkan 1.1 or later is installed"),
        vk::Result::ERROR_FEATURE_NOT_PRESENT | vk::Result::ERROR_EXTENSION_NOT_PRESENT => {
            error!(Device: "the Vulkan driver refused a feature that it lists: compile the model with --gpu baseline")
        }
        other => error!(Device: "Vulkan failed with {other:?}"),
    }
}

pub(crate) fn lists(extensions: &[vk::ExtensionProperties], name: &CStr) -> bool {
    extensions.iter().any(|extension| extension.extension_name_as_c_str() == Ok(name))
}

/// The loader stays open for good, since drivers leave threads and exit handlers behind.
pub(crate) fn system_entry() -> Result<ash::Entry> {
    static ENTRY: OnceLock<Result<ash::Entry>> = OnceLock::new();
    let open = || {
        // SAFETY: this is the system's Vulkan loader, whose initialisers ask nothing of the caller.
        let entry = unsafe { ash::Entry::load() };
        entry.map_err(|cause| error!(Device: "Vulkan is not installed: cannot open its loader: {cause}"))
    };
    ENTRY.get_or_init(open).clone()
}

/// Held while an instance is made, is destroyed or has its functions looked up. Some loaders walk their list of
/// instances without a lock, and abort the process if another thread changes it meanwhile.
pub(crate) fn lock_instances() -> MutexGuard<'static, ()> {
    static INSTANCES: Mutex<()> = Mutex::new(());
    INSTANCES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The first error that a validation layer found and nobody has collected.
type Finding = Mutex<Option<String>>;

pub(crate) struct Loader {
    pub entry: ash::Entry,
    pub instance: ash::Instance,
    is_own: bool,
    messenger: Option<(debug_utils::Instance, vk::DebugUtilsMessengerEXT)>,
    /// Boxed, because the messenger holds its address.
    finding: Box<Finding>,
}

impl Loader {
    pub fn new(entry: ash::Entry) -> Result<Self> {
        // SAFETY: the call takes no handle.
        let available = unsafe { entry.enumerate_instance_extension_properties(None) }.map_err(failure)?;
        let can_listen = lists(&available, debug_utils::NAME);
        let wanted = [debug_utils::NAME, portability_enumeration::NAME].into_iter();
        let extensions: Vec<_> = wanted.filter(|name| lists(&available, name)).map(CStr::as_ptr).collect();
        // Without this flag, the loader hides drivers that sit on another API, such as MoltenVK.
        let flags = match lists(&available, portability_enumeration::NAME) {
            true => vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR,
            false => vk::InstanceCreateFlags::empty(),
        };
        let application = vk::ApplicationInfo::default().engine_name(c"tosac").api_version(vk::API_VERSION_1_1);
        let info = vk::InstanceCreateInfo::default()
            .flags(flags)
            .application_info(&application)
            .enabled_extension_names(&extensions);
        let instances = lock_instances();
        // SAFETY: `info` borrows all that it points at, and names only extensions that are listed.
        let instance = unsafe { entry.create_instance(&info, None) }.map_err(failure)?;
        drop(instances);
        let mut loader = Self { entry, instance, is_own: true, messenger: None, finding: Box::default() };
        if can_listen {
            loader.listen()?;
        }
        Ok(loader)
    }

    /// # Safety
    /// The instance is from `entry`, and outlives the result.
    pub unsafe fn borrow(entry: &ash::Entry, instance: vk::Instance) -> Result<Self> {
        let _instances = lock_instances();
        // SAFETY: the caller's promise.
        unsafe {
            ensure!(entry.get_instance_proc_addr(instance, c"vkGetPhysicalDeviceProperties2".as_ptr()).is_some(),
                Device: "the instance was not made for Vulkan 1.1 or later");
            let instance = ash::Instance::load(entry.static_fn(), instance);
            Ok(Self { entry: entry.clone(), instance, is_own: false, messenger: None, finding: Box::default() })
        }
    }

    fn listen(&mut self) -> Result<()> {
        let info = vk::DebugUtilsMessengerCreateInfoEXT::default()
            .message_severity(vk::DebugUtilsMessageSeverityFlagsEXT::ERROR)
            .message_type(vk::DebugUtilsMessageTypeFlagsEXT::VALIDATION)
            .pfn_user_callback(Some(keep_finding))
            .user_data(std::ptr::from_ref::<Finding>(&self.finding).cast_mut().cast());
        let _instances = lock_instances();
        let functions = debug_utils::Instance::new(&self.entry, &self.instance);
        // SAFETY: the extension is enabled, and `finding` outlives the messenger.
        let messenger = unsafe { functions.create_debug_utils_messenger(&info, None) }.map_err(failure)?;
        self.messenger = Some((functions, messenger));
        Ok(())
    }

    /// Fails if the user turned a validation layer on, and it found an error since the last call.
    pub fn check_validation(&self) -> Result<()> {
        let finding = self.finding.lock().unwrap_or_else(PoisonError::into_inner).take();
        finding.map_or(Ok(()), |finding| Err(error!(Device: "Vulkan Validation Error: {finding}")))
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
        let _instances = lock_instances();
        // SAFETY: a device owns its loader, so nothing that was made from the instance is left.
        unsafe {
            if let Some((functions, messenger)) = &self.messenger {
                functions.destroy_debug_utils_messenger(*messenger, None);
            }
            if self.is_own {
                self.instance.destroy_instance(None);
            }
        }
    }
}
