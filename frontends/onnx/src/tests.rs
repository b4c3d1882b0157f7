//! Files and refusals. Results are compared with ONNX Runtime's in the workspace's end-to-end tests.

mod random;

use std::fs;
use std::path::Path;

use prost::Message;
use tosac_middle::tosa::{Binding, ImportOptions, Interpreter, Module};
use tosac_middle::{DType, Result, Scalar, Tensor};

use crate::proto::*;
use crate::{import, read_tensor, write_tensor};

const FLOAT: i32 = 1;
const INT64: i32 = 7;
const BOOL: i32 = 9;

fn node(op_type: &str, inputs: &[&str], output: &str) -> NodeProto {
    let input = inputs.iter().map(ToString::to_string).collect();
    NodeProto { op_type: op_type.into(), input, output: vec![output.into()], ..NodeProto::default() }
}

fn info(name: &str, elem_type: i32, shape: &[i64]) -> ValueInfoProto {
    let dim = shape.iter().map(|&extent| Dimension { extent: Some(Extent::Value(extent)) }).collect();
    let tensor = Some(TensorTypeProto { elem_type, shape: Some(TensorShapeProto { dim }) });
    ValueInfoProto { name: name.into(), ty: Some(TypeProto { tensor, optional: None }) }
}

/// A graph whose output is `y`.
fn graph(node: Vec<NodeProto>) -> GraphProto {
    GraphProto { node, output: vec![ValueInfoProto { name: "y".into(), ..Default::default() }], ..Default::default() }
}

/// Its first input is `x`, of four floats.
fn model(nodes: Vec<NodeProto>, more_inputs: &[ValueInfoProto]) -> ModelProto {
    let graph = GraphProto { input: [&[info("x", FLOAT, &[4])], more_inputs].concat(), ..graph(nodes) };
    let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: 17 }];
    ModelProto { ir_version: 8, graph: Some(graph), opset_import, functions: Vec::new() }
}

fn branches(then_node: NodeProto, else_node: NodeProto) -> NodeProto {
    let attribute = [("then_branch", then_node), ("else_branch", else_node)].map(|(name, node)| AttributeProto {
        name: name.into(),
        graph: Some(Box::new(graph(vec![node]))),
        kind: AttributeType::Graph.into(),
        ..AttributeProto::default()
    });
    NodeProto { attribute: attribute.into(), ..node("If", &["flag"], "y") }
}

fn function(name: &str, body: NodeProto) -> FunctionProto {
    let (input, output) = (vec!["x".into()], vec!["y".into()]);
    FunctionProto { name: name.into(), input, output, node: vec![body], ..FunctionProto::default() }
}

fn import_bytes(folder: &Path, bytes: &[u8], options: &ImportOptions) -> Result<Module> {
    fs::write(folder.join("model.onnx"), bytes).unwrap();
    import(&folder.join("model.onnx"), options)
}

fn import_model(model: &ModelProto, options: &ImportOptions) -> Result<Module> {
    import_bytes(tempfile::tempdir().unwrap().path(), &model.encode_to_vec(), options)
}

#[track_caller]
fn assert_refused(result: Result<Module>, cause: &str) {
    let message = result.expect_err("the model is refused").to_string();
    assert!(message.contains(cause), "{message}");
}

#[track_caller]
fn assert_model_refused(model: &ModelProto, cause: &str) {
    assert_refused(import_model(model, &ImportOptions::default()), cause);
}

fn x() -> Tensor {
    Tensor::from_vec(vec![4], vec![1f32, -2.0, 3.0, -4.0]).unwrap()
}

fn list(name: &str, ints: &[i64]) -> AttributeProto {
    AttributeProto { name: name.into(), ints: ints.into(), kind: AttributeType::Ints.into(), ..Default::default() }
}

fn ml_node(op_type: &str, input: &str, output: &str, attribute: Vec<AttributeProto>) -> NodeProto {
    NodeProto { domain: "ai.onnx.ml".into(), attribute, ..node(op_type, &[input], output) }
}

