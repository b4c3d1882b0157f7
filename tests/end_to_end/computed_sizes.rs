//! What sizes from values, run-time broadcasts and changing control flow cost, and how they fail.

use tosac::{Case, DimName, DimRange, ImportOptions, Manifest, Module, Name, Stage, Target, Tensor};
use tosac_middle::program::Role;

use crate::recorded::check_case;
use crate::support::{compiler, compilers, floats, module, processor, repository_path};

fn case(name: &str) -> Case {
    Case::read(&repository_path(&format!("tests/cases/onnx/{name}"))).unwrap()
}

fn import(name: &str, options: &ImportOptions) -> Module {
    tosac::import(&case(name).model, options).unwrap()
}

fn targets() -> impl Iterator<Item = Target> {
    compilers().into_iter().map(|compiler| compiler.target).chain([Target::Interpreter])
}

fn range(name: &str, min: usize, max: usize) -> DimRange {
    DimRange { dim: DimName::Symbol(name.into()), min, max }
}

fn manifest(module: Module) -> Manifest {
    let folder = tempfile::tempdir().unwrap();
    compiler(processor("portable")).compile(module, &Name::like("model"), &folder.path().join("out")).unwrap()
}

fn with_caches(ranges: Vec<DimRange>) -> ImportOptions {
    ImportOptions { states: vec![("present.*".into(), "past.*".into())], ranges, ..Default::default() }
}

#[test]
fn an_empty_tensor_leaves_an_optional_input_out() {
    targets().for_each(|target| check_case("tests/cases/onnx/optional_input", target, &ImportOptions::default()));
}

#[test]
fn a_merged_decoder_keeps_its_caches() {
    targets().for_each(|target| check_case("tests/cases/onnx/merged_decoder", target, &with_caches(Vec::new())));
}

#[test]
fn a_merged_decoder_writes_each_cache_once_in_its_place() {
    let program = compiler(processor("portable")).program(import("merged_decoder", &with_caches(Vec::new()))).unwrap();
    let touches_state = |arguments: &[_]| arguments.iter().any(|&own| program.buffer(own).role == Role::State);
    let copies = program.dispatches().filter(|own| touches_state(&own.arguments) && own.origin().starts_with("the If"));
    assert_eq!(copies.count(), 0, "{program}");
}

#[test]
fn a_branch_does_not_write_past_a_full_cache() {
    let inputs = case("merged_decoder").data_sets.remove(0).inputs;
    for target in targets() {
        let module = import("merged_decoder", &with_caches(vec![range("length", 0, 6)]));
        let refusal = compiler(target).prepare(module).unwrap().run_steps(&inputs).unwrap_err().to_string();
        assert!(refusal.starts_with("step 3") && refusal.contains("it is full at 6 entries"), "{refusal}");
    }
}

#[test]
fn attention_stays_whole_where_its_mask_may_be_broadcast() {
    let module = import("broadcast_attention", &ImportOptions::default());
    let graph = compiler(processor("portable")).emit(module, Stage::Tosa).unwrap();
    assert!(graph.contains("= attention(") && !graph.contains("softmax"), "{graph}");
}

#[test]
fn extents_that_do_not_broadcast_are_refused() {
    let module = module(["n", "m"], |b, [x, y]| Ok(vec![b.add(x, y)?]));
    for target in targets() {
        let mut model = compiler(target).prepare(module.clone()).unwrap();
        for shapes in [[&[2][..], &[3]], [&[0], &[2]]] {
            let refusal = model.run(&floats(&shapes)).unwrap_err().to_string();
            assert!(refusal.contains("must agree or be 1"), "{refusal}");
        }
    }
}

#[test]
fn a_size_from_a_value_must_be_an_extent() {
    let module = module(["i64: 1"], |b, [x]| {
        let extents = b.require_extents(x)?;
        Ok(vec![b.iota(extents[0])?])
    });
    for target in targets() {
        let mut model = compiler(target).prepare(module.clone()).unwrap();
        let mut run = |size: i64| model.run(&[Tensor::from_vec(vec![1], vec![size]).unwrap()]);
        assert!([-1, (1 << 32) + 2, i64::MAX, i64::MIN].into_iter().all(|size| run(size).is_err()));
        assert_eq!(run(2).unwrap(), [Tensor::from_vec(vec![2], vec![0, 1]).unwrap()]);
    }
}

#[test]
fn float_arithmetic_on_bounded_sizes_has_a_static_arena() {
    let ranges = vec![range("h", 4, 16), range("w", 4, 16)];
    assert!(manifest(import("float_sizes", &ImportOptions { ranges, ..Default::default() })).arena_bytes.is_some());
}

#[test]
fn sizes_from_the_data_can_be_bounded_by_name() {
    let mut options = ImportOptions { ranges: vec![range("n", 1, 8)], ..Default::default() };
    let open = manifest(import("changing_loops", &options));
    assert_eq!(open.arena_bytes, None);
    let unbounded = open.dimensions.iter().filter(|own| own.max.is_none() && !own.name.ends_with(')'));
    options.ranges.extend(unbounded.map(|own| range(&own.name, 0, 60)));
    assert!(manifest(import("changing_loops", &options)).arena_bytes.is_some());
    let (case, compiler) = (case("changing_loops"), compiler(processor("portable")));
    let mut model = compiler.prepare(import("changing_loops", &options)).unwrap();
    case.check(&mut model, &case.data_sets[1]).unwrap();
    let refusal = case.check(&mut model, &case.data_sets[0]).unwrap_err().to_string();
    assert!(refusal.contains("passes its bound of 60"), "{refusal}");
}
