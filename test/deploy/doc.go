// Package deploy tests the files in configs, and the packages, with the tools that will read them.
//
// The quick tests run with all others. Those behind the build tag "deploy" boot
// a guest, build an image or wait for an alert; `make deploy-check` runs them.
package deploy
