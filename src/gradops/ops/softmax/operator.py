"""The softmax's primitive. The backward pass needs only the output, unless the scale is learned."""

from functools import partial

from gradops.kit import Saved, like_first
from gradops.ops.primitive import primitive
from gradops.ops.softmax import reference
from gradops.ops.softmax.jacobians.chain import derivative, saves, tangent
from gradops.ops.softmax.jacobians.operator import Jacobian


def _jacobian(saved: Saved) -> Jacobian:
    return Jacobian(saved.out, None, 1.0, saved.causal, saved.window, saved.dim, saved.fill)


softmax = primitive(
    reference.softmax,
    output=like_first,
    derivative=lambda saved, grad: derivative(_jacobian(saved), saved, grad),
    saves=saves,
    tangent=lambda saved, tangents: tangent(_jacobian(saved), saved, tangents),
    onnx=partial(reference.softmax_by, reference.plainly_filled),
)
