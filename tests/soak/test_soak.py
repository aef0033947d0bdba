import pytest

from tests.soak.soak import soak


@pytest.mark.heavy
def test_a_short_soak(tmp_path):
    assert soak(300, 1, tmp_path)["outcomes"]["right"] > 300
