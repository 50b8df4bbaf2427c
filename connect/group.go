package connect

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// sessionTimeout is how long a dead copy's work waits for another copy. The same copy, restarted, does not wait.
	sessionTimeout    = 10 * time.Second
	heartbeatInterval = 500 * time.Millisecond
	// farewellTimeout bounds each step of stopping: the last commit, and leaving the group.
	farewellTimeout = 3 * time.Second
)

// join returns a static member of the connector's group. It calls fail when the membership breaks.
func (b *base) join(env Env, topic string, fail context.CancelCauseFunc, options ...kgo.Opt) (*kgo.Client, error) {
	return env.Cluster.NewClient(append([]kgo.Opt{
		kgo.ConsumerGroup(b.id(env)),
		kgo.InstanceID(env.Instance),
		kgo.ConsumeTopics(topic),
		kgo.DisableAutoCommit(),
		kgo.SessionTimeout(sessionTimeout),
		kgo.HeartbeatInterval(heartbeatInterval),
		kgo.WithHooks(groupErrorHook(fail)),
	}, options...)...)
}

type groupErrorHook context.CancelCauseFunc

func (fail groupErrorHook) OnGroupManageError(err error) { fail(fromBroker(err)) }

// leave closes a member, and returns the session's outcome. Unless the connector will be back in a moment, it hands its
// work to the other copies, which a static member does not do by itself.
func (b *base) leave(ctx context.Context, env Env, member *kgo.Client, outcome error) error {
	id, generation := member.GroupMetadata()
	member.CloseAllowingRebalance()
	if id == "" || errors.Is(outcome, kerr.FencedInstanceID) {
		return outcome
	}
	client, err := env.Cluster.NewClient()
	if err != nil {
		return errors.Join(outcome, err)
	}
	defer client.Close()
	returning := isRetryable(outcome) && ctx.Err() == nil
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellTimeout)
	defer cancel()
	if returning { // unless a namesake caused the failure: the two would displace each other for ever
		req := kmsg.NewPtrHeartbeatRequest()
		req.Group, req.Generation, req.MemberID, req.InstanceID = b.id(env), generation, id, &env.Instance
		if resp, _ := req.RequestWith(ctx, client); resp != nil && resp.ErrorCode == kerr.FencedInstanceID.Code {
			return fromBroker(kerr.FencedInstanceID)
		}
		return outcome
	}
	req := kmsg.NewPtrLeaveGroupRequest()
	req.Group = b.id(env)
	req.Members = []kmsg.LeaveGroupRequestMember{{MemberID: id, InstanceID: &env.Instance}}
	_, _ = req.RequestWith(ctx, client) // at worst the others wait out the session
	return outcome
}

// outliving returns a context that ends a moment after ctx, so that work in hand can be committed.
func outliving(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	longer, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		time.AfterFunc(farewellTimeout, func() { cancel(context.Cause(ctx)) })
	})
	return longer, func(cause error) {
		stop()
		cancel(cause)
	}
}
