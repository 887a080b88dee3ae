"""The index of a site's access points in one PostgreSQL database."""

from jobqueue.errors import UnreadableError

try:
    import psycopg  # noqa: F401
except ImportError as error:
    message = "PostgreSQL needs a package that is missing. Install jobqueue with its extra `postgres`"
    raise UnreadableError(message, code="missing-extra") from error
