/* Refusing what would reach the host, unless the operator has allowed it. Each check passes a
 * caller on this machine. Paths are checked as they are given, so that a refusal says nothing about
 * the host's files, and again once they are resolved. */
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "manager/storage.h"
#include "model/spec.h"

static const struct grants *grants_of(const struct call *call)
{
    return call->principal ? &call->principal->service->grants : NULL;
}

static int refuse(const char *field, const char *what, const char *flag, struct cloche_error *err)
{
    error_typed(err, -EACCES, "forbidden", "%s: this server does not allow %.500s", field, what);
    if (flag)
        error_advise(err, "its operator can, with %s", flag);
    return negative(error_blame(err, field));
}

static bool is_granted(const struct grants *grants, const char *path, bool to_write)
{
    for (size_t i = 0; i < json_array_size(grants->folders); i++) {
        const json_t *folder = json_array_get(grants->folders, i);
        if (path_below(path, get_text(folder, "path")) &&
            !(to_write && get_flag(folder, "read_only")))
            return true;
    }
    return false;
}

/* Follows no link that a caller can have made, be it in a folder that callers write to or one of
 * their processes' in /proc. What such a link leads to can change, and would show in the answer. */
static bool resolve(const struct grants *grants, const char *given, bool steady, char out[PATH_MAX])
{
    char normal[PATH_MAX];
    if (!given || path_normalize(given, normal, sizeof(normal)) < 0)
        return false;
    snprintf(out, PATH_MAX, "/");
    for (char *rest = normal + 1; rest && *rest;) {
        bool theirs = is_granted(grants, out, true) || path_below(out, "/proc");
        char next[PATH_MAX];
        struct stat status;
        if ((steady && theirs) ||
            text_format(next, sizeof(next), "%s/%s", out[1] ? out : "", strsep(&rest, "/")) < 0)
            return false;
        if (lstat(next, &status) < 0 || !S_ISLNK(status.st_mode))
            snprintf(out, PATH_MAX, "%s", next);
        else if (theirs || !realpath(next, out))
            return false;
    }
    return !(steady && is_granted(grants, out, true));
}

int grants_check_folder(const struct call *call, const char *given, enum folder_use use,
                        const char *field, struct cloche_error *err)
{
    const struct grants *grants = grants_of(call);
    char path[PATH_MAX];
    if (!grants || (resolve(grants, given, use == FOLDER_STEADY, path) &&
                    is_granted(grants, path, use == FOLDER_WRITE)))
        return 0;
    char what[512];
    snprintf(what, sizeof(what), "%s its own '%.400s'",
             use == FOLDER_WRITE ? "writing to" : "using", given ? given : "");
    return refuse(field, what, use == FOLDER_WRITE ? "--allow-folder DIR" : "--allow-folder DIR:ro",
                  err);
}

int grants_check_registry(const struct call *call, const char *registry, struct cloche_error *err)
{
    const struct grants *grants = grants_of(call);
    for (size_t i = 0; grants && i < json_array_size(grants->registries); i++) {
        const char *allowed = json_string_value(json_array_get(grants->registries, i));
        if (text_equal(allowed, "*") || strcasecmp(allowed, registry) == 0)
            return 0;
    }
    char what[300];
    snprintf(what, sizeof(what), "pulling from %s", registry);
    return grants ? refuse("image", what, "--allow-registry HOST", err) : 0;
}

/* A layout or an archive is opened by its name later, so no sandbox may be able to swap it. */
int grants_check_source(const struct call *call, const char *source, const char *field,
                        struct cloche_error *err)
{
    const char *rest = NULL;
    enum image_kind kind = source ? image_kind_of(source, &rest) : IMAGE_NAMED;
    const struct grants *grants = grants_of(call);
    if (!grants || kind == IMAGE_TEMPLATE || kind == IMAGE_SNAPSHOT || kind == IMAGE_NAMED)
        return 0;
    if (kind == IMAGE_HOST)
        return grants->host_image ? 0
                                  : refuse(field, "the image 'host'", "--allow host-image", err);
    auto_free char *path = strdup(rest);
    if (!path)
        return error_oom(err);
    if (kind == IMAGE_ROOTFS)
        return grants_check_folder(call, path, FOLDER_READ, field, err);
    path[strcspn(path, ":")] = '\0';
    if (text_equal(rest, "-") || text_equal(path, "/dev/stdin"))
        return call->archive_fd
                   ? 0
                   : error_invalid(err, field, "%s: no archive came with the request", field);
    /* Else the importer would try longer names, which this has not looked at. */
    int r = grants_check_folder(call, path, FOLDER_STEADY, field, err);
    return r == 0 && access(path, F_OK) < 0
               ? error_invalid(err, field, "%s: the server has no '%s'", field, path)
               : r;
}

