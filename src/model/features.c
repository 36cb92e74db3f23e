/* What a provider can do or enforce, and which arguments need what. */
#include "model/features.h"

#include "base/text.h"
#include "model/policy.h"

/* Its name, and what to call it in a sentence. */
#define EACH_FEATURE(X)                                                                   \
    X(IMAGES, "images", "an image")                                                       \
    X(CPUS, "cpu_limit", "a limit on CPU time")                                           \
    X(MEMORY, "memory_limit", "a limit on memory")                                        \
    X(PIDS, "process_limit", "a limit on processes")                                      \
    X(SHM, "shm_limit", "a size for /dev/shm")                                            \
    X(DISK, "disk_limit", "a limit on the disk")                                          \
    X(ULIMITS, "ulimits", "resource limits")                                              \
    X(MOUNTS, "mounts", "mounts")                                                         \
    X(WORKSPACE, "workspace", "a copy-on-write workspace")                                \
    X(SECURITY, "security", "a security profile")                                         \
    X(NESTED_USERNS, "nested_userns", "nested user namespaces")                           \
    X(USERS, "users", "a choice of user")                                                 \
    X(HOSTNAME, "hostname", "a choice of host name")                                      \
    X(SCRIPTS, "scripts", "named scripts")                                                \
    X(DEADLINES, "deadlines", "deadlines")                                                \
    X(NETWORK_NONE, "network_none", "the network mode none")                              \
    X(NETWORK_PUBLIC, "network_public", "the network mode public")                        \
    X(NETWORK_NON_LOCAL, "network_non_local", "the network mode non-local")               \
    X(NETWORK_ALL, "network_all", "the network mode all")                                 \
    X(NETWORK_RULES, "network_rules", "network rules")                                    \
    X(PROXY, "proxy", "an upstream proxy")                                                \
    X(PORTS, "ports", "published ports")                                                  \
    X(SECRETS, "secrets", "secrets that stay outside")                                    \
    X(TERMINALS, "terminals", "a terminal")                                               \
    X(WATCH, "watch", "a watch on files")                                                 \
    X(STOPPED_FILES, "stopped_files", "the files of a stopped sandbox")                   \
    X(PAUSE, "pause", "a pause")                                                          \
    X(SNAPSHOTS, "snapshots", "snapshots, forks or a list of changes")                    \
    X(ACCOUNTS, "accounts", "a new account, or sudo")                                     \
    X(FILE_DETAILS, "file_details", "extended attributes, or a write or a move in place") \
    X(SAMPLES, "samples", "a history of metrics")                                         \
    X(SAVED_MEMORY, "saved_memory", "saved memory")                                       \
    X(VIA, "via", "a machine that a command leads to")                                    \
    X(MOCK, "mock", "scripted answers")                                                   \
    X(OPENSANDBOX, "opensandbox", "an OpenSandbox server")

#define NAME(feature, name, phrase) [FEATURE_##feature] = (name),
#define PHRASE(feature, name, phrase) [FEATURE_##feature] = (phrase),

const char *const feature_names[FEATURE_COUNT + 1] = { EACH_FEATURE(NAME) };

const char *feature_phrase(enum feature feature)
{
    static const char *const phrases[FEATURE_COUNT] = { EACH_FEATURE(PHRASE) };
    return phrases[feature];
}

static const struct lack needs[] = {
    { FEATURE_IMAGES, "image" },
    { FEATURE_IMAGES, "pull" },
    { FEATURE_CPUS, "cpus" },
    { FEATURE_MEMORY, "memory_bytes" },
    { FEATURE_PIDS, "pids" },
    { FEATURE_SHM, "shm_bytes" },
    { FEATURE_DISK, "disk_bytes" },
    { FEATURE_ULIMITS, "ulimits" },
    { FEATURE_MOUNTS, "mounts" },
    { FEATURE_WORKSPACE, "workspace" },
    { FEATURE_SECURITY, "security" },
    { FEATURE_SECURITY, "hide_processes" },
    { FEATURE_NESTED_USERNS, "nested_userns" },
    { FEATURE_USERS, "user" },
    { FEATURE_HOSTNAME, "hostname" },
    { FEATURE_SCRIPTS, "scripts" },
    { FEATURE_DEADLINES, "ttl_ms" },
    { FEATURE_DEADLINES, "idle_ms" },
    { FEATURE_PORTS, "ports" },
    { FEATURE_SECRETS, "secrets" },
    { FEATURE_TERMINALS, "tty" },
    { FEATURE_VIA, "via" },
    { FEATURE_VIA, "via_start" },
    { FEATURE_VIA, "via_stop" },
    { FEATURE_VIA, "via_status" },
    { FEATURE_VIA, "via_root" },
    { FEATURE_VIA, "project" },
    { FEATURE_MOCK, "mock" },
    { FEATURE_OPENSANDBOX, "opensandbox" },
    { FEATURE_ACCOUNTS, "add_user" },
    { FEATURE_ACCOUNTS, "sudo" },
    { FEATURE_FILE_DETAILS, "details" },
    { FEATURE_FILE_DETAILS, "xattrs" },
    { FEATURE_FILE_DETAILS, "in_place" },
    { FEATURE_FILE_DETAILS, "exact" },
    { FEATURE_SAMPLES, "sample_ms" },
    { FEATURE_DEADLINES, "expires_in_ms" },
    { FEATURE_SECRETS, "injections" },
};

static bool asks_for_something(const json_t *value)
{
    return value && !json_is_false(value) && (!json_is_array(value) || json_array_size(value));
}

static struct lack network_lacking(const json_t *network, uint64_t features)
{
    int mode = net_mode_find(get_text(network, "mode"));
    const struct {
        bool asked;
        enum feature feature;
    } parts[] = {
        { asks_for_something(get_member(network, "rules")) ||
              text_equal(get_text(network, "default_action"), "deny"),
          FEATURE_NETWORK_RULES },
        { get_member(network, "proxy") != NULL, FEATURE_PROXY },
        { true, (enum feature)(FEATURE_NETWORK_NONE + (mode < 0 ? NET_PUBLIC : mode)) },
    };
    for (size_t i = 0; network && i < ARRAY_SIZE(parts); i++)
        if (parts[i].asked && !features_hold(features, parts[i].feature))
            return (struct lack){ parts[i].feature, "network" };
    return (struct lack){ 0 };
}

struct lack features_lacking(const json_t *args, uint64_t features)
{
    const json_t *const places[] = { args, get_member(args, "main") };
    for (size_t place = 0; place < ARRAY_SIZE(places); place++)
        for (size_t i = 0; i < ARRAY_SIZE(needs); i++)
            if (!features_hold(features, needs[i].feature) &&
                asks_for_something(get_member(places[place], needs[i].field)))
                return needs[i];
    if (!features_hold(features, FEATURE_PAUSE) && text_equal(get_text(args, "on_expiry"), "pause"))
        return (struct lack){ FEATURE_PAUSE, "on_expiry" };
    return network_lacking(get_member(args, "network"), features);
}

bool provider_name_is_local(const char *name)
{
    return text_equal(name, "native") || text_equal(name, "vm");
}
