package differential

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"llama-warden/llama"
	"llama-warden/llama/bytesize"
)

// A step is something that a client or the machine does. It returns a score: more is better.
type step struct {
	name string
	play func(*side) int
}

func stepNamed(name string) func(*side) int {
	return steps[slices.IndexFunc(steps, func(s step) bool { return s.name == name })].play
}

// completion asks for tokens that are whole characters, which every build can send.
func completion(tokens int, stream bool) string {
	return fmt.Sprintf(`{"prompt":[300,301],"n_predict":%d,"ignore_eos":true,"temperature":0,"logit_bias":[[400,100]],"stream":%t}`, tokens, stream)
}

const (
	endless  = 3000
	finished = `"stop":true`
)

var steps = []step{
	{"a plain answer", func(x *side) int { return x.ask(finished, x.post("/completion", completion(4, false))) }},
	{"a stream", func(x *side) int { return x.ask(finished, x.post("/completion", completion(4, true))) }},
	{"a chat", func(x *side) int {
		const chat = `{"messages":[{"role":"user","content":"Hello"}],"max_tokens":2,"logit_bias":[[400,100]]}`
		return x.ask("finish_reason", x.post("/v1/chat/completions", chat))
	}},
	{"a long prompt", func(x *side) int {
		return x.ask(finished, x.post("/completion", `{"n_predict":1,"logit_bias":[[400,100]],"prompt":[`+strings.Repeat("300,", 1000)+`300]}`))
	}},
	{"a large body", func(x *side) int {
		return x.ask("tokens", x.post("/tokenize", `{"content":"Hello"}`+strings.Repeat(" ", 3<<20)))
	}},
	{"HTTP/1.0", func(x *side) int {
		return x.ask(finished, strings.Replace(x.post("/completion", completion(2, false)), "HTTP/1.1", "HTTP/1.0", 1))
	}},
	{"a chunked body", func(x *side) int {
		body := completion(2, false)
		return x.ask(finished, x.head("POST", "/completion", "Transfer-Encoding: chunked")+fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", len(body), body))
	}},
	{"expecting 100", func(x *side) int {
		return x.ask(finished, x.post("/completion", completion(2, false), "Expect: 100-continue"))
	}},
	{"an offer of HTTP/2", func(x *side) int {
		return x.ask(finished, x.post("/completion", completion(2, false), "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AA"))
	}},
	{"an upgrade that is declined", func(x *side) int {
		return x.ask("ok", x.head("GET", "/health", "Connection: Upgrade", "Upgrade: websocket"))
	}},
	{"no Host header", func(x *side) int {
		return x.ask("ok", strings.Replace(x.head("GET", "/health"), "Host: localhost\r\n", "", 1))
	}},
	{"a long header", func(x *side) int { return x.ask("ok", x.head("GET", "/health", "Cookie: "+strings.Repeat("a", 8000))) }},
	{"a slow sender", func(x *side) int {
		request := x.post("/completion", completion(2, false))
		c := x.send(request[:20])
		for _, piece := range []string{request[20 : len(request)-20], request[len(request)-20:]} {
			time.Sleep(150 * time.Millisecond)
			c.write(piece)
		}
		return c.read(finished)
	}},
	{"a half-closed client", func(x *side) int {
		c := x.send("")
		if tcp, ok := c.Conn.(*net.TCPConn); ok {
			// The request and its end arrive together. Otherwise a server that is quick enough never sees the end.
			raw, err := tcp.SyscallConn()
			require.NoError(x.t, err)
			require.NoError(x.t, raw.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_CORK, 1) }))
			require.NoError(x.t, err)
			c.write(x.post("/completion", completion(2, false)))
			_ = tcp.CloseWrite()
		}
		return c.read(finished)
	}},
	{"a kept connection", func(x *side) int {
		c := x.send(x.post("/tokenize", `{"content":"a"}`))
		score := c.read("tokens")
		c.write(x.post("/completion", completion(2, false)))
		return score + c.read(finished)
	}},
	{"pipelining", func(x *side) int {
		c := x.send(x.post("/tokenize", `{"content":"a"}`) + x.head("GET", "/health"))
		return c.read("tokens") + c.read("ok")
	}},
	{"clients that leave", func(x *side) int {
		x.crowd(6, completion(endless, true))()
		return x.ask(finished, x.post("/completion", completion(2, false)))
	}},
	{"idle connections", func(x *side) int {
		var idle []connection
		for range 40 {
			idle = append(idle, x.send(""))
		}
		defer hangUp(idle)
		return x.ask(finished, x.post("/completion", completion(2, false)))
	}},
	{"a burst", func(x *side) int {
		var (
			clients  sync.WaitGroup
			answered atomic.Int64
		)
		for range 200 {
			clients.Go(func() {
				answered.Add(int64(x.ask(finished, x.post("/completion", completion(1, false), "Connection: close"))))
			})
		}
		clients.Wait()
		return int(answered.Load())
	}},
	{"lookups behind a queue", func(x *side) (score int) {
		defer x.crowd(100, completion(endless, true))()
		var lookups []connection
		for _, path := range []string{"/v1/models", "/props", "/health", "/metrics", "/slots"} {
			lookups = append(lookups, x.send(x.head("GET", path)))
		}
		for _, c := range append(lookups, x.send(x.post("/tokenize", `{"content":"a"}`))) {
			score += c.read("")
		}
		return score
	}},
	{"streams at once", func(x *side) (most int) {
		defer x.crowd(4, completion(endless, true))()
		for deadline := time.Now().Add(x.patience / 2); time.Now().Before(deadline) && most < cmp.Or(x.goal, 4); time.Sleep(20 * time.Millisecond) {
			slots, _ := x.send(x.head("GET", "/slots", "Connection: close")).body()
			most = max(most, len(gjson.Get(slots, `#(is_processing==true)#`).Array()))
		}
		return most
	}},
	{"a stranger", func(x *side) (refused int) {
		for _, offer := range []string{"X-Other: 1", "Authorization: Bearer wrong"} {
			_, code := x.send(strings.Replace(x.post("/completion", completion(1, false)), "Authorization: Bearer "+key, offer, 1)).body()
			if code == http.StatusUnauthorized == x.keyed {
				refused++
			}
		}
		return refused
	}},

	{"the model is removed", remove("model.gguf")},
	{"the keys are removed", remove("keys")},
	{"the template is removed", remove("template")},
	{"temporary files are removed", func(x *side) int {
		tmp, _ := llama.LookupEnv(x.Env, "TMPDIR")
		entries, err := os.ReadDir(tmp)
		require.NoError(x.t, err)
		for _, entry := range entries {
			_ = os.RemoveAll(filepath.Join(tmp, entry.Name())) // the warden may be putting its own back
		}
		return 0
	}},
	{"a neighbour comes", func(x *side) int { return x.neighbour(true) }},
	{"the neighbour leaves", func(x *side) int { return x.neighbour(false) }},
	{"a pause", func(x *side) int {
		family := x.Family()
		for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGCONT} {
			for _, pid := range family {
				_ = syscall.Kill(pid, signal) // it may have just ended
			}
			time.Sleep(100 * time.Millisecond)
		}
		return x.ask(finished, x.post("/completion", completion(2, false)))
	}},
}

