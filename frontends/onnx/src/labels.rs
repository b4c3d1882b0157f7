//! The names of classes. Compiled code has no strings, so a model's become positions in lists of labels.
//!
//! That is sound as long as nodes only pick and move them, which is all that a classifier's exporter does.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use bytes::Bytes;
use tosac_middle::tosa::PortMetadata;
use tosac_middle::{Result, ensure};

use crate::cut::collect_reads;
use crate::model::is_standard;
use crate::node;
use crate::ops::ml::DOMAIN;
use crate::proto::{AttributeProto, AttributeType, GraphProto, NodeProto, TensorProto};

const INT64: i32 = 7;
pub const STRING: i32 = 8;

/// The operators whose result holds elements of their first input.
const MOVEMENTS: [&str; 7] =
    ["ArrayFeatureExtractor", "Flatten", "Gather", "Identity", "Reshape", "Squeeze", "Unsqueeze"];
/// The operators that keep the columns of scores in their first input.
const RESCALINGS: [&str; 8] = ["Add", "Cast", "Div", "Identity", "Mul", "Normalizer", "Sigmoid", "Softmax"];

type Names = Rc<[String]>;

/// By the name of a tensor of the main graph.
#[derive(Default)]
pub struct Labels<'a> {
    /// What the positions in a tensor of strings stand for.
    strings: HashMap<&'a str, Names>,
    /// The classes that the columns of a tensor score.
    columns: HashMap<&'a str, Names>,
}

impl<'a> Labels<'a> {
    pub fn of(graph: &'a GraphProto) -> Self {
        let mut own = Self::default();
        for weight in graph.initializer.iter().filter(|weight| weight.data_type == STRING) {
            own.strings.insert(&weight.name, texts(&weight.string_data));
        }
        for node in &graph.node {
            let output = |position: usize| node.output.get(position).map(String::as_str);
            let of_input = |known: &HashMap<_, Names>| known.get(node.input.first()?.as_str()).cloned();
            let moved = of_input(&own.strings).filter(|_| moves_strings(node));
            own.strings.extend(output(0).zip(given_strings(node).map(|strings| texts(&strings)).or(moved)));
            own.columns.extend(match operator(node) {
                "ZipMap" => output(0).zip(classes(node)),
                _ if is_classifier(node) && !scores_pairs(node) => output(1).zip(classes(node)),
                kind => output(0).zip(of_input(&own.columns).filter(|_| RESCALINGS.contains(&kind))),
            });
        }
        own
    }

    pub fn of_outputs(&self, graph: &GraphProto) -> BTreeMap<String, PortMetadata> {
        let metadata = |name: &String| {
            let labels = self.strings.get(name.as_str()).or(self.columns.get(name.as_str()))?.to_vec();
            Some((name.clone(), PortMetadata { labels, ..PortMetadata::default() }))
        };
        graph.output.iter().filter_map(|output| metadata(&output.name)).collect()
    }

