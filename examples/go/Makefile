# Builds with Debian's Go packages, which need no network:
#   golang-go golang-google-grpc-dev golang-google-genproto-dev golang-gopkg-macaroon.v2-dev
#   golang-github-golang-protobuf-1-5-dev protobuf-compiler libprotobuf-dev
#   protoc-gen-go protoc-gen-go-grpc
export GO111MODULE := off
export GOPATH := $(CURDIR)/build:/usr/share/gocode
export CGO_ENABLED := 0

PROTOS := $(patsubst ../../proto/%,%,$(wildcard ../../proto/oxios/v1/*.proto))
# The protos name no Go package, so that you can put the stubs in a module of your own.
PACKAGE := $(foreach proto,$(PROTOS),--go_opt='M$(proto)=oxios/v1;oxiosv1' \
	--go-grpc_opt='M$(proto)=oxios/v1;oxiosv1')

.PHONY: all stubs test

all: stubs
	go build -o build/client .

stubs:
	mkdir -p build/src
	protoc -I ../../proto --go_out=build/src --go-grpc_out=build/src $(PACKAGE) $(PROTOS)

test: stubs
	go test -vet=off -v .
