//! An ahead-of-time compiler for neural networks.
