"""Records ONNX Runtime's results for the models in tests/cases/onnx. Run it with requirements.txt installed."""

import onnx_microsoft
import onnx_operators
import onnx_structure

if __name__ == "__main__":
    for record in [*onnx_operators.RECORDERS, *onnx_microsoft.RECORDERS, *onnx_structure.RECORDERS]:
        record()
