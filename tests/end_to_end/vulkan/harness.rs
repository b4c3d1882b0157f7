//! Builds small programs directly, and runs them on the default device.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use tosac_manifest::vulkan::SHADER_FOLDER;
use tosac_manifest::{Instance, Name, TensorView};
use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Access, ArrayId, Builder, Storage, Value};
use tosac_middle::program::{Buffer, BufferId, Dispatch, KernelId, Port, Program, Role, Step};
use tosac_middle::tensor::Element;
use tosac_middle::{Backend, DType, Expr, Result, Tensor, TensorType};
use tosac_spirv::{Gpu, Vulkan};
use tosac_vulkan::Model;

use crate::support::{not_run, output_of};

pub const ALWAYS: &Guard = &Guard::ALWAYS;
/// What Debian 12's validator says of `CooperativeMatrixKHR`.
const UNKNOWN_MATRICES: &str = "Invalid capability operand: 6022";

#[derive(Default)]
pub struct Sketch {
    pub program: Program,
}

impl Sketch {
    pub fn buffer(&mut self, dtype: DType, elements: impl Into<Expr>, role: Role) -> BufferId {
        let (elements, buffer) = (elements.into(), BufferId::new(self.program.buffers.len()));
        let port = Port { name: format!("t{}", buffer.0), ty: TensorType::new(dtype, [elements]), buffer };
        match role {
            Role::Input => self.program.inputs.push(port),
            Role::Output => self.program.outputs.push(port),
            _ => {}
        }
        self.program.buffers.push(Buffer { dtype, elements, role });
        buffer
    }

    /// A dispatch with one thread in each group.
    pub fn dispatch<const N: usize>(
        &mut self,
        groups: impl Into<Expr>,
        arguments: [(BufferId, Access); N],
        build: impl FnOnce(&mut Builder, [ArrayId; N]),
    ) -> Step {
        let mut b = Builder::new(groups.into(), 1);
        let arrays =
            arguments.map(|(buffer, access)| b.array(self.program.buffer(buffer).dtype, Storage::Parameter(access)));
        build(&mut b, arrays);
        self.program.kernels.push(b.finish());
        let kernel = KernelId::new(self.program.kernels.len() - 1);
        Step::Dispatch(Dispatch {
            kernel,
            arguments: arguments.map(|(buffer, _)| buffer).into(),
            origins: vec!["node".into()],
            plan: "".into(),
        })
    }

    /// Appends a dispatch that computes each element of a new buffer from its position and `from`'s element there.
    pub fn map(
        &mut self,
        from: BufferId,
        dtype: DType,
        role: Role,
        compute: impl FnOnce(&mut Builder, Expr, Value) -> Value,
    ) -> BufferId {
        let elements = self.program.buffer(from).elements;
        let to = self.buffer(dtype, elements, role);
        let step = self.dispatch(elements, [(from, Access::Read), (to, Access::Write)], |b, [from, to]| {
            let element = b.load(from, b.group(), ALWAYS);
            let result = compute(b, b.group(), element);
            b.store(to, b.group(), ALWAYS, result);
        });
        self.program.steps.push(step);
        to
    }

    pub fn compile_for(&self, gpu: &Gpu) -> Result<TempDir> {
        self.program.verify()?;
        let folder = TempDir::new().unwrap();
        let backend = Vulkan { gpu: gpu.clone(), others: Vec::new(), precision: Default::default() };
        let mut program = self.program.clone();
        for (_, pass) in backend.kernel_passes() {
            program.kernels.iter_mut().try_for_each(&pass)?;
        }
        backend
            .write(vec![program], &Name::like("sketch"), &Default::default(), folder.path())?
            .write(folder.path())
            .unwrap();
        validate_shaders(folder.path());
        Ok(folder)
    }

    pub fn compile(&self) -> TempDir {
        self.compile_for(&tosac_vulkan::native_gpu().unwrap()).unwrap()
    }

    pub fn load(&self) -> Model {
        Model::load(self.compile().path()).unwrap()
    }
}

pub fn validate_shaders(folder: &Path) {
    for shader in fs::read_dir(folder.join(SHADER_FOLDER)).unwrap() {
        let report = Command::new("spirv-val").args(["--target-env", "vulkan1.1"]).arg(shader.unwrap().path()).output();
        let report = report.expect("spirv-val is installed, as scripts/vulkan-env.sh does it");
        let findings = String::from_utf8_lossy(&report.stderr);
        if findings.contains(UNKNOWN_MATRICES) {
            not_run("this spirv-val is older than cooperative matrices");
        } else {
            assert!(report.status.success(), "{findings}");
        }
    }
}

/// The text of each of a folder's shaders, in any order.
pub fn disassemble(folder: &Path) -> Vec<String> {
    let shaders = fs::read_dir(folder.join(SHADER_FOLDER)).unwrap();
    shaders.map(|shader| output_of(Command::new("spirv-dis").arg(shader.unwrap().path()))).collect()
}

/// Checks that each module declares the one capability which every Vulkan 1.1 device has, and no extension.
pub fn assert_baseline(folder: &Path) {
    for text in disassemble(folder) {
        let declares = |line: &&str| line.starts_with("OpCapability") || line.starts_with("OpExtension");
        assert_eq!(text.lines().map(str::trim).filter(declares).collect::<Vec<_>>(), ["OpCapability Shader"]);
    }
}

pub fn vector<T: Element + Send>(elements: impl IntoIterator<Item = T>) -> Tensor {
    let elements: Vec<T> = elements.into_iter().collect();
    Tensor::from_vec(vec![elements.len()], elements).unwrap()
}

pub fn run(model: &mut Model, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let views =
        inputs.iter().map(|input| TensorView { dtype: input.dtype(), shape: input.shape(), bytes: input.bytes() });
    model.run(&views.collect::<Vec<_>>())?;
    let outputs = model.outputs().into_iter();
    outputs.map(|view| Tensor::from_bytes(view.dtype, view.shape.to_vec(), view.bytes.to_vec())).collect()
}
