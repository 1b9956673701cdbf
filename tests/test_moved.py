"""Configs and pickles name classes by the paths of the release that wrote them."""

import pickle

import pytest
from hydra.utils import get_object

import twinrun


@pytest.mark.parametrize(
    ("released", "now"),
    [
        ("twinrun.model.build_mlp", "twinrun.training.model.build_mlp"),
        ("twinrun.data.encoder.Encoder", "twinrun.tables.encoder.Encoder"),
        ("twinrun.study.statistics.Comparison", "twinrun.Comparison"),
        ("twinrun.config.sweep.Sweep", "twinrun.Sweep"),
        ("twinrun.training.checkpointing.OneFileCheckpoint", "twinrun.training.callbacks.OneFileCheckpoint"),
        ("twinrun.api.train", "twinrun.train"),
        ("twinrun.training.module.TabularModule", "twinrun.TabularModule"),
    ],
)
def test_a_released_path_names_the_same_object(released, now):
    module, _, name = released.rpartition(".")
    assert get_object(released) is get_object(now)
    assert pickle.loads(f"c{module}\n{name}\n.".encode()) is get_object(now)


def test_a_path_that_never_existed_is_not_found():
    with pytest.raises(ModuleNotFoundError, match=r"twinrun\.data\.nothing"):
        import twinrun.data.nothing  # noqa: F401


def test_every_public_name_is_listed():
    assert set(twinrun.__all__) <= set(dir(twinrun))
