//! Files that are odd or damaged, made from the recorded ones, and the details of an export.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tosac_middle::tosa::{Builder, Destination, ImportOptions, Module, Multiplier, Op, RescaleRounding, ops};
use tosac_middle::{DType, Result, TensorType};

use crate::schema::{self, Attributes, Block, Custom, File, Graphs};
use crate::{IDENTIFIER, export, import, operators};

fn cases() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/cases/tosa")
}

fn bytes_of(case: impl AsRef<Path>) -> Bytes {
    fs::read(cases().join(case).join("model.tosa")).unwrap().into()
}

fn load(bytes: &Bytes) -> Result<Module> {
    import::import(&schema::decode(bytes)?, &ImportOptions::default())
}

fn main_block(file: &mut File) -> &mut Block {
    &mut file.regions[0].blocks[0]
}

fn code(name: &str) -> u32 {
    operators::code(name).unwrap().into()
}

/// Changes a case that has no attributes, or whose attributes the change replaces.
#[track_caller]
fn assert_refused(case: &str, change: impl FnOnce(&mut File), cause: &str) {
    let mut file = schema::decode(&bytes_of(case)).unwrap();
    change(&mut file);
    let message = load(&tosac_frontend::flatbuffer::encode(&file, IDENTIFIER).into()).unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn the_cases_hold_every_operator_but_custom() {
    let mut missing: BTreeSet<u32> = (1..=code("CONST_SHAPE")).collect();
    assert_eq!(missing.len(), 75);
    for case in fs::read_dir(cases()).unwrap() {
        let file = schema::decode(&bytes_of(case.unwrap().file_name())).unwrap();
        for operator in file.regions.iter().flat_map(|region| &region.blocks).flat_map(|block| &block.operators) {
            missing.remove(&operator.code);
        }
    }
    assert_eq!(missing, [code("CUSTOM")].into());
}

#[test]
fn operators_may_come_in_any_order() {
    let mut file = schema::decode(&bytes_of("nan_modes")).unwrap();
    let in_order = import::import(&file, &ImportOptions::default()).unwrap();
    main_block(&mut file).operators.reverse();
    let reversed = import::import(&file, &ImportOptions::default()).unwrap();
    assert_eq!(reversed.graph.nodes.len(), in_order.graph.nodes.len());
}

#[test]
fn refusals_name_their_cause() {
    assert_refused("floats", |file| file.version.major = 0, "the file is for TOSA 0.0");
    assert_refused("floats", |file| main_block(file).tensors[0].element_type = 11, "8-bit floats are not supported");
    assert_refused("floats", |file| main_block(file).tensors[0].shape[0] = 4, "ABS \"t5\": ");
    let lacking = |file: &mut File| {
        let operators = &mut main_block(file).operators;
        (operators[1].code, operators[1].attributes_kind) = (code("CUSTOM"), code("CUSTOM") as u8);
        operators[1].attributes = Attributes::of(Custom { name: "warp".into(), domain: "example".into() });
        operators[2].code = code("DIM");
    };
    let list = "CUSTOM \"warp\" of the domain \"example\": 1 node, \"t5\"\n  DIM, which is newer than TOSA 1.0: 1 node";
    assert_refused("floats", lacking, list);
}

#[test]
fn a_graph_that_calls_itself_is_refused() {
    let recurse = |file: &mut File| {
        let main = main_block(file);
        main.operators.truncate(1);
        main.inputs = vec![main.operators[0].inputs[0].clone()];
        main.operators[0].inputs = vec![main.inputs[0].clone(); 2];
        main.operators[0].attributes = Attributes::of(Graphs { first: "main".into(), second: "main".into() });
    };
    assert_refused("control_flow", recurse, "control flow nest more than 64 deep");
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    let bytes = bytes_of("control_flow");
    for length in (8..bytes.len() - 8).step_by(7) {
        assert_eq!(load(&bytes.slice(..length)).unwrap_err().to_string(), schema::DAMAGED, "at {length} bytes");
    }
}

#[test]
fn a_rescale_by_zero_is_defined_for_every_sum() {
    let mut b = Builder::new();
    let sums = b.named_input("sums", TensorType::new(DType::I32, [2usize]));
    let (scales, to) = ([0.0, 0.25].map(Multiplier::of), Destination::of(DType::I8, 3));
    let scaled = ops::rescale(&mut b, sums.into(), &scales, RescaleRounding::Double, to).unwrap();
    let file = export(b.finish(vec![("scaled".into(), scaled)]).unwrap()).unwrap();
    let module = load(&file.into()).unwrap();
    let [node] = &module.graph.nodes[..] else { panic!("{module}") };
    assert!(matches!(&node.op, Op::Rescale(how) if how.shift == [32, 32]), "{module}");
}
