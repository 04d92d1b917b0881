"""The client that the operator and every command use."""

from guard_defaults import __version__
from guard_defaults.api.names import APP
from guard_defaults.connection.client import Cluster
from guard_defaults.connection.credentials import CredentialLoader


def connect(loader: CredentialLoader) -> Cluster:
    """Use it with `async with`, which raises ApiError if the credentials cannot be loaded."""
    return Cluster(loader, user_agent=f"{APP}/{__version__}")