/* So is a plain tree, unlike one that is mounted. */
int grants_check_import(const struct call *call, const char *source, struct cloche_error *err)
{
    const char *rest = NULL;
    enum image_kind kind = image_kind_of(source, &rest);
    if (kind == IMAGE_ROOTFS)
        return grants_check_folder(call, rest, FOLDER_STEADY, "source", err);
    /* The importer takes any other word for the path of an archive. */
    char whole[2 * PATH_MAX];
    snprintf(whole, sizeof(whole), "%s%s", kind == IMAGE_NAMED ? "oci:" : "", source);
    return grants_check_source(call, whole, "source", err);
}

int grants_check_output(const struct call *call, const json_t *args, const char *field,
                        struct cloche_error *err)
{
    return !call->principal || !get_member(args, field) ||
                   (text_equal(get_text(args, field), "-") && call->archive_fd)
               ? 0
               : refuse(field, "writing its own files; give - to have it in the answer", NULL, err);
}

int grants_check_workspace(const struct call *call, const json_t *workspace, enum folder_use use,
                           struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    const char *path = pool_text(&pool, workspace);
    return !workspace || *upload_find(call->manager, path).text
               ? 0
               : grants_check_folder(call, path, use, "workspace", err);
}

int grants_check_stack(const struct call *call, const json_t *stack, struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    const char *base = pool_text(&pool, get_member(stack, "base"));
    int r = pool.failed ? error_oom(err) : grants_check_source(call, base, "image", err);
    return r < 0 ? r
                 : grants_check_workspace(call, get_member(get_member(stack, "workspace"), "path"),
                                          FOLDER_READ, err);
}

/* Its network is another's. But this host connects to the server, wherever that is. */
static int check_opensandbox(const struct grants *grants, const json_t *spec, bool settled,
                             struct cloche_error *err)
{
    if (!grants->opensandbox)
        return refuse("provider", "the opensandbox provider", "--allow opensandbox", err);
    const char *domain = get_text(get_member(spec, "opensandbox"), "domain");
    bool chosen = domain && !(settled && text_equal(domain, getenv("OPEN_SANDBOX_DOMAIN")));
    return chosen && grants->network < NET_ALL
               ? refuse("opensandbox", "a choice of OpenSandbox server", "--allow network-all", err)
               : 0;
}

int grants_check_spec(const struct call *call, const json_t *spec, bool settled,
                      struct cloche_error *err)
{
    const struct grants *grants = grants_of(call);
    if (!grants)
        return 0;
    if (!grants->shell && text_equal(get_text(spec, "provider"), "shell"))
        return refuse("provider", "the shell provider", "--allow shell", err);
    if (text_equal(get_text(spec, "provider"), "opensandbox"))
        return check_opensandbox(grants, spec, settled, err);
    if (text_equal(get_text(spec, "provider"), "mock"))
        return 0;
    if (!grants->host_ports && json_array_size(get_member(spec, "ports")))
        return refuse("ports", "ports on its own addresses ('cloche url' needs none)",
                      "--allow host-ports", err);
    const json_t *ulimits = get_member(spec, "ulimits");
    if (get_member(ulimits, "rtprio") || get_member(ulimits, "nice"))
        return refuse("ulimits", "rtprio or nice, by which tasks outrank its own", NULL, err);
    const json_t *workspace = get_member(spec, "workspace");
    const char *given = json_string_value(workspace);
    auto_pool struct pool paths = { 0 };
    int r = settled ? grants_check_workspace(call, workspace, FOLDER_READ, err)
            : !workspace || (given && text_after(given, UPLOAD_PREFIX))
                ? 0
                : grants_check_folder(call, pool_text(&paths, workspace), FOLDER_READ, "workspace",
                                      err);
    const json_t *mounts = get_member(spec, "mounts");
    for (size_t i = 0; r == 0 && i < json_array_size(mounts); i++) {
        const json_t *mount = json_array_get(mounts, i);
        if (text_equal(get_text(mount, "type"), "bind"))
            r = grants_check_folder(call, pool_text(&paths, get_member(mount, "source")),
                                    get_flag(mount, "read_only") ? FOLDER_READ : FOLDER_WRITE,
                                    "mounts", err);
    }
    return r < 0 ? r : grants_check_network(call, spec, settled, err);
}

