package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// connect leaves out plain TCP, since tokens are bearer secrets.
func connect(address string) (*grpc.ClientConn, error) {
	var network, where, name string
	var security grpc.DialOption
	switch {
	case strings.HasPrefix(address, "unix:"):
		network, where, name = "unix", strings.TrimPrefix(address, "unix:"), "localhost"
		security = grpc.WithInsecure()
	case strings.HasPrefix(address, "tls://"):
		config, err := tlsConfig()
		if err != nil {
			return nil, err
		}
		network, where = "tcp", strings.TrimPrefix(address, "tls://")
		name, security = where, grpc.WithTransportCredentials(credentials.NewTLS(config))
	default:
		return nil, errors.New("set OXIOS_ADDRESS to unix:PATH or tls://HOST:PORT")
	}
	// With a dialer of our own, no proxy from the environment is used.
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, where)
	}
	return grpc.Dial(name, security, grpc.WithContextDialer(dial),
		// A command must never run twice.
		grpc.WithDisableRetry(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)))
}

func tlsConfig() (*tls.Config, error) {
	config := &tls.Config{}
	if path := os.Getenv("OXIOS_TLS_CA"); path != "" {
		pem, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no certificate", path)
		}
	}
	if path := os.Getenv("OXIOS_TLS_CERT"); path != "" {
		own, err := tls.LoadX509KeyPair(path, os.Getenv("OXIOS_TLS_KEY"))
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{own}
	}
	return config, nil
}
