package llama

import (
	"slices"
	"strings"
)

// Draft is the setup for speculative decoding. The zero value means none.
type Draft struct {
	Model                         Source
	GPULayers, Context, MaxTokens int
	CacheK, CacheV                string
	Devices                       []string // nil: all; empty: none
	Overrides                     []TensorOverride
	Types                         []string // --spec-type
}

// IsZero reports whether there is no speculative decoding.
func (d Draft) IsZero() bool { return d.Model.IsZero() && len(d.Types) == 0 }

// RollsBack reports whether the main model keeps a recurrent state for each drafted token.
func (d Draft) RollsBack() bool {
	return slices.ContainsFunc(d.Types, func(kind string) bool { return slices.Contains(featureDrafts, kind) })
}

// Lookup is a kind of speculation that drafts from earlier text, and its longest draft.
type Lookup struct {
	Type   string
	Tokens int
}

var (
	// featureDrafts are the kinds of draft model that read the main model's hidden state.
	featureDrafts  = []string{"draft-mtp", "draft-eagle3", "draft-dflash", "draft-dspark"}
	defaultLookups = []Lookup{{"ngram-simple", 48}, {"ngram-map-k", 48}, {"ngram-map-k4v", 48}, {"ngram-mod", 64}, {"ngram-cache", 8}}
	draftTypes     = slices.Concat([]string{"none", "draft-simple", "mtp"}, featureDrafts, lookupTypes())
)

func lookupTypes() (kinds []string) {
	for _, l := range defaultLookups {
		kinds = append(kinds, l.Type)
	}
	return kinds
}

// LongestDraft is the most tokens that one slot is asked to check at once, beside the one that it has sampled.
func (s Spec) LongestDraft() int {
	longest := 0
	if !s.Draft.Model.IsZero() {
		longest = s.Draft.MaxTokens
	}
	for _, kind := range s.Draft.Types {
		tokens := s.Draft.MaxTokens
		for _, l := range slices.Concat(defaultLookups, s.Lookups) {
			if l.Type == kind {
				tokens = l.Tokens
			}
		}
		longest = max(longest, tokens)
	}
	return longest
}

func readDraftTypes(s *state, value string) (err error) {
	if !s.build.documents("--spec-type", "comma-separated") {
		s.Draft.Types = nil
	}
	for name := range strings.SplitSeq(value, ",") {
		if name != "none" {
			s.Draft.Types = append(s.Draft.Types, name)
		}
		if _, unknown := choose(name, draftTypes); unknown != nil {
			err = unknown
		}
	}
	return err
}

// lookupLength is an option that sets the longest draft of some kinds of lookup.
func lookupLength(o option, kinds ...string) *option {
	return custom(o, func(s *state, value string) error {
		tokens, err := parseInt(value)
		for _, kind := range kinds {
			s.Lookups = append(s.Lookups, Lookup{kind, tokens})
		}
		return err
	})
}