/// One tree, whose node `k` tests a feature against `k`, and leads to `next[k]` or else to the leaf `next.len()`.
fn tree(feature: i64, next: &[i64]) -> ModelProto {
    let (count, leaf) = (next.len() + 1, next.len() as i64);
    let modes = (0..count).map(|at| if at < next.len() { "BRANCH_GT" } else { "LEAF" }.into()).collect();
    let floats = |name: &str, floats| AttributeProto { floats, kind: AttributeType::Floats.into(), ..list(name, &[]) };
    let attributes = vec![
        AttributeProto { int: 1, kind: AttributeType::Int.into(), ..list("n_targets", &[]) },
        AttributeProto { strings: modes, kind: AttributeType::Strings.into(), ..list("nodes_modes", &[]) },
        list("nodes_treeids", &vec![0; count]),
        list("nodes_nodeids", &Vec::from_iter(0..=leaf)),
        list("nodes_featureids", &vec![feature; count]),
        floats("nodes_values", (0..count).map(|at| at as f32).collect()),
        list("nodes_truenodeids", &[next, &[0]].concat()),
        list("nodes_falsenodeids", &vec![leaf; count]),
    ];
    model(vec![ml_node("TreeEnsembleRegressor", "x", "y", attributes)], &[])
}

#[test]
fn trees_must_be_sound_but_may_be_of_any_depth() {
    assert_model_refused(&tree(0, &[1, 0]), "leads back to itself");
    assert_model_refused(&tree(0, &[7]), "tree 0 has no node 7");
    assert_model_refused(&tree(-1, &[1]), "there is no feature -1");
    let operators = |depth: i64| {
        let mut model = tree(3, &Vec::from_iter(1..=depth));
        // The last test leads to a leaf of its own, which has a vote.
        let attributes = &mut model.graph.as_mut().unwrap().node[0].attribute;
        attributes[1].strings[depth as usize - 1] = "LEAF".into();
        attributes.extend([
            list("target_treeids", &[0]),
            list("target_nodeids", &[depth - 1]),
            list("target_ids", &[0]),
        ]);
        let weights = list("target_weights", &[]);
        attributes.push(AttributeProto { floats: vec![1.0], kind: AttributeType::Floats.into(), ..weights });
        import_model(&model, &ImportOptions::default()).unwrap().graph.nodes.len()
    };
    assert_eq!(operators(100), operators(100_000));
}

#[test]
fn strings_are_only_chosen_and_moved() {
    const STRING: i32 = 8;
    assert_model_refused(
        &model(vec![node("Identity", &["text"], "y")], &[info("text", STRING, &[1])]),
        "\"text\" holds strings",
    );
    let names = AttributeProto {
        strings: vec!["7".into()],
        kind: AttributeType::Strings.into(),
        ..list("values_strings", &[])
    };
    let encoder = ml_node("LabelEncoder", "n", "names", vec![list("keys_int64s", &[3]), names]);
    let with = |reader| model(vec![encoder.clone(), reader], &[info("n", INT64, &[2])]);
    assert_model_refused(&with(node("Equal", &["names", "names"], "y")), "computes with the strings of \"names\"");
    let module = import_model(&with(node("Identity", &["names"], "y")), &ImportOptions::default()).unwrap();
    assert_eq!(module.metadata["y"].labels, ["7", "_Unused"]);
    let integers = |elements: [i64; 2]| Tensor::from_vec(vec![2], elements.into()).unwrap();
    assert_eq!(Interpreter::new(module).run(&[x(), integers([5, 3])]).unwrap(), [integers([1, 0])]);
}

#[test]
fn tensor_files_keep_every_type() {
    let folder = tempfile::tempdir().unwrap();
    for (&dtype, shape) in DType::ALL.iter().zip([vec![], vec![2, 0], vec![2, 3]].into_iter().cycle()) {
        let elements = (0..shape.iter().product::<usize>())
            .map(|k| Scalar::from_i64(dtype, k as i64 % 4 - if dtype.carrier().is_signed() { 2 } else { 0 }));
        let (tensor, path) = (Tensor::from_scalars(dtype, shape, elements).unwrap(), folder.path().join(dtype.name()));
        write_tensor(&path, "t", &tensor).unwrap();
        assert_eq!(read_tensor(&path).unwrap(), tensor);
    }
}

