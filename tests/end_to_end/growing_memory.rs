//! Memory that is planned when a size is known.

use std::num::NonZeroUsize;
use std::path::Path;

use tempfile::TempDir;
use tosac::{DType, Manifest, Model, Name, Target, Tensor};
use tosac_middle::kernel::Access;
use tosac_middle::program::{Role, Step};
use tosac_middle::scalar::CompareOp;
use tosac_middle::tosa::Check;
use tosac_middle::{Backend, Expr, Symbol};

use crate::vulkan::harness::{ALWAYS, Sketch, vector};

/// Takes a list, and `total`. It gives the first `total` of the list, and with `has_loop` two tensors without a bound
/// that a loop appends to in place: 1 to `total`, and their doubles. Last comes one that no dispatch touches.
pub fn appender(has_loop: bool) -> Sketch {
    let mut sketch = Sketch::default();
    let n = Symbol::new("n", 0, Some(5000.into()));
    let [total, length] = [("total", i32::MIN), ("length", 0)].map(|(name, min)| Symbol::new(name, min.into(), None));
    let kept = Symbol::new("kept", 0, Some(n.into()));
    let (list, count) = (sketch.buffer(DType::I32, n, Role::Input), sketch.buffer(DType::I32, 1, Role::Input));
    let head = sketch.buffer(DType::I32, kept, Role::Output);
    let copy = sketch.dispatch(kept, [(list, Access::Read), (head, Access::Write)], |b, [list, head]| {
        let element = b.load(list, b.group(), ALWAYS);
        b.store(head, b.group(), ALWAYS, element);
    });
    sketch.program.steps.extend([
        Step::ReadSize { symbol: total, buffer: count },
        Step::Check(Check { nonnegative: total.into(), message: "the total is negative".into() }),
        Step::SetSize { symbol: kept, value: Expr::from(total).minimum(n) },
    ]);
    if has_loop {
        let [numbers, doubles] = [(); 2].map(|()| sketch.buffer(DType::I32, length, Role::Output));
        let condition = sketch.buffer(DType::I32, 1, Role::Temporary);
        let test = sketch.dispatch(1, [(condition, Access::Write)], |b, [condition]| {
            let [length, total] = [length, total].map(|size| b.index_value(size.into(), DType::I32));
            let goes_on = b.compare(CompareOp::Less, length, total);
            let goes_on = b.convert(goes_on, DType::I32);
            b.store(condition, Expr::ZERO, ALWAYS, goes_on);
        });
        let mut body = vec![Step::SetSize { symbol: length, value: Expr::from(length) + 1 }];
        for (buffer, factor) in [(numbers, 1), (doubles, 2)] {
            body.push(sketch.dispatch(1, [(buffer, Access::Write)], |b, [array]| {
                let value = b.index_value(Expr::from(length) * factor, DType::I32);
                b.store(array, Expr::from(length) - 1, ALWAYS, value);
            }));
        }
        let start = Step::SetSize { symbol: length, value: Expr::ZERO };
        sketch.program.steps.extend([start, Step::While { test: vec![test], condition, body, turns: None }]);
    }
    sketch.program.steps.push(copy);
    sketch.buffer(DType::I32, kept, Role::Output);
    sketch
}

pub fn write_as_c(sketch: Sketch, folder: &Path) -> Manifest {
    let Ok(Target::C(cpu)) = Target::c("portable") else { unreachable!("that is a processor") };
    sketch.program.verify().unwrap();
    let mut manifest =
        tosac_c::C(cpu).write(vec![sketch.program], &Name::like("net"), &Default::default(), folder).unwrap();
    manifest.write(folder).unwrap();
    manifest
}

fn check_appender(mut model: Model) {
    for (n, total) in [(3, 0), (0, 2), (5, 300), (700, 900), (9, 4), (9, 4), (5000, 1000)] {
        let outputs = model.run(&[vector(-n..0), vector([total])]).unwrap();
        let head = vector((-n..0).take(total as usize));
        assert_eq!(outputs[3].shape(), head.shape());
        assert_eq!(outputs[..3], [head, vector(1..=total), vector((1..=total).map(|k| 2 * k))] as [Tensor; 3]);
        assert_eq!(model.run(&[vector(0..n), vector([-1])]).unwrap_err().to_string(), "the total is negative");
    }
}

#[test]
fn tensors_keep_their_contents_as_they_grow_on_c() {
    let folder = TempDir::new().unwrap();
    write_as_c(appender(true), folder.path());
    check_appender(Model::load(folder.path(), NonZeroUsize::MIN).unwrap());
}

#[test]
fn tensors_keep_their_contents_as_they_grow_on_vulkan() {
    check_appender(Model::load(appender(true).compile().path(), NonZeroUsize::MIN).unwrap());
}
