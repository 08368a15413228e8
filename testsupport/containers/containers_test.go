package containers

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/testcontainers/testcontainers-go/wait"
)

func TestContainerIsAwaitedUntilALoginOrItsExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var container wait.NopStrategyTarget
		container.ContainerState.Running = true
		refused, pings := errors.New("refused"), 0
		assert.NoError(t, awaitContainer(t.Context(), &container, func(context.Context) error {
			if pings++; pings < 3 {
				return refused
			}
			return nil
		}))
		assert.Equal(t, 3, pings)

		err := awaitContainer(t.Context(), &container, func(context.Context) error {
			container.ContainerState.Running, container.ContainerState.ExitCode = false, 7
			return refused
		})
		assert.ErrorContains(t, err, "exited during start-up with status 7")
		assert.ErrorIs(t, err, refused)
	})
}
