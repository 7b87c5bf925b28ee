package router

import (
	"context"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"llama-warden/internal/hostmem"
	"llama-warden/internal/llamaapi"
	"llama-warden/llama"
	"llama-warden/supervisor"
	"llama-warden/supervisor/control"
	"llama-warden/supervisor/fleet"
	"llama-warden/supervisor/gateway"
	"llama-warden/supervisor/lifecycle"
	"llama-warden/supervisor/settings"
)

// reloadPatience bounds the wait for edited presets, which may be rejected.
const reloadPatience = 5 * time.Second

// An Entry is one model as the catalogue lists it.
type Entry struct {
	Name    string
	Aliases []string
	Command []string
}

func entriesOf(listing []byte) (entries []Entry) {
	texts := func(list gjson.Result) (each []string) {
		for _, text := range list.Array() {
			each = append(each, text.Str)
		}
		return each
	}
	for _, listed := range gjson.GetBytes(listing, "data").Array() {
		e := Entry{Name: listed.Get("id").Str, Aliases: texts(listed.Get("aliases")), Command: texts(listed.Get("status.args"))}
		if listed.Get("status.value").Str == unloaded {
			entries = append(entries, e) // any other is a download
		}
	}
	return entries
}

// Launch is the model's own, under a router's.
func (e Entry) Launch(router llama.Launch) (llama.Launch, error) {
	host, _ := hostmem.Read() // without a figure the caches keep their default
	return router.Member(e.Command, host.Limit)
}

// Adopt takes the router's config. Each model that runs then works out whether it must restart for it.
func (r *Router) Adopt(config supervisor.Config) {
	r.change(func() {
		if presets := config.Launch.Service.Models.Presets; presets != r.config.Launch.Service.Models.Presets {
			r.watch(presets)
		}
		r.config = config
		r.fleet.SetLimits(fleet.Limits{MaxLoaded: config.Launch.Service.Models.Max, LongestWait: config.Settings.LongestWait})
		for _, m := range r.models {
			if m.retryAt = (time.Time{}); m.running() {
				m.run.tell(lifecycle.EditNoticed{})
			}
		}
	})
}

func (r *Router) watch(presets string) {
	r.unwatch()
	if presets == "" {
		return
	}
	var ctx context.Context
	ctx, r.unwatch = context.WithCancel(r.ctx)
	if err := settings.Watch(ctx, presets, r.env.Reread); err != nil {
		r.env.Log.Warn("edits of the presets need a SIGHUP", "error", err)
	}
}

// Reload is that of gateway.Models. The catalogue has a copy of the presets, so it is replaced if they have changed.
func (r *Router) Reload(ctx context.Context) {
	r.mu.Lock()
	launch, listed := r.config.Launch, r.listed
	r.mu.Unlock()
	if !launch.PresetsEdited() {
		return
	}
	r.env.Reread()
	select {
	case <-listed:
	case <-ctx.Done():
	case <-time.After(reloadPatience):
	}
}

// learn brings the models in line with a listing.
func (r *Router) learn(entries []Entry) {
	r.names = map[string]*model{}
	for _, e := range entries {
		m := r.models[e.Name]
		if m == nil {
			m = &model{name: e.Name, seat: control.Seat(len(r.models) + 1), shown: unloaded}
			r.models[e.Name] = m
		}
		onStartup := r.config.Launch.Service.Models.LoadOnStartup(m.name)
		if r.fleet.Pin(m.name, onStartup); onStartup && m.command == nil && !r.closed {
			r.fleet.Load(m.name, time.Now())
		}
		if !slices.Equal(m.command, e.Command) {
			if m.command, m.failure, m.retryAt = e.Command, nil, (time.Time{}); m.running() {
				m.run.tell(lifecycle.EditNoticed{})
			}
		}
		for _, name := range append(e.Aliases, e.Name) {
			r.names[name] = m
		}
	}
	for name, m := range r.models {
		if r.names[name] != m && m.command != nil {
			m.command = nil
			r.unload(m, gateway.ErrUnknownModel)
		}
	}
}

// Catalogue is the gateway as the catalogue's supervisor drives it.
type Catalogue struct {
	*gateway.Gateway
	router *Router
	client *llamaapi.Client
	life   context.Context // of the subscription to its events
	leave  context.CancelFunc
}

// Catalogue wraps the gateway that has this router's models.
func (r *Router) Catalogue(g *gateway.Gateway) *Catalogue {
	return &Catalogue{Gateway: g, router: r, leave: func() {}}
}

// Attach names the catalogue that has just been started.
func (c *Catalogue) Attach(client *llamaapi.Client) {
	c.leave()
	var ctx context.Context
	ctx, c.leave = context.WithCancel(c.router.ctx)
	c.client, c.life = client, ctx
	c.Gateway.Attach(client)
}

// Open reads the models before any client can ask for one.
func (c *Catalogue) Open(ctx context.Context, model gateway.Model) ([]string, error) {
	r, client, life := c.router, c.client, c.life
	if err := r.refresh(ctx, client); err != nil {
		return nil, err
	}
	err := client.FollowModels(life, func(event []byte) {
		if gjson.GetBytes(event, "event").Str != "download_progress" {
			_ = r.refresh(life, client) // a catalogue that fails is replaced, and then read
		}
		r.change(func() { r.audience.tell(event) })
	})
	lost, openErr := c.Gateway.Open(ctx, model)
	r.change(func() {
		r.audience.open = err == nil && !r.closed
		r.audience.tell([]byte(`{"model":"*","event":"models_reload"}`))
		close(r.listed)
		r.listed = make(chan struct{})
	})
	return lost, openErr
}

func (r *Router) refresh(ctx context.Context, catalogue *llamaapi.Client) error {
	listing, err := catalogue.Models(ctx)
	if err == nil {
		r.change(func() { r.learn(entriesOf(listing)) })
	}
	return err
}

// Disconnect also ends the subscription, which would keep the catalogue from exiting.
func (c *Catalogue) Disconnect() {
	c.leave()
	c.Gateway.Disconnect()
}

// Close stops the models too.
func (c *Catalogue) Close(ctx context.Context) error {
	c.leave()
	c.Hold() // so that /health fails from now on
	c.router.close(ctx)
	return c.Gateway.Close(ctx)
}
