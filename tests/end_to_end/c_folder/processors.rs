//! Integer kernels in a program of their own: under an emulator of AArch64, and under the sanitizers.

use super::*;
use crate::integer_schedules::{convolutions, harsh_inputs, narrow_vectors};

impl Folder {
    fn example_source(&self) -> PathBuf {
        self.path.join("example/main.c")
    }

    /// Runs the example program, and compares every byte of its results with the interpreter's.
    fn check_bits(&self, mut example: Command, module: Module) {
        let inputs = harsh_inputs(&module);
        let expected = Model::interpret(module).unwrap().run(&inputs).unwrap();
        let file = |position: usize| self.scratch.path().join(format!("{position}.bin"));
        inputs.iter().enumerate().for_each(|(position, input)| fs::write(file(position), input.bytes()).unwrap());
        output_of(example.args((0..inputs.len() + expected.len()).map(file)));
        for (position, output) in expected.iter().enumerate() {
            assert_eq!(fs::read(file(inputs.len() + position)).unwrap(), output.bytes().to_vec(), "output {position}");
        }
    }

    fn emulated(&self, core: &str) -> Command {
        let mut gcc = self.command("aarch64-linux-gnu-gcc");
        gcc.args(STRICT).args(&self.build.flags).args(["-O1", "-ffp-contract=off", "-static"]);
        output_of(gcc.args(self.sources()).arg(self.example_source()).args(["-pthread", "-lm", "-o", "program"]));
        let mut qemu = self.command("qemu-aarch64");
        qemu.args(["-cpu", core, "program"]).arg(self.path.join("weights.bin"));
        qemu
    }
}

#[test]
fn neon_gives_the_same_bits_with_and_without_dot_products() {
    let runs = [
        (convolutions(), "armv8-a", "cortex-a53"),
        (convolutions(), "armv8.2-a+dotprod", "cortex-a76"),
        (narrow_vectors(), "armv8-a", "cortex-a53"),
    ];
    for (module, cpu, core) in runs {
        let folder = Folder::new(module.clone(), "net", cpu);
        folder.check_bits(folder.emulated(core), module);
    }
}

#[test]
fn neon_computes_floats() {
    let folder = Folder::new(shapes(), "shapes", "armv8-a");
    folder.check_sample(folder.emulated("cortex-a53"));
}

#[test]
fn words_stay_inside_their_buffers() {
    let folder = Folder::new(convolutions(), "net", "native");
    folder.check_bits(folder.program(MEMORY_CHECKS, &[folder.example_source()]), convolutions());
}
