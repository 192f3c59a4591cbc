"""The evaluate command."""


def evaluate() -> None:
    raise NotImplementedError
