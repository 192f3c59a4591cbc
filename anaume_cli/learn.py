"""The learn command."""


def learn() -> None:
    raise NotImplementedError
