import shutil

import pytest


@pytest.fixture(scope="session")
def first_outputs(tmp_path_factory):
    return tmp_path_factory.mktemp("ffn") / "outputs"


@pytest.fixture
def ffn_outputs(cli, first_outputs):
    """Fills the test's folder with what `trace run ffn` leaves. The command runs only once."""
    if not first_outputs.exists():
        assert cli("run", "ffn", "-o", first_outputs / "ffn.trace").code == 0
    shutil.copytree(first_outputs, "outputs")
