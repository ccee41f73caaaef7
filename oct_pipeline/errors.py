"""Errors that are the input's fault. Their messages are written for the user."""


class InputError(ValueError):
    """A file, option or setting that cannot be used; the message names the cause and the mend.

    A reader puts file names and text from an export in double quotes, so that a pseudonymised run can leave them out.

    >>> import oct_pipeline
    >>> try:
    ...     oct_pipeline.inspect("no-such-folder")
    ... except InputError as error:
    ...     print(error)
    no-such-folder does not exist
    """


class NewerFormatError(InputError):
    """A stored file has a format that this release does not know."""

    def __init__(self, path: object) -> None:
        super().__init__(f"{path} was written by a newer oct-pipeline; upgrade to open it")


class MissingExtraError(InputError):
    """A feature needs libraries that a plain install leaves out."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f'{feature} needs the "{extra}" extra: in the checkout, run pip install ".[{extra}]"')
