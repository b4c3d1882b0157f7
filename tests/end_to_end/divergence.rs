//! The search for the node at which a target parts from its reference, on targets that are given a real fault.

use tosac::{Compiler, ImportOptions, Module, Search, Target, Tensor, Tolerance};
use tosac_middle::tosa::{Binary, Builder, Node, Op, Unary};
use tosac_middle::{DType, Result, Scalar};

use crate::support::{compiler, compilers, floats, module, repository_path};

#[path = "../../cli/commands/tract.rs"]
mod tract;

/// The node and the call that the search finds, where `damage` spoils whatever is compiled.
fn search(
    compiler: &Compiler,
    module: &Module,
    calls: &[Vec<Tensor>],
    damage: impl Fn(&mut Module),
) -> (String, usize) {
    let prepare = |mut module| {
        damage(&mut module);
        compiler.prepare(module)
    };
    let search = Search { prepare: &prepare, tolerance: Tolerance::default() };
    search.against_interpreter(module, calls).unwrap().map_or(("none".into(), 0), |found| (found.node, found.call))
}

fn nodes_of<'a>(module: &'a mut Module, origin: &'a str) -> impl Iterator<Item = &'a mut Node> {
    module.graph.nodes.iter_mut().filter(move |node| *node.origin == *origin)
}

/// Gives a convolution random weights.
fn spoil_weights(module: &mut Module, origin: &str) {
    let weights = nodes_of(module, origin).find(|node| is_convolution(node)).map(|node| node.inputs[1]);
    if let Some(node) = module.graph.nodes.iter_mut().find(|node| Some(node.outputs[0]) == weights) {
        let ty = &module.graph.types[node.outputs[0].position()];
        let shape = ty.static_shape().unwrap();
        (node.op, node.inputs) = (Op::Const(floats(&[&shape]).remove(0)), Vec::new());
    }
}

fn is_convolution(node: &Node) -> bool {
    matches!(node.op, Op::Conv2d { .. })
}

fn classifier(file: &str) -> (Module, Vec<Tensor>) {
    let examples = vec![(None, tosac::read_tensor(&repository_path("models/shapes/triangle.npy")).unwrap())];
    let options = ImportOptions { examples: examples.clone(), ..ImportOptions::default() };
    (tosac::import(&repository_path(file), &options).unwrap(), vec![examples[0].1.clone()])
}

#[test]
fn a_wrong_layer_is_named_in_each_format() {
    let folder = tempfile::tempdir().unwrap();
    let (onnx, inputs) = classifier("models/shapes/model.onnx");
    let exported = folder.path().join("model.tosa");
    std::fs::write(&exported, compiler(Target::Interpreter).export_tosa(onnx.clone()).unwrap()).unwrap();
    let tosa = tosac::import(&exported, &ImportOptions::default()).unwrap();
    let tflite = classifier("models/shapes/model.tflite").0;
    let [c, vulkan] = &compilers();
    for (module, compiler, start) in
        [(&onnx, c, "Conv node \"conv_7\""), (&tflite, vulkan, "CONV_2D "), (&tosa, vulkan, "CONV2D ")]
    {
        let last = &module.graph.nodes.iter().rfind(|node| is_convolution(node)).unwrap().origin;
        let (found, _) = search(compiler, module, std::slice::from_ref(&inputs), |part| spoil_weights(part, last));
        assert!(found == **last && found.starts_with(start), "{found}");
    }
}

#[test]
fn a_node_that_tract_reads_differently_is_named() {
    let (path, inputs) = (repository_path("models/shapes/model.onnx"), classifier("models/shapes/model.onnx").1);
    let options = ImportOptions { examples: vec![(None, inputs[0].clone())], ..ImportOptions::default() };
    let prepare = |mut module| {
        spoil_weights(&mut module, "Conv node \"conv_4\"");
        tosac::Model::interpret(module)
    };
    let search = Search { prepare: &prepare, tolerance: Tolerance::WHOLE_MODEL };
    let found = search.against_engine(&path, &options, &inputs, |names| tract::reference(&path, &inputs, Some(names)));
    assert_eq!(found.unwrap().unwrap().node, "Conv node \"conv_4\"");
}

