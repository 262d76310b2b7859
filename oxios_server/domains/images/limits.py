"""The limits on images and snapshots. docs/images.md and SECURITY.md state them."""

LAYERS = 128
SNAPSHOTS_ON_TOP = 64
IMAGES = 4096
SNAPSHOTS_PER_LINK, SNAPSHOTS_PER_TREE, SNAPSHOTS_IN_ALL = 256, 4096, 16_384
# Of an image or a snapshot.
BYTES, ENTRIES = 64 << 30, 2_000_000
# What is compressed may grow by this many times, and then by this much more.
RATIO, BEYOND_RATIO = 200, 256 << 20
# Of one entry, with its long names, attributes and sparse map.
HEADER_BYTES = 64 << 10
PATH_BYTES, DEPTH = 2048, 256
# Of a manifest, an index or a configuration.
JSON_BYTES = 4 << 20
# Of an image's variables and working folder, together.
ENV_BYTES = 64 << 10
# The token of an embedded kernel may never expire, and nobody holds it once that kernel is gone.
EMBEDDED_SECONDS = 7 * 86_400
LABEL_CHARS = 256
# For each step, such as one layer's download.
SECONDS = 3600
# Left free on the storage's disk beyond `min_disk`, or a quarter of it if that is less. That is
# above the floor at which guests are stopped.
SPARE_BYTES, SPARE_INODES = 512 << 20, 32_768
