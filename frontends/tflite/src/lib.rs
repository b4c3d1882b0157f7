//! Imports TFLite models into TOSA.
