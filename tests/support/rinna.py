"""rinna's conventions as `transformers` classes, since its own T5Tokenizer and positions are not those of training."""

import itertools
import re

import sentencepiece
import torch
import transformers

from tracing.tokenizers.sentencepiece_schema import import_schema

_SPECIAL = {
    "unk": "<unk>",
    "bos": "<s>",
    "eos": "</s>",
    "pad": "[PAD]",
    "cls": "[CLS]",
    "sep": "[SEP]",
    "mask": "[MASK]",
}
_TYPED = re.compile(f"({'|'.join(map(re.escape, _SPECIAL.values()))})")


class RinnaTokenizer(transformers.PreTrainedTokenizer):
    """SentencePiece reads the whole text in one call, with the special tokens as pieces of its own."""

    model_input_names = ("input_ids", "attention_mask")

    def __init__(self, folder):
        proto = import_schema().ModelProto.FromString((folder / "spiece.model").read_bytes())
        for piece in proto.pieces:
            piece.type = piece.USER_DEFINED if piece.type == piece.CONTROL else piece.type
        self._model = sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())
        super().__init__(**{f"{name}_token": token for name, token in _SPECIAL.items()})

    @property
    def vocab_size(self):
        return len(self._model)

    def get_vocab(self):
        return {self._model.id_to_piece(index): index for index in range(len(self._model))}

    def tokenize(self, text, **_):
        lowered = "".join(part if part in _SPECIAL.values() else part.lower() for part in _TYPED.split(text))
        pieces = [*self._model.encode_as_pieces(lowered), ""]
        return [one for one, after in itertools.pairwise(pieces) if one != "▁" or not _TYPED.fullmatch(after)]

    def _convert_token_to_id(self, token):
        return self._model.piece_to_id(token)

    def _convert_id_to_token(self, index):
        return self._model.id_to_piece(index)

    def convert_tokens_to_string(self, tokens):
        return self._model.decode(tokens)

    def build_inputs_with_special_tokens(self, ids, _=None):
        return [self.cls_token_id, *ids]


def rinna_model(folder):
    def from_zero(input_ids, **options):
        return forward(input_ids, **options, position_ids=torch.arange(input_ids.size(1))[None])

    model = transformers.RobertaForMaskedLM.from_pretrained(folder)
    forward, model.forward = model.forward, from_zero
    return model
