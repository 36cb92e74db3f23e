/* Which secret is for whom. */
#include "gateway/vault.h"

#include "base/text.h"

static int read_secret(const char *name, const json_t *spec, const json_t *values,
                       struct secret *out, struct cloche_error *err)
{
    const json_t *hosts = get_member(spec, "hosts");
    *out = (struct secret){ name,
                            get_text(spec, "placeholder"),
                            get_text(values, name),
                            secret_places(spec),
                            get_member(spec, "headers"),
                            calloc(json_array_size(hosts) + 1, sizeof(struct destination)),
                            json_array_size(hosts) };
    if (!out->value || !out->placeholder || !out->hosts)
        return error_say(err, -EBADMSG, "the value of the secret %s is missing", name);
    int r = 0;
    for (size_t i = 0; r == 0 && i < out->host_count; i++)
        r = destination_parse(json_string_value(json_array_get(hosts, i)), &out->hosts[i], err);
    return r;
}

static int trust_upstream(struct vault *vault, const json_t *settings, struct cloche_error *err)
{
    static const uint8_t protocols[] = "\x08http/1.1";
    auto_pool struct pool pool = { 0 };
    const char *file = pool_text(&pool, get_member(settings, "trusted_cas"));
    SSL_CTX *context = vault->upstream = SSL_CTX_new(TLS_client_method());
    if (!context || pool.failed || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) ||
        SSL_CTX_set_alpn_protos(context, protocols, sizeof(protocols) - 1))
        return error_oom(err);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    if (file ? SSL_CTX_load_verify_file(context, file) : SSL_CTX_set_default_verify_paths(context))
        return 0;
    return error_say(err, -EINVAL, "there is no certificate in SSL_CERT_FILE, '%s'",
                     file ? file : "");
}

/* It lasts as long as the process, which ends if this fails. */
int vault_open(const json_t *settings, json_t *values, struct vault **out, struct cloche_error *err)
{
    json_t *secrets = get_member(settings, "secrets");
    if (json_object_size(secrets) == 0)
        return 0;
    struct vault *vault = *out = calloc(1, sizeof(*vault));
    if (!vault || json_object_size(secrets) > MAX_SECRETS ||
        !(vault->kept = json_pack("[O,O?]", secrets, values)))
        return error_oom(err);
    const char *name = NULL;
    json_t *spec = NULL;
    json_object_foreach(secrets, name, spec)
        if (read_secret(name, spec, values, &vault->secrets[vault->count++], err) < 0)
            return negative(err->code);
    vault->authority = authority_read(GATEWAY_FD_AUTHORITY);
    return vault->authority ? trust_upstream(vault, settings, err)
                            : error_say(err, -EBADMSG, "the sandbox's CA is damaged");
}

void vault_host(const struct route *route, char out[MAX_HOST_NAME + 1])
{
    snprintf(out, MAX_HOST_NAME + 1, "%s",
             route->claimed ? route->name : address_format(&route->target.address).text);
}

static bool is_among(const struct secret *secret, const struct route *route, bool any_port)
{
    for (size_t i = 0; i < secret->host_count; i++) {
        const struct destination *host = &secret->hosts[i];
        if ((any_port || !host->port || host->port == route->target.port) &&
            destination_holds(host, route->claimed ? route->name : NULL,
                              route->claimed ? NULL : &route->target.address))
            return true;
    }
    return false;
}

bool secret_is_for(const struct secret *secret, const struct route *route)
{
    return is_among(secret, route, false);
}

bool vault_binds(const struct vault *vault, const struct route *route)
{
    for (size_t i = 0; vault && i < vault->count; i++)
        if (secret_is_for(&vault->secrets[i], route))
            return true;
    return false;
}

bool vault_warn_of_plain(struct connection *connection, const uint8_t *data, size_t size)
{
    const struct vault *vault = connection->gateway->vault;
    for (size_t i = 0; vault && i < vault->count; i++) {
        const struct secret *secret = &vault->secrets[i];
        if (!is_among(secret, &connection->route, true) ||
            (!secret->headers &&
             !memmem(data, size, secret->placeholder, strlen(secret->placeholder))))
            continue;
        char host[MAX_HOST_NAME + 1];
        vault_host(&connection->route, host);
        audit_tell(connection->gateway->audit, EVENT_WITHHELD,
                   "secret withheld: %s was not given to %s over plain HTTP; use https://",
                   secret->name, host);
        return true;
    }
    return false;
}