#[test]
fn narrow_elements_may_be_stored_as_int32() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let float16 = TensorProto { dims: vec![2], data_type: 10, int32_data: vec![0x3c00, 0xc000], ..Default::default() };
    fs::write(&file, float16.encode_to_vec()).unwrap();
    assert_eq!(read_tensor(file.path()).unwrap().scalars().map(Scalar::to_f64).collect::<Vec<_>>(), [1.0, -2.0]);
}

/// Not a recorded case, since Vulkan has no logarithm of `f64`.
#[test]
fn logarithms_of_integers_are_truncated() {
    for (operator, expected) in [("ReduceLogSum", 8i64), ("ReduceLogSumExp", 1001)] {
        let model = model(vec![node(operator, &["n"], "y")], &[info("n", INT64, &[4])]);
        let module = import_model(&model, &ImportOptions::default()).unwrap();
        let outputs = Interpreter::new(module).run(&[x(), Tensor::from_vec(vec![4], vec![1000i64; 4]).unwrap()]);
        assert_eq!(outputs.unwrap(), [Tensor::from_vec(vec![1], vec![expected]).unwrap()]);
    }
}

#[test]
fn truncated_and_foreign_files_get_one_message() {
    let (folder, whole) = (tempfile::tempdir().unwrap(), model(vec![node("Abs", &["x"], "y")], &[]).encode_to_vec());
    for bytes in (0..whole.len()).map(|length| &whole[..length]).chain([b"<!DOCTYPE html>".as_slice()]) {
        assert_refused(
            import_bytes(folder.path(), bytes, &Default::default()),
            "is truncated, or is not an ONNX model",
        );
    }
}

#[test]
fn all_unsupported_operators_are_listed_at_once() {
    let first = NodeProto { name: "first".into(), ..node("Novel", &["x"], "a") };
    let foreign = NodeProto { domain: "vendor".into(), ..node("Abs", &["x"], "y") };
    let mut model = model(vec![first, branches(foreign, node("Call", &["x"], "y"))], &[]);
    model.functions = vec![function("Call", node("Novel", &["x"], "y")), function("Idle", node("Unused", &["x"], "y"))];
    let expected = "the model uses operators that are not supported:\n  Novel: 2 nodes, such as \"first\"\n  \
                    vendor.Abs: 1 node, the one that gives \"y\"";
    assert_eq!(import_model(&model, &ImportOptions::default()).unwrap_err().to_string(), expected);
}

#[test]
fn whatever_a_node_has_that_is_not_handled_is_refused() {
    let softmax = |name: &str, kind: AttributeType, int| {
        let attribute = vec![AttributeProto { name: name.into(), kind: kind.into(), int, ..Default::default() }];
        NodeProto { name: "n".into(), attribute, ..node("Softmax", &["x"], "y") }
    };
    let two_outputs = NodeProto { output: vec!["y".into(), "z".into()], ..node("Abs", &["x"], "y") };
    for (node, cause) in [
        (softmax("beta", AttributeType::Int, 1), "Softmax node \"n\": its attribute \"beta\" is not supported"),
        (softmax("axis", AttributeType::Float, 0), "its attribute \"axis\" must be an integer"),
        (softmax("axis", AttributeType::Int, 3), "f32[4] has no axis 3"),
        (node("Abs", &["x", "x"], "y"), "the Abs node that gives \"y\": its input 1, \"x\", is not supported"),
        (node("Add", &["x"], "y"), "its input 1 is missing"),
        (node("Abs", &["later"], "y"), "\"later\" is not an input, a weight or the output of a node"),
        (two_outputs, "its output 1, \"z\", is not supported"),
    ] {
        assert_model_refused(&model(vec![node], &[]), cause);
    }
}

#[test]
fn opsets_outside_the_range_and_recursion_are_refused() {
    let mut model = model(vec![node("Call", &["x"], "y")], &[]);
    model.functions = vec![function("Call", node("Call", &["x"], "y"))];
    assert_model_refused(&model, "calls itself");
    for version in [0, 30] {
        model.opset_import[0].version = version;
        assert_model_refused(&model, &format!("uses opset {version}"));
    }
}

