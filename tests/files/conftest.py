import numpy as np
import pytest

import matperm


@pytest.fixture
def read(tmp_path):
    """Save text or bytes under a name, and read it back."""

    def save_and_read(content, name="weights.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return matperm.read(path, **options)

    return save_and_read


@pytest.fixture
def entries(read):
    """The same, giving the matrix as nested lists."""

    def nested(*arguments, **options):
        matrix = read(*arguments, **options).matrix
        return (matrix if isinstance(matrix, np.ndarray) else matrix.toarray()).tolist()

    return nested
