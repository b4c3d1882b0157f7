//! What `tosac run` prints of an output.

use tosac::{Label, Tensor};
use tosac_manifest::Quantization;
use tosac_middle::Scalar;

use super::ranking::best_first;

/// How many samples of a batch have their classes shown.
const MOST_ROWS: usize = 8;

pub struct Output<'a> {
    pub name: &'a str,
    pub tensor: &'a Tensor,
    pub quantization: Option<Quantization>,
}

impl Output<'_> {
    /// The type and the first elements, and then their range and mean.
    pub fn summary(&self) -> Vec<String> {
        let mut lines = vec![format!("{}: {:?}", self.name.escape_debug(), self.tensor)];
        lines.extend(statistics(self.tensor).map(|line| format!("  {line}")));
        if let Some(Quantization { scale, zero_point }) = self.quantization {
            lines.push(format!("  quantized with scale {scale} and zero point {zero_point}"));
        }
        lines
    }

    /// The length of the last axis that is not 1.
    pub fn classes(&self) -> usize {
        if self.tensor.is_empty() {
            0
        } else {
            self.tensor.shape().iter().copied().rfind(|&size| size != 1).unwrap_or(1)
        }
    }

    /// The best classes of each sample. A class without a label has only its number.
    pub fn top_classes(&self, labels: &[Label], count: usize) -> Vec<String> {
        let classes = self.classes();
        let rows = self.tensor.len().checked_div(classes).unwrap_or(0);
        let mut lines = Vec::new();
        for row in 0..rows.min(MOST_ROWS) {
            let scores: Vec<f64> = (0..classes).map(|class| self.real(self.tensor.at(row * classes + class))).collect();
            lines.extend((rows > 1).then(|| format!("  row {row} of {rows}:")));
            let line = |class: usize| {
                let score = scores[class];
                format!("  {score:8.4}  {}", class_text(labels.get(class).map(|label| label.name.as_str()), class))
            };
            lines.extend(best_first(&scores).into_iter().take(count).map(line));
        }
        lines
    }

    /// The name that each of the first elements stands for.
    pub fn chosen_classes(&self, names: &[String]) -> Vec<String> {
        let name = |class: Scalar| usize::try_from(class.to_i64()).ok().and_then(|class| names.get(class));
        let line = |class| format!("  {}", class_text(name(class).map(String::as_str), class));
        self.tensor.scalars().take(MOST_ROWS).map(line).collect()
    }

    fn real(&self, element: Scalar) -> f64 {
        match self.quantization {
            Some(Quantization { scale, zero_point }) => f64::from(scale) * (element.to_f64() - f64::from(zero_point)),
            None => element.to_f64(),
        }
    }
}

fn class_text(name: Option<&str>, number: impl std::fmt::Display) -> String {
    format!("{} ({number})", name.filter(|name| !name.is_empty()).unwrap_or("class").replace(char::is_control, " "))
}

fn statistics(tensor: &Tensor) -> Option<String> {
    if tensor.len() < 2 || tensor.dtype().is_code() {
        return None;
    }
    let numbers = || tensor.scalars().map(Scalar::to_f64).enumerate().filter(|(_, number)| !number.is_nan());
    let Some(first) = numbers().next() else { return Some("all NaN".into()) };
    let (mut least, mut greatest, mut sum, mut count) = (first, first, 0.0, 0);
    for number in numbers() {
        least = if number.1 < least.1 { number } else { least };
        greatest = if number.1 > greatest.1 { number } else { greatest };
        (sum, count) = (sum + number.1, count + 1);
    }
    let (place, mean) = (index_of(greatest.0, tensor.shape()), (sum / count as f64) as f32);
    let nans = if count < tensor.len() { format!(", {} NaN", tensor.len() - count) } else { String::new() };
    Some(format!("min {}, max {} at {place:?}, mean {mean:?}{nans}", tensor.at(least.0), tensor.at(greatest.0)))
}

fn index_of(position: usize, shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| position / shape[axis + 1..].iter().product::<usize>() % shape[axis]).collect()
}