#[test]
fn nodes_may_come_in_any_order() {
    let mut choice = branches(node("Neg", &["inner"], "y"), node("Abs", &["x"], "y"));
    choice.attribute[0].graph.as_mut().unwrap().node.push(node("Relu", &["called"], "inner"));
    let mut model = model(vec![choice, node("Call", &["x"], "called")], &[info("flag", BOOL, &[])]);
    model.functions = vec![function("Call", node("Add", &["negated", "negated"], "y"))];
    model.functions[0].node.push(node("Neg", &["x"], "negated"));
    let module = import_model(&model, &ImportOptions::default()).unwrap();
    let outputs = Interpreter::new(module).run(&[x(), Tensor::scalar(true)]).unwrap();
    assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [0.0, -4.0, 0.0, -8.0]);

    model.graph.as_mut().unwrap().node[1].input[0] = "y".into();
    assert_model_refused(&model, "the If node that gives \"y\": its output \"y\" depends on itself");
}

#[test]
fn a_long_chain_is_sorted_and_a_sorted_graph_is_left_alone() {
    let mut sorted = calls(100_000, Vec::new()).graph.unwrap();
    let mut reversed = graph(sorted.node.iter().rev().cloned().collect());
    crate::order::sort_graph(&mut reversed).unwrap();
    assert!(reversed.node == sorted.node);

    sorted.node.insert(1, node("Abs", &["x"], "aside"));
    let before = sorted.clone();
    crate::order::sort_graph(&mut sorted).unwrap();
    assert!(sorted == before);
}

#[test]
fn a_call_picks_its_overload() {
    let mut model = model(vec![NodeProto { overload: "negated".into(), ..node("Call", &["x"], "y") }], &[]);
    let negated = FunctionProto { overload: "negated".into(), ..function("Call", node("Neg", &["x"], "y")) };
    model.functions = vec![negated, function("Call", node("Abs", &["x"], "y"))];
    let module = import_model(&model, &ImportOptions::default()).unwrap();
    assert_eq!(Interpreter::new(module).run(&[x()]).unwrap()[0].to_vec::<f32>().unwrap(), [-1.0, 2.0, -3.0, 4.0]);
}

#[test]
fn only_an_input_that_decides_an_axis_must_be_known() {
    let model = model(vec![node("Unsqueeze", &["x", "axes"], "y")], &[info("axes", INT64, &[2])]);
    assert_model_refused(&model, "--bind");

    let shape = Tensor::from_vec(vec![2], vec![-1i64, 0]).unwrap();
    let examples = vec![(None, Tensor::from_vec(vec![4], vec![0f32; 4]).unwrap()), (None, shape.clone())];
    let module = import_model(&model, &ImportOptions { examples, ..ImportOptions::default() }).unwrap();
    assert_eq!(Interpreter::new(module).run(&[x(), shape]).unwrap(), [x().reshaped(vec![1, 4, 1]).unwrap()]);
}

#[test]
fn branches_of_different_ranks_need_their_condition() {
    let choice = branches(node("Flatten", &["x"], "y"), node("Abs", &["x"], "y"));
    let model = model(vec![choice], &[info("flag", BOOL, &[])]);
    assert_model_refused(&model, "--bind");
    let bindings = vec![("flag".into(), Binding::Tensor(Tensor::scalar(true)))];
    let module = import_model(&model, &ImportOptions { bindings, ..ImportOptions::default() }).unwrap();
    assert_eq!(Interpreter::new(module).run(&[x()]).unwrap()[0].shape(), [4, 1]);
}

/// A model that adds a weight which starts at byte 1 of a file.
fn with_external_weight(location: &str) -> Vec<u8> {
    let entry = |(key, value): (&str, &str)| StringStringEntryProto { key: key.into(), value: value.into() };
    let external_data = [("location", location), ("offset", "1")].map(entry).into();
    let weight = TensorProto {
        name: "w".into(),
        dims: vec![4],
        data_type: FLOAT,
        external_data,
        is_external: true,
        ..Default::default()
    };
    let mut model = model(vec![node("Add", &["x", "w"], "y")], &[]);
    model.graph.as_mut().unwrap().initializer.push(weight);
    model.encode_to_vec()
}

