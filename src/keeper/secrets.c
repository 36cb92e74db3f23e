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

int secrets_prepare(struct keeper *keeper, struct cloche_error *err)
{
    int r = store_values(keeper, err);
    if (r < 0 || json_object_size(get_member(keeper->spec.json, "secrets")) == 0 ||
        read_authority(keeper))
        return r;
    r = make_authority(keeper, err);
    return r < 0 || read_authority(keeper) ? r
                                           : error_say(err, -EIO, "cannot read the sandbox's CA");
}

json_t *secrets_environment(const struct keeper *keeper)
{
    static const char *const bundle_variables[] = {
        "SSL_CERT_FILE", "CURL_CA_BUNDLE",    "GIT_SSL_CAINFO",    "REQUESTS_CA_BUNDLE",
        "PIP_CERT",      "AWS_CA_BUNDLE",     "CARGO_HTTP_CAINFO", "NODE_EXTRA_CA_CERTS",
        "DENO_CERT",     "HTTPLIB2_CA_CERTS",
    };
    json_t *env = json_object();
    for (size_t i = 0; keeper->network.authority.size && i < ARRAY_SIZE(bundle_variables); i++)
        set_text(env, bundle_variables[i],
                 strstr(bundle_variables[i], "NODE") ? GUEST_AUTHORITY : GUEST_BUNDLE);
    const char *name = NULL;
    json_t *secret = NULL;
    json_object_foreach(get_member(keeper->spec.json, "secrets"), name, secret)
        if (secret_places(secret))
            json_object_set(env, name, get_member(secret, "placeholder"));
    return env;
}
