//! Packs constant integer weights into words, and works out what their sums start from.

use tosac_middle::kernel::DotOp;
use tosac_middle::range::Range;
use tosac_middle::schedule::{Packing, ProgramBuilder, Stage, Tiling};
use tosac_middle::tosa::ops::MOST_UNPACKED;
use tosac_middle::{DType, Expr, Index, Tensor};

use super::{Depth, Fields, Operand, Operands, Panels};
use crate::column_constants::bias;
use crate::contraction::Product;

/// `None` if the weights are not constant, or the dot product would not be exact on them.
pub(super) fn pack(
    stage: &Stage,
    product: &Product,
    operands: &Operands,
    depth: &Depth,
    columns: Tiling,
    program: &mut ProgramBuilder,
) -> Option<Panels> {
    let Operands { left, right, .. } = *operands;
    let source = program.as_constant(right.buffer).filter(|_| operands.is_constant)?;
    let outer: Vec<Index> = product.outer.iter().copied().filter(|&index| right.offset.mentions(index)).collect();
    let lines = [outer.as_slice(), &product.columns].concat();
    let (terms, firsts) = (terms(right.offset, depth)?, right.offset.offsets(&lines)?);
    let (count, width, parts) = (columns.extent.as_usize()?, columns.size(), depth.dot.parts());
    let padded = count.next_multiple_of(width);
    let has_wide_sums = stage.body.dtype(product.sum) == DType::I64;
    let bias = bias(stage, product.sum, &lines, program).filter(|_| !has_wide_sums && product.total.is_none());
    let is_swapped = operands.are_swapped(depth.dot);
    // Flipping the sign bit of a byte moves its zero point.
    let flips = parts == 4 && !is_swapped;
    let flip = if flips { (Range::of(depth.dot.part()).low - Range::of(left.dtype).low) as i32 } else { 0 };
    if product.total.is_some() && left.zero_point + flip != 0 {
        return None;
    }

    let mut starts = vec![0i32; firsts.len() / count * padded];
    let (mut has_bytes, mut needs_blocks) = (true, false);
    let mut packed =
        Packing { outer: &outer, columns: &product.columns, width }.compute(terms.len(), parts, |number, line| {
            let summary = read_line(source, right, right.offset.constant_term() + firsts[number], &terms, line);
            if parts == 4 && !((summary.fits_bytes || is_swapped) && pairs_fit(depth.dot, left.dtype, is_swapped, line))
            {
                return None;
            }
            has_bytes &= summary.fits_bytes || is_swapped;
            needs_blocks |= has_wide_sums && summary.magnitude > i64::from(u16::MAX);
            let column = number / count * padded + number % count;
            let correction = (summary.sum as i32).wrapping_mul(left.zero_point + flip);
            starts[column] = bias.as_ref().map_or(0, |(_, values)| values[number]).wrapping_sub(correction);
            Some(())
        })?;

    let fields = fields_for(&packed, depth);
    let has_squares = depth.suits_squares && fields.count == 1;
    if has_squares {
        pair_words(&mut packed, width);
    }
    let shape = vec![packed.len() / fields.count];
    let has_unsigned_pairs = !has_bytes && packed.iter().all(|&weight| u8::try_from(weight).is_ok());
    let packed = match has_bytes || has_unsigned_pairs {
        true => Tensor::from_vec(shape, as_bytes(&packed, fields, width * parts)),
        false => Tensor::from_vec(shape, packed),
    };
    let packed = program.constant(packed.ok()?);
    let starts = match starts.iter().any(|&start| start != 0) {
        true => Some(program.constant(Tensor::from_vec(vec![starts.len()], starts).ok()?).buffer),
        false => None,
    };
    let result = bias.map_or(product.sum, |(biased, _)| biased);
    Some(Panels {
        buffer: packed.buffer,
        dtype: packed.dtype,
        fields,
        has_squares,
        is_swapped,
        has_unsigned_pairs,
        outer,
        columns,
        starts,
        result,
        needs_blocks,
    })
}

