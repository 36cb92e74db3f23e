/* The arguments of the operations on keys, tokens, quotas and leases. */
#include "ops/handlers.h"

enum { DAY_MS = 86400000 };

#define LEASE_TIME(...)                                                    \
    {                                                                      \
        "ttl_ms", "How long it lasts after each renewal.", FIELD_DURATION, \
            .min = 100, .max = 30L * DAY_MS, __VA_ARGS__                   \
    }

const struct field lease_create_fields[] = { LEASE_TIME(.required = true), { 0 } };

const struct field lease_fields[] = {
    { "lease", "Its id.", FIELD_TEXT, .required = true, .min = 1, .max = 32 },
    { 0 },
};

const struct field lease_renew_fields[] = { { .fields = lease_fields }, LEASE_TIME(), { 0 } };

const struct field token_fields[] = {
    { "sandbox", "The only one that it reaches. Default: all that is the owner's.", FIELD_TEXT,
      .min = 1, .max = MAX_KEY_BYTES },
    { "volume", "Or the only volume whose files it reaches.", FIELD_TEXT, .min = 1,
      .max = MAX_KEY_BYTES },
    { "ttl_ms", "How long it is good for. Default: 15 minutes.", FIELD_DURATION, .min = 1,
      .max = DAY_MS },
    { "lasting",
      "For one sandbox or volume: good for as long as that and the key are, and the same each "
      "time.",
      .type = FIELD_FLAG },
    { "interpreter", "With only_ports: also E2B's port for running code.", .type = FIELD_FLAG },
    { "only_ports", "For one sandbox: it reaches its ports, and nothing else.",
      .type = FIELD_FLAG },
    { "manage", "For one sandbox: it may also update, save and fork it.", .type = FIELD_FLAG },
    { 0 },
};

const struct field key_create_fields[] = {
    { "owner", "Whose it is. Default: the operator's, who may also make keys.", FIELD_TEXT,
      .min = 1, .max = MAX_OWNER_BYTES, .check = check_owner },
    { "name", "What to know it by.", FIELD_TEXT, .min = 1, .max = MAX_NAME_BYTES,
      .check = check_name },
    { 0 },
};

const struct field key_fields[] = {
    { "id", "Its id, or the key itself.", FIELD_TEXT, .required = true, .min = 1, .max = 128 },
    { 0 },
};

const struct field quota_fields[] = {
    { "owner", "Whose it is.", FIELD_TEXT, .required = true, .min = 1, .max = MAX_OWNER_BYTES,
      .check = check_owner },
    { "max_sandboxes", "Running or paused at once. 0 is no limit.", FIELD_INTEGER,
      .max = INT32_MAX },
    { "max_memory_bytes", "The sum of their memory limits. 0 is no limit.", FIELD_SIZE,
      .max = 1048576 * GIB },
    { 0 },
};
