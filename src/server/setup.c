/* From an operator's flags to what the server allows, and its limits. */
#include <sys/sysinfo.h>

#include "base/fd.h"
#include "base/text.h"
#include "model/serve.h"
#include "server/server.h"

enum { OVERCOMMIT = 8 };

static bool allows(const json_t *args, const char *what)
{
    const json_t *list = get_member(args, "allow");
    for (size_t i = 0; i < json_array_size(list); i++)
        if (text_equal(json_string_value(json_array_get(list, i)), what))
            return true;
    return false;
}

static int resolve_folders(json_t *folders, struct cloche_error *err)
{
    for (size_t i = 0; i < json_array_size(folders); i++) {
        char given[PATH_MAX];
        char path[PATH_MAX];
        snprintf(given, sizeof(given), "%s", json_string_value(json_array_get(folders, i)));
        char *colon = strrchr(given, ':');
        bool read_only = text_equal(colon, ":ro");
        if (read_only || text_equal(colon, ":rw"))
            *colon = '\0';
        if (!realpath(given, path))
            return error_errno(err, "--allow-folder: '%s'", given);
        if (json_array_set_new(folders, i,
                               json_pack("{s:s,s:b}", "path", path, "read_only", read_only)) < 0)
            return error_oom(err);
    }
    return 0;
}

static int read_pem(const json_t *args, const char *key, const char **out, struct cloche_error *err)
{
    struct buffer text = { 0 };
    const char *path = get_text(args, key);
    int r = path ? file_read(AT_FDCWD, path, MIB, &text) : 0;
    *out = path && r == 0 ? buffer_text(&text) : NULL;
    return path && !*out ? error_set(err, r < 0 ? r : -ENOMEM, "read '%s'", path) : 0;
}

static int bind_all(json_t *args, struct setup *setup, struct cloche_error *err)
{
    json_t *places = member_or_new(args, "listen", json_array);
    if (json_array_size(places) == 0 && add_item(places, json_string(DEFAULT_LISTEN)) < 0)
        return error_oom(err);
    if (!get_member(args, "tls_certificate") != !get_member(args, "tls_key"))
        return error_say(err, -EINVAL, "give --tls-cert and --tls-key together");
    int r = read_pem(args, "tls_certificate", &setup->http.certificate, err);
    if (r == 0)
        r = read_pem(args, "tls_key", &setup->http.private_key, err);
    for (size_t i = 0; r == 0 && i < json_array_size(places); i++)
        r = http_bind(json_string_value(json_array_get(places, i)), setup->http.certificate,
                      &setup->addresses[setup->address_count++], err);
    return r;
}

/* A public URL means that something passes other machines' calls on. */
static bool is_local(const json_t *args, const struct setup *setup)
{
    bool local = !get_member(args, "public_url") && !get_member(args, "node_url");
    for (size_t i = 0; i < setup->address_count; i++)
        local &= setup->addresses[i].local;
    return local;
}

static struct capacity read_capacity(const json_t *args)
{
    struct sysinfo machine = { 0 };
    sysinfo(&machine);
    int64_t ram_bytes = (int64_t)machine.totalram * machine.mem_unit;
    return (struct capacity){
        get_integer(args, "max_sandboxes", 0),
        get_integer(args, "max_memory_bytes", OVERCOMMIT * ram_bytes),
        get_integer(args, "min_free_bytes", LESSER(ram_bytes / 20, (int64_t)GIB)),
        get_integer(args, "queue_length", 256),
        get_integer(args, "queue_timeout_ms", 30000),
        get_integer(args, "quota_sandboxes", 0),
        get_integer(args, "quota_memory_bytes", 0),
    };
}

int setup_read(json_t *args, struct setup *setup, struct server *server, struct cloche_error *err)
{
    *setup =
        (struct setup){ { .max_connections = (unsigned)get_integer(args, "max_connections", 4096),
                          .patience_ms = get_integer(args, "client_timeout_ms", 30000),
                          .handle = front_handle,
                          .finish = visit_finish,
                          .context = server },
                        .capacity = read_capacity(args) };
    if (schema_check(serve_fields, args, err) < 0 ||
        resolve_folders(get_member(args, "folders"), err) < 0 || bind_all(args, setup, err) < 0)
        return negative(err->code);
    const char *url = get_text(args, "public_url");
    if (url && url[strlen(url) - 1] == '/' &&
        set_member(args, "public_url", json_stringn(url, strlen(url) - 1)) < 0)
        return error_oom(err);
    server->public_url = get_text(args, "public_url");
    server->max_body_bytes = get_integer(args, "max_body_bytes", 24 * MIB);
    server->max_upload_bytes = get_integer(args, "max_upload_bytes", 64 * GIB);
    server->quiet = get_flag(args, "quiet");
    server->service.domain = get_text(args, "domain");
    server->service.grants = (struct grants){
        is_local(args, setup) || allows(args, "host-image"),
        allows(args, "host-ports"),
        allows(args, "shell"),
        allows(args, "opensandbox"),
        allows(args, "shared-images"),
        allows(args, "registry-credentials"),
        !get_flag(args, "private_ports"),
        allows(args, "network-all")         ? NET_ALL
        : allows(args, "network-non-local") ? NET_NON_LOCAL
                                            : NET_PUBLIC,
        get_member(args, "folders"),
        get_member(args, "registries"),
    };
    return 0;
}
