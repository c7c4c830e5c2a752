"""Which state each step continues from. "Earlier" and "first" follow the scan's order, not the indices."""

from typing import NamedTuple

import torch
from torch import Tensor

from gradops._core.layout import positions_along, resized


class Links(NamedTuple):
    """The link between the indices t and t + 1 is cut by dones[t], or with `starts` by dones[t + 1].

    The same goes for the link to an initial state, which has size 1 along `dim` and precedes the first step.
    """

    dones: Tensor | None
    dim: int
    reverse: bool
    starts: bool = False

    def reversed(self) -> "Links":
        return Links(self.dones, self.dim, not self.reverse, self.starts)

    def is_first(self, x: Tensor) -> Tensor:
        return positions_along(x, self.dim) == (x.shape[self.dim] - 1 if self.reverse else 0)

    def first_step(self, tensor: Tensor) -> Tensor:
        """With size 1 along `dim`. It is 0 if there are no steps."""
        if tensor.shape[self.dim] == 0:
            return tensor.sum(self.dim, keepdim=True, dtype=tensor.dtype)
        return tensor.narrow(self.dim, -1 if self.reverse else 0, 1)

    def last_step(self, tensor: Tensor) -> Tensor:
        return self.reversed().first_step(tensor)

    def joined(self, earlier: Tensor, later: Tensor) -> Tensor:
        return torch.cat([later, earlier] if self.reverse else [earlier, later], self.dim)

    def extended(self, states: Tensor, initial: Tensor | None) -> Tensor:
        """The states, after the initial one or else zeros."""
        shape = resized(states.shape, self.dim, 1)
        start = states.new_zeros(shape) if initial is None else initial.to(states.dtype).expand(shape)
        return self.joined(start, states)

    def shifted(self, tensor: Tensor, initial: Tensor | None = None) -> Tensor:
        """Each step's predecessor, whatever the cuts."""
        return self.extended(tensor, initial).narrow(self.dim, int(self.reverse), tensor.shape[self.dim])

    def cuts(self, x: Tensor) -> Tensor | None:
        """Whether each step is cut off from the state before it."""
        if self.dones is None or self.starts != self.reverse:
            return self.dones
        return self.shifted(self.dones.expand(resized(self.dones.shape, self.dim, x.shape[self.dim])))

    def continues(self, x: Tensor, has_initial: bool = False) -> Tensor:
        """Whether each step has a state to continue from. Where it has none, its gate is ignored."""
        is_first, cuts = self.is_first(x), self.cuts(x)
        follows = torch.ones_like(is_first) if has_initial else ~is_first
        return follows if cuts is None else follows & ~cuts

    def unless_cut(self, values: Tensor) -> Tensor:
        cuts = self.cuts(values)
        return values if cuts is None else torch.where(cuts, 0, values)

    def unless_cut_from_initial(self, first_step: Tensor) -> Tensor:
        if self.dones is None or self.starts == self.reverse:
            return first_step
        return torch.where(self.first_step(self.dones), 0, first_step)

    def earlier(self, states: Tensor, initial: Tensor | None = None) -> Tensor:
        """The state that each step continues from, or 0 if there is none."""
        return self.unless_cut(self.shifted(states, initial))

    def later(self, values: Tensor) -> Tensor:
        """The value of the step that continues from each one, or 0 if there is none."""
        return self.reversed().earlier(values)

    def times_earlier(self, weights: Tensor, states: Tensor, initial: Tensor | None = None) -> Tensor:
        """A zero state gives 0, even if its weight has overflowed or is a NaN that a cut ignores."""
        before = self.earlier(states, initial)
        product = weights * before
        return torch.where(product.isnan() & (before == 0), 0, product)
