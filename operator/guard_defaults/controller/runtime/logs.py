"""Logs as one JSON object a line, with no annotation value and no key in them."""

import json
import logging
import traceback
import warnings
from datetime import UTC, datetime

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        line |= {key: value for key, value in vars(record).items() if key not in _STANDARD}
        if record.exc_info and (error := record.exc_info[1]):
            # The type and the place, but not the text, which may quote the object.
            line["error"] = type(error).__name__
            frames = traceback.extract_tb(error.__traceback__)
            line["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return json.dumps(line, default=str)


def crashed(error: BaseException) -> None:
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            crashed(each)
    else:
        logging.getLogger(__name__).critical("stopping after an unexpected error", exc_info=error)


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    # Kopf causes this one when a start fails, which must end in one plain line.
    warnings.filterwarnings("ignore", "coroutine 'authenticator' was never awaited")
    logging.getLogger("guard_defaults").setLevel(level.upper())
    # Kopf logs each refusal's text, which quotes the user's values, and each retry of a call.
    logging.getLogger("kopf").setLevel(logging.CRITICAL + 1)
