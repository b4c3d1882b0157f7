//! Runs a folder for WebAssembly through its own ES module, in a process of Node.

use std::io::{self, BufReader, Read, Write};
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tosac_manifest::{ErrorKind, Instance, Manifest, Result, TensorView, error};

pub struct NodeModel {
    manifest: Manifest,
    process: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    outputs: Vec<(Vec<usize>, Vec<u8>)>,
    variant: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    error: Option<String>,
    variant: usize,
    shapes: Vec<Vec<usize>>,
    /// Dispatches, with their seconds.
    times: Vec<(usize, f64)>,
}

impl NodeModel {
    /// A folder is a program: loading one runs its code with this process's rights.
    pub fn load(folder: &Path, threads: NonZeroUsize) -> Result<Self> {
        let manifest = Manifest::read(folder)?;
        let is_loaded = |file: &&String| [".mjs", ".wasm", ".bin"].iter().any(|ending| file.ends_with(ending));
        manifest.files.iter().filter(is_loaded).try_for_each(|file| manifest.read_file(folder, file).map(drop))?;
        let mut node = Command::new("node");
        node.args(["--input-type=module", "--eval", include_str!("../templates/serve.mjs"), "--"]);
        node.arg(folder.join(format!("{}.mjs", crate::build::name_of(&manifest)?))).arg(threads.to_string());
        let mut process = (node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn())
            .map_err(|cause| error!(System: "a folder for wasm32 runs under node, which cannot be started: {cause}"))?;
        let (requests, replies) = process.stdin.take().zip(process.stdout.take()).expect("both are piped");
        let replies = BufReader::new(replies);
        let mut model = Self { manifest, process, requests, replies, outputs: Vec::new(), variant: 0 };
        model.variant = model.reply(ErrorKind::Folder)?.variant;
        Ok(model)
    }

    fn send(&mut self, request: &Value, tensors: &[TensorView]) -> Result<Reply> {
        let text = request.to_string();
        let header = [&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
        let mut parts = [&header[..]].into_iter().chain(tensors.iter().map(|own| own.bytes));
        parts.try_for_each(|bytes| self.requests.write_all(bytes)).map_err(lost)?;
        self.reply(ErrorKind::Input)
    }

    fn reply(&mut self, kind: ErrorKind) -> Result<Reply> {
        let mut length = [0; 4];
        self.replies.read_exact(&mut length).map_err(lost)?;
        let text = self.receive(u32::from_le_bytes(length) as usize)?;
        let mut reply: Reply = serde_json::from_slice(&text).map_err(|cause| lost(cause.into()))?;
        reply.error.take().map_or(Ok(reply), |cause| Err(tosac_manifest::Error::new(kind, cause)))
    }

    fn receive(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.replies.read_exact(&mut bytes).map(|()| bytes).map_err(lost)
    }
}

fn lost(cause: io::Error) -> tosac_manifest::Error {
    error!(System: "node stopped answering: {cause}")
}

impl Instance for NodeModel {
    fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    fn variant(&self) -> usize {
        self.variant
    }

    fn run(&mut self, inputs: &[TensorView]) -> Result<()> {
        self.run_timed(inputs, &mut [])
    }

    fn run_timed(&mut self, inputs: &[TensorView], times: &mut [Duration]) -> Result<()> {
        self.outputs.clear();
        self.manifest.check_tensors(inputs)?;
        let described: Value = inputs.iter().map(|own| json!({"shape": own.shape, "bytes": own.bytes.len()})).collect();
        let reply = self.send(&json!({"inputs": described, "is_timed": !times.is_empty()}), inputs)?;
        for (position, shape) in reply.shapes.into_iter().enumerate() {
            let bytes =
                self.receive(self.manifest.outputs[position].dtype.bytes() * shape.iter().product::<usize>())?;
            self.outputs.push((shape, bytes));
        }
        for (dispatch, seconds) in reply.times {
            times.get_mut(dispatch).into_iter().for_each(|time| *time += Duration::from_secs_f64(seconds));
        }
        Ok(())
    }

    fn outputs(&self) -> Vec<TensorView<'_>> {
        let outputs = self.manifest.outputs.iter().zip(&self.outputs);
        outputs.map(|(port, (shape, bytes))| TensorView { dtype: port.dtype, shape, bytes }).collect()
    }

    fn reset(&mut self) -> Result<()> {
        self.send(&json!({"reset": true}), &[]).map(drop)
    }

    fn set_seed(&mut self, seed: u64) -> Result<()> {
        self.send(&json!({"seed": seed.to_string()}), &[]).map(drop)
    }
}

impl Drop for NodeModel {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
