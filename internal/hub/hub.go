// Package hub reads a model's files where llama-server would download them from, a piece at a time.
package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
)

const (
	maxListing   = 8 << 20
	maxRedirects = 10
)

// Client asks Hugging Face's hub, or what stands in for it.
type Client struct {
	Endpoint *url.URL
	Token    string
}

// Listing is the files of a repository's main branch, or else of its first.
type Listing struct {
	// Folder is the path, at the endpoint, below which they are served.
	Folder string
	Names  []string
}

// List makes the two calls that llama.cpp makes.
func (c Client) List(ctx context.Context, repo string) (Listing, error) {
	var refs struct {
		Branches []struct{ Name, TargetCommit string }
	}
	if err := getJSON(ctx, c, c.at("api/models", repo, "refs"), &refs); err != nil {
		return Listing{}, err
	}
	commit := ""
	for _, branch := range refs.Branches {
		if commit == "" || branch.Name == "main" {
			commit = branch.TargetCommit
		}
	}
	var tree []struct{ Type, Path string }
	address := c.at("api/models", repo, "tree", commit)
	address.RawQuery = "recursive=true"
	if err := getJSON(ctx, c, address, &tree); err != nil {
		return Listing{}, err
	}
	listing := Listing{Folder: c.at(repo, "resolve", commit).Path}
	for _, entry := range tree {
		if entry.Type == "file" {
			listing.Names = append(listing.Names, entry.Path)
		}
	}
	return listing, nil
}

func (c Client) at(parts ...string) *url.URL {
	address := *c.Endpoint
	address.Path = path.Join("/", address.Path, path.Join(parts...))
	return &address
}

func getJSON[Reply any](ctx context.Context, c Client, address *url.URL, reply *Reply) error {
	response, err := c.get(ctx, address, "", true)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", address.Host, response.Status)
	}
	return json.NewDecoder(io.LimitReader(response.Body, maxListing)).Decode(reply)
}

// web follows redirects with credentials only within one scheme, host and port. net/http would send them to subdomains.
var web = &http.Client{CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
	if len(earlier) >= maxRedirects {
		return errors.New("too many redirects")
	}
	if next.Header.Del("Referer"); !sameOrigin(next.URL, earlier[0].URL) {
		next.Header.Del("Authorization")
	}
	return nil
}}

func sameOrigin(a, b *url.URL) bool { return a.Scheme == b.Scheme && a.Host == b.Host }

// get keeps the address out of its errors, since that may hold credentials.
func (c Client) get(ctx context.Context, address *url.URL, byteRange string, withToken bool) (*http.Response, error) {
	request := (&http.Request{Method: http.MethodGet, URL: address, Header: http.Header{"User-Agent": {"llama-warden"}}}).WithContext(ctx)
	if byteRange != "" {
		request.Header.Set("Range", byteRange)
	}
	if withToken && c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	response, err := web.Do(request)
	if failure, wrapped := errors.AsType[*url.Error](err); wrapped {
		return nil, fmt.Errorf("ask %s: %w", address.Host, failure.Err)
	}
	return response, err
}
