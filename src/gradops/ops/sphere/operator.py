"""The primitive that scales vectors to length 1, and its derivative."""

from gradops._core.definition import like_first
from gradops.ops.primitive import primitive
from gradops.ops.sphere import reference

unit_vectors_jacobian = primitive(reference.unit_vectors_jacobian, output=like_first)

unit_vectors = primitive(
    reference.unit_vectors,
    output=like_first,
    derivative=lambda saved, grad: {"x": unit_vectors_jacobian(grad, saved.x)},
    tangent=lambda saved, tangents: unit_vectors_jacobian(tangents["x"], saved.x),
    saves=lambda call: {"out": False},
)
