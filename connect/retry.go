package connect

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/kafka"
)

// problemLogInterval keeps a long outage from filling the log.
const problemLogInterval = 10 * time.Second

// Retry marks a failure that time may mend, such as a server out of reach. The connector logs it, backs off and goes on
// from what it has committed, for as long as it takes. Any other error stops the connector.
func Retry(err error) error {
	if err == nil {
		return nil
	}
	return retryable{err}
}

type retryable struct{ error }

func (r retryable) Unwrap() error { return r.error }

func isRetryable(err error) bool { return errors.As(err, new(retryable)) }

// fromBroker marks a broker's failure for a retry, unless it would come again.
func fromBroker(err error) error {
	if errors.Is(err, kerr.FencedInstanceID) {
		return fmt.Errorf("another connector of this name runs as the same instance; give each connector and each copy a name of its own: %w", err)
	}
	for _, lasting := range []error{
		kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed,
		kerr.TransactionalIDAuthorizationFailed, kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism,
		kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp,
		kerr.InvalidTopicException, kerr.InvalidPartitions, kerr.InvalidReplicationFactor, kerr.InvalidConfig,
		kerr.PolicyViolation, kerr.UnsupportedVersion, kerr.InconsistentGroupProtocol, kerr.InvalidSessionTimeout,
		kerr.InvalidTransactionTimeout,
	} {
		if errors.Is(err, lasting) {
			return err
		}
	}
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		return err
	}
	return Retry(err)
}

// persist repeats attempt while it fails in a way that time may mend.
func (b *base) persist(ctx context.Context, env Env, attempt func() error) error {
	var backoff kafka.Backoff
	var logged time.Time
	for {
		err := attempt()
		if !isRetryable(err) || ctx.Err() != nil {
			return err
		}
		b.update(func(s *Status) {
			if s.Problem == "" {
				backoff.Reset()
			}
			s.Retries++
			s.Problem = err.Error()
		})
		if time.Since(logged) > problemLogInterval {
			logged = time.Now()
			env.Logger.Warn("waiting to try again", "cause", err)
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

// run checks env, persists in attempt, and words the outcome.
func (b *base) run(ctx context.Context, env Env, attempt func(Env) error) error {
	env, err := b.complete(env)
	if err == nil {
		err = b.persist(ctx, env, func() error { return attempt(env) })
	}
	if err == nil || ctx.Err() != nil && (isRetryable(err) || errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) {
		return nil
	}
	return fmt.Errorf("%s %s: %w", b.kind, b.name, err)
}
