"""Records ONNX Runtime's results for the models in tests/cases/onnx. Run it with requirements.txt installed."""

import onnx_edges
import onnx_microsoft
import onnx_ml
import onnx_old
import onnx_operators
import onnx_quantized
import onnx_rare
import onnx_sizes
import onnx_structure
import onnx_tools

if __name__ == "__main__":
    standard = [onnx_operators, onnx_edges, onnx_old, onnx_quantized, onnx_rare, onnx_sizes, onnx_structure]
    for module in [*standard, onnx_microsoft, onnx_ml, onnx_tools]:
        for record in module.RECORDERS:
            record()
