//! The builder's promises, the interface options, the verifier and the parser.

use super::*;
use crate::scalar::ReduceOp;
use crate::{DType, Expr, Result, Symbol, Tensor, TensorType};

fn open(name: &str) -> Expr {
    Symbol::new(name, 0, None).into()
}

fn floats(shape: &[usize], elements: &[f32]) -> Tensor {
    Tensor::from_vec(shape.to_vec(), elements.to_vec()).unwrap()
}

fn ints(shape: &[usize], elements: &[i64]) -> Tensor {
    Tensor::from_vec(shape.to_vec(), elements.to_vec()).unwrap()
}

fn instance(b: Builder, outputs: &[Value]) -> Interpreter {
    let module = b.finish(outputs.iter().map(|&output| (format!("y{}", output.0), output)).collect()).unwrap();
    verify(&module).unwrap();
    let module = optimize(module).unwrap();
    verify(&module).unwrap();
    Interpreter::new(module)
}

/// Builds on inputs of the arguments' types, and runs on them.
fn compute<const N: usize>(
    arguments: [Tensor; N],
    build: impl FnOnce(&mut Builder, [Value; N]) -> Result<Value>,
) -> Result<Tensor> {
    let mut b = Builder::new();
    let inputs = arguments.each_ref().map(|argument| b.named_input("x", argument.ty()));
    let result = build(&mut b, inputs)?;
    Ok(instance(b, &[result]).run(&arguments)?.remove(0))
}

#[test]
fn shape_arithmetic_folds_into_expressions() -> Result<()> {
    let (mut b, n) = (Builder::new(), open("n"));
    let x = b.named_input("x", TensorType::new(DType::F32, [n, 6.into()]));
    let (shape, first, minus_one) = (b.shape_of(x, DType::I64)?, b.scalar(-2i64), b.scalar(-1i64));
    let (rows, is_open) = (ops::gather(&mut b, shape, first, 0, 0)?, b.equal(shape, minus_one)?);
    let (kept, float) = (b.select(is_open, first, shape)?, b.cast(rows, DType::F32)?);
    let scaled = b.binary_scalar(Binary::Mul, float, 1.5)?;
    let whole = ops::cast_truncating(&mut b, scaled, DType::I64)?;
    let whole = b.unsqueeze(whole, 0)?;
    let all = b.concat(&[kept, whole], 0)?;
    assert_eq!(b.as_sizes(all), Some(vec![n, 6.into(), n * 3 / 2]));
    let reshaped = ops::reshape_inferring(&mut b, x, &[(-1).into(), 2.into()])?;
    assert_eq!(b.shape(reshaped), [n * 3, 2.into()]);
    Ok(())
}

#[test]
fn large_weights_are_not_copied() -> Result<()> {
    let (mut b, weights) = (Builder::new(), floats(&[300, 300], &[1.5; 90_000]));
    let constant = b.constant(weights.clone());
    let turned = b.transpose(constant, &[1, 0])?;
    let same = b.cast(turned, DType::F32)?;
    let same = b.binary_scalar(Binary::Mul, same, 1.0)?;
    assert_eq!((same, b.as_constant(same)), (turned, None));
    let graph = instance(b, &[same]).module().graph.clone();
    assert!(matches!(&graph.nodes[0].op, Op::Const(kept) if kept.bytes().as_ptr() == weights.bytes().as_ptr()));
    Ok(())
}

#[test]
fn an_unproved_equality_is_checked_when_the_model_runs() -> Result<()> {
    let mut b = Builder::new();
    let x = b.named_input("x", TensorType::new(DType::F32, [open("n")]));
    let y = b.named_input("y", TensorType::new(DType::F32, [open("m")]));
    b.set_origin("join");
    let twice = b.concat(&[x, x], 0)?;
    let sum = b.add(twice, y)?;
    assert_eq!(b.shape(y), [open("n") * 2]);
    let mut model = instance(b, &[sum]);
    assert_eq!(model.run(&[floats(&[1], &[1.0]), floats(&[2], &[2.0, 3.0])])?, [floats(&[2], &[3.0, 4.0])]);
    let error = model.run(&[floats(&[1], &[1.0]), floats(&[1], &[2.0])]).unwrap_err();
    assert_eq!(error.to_string(), "join: the extents of broadcast operands must agree, but are 2*n and m");
    Ok(())
}

