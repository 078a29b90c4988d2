"""The `datafusion` package, which only `register` and the engine's expressions need."""

from types import ModuleType

from ._native import DATAFUSION_MAJOR

_INSTALL = f"run: pip install 'datafusion=={DATAFUSION_MAJOR}.*'"


def host() -> ModuleType:
    """The package, if its binary interface is the one that this was built for."""
    try:
        import datafusion
    except ImportError as error:
        raise ImportError(
            f"this needs the datafusion package; use connect(), or {_INSTALL}"
        ) from error
    if datafusion.__version__.split(".")[0] != str(DATAFUSION_MAJOR):
        raise ImportError(
            f"this datafusion-predict works with datafusion {DATAFUSION_MAJOR}, but datafusion "
            f"{datafusion.__version__} is installed; {_INSTALL}"
        )
    return datafusion
