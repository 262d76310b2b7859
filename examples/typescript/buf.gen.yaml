version: v2
clean: true
inputs:
  # Add the files of the other services that you call.
  - directory: ../../proto
    paths:
      - ../../proto/oxios/v1/exec.proto
      - ../../proto/oxios/v1/grant.proto
  - proto_file: proto/status.proto
plugins:
  - local: protoc-gen-ts_proto
    out: src/gen
    strategy: all
    opt: [outputServices=grpc-js, esModuleInterop=true, importSuffix=.js, env=node]
