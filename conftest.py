import jax
import pytest

import nngp

jax.config.update("jax_enable_x64", True)
if not hasattr(jax, "enable_x64"):  # Before JAX 0.8.
    jax.enable_x64 = jax.experimental.enable_x64


@pytest.fixture(autouse=True)
def _examples_start_as_a_readers_would(request, doctest_namespace):
    doctest_namespace.update(jax=jax, nngp=nngp)
    jax.config.update("jax_enable_x64", not isinstance(request.node, pytest.DoctestItem))
    yield
    jax.config.update("jax_enable_x64", True)
