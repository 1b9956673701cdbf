"""Put this process into the sandbox."""

import os
import sys
import traceback

from twinrun.recording.sandbox.mirror import Mirror, is_library
from twinrun.recording.sandbox.redirects import Redirects
from twinrun.recording.sandbox.settings import VARIABLE, Settings
from twinrun.recording.sandbox.usage import UsageLog

_OWN_MODULES = ("twinrun", "__main__", "__mp_main__")


def enter_sandbox() -> None:
    """Do nothing outside a scratch copy."""
    if VARIABLE not in os.environ:
        return
    try:
        settings = Settings.inherited()
        mirror = Mirror(settings)
        Redirects(mirror).install()
        os.chdir(os.getcwd())  # a shell's `cd` may have left the mirror, and this call is redirected
        if settings.watched is not None:
            UsageLog(settings, mirror).start()
    except Exception:  # Python would print an error at start-up and go on, with the user's files unprotected
        traceback.print_exc()
        os._exit(1)


def mirror_top() -> str:
    """Return what paths begin with in the sandbox, before the user's own path. Outside it, that is nothing."""
    return Settings.inherited().top if VARIABLE in os.environ else ""


def has_imported_project() -> bool:
    """Whether a package has been loaded from the checkout already, as by the server of a warm start."""
    if VARIABLE not in os.environ:
        return False
    mirror = Mirror(Settings.inherited())
    packages = [module for name, module in sys.modules.items() if "." not in name and name not in _OWN_MODULES]
    files = [getattr(package, "__dict__", {}).get("__file__") for package in packages]
    return any(mirror.in_copy(file) != file for file in files if file and not is_library(file))
