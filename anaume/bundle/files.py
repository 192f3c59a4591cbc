"""The names of a bundle's files, and of its graphs' inputs and output. docs/bundles.md says what each file holds."""

from anaume.bundle.manifest import Shape

TOKENIZER_FILE = "tokenizer.json"
SENTENCEPIECE_FILE = "sentencepiece.model"
LABELS_FILE = "labels.json"
PROBES_FILE = "probes.json"
QUERY_WEIGHTS_FILE = "query_weights.npy"
ONNX_FILE = "model.onnx"
WEIGHTS_FILE = "weights.bin"
OVERFLOW_FILE = "overflow.onnx"
PROGRAM_FILE = "program.json"
TORCHSCRIPT_FILE = "model.pt"

# Texts share rows. Positions count from 0 in each text, and a segment id numbers each text in its row, with 0 for
# padding. A masked position is row * length + column.
GRAPH_INPUTS = {
    "token_ids": "int64[rows, length]",
    "position_ids": "int64[rows, length]",
    "segment_ids": "int64[rows, length]",
    "masked": "int64[masks]",
}
GRAPH_OUTPUT = "log_probabilities"
# A graph with a shortlist has two more inputs: whether to use it, and optionally the token ids to add to it.
SHORTLIST_INPUT, NAMED_INPUT = "shortlist", "named"
# An ONNX graph that is told where each text begins and ends among the masked positions gives their greatest logits.
BOUNDARIES_INPUT, MAXIMA_OUTPUT = "boundaries", "maxima"
# That takes this many tokens of the vocabulary at a time.
POOLED_COLUMNS = 1_024


def layers_file(shape: Shape) -> str:
    return f"layers-{shape[0]}x{shape[1]}.pt"
