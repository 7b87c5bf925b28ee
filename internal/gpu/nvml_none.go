//go:build !cgo

package gpu

const haveNVML = false

type driver struct{}

func openDriver() (*driver, *failure) {
	return nil, &failure{Reason: "built without cgo", NoLibrary: true}
}

func (*driver) identities() Sample { return Sample{} }
func (*driver) sample() Sample     { return Sample{} }
