import torch

from pyg_cqa.errors import CQAError


def choose_device(device: torch.device | str | None) -> torch.device:
    """The named device, checked; by default CUDA if there is one, or else the CPU."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    present = ["cpu", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    name = str(device).lower()
    if name == "cuda" and torch.cuda.is_available():
        name = f"cuda:{torch.cuda.current_device()}"
    if name not in present:
        raise CQAError(f"there is no device {str(device)!r} here; use {' or '.join(present)}")
    return torch.device(name)
