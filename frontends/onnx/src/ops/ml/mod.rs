//! The domain `ai.onnx.ml`: the models of scikit-learn, LightGBM and XGBoost.
//!
//! Where the specification is silent, ONNX Runtime decides. These operators see no strings: `crate::labels` has
//! numbered them.

mod encoders;
mod forest;
mod linear;
mod preprocessing;
mod scores;
mod search;
mod support_vectors;
mod trees;

pub use encoders::position_among;
use tosac_middle::tensor::Element;
use tosac_middle::tosa::{Builder, Value};
use tosac_middle::{DType, Expr, Result, Tensor, bail, ensure};

use super::Convert::{Many, One, Typed};
use super::Table;
use crate::graph::Importer;
use crate::node::Node;
use crate::tensor;

pub const DOMAIN: &str = "ai.onnx.ml";

pub const OPERATORS: Table = &[
    ("ArrayFeatureExtractor", One(preprocessing::extract_features)),
    ("Binarizer", One(preprocessing::binarize)),
    ("CategoryMapper", One(|_, _| bail!("it is supported only from numbers to the strings of a model's output"))),
    ("FeatureVectorizer", One(preprocessing::join_features)),
    ("Imputer", One(preprocessing::impute)),
    ("LabelEncoder", Typed(encoders::label_encoder)),
    ("LinearClassifier", Many(linear::classifier)),
    ("LinearRegressor", One(linear::regressor)),
    ("Normalizer", One(preprocessing::normalize)),
    ("OneHotEncoder", One(encoders::one_hot_encoder)),
    ("SVMClassifier", Many(support_vectors::classifier)),
    ("SVMRegressor", One(support_vectors::regressor)),
    ("Scaler", One(preprocessing::scale)),
    ("TreeEnsemble", Typed(trees::ensemble)),
    ("TreeEnsembleClassifier", Typed(trees::classifier)),
    ("TreeEnsembleRegressor", Typed(trees::regressor)),
    ("ZipMap", One(scores::zip_map)),
];

/// The first input as `[rows, features]`. A vector is one row.
fn samples(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    ensure!(matches!(b.rank(x), 1 | 2), "it takes one row of features or a matrix of them, not {}", b.ty(x));
    b.with_rank(x, 2)
}

/// As [`samples`], in `f32`, for a model that was fitted to so many features.
fn float_samples(b: &mut Builder, n: &Node, features: usize) -> Result<Value> {
    let x = samples(b, n)?;
    let features = b.require_equal(b.dim(x, 1), features.into(), "the features of its input and of its weights")?;
    let x = b.slice_axis(x, 1, Expr::ZERO, features)?;
    b.cast(x, DType::F32)
}

fn constant<T: Element + Send>(b: &mut Builder, shape: &[usize], elements: Vec<T>) -> Result<Value> {
    b.budget.spend_on(shape)?;
    Ok(b.constant(Tensor::from_vec(shape.to_vec(), elements)?))
}

fn vector<T: Element + Send>(b: &mut Builder, elements: Vec<T>) -> Result<Value> {
    constant(b, &[elements.len()], elements)
}

/// An attribute that lists a matrix of so many rows, one after another.
fn matrix(b: &mut Builder, n: &Node, name: &str, rows: usize) -> Result<Value> {
    let elements: Vec<f32> = n.required(name)?;
    let count = elements.len();
    ensure!(count > 0 && count.is_multiple_of(rows), "the {count} numbers of {name:?} do not make {rows} rows");
    constant(b, &[rows, count / rows], elements)
}

fn tensor_attribute<'a>(importer: &Importer<'a>, n: &Node<'a>, name: &str) -> Result<Option<Tensor>> {
    let decode = |proto| tensor::decode(proto, &importer.model.external);
    n.get(name)?.map(decode).transpose().map_err(|cause| cause.within(format!("its attribute {name:?}")))
}
