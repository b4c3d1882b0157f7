//! ONNX models against ONNX Runtime's results, which tests/record/onnx_cases.py records.

use crate::recorded::recorded_cases;

recorded_cases!("tests/cases/onnx": elementwise, shapes, old_opset, windows, sampling, recurrence, selection, attention);
recorded_cases!("tests/cases/onnx": microsoft_layers, microsoft_attention, microsoft_group_query);
recorded_cases!("tests/cases/onnx": control_flow, functions, float16, classifier, encoder);
recorded_cases!("tests/cases/onnx": quantize, dequantize, integer_products, qlinear, qdq);
