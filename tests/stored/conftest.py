import pytest

from twinrun.stored.api import diff_stored
from twinrun.stored.sides import stored_pair


@pytest.fixture
def diff():
    """Compare two paths, as `twinrun diff` does."""
    return lambda a, b, **options: diff_stored(*stored_pair([str(a), str(b)]), **options)
