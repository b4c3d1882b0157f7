//! Schedules tosac programs for GPUs and builds them as SPIR-V.
