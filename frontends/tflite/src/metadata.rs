//! A TFLite file's metadata: how pictures are normalised, and the labels in the zip archive that ends the file.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};

use bytes::Bytes;
use tosac_frontend::flatbuffer::{Table, decode, tables};
use tosac_middle::tosa::{Normalization, PortMetadata};
use zip::ZipArchive;

use crate::file::entry::Entry;
use crate::file::schema::Model;

const ENTRY_NAME: &str = "TFLITE_METADATA";
const IDENTIFIER: &[u8] = b"M001";
const NORMALIZATION_STEP: u8 = 1;
/// The kind of packed file that names the positions along an axis.
const AXIS_LABELS: i8 = 2;
/// For all outputs together.
const MOST_LABEL_BYTES: u64 = 4 << 20;

tables! {
    /// The root of the model's own flatbuffer.
    Root { 6 entries: Vec<NamedBuffer> }
    NamedBuffer { 0 name: String, 1 buffer: u32 }
    Metadata { 3 subgraphs: Vec<SubgraphNotes> }
    /// In the order of the subgraph's inputs and outputs.
    SubgraphNotes { 2 inputs: Vec<TensorNotes>, 3 outputs: Vec<TensorNotes> }
    TensorNotes { 4 steps: Vec<Step>, 6 files: Vec<PackedFile> }
    Step { 0 kind: u8, 1 options: Option<Table> }
    MeanAndDeviation { 0 mean: Vec<f32>, 1 deviation: Vec<f32> }
    PackedFile { 0 name: String, 2 kind: i8 }
}

/// By the name of an input or an output. Metadata has no effect on results, so a damaged part counts as absent.
pub fn read(file: &Bytes, model: &Model, entry: &Entry) -> BTreeMap<String, PortMetadata> {
    let mut by_name = BTreeMap::<String, PortMetadata>::new();
    let Some(notes) = subgraph_notes(file, model, entry.subgraph) else { return by_name };
    for (name, input) in entry.input_names.iter().zip(&notes.inputs) {
        by_name.entry(name.clone()).or_default().normalization = normalization(input);
    }
    let Ok(mut archive) = ZipArchive::new(Cursor::new(&file[..])) else { return by_name };
    let mut bytes_left = MOST_LABEL_BYTES;
    for (name, output) in entry.output_names.iter().zip(&notes.outputs) {
        let labels = labels(output, &mut archive, &mut bytes_left);
        by_name.entry(name.clone()).or_default().labels = labels.unwrap_or_default();
    }
    by_name
}

fn subgraph_notes(file: &Bytes, model: &Model, subgraph: usize) -> Option<SubgraphNotes> {
    let entry = decode::<Root>(file, 0).ok()?.entries.into_iter().find(|entry| entry.name == ENTRY_NAME)?;
    let buffer = model.buffers.get(entry.buffer as usize).filter(|own| own.data.get(4..8) == Some(IDENTIFIER))?;
    decode::<Metadata>(&buffer.data, 0).ok()?.subgraphs.into_iter().nth(subgraph)
}

fn normalization(input: &TensorNotes) -> Option<Normalization> {
    let step = input.steps.iter().find(|step| step.kind == NORMALIZATION_STEP)?;
    let MeanAndDeviation { mean, deviation } = step.options.as_ref()?.decode_as().ok()?;
    Some(Normalization { mean, std: deviation }).filter(Normalization::is_valid)
}

/// Of several files, which are translations, the first is the default.
fn labels(output: &TensorNotes, archive: &mut ZipArchive<Cursor<&[u8]>>, bytes_left: &mut u64) -> Option<Vec<String>> {
    let member = archive.by_name(&output.files.iter().find(|file| file.kind == AXIS_LABELS)?.name).ok()?;
    let (size, mut text) = (member.size(), String::new());
    *bytes_left = bytes_left.checked_sub(size)?;
    member.take(size).read_to_string(&mut text).ok()?;
    Some(text.trim_start_matches('\u{feff}').lines().map(|line| line.trim().into()).collect())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use tosac_frontend::flatbuffer::{encode, writable_tables};
    use zip::write::{SimpleFileOptions, ZipWriter};

    use super::*;
    use crate::file::schema::Buffer;

    writable_tables! {
        File { 6 entries: Vec<Named> }
        Named { 0 name: String, 1 buffer: u32 }
        Notes { 3 subgraphs: Vec<Graph> }
        Graph { 2 inputs: Vec<Input>, 3 outputs: Vec<Output> }
        Input { 4 steps: Vec<Unit> }
        Unit { 0 kind: u8, 1 options: FloatBits }
        FloatBits { 0 mean: Vec<u32>, 1 deviation: Vec<u32> }
        Output { 6 files: Vec<Packed> }
        Packed { 0 name: String, 2 kind: u8 }
    }

    fn read_with(deviation: f32, labels: &[u8]) -> BTreeMap<String, PortMetadata> {
        let options = FloatBits { mean: vec![127.5f32.to_bits()], deviation: vec![deviation.to_bits()] };
        let files = vec![Packed { name: "readme".into(), kind: 1 }, Packed { name: "labels".into(), kind: 2 }];
        let graph =
            Graph { inputs: vec![Input { steps: vec![Unit { kind: 1, options }] }], outputs: vec![Output { files }] };
        let notes = Buffer { data: encode(&Notes { subgraphs: vec![graph] }, "M001").into(), ..Buffer::default() };
        let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
        archive
            .start_file("labels", SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored))
            .unwrap();
        archive.write_all(labels).unwrap();
        let root = encode(&File { entries: vec![Named { name: ENTRY_NAME.into(), buffer: 0 }] }, "TFL3");
        let file = [root, archive.finish().unwrap().into_inner()].concat();
        let entry = Entry { subgraph: 0, input_names: vec!["x".into()], output_names: vec!["y".into()] };
        read(&file.into(), &Model { buffers: vec![notes], ..Model::default() }, &entry)
    }

    #[test]
    fn normalisation_and_packed_labels_are_read() {
        let metadata = read_with(64.0, b"cat\r\ndog\r\n");
        assert_eq!(metadata["x"].normalization, Some(Normalization { mean: vec![127.5], std: vec![64.0] }));
        assert_eq!(metadata["y"].labels, ["cat", "dog"]);
    }

    #[test]
    fn parts_that_make_no_sense_are_absent() {
        assert!(read_with(0.0, b"\xff").values().all(|own| *own == PortMetadata::default()));
    }
}
