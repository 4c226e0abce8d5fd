import pytest

from tests.support.integrity import sample_of


@pytest.fixture
def sample(tmp_path_factory):
    return sample_of(tmp_path_factory)


@pytest.fixture
def image(sample, tmp_path):
    return sample.copy(tmp_path / "image")
