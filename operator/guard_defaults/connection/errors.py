"""The errors of connecting and calling. Their text holds no credential, so it can be shown."""

from http import HTTPStatus


class ApiError(Exception):
    """A failed call. `status` is 0 if no answer came, and `retry_after` if no wait was asked."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def is_throttled(self) -> bool:
        return self.status == HTTPStatus.TOO_MANY_REQUESTS


class KubeconfigError(Exception):
    """A fault in a kubeconfig or in signing in. Callers of this package get it as an ApiError.

    The text follows "cannot use the kubeconfig PATH: ", so "it" in a message is the kubeconfig.
    """
