import os
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT, result_of


@pytest.mark.exhaustive
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_twinrun_trains_in_any_folder(tmp_path, source):
    project, site = tmp_path / "project", tmp_path / "site"
    for name in ("src", "conf"):
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, project)

    def pip(*arguments):
        offline = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation")
        subprocess.run([sys.executable, "-m", "pip", *arguments, *offline], check=True)

    if source == "wheel":
        pip("wheel", project, "--wheel-dir", "dist")
        pip("install", *tmp_path.glob("dist/*.whl"), "--target", site)
    else:
        git = ("git", "-C", project, "-c", "user.name=test", "-c", "user.email=test@example.com")
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
            subprocess.run([*git, *command], check=True)
        pip("install", f"git+{project.as_uri()}", "--target", site)
    shutil.rmtree(project)

    # A mark in the installed conf/ proves that this copy runs, and not the checkout.
    trainer = site / "twinrun/conf/trainer/default.yaml"
    trainer.write_text(trainer.read_text().replace("max_epochs: 100", "max_epochs: 2"))
    command = [site / "bin/twinrun", "train", "hydra.run.dir=run"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    assert result_of("run")["updates"] == 48
