//go:build !accuracy

package accuracy

const defaultLaunches = 2
