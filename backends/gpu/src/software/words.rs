//! Moves neighbouring elements as one word. To a software driver, a wide access costs the same as a narrow one.

use std::collections::HashMap;

use tosac_manifest::vulkan::Gpu;
use tosac_middle::kernel::{Access, Address, Inst, Kernel, Stmt, Storage, Type, Value};
use tosac_middle::scalar::BinaryOp;
use tosac_middle::{DType, Expr, Scalar};

use super::Driver;

/// Makes an array of words of each parameter whose accesses all fill whole words within their blocks. So no word
/// passes the end of a buffer, and none is shared with another thread's elements.
pub fn merge_accesses(kernel: &mut Kernel, gpu: &Gpu) {
    for word in [DType::U64, DType::U32, DType::U16] {
        if word.bytes() > Driver::of(gpu).word_bytes {
            continue;
        }
        let parts = kernel.arrays.iter().map(|array| match array.storage {
            Storage::Parameter(Access::Read | Access::Write) if array.dtype != DType::Bool => {
                word.bytes() / array.dtype.bytes()
            }
            _ => 0,
        });
        let mut parts: Vec<usize> = parts.collect();
        rule_out(kernel, &kernel.body, &mut parts);
        let body = std::mem::take(&mut kernel.body);
        kernel.body = Merger { kernel, word, parts: &parts }.block(body);
        for (array, _) in kernel.arrays.iter_mut().zip(parts).filter(|&(_, parts)| parts > 1) {
            array.dtype = word;
        }
    }
}

/// The address of the word that holds an element, and the element's position in it, if that is fixed.
fn split(address: &Address, parts: usize) -> Option<(Address, usize)> {
    let part = address.offset.constant_term().rem_euclid(parts as i64);
    let offset = (address.offset - part).exact_div(Expr::from(parts))?;
    Some((Address { offset, ..address.clone() }, part as usize))
}

/// Sets to 0 the parts of each array that the block reaches in any other way than by whole words.
fn rule_out(kernel: &Kernel, block: &[Stmt], parts: &mut [usize]) {
    let mut reached: HashMap<Address, u8> = HashMap::new();
    for stmt in block {
        match stmt {
            Stmt::Let(value, Inst::Load(address)) | Stmt::Store(address, value) => {
                let own = &mut parts[address.array.position()];
                let is_plain = kernel.ty(*value) == Type { dtype: kernel.array(address.array).dtype, lanes: 1 };
                match (is_plain && *own > 1).then(|| split(address, *own)).flatten() {
                    Some((word, part)) => {
                        let seen = reached.entry(word).or_default();
                        // Each element is stored once, so that the last of a word's stores is known by their count.
                        if *seen >> part & 1 == 1 && matches!(stmt, Stmt::Store(..)) {
                            *own = 0;
                        }
                        *seen |= 1 << part;
                    }
                    None => *own = 0,
                }
            }
            Stmt::For { body, .. } => rule_out(kernel, body, parts),
            Stmt::If { then_body, else_body, .. } => {
                rule_out(kernel, then_body, parts);
                rule_out(kernel, else_body, parts);
            }
            Stmt::Let(_, Inst::LoadWord(array, ..) | Inst::Lookup { array, .. }) => parts[array.position()] = 0,
            _ => {}
        }
    }
    for (word, seen) in reached {
        let own = &mut parts[word.array.position()];
        *own = if seen.count_ones() as usize == *own { *own } else { 0 };
    }
}

struct Merger<'a> {
    kernel: &'a mut Kernel,
    word: DType,
    /// By array: the elements in a word, or under 2 if it stays as it is.
    parts: &'a [usize],
}

/// A block being rebuilt.
#[derive(Default)]
struct Block {
    stmts: Vec<Stmt>,
    values: HashMap<(Inst, DType), Value>,
    /// The elements so far of words that are being stored.
    pending: HashMap<Address, Vec<(usize, Value)>>,
}

