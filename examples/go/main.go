// Runs a command, streams another, narrows the token and reads a refusal.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	oxiosv1 "oxios/v1"
)

func bearer(token Token) context.Context {
	return metadata.AppendToOutgoingContext(context.Background(), "authorization", "Bearer "+token.Reveal())
}

// refusalOf says why the kernel refused a call. It is nil if something else went wrong.
func refusalOf(err error) *errdetails.ErrorInfo {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.Domain == "oxios" {
			return info
		}
	}
	return nil
}

func run(exec oxiosv1.ExecServiceClient, token Token, request *oxiosv1.RunRequest) error {
	reply, err := exec.Run(bearer(token), request)
	os.Stdout.Write(reply.GetStdout())
	return err
}

// converse answers the command's question, which it can only do if output arrives as it is written.
func converse(exec oxiosv1.ExecServiceClient, token Token) error {
	ctx, cancel := context.WithCancel(bearer(token))
	defer cancel()
	call, err := exec.Stream(ctx)
	if err != nil {
		return err
	}
	// If a Send fails, the next Recv has the reason.
	start := &oxiosv1.RunRequest{Shell: `echo "who?"; read name; echo "hi, $name"`}
	call.Send(&oxiosv1.StreamRequest{Message: &oxiosv1.StreamRequest_Start{Start: start}})
	for answered := false; ; {
		reply, err := call.Recv()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		os.Stdout.Write(reply.GetStdout())
		os.Stderr.Write(reply.GetStderr())
		if reply.GetStdout() != nil && !answered {
			call.Send(&oxiosv1.StreamRequest{Message: &oxiosv1.StreamRequest_Stdin{Stdin: []byte("Go\n")}})
			call.CloseSend()
			answered = true
		}
		if result := reply.GetResult(); result != nil {
			fmt.Println("exit code", result.ExitCode)
		}
	}
}

func tour(exec oxiosv1.ExecServiceClient, token Token) error {
	if err := run(exec, token, &oxiosv1.RunRequest{Argv: []string{"echo", "hello"}}); err != nil {
		return err
	}
	if err := converse(exec, token); err != nil {
		return err
	}

	reviewer, err := token.Narrow(&oxiosv1.Restriction{
		Label:     "reviewer",
		Paths:     &oxiosv1.Paths{Read: []string{"."}},
		Exec:      &oxiosv1.Names{Names: []string{"argv"}},
		ExpiresAt: timestamppb.New(time.Now().Add(10 * time.Minute)),
		Budget:    &oxiosv1.Budget{Calls: proto.Int64(10)},
	})
	if err != nil {
		return err
	}
	fmt.Println("narrowed to", reviewer)
	if err := run(exec, reviewer, &oxiosv1.RunRequest{Argv: []string{"echo", "no shell needed"}}); err != nil {
		return err
	}
	err = run(exec, reviewer, &oxiosv1.RunRequest{Shell: "echo a shell"})
	if refusal := refusalOf(err); refusal != nil {
		fmt.Printf("refused: %s, needs %s\n", refusal.Reason, refusal.Metadata["flag"])
		return nil
	}
	return err
}

func start(address, text string) error {
	if text == "" {
		return errors.New("set OXIOS_TOKEN to a token")
	}
	token, err := ParseToken(text)
	if err != nil {
		return err
	}
	conn, err := connect(address)
	if err != nil {
		return err
	}
	defer conn.Close()
	return tour(oxiosv1.NewExecServiceClient(conn), token)
}

func main() {
	if err := start(os.Getenv("OXIOS_ADDRESS"), os.Getenv("OXIOS_TOKEN")); err != nil {
		reason := "failed"
		if refusal := refusalOf(err); refusal != nil {
			reason = refusal.Reason
		}
		fmt.Fprintf(os.Stderr, "%s: %v\n", reason, err)
		os.Exit(1)
	}
}
