//! The manifest of a folder that tosac compiled.
