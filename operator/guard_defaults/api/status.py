"""What the operator shares with the schema of the status, which is in hack/crd/status.py."""

from typing import Literal

SAMPLE_SIZE = 10
MAX_CONFLICTS = 32

Truth = Literal["True", "False", "Unknown"]
