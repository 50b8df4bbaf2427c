//go:build unix

package disk

import "golang.org/x/sys/unix"

func space(path string) (free, total int64, err error) {
	var stat unix.Statfs_t
	err = unix.Statfs(path, &stat)
	return int64(stat.Bavail) * int64(stat.Bsize), int64(stat.Blocks) * int64(stat.Bsize), err
}
