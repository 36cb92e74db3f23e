/* Which secret is for whom. */
#include "gateway/vault.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include "base/text.h"

static int read_hosts(const json_t *owner, struct hosts *out, struct cloche_error *err)
{
    const json_t *list = get_member(owner, "hosts");
    *out = (struct hosts){ calloc(json_array_size(list) + 1, sizeof(*out->items)) };
    int r = out->items ? 0 : error_oom(err);
    for (; r == 0 && out->count < json_array_size(list); out->count++)
        r = destination_parse(json_string_value(json_array_get(list, out->count)),
                              &out->items[out->count], err);
    return r;
}

static int read_secret(const char *name, const json_t *spec, const json_t *settings,
                       struct secret *out, struct cloche_error *err)
{
    const char *stored = get_text(spec, "stored");
    *out = (struct secret){ name, get_text(spec, "placeholder"),
                            stored ? get_text(get_member(settings, "stored"), stored)
                                   : get_text(get_member(settings, "values"),
                                              secret_key(name, spec).text),
                            secret_places(spec), get_member(spec, "headers") };
    return out->placeholder ? read_hosts(spec, &out->hosts, err)
                            : error_say(err, -EBADMSG, "the secret %s has no placeholder", name);
}

static int read_injection(json_t *spec, struct injection *out, struct cloche_error *err)
{
    auto_json json_t *alone = json_pack("[O]", spec);
    *out = (struct injection){ spec, alone ? injections_uses(alone) : NULL,
                               text_equal(get_text(spec, "scheme"), "http") };
    return out->uses ? read_hosts(spec, &out->hosts, err) : error_oom(err);
}

static bool trust_pem(SSL_CTX *context, const struct buffer *pem)
{
    BIO *text = BIO_new_mem_buf(pem->data, (int)pem->size);
    STACK_OF(X509_INFO) *all = text ? PEM_X509_INFO_read_bio(text, NULL, NULL, NULL) : NULL;
    bool any = false;
    for (int i = 0; i < sk_X509_INFO_num(all); i++) {
        const X509_INFO *each = sk_X509_INFO_value(all, i);
        any |= each->x509 && X509_STORE_add_cert(SSL_CTX_get_cert_store(context), each->x509);
    }
    sk_X509_INFO_pop_free(all, X509_INFO_free);
    BIO_free(text);
    ERR_clear_error();
    return any;
}

static int trust_upstream(struct gateway *gateway, const json_t *settings, struct cloche_error *err)
{
    static const uint8_t protocols[] = "\x08http/1.1";
    auto_pool struct pool pool = { 0 };
    auto_buffer struct buffer pem = { 0 };
    const char *file = pool_text(&pool, get_member(settings, "trusted_cas"));
    SSL_CTX *context = gateway->upstream = SSL_CTX_new(TLS_client_method());
    if (!context || pool.failed || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) ||
        SSL_CTX_set_alpn_protos(context, protocols, sizeof(protocols) - 1))
        return error_oom(err);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    if (!file ? SSL_CTX_set_default_verify_paths(context)
        : bytes_from_json(get_member(settings, "trusted_pem"), &pem) == 0
            ? trust_pem(context, &pem)
            : SSL_CTX_load_verify_file(context, file))
        return 0;
    return error_say(err, -EINVAL, "there is no certificate in SSL_CERT_FILE, '%s'",
                     file ? file : "");
}

/* Both ends' TLS lasts as long as the process, which ends if this fails. */
static int prepare_tls(struct gateway *gateway, const json_t *settings, struct cloche_error *err)
{
    if (gateway->authority)
        return 0;
    const char *pem = get_text(settings, "authority");
    gateway->authority = pem ? authority_read(pem) : NULL;
    return gateway->authority ? trust_upstream(gateway, settings, err)
                              : error_say(err, -EBADMSG, "the sandbox's CA is damaged");
}

int vault_open(struct gateway *gateway, json_t *settings, struct vault **out,
               struct cloche_error *err)
{
    if (!spec_intercepts(settings))
        return 0;
    auto_vault struct vault *vault = calloc(1, sizeof(*vault));
    if (!vault)
        return error_oom(err);
    vault->holders = 1;
    /* Any thread may be the last to let go, and jansson's counts do not order that. */
    if (!(settings = vault->settings = json_deep_copy(settings)))
        return error_oom(err);
    json_t *secrets = get_member(settings, "secrets");
    const json_t *injections = get_member(settings, "injections");
    if (json_object_size(secrets) > MAX_SECRETS || json_array_size(injections) > MAX_INJECTIONS)
        return error_say(err, -E2BIG, "there are too many secrets or injections");
    int r = prepare_tls(gateway, settings, err);
    const char *name = NULL;
    json_t *spec = NULL;
    json_object_foreach(secrets, name, spec)
        r = r < 0 ? r : read_secret(name, spec, settings, &vault->secrets[vault->count++], err);
    for (size_t i = 0; r == 0 && i < json_array_size(injections); i++)
        r = read_injection(json_array_get(injections, i),
                           &vault->injections[vault->injection_count++], err);
    if (r == 0)
        *out = take_ptr(&vault);
    return r;
}

struct vault *vault_hold(struct gateway *gateway)
{
    pthread_rwlock_rdlock(&gateway->lock);
    struct vault *vault = gateway->vault;
    if (vault)
        vault->holders++;
    pthread_rwlock_unlock(&gateway->lock);
    return vault;
}

void vault_release(struct vault *vault)
{
    if (!vault || --vault->holders > 0)
        return;
    for (size_t i = 0; i < vault->count; i++)
        free(vault->secrets[i].hosts.items);
    for (size_t i = 0; i < vault->injection_count; i++) {
        free(vault->injections[i].hosts.items);
        json_decref(vault->injections[i].uses);
    }
    json_decref(vault->settings);
    free(vault);
}

void vault_host(const struct route *route, char out[MAX_HOST_NAME + 1])
{
    snprintf(out, MAX_HOST_NAME + 1, "%s",
             route->claimed ? route->name : address_format(&route->target.address).text);
}

static bool is_among(const struct hosts *hosts, const struct route *route, bool any_port)
{
    for (size_t i = 0; i < hosts->count; i++) {
        const struct destination *host = &hosts->items[i];
        if ((any_port || !host->port || host->port == route->target.port) &&
            destination_holds(host, route->claimed ? route->name : NULL,
                              route->claimed ? NULL : &route->target.address))
            return true;
    }
    return false;
}

bool secret_is_for(const struct secret *secret, const struct route *route, bool plain)
{
    return !plain && is_among(&secret->hosts, route, false);
}

bool injection_is_for(const struct injection *injection, const struct route *route, bool plain)
{
    return injection->plain == plain && is_among(&injection->hosts, route, false);
}

bool vault_binds(struct gateway *gateway, const struct route *route, bool plain)
{
    auto_vault struct vault *vault = vault_hold(gateway);
    bool binds = false;
    for (size_t i = 0; vault && i < vault->count; i++)
        binds |= secret_is_for(&vault->secrets[i], route, plain);
    for (size_t i = 0; vault && i < vault->injection_count; i++)
        binds |= injection_is_for(&vault->injections[i], route, plain);
    return binds;
}

bool vault_warn_of_plain(struct connection *connection, const uint8_t *data, size_t size)
{
    auto_vault struct vault *vault = vault_hold(connection->gateway);
    for (size_t i = 0; vault && i < vault->count; i++) {
        const struct secret *secret = &vault->secrets[i];
        if (!is_among(&secret->hosts, &connection->route, true) ||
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
