package memwatch_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/internal/gpu"
	"llama-warden/internal/hostmem"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
	"llama-warden/logparse"
	"llama-warden/supervisor/memwatch"
	"llama-warden/supervisor/survey"
	"llama-warden/test/rig"
)

const (
	mib       = bytesize.MiB
	total     = 12000 * mib
	serverPID = 7
)

// A scene is a server on the first of two like cards.
type scene struct {
	*memwatch.Watch
	predicted estimator.Usage
	clock     time.Time
	kills     int64
}

func newScene(t *testing.T) *scene {
	t.Helper()
	launch, err := llama.Parse(llama.Assume(7880), []string{"-m", rig.Model(t, "llama3.2-1b-q8"), "-c", "16384", "-fa", "off"}, nil)
	require.NoError(t, err)
	files, err := survey.Files(launch)
	require.NoError(t, err)
	request := planner.Request{Launch: launch, Estimator: estimator.New(files, launch), Machine: estimator.Machine{
		Devices: []estimator.Device{{Name: "CUDA0", UUID: "a", Backend: estimator.CUDA, Major: 8, Total: total, Free: total, Certain: true}},
		Host:    estimator.Host{Available: 64 * bytesize.GiB, Limit: 64 * bytesize.GiB},
	}}
	plan := planner.Decide(request)
	s := &scene{predicted: plan.Footprint.Devices[0]}
	s.Watch = memwatch.New(s.sample(0, 0), request, plan)
	return s
}

func (s *scene) sample(mine, others bytesize.Bytes) memwatch.Sample {
	s.clock = s.clock.Add(time.Second)
	first := gpu.Card{UUID: "a", PCI: "0000:01:00.0", Known: true, Total: total, Free: total - mine - others}
	for pid, used := range map[int]bytesize.Bytes{serverPID: mine, 99: others} {
		if used > 0 {
			first.Processes = append(first.Processes, gpu.Process{PID: pid, Used: used})
		}
	}
	return memwatch.Sample{
		At: s.clock, Cards: []gpu.Card{first, {UUID: "b", PCI: "0000:02:00.0", Known: true, Total: total, Free: total}},
		Host: &hostmem.Reading{OOMKills: s.kills}, Names: map[int]string{99: "python"},
	}
}

func (s *scene) observe(mine, others bytesize.Bytes) {
	s.Observe(s.sample(mine, others), memwatch.Server{Owns: func(pid int) bool { return pid == serverPID }, Log: new(logparse.Summary)}, planner.Policy{})
}

func (s *scene) loaded() bytesize.Bytes { return s.predicted.Peak() - s.predicted.Scratch }

func TestOnlyErrorsThatMatterAreLearned(t *testing.T) {
	loaded := newScene(t).loaded()
	for name, test := range map[string]struct{ excess, free, want bytesize.Bytes }{
		"a small excess":                   {20 * mib, 5000 * mib, 0},
		"a small excess that will not fit": {20 * mib, 100 * mib, 20 * mib},
		"a large excess":                   {300 * mib, 5000 * mib, 300 * mib},
		"first use still to come":          {-60 * mib, 5000 * mib, 0},
		"an overestimate":                  {-564 * mib, 5000 * mib, -500 * mib},
		"less than the weights":            {300*mib - loaded, 5000 * mib, 0},
	} {
		s := newScene(t)
		mine := s.loaded() + test.excess
		s.observe(mine, total-mine-test.free)
		learned, exact := s.Learn(planner.Lessons{})
		assert.True(t, exact)
		assert.Equal(t, test.want, learned.Memory["CUDA0"].Correction, name)
		devices, _ := s.Report()
		assert.Equal(t, s.predicted.Peak()+test.want, *devices[0].Predicted, name)
	}
}

func TestNeighboursAreBlamedOnlyWhenTheyLeaveTooLittle(t *testing.T) {
	s := newScene(t)
	s.observe(s.loaded(), 1000*mib)
	assert.False(t, s.Outgrows())
	assert.Zero(t, s.Crowding())

	s.observe(s.loaded(), total-s.loaded())
	assert.True(t, s.Outgrows())
	assert.Contains(t, s.Crowding().Holders[0].String(), "pid 99 (python) holds")
	assert.Equal(t, s.loaded(), s.Vacate(estimator.Machine{Devices: []estimator.Device{s.predicted.Device}}).Devices[0].Free)
}

func TestANeighbourThatCameAfterTheLastSampleIsFoundAfterTheDeath(t *testing.T) {
	s := newScene(t)
	s.observe(s.loaded(), 0)
	released, exact := s.Released(s.sample(s.loaded(), 0))
	assert.Equal(t, []bool{false, true}, []bool{released, exact})

	s.kills = 2
	after := s.sample(0, total-s.loaded())
	assert.Equal(t, s.loaded(), s.Available(after)["CUDA0"])
	assert.Equal(t, total-s.loaded(), s.CrowdedOut(after).Held)
	assert.EqualValues(t, 2, s.Evidence(after).OOMKills)
}

func TestALoadThatDiesBeforeItsFirstSampleStillHasEvidence(t *testing.T) {
	s := newScene(t)
	d := s.Evidence(s.sample(0, 0)).Devices[0]
	assert.True(t, d.Known)
	assert.Equal(t, []bytesize.Bytes{total, s.predicted.Peak()}, []bytesize.Bytes{d.Free, d.Predicted})
}

func TestAnOOMKillThatTheServerOutlivedWasNotItsOwn(t *testing.T) {
	s := newScene(t)
	s.kills = 1
	s.observe(s.loaded(), 0)
	assert.EqualValues(t, 1, s.Evidence(s.sample(0, 0)).OOMKills, "it may be on its way out")
	for range 6 {
		s.observe(s.loaded(), 0)
	}
	assert.Zero(t, s.Evidence(s.sample(0, 0)).OOMKills)
}

func TestTheLogsPCIAddressOverrulesTheGuessedOrder(t *testing.T) {
	s := newScene(t)
	s.Inspected(memwatch.Inspection{Devices: []logparse.Device{{Name: "CUDA0", PCI: "0000:02:00.0"}}})
	assert.Equal(t, []string{"b"}, s.Cards())
}
