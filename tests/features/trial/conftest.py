import pytest

from tests.support.trial import Workshop
from tests.support.user import user_home  # noqa: F401


@pytest.fixture
def workshop(tmp_path, provider):
    return Workshop.at(tmp_path, provider)
