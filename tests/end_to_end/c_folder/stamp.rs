//! Code that is given another build's weights.

use super::*;
use crate::support::{compilers, module};

/// Two of these differ only in their last weight.
fn sum(last_weight: f32) -> Module {
    module(["100"], |b, [x]| {
        let weights = (1..100).map(|n| n as f32 / 7.0).chain([last_weight]).collect();
        let weights = b.constant(Tensor::from_vec(vec![100], weights)?);
        Ok(vec![b.add(x, weights)?])
    })
}

#[test]
fn init_refuses_the_weights_of_another_build() {
    for cpu in ["portable", "x86-64-v3,portable", "cortex-m4"] {
        let [own, other] = [0.1, 0.2].map(|weight| Folder::new(sum(weight), "net", cpu));
        output_of(own.program(MEMORY_CHECKS, &[test_source("stamp.c")]).arg(other.path.join("weights.bin")));
    }
}

#[test]
fn the_loaders_refuse_them_too() {
    for compiler in compilers() {
        let [own, other] = [0.1, 0.2].map(|weight| {
            let folder = TempDir::new().unwrap();
            compiler.compile(sum(weight), &Name::like("net"), folder.path()).unwrap();
            folder
        });
        fs::copy(other.path().join("weights.bin"), own.path().join("weights.bin")).unwrap();
        let refusal = Model::load(own.path(), compiler.threads).err().unwrap().to_string();
        assert!(refusal.contains("weights.bin is damaged, or was changed"), "{refusal}");
    }
}