/* What the operator has made on this machine, the operator has allowed. */
int grants_check_record(const struct call *call, const struct record *record,
                        struct cloche_error *err)
{
    const struct provider *provider = target_of(call, record).provider;
    auto_json json_t *image = NULL;
    if (!grants_of(call) || !get_member(record->fields, "realm"))
        return 0;
    int r = grants_check_spec(call, get_member(record->fields, "spec"), true, err);
    if (r < 0 || !provider || !provider->local)
        return r;
    r = image_of_record(call->manager, record, &image, err);
    return r < 0 ? r : grants_check_stack(call, image, err);
}

static enum net_mode mode_for_target(const char *target)
{
    struct destination parsed;
    struct cloche_error ignored;
    if (!target || destination_parse(target, &parsed, &ignored) < 0 || *parsed.name)
        return target && text_equal(parsed.name, HOST_NAME) ? NET_ALL : NET_PUBLIC;
    struct place place = address_classify(&parsed.network);
    return parsed.prefix < GREATER(place.prefix, 1) || place.class == CLASS_PUBLIC ? NET_PUBLIC
           : place.class == CLASS_PRIVATE                                          ? NET_NON_LOCAL
                                                                                   : NET_ALL;
}

/* Of a list of rules, or of targets that are allowed. */
static enum net_mode mode_for_list(const json_t *list, enum net_mode widest)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (json_is_string(item) || text_equal(get_text(item, "action"), "allow"))
            widest =
                GREATER(widest, mode_for_target(json_is_string(item) ? json_string_value(item)
                                                                     : get_text(item, "target")));
    }
    return widest;
}

int grants_check_network(const struct call *call, const json_t *args, bool settled,
                         struct cloche_error *err)
{
    const struct grants *grants = grants_of(call);
    const json_t *network = get_member(args, "network");
    if (!grants || text_equal(get_text(args, "provider"), "shell"))
        return 0;
    /* The gateway connects to a proxy wherever it is. */
    if (!settled && grants->network < NET_ALL &&
        (get_member(network, "proxy") || get_member(network, "no_proxy") ||
         json_string_length(get_member(args, "proxy"))))
        return refuse("network", "a choice of proxy", "--allow network-all", err);
    int mode = net_mode_find(get_text(network, "mode"));
    enum net_mode needed =
        mode_for_list(get_member(network, "rules"), (enum net_mode)GREATER(mode, 0));
    needed = mode_for_list(get_member(args, "allow"), needed);
    const char *name = NULL;
    json_t *secret = NULL;
    json_object_foreach(get_member(args, "secrets"), name, secret)
        needed = mode_for_list(get_member(secret, "hosts"), needed);
    return needed <= grants->network ? 0
           : needed == NET_ALL
               ? refuse("network", "reaching its own addresses", "--allow network-all", err)
               : refuse("network", "reaching private addresses", "--allow network-non-local", err);
}

/* A rule can also name one of the host's public addresses, which only the gateway can tell. */
int grants_cap_network(const struct call *call, json_t *spec)
{
    const struct grants *grants = grants_of(call);
    const json_t *network = get_member(spec, "network");
    int asked = net_mode_find(get_text(network, "ceiling"));
    if (!grants || (asked >= 0 && asked <= (int)grants->network) ||
        !(json_array_size(get_member(network, "rules")) ||
          json_object_size(get_member(spec, "secrets"))))
        return 0;
    return set_text(member_or_new(spec, "network", json_object), "ceiling",
                    net_mode_names[grants->network]);
}
