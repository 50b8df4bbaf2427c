package admin

import (
	"encoding/json"
	"fmt"
)

// pipelineProtocol starts the name of the group protocol of every version of a pipeline.
const pipelineProtocol = "millrace-"

// grantedTasks reads a pipeline's assignment. One that it cannot read has no tasks to show.
func grantedTasks(userData []byte) (active, standby []string) {
	type task struct{ Piece, Partition int32 }
	var grant struct{ Active, Standby []task }
	_ = json.Unmarshal(userData, &grant)
	names := func(tasks []task) (names []string) {
		for _, t := range tasks {
			names = append(names, fmt.Sprintf("%d_%d", t.Piece, t.Partition))
		}
		return names
	}
	return names(grant.Active), names(grant.Standby)
}
