//! The folder's `CMakeLists.txt`.

use tosac_manifest::Build;

use super::variants::Variant;
use super::{COMMON_FLAGS, Name};

pub(super) fn lists(build: &Build, variants: &[Variant], name: &Name) -> String {
    let is_hosted = variants.iter().any(|variant| variant.cpu.platform == tosac_cpu::Platform::Hosted);
    let mut text = (name.apply(include_str!("../../templates/CMakeLists.txt")))
        .replace("@kind ", if is_hosted { "" } else { "STATIC " })
        .replace("@sources", &build.sources.join(" "))
        .replace("@flags", &COMMON_FLAGS.join(" "));
    let tuned = build.variants.iter().zip(variants).filter(|(own, _)| !own.flags.is_empty());
    let calls = tuned.map(|(own, variant)| {
        let [flags, msvc_flags, sources] =
            [&own.flags, &variant.cpu.isa.msvc_flags, &own.sources].map(|list| list.join(" "));
        format!("{name}_tune({} \"{flags}\" \"{msvc_flags}\"\n    {sources})\n", own.cpu)
    });
    let calls: String = calls.collect();
    if !calls.is_empty() {
        text += &(name.apply(include_str!("../../templates/tuned.cmake")) + &calls);
    }
    if is_hosted {
        text += &name.apply(include_str!("../../templates/hosted.cmake"));
    }
    text
}
