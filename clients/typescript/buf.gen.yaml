version: v2
clean: true
inputs:
  - directory: ../../proto
  - proto_file: proto/status.proto
plugins:
  - local: protoc-gen-ts_proto
    out: src/gen
    strategy: all
    opt:
      - outputServices=false
      - importSuffix=.js
      - env=node
      - useExactTypes=false
