package schema

import (
	"cmp"
	"slices"
	"strings"
)

const (
	defaultLevel  = "BACKWARD"
	modeReadWrite = "READWRITE"
	modeReadOnly  = "READONLY"
	modeImport    = "IMPORT"
)

var (
	levels = []string{"NONE", "BACKWARD", "BACKWARD_TRANSITIVE", "FORWARD", "FORWARD_TRANSITIVE", "FULL", "FULL_TRANSITIVE"}
	modes  = []string{modeReadWrite, modeReadOnly, modeImport}
)

// config returns the settings in force for a subject.
func (s *state) config(subject string) config {
	own, global := s.configs[subject], s.configs[""]
	return config{Level: cmp.Or(own.Level, global.Level, defaultLevel), Normalize: cmp.Or(own.Normalize, global.Normalize)}
}

func (s *state) mode(subject string) string {
	return cmp.Or(s.modes[subject], s.modes[""], modeReadWrite)
}

func (s *state) writable(subject string) error {
	if mode := s.mode(subject); mode != modeReadWrite && mode != modeImport {
		return refuse(codeNotPermitted, "Subject '%s' is in %s mode.", subject, mode)
	}
	return nil
}

// A configReply gives the level under both of its names: clients differ on which they read after which call.
type configReply struct {
	config
	Compatibility string `json:"compatibility,omitempty"`
}

func (c config) reply() configReply { return configReply{c, c.Level} }

func (s *Server) getConfig(r *request) (any, error) {
	return s.read(r, func(st *state) (any, error) {
		if _, ok := st.configs[r.subject]; !ok && r.subject != "" && !r.flag("defaultToGlobal") {
			return nil, refuse(codeNoSubjectConfig, "Subject '%s' has no compatibility level of its own.", r.subject)
		}
		return st.config(r.subject).reply(), nil
	})
}

func (s *Server) putConfig(r *request) (any, error) {
	var asked struct {
		configReply
		Alias, CompatibilityGroup         string
		DefaultMetadata, OverrideMetadata map[string]any
		DefaultRuleSet, OverrideRuleSet   map[string]any
	}
	if err := r.decode(&asked); err != nil {
		return nil, err
	}
	level := strings.ToUpper(cmp.Or(asked.Compatibility, asked.Level))
	switch {
	case len(asked.Alias)+len(asked.CompatibilityGroup)+len(asked.DefaultMetadata)+len(asked.OverrideMetadata)+len(asked.DefaultRuleSet)+len(asked.OverrideRuleSet) > 0:
		return nil, refuse(codeBadConfig, "This registry's only settings are compatibility and normalize.")
	case !slices.Contains(levels, level) && (level != "" || asked.Normalize == nil):
		return nil, refuse(codeBadConfig, "Invalid compatibility level. The levels are %s.", strings.Join(levels, ", "))
	}
	return s.write(r, func(st *state) (any, []change, error) {
		old := st.configs[r.subject]
		merged := config{Level: cmp.Or(level, old.Level), Normalize: cmp.Or(asked.Normalize, old.Normalize)}
		return merged.reply(), []change{{key{Type: keyConfig, Subject: r.subject}, merged}}, st.writable(r.subject)
	})
}

func (s *Server) deleteConfig(r *request) (any, error) {
	return s.write(r, func(st *state) (any, []change, error) {
		if _, ok := st.configs[r.subject]; !ok && r.subject != "" {
			return nil, nil, subjectNotFound(r.subject)
		}
		return st.config(r.subject).reply(), []change{{key: key{Type: keyConfig, Subject: r.subject}}}, st.writable(r.subject)
	})
}

func (s *Server) getMode(r *request) (any, error) {
	return s.read(r, func(st *state) (any, error) {
		if _, ok := st.modes[r.subject]; !ok && r.subject != "" && !r.flag("defaultToGlobal") {
			return nil, refuse(codeNoSubjectMode, "Subject '%s' has no mode of its own.", r.subject)
		}
		return modeValue{st.mode(r.subject)}, nil
	})
}

func (s *Server) putMode(r *request) (any, error) {
	var asked modeValue
	if err := r.decode(&asked); err != nil {
		return nil, err
	}
	if asked.Mode = strings.ToUpper(asked.Mode); !slices.Contains(modes, asked.Mode) {
		return nil, refuse(codeBadMode, "Invalid mode. The modes are %s.", strings.Join(modes, ", "))
	}
	return s.write(r, func(st *state) (any, []change, error) {
		if asked.Mode == modeImport && st.mode(r.subject) != modeImport && !r.flag("force") && len(st.inScope(r.subject, live)) > 0 {
			return nil, nil, refuse(codeNotPermitted, "Cannot import where there are schemas already. Set force=true to do so anyway.")
		}
		return asked, []change{{key{Type: keyMode, Subject: r.subject}, asked}}, nil
	})
}

func (s *Server) deleteMode(r *request) (any, error) {
	return s.write(r, func(st *state) (any, []change, error) {
		if _, ok := st.modes[r.subject]; !ok && r.subject != "" {
			return nil, nil, subjectNotFound(r.subject)
		}
		return modeValue{st.mode(r.subject)}, []change{{key: key{Type: keyMode, Subject: r.subject}}}, nil
	})
}
