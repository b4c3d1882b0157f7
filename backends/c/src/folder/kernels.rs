//! Spreads the kernels over files that take about equally long to compile.

use std::cmp::Reverse;
use std::collections::HashMap;

use tosac_middle::program::Program;

use super::Name;
use super::variants::{Variant, feature_bit};
use crate::print;
use tosac_cpu::Platform;

/// Each file pays for the vector headers, so less text than this is not split.
const ONE_FILE_BYTES: usize = 18 << 10;
const BYTES_PER_PAIR_OF_FILES: usize = 300 << 10;
const MOST_PAIRS_OF_FILES: usize = 16;

pub(super) fn function_name(name: &Name, kernel: usize) -> String {
    format!("{name}_kernel_{kernel}")
}

/// The name and the text of each of a variant's files, its header too.
pub(super) fn files(program: &Program, variant: &Variant, name: &Name) -> Vec<(String, String)> {
    let usages = program.usages();
    let Variant { cpu, kernels, suffix, .. } = variant;
    let mut printed = HashMap::new();
    let text = |at: usize| {
        let (kernel, name) = (&program.kernels[at], function_name(name, at));
        format!("\n{}", print::kernel_unless_printed(kernel, &name, &usages[at], cpu, &mut printed))
    };
    let texts: Vec<String> = [built_with(variant, name)].into_iter().chain(kernels.clone().map(text)).collect();
    let prelude = format!("{name}_kernels{suffix}.h");
    let has_floats = program.kernels.iter().flat_map(|kernel| &kernel.values).any(|ty| ty.dtype.is_float());
    let math = if has_floats || cpu.platform == Platform::Hosted { "#include <math.h>\n" } else { "" };
    let mut files = vec![(prelude.clone(), math.to_owned() + &print::prelude(cpu))];
    for (position, text) in balance(&texts).into_iter().enumerate() {
        files.push((format!("{name}_kernels{suffix}_{position}.c"), format!("#include \"{prelude}\"\n{text}")));
    }
    files
}

/// It is data, so that the driver can read it on a processor that cannot run these files.
fn built_with(variant: &Variant, name: &Name) -> String {
    let features = variant.cpu.isa.features.iter();
    let terms = features.map(|(own, defined)| format!("#ifdef {defined}\n    | {}\n#endif\n", feature_bit(own)));
    format!(
        "\n/* The processor's features that the compiler was allowed to use. */\nconst unsigned {} = 0\n{}    ;\n",
        variant.built_with(name),
        terms.collect::<String>()
    )
}

/// The number of files depends only on the text, so that every machine writes the same folder.
fn balance(texts: &[String]) -> Vec<String> {
    let total: usize = texts.iter().map(String::len).sum();
    let pairs = total.div_ceil(BYTES_PER_PAIR_OF_FILES).min(MOST_PAIRS_OF_FILES);
    let count = if total < ONE_FILE_BYTES { 1 } else { 2 * pairs }.min(texts.len());
    let mut longest_first: Vec<usize> = (0..texts.len()).collect();
    longest_first.sort_by_key(|&at| Reverse(texts[at].len()));
    let (mut lengths, mut file_of) = (vec![0; count], vec![0; texts.len()]);
    for at in longest_first {
        file_of[at] = (0..count).min_by_key(|&file| lengths[file]).unwrap_or(0);
        lengths[file_of[at]] += texts[at].len();
    }
    let mut files = vec![String::new(); count];
    texts.iter().zip(file_of).for_each(|(text, file)| files[file] += text);
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_few_and_even() {
        let lengths = |kilobytes: &[usize]| {
            let texts: Vec<String> = kilobytes.iter().map(|size| "x".repeat(size << 10)).collect();
            balance(&texts).iter().map(|file| file.len() >> 10).collect::<Vec<_>>()
        };
        assert!(lengths(&[]).is_empty());
        assert_eq!(lengths(&[3, 4, 5]), [12]);
        assert_eq!(lengths(&[10, 20, 50, 20]), [50, 50]);
        assert_eq!(lengths(&[900]), [900]);
    }
}
