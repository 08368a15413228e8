// Package grpc shows that a gRPC deadline needs no glue. The client sends it, the
// server puts it in the handler's context, and the unit takes it from there.
//
// It implements gRPC's ready-made health service, so that it needs no protoc.
package grpc

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"google.golang.org/grpc/codes"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/txn"
)

// Server answers health checks from the table services, and counts them there.
type Server struct {
	health.UnimplementedHealthServer
	DB *pgxtx.DB
}

// With no Timeout, the unit gets what the client has left and a call with no
// deadline is refused. To cap it instead, set Timeout and MinTimeout.
var check = txn.Spec{Name: "check"}

// Check reports whether the named service is up.
func (s *Server) Check(ctx context.Context, req *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	up, err := txn.Get(ctx, s.DB, check, func(ctx context.Context) (up bool, err error) {
		err = s.DB.QueryRow(ctx, "UPDATE services SET checks = checks + 1 WHERE name = $1 RETURNING up", req.GetService()).Scan(&up)
		return up, err
	})
	switch {
	case err != nil:
		return nil, statusOf(err)
	case up:
		return &health.HealthCheckResponse{Status: health.HealthCheckResponse_SERVING}, nil
	}
	return &health.HealthCheckResponse{Status: health.HealthCheckResponse_NOT_SERVING}, nil
}

// statusOf keeps err's text, which may quote data, from the client.
func statusOf(err error) error {
	switch {
	case errors.Is(err, txn.ErrCommitUnknown):
		// Not Unavailable, which retry policies take to mean that nothing happened.
		return status.Error(codes.Unknown, "the call may have taken effect")
	case errors.Is(err, txn.ErrNoDeadline):
		return status.Error(codes.InvalidArgument, "the call needs a deadline")
	case errors.Is(err, context.DeadlineExceeded):
		return status.Error(codes.DeadlineExceeded, "out of time; nothing was changed")
	case errors.Is(err, context.Canceled):
		return status.Error(codes.Canceled, "canceled; nothing was changed")
	case errors.Is(err, pgx.ErrNoRows):
		return status.Error(codes.NotFound, "no such service")
	}
	return status.Error(codes.Internal, "internal error")
}
