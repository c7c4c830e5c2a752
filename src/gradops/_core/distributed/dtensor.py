"""From DTensors to the plain tensors that this rank works on, and back. Imported at the first DTensor."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Placement, Replicate, Shard

from gradops._core.distributed.adjoints import moved
from gradops._core.distributed.labels import Labels
from gradops._core.private.torch import version, version_counter

Placements = Sequence[Placement]


class Split:
    """How one call is shared out: each axis of the mesh splits the dimensions with one label, or none."""

    def __init__(self, tensors: Mapping[str, Tensor], labels: Mapping[str, Labels]) -> None:
        distributed = {name: each for name, each in tensors.items() if isinstance(each, DTensor)}
        self._mesh, self._coordinate = _common_mesh(distributed)
        self._changes = _Changes()
        self._sizes: dict[int | str | None, int] = {}
        for name, tensor in tensors.items():
            for label, size in zip(labels[name], tensor.shape, strict=True):
                if label is not None and self._sizes.get(label, 1) == 1:
                    self._sizes[label] = size
        self._splits: list[int | str | None] = [None] * self._mesh.ndim
        for name, tensor in distributed.items():
            for axis, placement in enumerate(tensor.placements):
                if self._splits[axis] is None and type(placement) is Shard:
                    self._splits[axis] = self._full_labels(tensor, labels[name])[placement.dim]

    def part(self, tensor: Tensor, labels: Labels) -> Tensor:
        """What this rank needs of an argument. A plain tensor counts as replicated."""
        dims = self._dims(self._full_labels(tensor, labels))
        if tensor.requires_grad and not isinstance(tensor, DTensor):
            tensor = _from_local(tensor, self._mesh, [Replicate()] * len(dims), tensor.shape)
        given = tensor.placements if isinstance(tensor, DTensor) else [Replicate()] * len(dims)
        # A dimension that every rank holds whole is cut here, so that its gradient needs no gathering.
        spread = [dim for dim, each in zip(dims, given, strict=True) if not each.is_replicate()]
        if isinstance(tensor, DTensor):
            local = _to_local(tensor, self._placements([dim if dim in spread else None for dim in dims]))
            self._changes.watch(tensor, local)
            tensor = local
        for axis, dim in enumerate(dims):
            if dim is not None and dim not in spread:
                tensor = _chunk(tensor, dim, self._mesh.size(axis), self._coordinate[axis])
        return tensor

    def whole(self, local: Tensor, labels: Labels) -> DTensor:
        """The result of which this rank has computed its part."""
        dims = self._dims(labels)
        shape = [self._sizes[labels[dim]] if dim in dims else size for dim, size in enumerate(local.shape)]
        result = _from_local(local, self._mesh, self._placements(dims), shape)
        if local.requires_grad and not torch.compiler.is_compiling():
            self._changes.watch(result, local)
            local.register_hook(self._changes.pass_on)
        return result

    def _full_labels(self, tensor: Tensor, labels: Labels) -> Labels:
        """Without those of the dimensions that broadcast."""
        return [
            label if label is not None and size == self._sizes[label] else None
            for label, size in zip(labels, tensor.shape, strict=True)
        ]

    def _dims(self, labels: Labels) -> list[int | None]:
        """For each axis of the mesh, the dimension of a tensor that it splits."""
        return [labels.index(each) if each is not None and each in labels else None for each in self._splits]

    def _placements(self, dims: Sequence[int | None]) -> Placements:
        """Of a result or a gradient. Where only the work is split, each rank holds a term of a sum."""
        return [
            Shard(dim) if dim is not None else Replicate() if label is None else Partial()
            for dim, label in zip(dims, self._splits, strict=True)
        ]


class _Changes:
    """Autograd does not see that changing a DTensor in place changes a local tensor that it has saved."""

    def __init__(self) -> None:
        self._watched: list[tuple[Tensor, int, Tensor]] = []

    def watch(self, tensor: DTensor, local: Tensor) -> None:
        if torch.is_grad_enabled() and not torch.compiler.is_compiling() and not tensor.is_inference():
            self._watched.append((version_counter(tensor), version(tensor), version_counter(local)))

    def pass_on(self, grad: Tensor) -> None:
        """Just before the backward pass, which then raises as it would for plain tensors."""
        increment_version([local for tensor, seen, local in self._watched if version(tensor) != seen])


def _common_mesh(tensors: Mapping[str, DTensor]) -> tuple[DeviceMesh, Sequence[int]]:
    """The mesh, and this rank's place in it."""
    first, *others = tensors
    mesh = tensors[first].device_mesh
    for name in others:
        if tensors[name].device_mesh != mesh:
            raise ValueError(
                f"{name} must be on the mesh of {first}, {mesh}, got {tensors[name].device_mesh}"
            )
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        raise ValueError(f"{first} is on a mesh without this rank, {mesh}; only its members may call")
    return mesh, coordinate


def _chunk(tensor: Tensor, dim: int, count: int, index: int) -> Tensor:
    """As `Shard` divides a dimension: the last chunks may be short or empty."""
    length = (tensor.shape[dim] + count - 1) // count
    return tensor[(slice(None),) * dim + (slice(index * length, (index + 1) * length),)]


# torch's own `to_local` and `from_local` silently drop second derivatives, so outside a compiled graph,
# which has none, these two go through `moved`.


def _to_local(tensor: DTensor, grad_placements: Placements) -> Tensor:
    if torch.compiler.is_compiling():
        return _redistributed(tensor, grad_placements).to_local(grad_placements=grad_placements)
    mesh, shape = tensor.device_mesh, tensor.shape
    # The gradient is placed as the tensor is, but a replicated one's is left for its user to reduce.
    final = [
        grad if given.is_replicate() and grad.is_partial() else given
        for given, grad in zip(_without_sums(tensor.placements), grad_placements, strict=True)
    ]
    return moved(
        tensor,
        lambda whole: _unwrap(whole, grad_placements),
        lambda local: _wrap(local.detach(), mesh, grad_placements, shape).redistribute(placements=final),
    )


def _from_local(local: Tensor, mesh: DeviceMesh, placements: Placements, shape: Sequence[int]) -> DTensor:
    if torch.compiler.is_compiling():
        return _wrap(local, mesh, placements, shape)
    device = local.device
    return moved(  # type: ignore[return-value]
        local,
        lambda part: _wrap(part.detach(), mesh, placements, shape),
        lambda whole: _unwrap(whole, placements).to(device),
    )


def _wrap(local: Tensor, mesh: DeviceMesh, placements: Placements, shape: Sequence[int]) -> DTensor:
    strides = torch.empty(shape, device="meta").stride()
    return DTensor.from_local(local.contiguous(), mesh, placements, shape=torch.Size(shape), stride=strides)


def _unwrap(tensor: Tensor, placements: Placements) -> Tensor:
    assert isinstance(tensor, DTensor)
    return _redistributed(tensor, placements).to_local().detach()


def _redistributed(tensor: DTensor, placements: Placements) -> DTensor:
    wanted = _without_sums(placements)
    # Even a redistribution that moves nothing would reduce a partial gradient.
    return tensor if list(tensor.placements) == wanted else tensor.redistribute(placements=wanted)


def _without_sums(placements: Placements) -> Placements:
    return [Replicate() if each.is_partial() else each for each in placements]
