//! Random operators, whose results no other engine can record.

use super::*;

const COUNT: i64 = 10_000;

fn with(mut node: NodeProto, floats: &[(&str, f32)], ints: &[(&str, i64)]) -> NodeProto {
    let named =
        |name: &str, kind: AttributeType| AttributeProto { name: name.into(), kind: kind.into(), ..Default::default() };
    node.attribute
        .extend(floats.iter().map(|&(name, float)| AttributeProto { float, ..named(name, AttributeType::Float) }));
    node.attribute.extend(ints.iter().map(|&(name, int)| match name {
        "shape" => AttributeProto { ints: vec![int], ..named(name, AttributeType::Ints) },
        _ => AttributeProto { int, ..named(name, AttributeType::Int) },
    }));
    node
}

/// The nodes may read `many`, which is a vector of 0.25, `logits`, `ratio` and `training`.
fn draw(nodes: Vec<NodeProto>, training: bool) -> Tensor {
    let inputs =
        [("many", FLOAT, &[COUNT][..]), ("logits", FLOAT, &[1, 3]), ("ratio", FLOAT, &[]), ("training", BOOL, &[])];
    let model = model(nodes, &inputs.map(|(name, dtype, shape)| info(name, dtype, shape)));
    let many = Tensor::from_vec(vec![COUNT as usize], vec![0.25f32; COUNT as usize]).unwrap();
    let logits = Tensor::from_vec(vec![1, 3], vec![50.0, f32::NEG_INFINITY, 50.0 + 3f32.ln()]).unwrap();
    let mut interpreter = Interpreter::new(import_model(&model, &ImportOptions::default()).unwrap());
    interpreter.run(&[x(), many, logits, Tensor::scalar(0.75f32), Tensor::scalar(training)]).unwrap().remove(0)
}

#[track_caller]
fn assert_drawn(node: NodeProto, dtype: DType, mean: f64, deviation: f64) {
    let drawn = draw(vec![node], true);
    assert_eq!((drawn.dtype(), drawn.len()), (dtype, COUNT as usize));
    let average = |of: &dyn Fn(f64) -> f64| drawn.scalars().map(|x| of(x.to_f64())).sum::<f64>() / COUNT as f64;
    let found = [average(&|x| x), average(&|x| (x - mean).powi(2)).sqrt()];
    assert!((found[0] - mean).abs().max((found[1] - deviation).abs()) < 0.04 * deviation, "{found:?}");
}

#[test]
fn each_operator_has_its_type_and_its_distribution() {
    let (normal, uniform) = ([("mean", 3.0), ("scale", 2.0)], [("low", -1.0), ("high", 5.0)]);
    let (fresh, like) = (|operator| node(operator, &[], "y"), |operator| node(operator, &["many"], "y"));
    assert_drawn(with(fresh("RandomNormal"), &normal, &[("shape", COUNT), ("dtype", 11)]), DType::F64, 3.0, 2.0);
    assert_drawn(with(like("RandomNormalLike"), &[], &[("dtype", 10)]), DType::F16, 0.0, 1.0);
    assert_drawn(with(fresh("RandomUniform"), &uniform, &[("shape", COUNT)]), DType::F32, 2.0, 3f64.sqrt());
    assert_drawn(like("RandomUniformLike"), DType::F32, 0.5, 12f64.sqrt().recip());
    let spread = (0.25f64 * 0.75).sqrt();
    assert_drawn(with(like("Bernoulli"), &[], &[("dtype", BOOL.into())]), DType::Bool, 0.25, spread);
    let classes = with(node("Multinomial", &["logits"], "y"), &[], &[("sample_size", COUNT)]);
    assert_drawn(classes, DType::I32, 1.5, 2.0 * spread);
    assert_drawn(node("Dropout", &["many", "ratio", "training"], "y"), DType::F32, 0.25, spread);
}

#[test]
fn dropout_keeps_all_unless_it_is_training() {
    let kept = draw(vec![node("Dropout", &["many", "ratio", "training"], "y")], false);
    assert!(kept.scalars().all(|element| element.to_f64() == 0.25));
}

#[test]
fn a_nodes_own_seed_changes_its_numbers() {
    let from = |seed| draw(vec![with(node("RandomUniformLike", &["x"], "y"), &[("seed", seed)], &[])], false);
    assert_eq!(from(1.0), from(1.0));
    assert_ne!(from(1.0), from(2.0));
}

#[test]
fn types_that_cannot_be_drawn_are_refused() {
    let integers = with(node("RandomNormalLike", &["x"], "y"), &[], &[("dtype", INT64.into())]);
    assert_model_refused(&model(vec![integers], &[]), "it cannot draw numbers of i64");
    assert_model_refused(&model(vec![node("Multinomial", &["x"], "y")], &[]), "it takes a matrix of floats");
}
