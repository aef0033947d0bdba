import pytest

from tests.soak.soak import soak


@pytest.mark.heavy
def test_a_short_soak(tmp_path):
    result = soak(300, 1, tmp_path)
    idle, after = (level["MB"] for level in result["levels"])
    assert (result["outcomes"]["right"] > 300, after - idle < 50) == (True, True), result
