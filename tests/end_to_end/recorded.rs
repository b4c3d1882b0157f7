//! Checks models against the results that other engines gave, which the scripts in tests/record store.

use tosac::{Case, ImportOptions, Target};

use crate::support::{compiler, repository_path};

/// Compiles once, with every open dimension left open, and runs each data set.
pub fn check_case(folder: &str, target: Target, options: &ImportOptions) {
    let case = Case::read(&repository_path(folder)).unwrap();
    let mut model = compiler(target).prepare(tosac::import(&case.model, options).unwrap()).unwrap();
    for set in &case.data_sets {
        case.check(&mut model, set).unwrap();
    }
}

/// Interprets the model as it is specialised to each data set.
pub fn check_specialised(folder: &str) {
    let case = Case::read(&repository_path(folder)).unwrap();
    case.verify(&compiler(Target::Interpreter), &ImportOptions::default()).unwrap();
}

/// A test on each target for each named case in a folder, perhaps `with` options for the import.
macro_rules! recorded_cases {
    ($folder:literal: $($name:ident),*) => {
        recorded_cases!($folder with tosac::ImportOptions::default() => $($name),*);
    };
    ($folder:literal with $options:expr => $($name:ident),*) => {$(
        mod $name {
            use tosac::Target;
            use $crate::recorded::{check_case, check_specialised};

            const CASE: &str = concat!($folder, "/", stringify!($name));

            #[test]
            fn interpreted() {
                check_specialised(CASE);
                check_case(CASE, Target::Interpreter, &$options);
            }

            #[test]
            fn c() {
                check_case(CASE, Target::c("native").unwrap(), &$options);
            }

            #[test]
            fn vulkan() {
                check_case(CASE, Target::Vulkan($crate::support::card(4)), &$options);
            }
        }
    )*};
}
pub(crate) use recorded_cases;

recorded_cases!("models/shapes/recorded": onnx, tflite);