func remove(name string) func(*side) int {
	return func(x *side) int {
		require.NoError(x.t, os.RemoveAll(filepath.Join(x.dir, name)))
		return 0
	}
}

// neighbour has another program take half of what is free, or all programs let go.
func (x *side) neighbour(comes bool) int {
	if x.sim == nil {
		return 0
	}
	held := 0
	if comes {
		held = x.sim.Neighbour(0) + int(x.sim.Free(0)/bytesize.MiB/2)
	}
	x.sim.Set("neighbour_mib.0", held)
	return 0
}

// crowd starts slow requests, and returns a function that gives them up.
func (x *side) crowd(size int, body string) (leave func()) {
	if x.sim != nil {
		x.sim.Set("sync_delay_us", 500)
	}
	var all []connection
	for range size {
		all = append(all, x.send(x.post("/completion", body)))
		time.Sleep(2 * time.Millisecond) // in a burst, the bare server's pool forgets to grow
	}
	time.Sleep(100 * time.Millisecond)
	return func() {
		if hangUp(all); x.sim != nil {
			x.sim.Set("sync_delay_us", 0)
		}
	}
}

func (x *side) head(method, path string, headers ...string) string {
	lines := append([]string{method + " " + x.prefix + path + " HTTP/1.1", "Host: localhost", "Authorization: Bearer " + key}, headers...)
	return strings.Join(lines, "\r\n") + "\r\n\r\n"
}

func (x *side) post(path, body string, headers ...string) string {
	return x.head("POST", path, append(headers, "Content-Type: application/json", fmt.Sprint("Content-Length: ", len(body)))...) + body
}

// ask scores one request on a connection of its own.
func (x *side) ask(want, request string) int {
	c := x.send(request)
	defer hangUp([]connection{c})
	return c.read(want)
}

// A connection is a raw one to a side. Its zero value failed to connect, and is never answered.
type connection struct {
	net.Conn
	in *bufio.Reader
}

func (x *side) send(text string) connection {
	raw, err := net.DialTimeout("tcp", x.address, x.patience)
	if err != nil {
		return connection{}
	}
	x.t.Cleanup(func() { raw.Close() })
	_ = raw.SetDeadline(time.Now().Add(x.patience))
	c := connection{raw, bufio.NewReader(raw)}
	c.write(text)
	return c
}

func (c connection) write(text string) {
	if c.Conn != nil {
		_, _ = io.WriteString(c, text) // the missing answer will tell
	}
}

// body returns the next whole answer. Its status is 0 if there is none.
func (c connection) body() (text string, status int) {
	for c.Conn != nil {
		response, err := http.ReadResponse(c.in, nil)
		if err != nil {
			break
		}
		body, err := io.ReadAll(response.Body)
		if response.Body.Close(); err == nil && response.StatusCode != http.StatusContinue {
			return string(body), response.StatusCode
		}
	}
	return "", 0
}

// read scores the next answer.
func (c connection) read(want string) int {
	if text, status := c.body(); status == http.StatusOK && strings.Contains(text, want) {
		return 1
	}
	return 0
}

func hangUp(all []connection) {
	for _, c := range all {
		if c.Conn != nil {
			c.Close()
		}
	}
}