#[test]
fn slices_of_an_open_axis_follow_python_at_every_length() -> Result<()> {
    let bounds = [None, Some(i64::MIN), Some(-4), Some(-1), Some(0), Some(2), Some(6), Some(i64::MAX)]
        .map(|bound| bound.map(Expr::constant));
    for (start, end) in bounds.into_iter().flat_map(|start| bounds.map(|end| (start, end))) {
        for step in [1, 2, -1, -3] {
            let mut b = Builder::new();
            let x = b.named_input("x", TensorType::new(DType::I64, [open("n")]));
            let slice = ops::strided_slice(&mut b, x, 0, start, end, step)?;
            let mut model = instance(b, &[slice]);
            for length in 0..8 {
                let (low, high) = if step > 0 { (0, length) } else { (-1, length - 1) };
                let place =
                    |at: Expr| (at.constant_term() + if at.constant_term() < 0 { length } else { 0 }).clamp(low, high);
                let (first, stop) = (
                    start.map_or(if step > 0 { low } else { high }, place),
                    end.map_or(if step > 0 { high } else { low }, place),
                );
                let expected: Vec<i64> =
                    (0..).map(|k| first + k * step).take_while(|at| (stop - at) * step > 0).collect();
                let x = ints(&[length as usize], &(0..length).collect::<Vec<_>>());
                assert_eq!(model.run(&[x])?, [ints(&[expected.len()], &expected)], "{start:?}:{end:?}:{step}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_long_chain_of_crops_keeps_a_short_extent() -> Result<()> {
    let mut b = Builder::new();
    let x = b.named_input("x", TensorType::new(DType::I64, [open("n")]));
    let cropped = (0..40).try_fold(x, |x, _| ops::strided_slice(&mut b, x, 0, Some(1.into()), Some((-1).into()), 1))?;
    assert_eq!(instance(b, &[cropped]).run(&[ints(&[82], &(0..82).collect::<Vec<_>>())])?, [ints(&[2], &[40, 41])]);
    Ok(())
}

#[test]
fn an_index_outside_any_axis_is_an_error() {
    let gather = |index: [i64; 2]| {
        compute([ints(&[2, 3], &[0, 1, 2, 3, 4, 5]), ints(&[2], &index)], |b, [x, index]| {
            ops::gather_nd(b, x, index, 0)
        })
    };
    assert_eq!(gather([-1, -3]), Ok(ints(&[], &[3])));
    for index in [[0, 3], [1, -4], [2, 0], [1 << 32, 0]] {
        assert!(gather(index).unwrap_err().to_string().ends_with("an index is out of range"), "{index:?}");
    }
}

#[test]
fn remainders_and_powers_are_exact() {
    let (a, b) = ([1e30, -7.5, 5.0, 0.3, 2.0], [0.7, 2.0, f32::INFINITY, 0.1, -2.0]);
    let expected: Vec<f32> = a.iter().zip(b).map(|(a, b)| a % b).collect();
    assert_eq!(
        compute([floats(&[5], &a), floats(&[5], &b)], |b, [x, y]| ops::truncated_mod(b, x, y)),
        Ok(floats(&[5], &expected))
    );
    let operands = [ints(&[4], &[3, -1, 2, -7]), ints(&[4], &[39, -301, -1, 2])];
    assert_eq!(compute(operands.clone(), |b, [x, y]| ops::pow(b, x, y)), Ok(ints(&[4], &[3i64.pow(39), -1, 0, 49])));
    assert_eq!(compute(operands, |b, [x, y]| ops::floor_div(b, x, y)), Ok(ints(&[4], &[0, 0, -2, -4])));
}

#[test]
fn branches_capture_outer_values_and_may_differ_in_size() -> Result<()> {
    let mut b = Builder::new();
    let x = b.named_input("x", TensorType::new(DType::F32, [open("n")]));
    let condition = b.named_input("sums", TensorType::new(DType::Bool, [1]));
    b.open_region();
    let sum = b.reduce(ReduceOp::Sum, x, &[0], true)?;
    let summing = b.close_region(&[sum])?;
    b.open_region();
    let passing = b.close_region(&[x])?;
    let results = b.cond_if(condition, summing, passing)?;
    let (mut model, x) = (instance(b, &results), floats(&[2], &[1.0, 2.0]));
    for (sums, expected) in [(true, floats(&[1], &[3.0])), (false, x.clone())] {
        assert_eq!(model.run(&[x.clone(), Tensor::scalar(sums).reshaped(vec![1])?])?, [expected]);
    }
    Ok(())
}

fn declared(name: &str, dtype: DType, dims: &[&str]) -> DeclaredInput {
    let dim = |dim: &&str| dim.parse().map_or(DeclaredDim::Named(dim.to_string()), DeclaredDim::Fixed);
    DeclaredInput { name: name.into(), dtype, shape: Some(dims.iter().map(dim).collect()) }
}

fn range(name: &str, min: usize, max: usize) -> DimRange {
    DimRange { dim: DimName::Symbol(name.into()), min, max }
}

fn cache(ranges: Vec<DimRange>) -> Result<Module> {
    let options = ImportOptions { states: vec![("present.*".into(), "past.*".into())], ranges, ..Default::default() };
    let inputs = [declared("x", DType::F32, &["batch", "new"]), declared("past.0", DType::F32, &["batch", "old"])];
    let mut b = Builder::new();
    let values = b.declare_inputs(&inputs, &options)?;
    let present = b.concat(&[values[1], values[0]], 1)?;
    let sum = b.reduce(ReduceOp::Sum, present, &[1], false)?;
    b.finish(vec![("present.0".into(), present), ("sum".into(), sum)])
}

#[test]
fn a_state_grows_up_to_its_capacity() -> Result<()> {
    assert!(cache(Vec::new()).unwrap_err().to_string().ends_with("fix it, as in --dim batch=1..1"));
    let unbounded = cache(vec![range("batch", 1, 1)])?;
    assert_eq!(unbounded.graph.ty(unbounded.graph.inputs[1]).shape[1].upper_bound(), Some(2048));
    let mut model = Interpreter::new(cache(vec![range("batch", 1, 1), range("old", 0, 5)])?);
    let step = [floats(&[1, 2], &[1.0, 2.0])];
    assert_eq!([model.run(&step)?, model.run(&step)?], [[floats(&[1], &[3.0])], [floats(&[1], &[6.0])]]);
    assert!(model.run(&step).unwrap_err().to_string().contains("full at 5 entries"));
    model.reset();
    assert_eq!(model.run(&step)?, [floats(&[1], &[3.0])]);
    Ok(())
}

#[test]
fn only_inputs_that_decide_a_shape_are_specialised() -> Result<()> {
    let inputs = [declared("x", DType::F32, &["n"]), declared("shape", DType::I64, &["2"])];
    let reshaping = |options: ImportOptions| {
        let mut b = Builder::new();
        let values = b.declare_inputs(&inputs, &options)?;
        let shape = b.require_extents(values[1])?;
        let y = b.reshape(values[0], &shape)?;
        b.finish(vec![("y".into(), y)])
    };
    let (x, shape) = (floats(&[2], &[0.0; 2]), ints(&[2], &[2, 1]));
    let given = |examples: &[&Tensor]| {
        reshaping(ImportOptions {
            examples: examples.iter().map(|&tensor| (None, tensor.clone())).collect(),
            ..Default::default()
        })
    };
    let outputs = Interpreter::new(given(&[&x, &shape])?).run(&[floats(&[2], &[5.0, 6.0]), shape.clone()])?;
    assert_eq!(outputs, [floats(&[2, 1], &[5.0, 6.0])]);
    let mut open = Interpreter::new(given(&[])?);
    assert_eq!(open.run(&[floats(&[3], &[0.0; 3]), ints(&[2], &[1, 3])])?[0].shape(), [1, 3]);
    let bindings = vec![("shape".into(), Binding::Literals(vec!["3".into()]))];
    assert_eq!(reshaping(ImportOptions { bindings, ..Default::default() })?.input_names, ["x"]);
    for (result, message) in [
        (given(&[&x]), "input \"shape\" is missing"),
        (given(&[&x, &shape, &x]), "takes 2 inputs, but was given 3"),
        (given(&[&shape, &x]), "has type f32, but was given i64"),
        (given(&[&x, &ints(&[1], &[2])]), "has shape [2], but was given [1]"),
        (reshaping(ImportOptions { ranges: vec![range("m", 1, 2)], ..Default::default() }), "no dimension \"m\""),
    ] {
        assert!(result.as_ref().unwrap_err().to_string().contains(message), "{result:?}");
    }
    Ok(())
}

#[test]
fn faulty_text_is_refused_with_its_cause() {
    for (node, message) in [
        ("%y = transpose(%x) perms=[0]", "[0] is not an order of the axes of f32[2, 3]"),
        ("%y = matmul(%x, %x)", "needs an operand of rank 3, but f32[2, 3] has rank 2"),
        ("%y = reshape(%x) shape=[5]", "cannot be reshaped"),
        ("%y = tile(%x) multiples=[65536, 65536]", "is too large"),
        ("%y = tile(%x) multiples=[n, 1]", "n is mentioned before it is defined"),
        ("%y: f32[6] = abs(%x)", "are (f32[6]), but should be (f32[2, 3])"),
        ("%y = abs(%z)", "line 2: expected a defined value"),
        ("%y = clz(%x)", "clz cannot take f32"),
    ] {
        let source =
            format!("symbol n from 0 inputs [\"x\"] outputs [\"y\"] graph(%x: f32[2, 3]) {{\n{node} return(%y) }}");
        assert!(parse(&source).unwrap_err().to_string().contains(message), "{:?}", parse(&source));
    }
}
