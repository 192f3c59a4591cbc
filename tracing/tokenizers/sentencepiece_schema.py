"""The protobuf schema of a SentencePiece model, which transformers needs to convert one."""

import importlib
import sys
from types import ModuleType

_NAME = "sentencepiece.sentencepiece_model_pb2"


def import_schema() -> ModuleType:
    """SentencePiece's own needs a newer protobuf than Inf1's compiler allows. There, an older copy takes its name."""
    try:
        return importlib.import_module(_NAME)
    except ImportError:
        return sys.modules.setdefault(_NAME, importlib.import_module("transformers.utils.sentencepiece_model_pb2"))
