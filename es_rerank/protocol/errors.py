"""The proxy's own errors, in the shape that clients expect from the engine."""

import msgspec


class HttpError(Exception):
    def __init__(self, status: int, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status
        self.kind = kind

    def body(self) -> bytes:
        cause = {"type": self.kind, "reason": str(self).encode(errors="replace").decode()}
        return msgspec.json.encode(
            {"error": {"root_cause": [cause], **cause}, "status": self.status}
        )


def bad_request(reason: str) -> HttpError:
    return HttpError(400, "illegal_argument_exception", reason)
