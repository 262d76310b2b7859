version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENT_RPC
    - COMMENT_SERVICE
  # A program's run is reported in the same messages as a command's.
  ignore_only:
    RPC_REQUEST_RESPONSE_UNIQUE:
      - proto/oxios/v1/exec.proto
      - proto/oxios/v1/programs.proto
    RPC_RESPONSE_STANDARD_NAME:
      - proto/oxios/v1/programs.proto
breaking:
  use:
    - FILE
