package status

// Method is how a stream went on after its server had stopped.
type Method string

// The methods.
const (
	Regenerated Method = "regenerated" // generated again, and matched with what was sent
	Extended    Method = "extended"    // what was sent became part of the prompt
)

// Methods lists every method.
func Methods() []Method { return []Method{Regenerated, Extended} }

// CutReason is why a stream ended with an error event.
type CutReason string

// The reasons.
const (
	CutDisabled     CutReason = "disabled"      // by the setting
	CutUnsupported  CutReason = "unsupported"   // this route, request, build or template cannot go on
	CutDiverged     CutReason = "diverged"      // what the next server generated did not match
	CutRefused      CutReason = "refused"       // by the next server, as for want of context
	CutModelChanged CutReason = "model_changed" // the next server has other weights
	CutTooLong      CutReason = "too_long"      // to be kept
	CutKiller       CutReason = "killer"        // it kept killing the server
	CutNoServer     CutReason = "no_server"     // none came in time, or the warden stopped
)

// CutReasons lists every reason.
func CutReasons() []CutReason {
	return []CutReason{CutDisabled, CutUnsupported, CutDiverged, CutRefused, CutModelChanged, CutTooLong, CutKiller, CutNoServer}
}
