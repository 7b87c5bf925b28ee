package rig

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"net/http"
	"strings"
	"sync"
)

// Repeat has the server go on with a text that repeats itself, so that speculation by lookup has drafts to check.
func (c *Client) Repeat() error {
	return c.succeed("/completion", `{"prompt":[`+strings.Repeat("300,", 255)+`300],"n_predict":128,"temperature":0,"logit_bias":[[300,100]]}`)
}

// Photograph shows the server an image of the size that a phone takes.
func (c *Client) Photograph() error {
	return c.succeed("/v1/chat/completions",
		`{"max_tokens":1,"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,`+photograph()+`"}}]}]}`)
}

var photograph = sync.OnceValue(func() string {
	var file bytes.Buffer
	_ = png.Encode(&file, image.NewGray(image.Rect(0, 0, 4032, 3024))) // a buffer cannot fail
	return base64.StdEncoding.EncodeToString(file.Bytes())
})

func (c *Client) succeed(path, json string) error {
	if status, body := c.Post(path, json); status != http.StatusOK {
		return fmt.Errorf("%s: status %d: %s", path, status, body)
	}
	return nil
}
