"""The one error that users are meant to see."""


class InputError(ValueError):
    """The input cannot give a trustworthy result. The message says which input, and why."""
