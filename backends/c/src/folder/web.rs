//! The ES module of a folder for WebAssembly, and its types.

use serde_json::{Value, json};
use tosac_host::WEB_SOURCE_FILE;
use tosac_manifest::{Manifest, Name, Port, Size};
use tosac_middle::{DType, Scales};

use super::downloads::Download;

const ARRAYS: [(DType, &str); 11] = [
    (DType::I8, "Int8Array"),
    (DType::I16, "Int16Array"),
    (DType::U16, "Uint16Array"),
    (DType::F16, "Uint16Array"),
    (DType::BF16, "Uint16Array"),
    (DType::I32, "Int32Array"),
    (DType::U32, "Uint32Array"),
    (DType::I64, "BigInt64Array"),
    (DType::U64, "BigUint64Array"),
    (DType::F32, "Float32Array"),
    (DType::F64, "Float64Array"),
];

pub(super) fn files(
    manifest: &Manifest,
    name: &Name,
    scales: &Scales,
    downloads: &[Download],
) -> Vec<(String, String)> {
    let describe = |ports: &[Port]| ports.iter().map(|port| described(port, scales)).collect::<Value>();
    let network = json!({
        "inputs": describe(&manifest.inputs),
        "outputs": describe(&manifest.outputs),
        "weightsBytes": manifest.weights_bytes,
        "downloadBytes": downloads.iter().map(|own| own.bytes).collect::<Value>(),
    });
    let arrays = ARRAYS.map(|(dtype, array)| format!("{dtype}: {array}")).join(", ");
    let urls: Vec<String> = downloads.iter().map(|own| format!("new URL('./{}', import.meta.url)", own.file)).collect();
    // What holds the model's own names goes in last, so that none is taken for a marker.
    let module = (name.apply(include_str!("../../templates/web/module.mjs")))
        .replace("@weights", &urls.join(", "))
        .replace("@arrays", &format!("{{ {arrays} }}"))
        .replace("@network", &network.to_string());
    let types = (include_str!("../../templates/web/module.d.mts"))
        .replacen("@outputs", &fields(&manifest.outputs, |array| format!("Tensor<{array}>")), 1)
        .replacen("@inputs", &fields(&manifest.inputs, |array| format!("{array} | Tensor<{array}>")), 1);
    vec![
        (format!("{name}.mjs"), module),
        (format!("{name}.d.mts"), types),
        (format!("{name}_threads.mjs"), name.apply(include_str!("../../templates/web/threads.mjs"))),
        (WEB_SOURCE_FILE.into(), name.apply(include_str!("../../templates/web/web.c"))),
    ]
}

fn described(Port { name, dtype, shape, .. }: &Port, scales: &Scales) -> Value {
    let extent =
        |size: &Size| if let Size::Constant(_) | Size::Dimension(_) = size { json!(size) } else { Value::Null };
    let mut port = json!({"name": name, "dtype": dtype, "shape": shape.iter().map(extent).collect::<Value>()});
    scales.get(name).inspect(|quantization| port["quantization"] = json!(quantization));
    port
}

fn fields(ports: &[Port], type_of: impl Fn(&str) -> String) -> String {
    let array = |port: &Port| ARRAYS.iter().find(|own| own.0 == port.dtype).map_or("Uint8Array", |own| own.1);
    ports.iter().map(|port| format!("  {}: {};\n", json!(port.name), type_of(array(port)))).collect()
}
