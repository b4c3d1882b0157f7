//! The sources of the shared library's interface.

use tosac_host::NET_SOURCE_FILE;
use tosac_manifest::{Manifest, Name, Port, Size};

use super::text::string_literal;

pub(super) const SOURCE: &str = include_str!("../../templates/tosac_net.c");

pub(super) fn files(manifest: &Manifest, name: &Name) -> [(String, String); 2] {
    let ports: String = manifest.inputs.iter().chain(&manifest.outputs).map(row).collect();
    [
        ("shared/tosac_net.h".into(), include_str!("../../templates/tosac_net.h").into()),
        (NET_SOURCE_FILE.into(), name.apply(SOURCE).replace("@ports", &ports)),
    ]
}

fn row(Port { name, dtype, shape, .. }: &Port) -> String {
    let extents = shape.iter().map(|size| if let Size::Constant(extent) = size { *extent } else { -1 });
    let extents: String = extents.map(|extent| format!("{extent}, ")).collect();
    format!("    {{{}, \"{dtype}\", {}, {}, {{{extents}0}}}},\n", string_literal(name), dtype.bytes(), shape.len())
}
