/* The parts of a spec that are about the network: its policy and its ports. */
#pragma once

#include "model/policy.h"
#include "model/secrets.h"

enum { MAX_RULES = 4096, MAX_PORTS = 64, MAX_PROXY_URL = 2048 };

#define PORT_SLOT "{port}"

extern const struct field network_fields[], port_fields[], ingress_fields[];

int check_destination(const char *key, const json_t *value, struct cloche_error *err);
/* A proxy's URL, or "". */
int check_new_proxy(const char *key, const json_t *value, struct cloche_error *err);

/* http://[USER:PASSWORD@]HOST[:PORT], or the same with socks5:// */
struct proxy_url {
    bool socks;
    char credentials[1536]; /* as they are written, or "" */
    char host[MAX_HOST_NAME + 1];
    uint16_t port;
    char shown[MAX_HOST_NAME + 24]; /* the URL without credentials */
};

MUST_CHECK int proxy_url_parse(const char *text, struct proxy_url *out, struct cloche_error *err);
/* Those for the proxy shown, among what is kept for a sandbox; or NULL. They are under "proxies" by
 * URL once the proxy has been changed, and until then under "proxy". */
const char *proxy_credentials(const json_t *kept, const char *shown);
