package main

import (
	"bufio"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/millrace-io/millrace/broker/brokertest"
)

func TestARecordCannotCommandTheTerminal(t *testing.T) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	require.NoError(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_WRONLY|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = terminal.Close(), screen.Close() })

	t.Setenv("MILLRACE_BROKERS", brokertest.Start(t).Addr())
	_, err = executeRoot(t, "", "topic", "create", "t")
	require.NoError(t, err)
	_, err = executeRoot(t, "é\x1b[2J\r\u009b\u202e\x7f\n\x9b\n", "produce", "t", "--raw", "--key", "\x1b]0;k\a", "--header", "\x1bh=\x1bv")
	require.NoError(t, err)
	shown := bufio.NewReader(screen)
	nextLine := func(args ...string) string {
		cmd := rootCommand()
		cmd.SetArgs(append([]string{"consume", "t", "--drain", "--count", "1"}, args...))
		cmd.SetOut(terminal)
		require.NoError(t, cmd.ExecuteContext(t.Context()))
		line, err := shown.ReadString('\n')
		require.NoError(t, err)
		return line
	}
	require.Equal(t, `\u001bh=\u001bv \u001b]0;k\u0007 é\u001b[2J\r\u009b\u202e\u007f`+"\r\n", nextLine("--keys", "--headers", "--separator", " "))
	require.Equal(t, `\x9b`+"\r\n", nextLine("--offset", "1"))
	require.Contains(t, nextLine("--json"), `"value":"é\u001b[2J\r\u009b\u202e\u007f"`)
}
