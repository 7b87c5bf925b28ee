package diagnosis

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"llama-warden/llama/bytesize"
	"llama-warden/logparse"
)

// Exit is how a process ended: by Signal if that is not zero, else with Code.
type Exit struct {
	Code   int
	Signal syscall.Signal
}

func (e Exit) String() string {
	if e.Signal != 0 {
		return "signal " + unix.SignalName(e.Signal)
	}
	return fmt.Sprintf("exit status %d", e.Code)
}

// Evidence is everything known about a death that the supervisor did not ask for.
type Evidence struct {
	Exit     Exit
	WasReady bool // it had answered, so clients may have written to its log
	Busy     bool // a request was in flight
	Hung     bool // the supervisor ended it for making no progress
	Log      logparse.Summary
	Devices  []Device
	OOMKills int64 // the rise of the kernel's counter around the death; -1 if unknown
}

// Diagnosis is a cause and what supports it.
type Diagnosis struct {
	Cause    Cause
	Device   string         // "" if unknown; logparse.Host for RAM
	Bytes    bytesize.Bytes // the allocation that failed; 0 if unknown
	Buffer   string         // what it was for: "weights", "KV cache"
	Reason   string         // a clause for people; never a client's text or a secret
	Evidence []string
}

// Diagnose weighs the exit status, the samples and the kernel's counter against what the log claims.
func Diagnose(e Evidence) Diagnosis {
	const shellSignal = 128 // a wrapper script reports its child's signal as an exit status
	if n := e.Exit.Code - shellSignal; e.Exit.Signal == 0 && 0 < n && n < int(syscall.SIGSYS) {
		e.Exit = Exit{Signal: syscall.Signal(n)}
	}
	claim := ReadLog(&e.Log)
	d := e.decide(claim)
	if d.Cause == OOMHost {
		d.Device = logparse.Host
	}
	d.Evidence = e.describe(claim)
	return d
}

func (e *Evidence) decide(claim Claim) Diagnosis {
	lost := slices.IndexFunc(e.Devices, func(d Device) bool { return d.Lost })
	switch signal := e.Exit.Signal; {
	case lost >= 0:
		name := e.Devices[lost].Name
		return Diagnosis{Cause: DeviceLost, Device: name, Reason: "the driver has lost " + name}
	case e.Hung:
		return Diagnosis{Cause: Hang, Reason: "it had work and made no progress"}
	case signal == syscall.SIGKILL && e.OOMKills > 0:
		return Diagnosis{Cause: OOMHost, Reason: "the kernel's OOM killer ended it"}
	case signal != 0 && !selfInflicted(signal):
		return Diagnosis{Cause: Killed, Reason: "something else sent it " + unix.SignalName(signal)}
	case e.Exit == Exit{}:
		return Diagnosis{Cause: Benign, Reason: "it exited cleanly"}
	case claim.Kind == logparse.Interrupted && signal == 0, claim.Kind == logparse.Unjoined && signal == syscall.SIGABRT:
		return claim.Diagnosis
	case e.WasReady:
		return e.afterReady(claim)
	default:
		return e.atLoad(claim)
	}
}

func selfInflicted(signal syscall.Signal) bool {
	return slices.Contains([]syscall.Signal{
		syscall.SIGABRT, syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGILL, syscall.SIGFPE, syscall.SIGTRAP, syscall.SIGSYS,
	}, signal)
}

// atLoad judges a server that no client has reached, so its log is its own.
func (e *Evidence) atLoad(claim Claim) Diagnosis {
	device := suspect(e.Devices, claim.Device)
	switch {
	case claim.Cause == OOMLoad || claim.Cause == OOMRuntime:
		// Other backends also refuse a buffer for its size alone. With no prediction, a stale sample proves nothing.
		if strings.HasPrefix(device.Name, "CUDA") && device.Predicted > 0 && device.hasPlenty(e.logged(device.Name)+claim.Bytes) {
			return notShortage(device)
		}
		claim.Cause = OOMLoad
		return claim.on(device)
	case !unexplained(claim):
		return e.checked(claim)
	}
	// A context that cannot be made is a null pointer in some builds, and the crash outruns the log.
	allocating := claim.Kind == logparse.GPUAbort || e.Exit.Signal == syscall.SIGSEGV
	if device.Known && (device.spare() < full || allocating && device.spare() < near) {
		return inferred(OOMLoad, device)
	}
	return e.crash(claim)
}

// afterReady judges a server whose log anyone could have written. A claim stands only if the server died
// as it would have of that failure, and the samples do not contradict it.
func (e *Evidence) afterReady(claim Claim) Diagnosis {
	_, wakes := e.Log.Sleeps()
	waking := wakes > 0 && e.Log.Phase() == logparse.Loading
	working := e.Busy || waking || e.Log.LongestPending() > 0
	aborted := e.Exit.Signal == syscall.SIGABRT
	switch {
	case claim.Cause == RPCLost && aborted: // also when idle: going to sleep frees remote buffers
		return claim.Diagnosis
	case !working || e.Exit.Signal == 0:
		return e.crash(Claim{})
	case claim.Cause == OOMHost && (claim.Kind == logparse.AllocFailed || claim.Kind == logparse.HostExhausted && aborted):
		return claim.Diagnosis
	case claim.Cause == OOMLoad || claim.Cause == OOMRuntime:
		return e.claimedShortage(claim, waking)
	case unexplained(claim):
		return e.silentDeath(claim, waking)
	case claim.Cause == Crash || claim.Cause == DeviceLost && aborted:
		return e.checked(claim)
	default:
		return e.crash(Claim{})
	}
}