#[test]
fn tract_runs_a_model_or_says_that_it_cannot() {
    let (path, (module, inputs)) =
        (repository_path("models/shapes/model.onnx"), classifier("models/shapes/model.onnx"));
    let expected = tosac::Model::interpret(module).unwrap().run(&inputs).unwrap();
    Tolerance::WHOLE_MODEL.compare(&tract::reference(&path, &inputs, None).unwrap(), &expected).unwrap();
    assert!(tract::reference(&path, &[], None).unwrap_err().to_string().starts_with("tract cannot run"));
}

fn chain() -> Module {
    module(["n 5"], |b, [x]| {
        let mut value = x;
        for (origin, op) in [("a", Unary::Sin), ("b", Unary::Exp), ("c", Unary::Sqrt), ("d", Unary::Log)] {
            b.set_origin(origin);
            value = b.unary(op, value)?;
        }
        b.set_origin("e");
        Ok(vec![b.add(value, x)?])
    })
}

#[test]
fn a_fault_that_needs_fusion_is_not_hidden() {
    let when_fused = |module: &mut Module| {
        let outputs = module.graph.outputs.clone();
        let fused = nodes_of(module, "c").filter(|node| !outputs.contains(&node.inputs[0]));
        fused.for_each(|node| node.op = Op::Unary(Unary::Exp));
    };
    let (vulkan, calls) = (compiler(Target::vulkan("native").unwrap()), [floats(&[&[3, 5]])]);
    assert_eq!(search(&vulkan, &chain(), &calls, when_fused), ("c".into(), 0));
    assert_eq!(search(&vulkan, &chain(), &calls, |_| {}).0, "none");
}

/// The state is read before the faulty node, so in later calls the error would first show at its reader.
#[test]
fn a_fault_in_the_state_is_found_where_it_arises() -> Result<()> {
    let mut b = Builder::new();
    let x = b.named_input("x", tosac_middle::TensorType::new(DType::F32, [1usize]));
    let state = b.state("sum", Tensor::from_scalars(DType::F32, vec![1], [Scalar::from(1f32)])?);
    b.set_origin("reader");
    let y = b.unary(Unary::Exp, state)?;
    b.set_origin("writer");
    let next = b.add(state, x)?;
    b.set_state(state, next)?;
    let module = b.finish(vec![("y".into(), y)])?;
    let calls = [0f32, 0.0, 1.0, 0.0].map(|x| vec![Tensor::from_vec(vec![1], vec![x]).unwrap()]);
    let subtract = |module: &mut Module| nodes_of(module, "writer").for_each(|node| node.op = Op::Binary(Binary::Sub));
    assert_eq!(search(&compiler(Target::vulkan("native")?), &module, &calls, subtract), ("writer".into(), 2));
    Ok(())
}

/// Sizes that depend on data are defined by nodes that a cut may leave out, or replace by their results.
#[test]
fn every_cut_of_a_model_with_control_flow_is_valid() {
    for folder in ["tests/cases/onnx/control_flow", "tests/cases/tflite/data_dependent"] {
        let case = tosac::Case::read(&repository_path(folder)).unwrap();
        let inputs = &case.data_sets[0].inputs;
        let examples = inputs.iter().map(|input| (None, input.clone())).collect();
        let module = tosac::import(&case.model, &ImportOptions { examples, ..ImportOptions::default() }).unwrap();
        let (cuts, mut known) = (tosac_middle::tosa::Cuts::new(&module), Default::default());
        for cut in 0..cuts.count() {
            let part = cuts.module(cut, &Default::default());
            let values = part.graph.outputs.clone();
            let got = compiler(Target::Interpreter).prepare(part).unwrap().run(inputs).unwrap();
            let expected = tosac::Model::interpret(cuts.module(cut, &known)).unwrap().run(inputs).unwrap();
            Tolerance::WHOLE_MODEL.compare(&got, &expected).unwrap();
            known = values.into_iter().zip(expected).collect();
        }
    }
}