    /// The graph with positions for its strings.
    pub fn numbered(&self, graph: &'a GraphProto) -> Result<Cow<'a, GraphProto>> {
        if self.strings.is_empty() {
            return Ok(Cow::Borrowed(graph));
        }
        let mut graph = graph.clone();
        for weight in graph.initializer.iter_mut().filter(|weight| weight.data_type == STRING) {
            number_tensor(weight);
        }
        for node in &mut graph.node {
            self.number_node(node).map_err(|cause| cause.in_nodes([node::describe(node)]))?;
        }
        for output in graph.output.iter_mut().filter(|output| self.strings.contains_key(output.name.as_str())) {
            output.ty = None;
        }
        Ok(Cow::Owned(graph))
    }

    fn number_node(&self, node: &mut NodeProto) -> Result<()> {
        let mut read = Default::default();
        collect_reads(std::slice::from_ref(node), &[], &mut read);
        let moved = node.input.first().filter(|first| moves_strings(node) && !node.input[1..].contains(first));
        let misused =
            read.into_iter().filter(|&name| self.strings.contains_key(name) && moved.is_none_or(|own| own != name));
        let misused = misused.min();
        ensure!(
            misused.is_none(),
            "it computes with the strings of {:?}, which is not supported",
            misused.unwrap_or_default()
        );
        if !node.output.first().is_some_and(|output| self.strings.contains_key(output.as_str())) {
            return Ok(());
        }
        let count = given_strings(node).map_or(0, |strings| strings.len() as i64);
        match operator(node) {
            "Cast" => node.attribute = vec![integer("to", INT64.into())],
            "Constant" => node.attribute.iter_mut().flat_map(|own| own.tensor.as_deref_mut()).for_each(number_tensor),
            "CategoryMapper" | "LabelEncoder" => {
                // The default is the last string.
                node.attribute.retain(|own| own.name.starts_with("keys_") || own.name == "cats_int64s");
                node.attribute
                    .iter_mut()
                    .filter(|own| own.name == "cats_int64s")
                    .for_each(|own| own.name = "keys_int64s".into());
                if node.attribute.is_empty() {
                    node.attribute.push(positions("keys_int64s", count - 1));
                }
                node.attribute.extend([positions("values_int64s", count - 1), integer("default_int64", count - 1)]);
                node.op_type = "LabelEncoder".into();
            }
            kind if is_classifier(node) => {
                let name = if kind == "TreeEnsembleClassifier" { "classlabels_int64s" } else { "classlabels_ints" };
                node.attribute.retain(|own| !own.name.starts_with("classlabels_"));
                node.attribute.push(positions(name, count));
            }
            _ => {}
        }
        Ok(())
    }
}

/// Nothing for the operator of another domain.
fn operator(node: &NodeProto) -> &str {
    if is_standard(&node.domain) || node.domain == DOMAIN { &node.op_type } else { "" }
}

fn is_classifier(node: &NodeProto) -> bool {
    matches!(operator(node), "LinearClassifier" | "SVMClassifier" | "TreeEnsembleClassifier")
}

/// Without probabilities, a support vector machine scores each pair of its classes.
fn scores_pairs(node: &NodeProto) -> bool {
    attribute(node, "vectors_per_class").is_some_and(|counts| counts.ints.len() > 2)
        && attribute(node, "prob_a").is_none_or(|slopes| slopes.floats.is_empty())
}

fn moves_strings(node: &NodeProto) -> bool {
    let keeps_type = || attribute(node, "to").is_some_and(|to| to.int == i64::from(STRING));
    MOVEMENTS.contains(&operator(node)) || (operator(node) == "Cast" && keeps_type())
}

/// The strings among which a node's first output chooses, if its attributes list them.
fn given_strings(node: &NodeProto) -> Option<Vec<Bytes>> {
    let listed = |name: &str| {
        let own = attribute(node, name)?;
        Some(own.tensor.as_ref().map_or(&own.strings, |tensor| &tensor.string_data).clone())
            .filter(|all| !all.is_empty())
    };
    match operator(node) {
        "Constant" => listed("value"),
        "CategoryMapper" | "LabelEncoder" => {
            let mut values =
                ["cats_strings", "classes_strings", "values_strings", "values_tensor"].into_iter().find_map(listed)?;
            let default = attribute(node, "default_string").map(|own| own.string.clone());
            values.push(listed("default_tensor").and_then(|mut own| own.pop()).or(default).unwrap_or("_Unused".into()));
            Some(values)
        }
        _ => listed("classlabels_strings").filter(|_| is_classifier(node)),
    }
}

fn classes(node: &NodeProto) -> Option<Names> {
    let is_list =
        |own: &&AttributeProto| own.name.starts_with("classlabels_") && own.strings.len() + own.ints.len() > 0;
    let list = node.attribute.iter().find(is_list)?;
    Some(if list.strings.is_empty() { list.ints.iter().map(i64::to_string).collect() } else { texts(&list.strings) })
}

fn attribute<'a>(node: &'a NodeProto, name: &str) -> Option<&'a AttributeProto> {
    node.attribute.iter().find(|attribute| attribute.name == name)
}

fn texts(strings: &[Bytes]) -> Names {
    strings.iter().map(|bytes| String::from_utf8_lossy(bytes).into_owned()).collect()
}

fn number_tensor(tensor: &mut TensorProto) {
    (tensor.data_type, tensor.int64_data) = (INT64, (0..tensor.string_data.len() as i64).collect());
}

fn integer(name: &str, int: i64) -> AttributeProto {
    AttributeProto { name: name.into(), int, kind: AttributeType::Int as i32, ..AttributeProto::default() }
}

fn positions(name: &str, count: i64) -> AttributeProto {
    let (ints, kind) = ((0..count).collect(), AttributeType::Ints as i32);
    AttributeProto { name: name.into(), ints, kind, ..AttributeProto::default() }
}
