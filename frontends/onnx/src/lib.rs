//! Imports ONNX models into TOSA.
