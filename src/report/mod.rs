//! One HTML page about a compiled model: its fused graph, its kernels and its arena.
//!
//! The model's names are only in a block of JSON, from which the script makes text nodes. The page's policy allows
//! that script and one style sheet, by their hashes, and nothing else.

mod data;
mod timeline;

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use crate::{Compiler, Module, Name, Profile, Result};

/// How every report starts.
const START: &str = "<!DOCTYPE html>\n<html lang=\"en\" data-generator=\"tosac\">\n";
const STYLE: &str = include_str!("page/style.css");
const BODY: &str = include_str!("page/body.html");
const SCRIPT: &str = concat!(
    include_str!("page/common.js"),
    include_str!("page/graph.js"),
    include_str!("page/arena.js"),
    include_str!("page/table.js"),
    include_str!("page/details.js"),
    include_str!("page/main.js"),
);

/// A page that needs no other file, and no network.
#[derive(Clone, Debug)]
pub struct Report(String);

impl Compiler<'_> {
    /// `profile` is what [`Self::profile`] gave for the same module.
    pub fn report(&self, module: Module, name: &Name, profile: Option<&Profile>) -> Result<Report> {
        let program = self.program(module.clone())?;
        (self.progress)("writing the report");
        let mut data = data::describe(&module, &program, &*self.backend()?, name, profile)?;
        data["layers"] = data::layers(self.recipe.as_deref());
        // No name can then end the block, or start a comment in it.
        let data = data.to_string().replace('<', "\\u003c");
        let [script_hash, style_hash] = [SCRIPT, STYLE].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
        Ok(Report(format!(
            "{START}<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; base-uri 'none'; \
             form-action 'none'; require-trusted-types-for 'script'; script-src 'sha256-{script_hash}'; \
             style-src 'sha256-{style_hash}'\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>{name}: tosac report</title>\n<style>{STYLE}</style>\n<body>\n{BODY}\
             <script id=\"data\" type=\"application/json\">{data}</script>\n<script>{SCRIPT}</script>\n</html>\n"
        )))
    }
}

impl Report {
    /// Its name in a compiled folder.
    pub const FILE: &str = "report.html";

    pub fn html(&self) -> &str {
        &self.0
    }

    /// Writes the page whole or not at all, and over no file but an earlier report.
    pub fn write(&self, path: &Path) -> Result<()> {
        crate::write_file(path, self.0.as_bytes(), Self::is_ours)
    }

    pub(crate) fn is_ours(file: &[u8]) -> bool {
        file.starts_with(START.as_bytes())
    }
}
