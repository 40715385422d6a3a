package bridge

import (
	"encoding/json"

	"github.com/wagglemq/waggle/admin"
	"github.com/wagglemq/waggle/admin/api"
)

// Routes returns the bridges' part of the HTTP API. A bridge can read any
// destination and reach any host, so only an administrator may touch one.
func (m *Manager) Routes() []admin.Route {
	pause := func(paused bool) func(*admin.Call) (any, error) {
		return func(c *admin.Call) (any, error) { return nil, m.Pause(c.Context(), c.Path("name"), paused) }
	}
	routes := []admin.Route{
		{Method: "GET", Path: "/bridges", Name: "bridge.list", Summary: "List bridges, with their state, lag and last error.", Response: api.BridgeList{},
			Handle: func(*admin.Call) (any, error) { return api.BridgeList{Bridges: m.Bridges()}, nil }},
		{Method: "GET", Path: "/bridges/{name}", Name: "bridge.show", Summary: "Show a bridge's state and settings.", Response: api.Bridge{},
			Handle: func(c *admin.Call) (any, error) { return m.Bridge(c.Path("name")) }},
		{Method: "PUT", Path: "/bridges/{name}", Name: "bridge.put", Summary: "Create or replace a bridge. The body takes the keys of a bridge in the configuration file.",
			Request: map[string]any{}, Response: api.Created{}, Handle: m.put},
		{Method: "DELETE", Path: "/bridges/{name}", Name: "bridge.delete", Summary: "Delete a bridge that was made through the API, and its subscription to a local topic.",
			Handle: func(c *admin.Call) (any, error) { return nil, m.Delete(c.Context(), c.Path("name")) }},
		{Method: "POST", Path: "/bridges/{name}/pause", Name: "bridge.pause", Summary: "Disconnect a bridge until it is resumed.", Handle: pause(true)},
		{Method: "POST", Path: "/bridges/{name}/resume", Name: "bridge.resume", Summary: "Resume a paused bridge.", Handle: pause(false)},
	}
	for i := range routes {
		routes[i].Access, routes[i].Audited = admin.Administrator, routes[i].Method != "GET"
	}
	return routes
}

func (m *Manager) put(c *admin.Call) (any, error) {
	var settings map[string]json.RawMessage
	if err := c.Decode(&settings); err != nil {
		return nil, err
	}
	created, err := m.Put(c.Context(), c.Path("name"), settings)
	return api.Created{Name: c.Path("name"), Created: created}, err
}
