"""Keeps torch.compile's disk cache right when an operator's code changes.

That cache knows an operator by its name alone, yet holds what it traced of the derivative and the shape rule.
A name cannot change, since saved programs hold it. So digests of the code go into the cache's key, through
the setting that Inductor has for this.
"""

import hashlib
import uuid
from functools import partial
from pathlib import Path

from gradops._core.definition import Definition
from gradops._core.fingerprint import LIBRARIES, describe_now, fingerprint
from gradops._core.private import torch as private

# Read on import, since an upgrade may replace the files while this process runs the old code.
_OWN_SOURCE = hashlib.sha256(
    b"\0".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
).hexdigest()


def add_to_cache_key(definition: Definition | None = None, lasting_name: str | None = None) -> None:
    """Call it wherever the compiler meets the operator, which it does before it looks in its cache.

    An operator whose name no later process will give it needs no digest.
    """
    if not private.is_tracing_with_fakes():
        return
    digests = {"gradops": _OWN_SOURCE}
    if definition and lasting_name and definition.namespace != "gradops":
        describe = partial(describe_now, libraries={*LIBRARIES, "gradops"})
        digests[lasting_name] = fingerprint(definition, describe) or uuid.uuid4().hex
    private.extend_compile_cache_key(digests)
