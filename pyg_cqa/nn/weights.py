import torch


def fingerprint(module: torch.nn.Module) -> list[tuple[int, int]]:
    """A cheap value that changes when a weight is written, replaced or moved: a cache's key."""
    return [(p.data_ptr(), 0 if p.is_inference() else p._version) for p in module.parameters()]
