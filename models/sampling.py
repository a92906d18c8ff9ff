"""Dividing a sample size among groups."""

from collections.abc import Sequence


def allocate_quotas(sizes: Sequence[int], total: int) -> list[int]:
    """Return the max-min fair allocation of `total` among groups, each capped at its size."""
    quotas = [0] * len(sizes)
    for rank, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        quotas[index] = min(sizes[index], total // (len(sizes) - rank))
        total -= quotas[index]
    return quotas
