/* A sandbox's own ports, for whoever has the token of its ports, or for anybody if they are public.
 */
#include "model/network.h"
#include "server/e2b/internal.h"

#define THEIR_PORT_SLOT "${PORT}"

static json_t *with_slot(const char *text, const char *old, const char *new)
{
    auto_buffer struct buffer out = { 0 };
    for (const char *found = NULL; (found = strstr(text, old)); text = found + strlen(old))
        buffer_add_format(&out, "%.*s%s", (int)(found - text), text, new);
    buffer_add_text(&out, text);
    return buffer_text(&out) ? json_string((char *)out.data) : NULL;
}

int ingress_read(const struct parley *self, json_t *spec, struct cloche_error *err)
{
    const json_t *network = get_member(self->body, "network");
    const json_t *asked = get_member(network, "allowPublicTraffic");
    const char *mask = get_text(network, "maskRequestHost");
    bool allowed = self->visit->server->service.grants.public_ports;
    if (json_is_true(asked) && !allowed)
        return error_typed(err, -EACCES, "forbidden",
                           "allowPublicTraffic: this server was started with --private-ports");
    json_t *ingress =
        json_pack("{s:b,s:o*}", "public", asked ? json_is_true(asked) : allowed, "host",
                  mask && *mask ? with_slot(mask, THEIR_PORT_SLOT, PORT_SLOT) : NULL);
    return set_member(spec, "ingress", ingress) < 0 ? error_oom(err) : 0;
}

int ingress_describe(const json_t *sandbox, json_t *network)
{
    const json_t *ingress = get_member(spec_of(sandbox), "ingress");
    const char *mask = get_text(ingress, "host");
    return set_member(network, "allowPublicTraffic", json_boolean(get_flag(ingress, "public"))) |
           (mask ? set_member(network, "maskRequestHost",
                              with_slot(mask, PORT_SLOT, THEIR_PORT_SLOT))
                 : 0);
}

static int admit(struct visit *visit, const json_t *sandbox, uint16_t port,
                 struct cloche_error *err)
{
    const char *token = http_header(visit->exchange, TRAFFIC_HEADER);
    if (principal_admit_stranger(&visit->principal, sandbox, port)) {
        visit_admit(visit);
        return 0;
    }
    if (token && visit_authenticate(visit, token, err) == 0 &&
        text_equal(visit->principal.sandbox, get_text(sandbox, "id")))
        return 0;
    return error_typed(err, -EACCES, "forbidden",
                       "the sandbox's ports are not public; send its token as " TRAFFIC_HEADER);
}

int port_enter(struct visit *visit, const struct port_name *name, bool own_origin,
               struct cloche_error *err)
{
    auto_json json_t *sandbox = NULL;
    int r = manager_peek(visit->server->manager, name->sandbox, &sandbox, err);
    /* Nothing about this one is E2B's, so it is refused as the proxy refuses. */
    if (r == 0 && own_origin && !get_member(spec_of(sandbox), "ingress") &&
        !http_header(visit->exchange, TRAFFIC_HEADER))
        return proxy_by_name(visit, name, err);
    visit->label = "e2b.port";
    visit->refuse = refuse_for_sandbox;
    if (name->port <= EVERY_PORT)
        return error_say(err, -EINVAL, "give a port from 2 to 65535");
    if (r < 0 || standing_of(sandbox) == STANDING_GONE)
        return r < 0 ? r : refuse_absent(err);
    if (admit(visit, sandbox, name->port, err) < 0)
        return negative(err->code);
    return proxy_forward(
        visit, &(struct passage){ name->sandbox, name->port, visit->exchange->path, own_origin },
        err);
}
