"""Names the limit behind an error of the operating system."""

import errno
import resource


def explain_os_error(error: OSError) -> str:
    """Returns the error's message, with how to raise the limit if one was reached."""
    text = error.strerror or str(error)
    if error.errno == errno.EMFILE:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return f"{text}: the limit is {limit}. Raise it with `ulimit -n`."
    if error.errno == errno.EAGAIN:
        return f"{text}. Raise the limit on processes: `ulimit -u`, or the container's."
    return f"{error.filename}: {text}" if error.filename else text
