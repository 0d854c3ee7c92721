class Error(Exception):
    """A call failed.

    `code` is a name such as "timed_out", and `message` names the node and the cause. A failed
    write changed nothing unless `may_have_applied` is true.
    """

    def __init__(self, code: str, message: str, may_have_applied: bool = False) -> None:
        super().__init__(code, message, may_have_applied)
        self.code = code
        self.message = message
        self.may_have_applied = may_have_applied

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"
