//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A process is one instance of the application under test.
type process struct {
	command string
	dir     string
	cmd     *exec.Cmd
	exited  chan struct{}
}

func (p *process) stateDir() string { return filepath.Join(p.dir, "state") }

func (p *process) start() error {
	if err := os.MkdirAll(p.stateDir(), 0o755); err != nil {
		return err
	}
	output, err := os.OpenFile(filepath.Join(p.dir, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	defer output.Close() //nolint:errcheck // the child writes to its own copy
	cmd := exec.Command("sh", "-c", "exec "+p.command+` -state-dir "$0"`, p.stateDir())
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	go func() { _ = cmd.Wait(); close(exited) }()
	p.cmd, p.exited = cmd, exited
	return nil
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// freeze stops the process for d, as a long pause or a network partition would.
func (p *process) freeze(d time.Duration) {
	_ = p.cmd.Process.Signal(syscall.SIGSTOP)
	time.Sleep(d)
	_ = p.cmd.Process.Signal(syscall.SIGCONT)
}

func (p *process) alive() error {
	select {
	case <-p.exited:
		return fmt.Errorf("the application exited by itself; see %s/log", p.dir)
	default:
		return nil
	}
}

func (p *process) proc(file string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.cmd.Process.Pid, file))
	return string(text)
}

func (p *process) cpuSeconds() float64 {
	_, rest, _ := strings.Cut(p.proc("stat"), ") ")
	fields := strings.Fields(rest)
	if len(fields) < 13 {
		return 0
	}
	user, _ := strconv.ParseFloat(fields[11], 64)
	system, _ := strconv.ParseFloat(fields[12], 64)
	return (user + system) / 100
}

var anonymousMemory = regexp.MustCompile(`RssAnon:\s*(\d+)`)

// memoryMiB leaves out mapped files, which the kernel can drop at will.
func (p *process) memoryMiB() int {
	match := anonymousMemory.FindStringSubmatch(p.proc("status"))
	if match == nil {
		return 0
	}
	kib, _ := strconv.Atoi(match[1])
	return kib / 1024
}
