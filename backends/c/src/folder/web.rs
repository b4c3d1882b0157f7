//! The ES module of a folder for WebAssembly, its types, and the weights as they are downloaded.

use std::path::Path;
use std::{fs, io};

use half::f16;
use serde_json::{Value, json};
use tosac_host::WEB_SOURCE_FILE;
use tosac_manifest::{Manifest, Name, Port, Size, WEIGHTS_FILE};
use tosac_middle::{DType, Scales};

const NARROW_WEIGHTS_FILE: &str = "weights-f16.bin";
/// A run's counts take 8 bytes, so fewer floats than these would save nothing.
const BYTES_AT_ONCE: usize = 32;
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

/// The folder has its weights already.
pub(super) fn files(
    manifest: &Manifest,
    name: &Name,
    scales: &Scales,
    folder: &Path,
) -> io::Result<Vec<(String, String)>> {
    let weights = fs::read(folder.join(WEIGHTS_FILE))?;
    let narrow = Some(narrowed(&weights)).filter(|narrow| narrow.len() < weights.len() / 10 * 9);
    narrow.iter().try_for_each(|narrow| fs::write(folder.join(NARROW_WEIGHTS_FILE), narrow))?;
    let describe = |ports: &[Port]| ports.iter().map(|port| described(port, scales)).collect::<Value>();
    let network = json!({
        "inputs": describe(&manifest.inputs),
        "outputs": describe(&manifest.outputs),
        "weightsBytes": weights.len(),
        "downloadBytes": narrow.as_ref().map_or(weights.len(), Vec::len),
    });
    let arrays = ARRAYS.map(|(dtype, array)| format!("{dtype}: {array}")).join(", ");
    // What holds the model's own names goes in last, so that none is taken for a marker.
    let module = (name.apply(include_str!("../../templates/web/module.mjs")))
        .replace("@weights", if narrow.is_some() { NARROW_WEIGHTS_FILE } else { WEIGHTS_FILE })
        .replace("@arrays", &format!("{{ {arrays} }}"))
        .replace("@network", &network.to_string());
    let types = (include_str!("../../templates/web/module.d.mts"))
        .replacen("@outputs", &fields(&manifest.outputs, |array| format!("Tensor<{array}>")), 1)
        .replacen("@inputs", &fields(&manifest.inputs, |array| format!("{array} | Tensor<{array}>")), 1);
    Ok(vec![
        (format!("{name}.mjs"), module),
        (format!("{name}.d.mts"), types),
        (format!("{name}_threads.mjs"), name.apply(include_str!("../../templates/web/threads.mjs"))),
        (WEB_SOURCE_FILE.into(), name.apply(include_str!("../../templates/web/web.c"))),
    ])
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

/// Runs of a count of bytes, a count of float16, and then both. Any stretch of floats that float16 holds becomes such.
fn narrowed(weights: &[u8]) -> Vec<u8> {
    let half = |word: &[u8; 4]| {
        Some(f16::from_f32(f32::from_le_bytes(*word)))
            .filter(|own| own.is_finite() && own.to_f32().to_le_bytes() == *word)
    };
    let (mut file, mut bytes, mut halves) = (Vec::new(), Vec::new(), Vec::new());
    let mut end_run = |bytes: &mut Vec<u8>, halves: &mut Vec<f16>| {
        file.extend([bytes.len(), halves.len()].into_iter().flat_map(|count| (count as u32).to_le_bytes()));
        file.extend(bytes.drain(..).chain(halves.drain(..).flat_map(f16::to_le_bytes)));
    };
    for piece in weights.chunks(BYTES_AT_ONCE) {
        match piece
            .as_chunks()
            .0
            .iter()
            .map(half)
            .collect::<Option<Vec<f16>>>()
            .filter(|_| piece.len() == BYTES_AT_ONCE)
        {
            Some(more) => halves.extend(more),
            None => {
                if !halves.is_empty() {
                    end_run(&mut bytes, &mut halves);
                }
                bytes.extend(piece);
            }
        }
    }
    end_run(&mut bytes, &mut halves);
    file
}
