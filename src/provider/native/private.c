/* The files in which a sandbox's values and its CA are kept. Only the home's owner can read them.
 */
#include <stdio.h>

#include "base/fd.h"
#include "base/sys.h"
#include "base/text.h"
#include "model/home.h"
#include "model/network.h"
#include "provider/native/native.h"

#define MAX_PRIVATE_BYTES (8 * MIB)
#define DRAFT SANDBOX_SECRETS ".draft"

/* null if there is none. */
static int read_private(int folder_fd, const char *name, bool is_json, json_t **out)
{
    auto_buffer struct buffer text = { 0 };
    int r = folder_fd < 0 ? folder_fd : file_read(folder_fd, name, MAX_PRIVATE_BYTES, &text);
    *out = r == -ENOENT ? json_null()
           : r < 0      ? NULL
           : is_json    ? json_read(text.data, text.size)
                        : bytes_to_json(text.data, text.size);
    if (text.size)
        explicit_bzero(text.data, text.size);
    return *out ? 0 : r < 0 ? r : -EBADMSG;
}

int private_read(const struct target *target, const json_t *args, json_t **out,
                 struct cloche_error *err)
{
    auto_close int folder_fd = dir_open(target->site->sandboxes_fd, target->id);
    auto_json json_t *secrets = NULL;
    auto_json json_t *authority = NULL;
    int r = read_private(folder_fd, SANDBOX_SECRETS, true, &secrets);
    if (r == 0 && get_flag(args, "authority"))
        r = read_private(folder_fd, SANDBOX_AUTHORITY, false, &authority);
    if (r == 0 && json_is_string(authority)) {
        secrets = json_is_object(secrets) ? secrets : json_object();
        r = json_object_set(secrets, "authority", authority) < 0 ? -ENOMEM : 0;
    }
    if (r == 0)
        *out = take_ptr(&secrets);
    return r < 0 ? error_set(err, r, "read the sandbox's secrets") : 0;
}

/* What spec names of old, and all of more. */
static json_t *select_kept(const json_t *old, const json_t *spec, const json_t *more)
{
    auto_json json_t *kept = json_pack("{s:{},s:{}}", "values", "proxies");
    json_t *values = get_member(kept, "values");
    json_t *proxies = get_member(kept, "proxies");
    const char *proxy = get_text(get_member(spec, "network"), "proxy");
    const char *credentials = proxy_credentials(old, proxy);
    int r = credentials ? set_text(proxies, proxy, credentials) : 0;
    const char *name = NULL;
    json_t *secret = NULL;
    json_object_foreach(get_member(spec, "secrets"), name, secret) {
        struct value_key key = secret_key(name, secret);
        if (!get_member(secret, "stored"))
            r |= copy_members(values, get_member(old, "values"),
                              (const char *const[]){ key.text, NULL });
    }
    if (get_member(more, "values"))
        r |= json_object_update(values, get_member(more, "values"));
    if (get_member(more, "proxies"))
        r |= json_object_update(proxies, get_member(more, "proxies"));
    return r < 0 ? NULL : take_ptr(&kept);
}

static int write_private(int folder_fd, const json_t *kept)
{
    auto_buffer struct buffer text = { 0 };
    json_write(kept, &text);
    unlinkat(folder_fd, DRAFT, 0);
    int r = text.failed ? -ENOMEM : file_create(folder_fd, DRAFT, 0600, text.data, text.size);
    if (text.size)
        explicit_bzero(text.data, text.size);
    if (r == 0)
        r = path_sync(folder_fd, DRAFT);
    if (r == 0)
        r = or_errno(renameat(folder_fd, DRAFT, folder_fd, SANDBOX_SECRETS));
    return r < 0 ? r : or_errno(fsync(folder_fd));
}

int private_keep(const struct target *target, const json_t *args, struct cloche_error *err)
{
    auto_close int folder_fd = dir_open(target->site->sandboxes_fd, target->id);
    auto_json json_t *old = NULL;
    int r = folder_fd < 0 ? folder_fd : read_private(folder_fd, SANDBOX_SECRETS, true, &old);
    const json_t *more = get_member(args, "more");
    if (r == 0 && json_is_null(old) && !more)
        return 0;
    auto_json json_t *kept = r < 0 ? NULL : select_kept(old, get_member(args, "spec"), more);
    if (r == 0 && !json_equal(kept, old))
        r = kept ? write_private(folder_fd, kept) : -ENOMEM;
    return r < 0 ? error_set(err, r, "store the sandbox's secrets") : 0;
}
