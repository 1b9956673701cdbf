"""The variables by which hubs and trackers are told that there is no network, so that they do not wait for it."""

from collections.abc import Mapping

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "WANDB_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    # A proxy on this machine would be a way out.
    "NO_PROXY": "*",
    "no_proxy": "*",
}
MLFLOW = "MLFLOW_TRACKING_URI"  # it has no offline mode, only a store in a file


def offline_variables(environment: Mapping[str, str]) -> dict[str, str]:
    variables = dict(OFFLINE)
    if environment.get("WANDB_MODE") == "disabled":
        del variables["WANDB_MODE"]
    if not environment.get(MLFLOW, "/").startswith(("/", ".", "file:", "sqlite:")):
        variables[MLFLOW] = "sqlite:///mlflow.db"
    return variables
