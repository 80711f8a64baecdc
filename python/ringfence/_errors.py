"""Why there is no result."""


class Error(Exception):
    """Ringfence did not see the command to its end. A command that ran and failed is no such error."""


class NotInstalledError(Error):
    """The `ringfence` program is missing."""


class RefusedError(Error):
    """Ringfence refused the policy or the command, or could not keep up the sandbox."""
