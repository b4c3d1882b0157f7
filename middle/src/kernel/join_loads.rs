//! Turns loads of neighbouring floats into one load of a vector. Unrolled loops leave them, and not every driver's
//! compiler joins them.

use std::collections::{HashMap, HashSet};

use super::rewrite::nested_blocks;
use super::{Access, Address, Array, ArrayId, Inst, Kernel, Stmt, Storage, Type, Value};
use crate::expr::Guard;
use crate::{Expr, Index};

/// Only where one block loads all the elements of an aligned vector.
pub fn join_loads(kernel: &mut Kernel, lanes: usize) {
    join_in_block(&mut kernel.body, &kernel.arrays, &mut kernel.values, lanes);
}

fn join_in_block(block: &mut Vec<Stmt>, arrays: &[Array], values: &mut Vec<Type>, lanes: usize) {
    let places: Vec<_> = block.iter().map(|stmt| place_in_vector(stmt, arrays, values, lanes)).collect();
    let loaded: HashSet<_> = places.iter().flatten().copied().collect();
    let mut vectors: HashMap<(ArrayId, Expr), Value> = HashMap::new();
    for (mut stmt, place) in std::mem::take(block).into_iter().zip(places) {
        let place = place.filter(|&(array, start, _)| (0..lanes).all(|lane| loaded.contains(&(array, start, lane))));
        if let (Stmt::Let(value, inst), Some((array, start, lane))) = (&mut stmt, place) {
            let vector = *vectors.entry((array, start)).or_insert_with(|| {
                let (vector, offset) = (Value::new(values.len()), start + Index::lane(lanes));
                values.push(Type { lanes, ..values[value.position()] });
                block.push(Stmt::Let(vector, Inst::Load(Address { array, offset, guard: Guard::ALWAYS })));
                vector
            });
            *inst = Inst::Lane(vector, lane);
        }
        nested_blocks(&mut stmt).into_iter().for_each(|nested| join_in_block(nested, arrays, values, lanes));
        block.push(stmt);
    }
}

/// For the load of one float that nothing writes: its array, the start of its aligned vector, and its lane there.
fn place_in_vector(stmt: &Stmt, arrays: &[Array], values: &[Type], lanes: usize) -> Option<(ArrayId, Expr, usize)> {
    let Stmt::Let(value, Inst::Load(Address { array, offset, guard })) = stmt else { return None };
    let (ty, lane) = (values[value.position()], offset.constant_term().rem_euclid(lanes as i64) as usize);
    let is_plain = ty.lanes == 1 && ty.dtype.is_float() && guard.is_always();
    let is_read_only = arrays[array.position()].storage == Storage::Parameter(Access::Read);
    (is_plain && is_read_only && (*offset - lane).exact_div(lanes).is_some()).then(|| (*array, *offset - lane, lane))
}
