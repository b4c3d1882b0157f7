//! `manifest.json`. Later releases may add fields; any other change needs a new [`FORMAT_VERSION`].

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{DType, Result, Size, Sizes};

pub const FORMAT_VERSION: u64 = 3;
/// The first that was released. Every later one must open too.
pub const OLDEST_FORMAT_VERSION: u64 = 2;
pub const MANIFEST_FILE: &str = "manifest.json";
pub const WEIGHTS_FILE: &str = "weights.bin";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u64,
    pub name: String,
    pub target: Target,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Those that depend on data come last.
    pub dimensions: Vec<Dimension>,
    /// Enough for every size in range, or `None` while a size is unbounded.
    pub arena_bytes: Option<u64>,
    /// Only if the arena grows with sizes that depend on data: the same for the part that a call starts with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arena_start_bytes: Option<u64>,
    pub weights_bytes: u64,
    /// Only if the model draws random numbers: the seed that a new instance has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    /// How to build a folder for [`Target::C`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<Build>,
    /// The other files that the compiler wrote, relative to the folder. [`Manifest::write`] fills this in.
    pub files: Vec<String>,
    /// The CRC-32 of each of those, which [`Manifest::write`] fills in too.
    pub checksums: BTreeMap<String, u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    C,
    Vulkan,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Build {
    /// The variants' names between commas.
    pub cpu: String,
    /// Those of the only variant, and none if there are several.
    pub flags: Vec<String>,
    /// All that the library is made of.
    pub sources: Vec<String>,
    /// From most to least capable. In WebAssembly, the first is the least.
    pub variants: Vec<BuildVariant>,
    /// The file of each shared library in the folder, by its [`crate::Triple`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub libraries: BTreeMap<String, String>,
}

/// As `--cpu` names it.
pub const WEBASSEMBLY: &str = "wasm32";

/// The kernels for one processor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BuildVariant {
    pub cpu: String,
    /// The options of GCC and Clang that turn on the processor's instructions, such as `-mavx2`.
    pub flags: Vec<String>,
    /// The only files that should get those options.
    pub sources: Vec<String>,
}

impl Build {
    pub fn new(sources: Vec<String>, variants: Vec<BuildVariant>) -> Self {
        let cpu = variants.iter().map(|variant| variant.cpu.as_str()).collect::<Vec<_>>().join(",");
        let flags = if let [only] = &variants[..] { only.flags.clone() } else { Vec::new() };
        Self { cpu, flags, sources, variants, libraries: BTreeMap::new() }
    }

    /// Whether the folder holds modules of WebAssembly, and runs only there.
    pub fn is_webassembly(&self) -> bool {
        self.variants.first().is_some_and(|variant| variant.cpu == WEBASSEMBLY)
    }

    /// The options for one of the sources. The driver gets none, since it is what checks the processor.
    pub fn flags_for(&self, source: &str) -> &[String] {
        let variant = self.variants.iter().find(|variant| variant.sources.iter().any(|own| own == source));
        variant.map_or(&[], |variant| &variant.flags)
    }
}

/// An input or an output. An input's extents are constants and bare dimensions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<Size>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantization: Option<Quantization>,
    #[serde(flatten)]
    pub metadata: PortMetadata,
}

/// What a model's author says of an input or an output. The compiled code does not act on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PortMetadata {
    /// How a picture becomes this input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub normalization: Option<Normalization>,
    /// The names of the classes that this output scores, or that its `i64` elements number.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
}

/// A pixel `p`, from 0 to 255, becomes `(p - mean) / std`. Each list has one number, or one for each channel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Normalization {
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
}

impl Normalization {
    pub fn is_valid(&self) -> bool {
        let are_finite = |numbers: &[f32]| !numbers.is_empty() && numbers.iter().all(|number| number.is_finite());
        are_finite(&self.mean) && are_finite(&self.std) && !self.std.contains(&0.0)
    }
}

/// An element `q` stands for `scale * (q - zero_point)`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quantization {
    pub scale: f32,
    pub zero_point: i32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dimension {
    pub name: String,
    pub min: i64,
    /// Inclusive.
    pub max: Option<Size>,
    pub source: Source,
    /// For an input's axis to which the model gives the name of another dimension: that one, which it usually equals.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<String>,
}

/// Where a dimension gets its value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Input,
    /// The instance keeps it: `initial` after a reset, and `next` after each call that succeeds.
    Carried {
        initial: i64,
        next: Size,
    },
    /// The model works it out during a call.
    Data,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Port {
    pub fn shape_for(&self, sizes: &Sizes) -> Result<Vec<usize>> {
        self.shape.iter().map(|extent| Ok(extent.count(sizes)? as usize)).collect()
    }
}
