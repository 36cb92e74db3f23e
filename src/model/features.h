/* What a provider can do or enforce. Whatever needs a feature that it lacks is refused. */
#pragma once

#include "model/json.h"

enum feature {
    FEATURE_IMAGES,
    FEATURE_CPUS,
    FEATURE_MEMORY,
    FEATURE_PIDS,
    FEATURE_SHM,
    FEATURE_DISK,
    FEATURE_ULIMITS,
    FEATURE_MOUNTS,
    FEATURE_WORKSPACE,
    FEATURE_SECURITY,
    FEATURE_NESTED_USERNS,
    FEATURE_USERS,
    FEATURE_HOSTNAME,
    FEATURE_SCRIPTS,
    FEATURE_DEADLINES,
    FEATURE_NETWORK_NONE, /* these four are in the order of enum net_mode */
    FEATURE_NETWORK_PUBLIC,
    FEATURE_NETWORK_NON_LOCAL,
    FEATURE_NETWORK_ALL,
    FEATURE_NETWORK_RULES,
    FEATURE_PROXY,
    FEATURE_PORTS,
    FEATURE_SECRETS,
    FEATURE_TERMINALS,
    FEATURE_WATCH,
    FEATURE_STOPPED_FILES,
    FEATURE_PAUSE,
    FEATURE_SNAPSHOTS,
    FEATURE_ACCOUNTS,
    FEATURE_FILE_DETAILS,
    FEATURE_SAMPLES,
    FEATURE_SAVED_MEMORY,
    FEATURE_VIA,
    FEATURE_MOCK,
    FEATURE_OPENSANDBOX,
    FEATURE_COUNT,
};

/* A set of features is a uint64_t of these. */
#define FEATURE(name) (UINT64_C(1) << FEATURE_##name)
#define FEATURES_BELOW(name) (FEATURE(name) - 1)

static inline bool features_hold(uint64_t features, enum feature feature)
{
    return features >> (unsigned)feature & 1;
}

/* NULL-terminated. Callers see these. */
extern const char *const feature_names[FEATURE_COUNT + 1];

/* What to call it in a sentence, as in "it cannot give a limit on memory". */
const char *feature_phrase(enum feature feature);

struct lack {
    enum feature feature;
    const char *field; /* the one that needs it; NULL if nothing is lacking */
};

/* The first thing that args asks for and features lacks. args is a checked spec or command, or the
 * arguments of a file call. */
struct lack features_lacking(const json_t *args, uint64_t features);

/* Whether the provider of that name, which may be NULL, runs its sandboxes on this machine. */
bool provider_name_is_local(const char *name);
