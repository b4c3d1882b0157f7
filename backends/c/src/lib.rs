//! Schedules tosac programs for CPUs and prints them as C.
