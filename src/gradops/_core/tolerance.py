"""How far a result may lie from the float64 reference's: by the contract, or by a sample's own bound."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

# The most relative L2 error that the contract allows in values and in gradients.
TOLERANCES = {
    torch.float64: (1e-11, 1e-10),
    torch.float32: (1e-5, 1e-4),
    torch.float16: (2e-3, 2e-3),
    torch.bfloat16: (1.6e-2, 1.6e-2),
}

Stated = float | Mapping[torch.dtype, float] | None


@dataclass(frozen=True)
class Tolerance:
    own: Mapping[torch.dtype, float] = field(default_factory=dict, hash=False)
    """A sample's bounds, for the types in which they exceed one of the contract's."""

    @classmethod
    def of(cls, stated: Stated) -> "Tolerance":
        if stated is None:
            return cls()
        by_type = stated if isinstance(stated, Mapping) else dict.fromkeys(TOLERANCES, stated)
        for dtype, bound in by_type.items():
            if dtype not in TOLERANCES or not isinstance(bound, numbers.Real):
                raise TypeError(
                    "tolerance must be a number, or a dict of them by float type, "
                    f"as in {{torch.float32: 1e-3}}; got {stated!r}"
                )
            if not 0 < float(bound) < 1:  # at 1, a result of zeros would pass
                raise ValueError(
                    f"tolerance is a relative error, so it must lie between 0 and 1, got {bound}"
                )
        return cls({dtype: float(bound) for dtype, bound in by_type.items() if bound > TOLERANCES[dtype][0]})

    def bound(self, dtype: torch.dtype, of_gradient: bool = False) -> float:
        return max(TOLERANCES.get(dtype, (0, 0))[of_gradient], self.own.get(dtype, 0))

    def notes(self, sample: str) -> list[str]:
        """What a report says of it, which is nothing if the contract holds."""
        types: dict[float, list[str]] = {}
        for dtype, bound in self.own.items():
            types.setdefault(bound, []).append(str(dtype).removeprefix("torch."))
        bounds = "; ".join(f"{bound:g} in {', '.join(names)}" for bound, names in types.items())
        return [f"{sample} uses its own tolerance: {bounds}"] if bounds else []


CONTRACT = Tolerance()
