"""Names the layer that failed."""

from types import TracebackType

from jaild.errors import JaildError


class step:
    def __init__(self, layer: str) -> None:
        self._layer = layer

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, Exception) and not isinstance(error, JaildError):
            raise JaildError(
                "sandbox_error",
                f"Nothing ran, because the jail's {self._layer} could not be set up ({str(error) or repr(error)}). "
                "Try once more; if it fails again, ask the operator to run `jaild doctor`.",
            ) from error
