/* A sandbox's secrets, which only pass through the keeper, and the CA that lets the gateway use
 * them. */
#include <stdio.h>

#include "base/fd.h"
#include "base/process.h"
#include "base/sys.h"
#include "base/text.h"
#include "keeper/keeper.h"
#include "model/home.h"

#define CERTIFICATE_START "-----BEGIN CERTIFICATE-----"

static int store_values(struct keeper *keeper, struct cloche_error *err)
{
    json_t *values = get_member(keeper->launch, "secrets");
    if (!values)
        return 0;
    /* Processes that go on in a fork trust their parent's CA. */
    const char *authority = get_text(values, "authority");
    int r = authority ? file_create(keeper->folder_fd, SANDBOX_AUTHORITY, 0600, authority,
                                    strlen(authority))
                      : 0;
    json_object_del(values, "authority");
    auto_buffer struct buffer text = { 0 };
    json_write(values, &text);
    if (r == 0)
        r = text.failed
                ? -ENOMEM
                : file_create(keeper->folder_fd, SANDBOX_SECRETS, 0600, text.data, text.size);
    if (r == 0 && !keeper->spec.ephemeral)
        r = path_sync(keeper->folder_fd, SANDBOX_SECRETS);
    explicit_bzero(text.data, text.size);
    json_object_del(keeper->launch, "secrets");
    return r < 0 ? error_set(err, r, "store the sandbox's secrets") : 0;
}

static int make_authority(const struct keeper *keeper, struct cloche_error *err)
{
    char path[PATH_MAX];
    pid_t pid = 0;
    auto_close int fd = or_errno(openat(keeper->folder_fd, SANDBOX_AUTHORITY,
                                        O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
    int r = fd < 0 ? fd : sibling_find("cloche-gateway", path);
    if (r == 0)
        r = process_spawn((const char *const[]){ path, GATEWAY_MAKE_AUTHORITY, keeper->id, NULL },
                          (char *[]){ NULL }, (int[]){ -1, fd, -1 }, 3, &pid);
    if (r == 0 && sys_reap(pid) != 0)
        r = -EIO;
    return r < 0 ? error_set(err, r, "have cloche-gateway make the sandbox's CA") : 0;
}

/* The key comes first in the file, so one that has a whole certificate is whole. */
static bool read_authority(struct keeper *keeper)
{
    auto_buffer struct buffer pair = { 0 };
    const char *text =
        file_read(keeper->folder_fd, SANDBOX_AUTHORITY, MIB, &pair) < 0 ? NULL : buffer_text(&pair);
    const char *certificate = text ? strstr(text, CERTIFICATE_START) : NULL;
    bool whole = certificate && strstr(certificate, "-----END CERTIFICATE-----\n");
    if (whole)
        buffer_add_text(&keeper->network.authority, certificate);
    if (text)
        explicit_bzero(pair.data, pair.size);
    return whole && !keeper->network.authority.failed;
}

static int ensure_authority(struct keeper *keeper, struct cloche_error *err)
{
    if (keeper->network.authority.size || read_authority(keeper))
        return 0;
    int r = make_authority(keeper, err);
    return r < 0 || read_authority(keeper) ? r
                                           : error_say(err, -EIO, "cannot read the sandbox's CA");
}

int secrets_prepare(struct keeper *keeper, struct cloche_error *err)
{
    int r = store_values(keeper, err);
    keeper->network.trusted = spec_intercepts(keeper->spec.json);
    return r < 0 || !keeper->network.trusted ? r : ensure_authority(keeper, err);
}

int secrets_offer_authority(struct keeper *keeper, bool needed, json_t **out,
                            struct cloche_error *err)
{
    struct buffer *certificate = &keeper->network.authority;
    needed &= !keeper->network.trusted;
    if (needed && ensure_authority(keeper, err) < 0)
        return negative(err->code);
    bool has_root = keeper->kind == KIND_VM || keeper->isolation.ids.mode != IDS_SINGLE;
    *out = json_pack("{s:s*,s:s*}", "certificate", needed ? buffer_text(certificate) : NULL, "user",
                     has_root ? "0:0" : NULL);
    return *out ? 0 : error_oom(err);
}

int secrets_use(struct keeper *keeper, const json_t *args, struct cloche_error *err)
{
    json_t *spec = (json_t *)keeper->spec.json;
    int r = spec_intercepts(args) ? ensure_authority(keeper, err) : 0;
    keeper->network.trusted |= r == 0 && spec_intercepts(args);
    json_object_del(spec, "secrets");
    json_object_del(spec, "injections");
    json_object_del(keeper->launch, "stored");
    if (r == 0 &&
        (copy_members(spec, args, (const char *const[]){ "secrets", "injections", NULL }) < 0 ||
         copy_members(keeper->launch, args, (const char *const[]){ "stored", NULL }) < 0))
        r = error_oom(err);
    /* Even after a failure, so that the old values are out of use. */
    network_instruct(keeper, get_flag(args, "new_proxy"));
    return r;
}

static json_t *read_private(int folder_fd, const char *path, bool is_json)
{
    auto_buffer struct buffer text = { 0 };
    json_t *value = file_read(folder_fd, path, 8 * MIB, &text) < 0 ? NULL
                    : is_json                                      ? json_read(text.data, text.size)
                              : bytes_to_json(text.data, text.size);
    if (text.size)
        explicit_bzero(text.data, text.size);
    return value;
}

int secrets_describe(const struct keeper *keeper, json_t *settings)
{
    if (!spec_intercepts(keeper->spec.json))
        return 0;
    auto_pool struct pool pool = { 0 };
    const char *trusted = pool_text(&pool, get_member(keeper->launch, "trusted_cas"));
    auto_json json_t *kept = read_private(keeper->folder_fd, SANDBOX_SECRETS, true);
    auto_json json_t *more = json_pack(
        "{s:O?,s:O?,s:O?,s:O?,s:o?,s:o?}", "secrets", get_member(keeper->spec.json, "secrets"),
        "injections", get_member(keeper->spec.json, "injections"), "values",
        get_member(kept, "values"), "stored", get_member(keeper->launch, "stored"), "authority",
        read_private(keeper->folder_fd, SANDBOX_AUTHORITY, false), "trusted_pem",
        trusted ? read_private(AT_FDCWD, trusted, false) : NULL);
    return json_object_update(settings, more) < 0 ? -ENOMEM : 0;
}

json_t *secrets_environment(const struct keeper *keeper)
{
    static const char *const bundle_variables[] = {
        "SSL_CERT_FILE", "CURL_CA_BUNDLE",    "GIT_SSL_CAINFO",    "REQUESTS_CA_BUNDLE",
        "PIP_CERT",      "AWS_CA_BUNDLE",     "CARGO_HTTP_CAINFO", "NODE_EXTRA_CA_CERTS",
        "DENO_CERT",     "HTTPLIB2_CA_CERTS",
    };
    json_t *env = json_object();
    for (size_t i = 0; keeper->network.trusted && i < ARRAY_SIZE(bundle_variables); i++)
        set_text(env, bundle_variables[i],
                 strstr(bundle_variables[i], "NODE") ? GUEST_AUTHORITY : GUEST_BUNDLE);
    const char *name = NULL;
    json_t *secret = NULL;
    json_object_foreach(get_member(keeper->spec.json, "secrets"), name, secret)
        if (secret_places(secret))
            json_object_set(env, name, get_member(secret, "placeholder"));
    return env;
}
