"""Finds out whether torch can use a GPU, and says why not."""

import torch

from anaume.errors import BundleError

_CUDA_13_NEEDS = (
    " This build needs NVIDIA driver 580 or later, and a Turing GPU, such as a T4, or a newer one. For anything older,"
    " install torch from https://download.pytorch.org/whl/cu126."
)


def check_gpu(device: str) -> None:
    if not (fault := _fault(device)):
        return
    if torch.version.cuda is None:
        needs = " This build has no CUDA."
    else:
        needs = _CUDA_13_NEEDS if torch.version.cuda.startswith("13.") else ""
    raise BundleError(
        f"The device is set to {device}, but torch {torch.__version__} {fault}.{needs} "
        "Unset ANAUME_DEVICE to use the CPU."
    )


def _fault(device: str) -> str | None:
    if (torch.device(device).index or 0) >= (count := torch.cuda.device_count()):
        return f"sees {count} CUDA devices"
    try:  # torch also counts a GPU that is too old for it, or whose driver is. Only running a kernel shows that.
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        return "cannot use it: " + str(error).partition("\n")[0].rstrip(". ")
    return None