/// Brings each column's words from two successive lines of a panel together.
fn pair_words(weights: &mut [i16], width: usize) {
    for lines in weights.as_chunks_mut::<4>().0.chunks_exact_mut(2 * width) {
        let apart = lines.to_vec();
        lines.iter_mut().enumerate().for_each(|(at, word)| *word = apart[at % 2 * width + at / 2]);
    }
}

/// Large weights of 2 or 4 bits stay that narrow, since their time goes in reading them.
fn fields_for(weights: &[i16], depth: &Depth) -> Fields {
    let (least, greatest) = weights.iter().fold((0, 0), |(least, greatest), &own| (own.min(least), own.max(greatest)));
    let is_large = depth.dot.parts() == 4 && depth.overlap == 0 && weights.len() > MOST_UNPACKED;
    let fits = |&count: &usize| {
        is_large && greatest - least < 1 << (8 / count) && depth.words_in_run().exact_div(count).is_some()
    };
    [4, 2].into_iter().find(fits).map_or(Fields::WHOLE, |count| Fields { count, least: least as i8 })
}

/// Successive lines of a panel, each of `line` weights, go into the fields of one.
fn as_bytes(weights: &[i16], Fields { count, least }: Fields, line: usize) -> Vec<i8> {
    let mut bytes = vec![0; weights.len() / count];
    for (bytes, lines) in bytes.chunks_mut(line).zip(weights.chunks(line * count)) {
        for (field, line) in lines.chunks(line).enumerate() {
            let add =
                |(byte, &weight): (&mut i8, &i16)| *byte |= ((weight - i16::from(least)) << (field * 8 / count)) as i8;
            bytes.iter_mut().zip(line).for_each(add);
        }
    }
    bytes
}

/// For each part of each word of a column, where its weight is, if it has one.
fn terms(offset: Expr, depth: &Depth) -> Option<Vec<Option<i64>>> {
    let mut run: Vec<Option<i64>> = offset.offsets(&depth.run)?.into_iter().map(Some).collect();
    let (parts, length) = (depth.dot.parts(), run.len());
    let last_word = length / parts * parts;
    run.splice(last_word..last_word, vec![None; depth.overlap]);
    run.resize(length.next_multiple_of(parts), None);
    let taps = offset.offsets(&depth.taps)?;
    Some(taps.into_iter().flat_map(|tap| run.iter().map(move |term| term.map(|term| tap + term))).collect())
}

struct Summary {
    sum: i64,
    /// The sum of the absolute values.
    magnitude: i64,
    fits_bytes: bool,
}

/// Reads one column's weights, less their zero point.
fn read_line(source: &Tensor, right: Operand, first: i64, terms: &[Option<i64>], line: &mut [i16]) -> Summary {
    let bytes: &[u8] = source.bytes();
    let mut summary = Summary { sum: 0, magnitude: 0, fits_bytes: true };
    for (term, weight) in terms.iter().zip(line) {
        let Some(term) = term else { continue };
        let at = (first + term) as usize;
        let stored = match right.dtype {
            DType::I8 => bytes[at] as i8 as i16,
            DType::U8 => bytes[at] as i16,
            _ => i16::from_le_bytes([bytes[2 * at], bytes[2 * at + 1]]),
        };
        *weight = stored - right.zero_point as i16;
        summary.sum += *weight as i64;
        summary.magnitude += (*weight as i64).abs();
        summary.fits_bytes &= *weight as i8 as i16 == *weight;
    }
    summary
}

/// Whether the 16-bit sums within a dot product of bytes, if it has any, are exact for every left operand.
fn pairs_fit(dot: DotOp, left: DType, is_swapped: bool, line: &[i16]) -> bool {
    let Range { low, high } = Range::of(if is_swapped { left } else { dot.part() });
    let fits = |pair: &[i16]| {
        let ends = pair.iter().map(|&weight| (low * i128::from(weight), high * i128::from(weight)));
        let (least, most) = ends.fold((0, 0), |(least, most), (a, b)| (least + a.min(b), most + a.max(b)));
        least >= i16::MIN.into() && most <= i16::MAX.into()
    };
    !matches!(dot, DotOp::I8Short | DotOp::U8Short) || line.chunks(2).all(fits)
}