#[cfg(unix)]
#[test]
fn external_data_stays_in_the_folder_of_the_model() {
    use std::os::unix::fs::symlink;

    let root = tempfile::tempdir().unwrap();
    let (blobs, snapshot) = (root.path().join("blobs"), root.path().join("snapshot"));
    [&blobs, &snapshot].into_iter().try_for_each(fs::create_dir).unwrap();
    fs::write(blobs.join("data"), [&[0], x().bytes().as_ref()].concat()).unwrap();
    fs::write(snapshot.join("short"), [0; 16]).unwrap();
    symlink("../blobs/data", snapshot.join("weights")).unwrap();

    let outside = "is outside the model's folder";
    let absolute = blobs.join("data").display().to_string();
    for (location, cause) in [
        ("../blobs/data", outside),
        (&absolute, outside),
        ("weights", outside),
        ("short", "is truncated"),
        ("lost", "which is missing"),
        (".", "is not a file"),
    ] {
        assert_refused(import_bytes(&snapshot, &with_external_weight(location), &ImportOptions::default()), cause);
    }

    // In a Hugging Face cache, the model and its data are both links into one folder.
    fs::write(blobs.join("model"), with_external_weight("weights")).unwrap();
    symlink("../blobs/model", snapshot.join("cached.onnx")).unwrap();
    let module = import(&snapshot.join("cached.onnx"), &ImportOptions::default()).unwrap();
    assert_eq!(Interpreter::new(module).run(&[x()]).unwrap()[0].to_vec::<f32>().unwrap(), [2.0, -4.0, 6.0, -8.0]);
}

#[test]
fn the_manual_lists_every_operator() {
    let manual = include_str!("../../../docs/onnx.md");
    let words: Vec<&str> = manual.split(|c: char| !c.is_alphanumeric()).collect();
    for (_, table) in crate::ops::TABLES {
        for (operator, _) in *table {
            assert!(words.contains(operator), "docs/onnx.md does not list {operator}");
        }
    }
}

/// A model that calls a function so many times in a row.
fn calls(count: usize, body: Vec<NodeProto>) -> ModelProto {
    let name = |step| match step {
        0 => "x".into(),
        _ if step == count => "y".into(),
        _ => format!("v{step}"),
    };
    let nodes = (0..count).map(|step| node("f", &[&name(step)], &name(step + 1))).collect();
    let callee = FunctionProto { node: body, ..function("f", NodeProto::default()) };
    ModelProto { functions: vec![callee], ..model(nodes, &[]) }
}

#[test]
fn calls_of_a_function_share_its_weights_and_cut_its_names() {
    let (floats, kind) = (vec![2.0; 5000], AttributeType::Floats.into());
    let attribute = vec![AttributeProto { name: "value_floats".into(), floats, kind, ..AttributeProto::default() }];
    let body = vec![
        NodeProto { attribute, ..node("Constant", &[], "w") },
        NodeProto { name: "n".repeat(100_000), ..node("Concat", &["x", "w"], "y") },
    ];
    let mut model = calls(3, body);
    let axis = AttributeProto { name: "axis".into(), kind: AttributeType::Int.into(), ..AttributeProto::default() };
    model.functions[0].node[1].attribute.push(axis);
    let nodes = import_model(&model, &ImportOptions::default()).unwrap().graph.nodes;
    assert_eq!(nodes.iter().map(|node| node.op.name()).collect::<Vec<_>>(), ["const", "concat", "concat", "concat"]);
    assert!(nodes.iter().all(|node| node.origin.len() < 2000));
}

#[test]
fn a_node_with_very_many_operands_counts_as_many_nodes() {
    assert_model_refused(&calls(1000, vec![node("Sum", &vec!["x"; 10_000], "y")]), "inlining the model's functions");
}
