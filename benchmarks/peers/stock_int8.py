"""ONNX Runtime's own int8 conversion, with the settings that it advises for x86. Usage: ONNX_FILE OUT"""

import sys

from onnxruntime.quantization import quantize_dynamic

if __name__ == "__main__":
    quantize_dynamic(sys.argv[1], sys.argv[2], op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)