// claimedShortage judges a busy server that said that a device ran out.
func (e *Evidence) claimedShortage(claim Claim, waking bool) Diagnosis {
	if len(e.Devices) > 0 && !e.has(claim.Device) {
		claim.Device = ""
	}
	device := suspect(e.Devices, claim.Device)
	var need bytesize.Bytes
	claim.Cause = OOMRuntime
	if waking {
		claim.Cause, need = OOMLoad, e.logged(device.Name)
	}
	switch {
	case claim.Kind == logparse.OutOfMemory && e.Exit.Signal != syscall.SIGABRT:
		return e.crash(Claim{})
	case device.hasPlenty(need) || claim.Buffer == string(logparse.AddressSpace):
		return notShortage(device)
	case device.leaks():
		return leak(device)
	default:
		return claim.on(device)
	}
}

// silentDeath judges a busy server that gave no reason. The line that ends a GPU error is never lost, so
// with it a device need only be nearly full; without it, the device must be full.
func (e *Evidence) silentDeath(claim Claim, waking bool) Diagnosis {
	device := suspect(e.Devices, "")
	gpuError := claim.Kind == logparse.GPUAbort && e.Exit.Signal == syscall.SIGABRT
	cause := OOMRuntime
	if waking {
		cause = OOMLoad
	}
	switch {
	case e.Exit.Signal != syscall.SIGABRT && !waking:
	case gpuError && device.leaks() && !device.hasPlenty(0):
		return leak(device)
	case device.Known && (device.spare() < full || gpuError && device.spare() < near):
		if device.leaks() {
			return leak(device)
		}
		return inferred(cause, device)
	case gpuError && !device.hasPlenty(0) && e.Log.Deepening():
		return Diagnosis{Cause: cause, Device: device.Name, Reason: "the GPU probably ran out of memory: it failed on the longest prompt so far"}
	}
	return e.crash(claim)
}

// unexplained reports whether the log gives no reason that rules memory out.
func unexplained(claim Claim) bool {
	return slices.Contains([]logparse.Kind{
		0, logparse.GPUAbort, logparse.Died, logparse.NoContext, logparse.LoadFailed, logparse.ComputeFailed,
	}, claim.Kind)
}

// checked returns the claim, unless it blames a device that the driver can still read.
func (e *Evidence) checked(claim Claim) Diagnosis {
	if claim.Kind == logparse.LaunchFailed && suspect(e.Devices, claim.Device).FreeAfter > 0 {
		claim.Cause = Crash
	}
	return claim.Diagnosis
}

func (e *Evidence) crash(claim Claim) Diagnosis {
	if claim.Cause == Crash {
		return claim.Diagnosis
	}
	return Diagnosis{Cause: Crash, Reason: "it ended with " + e.Exit.String()}
}

// has reports whether a device was sampled, or named by the load, which no client could write.
func (e *Evidence) has(device string) bool {
	return slices.ContainsFunc(e.Devices, func(d Device) bool { return d.Name == device }) || e.logged(device) > 0
}

// logged is the memory that the log shows on a device.
func (e *Evidence) logged(device string) bytesize.Bytes {
	for _, b := range e.Log.Buffers() {
		if b.Device == device {
			return b.Model + b.KV + b.Compute
		}
	}
	return 0
}

// on names the sampled device where the log named none.
func (c *Claim) on(device Device) Diagnosis {
	if c.Device == "" {
		c.Device = device.Name
	}
	return c.Diagnosis
}

func inferred(cause Cause, device Device) Diagnosis {
	return Diagnosis{Cause: cause, Device: device.Name, Reason: device.Name + " ran out of memory, by the samples: the log does not say"}
}

func leak(device Device) Diagnosis {
	return Diagnosis{Cause: Leak, Device: device.Name, Reason: fmt.Sprintf("it leaked %v on %s", device.Drift, device.Name)}
}

func notShortage(device Device) Diagnosis {
	return Diagnosis{Cause: Crash, Device: device.Name, Reason: "it reported running out of memory, but memory was not short"}
}

func (e *Evidence) describe(claim Claim) []string {
	facts := []string{e.Exit.String()}
	if claim.Kind != 0 {
		facts = append(facts, "the log says: "+claim.Reason)
	}
	for _, d := range e.Devices {
		facts = append(facts, d.String())
	}
	switch {
	case e.Exit.Signal != syscall.SIGKILL || e.Hung:
	case e.OOMKills < 0:
		facts = append(facts, "the kernel's count of OOM kills is unreadable")
	default:
		facts = append(facts, fmt.Sprintf("recent OOM kills: %d", e.OOMKills))
	}
	return facts
}
