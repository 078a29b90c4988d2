"""Refuses a datafusion package whose binary interface is not the one that this was built for."""

import datafusion

from ._native import DATAFUSION_MAJOR

if datafusion.__version__.split(".")[0] != str(DATAFUSION_MAJOR):
    raise ImportError(
        f"this datafusion-predict works with datafusion {DATAFUSION_MAJOR}, but datafusion "
        f"{datafusion.__version__} is installed; "
        f"run: pip install 'datafusion=={DATAFUSION_MAJOR}.*'"
    )
