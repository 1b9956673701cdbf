from pathlib import Path

import pytest

from twinrun.common.files import claim, discarded_if_interrupted, require_absent
from twinrun.errors import TwinrunError


def test_a_claimed_folder_keeps_others_out_until_the_block_ends():
    with claim(Path("new/folder")) as folder, pytest.raises(TwinrunError, match="Another process"), claim(folder):
        pass
    with claim(folder):  # the lock's own file does not make it a used folder
        (folder / "notes.txt").write_text("mine")
    with pytest.raises(TwinrunError, match=r"not empty: it holds notes\.txt"), claim(folder):
        pass
    with claim(folder, check=None):
        assert (folder / "notes.txt").read_text() == "mine"


def test_only_what_would_be_overwritten_is_refused():
    Path("events.1").touch()
    require_absent(Path(), ["report.html"])
    with pytest.raises(TwinrunError, match=r"already holds events\.1.*another --out"):
        require_absent(Path(), ["report.html", "events.*"])


@pytest.mark.parametrize(("error", "left"), [(KeyboardInterrupt, ["a-mine"]), (ValueError, ["a-mine", "a-rerun"])])
def test_ctrl_c_discards_only_what_the_block_made(error, left):
    Path("a-mine").mkdir()
    with pytest.raises(error), discarded_if_interrupted(Path(), "a-*"):
        Path("a-rerun").mkdir()
        raise error
    assert sorted(path.name for path in Path().iterdir()) == left
