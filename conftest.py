import jax
import pytest

import nngp

jax.config.update("jax_enable_x64", True)


@pytest.fixture(autouse=True)
def _names_for_examples(doctest_namespace):
    doctest_namespace.update(jax=jax, nngp=nngp)