impl Merger<'_> {
    fn block(&mut self, stmts: Vec<Stmt>) -> Vec<Stmt> {
        let mut block = Block::default();
        for stmt in stmts {
            let stmt = match stmt {
                Stmt::Let(value, Inst::Load(address)) => match self.split(&address) {
                    Some((word, part)) => Stmt::Let(value, self.extract(&mut block, word, part, value)),
                    None => Stmt::Let(value, Inst::Load(address)),
                },
                Stmt::Store(address, value) => match self.split(&address) {
                    Some((word, part)) => {
                        self.insert(&mut block, word, part, value);
                        continue;
                    }
                    None => Stmt::Store(address, value),
                },
                Stmt::For { index, start, end, body } => Stmt::For { index, start, end, body: self.block(body) },
                Stmt::If { condition, then_body, else_body } => {
                    Stmt::If { condition, then_body: self.block(then_body), else_body: self.block(else_body) }
                }
                other => other,
            };
            block.stmts.push(stmt);
        }
        block.stmts
    }

    fn split(&self, address: &Address) -> Option<(Address, usize)> {
        Some(self.parts[address.array.position()]).filter(|&parts| parts > 1).and_then(|parts| split(address, parts))
    }

    fn compute(&mut self, block: &mut Block, inst: Inst, dtype: DType) -> Value {
        *block.values.entry((inst, dtype)).or_insert_with_key(|(inst, _)| {
            let value = Value::new(self.kernel.values.len());
            self.kernel.values.push(Type { dtype, lanes: 1 });
            block.stmts.push(Stmt::Let(value, inst.clone()));
            value
        })
    }

    fn convert(&mut self, block: &mut Block, value: Value, dtype: DType) -> Value {
        if self.kernel.ty(value).dtype == dtype { value } else { self.compute(block, Inst::Convert(value), dtype) }
    }

    fn shift(&mut self, block: &mut Block, op: BinaryOp, value: Value, bits: usize) -> Value {
        if bits == 0 {
            return value;
        }
        let dtype = self.kernel.ty(value).dtype;
        let bits = self.compute(block, Inst::Const(Scalar::from_i64(dtype, bits as i64)), dtype);
        self.compute(block, Inst::Binary(op, value, bits), dtype)
    }

    /// Narrow elements go by way of 32 bits, the width of a lane.
    fn extract(&mut self, block: &mut Block, address: Address, part: usize, element: Value) -> Inst {
        let dtype = self.kernel.ty(element).dtype;
        let (word, bit) = (self.compute(block, Inst::Load(address), self.word), part * 8 * dtype.bytes());
        let half = self.shift(block, BinaryOp::ShiftRight, word, bit / 32 * 32);
        let half = self.convert(block, half, DType::U32);
        let bits = self.shift(block, BinaryOp::ShiftRight, half, bit % 32);
        Inst::Bitcast(self.convert(block, bits, dtype.unsigned()))
    }

    fn insert(&mut self, block: &mut Block, address: Address, part: usize, element: Value) {
        let elements = block.pending.entry(address.clone()).or_default();
        elements.push((part, element));
        if elements.len() < self.parts[address.array.position()] {
            return;
        }
        let (dtype, mut halves) = (self.kernel.ty(element).dtype, [None; 2]);
        for (part, element) in std::mem::take(elements) {
            let (bits, bit) = (self.compute(block, Inst::Bitcast(element), dtype.unsigned()), part * 8 * dtype.bytes());
            halves[bit / 32] = Some(self.join(block, halves[bit / 32], bits, DType::U32, bit % 32));
        }
        let mut word = None;
        for (position, half) in halves.into_iter().flatten().enumerate() {
            word = Some(self.join(block, word, half, self.word, 32 * position));
        }
        block.stmts.extend(word.map(|word| Stmt::Store(address, word)));
    }

    /// Sets bits of `so_far`, which has `dtype`, from `bit` on.
    fn join(&mut self, block: &mut Block, so_far: Option<Value>, bits: Value, dtype: DType, bit: usize) -> Value {
        let wide = self.convert(block, bits, dtype);
        let placed = self.shift(block, BinaryOp::ShiftLeft, wide, bit);
        so_far.map_or(placed, |so_far| self.compute(block, Inst::Binary(BinaryOp::Or, so_far, placed), dtype))
    }
}
