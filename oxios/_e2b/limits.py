"""The endpoint's own limits. docs/e2b.md lists them."""

# The longest token, in hexadecimal, and room for the rest.
HEADER_BYTES = 96 << 10
MESSAGE_BYTES, MESSAGE_VALUES = 16 << 20, 10_000
UPLOAD_BYTES = 16 << 30
UPLOAD_FILES = 10_000
LISTED_ENTRIES, LISTED_BYTES = 100_000, 64 << 20
UNREAD_EVENTS = 10_000
PAGE = 100
FORKS = 20

CONNECTIONS = 2048
# A tree is a minted token with all that are narrowed from it.
REQUESTS_PER_TREE = 256
# To guests' servers. Each is a call, and visitors must leave a tree half of its calls.
PORT_REQUESTS_PER_TREE, PORT_REQUESTS = 128, 1024
WATCHERS_PER_SESSION = 16
SESSIONS_PER_TREE, SESSIONS = 1024, 16_384

FIRST_REQUEST_SECONDS = 10
# How long a refusal waits for the rest of its request.
REFUSAL_SECONDS = 0.25
# Longer than the SDKs keep an idle connection, or a request could meet its closing.
IDLE_SECONDS = 330
# For a client that has stopped sending its body, or reading its reply.
STALL_SECONDS = 300
UNREAD_WATCHER_SECONDS = 3600
LONGEST_TIMEOUT = 366 * 86_400
