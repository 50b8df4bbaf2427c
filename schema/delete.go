package schema

import "slices"

func (s *state) deleteSubject(subject string, permanent bool) ([]int, []change, error) {
	all, remaining := s.subjects[subject], s.versions(subject, live)
	doomed := remaining
	switch {
	case len(all) == 0:
		return nil, nil, subjectNotFound(subject)
	case permanent && len(remaining) > 0:
		return nil, nil, refuse(codeSubjectNotSoftDeleted, "Subject '%s' must be deleted before it is permanently deleted.", subject)
	case permanent:
		doomed = all
	case len(remaining) == 0:
		return nil, nil, refuse(codeSubjectSoftDeleted, "Subject '%s' is soft-deleted. Set permanent=true to delete it for good.", subject)
	}
	changes, err := s.delete(subject, doomed, permanent)
	return each(doomed, versionNumber), changes, err
}

func (s *state) deleteVersion(subject string, number int, permanent bool) (int, []change, error) {
	show := withDeleted
	if number == latest && !permanent {
		show = live
	}
	v, err := s.find(subject, number, show)
	switch {
	case err != nil:
		return 0, nil, err
	case permanent && !v.Deleted:
		return 0, nil, refuse(codeVersionNotSoftDeleted, "Version %d of subject '%s' must be deleted before it is permanently deleted.", v.Version, subject)
	case !permanent && v.Deleted:
		return 0, nil, refuse(codeVersionSoftDeleted, "Version %d of subject '%s' is soft-deleted. Set permanent=true to delete it for good.", v.Version, subject)
	}
	changes, err := s.delete(subject, []*version{v}, permanent)
	return v.Version, changes, err
}

func (s *state) delete(subject string, doomed []*version, permanent bool) ([]change, error) {
	if err := s.writable(subject); err != nil {
		return nil, err
	}
	show := live
	if permanent { // a soft-deleted schema still decodes records, so it still needs its references
		show = withDeleted
	}
	referrers := s.referrers(subject, show)
	var changes []change
	for _, v := range slices.Backward(doomed) { // the last is the cheapest to take out of its subject's list
		for _, r := range referrers[v.Version] {
			if !slices.Contains(doomed, r) {
				return nil, refuse(codeReferenced, "Version %d of subject '%s' is referred to by version %d of subject '%s'; delete that first.",
					v.Version, subject, r.Version, r.Subject)
			}
		}
		if deleted := *v; permanent {
			changes = append(changes, change{key: v.key()})
		} else {
			deleted.Deleted = true
			changes = append(changes, change{v.key(), deleted})
		}
	}
	if permanent && len(doomed) == len(s.subjects[subject]) {
		changes = append(changes, change{key: key{Type: keyConfig, Subject: subject}}, change{key: key{Type: keyMode, Subject: subject}})
	}
	return changes, nil
}

func versionNumber(v *version) int { return v.Version }

// each maps versions to a list that is never null in JSON.
func each[T any](versions []*version, f func(*version) T) []T {
	list := make([]T, len(versions))
	for i, v := range versions {
		list[i] = f(v)
	}
	return list
}
