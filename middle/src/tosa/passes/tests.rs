//! The file tests of the passes. A module must also compute the same after a pass as before it.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::expr::Atom;
use crate::text::file_tests::check_files;
use crate::tosa::{Interpreter, Module, decompose, optimize, parse};
use crate::{Expr, Scalar, Tensor};

/// The value of every symbol.
const SIZE: i64 = 3;

fn random_inputs(module: &Module) -> Vec<Tensor> {
    let mut rng = SmallRng::seed_from_u64(0);
    let extent = |extent: &Expr| extent.substitute(&|_: Atom| Some(SIZE.into())).as_usize().unwrap();
    let types = module.graph.inputs[..module.input_names.len()].iter().map(|&input| module.graph.ty(input));
    let tensors = types.map(|ty| {
        let shape: Vec<usize> = ty.shape.iter().map(extent).collect();
        let element = |_| match ty.dtype.is_float() {
            true => Scalar::from_f64(ty.dtype, rng.random_range(-2.0..2.0)),
            false => Scalar::from_i64(ty.dtype, rng.random_range(0..2)),
        };
        Tensor::from_scalars(ty.dtype, shape.clone(), (0..shape.iter().product::<usize>()).map(element)).unwrap()
    });
    tensors.collect()
}

fn assert_equivalent(before: Module, after: Module) {
    let inputs = random_inputs(&before);
    let [expected, found] = [before, after].map(|module| Interpreter::new(module).run(&inputs).unwrap());
    for (expected, found) in expected.iter().zip(&found) {
        assert_eq!(expected.ty(), found.ty());
        for (a, b) in expected.scalars().zip(found.scalars()) {
            let (a, b) = (a.to_f64(), b.to_f64());
            assert!(
                a.total_cmp(&b).is_eq() || (a - b).abs() <= 1e-5 * a.abs().max(1.0),
                "{found:?} is not {expected:?}"
            );
        }
    }
}

#[test]
fn passes_give_the_expected_modules() {
    check_files("tosa", |source, pass| {
        let before = parse(source).unwrap();
        let after = match pass {
            "optimize" => optimize(before.clone()).unwrap(),
            "decompose" => decompose(before.clone(), |_| false).unwrap(),
            _ => panic!("there is no pass {pass}"),
        };
        for module in [&before, &after] {
            assert_eq!(&parse(&module.to_string()).unwrap(), module);
        }
        let text = after.to_string();
        assert_equivalent(before, after);
        text
    });
}
