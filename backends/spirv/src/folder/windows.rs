//! Binds a tensor that is larger than a binding as windows: only those that a dispatch reaches.

use std::ops::Range;

use tosac_manifest::vulkan::{ALIGNMENT, Gpu};
use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Address, ArrayId, Inst, Kernel, Stmt, Storage, Type, Value};
use tosac_middle::program::{BufferId, Dispatch, Program};
use tosac_middle::{DType, Expr};

/// Each access tries every window. This many of the smallest that a device may have hold 2 GiB.
pub(super) const MOST_WINDOWS: usize = 16;

/// What one binding holds.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub buffer: BufferId,
    /// The bytes before it.
    pub skip: u64,
    pub bytes: Expr,
}

/// The dispatch's kernel and arguments with windows in place of the buffers that may not fit.
///
/// `None` if there is no such buffer, or if the device has too few bindings for the windows.
pub(super) fn bind_windows(program: &Program, dispatch: &Dispatch, gpu: &Gpu) -> Option<(Kernel, Vec<Window>)> {
    let may_not_fit = |&buffer: &BufferId| {
        program.buffer(buffer).bytes().upper_bound().is_some_and(|bytes| bytes > gpu.binding_bytes.into())
    };
    if !dispatch.arguments.iter().any(may_not_fit) {
        return None;
    }
    let (kernel, mut arguments) = (program.kernel(dispatch.kernel), dispatch.arguments.iter());
    let window_bytes = (u64::from(gpu.binding_bytes) / ALIGNMENT * ALIGNMENT) as i64;
    let (mut arrays, mut targets, mut windows) = (Vec::new(), Vec::new(), Vec::new());
    for (position, &array) in kernel.arrays.iter().enumerate() {
        let mut starts = vec![0];
        if let Storage::Parameter(_) = array.storage {
            let buffer = *arguments.next()?;
            let (element, bytes) = (array.dtype.bytes() as i64, program.buffer(buffer).bytes());
            let mut own = vec![Window { buffer, skip: 0, bytes }];
            if may_not_fit(&buffer) {
                let reach = reach(kernel, ArrayId::new(position), bytes.ceil_div(element).upper_bound()?);
                let first = reach.start * element / ALIGNMENT as i64 * ALIGNMENT as i64;
                let skips = (first..reach.end * element).step_by(window_bytes as usize).take(MOST_WINDOWS + 1);
                let window = |skip: i64| (bytes - skip).minimum(window_bytes).maximum(0);
                own = skips.map(|skip| Window { buffer, skip: skip as u64, bytes: window(skip) }).collect();
                starts = own.iter().map(|window| window.skip as i64 / element).collect();
            }
            windows.extend(own);
        }
        targets.push(starts.iter().enumerate().map(|(k, &start)| (ArrayId::new(arrays.len() + k), start)).collect());
        arrays.extend(starts.iter().map(|_| array));
    }
    if windows.len() > gpu.bindings as usize || targets.iter().any(|own: &Vec<_>| own.len() > MOST_WINDOWS) {
        return None;
    }
    let mut redirector = Redirector { targets, values: kernel.values.clone() };
    let body = redirector.block(&kernel.body)?;
    Some((Kernel { arrays, body, values: redirector.values, ..kernel.clone() }, windows))
}

/// The elements of an array that a kernel may touch. Never empty.
fn reach(kernel: &Kernel, array: ArrayId, elements: i64) -> Range<i64> {
    let (mut low, mut high) = (elements - 1, 0);
    kernel.visit(&mut |stmt| {
        if let Some((_, offset, extent)) = shallow(stmt).place_mut().filter(|place| *place.0 == array) {
            low = low.min(offset.lower_bound().unwrap_or(0).max(0));
            high = high.max(offset.upper_bound().map_or(elements, |last| last.saturating_add(extent)).min(elements));
        }
    });
    low..high.max(low + 1)
}

/// A statement without its blocks.
fn shallow(stmt: &Stmt) -> Stmt {
    if matches!(stmt, Stmt::For { .. } | Stmt::If { .. }) { Stmt::Barrier } else { stmt.clone() }
}

struct Redirector {
    /// By array of the old kernel: those of the new one, each with the element where it starts.
    targets: Vec<Vec<(ArrayId, i64)>>,
    values: Vec<Type>,
}

impl Redirector {
    /// `None` if an access of several elements could straddle two windows.
    fn block(&mut self, block: &[Stmt]) -> Option<Vec<Stmt>> {
        let mut stmts = Vec::new();
        for stmt in block {
            match *stmt {
                Stmt::For { index, start, end, ref body } => {
                    stmts.push(Stmt::For { index, start, end, body: self.block(body)? });
                }
                Stmt::If { condition, ref then_body, ref else_body } => {
                    stmts.push(Stmt::If {
                        condition,
                        then_body: self.block(then_body)?,
                        else_body: self.block(else_body)?,
                    });
                }
                Stmt::Let(value, Inst::Load(ref address)) => self.load(value, address, &mut stmts),
                Stmt::Store(ref address, value) => {
                    stmts.extend(self.addresses(address).into_iter().map(|(address, _)| Stmt::Store(address, value)));
                }
                _ => {
                    let mut stmt = stmt.clone();
                    if let Some((array, offset, _)) = stmt.place_mut() {
                        let [(target, start)] = self.targets[array.position()][..] else { return None };
                        (*array, *offset) = (target, *offset - start);
                    }
                    stmts.push(stmt);
                }
            }
        }
        Some(stmts)
    }

    /// An address in each window, guarded so that one at most is reached; and the guard that it is that or a later one.
    fn addresses(&self, Address { array, offset, guard }: &Address) -> Vec<(Address, Guard)> {
        let targets = &self.targets[array.position()];
        let in_window = |(k, &(array, start)): (usize, &(ArrayId, i64))| {
            let from_here = Guard::new((k > 0).then_some(*offset - start));
            let before_next = targets.get(k + 1).map_or(Guard::ALWAYS, |next| Guard::below(*offset, next.1.into()));
            (Address { array, offset: *offset - start, guard: guard.and(&from_here).and(&before_next) }, from_here)
        };
        targets.iter().enumerate().map(in_window).collect()
    }

    fn load(&mut self, value: Value, address: &Address, stmts: &mut Vec<Stmt>) {
        let (ty, addresses) = (self.values[value.position()], self.addresses(address));
        let mut define = |inst: Inst, ty: Type| {
            self.values.push(ty);
            stmts.push(Stmt::Let(Value::new(self.values.len() - 1), inst));
            Value::new(self.values.len() - 1)
        };
        let mut chosen = None;
        for (address, from_here) in addresses {
            chosen = Some(match chosen {
                None => Inst::Load(address),
                Some(earlier) => {
                    let is_later = define(Inst::Test(from_here), Type { dtype: DType::Bool, ..ty });
                    Inst::Select(is_later, define(Inst::Load(address), ty), define(earlier, ty))
                }
            });
        }
        stmts.extend(chosen.map(|inst| Stmt::Let(value, inst)));
    }
}
