//! ONNX models against ONNX Runtime's results, which tests/record/onnx_cases.py records.

use tosac::{Case, Compiler, ImportOptions, Target};

use crate::support::{compiler, repository_path};

fn read(name: &str) -> Case {
    Case::read(&repository_path("tests/cases/onnx").join(name)).unwrap()
}

/// Compiles once, with every open dimension left open, and runs each data set.
fn check_open(name: &str, compiler: &Compiler) -> tosac::Result<()> {
    let case = read(name);
    let mut model = compiler.prepare(tosac::import(&case.model, &ImportOptions::default())?)?;
    case.data_sets.iter().try_for_each(|set| case.check(&mut model, set).map(drop))
}

macro_rules! cases {
    ($($name:ident),*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn interpreted() {
                let interpreter = compiler(Target::Interpreter);
                read(stringify!($name)).verify(&interpreter, &ImportOptions::default()).unwrap();
                check_open(stringify!($name), &interpreter).unwrap();
            }

            #[test]
            fn c() {
                check_open(stringify!($name), &compiler(Target::c("native").unwrap())).unwrap();
            }

            #[test]
            fn vulkan() {
                check_open(stringify!($name), &compiler(Target::vulkan("native").unwrap())).unwrap();
            }
        }
    )*};
}

cases!(elementwise, shapes, old_opset, windows, sampling, recurrence, selection, attention);
cases!(microsoft_layers, microsoft_attention, microsoft_group_query);
cases!(control_flow, functions, float16, classifier, encoder);
