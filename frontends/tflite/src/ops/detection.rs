//! `TFLite_Detection_PostProcess`: decodes an SSD's boxes against its anchors, and suppresses overlaps.

use std::collections::BTreeMap;

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, BoxForm, Builder, Suppression, Unary, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar, Tensor, bail, ensure, error};

use super::Lowering::Many;
use super::Table;
use super::selection::{count_found, rows_or_zeros};
use crate::file::flexbuffer;
use crate::node::Node;

pub const OPERATORS: Table = &[(r#"custom "TFLite_Detection_PostProcess""#, Many(post_process))];

struct Settings {
    detections: Expr,
    classes_per_detection: Expr,
    detections_per_class: Expr,
    classes: Expr,
    is_regular: bool,
    least_score: f64,
    iou_threshold: f32,
    /// Of the centre's y and x, the height and the width.
    scales: [f32; 4],
}

/// Options that are taken one by one, so that those left over can be refused.
struct Unread(BTreeMap<String, Option<f64>>);

impl Unread {
    fn number(&mut self, name: &str, default: Option<f64>) -> Result<f64> {
        self.0.remove(name).unwrap_or(default).ok_or_else(|| error!("it needs a number for its option {name}"))
    }

    fn count(&mut self, name: &str, default: Option<f64>) -> Result<Expr> {
        let count = self.number(name, default)?;
        ensure!(count >= 1.0, "its option {name} is {count}, but must be positive");
        Ok((count as i32).into())
    }
}

impl Settings {
    fn read(bytes: &[u8]) -> Result<Self> {
        let mut unread = Unread(flexbuffer::read_map(bytes).ok_or_else(|| error!("its options are damaged"))?);
        let mut scale = |name| unread.number(name, None).map(|scale| scale as f32);
        let settings = Self {
            scales: [scale("y_scale")?, scale("x_scale")?, scale("h_scale")?, scale("w_scale")?],
            detections: unread.count("max_detections", None)?,
            classes_per_detection: unread.count("max_classes_per_detection", None)?,
            detections_per_class: unread.count("detections_per_class", Some(100.0))?,
            classes: unread.count("num_classes", None)?,
            is_regular: unread.number("use_regular_nms", Some(0.0))? != 0.0,
            least_score: unread.number("nms_score_threshold", None)?,
            iou_threshold: unread.number("nms_iou_threshold", None)? as f32,
        };
        // Converters leave their own notes here, under names that start with `_`.
        match unread.0.keys().find(|name| !name.starts_with('_')) {
            Some(name) => bail!("its option {name:?} is not supported"),
            None => Ok(settings),
        }
    }
}

/// A row for each place in the outputs. An unused place has box -1, and zeros.
struct Detections {
    boxes: Value,
    classes: Value,
    scores: Value,
    count: Value,
}

fn post_process(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let settings = Settings::read(&n.operator.custom_options)?;
    let boxes = decode_boxes(b, n, settings.scales)?;
    let (scores, [batch, _, columns]) = n.ranked(b, 1)?;
    b.require_equal(batch, Expr::ONE, "the batch and 1")?;
    let background = columns - settings.classes;
    b.check(
        background.minimum(Expr::ONE - background),
        "each class needs a score, and only the background may add one",
    )?;
    let scores = b.squeeze(scores, 0)?;
    let scores = b.slice_axis(scores, 1, background, settings.classes)?;
    let found =
        if settings.is_regular { by_class(b, &settings, boxes, scores) } else { by_box(b, &settings, boxes, scores) }?;
    let places = settings.detections * settings.classes_per_detection;
    let mut outputs = Vec::new();
    for rows in [rows_or_zeros(b, boxes, found.boxes)?, found.classes, found.scores] {
        let rows = b.cast(rows, DType::F32)?;
        let padded = ops::with_extent(b, rows, 0, places)?;
        outputs.push(b.unsqueeze(padded, 0)?);
    }
    let count = b.cast(found.count, DType::F32)?;
    outputs.push(b.unsqueeze(count, 0)?);
    Ok(outputs)
}

/// `[N, 4]` corners. Encodings and anchors hold a centre and a size, and key points may follow an encoding.
fn decode_boxes(b: &mut Builder, n: &Node, scales: [f32; 4]) -> Result<Value> {
    let ((encodings, [_, _, _]), (anchors, [_, _])) = (n.ranked(b, 0)?, n.ranked(b, 2)?);
    let encodings = b.squeeze(encodings, 0)?;
    let encodings = b.slice_axis(encodings, 1, Expr::ZERO, 4.into())?;
    let scales = b.constant(Tensor::from_vec(vec![4], scales.to_vec())?);
    let scaled = b.div(encodings, scales)?;
    let (encoding, anchor) =
        (ops::split(b, scaled, 1, &[Expr::from(2); 2])?, ops::split(b, anchors, 1, &[Expr::from(2); 2])?);
    let (shift, growth) = (b.mul(encoding[0], anchor[1])?, b.unary(Unary::Exp, encoding[1])?);
    let (centre, size) = (b.add(shift, anchor[0])?, b.mul(growth, anchor[1])?);
    let half = b.binary_scalar(Binary::Mul, size, 0.5)?;
    let corners = [b.sub(centre, half)?, b.add(centre, half)?];
    b.concat(&corners, 1)
}

/// The boxes kept for each row of `scores`, as one vector with `most` places for each row.
fn suppress(b: &mut Builder, settings: &Settings, boxes: Value, scores: Value, most: Expr) -> Result<Value> {
    let (boxes, scores) = (b.with_rank(boxes, 3)?, b.with_rank(scores, 3)?);
    let (least_score, iou_threshold) = (b.scalar_like(scores, settings.least_score), b.scalar(settings.iou_threshold));
    let (form, keeps_least) = (BoxForm::Ordered, true);
    let kept = ops::suppress(b, &Suppression { boxes, form, scores, least_score, keeps_least, iou_threshold, most })?;
    ops::reshape_inferring(b, kept, &[Expr::from(-1)])
}

/// The fast variant: boxes compete by their best scores, and each that is kept reports its best classes.
fn by_box(b: &mut Builder, settings: &Settings, boxes: Value, scores: Value) -> Result<Detections> {
    let best = b.reduce(ReduceOp::Max, scores, &[1], false)?;
    let kept = suppress(b, settings, boxes, best, settings.detections)?;
    let (places, reported) = (settings.classes_per_detection, settings.classes_per_detection.minimum(settings.classes));
    let kept_scores = rows_or_zeros(b, scores, kept)?;
    let (scores, classes) = ops::top_k(b, kept_scores, 1, reported, true)?;
    let column = b.unsqueeze(kept, 1)?;
    let (is_found, zero) = (b.binary_scalar(Binary::GreaterEqual, column, 0.0)?, b.scalar(0));
    let (classes, boxes) = (b.select(is_found, classes, zero)?, b.tile(column, &[Expr::ONE, reported])?);
    let mut spread = |rows, unused: Scalar| {
        let padded = ops::pad_end(b, rows, 1, places - reported, unused)?;
        b.reshape(padded, &[settings.detections * places])
    };
    let (boxes, classes, scores) =
        (spread(boxes, (-1).into())?, spread(classes, 0.into())?, spread(scores, 0f32.into())?);
    Ok(Detections { boxes, classes, scores, count: count_found(b, kept)? })
}

/// The regular variant: boxes compete within each class, and the best of all classes are reported.
fn by_class(b: &mut Builder, settings: &Settings, boxes: Value, scores: Value) -> Result<Detections> {
    let (scores, most) = (b.transpose(scores, &[1, 0])?, settings.detections_per_class.minimum(settings.detections));
    let kept = suppress(b, settings, boxes, scores, most)?;
    let by_class = b.reshape(kept, &[settings.classes, most])?;
    // Position -1 reads the last column, which sorts after every score.
    let scores = ops::pad_end(b, scores, 1, Expr::ONE, Scalar::lowest(DType::F32))?;
    let kept_scores = ops::gather(b, scores, by_class, 1, 1)?;
    let kept_scores = b.reshape(kept_scores, &[settings.classes * most])?;
    let (scores, places) = ops::top_k(b, kept_scores, 0, settings.detections.minimum(settings.classes * most), true)?;
    let (boxes, places_per_class) = (ops::gather(b, kept, places, 0, 0)?, b.size(DType::I32, most)?);
    let (is_found, classes) = (b.binary_scalar(Binary::GreaterEqual, boxes, 0.0)?, b.div(places, places_per_class)?);
    let (classes, scores) = (ops::where_or(b, is_found, classes, 0.0)?, ops::where_or(b, is_found, scores, 0.0)?);
    Ok(Detections { boxes, classes, scores, count: count_found(b, boxes)? })
}
